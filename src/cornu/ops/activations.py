"""Activation functions, written so that their gradients are right at zero and far from it."""

from __future__ import annotations

from collections.abc import Sequence

from cornu.ops import elementwise as ew
from cornu.ops import kernels, reductions
from cornu.ops.dispatch import float_op, one_axis, op
from cornu.state import local
from cornu.types import Axis, Tensor, TensorLike


@op
def relu(x: TensorLike) -> Tensor:
    """Compute `max(x, 0)`. The gradient at zero is zero."""
    return kernels.relu(x)


@float_op
def leaky_relu(x: TensorLike, negative_slope: float = 0.2) -> Tensor:
    """Scale negative values by `negative_slope`."""
    return ew.where(ew.less(x, 0), x * negative_slope, x)


@float_op
def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Give `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    positive = ew.greater(x, 0)
    # An overflow in the branch that is not taken would still make the gradient NaN.
    return ew.where(positive, x, alpha * ew.expm1(ew.where(positive, 0, x)))


@float_op
def selu(x: TensorLike) -> Tensor:
    """Apply `elu` with the constants that keep activations at zero mean and unit variance."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@float_op
def gelu(x: TensorLike, approximate: bool = True) -> Tensor:
    """Weight `x` by the normal distribution function, or by its tanh approximation."""
    return kernels.gelu(x, approximate)


@float_op
def sigmoid(x: TensorLike) -> Tensor:
    """Squash `x` into (0, 1): `1 / (1 + exp(-x))`."""
    return local.engine.sigmoid(x)


@float_op
def silu(x: TensorLike) -> Tensor:
    """Compute `x * sigmoid(x)`, also known as swish."""
    return x * local.engine.sigmoid(x)


@float_op
def softplus(x: TensorLike) -> Tensor:
    """Compute `log(1 + exp(x))` without overflow."""
    positive = ew.greater(x, 0)
    return ew.where(positive, x, 0) + ew.log1p(ew.exp(ew.where(positive, -x, x)))


@float_op
def softsign(x: TensorLike) -> Tensor:
    """Squash `x` into (-1, 1): `x / (1 + |x|)`."""
    return x / (1 + ew.absolute(x))


@float_op
def softmax(x: TensorLike, axis: Axis = -1) -> Tensor:
    """Turn scores into probabilities that sum to one along `axis`."""
    if axis is None or isinstance(axis, Sequence):
        return ew.exp(log_softmax(x, axis))
    return kernels.softmax(x, one_axis(axis, len(x.shape)))


@float_op
def log_softmax(x: TensorLike, axis: Axis = -1) -> Tensor:
    """Compute the logarithm of `softmax`, accurately."""
    if axis is None or isinstance(axis, Sequence):
        return x - reductions.logsumexp(x, axis, True)
    return kernels.log_softmax(x, one_axis(axis, len(x.shape)))
