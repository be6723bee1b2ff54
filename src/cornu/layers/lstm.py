"""Long short-term memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from cornu import activations, errors, ops
from cornu.activations import ActivationLike
from cornu.constraints import ConstraintLike
from cornu.initializers.base import InitializerLike
from cornu.layers.recurrent import RNN
from cornu.layers.state import LayerOptions
from cornu.layers.weighted import WeightedLayer
from cornu.ops import kernels
from cornu.ops.lstm import lstm, lstm_step
from cornu.random import SeedGenerator, dropout
from cornu.regularizers import RegularizerLike
from cornu.serialization.configurable import parameters
from cornu.state import local
from cornu.types import DTypeLike, Shape, Tensor


class LSTMCell(WeightedLayer):
    """One step of an `LSTM`, with states `[output, memory]`. See there for the arguments."""

    activation: activations.Activation
    recurrent_activation: activations.Activation
    bias_initializer: Any
    use_bias: bool
    unit_forget_bias: bool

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
        self.units = self.output_size = errors.whole_number("units", units)
        self.state_size = [units, units]
        self.dropout = errors.fraction("dropout", dropout)
        self.recurrent_dropout = errors.fraction("recurrent_dropout", recurrent_dropout)
        self.seed_generator = SeedGenerator(seed)

    def build(self, input_shape: Shape) -> None:
        width = 4 * self.units  # the input, forget, candidate and output gates, in that order
        self.kernel = self._weight("kernel", (input_shape[-1], width))
        self.recurrent_kernel = self._weight("recurrent_kernel", (self.units, width), "recurrent")
        self.bias = (
            self._weight("bias", (width,), initializer=self._first_bias) if self.use_bias else None
        )

    def _first_bias(self, shape: Sequence[int], dtype: DTypeLike = None) -> Tensor:
        bias = ops.convert_to_numpy(self.bias_initializer(shape, dtype=dtype))
        if self.unit_forget_bias:
            bias[self.units : 2 * self.units] = 1
        return bias

    def _draw_noise(self, inputs: Tensor, states: Sequence[Tensor]) -> list[Tensor | None]:
        pairs = ((inputs, self.dropout), (states[0], self.recurrent_dropout))
        return [
            dropout(ops.ones_like(x), rate, seed=self.seed_generator) if rate else None
            for x, rate in pairs
        ]

    def call(
        self,
        inputs: Tensor,
        states: Sequence[Tensor],
        training: bool | None = False,
        noise: Sequence[Tensor | None] | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        noise = noise or (self._draw_noise(inputs, states) if training else (None, None))
        x, h = (
            a if b is None else a * b
            for a, b in zip((self._floats(inputs), states[0]), noise, strict=True)
        )
        gates = kernels.linear(x, self.kernel.value, None if self.bias is None else self.bias.value)
        gates = gates + ops.matmul(h, self.recurrent_kernel)
        output, memory = lstm_step(gates, states[1], self.recurrent_activation, self.activation)
        return output, [output, memory]

    def _whole_sequence(
        self, x: Tensor, states: Sequence[Tensor], mask: Tensor | None, noise: Sequence[Any]
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Do what `RNN` would do step by step, in one kernel."""
        if local.watched is not None:
            local.watched[id(self)] = self
        x = x if noise[0] is None else x * ops.expand_dims(noise[0], 1)
        given = (x, *states, self.kernel, self.recurrent_kernel, self.bias)
        gate = (
            None if self.recurrent_activation is activations.sigmoid else self.recurrent_activation
        )
        activation = None if self.activation is activations.tanh else self.activation
        tensors = [None if value is None else self._floats(value) for value in given]
        outputs, h, c = lstm(*tensors, mask, noise[1], gate, activation)  # type: ignore[call-arg]
        return outputs, h, [h, c]


class LSTM(RNN):
    """A recurrent layer with gated memory, on inputs (batch, steps, features). See also `RNN`.

    Args:
        units: The size of the output and of the memory.
        activation: Applied to the candidate and to the memory.
        recurrent_activation: Applied to the gates.
        unit_forget_bias: Whether the forget gate's bias starts at one.
        dropout: The share of input features dropped while training, alike at every step.
        recurrent_dropout: The same for the previous output.
        seed: For dropout.

    >>> LSTM(8, return_sequences=True)(cornu.Input((None, 3))).shape
    (None, None, 8)
    """

    _options = (*RNN._options, "zero_output_for_mask")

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
        **kwargs: Any,
    ) -> None:
        given = locals()
        options = {name: given[name] for name in parameters(LSTMCell.__init__)[0]}
        shared = {name: kwargs[name] for name in ("dtype", "trainable") if name in kwargs}
        cell = LSTMCell(name="lstm_cell", **options, **shared)
        flags = (return_sequences, return_state, go_backwards, stateful, unroll)
        super().__init__(cell, *flags, activity_regularizer=activity_regularizer, **kwargs)
        vars(self).update({name: getattr(cell, name) for name in options})
