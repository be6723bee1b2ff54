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
from cornu.layers.rnn.cells import Cell
from cornu.ops import composites
from cornu.ops.nn.gru import gru, gru_step, split_bias
from cornu.regularizers import RegularizerLike


def _like(states: Nest, state: Tensor) -> tuple[Tensor, Nest]:
    """Give the output, and the new state in a list if the old one came in one."""
    return state, [state] if isinstance(states, (list, tuple)) else state


class SimpleRNNCell(Cell):
    """One step of a `SimpleRNN`. See there for the arguments."""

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
        self._keep(locals())

    def build(self, input_shape: Shape) -> None:
        self._add_weights(input_shape[-1:], (self.units,), (self.units,))

    def call(
        self, sequence: Tensor, states: Nest, training: bool | None = False
    ) -> tuple[Tensor, Nest]:
        x, h = self._dropped(sequence, tree.flatten(states)[0], training)
        kernel, recurrent, bias = self._weights()
        return _like(
            states, self.activation(composites.linear(x, kernel, bias) + ops.matmul(h, recurrent))
        )


class SimpleRNN(CellRNN):
    """Computes `activation(step @ kernel + output @ recurrent_kernel + bias)` along a sequence.

    See `LSTM` and `RNN` for the arguments.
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
        self._around(SimpleRNNCell, "simple_rnn_cell", locals())


class GRUCell(Cell):
    """One step of a `GRU`. See there for the arguments."""

    reset_after: bool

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
        self._keep(locals())

    def build(self, input_shape: Shape) -> None:
        bias = (2, 3 * self.units) if self.reset_after else (3 * self.units,)
        self._add_weights(input_shape[-1:], (self.units,), bias)

    def call(
        self, inputs: Tensor, states: Nest, training: bool | None = False
    ) -> tuple[Tensor, Nest]:
        x, h = self._floats(inputs), self._floats(tree.flatten(states)[0])
        (dropped, noise), (kernel, recurrent, bias) = self._noise(x, h, training), self._weights()
        entry, inner = split_bias(bias)
        scores = composites.linear(x if dropped is None else x * dropped, kernel, entry)
        return _like(
            states,
            gru_step(scores, h, recurrent, inner, noise, self.reset_after, *self._activations()),
        )

    def _whole_sequence(
        self, x: Tensor, states: Tensors, mask: Tensor | None, noise: Tensor | None, is_fused: bool
    ) -> Any:
        """Give all outputs and the last states, as `RNN` would step by step."""
        run: Any = gru if is_fused else COMPOSITES["gru"]
        options = mask, noise, self.reset_after, *self._activations()
        return run(*map(self._floats, (x, *states)), *self._weights(), *options)


class GRU(CellRNN):
    """A gated recurrent layer, on inputs (batch, steps, features). See also `LSTM` and `RNN`.

    Args:
        reset_after: Whether the reset gate acts after the recurrent kernel, which then has a bias
            of its own, or before it.

    >>> GRU(8)(cornu.Input((None, 3))).shape
    (None, 8)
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
        self._around(GRUCell, "gru_cell", locals())
