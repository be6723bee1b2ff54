"""Long short-term memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from cornu import ops
from cornu.activations import ActivationLike
from cornu.common.registry import COMPOSITES
from cornu.common.types import DTypeLike, Shape, Tensor
from cornu.constraints import ConstraintLike
from cornu.engines.base import Tensors
from cornu.initializers.base import InitializerLike
from cornu.layers.base.state import LayerOptions
from cornu.layers.rnn.base_rnn import CellRNN
from cornu.layers.rnn.cells import Cell, takes_implementation
from cornu.ops import composites
from cornu.ops.nn.lstm import lstm, lstm_step
from cornu.regularizers import RegularizerLike


class BaseLSTMCell(Cell):
    """A cell with the input, forget, candidate and output gates of an LSTM, in that order."""

    bias_initializer: Any
    unit_forget_bias: bool

    def _initial_bias(self, shape: Sequence[int], dtype: DTypeLike = None) -> Tensor:
        bias = ops.convert_to_numpy(self.bias_initializer(shape, dtype=dtype))
        if self.unit_forget_bias:
            bias[shape[0] // 4 : shape[0] // 2] = 1
        return bias


class LSTMCell(BaseLSTMCell):
    """One step of a long short-term memory layer.

    Use it inside `RNN`, or in a loop of your own such as a decoder; `LSTM` runs a whole sequence.
    With the input, forget and output gates `i`, `f` and `o`, it computes:

        i, f, g, o = split(x @ kernel + h @ recurrent_kernel + bias, 4)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    Args:
        units: The size of the state and of the output.
        activation: The activation of the candidate and of the cell state, in place of `tanh`.
        recurrent_activation: The activation of the gates.
        use_bias: Whether to add a learned bias.
        kernel_initializer: How the first values of the kernel for the inputs are drawn: an
            initializer or its name.
        recurrent_initializer: How those of the recurrent kernel, for the state, are drawn.
        bias_initializer: How the bias's first values are drawn.
        unit_forget_bias: Whether the forget gate's bias starts at one, so that the layer remembers
            by default (Jozefowicz et al., 2015).
        kernel_regularizer: A penalty on the kernel that is added to the loss, such as "l2".
        recurrent_regularizer: A penalty on the recurrent kernel that is added to the loss.
        bias_regularizer: A penalty on the bias that is added to the loss.
        kernel_constraint: A function applied to the kernel after each update, such as "max_norm".
        recurrent_constraint: A function applied to the recurrent kernel after each update.
        bias_constraint: A function applied to the bias after each update.
        dropout: The fraction of the inputs that is dropped while training. The same ones are
            dropped at every step of a sequence.
        recurrent_dropout: The fraction of the previous output that is dropped on its way into the
            recurrent kernel, likewise.
        seed: Makes the dropout repeatable.

    Call arguments:
        inputs: One step.
        states: The hidden state and the cell state, `[h, c]`.
        training: Whether to apply dropout.

    Shapes:
        It takes `(batch, features)` and returns `(h, [h, c])`, each `(batch, units)`. The weights
        are `kernel`, `(features, 4 * units)`; `recurrent_kernel`, `(units, 4 * units)`; and `bias`,
        `(4 * units,)`.

    Example:
        >>> cell = cornu.layers.LSTMCell(8)
        >>> y, (h, c) = cell(np.ones((2, 3)), cell.get_initial_state(2))
        >>> tuple(y.shape)
        (2, 8)
    """

    @takes_implementation
    def __init__(
        self,
        units: int,
        activation: ActivationLike = "tanh",
        recurrent_activation: ActivationLike = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        recurrent_initializer: InitializerLike = "orthogonal",
        bias_initializer: InitializerLike = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: RegularizerLike = None,
        recurrent_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        recurrent_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())
        self.state_size = [self.units, self.units]

    def build(self, input_shape: Shape) -> None:
        self._add_weights(
            input_shape[-1:], (self.units,), (4 * self.units,), initializer=self._initial_bias
        )

    def call(
        self, inputs: Tensor, states: Tensors, training: bool | None = False
    ) -> tuple[Tensor, Tensors]:
        x, h = self._apply_dropout(inputs, states[0], training)
        kernel, recurrent, bias = self._weights()
        gates = composites.linear(x, kernel, bias) + ops.matmul(h, recurrent)
        output, cell_state = lstm_step(gates, states[1], *self._activations())
        return output, [output, cell_state]

    def _whole_sequence(
        self,
        x: Tensor,
        states: Tensors,
        mask: Tensor | None,
        recurrent_mask: Tensor | None,
        is_fused: bool,
    ) -> Any:
        """Give all outputs and the last states, as `RNN` would step by step."""
        run: Any = lstm if is_fused else COMPOSITES["lstm"]
        return run(
            *map(self._to_compute_dtype, (x, *states)),
            *self._weights(),
            mask,
            recurrent_mask,
            *self._activations(),
        )


class LSTM(CellRNN):
    """A long short-term memory layer (Hochreiter and Schmidhuber, 1997).

    It reads a sequence step by step, and keeps a hidden state `h`, which is its output, and a cell
    state `c`. The input, forget and output gates decide what `c` takes in, keeps and reveals, so
    that gradients survive many steps:

        i, f, g, o = split(x @ kernel + h @ recurrent_kernel + bias, 4)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    Args:
        units: The size of the state and of the output.
        activation: The activation of the candidate and of the cell state, in place of `tanh`.
        recurrent_activation: The activation of the gates.
        use_bias: Whether to add a learned bias.
        kernel_initializer: How the first values of the kernel for the inputs are drawn: an
            initializer or its name.
        recurrent_initializer: How those of the recurrent kernel, for the state, are drawn.
        bias_initializer: How the bias's first values are drawn.
        unit_forget_bias: Whether the forget gate's bias starts at one, so that the layer remembers
            by default (Jozefowicz et al., 2015).
        kernel_regularizer: A penalty on the kernel that is added to the loss, such as "l2".
        recurrent_regularizer: A penalty on the recurrent kernel that is added to the loss.
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output that is added to the loss.
        kernel_constraint: A function applied to the kernel after each update, such as "max_norm".
        recurrent_constraint: A function applied to the recurrent kernel after each update.
        bias_constraint: A function applied to the bias after each update.
        dropout: The fraction of the inputs that is dropped while training. The same ones are
            dropped at every step of a sequence.
        recurrent_dropout: The fraction of the previous output that is dropped on its way into the
            recurrent kernel, likewise.
        seed: Makes the dropout repeatable.
        return_sequences: Whether to return the output of every step, as another recurrent layer
            needs, or only that of the last.
        return_state: Whether to return the final states too, after the output.
        go_backwards: Whether to read the sequence from its end. The outputs, and their mask, come
            in the order of reading.
        stateful: Whether each sample starts from the state that the same row of the previous batch
            ended with. It needs a fixed batch size and unshuffled data; `reset_state` starts
            afresh.
        unroll: Whether to write the loop out step by step, which can be faster for short sequences.
            It needs a fixed length.
        use_cudnn: "auto" uses the backend's fused kernel where it can, and False never does. True
            refuses the settings that rule it out, such as other activations, `recurrent_dropout`
            and `unroll`. This is not saved with the model.

    Call arguments:
        sequences: The inputs.
        initial_state: A list `[h, c]`, each `(batch, units)`; by default zeros.
        mask: Booleans `(batch, steps)` that are False at padding; by default the input's own mask.
            A masked step keeps the state and repeats the previous output.
        training: Whether to apply dropout.

    Shapes:
        `(batch, steps, features)` to `(batch, units)`, or with `return_sequences` to
        `(batch, steps, units)`. The weights are `kernel`, `(features, 4 * units)`;
        `recurrent_kernel`, `(units, 4 * units)`; and `bias`, `(4 * units,)`.

    Example:
        >>> x = cornu.Input((10, 3))
        >>> cornu.layers.LSTM(8)(x).shape
        (None, 8)
        >>> y, h, c = cornu.layers.LSTM(8, return_sequences=True, return_state=True)(x)
        >>> y.shape, h.shape, c.shape
        ((None, 10, 8), (None, 8), (None, 8))
    """

    @takes_implementation
    def __init__(
        self,
        units: int,
        activation: ActivationLike = "tanh",
        recurrent_activation: ActivationLike = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        recurrent_initializer: InitializerLike = "orthogonal",
        bias_initializer: InitializerLike = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: RegularizerLike = None,
        recurrent_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        recurrent_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        use_cudnn: bool | str = "auto",
        **kwargs: Any,
    ) -> None:
        self._init_with_cell(LSTMCell, "lstm_cell", locals())
