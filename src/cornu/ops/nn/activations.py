"""Activation functions, written so that their gradients are right at zero and far from it."""

from __future__ import annotations

from cornu.common import dtypes
from cornu.common.state import local
from cornu.common.types import Axis, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.core.logits import set_logits
from cornu.ops import composites
from cornu.ops.dispatch import float_op, many_axes, numeric_op, one_axis, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.half_precision import in_float32
from cornu.ops.log_probabilities import MASKED_LOGIT
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.manipulation import split
from cornu.ops.numpy.sorting import on_last_axis, sort_last
from cornu.ops.sizes import positions


@numeric_op
def relu(x: TensorLike) -> Tensor:
    """Compute `max(x, 0)`. The gradient at zero is zero."""
    return composites.relu(x)


@float_op
@fusable
def leaky_relu(x: TensorLike, negative_slope: float = 0.2) -> Tensor:
    """Scale negative values by `negative_slope`."""
    return ew.where(ew.less(x, 0), x * negative_slope, x)


@float_op
@fusable
def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Give `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    positive = ew.greater(x, 0)
    # An overflow in the branch that is not taken would still make the gradient NaN.
    return ew.where(positive, x, alpha * ew.expm1(ew.where(positive, 0, x)))


@float_op
@fusable
def selu(x: TensorLike) -> Tensor:
    """Apply `elu` with the constants that keep activations at zero mean and unit variance."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@float_op
def gelu(x: TensorLike, approximate: bool = True) -> Tensor:
    """Weight `x` by the normal distribution function, or by its tanh approximation."""
    return composites.gelu(x, approximate)


@float_op
def sigmoid(x: TensorLike) -> Tensor:
    """Squash `x` into (0, 1): `1 / (1 + exp(-x))`."""
    return set_logits(local.engine.sigmoid(x), x, None)


@float_op
@fusable
def silu(x: TensorLike) -> Tensor:
    """Compute `x * sigmoid(x)`, also known as swish."""
    return x * local.engine.sigmoid(x)


@float_op
@fusable
def softplus(x: TensorLike) -> Tensor:
    """Compute `log(1 + exp(x))` without overflow."""
    positive = ew.greater(x, 0)
    return ew.where(positive, x, 0) + ew.log1p(ew.exp(ew.where(positive, -x, x)))


@float_op
@fusable
def softsign(x: TensorLike) -> Tensor:
    """Squash `x` into (-1, 1): `x / (1 + |x|)`."""
    return x / (1 + ew.absolute(x))


@float_op
def softmax(x: TensorLike, axis: Axis = -1) -> Tensor:
    """Turn scores into probabilities that sum to one along `axis`."""
    rank = len(x.shape)
    if type(axis) is int:
        axis = one_axis(axis, rank)
        return set_logits(composites.softmax(x, axis), x, (axis - rank,))
    axes = many_axes(axis, rank)
    return set_logits(_joint_softmax(x, axes), x, tuple([i - rank for i in axes]))


@in_float32
def _joint_log_softmax(x: Tensor, axis: Axis) -> Tensor:
    return x - reductions.logsumexp(x, axis, True)


@in_float32
def _joint_softmax(x: Tensor, axis: Axis) -> Tensor:
    return ew.exp(_joint_log_softmax(x, axis))


def masked_softmax(x: Tensor, mask: Tensor, axis: Axis) -> Tensor:
    """Apply `softmax` to the scores that `mask` keeps. The others get zero, even if all do."""
    dtype, rank = dtypes.inexact(local.engine.dtype(x)), len(x.shape)
    scores = ew.where(mask, to_tensor(x, "float32" if dtype == "float16" else dtype), MASKED_LOGIT)
    y = to_tensor(ew.where(mask, softmax(scores, axis), 0), dtype)
    return set_logits(y, scores, tuple([i - rank for i in many_axes(axis, rank)]))


@float_op
def log_softmax(x: TensorLike, axis: Axis = -1) -> Tensor:
    """Compute the logarithm of `softmax`, accurately."""
    if type(axis) is not int:
        return _joint_log_softmax(x, axis)
    return composites.log_softmax(x, one_axis(axis, len(x.shape)))


@numeric_op
@fusable
def relu6(x: TensorLike) -> Tensor:
    """Limit `x` to the range from 0 to 6. The gradient at both ends is zero."""
    return _clamp(x, 0, 6)


def _clamp(x: Tensor, low: int, high: int) -> Tensor:
    return ew.where(ew.less_equal(x, low), low, ew.where(ew.greater_equal(x, high), high, x))


@float_op
@fusable
def hard_sigmoid(x: TensorLike) -> Tensor:
    """Rise in a straight line from 0 at -3 to 1 at 3."""
    return ew.divide(relu6(ew.add(x, 3)), 6)


@float_op
@fusable
def hard_silu(x: TensorLike) -> Tensor:
    """Compute `x * hard_sigmoid(x)`, also known as hard swish."""
    return x * hard_sigmoid(x)


@float_op
@fusable
def hard_tanh(x: TensorLike) -> Tensor:
    """Limit `x` to the range from -1 to 1. The gradient at both ends is zero."""
    return _clamp(x, -1, 1)


@float_op
@fusable
def sparse_sigmoid(x: TensorLike) -> Tensor:
    """Rise in a straight line from 0 at -1 to 1 at 1."""
    return ew.multiply(ew.add(hard_tanh(x), 1), 0.5)


@float_op
@fusable
def sparse_plus(x: TensorLike) -> Tensor:
    """Give 0 up to -1 and `x` from 1 on, with a parabola in between."""
    return ew.where(ew.greater_equal(x, 1), x, ew.square(sparse_sigmoid(x)))


@wide_op
@fusable
def celu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Like `elu`, with `exp(x / alpha)`, which makes the gradient continuous."""
    return ew.multiply(elu(ew.divide(x, alpha)), alpha)


@float_op
@fusable
def log_sigmoid(x: TensorLike) -> Tensor:
    """Compute `log(sigmoid(x))` without underflow."""
    return -softplus(-x)


@wide_op
@fusable
def squareplus(x: TensorLike, b: float = 4) -> Tensor:
    """Compute `(x + sqrt(x * x + b)) / 2`, a smooth `relu`."""
    return (x + ew.sqrt(x * x + b)) / 2


@float_op
@fusable
def hard_shrink(x: TensorLike, threshold: float = 0.5) -> Tensor:
    """Zero the values that lie within `threshold` of zero."""
    return ew.where(ew.less_equal(ew.absolute(x), threshold), 0, x)


@float_op
@fusable
def soft_shrink(x: TensorLike, threshold: float = 0.5) -> Tensor:
    """Move values towards zero by `threshold`, but not beyond it."""
    return x - ew.clip(x, -threshold, threshold)


@float_op
@fusable
def tanh_shrink(x: TensorLike) -> Tensor:
    """Compute `x - tanh(x)`."""
    return x - ew.tanh(x)


@float_op
@fusable
def threshold(x: TensorLike, threshold: float, default_value: float) -> Tensor:
    """Replace the values that do not exceed `threshold` by `default_value`."""
    return ew.where(ew.less_equal(x, threshold), default_value, x)


@float_op
@fusable
def glu(x: TensorLike, axis: int = -1) -> Tensor:
    """Cut `x` in two along `axis`, and weight the first half by the sigmoid of the second."""
    values, gates = split(x, 2, axis)
    return values * local.engine.sigmoid(gates)


@wide_op
@fusable
def sparsemax(x: TensorLike, axis: int = -1) -> Tensor:
    """Give the probabilities closest to `x` along `axis`. Unlike with `softmax`, many are zero."""

    def project(x: Tensor) -> Tensor:
        x = x - local.engine.stop_gradient(reductions.max(x, -1, True))
        totals = reductions.cumsum(ew.maximum(-sort_last(-x), -2), -1)  # lower ones never count
        levels = ew.divide(totals - 1, positions(local.engine.shape(x)[-1]) + 1)
        return relu(x - reductions.max(levels, -1, True))

    return on_last_axis(project, x, axis)
