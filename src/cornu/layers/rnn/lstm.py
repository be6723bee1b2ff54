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
from cornu.layers.rnn.cells import Cell
from cornu.ops import composites
from cornu.ops.nn.lstm import lstm, lstm_step
from cornu.regularizers import RegularizerLike


class MemoryCell(Cell):
    """A cell with the input, forget, candidate and output gates of an LSTM, in that order."""

    bias_initializer: Any
    unit_forget_bias: bool

    def _first_bias(self, shape: Sequence[int], dtype: DTypeLike = None) -> Tensor:
        bias = ops.convert_to_numpy(self.bias_initializer(shape, dtype=dtype))
        if self.unit_forget_bias:
            bias[shape[0] // 4 : shape[0] // 2] = 1
        return bias


class LSTMCell(MemoryCell):
    """One step of an `LSTM`, with states `[output, memory]`. See there for the arguments."""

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
        self._keep(locals())
        self.state_size = [self.units, self.units]

    def build(self, input_shape: Shape) -> None:
        self._add_weights(
            input_shape[-1:], (self.units,), (4 * self.units,), initializer=self._first_bias
        )

    def call(
        self, inputs: Tensor, states: Tensors, training: bool | None = False
    ) -> tuple[Tensor, Tensors]:
        (x, h), (kernel, recurrent, bias) = (
            self._dropped(inputs, states[0], training),
            self._weights(),
        )
        gates = composites.linear(x, kernel, bias) + ops.matmul(h, recurrent)
        output, memory = lstm_step(gates, states[1], *self._activations())
        return output, [output, memory]

    def _whole_sequence(
        self, x: Tensor, states: Tensors, mask: Tensor | None, noise: Tensor | None, is_fused: bool
    ) -> Any:
        """Give all outputs and the last states, as `RNN` would step by step."""
        run: Any = lstm if is_fused else COMPOSITES["lstm"]
        return run(
            *map(self._floats, (x, *states)), *self._weights(), mask, noise, *self._activations()
        )


class LSTM(CellRNN):
    """A recurrent layer with gated memory, on inputs (batch, steps, features). See also `RNN`.

    Args:
        units: The size of the output and of the memory.
        activation: Applied to the candidate and to the memory.
        recurrent_activation: Applied to the gates.
        unit_forget_bias: Whether the forget gate's bias starts at one.
        dropout: The share of input features dropped while training, alike at every step.
        recurrent_dropout: The same for the previous output.
        seed: For dropout.
        use_cudnn: False rules out the backend's own kernel, and True refuses the arguments that do.

    >>> LSTM(8, return_sequences=True)(cornu.Input((None, 3))).shape
    (None, None, 8)
    """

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
        self._around(LSTMCell, "lstm_cell", locals())
