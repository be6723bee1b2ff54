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
    """Apply the rectified linear unit, `max(x, 0)`. The gradient at zero is zero.

    Example:
        >>> ops.relu([-1.0, 0.0, 2.0]).tolist()
        [0.0, 0.0, 2.0]
    """
    return composites.relu(x)


@float_op
@fusable
def leaky_relu(x: TensorLike, negative_slope: float = 0.2) -> Tensor:
    """Apply the leaky ReLU: `x` for positive inputs, and `negative_slope * x` otherwise.

    Unlike `relu`, it keeps a gradient for negative inputs (Maas et al., 2013).

    Args:
        negative_slope: The slope below zero.

    Example:
        >>> y = ops.leaky_relu([-1.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.2,  2. ], dtype=float32)
    """
    return ew.where(ew.less(x, 0), x * negative_slope, x)


@float_op
@fusable
def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Apply the exponential linear unit: `x` if positive, and `alpha * (exp(x) - 1)` otherwise.

    Its negative outputs keep the mean activation near zero (Clevert et al., 2015).

    Args:
        alpha: Very negative inputs approach `-alpha`.

    Example:
        >>> y = ops.elu([-1.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.63,  2.  ], dtype=float32)
    """
    positive = ew.greater(x, 0)
    # An overflow in the branch that is not taken would still make the gradient NaN.
    return ew.where(positive, x, alpha * ew.expm1(ew.where(positive, 0, x)))


@float_op
@fusable
def selu(x: TensorLike) -> Tensor:
    """Apply the scaled exponential linear unit: about `1.0507 * elu(x, alpha=1.6733)`.

    These constants keep activations near zero mean and unit variance through a stack of dense
    layers (Klambauer et al., 2017). Use it with the "lecun_normal" initializer, and with
    `AlphaDropout` in place of `Dropout`.

    Example:
        >>> y = ops.selu([-1.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-1.11,  2.1 ], dtype=float32)
    """
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@float_op
def gelu(x: TensorLike, approximate: bool = True) -> Tensor:
    """Apply the Gaussian error linear unit, `x * P(Z <= x)` for a standard normal `Z`.

    It is a smooth ReLU that many transformers use (Hendrycks and Gimpel, 2016).

    Args:
        approximate: Whether to use `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))`.
            Note that this op does so by default, and `activations.gelu` does not.

    Example:
        >>> y = ops.gelu([-1.0, 0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.16,  0.  ,  0.84], dtype=float32)
    """
    return composites.gelu(x, approximate)


@float_op
def sigmoid(x: TensorLike) -> Tensor:
    """Apply the logistic function `1 / (1 + exp(-x))`, which turns logits into probabilities.

    Use it for binary and multi-label outputs. cornu's cross-entropies recover the logits from the
    result, so they stay accurate where it saturates at 0 or 1.

    Example:
        >>> y = ops.sigmoid([-2.0, 0.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.12, 0.5 , 0.88], dtype=float32)
    """
    return set_logits(local.engine.sigmoid(x), x, None)


@float_op
@fusable
def silu(x: TensorLike) -> Tensor:
    """Apply the sigmoid linear unit, `x * sigmoid(x)`. `swish` is the same function.

    It is a smooth alternative to `relu` (Elfwing et al., 2017; Ramachandran et al., 2017).

    Example:
        >>> y = ops.silu([-1.0, 0.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.27,  0.  ,  1.76], dtype=float32)
    """
    return x * local.engine.sigmoid(x)


@float_op
@fusable
def softplus(x: TensorLike) -> Tensor:
    """Compute `log(1 + exp(x))` without overflow: a smooth `relu` whose output is positive.

    Example:
        >>> y = ops.softplus([-2.0, 0.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.13, 0.69, 2.13], dtype=float32)
    """
    positive = ew.greater(x, 0)
    return ew.where(positive, x, 0) + ew.log1p(ew.exp(ew.where(positive, -x, x)))


@float_op
@fusable
def softsign(x: TensorLike) -> Tensor:
    """Squash `x` into (-1, 1) with `x / (1 + |x|)`, which saturates more slowly than `tanh`.

    Example:
        >>> ops.softsign([-1.0, 0.0, 3.0]).tolist()
        [-0.5, 0.0, 0.75]
    """
    return x / (1 + ew.absolute(x))


@float_op
def softmax(x: TensorLike, axis: Axis = -1) -> Tensor:
    """Turn logits into probabilities that sum to one: `exp(x) / sum(exp(x))`.

    Large logits do not overflow. cornu's cross-entropies recover the logits from the result, so
    they stay accurate where a probability rounds to zero.

    Args:
        axis: The axis of the classes. Several axes are normalised jointly.

    Example:
        >>> y = ops.softmax([1.0, 2.0, 3.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.09, 0.24, 0.67], dtype=float32)
    """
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
    """Turn logits into log-probabilities: `x - logsumexp(x)`.

    It stays accurate where `log(softmax(x))` would underflow.

    Args:
        axis: The axis of the classes. Several axes are normalised jointly.

    Example:
        >>> y = ops.log_softmax([1.0, 2.0, 3.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-2.41, -1.41, -0.41], dtype=float32)
    """
    if type(axis) is not int:
        return _joint_log_softmax(x, axis)
    return composites.log_softmax(x, one_axis(axis, len(x.shape)))


@numeric_op
@fusable
def relu6(x: TensorLike) -> Tensor:
    """Apply a ReLU capped at 6, `min(max(x, 0), 6)`, as MobileNet does.

    The gradient at both 0 and 6 is zero.

    Example:
        >>> ops.relu6([-1.0, 3.0, 8.0]).tolist()
        [0.0, 3.0, 6.0]
    """
    return _clamp(x, 0, 6)


def _clamp(x: Tensor, low: int, high: int) -> Tensor:
    return ew.where(ew.less_equal(x, low), low, ew.where(ew.greater_equal(x, high), high, x))


@float_op
@fusable
def hard_sigmoid(x: TensorLike) -> Tensor:
    """Apply a piecewise linear sigmoid: `clip(x / 6 + 0.5, 0, 1)`.

    It is 0 up to -3, and 1 from 3 upwards (Howard et al., 2019).

    Example:
        >>> ops.hard_sigmoid([-4.0, 0.0, 1.5, 4.0]).tolist()
        [0.0, 0.5, 0.75, 1.0]
    """
    return ew.divide(relu6(ew.add(x, 3)), 6)


@float_op
@fusable
def hard_silu(x: TensorLike) -> Tensor:
    """Apply `x * hard_sigmoid(x)`, a cheaper `silu`. `hard_swish` is the same function.

    It is the activation of MobileNetV3 (Howard et al., 2019).

    Example:
        >>> ops.hard_silu([-1.5, 0.0, 4.0]).tolist()
        [-0.375, 0.0, 4.0]
    """
    return x * hard_sigmoid(x)


@float_op
@fusable
def hard_tanh(x: TensorLike) -> Tensor:
    """Apply a piecewise linear tanh: `clip(x, -1, 1)`. The gradient at -1 and 1 is zero.

    Example:
        >>> ops.hard_tanh([-2.0, 0.5, 2.0]).tolist()
        [-1.0, 0.5, 1.0]
    """
    return _clamp(x, -1, 1)


@float_op
@fusable
def sparse_sigmoid(x: TensorLike) -> Tensor:
    """Apply `clip((x + 1) / 2, 0, 1)`, a sigmoid that is exactly 0 or 1 outside (-1, 1).

    Example:
        >>> ops.sparse_sigmoid([-2.0, 0.0, 0.5, 2.0]).tolist()
        [0.0, 0.5, 0.75, 1.0]
    """
    return ew.multiply(ew.add(hard_tanh(x), 1), 0.5)


@float_op
@fusable
def sparse_plus(x: TensorLike) -> Tensor:
    """Apply a smooth ReLU: 0 up to -1, `x` from 1 upwards, and `(x + 1) ** 2 / 4` in between.

    Example:
        >>> ops.sparse_plus([-2.0, 0.0, 2.0]).tolist()
        [0.0, 0.25, 2.0]
    """
    return ew.where(ew.greater_equal(x, 1), x, ew.square(sparse_sigmoid(x)))


@wide_op
@fusable
def celu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Apply the continuously differentiable ELU (Barron, 2017).

    It is `x` for positive inputs, and `alpha * (exp(x / alpha) - 1)` otherwise.

    Args:
        alpha: Very negative inputs approach `-alpha`. The slope at zero is 1 for any value.

    Example:
        >>> y = ops.celu([-1.0, 2.0], alpha=2.0)
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.79,  2.  ], dtype=float32)
    """
    return ew.multiply(elu(ew.divide(x, alpha)), alpha)


@float_op
@fusable
def log_sigmoid(x: TensorLike) -> Tensor:
    """Compute `log(sigmoid(x))`, which stays finite for very negative `x`.

    Example:
        >>> y = ops.log_sigmoid([-200.0, 0.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-200.  ,   -0.69], dtype=float32)
    """
    return -softplus(-x)


@wide_op
@fusable
def squareplus(x: TensorLike, b: float = 4) -> Tensor:
    """Apply `(x + sqrt(x * x + b)) / 2`, a smooth ReLU without exponentials (Barron, 2021).

    Args:
        b: How rounded the corner at zero is. Zero gives `relu`.

    Example:
        >>> y = ops.squareplus([-2.0, 0.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.41, 1.  , 2.41], dtype=float32)
    """
    return (x + ew.sqrt(x * x + b)) / 2


@float_op
@fusable
def hard_shrink(x: TensorLike, threshold: float = 0.5) -> Tensor:
    """Set small values to zero, and keep the others as they are.

    Args:
        threshold: Values with `|x| <= threshold` become zero.

    Example:
        >>> ops.hard_shrink([-1.0, 0.25, 2.0]).tolist()
        [-1.0, 0.0, 2.0]
    """
    return ew.where(ew.less_equal(ew.absolute(x), threshold), 0, x)


@float_op
@fusable
def soft_shrink(x: TensorLike, threshold: float = 0.5) -> Tensor:
    """Apply soft thresholding: `sign(x) * max(|x| - threshold, 0)`.

    Args:
        threshold: How far each value moves towards zero, without crossing it.

    Example:
        >>> ops.soft_shrink([-1.0, 0.25, 2.0]).tolist()
        [-0.5, 0.0, 1.5]
    """
    return x - ew.clip(x, -threshold, threshold)


@float_op
@fusable
def tanh_shrink(x: TensorLike) -> Tensor:
    """Compute `x - tanh(x)`, which is flat near zero and has slope 1 far from it.

    Example:
        >>> y = ops.tanh_shrink([-1.0, 0.0, 3.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.24,  0.  ,  2.  ], dtype=float32)
    """
    return x - ew.tanh(x)


@float_op
@fusable
def threshold(x: TensorLike, threshold: float, default_value: float) -> Tensor:
    """Keep the values above a threshold, and replace the others.

    Args:
        threshold: The largest value that is replaced.
        default_value: The replacement.

    Example:
        >>> ops.threshold([0.5, 1.0, 2.0], 1.0, -9.0).tolist()
        [-9.0, -9.0, 2.0]
    """
    return ew.where(ew.less_equal(x, threshold), default_value, x)


@float_op
@fusable
def glu(x: TensorLike, axis: int = -1) -> Tensor:
    """Apply the gated linear unit `a * sigmoid(b)`, where `a` and `b` are the halves of `x`.

    The second half learns how much of the first to let through (Dauphin et al., 2017).

    Args:
        axis: The axis to split. Its size must be even, and is halved in the result.

    Example:
        >>> ops.glu([2.0, 6.0, 0.0, 0.0]).tolist()
        [1.0, 3.0]
    """
    values, gates = split(x, 2, axis)
    return values * local.engine.sigmoid(gates)


@wide_op
@fusable
def sparsemax(x: TensorLike, axis: int = -1) -> Tensor:
    """Turn logits into probabilities of which many are exactly zero.

    The result is the probability vector nearest to `x` in Euclidean distance (Martins and
    Astudillo, 2016).

    Args:
        axis: The axis of the classes.

    Example:
        >>> ops.sparsemax([-1.0, 0.5, 1.0]).tolist()
        [0.0, 0.25, 0.75]
    """

    def project(x: Tensor) -> Tensor:
        x = x - local.engine.stop_gradient(reductions.max(x, -1, True))
        totals = reductions.cumsum(ew.maximum(-sort_last(-x), -2), -1)  # lower ones never count
        levels = ew.divide(totals - 1, positions(local.engine.shape(x)[-1]) + 1)
        return relu(x - reductions.max(levels, -1, True))

    return on_last_axis(project, x, axis)
