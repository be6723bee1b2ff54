"""Recurrent layers with a single state."""

from __future__ import annotations

from typing import Any, Unpack

from cornu import ops, tree
from cornu.activations import ActivationLike
from cornu.common.registry import COMPOSITES
from cornu.common.types import Nest, Shape, Tensor
from cornu.constraints import ConstraintLike
from cornu.engines.base import Tensors
from cornu.initializers.base import InitializerLike
from cornu.layers.base.state import LayerOptions
from cornu.layers.rnn.base_rnn import CellRNN
from cornu.layers.rnn.cells import Cell, takes_implementation
from cornu.ops import composites
from cornu.ops.nn.gru import gru, gru_step, split_bias
from cornu.regularizers import RegularizerLike


def _output_and_states(states: Nest, state: Tensor) -> tuple[Tensor, Nest]:
    """Give the output, and the new state in a list if the old one came in one."""
    return state, [state] if isinstance(states, (list, tuple)) else state


class SimpleRNNCell(Cell):
    """One step of a plain recurrent layer.

    It computes `h = activation(x @ kernel + h @ recurrent_kernel + bias)`. Use it inside `RNN`, or
    in a loop of your own; `SimpleRNN` runs a whole sequence.

    Args:
        units: The size of the state and of the output.
        activation: The activation of the new state, by name or as a callable.
        use_bias: Whether to add a learned bias.
        kernel_initializer: How the first values of the kernel for the inputs are drawn: an
            initializer or its name.
        recurrent_initializer: How those of the recurrent kernel, for the state, are drawn.
        bias_initializer: How the bias's first values are drawn.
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
        sequence: One step.
        states: The state `h`, alone or in a list. The new one is returned in the same form.
        training: Whether to apply dropout.

    Shapes:
        It takes `(batch, features)` and returns `(h, states)`, with `h` of the shape
        `(batch, units)`. The weights are `kernel`, `(features, units)`; `recurrent_kernel`,
        `(units, units)`; and `bias`, `(units,)`.

    Example:
        >>> cornu.layers.RNN(cornu.layers.SimpleRNNCell(8))(cornu.Input((10, 3))).shape
        (None, 8)
    """

    def __init__(
        self,
        units: int,
        activation: ActivationLike = "tanh",
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        recurrent_initializer: InitializerLike = "orthogonal",
        bias_initializer: InitializerLike = "zeros",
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

    def build(self, input_shape: Shape) -> None:
        self._add_weights(input_shape[-1:], (self.units,), (self.units,))

    def call(
        self, sequence: Tensor, states: Nest, training: bool | None = False
    ) -> tuple[Tensor, Nest]:
        x, h = self._apply_dropout(sequence, tree.flatten(states)[0], training)
        kernel, recurrent, bias = self._weights()
        return _output_and_states(
            states, self.activation(composites.linear(x, kernel, bias) + ops.matmul(h, recurrent))
        )


class SimpleRNN(CellRNN):
    """A plain recurrent layer, which feeds its output back in at the next step.

    Each step computes `h = activation(x @ kernel + h @ recurrent_kernel + bias)`. Its gradients
    vanish over long sequences, for which `LSTM` and `GRU` do better.

    Args:
        units: The size of the state and of the output.
        activation: The activation of the new state, by name or as a callable.
        use_bias: Whether to add a learned bias.
        kernel_initializer: How the first values of the kernel for the inputs are drawn: an
            initializer or its name.
        recurrent_initializer: How those of the recurrent kernel, for the state, are drawn.
        bias_initializer: How the bias's first values are drawn.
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
        seed: Makes the dropout repeatable.

    Call arguments:
        sequences: The inputs.
        initial_state: The first state, `(batch, units)`; by default zeros.
        mask: Booleans `(batch, steps)` that are False at padding; by default the input's own mask.
            A masked step keeps the state and repeats the previous output.
        training: Whether to apply dropout.

    Shapes:
        `(batch, steps, features)` to `(batch, units)`, or with `return_sequences` to
        `(batch, steps, units)`. The weights are `kernel`, `(features, units)`; `recurrent_kernel`,
        `(units, units)`; and `bias`, `(units,)`.

    Example:
        >>> cornu.layers.SimpleRNN(8)(cornu.Input((10, 3))).shape
        (None, 8)
    """

    def __init__(
        self,
        units: int,
        activation: ActivationLike = "tanh",
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        recurrent_initializer: InitializerLike = "orthogonal",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        recurrent_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        recurrent_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        self._init_with_cell(SimpleRNNCell, "simple_rnn_cell", locals())


class GRUCell(Cell):
    """One step of a gated recurrent unit layer.

    Use it inside `RNN`, or in a loop of your own; `GRU` runs a whole sequence. With the update gate
    `z` and the reset gate `r`, it by default computes:

        xz, xr, xn = split(x @ kernel + bias[0], 3)
        hz, hr, hn = split(h @ recurrent_kernel + bias[1], 3)
        z, r = sigmoid(xz + hz), sigmoid(xr + hr)
        h = z * h + (1 - z) * tanh(xn + r * hn)

    Args:
        units: The size of the state and of the output.
        activation: The activation of the candidate state, by name or as a callable.
        recurrent_activation: The activation of the gates.
        use_bias: Whether to add a learned bias.
        kernel_initializer: How the first values of the kernel for the inputs are drawn: an
            initializer or its name.
        recurrent_initializer: How those of the recurrent kernel, for the state, are drawn.
        bias_initializer: How the bias's first values are drawn.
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
        reset_after: Whether the reset gate is applied after the recurrent kernel, as in cuDNN and
            PyTorch, or before it, as in the paper.
        seed: Makes the dropout repeatable.

    Call arguments:
        inputs: One step.
        states: The state `h`, alone or in a list. The new one is returned in the same form.
        training: Whether to apply dropout.

    Shapes:
        It takes `(batch, features)` and returns `(h, states)`, with `h` of the shape
        `(batch, units)`. The weights are `kernel`, `(features, 3 * units)`; `recurrent_kernel`,
        `(units, 3 * units)`; and `bias`, `(2, 3 * units)`, or without `reset_after` `(3 * units,)`.

    Example:
        >>> cell = cornu.layers.GRUCell(8)
        >>> y, states = cell(np.ones((2, 3)), cell.get_initial_state(2))
        >>> tuple(y.shape)
        (2, 8)
    """

    reset_after: bool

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
        kernel_regularizer: RegularizerLike = None,
        recurrent_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        recurrent_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        reset_after: bool = True,
        seed: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())

    def build(self, input_shape: Shape) -> None:
        bias = (2, 3 * self.units) if self.reset_after else (3 * self.units,)
        self._add_weights(input_shape[-1:], (self.units,), bias)

    def call(
        self, inputs: Tensor, states: Nest, training: bool | None = False
    ) -> tuple[Tensor, Nest]:
        x, h = self._to_compute_dtype(inputs), self._to_compute_dtype(tree.flatten(states)[0])
        input_mask, recurrent_mask = self._dropout_masks(x, h, training)
        kernel, recurrent, bias = self._weights()
        input_bias, recurrent_bias = split_bias(bias)
        scores = composites.linear(x if input_mask is None else x * input_mask, kernel, input_bias)
        return _output_and_states(
            states,
            gru_step(
                scores,
                h,
                recurrent,
                recurrent_bias,
                recurrent_mask,
                self.reset_after,
                *self._activations(),
            ),
        )

    def _whole_sequence(
        self,
        x: Tensor,
        states: Tensors,
        mask: Tensor | None,
        recurrent_mask: Tensor | None,
        is_fused: bool,
    ) -> Any:
        """Give all outputs and the last states, as `RNN` would step by step."""
        run: Any = gru if is_fused else COMPOSITES["gru"]
        options = mask, recurrent_mask, self.reset_after, *self._activations()
        return run(*map(self._to_compute_dtype, (x, *states)), *self._weights(), *options)


class GRU(CellRNN):
    """A gated recurrent unit layer (Cho et al., 2014).

    It reads a sequence step by step, and keeps one state `h`, which is also its output. It has a
    quarter fewer weights than an `LSTM`, and often does as well. With the update gate `z` and the
    reset gate `r`, each step by default computes:

        xz, xr, xn = split(x @ kernel + bias[0], 3)
        hz, hr, hn = split(h @ recurrent_kernel + bias[1], 3)
        z, r = sigmoid(xz + hz), sigmoid(xr + hr)
        h = z * h + (1 - z) * tanh(xn + r * hn)

    Args:
        units: The size of the state and of the output.
        activation: The activation of the candidate state, by name or as a callable.
        recurrent_activation: The activation of the gates.
        use_bias: Whether to add a learned bias.
        kernel_initializer: How the first values of the kernel for the inputs are drawn: an
            initializer or its name.
        recurrent_initializer: How those of the recurrent kernel, for the state, are drawn.
        bias_initializer: How the bias's first values are drawn.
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
        reset_after: Whether the reset gate is applied after the recurrent kernel, as in cuDNN and
            PyTorch, or before it, as in the paper.
        use_cudnn: "auto" uses the backend's fused kernel where it can, and False never does. True
            refuses the settings that rule it out, such as other activations, `recurrent_dropout`
            and `unroll`. This is not saved with the model.

    Call arguments:
        sequences: The inputs.
        initial_state: The first state, `(batch, units)`; by default zeros.
        mask: Booleans `(batch, steps)` that are False at padding; by default the input's own mask.
            A masked step keeps the state and repeats the previous output.
        training: Whether to apply dropout.

    Shapes:
        `(batch, steps, features)` to `(batch, units)`, or with `return_sequences` to
        `(batch, steps, units)`. The weights are `kernel`, `(features, 3 * units)`;
        `recurrent_kernel`, `(units, 3 * units)`; and `bias`, `(2, 3 * units)`, or without
        `reset_after` `(3 * units,)`.

    Example:
        >>> cornu.layers.GRU(8, return_sequences=True)(cornu.Input((10, 3))).shape
        (None, 10, 8)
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
        reset_after: bool = True,
        use_cudnn: bool | str = "auto",
        **kwargs: Any,
    ) -> None:
        self._init_with_cell(GRUCell, "gru_cell", locals())
