"""LSTMs whose states are feature maps, and whose kernels are convolutions."""

from __future__ import annotations

from typing import Any, Unpack

from cornu import ops
from cornu.activations import ActivationLike
from cornu.common.types import Shape, Sizes, Tensor
from cornu.constraints import ConstraintLike
from cornu.engines.base import Tensors
from cornu.initializers.base import InitializerLike
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.state import LayerOptions
from cornu.layers.convolution.base_conv import BaseConv
from cornu.layers.rnn.base_rnn import CellRNN
from cornu.layers.rnn.lstm import MemoryCell
from cornu.ops.nn.convolution import Window, convolve
from cornu.ops.nn.lstm import lstm_step
from cornu.regularizers import RegularizerLike


class ConvLSTMCell(BaseConv, MemoryCell):
    """One step of a `ConvLSTM2D` or its like, with `rank` spatial axes."""

    def __init__(
        self,
        rank: int,
        filters: int,
        kernel_size: Window,
        strides: Window = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Window = 1,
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
        self.state_size = [self.filters, self.filters]

    def build(self, input_shape: Shape) -> None:
        entry, inner = ((*self.kernel_size, n) for n in (self._channels(input_shape), self.filters))
        self._add_weights(entry, inner, (4 * self.filters,), initializer=self._first_bias)

    def state_shape(self, step_shape: Sizes) -> Sizes:
        """Give the shape of a state for that of a step, both without the batch axis."""
        is_last = self.data_format == "channels_last"
        lost = [reach - 1 if self.padding == "valid" else 0 for reach in self._reach]
        pairs = zip(step_shape[:-1] if is_last else step_shape[1:], lost, self.strides, strict=True)
        sizes = [
            size if size is None else (size - cut - 1) // stride + 1 for size, cut, stride in pairs
        ]
        return (*sizes, self.filters) if is_last else (self.filters, *sizes)

    def call(
        self, inputs: Tensor, states: Tensors, training: bool | None = False
    ) -> tuple[Tensor, Tensors]:
        axis, ones = -1 if self.data_format == "channels_last" else 1, (1,) * self.rank
        given = (*self._dropped(inputs, states[0], training), states[1])
        x, h, memory = (ops.moveaxis(part, axis, -1) for part in given)
        kernel, recurrent, bias = self._weights()
        gates = convolve(x, kernel, self.strides, self.padding, self.dilation_rate, bias)
        gates = gates + convolve(h, recurrent, ones, "same", ones, None)
        new = [
            ops.moveaxis(part, -1, axis) for part in lstm_step(gates, memory, *self._activations())
        ]
        return new[0], new


class _ConvLSTM(CellRNN):
    _options = (*CellRNN._options, "unroll")
    rank: int

    def __init__(
        self,
        filters: int,
        kernel_size: Window,
        strides: Window = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Window = 1,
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
        **kwargs: Any,
    ) -> None:
        self._around(ConvLSTMCell, "conv_lstm_cell", locals(), rank=self.rank)
        self.input_spec = InputSpec(ndim=self.rank + 3)

    def _fixed_sizes(self, shape: Shape) -> dict[int, int | None]:
        axis = -1 if self.cell.data_format == "channels_last" else 2
        return {axis: shape[axis]}

    def _state_shapes(self, sequences_shape: Sizes) -> list[Sizes]:
        return [self.cell.state_shape(sequences_shape[2:])] * 2

    def _zeros(self, batch_size: Any, sequences_shape: Sizes) -> list[Tensor]:
        return [
            ops.zeros((batch_size, *shape), self.compute_dtype)
            for shape in self._state_shapes(sequences_shape)
        ]

    def get_initial_state(self, batch_size: Any) -> list[Tensor]:
        """Give zeros, for the spatial sizes that the layer was built for."""
        return self._zeros(batch_size, (self._build_shapes or {})["sequences_shape"])

    def _first_states(self, sequences: Tensor) -> list[Tensor]:
        return self._zeros(ops.shape(sequences)[0], ops.shape(sequences))


class ConvLSTM1D(_ConvLSTM):
    """`ConvLSTM2D` for inputs (batch, steps, positions, channels)."""

    rank = 1


class ConvLSTM2D(_ConvLSTM):
    """An `LSTM` for videos (batch, steps, height, width, channels). See also `Conv2D`.

    Strides, padding and dilation are those of the input's convolution.

    >>> ConvLSTM2D(8, 3)(cornu.Input((None, 16, 16, 1))).shape
    (None, 14, 14, 8)
    """

    rank = 2


class ConvLSTM3D(_ConvLSTM):
    """`ConvLSTM2D` for inputs (batch, steps, depth, height, width, channels)."""

    rank = 3
