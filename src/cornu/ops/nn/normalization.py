"""Statistics and normalisation. Half-precision inputs are handled in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Axis, Tensor, TensorLike
from cornu.core import replicas
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.engines.base import Axes
from cornu.ops import composites
from cornu.ops.dispatch import float_op, many_axes, one_axis, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.half_precision import upcast
from cornu.ops.linalg.norms import vector_norm
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions


@float_op
@fusable
def batch_normalization(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    axis: int,
    offset: TensorLike | None = None,
    scale: TensorLike | None = None,
    epsilon: float = 1e-3,
) -> Tensor:
    """Normalise with given statistics: `(x - mean) / sqrt(variance + epsilon) * scale + offset`.

    It computes no statistics itself. `moments` does, and `layers.BatchNormalization` also keeps
    moving averages.

    Args:
        mean: A vector with the mean of each channel.
        variance: A vector with the variance of each channel.
        axis: The channel axis of `x`.
        offset: A vector to add, often called beta. None means zeros.
        scale: A vector to multiply by, often called gamma. None means ones.
        epsilon: Added to the variance to avoid division by zero.

    Example:
        >>> y = ops.batch_normalization([[3.0, 4.0]], mean=[1.0, 1.0], variance=[4.0, 1.0], axis=-1)
        >>> ops.convert_to_numpy(y).round(2)
        array([[1., 3.]], dtype=float32)
    """
    engine, rank = local.engine, len(x.shape)
    param_shape = [-1 if i == one_axis(axis, rank) else 1 for i in range(rank)]
    factor = ew.rsqrt(upcast(variance) + epsilon)
    factor = factor if scale is None else factor * upcast(scale)
    y = (upcast(x) - engine.reshape(upcast(mean), param_shape)) * engine.reshape(
        factor, param_shape
    )
    y = y if offset is None else y + engine.reshape(upcast(offset), param_shape)
    return to_tensor(y, engine.dtype(x))


@fusable
def batch_norm_training(
    x: Tensor, axis: int, gamma: Tensor | None, beta: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalise by the batch's own mean and variance, and give those too, as constants."""
    engine, wide = local.engine, upcast(x)
    mean, variance = moments(wide, [i for i in range(len(x.shape)) if i != axis])
    y = batch_normalization(wide, mean, variance, axis, beta, gamma, epsilon)
    return to_tensor(y, engine.dtype(x)), engine.stop_gradient(mean), engine.stop_gradient(variance)


@fusable
def batch_norm_inference(
    x: Tensor,
    axis: int,
    gamma: Tensor | None,
    beta: Tensor | None,
    epsilon: float,
    mean: Tensor,
    variance: Tensor,
) -> Tensor:
    """Like `batch_normalization`, but `x` may be in half precision while the rest is not."""
    y = batch_normalization(upcast(x), mean, variance, axis, beta, gamma, epsilon)
    return to_tensor(y, local.engine.dtype(x))


@float_op
def layer_normalization(
    x: TensorLike,
    gamma: TensorLike | None = None,
    beta: TensorLike | None = None,
    axis: int | Sequence[int] = -1,
    epsilon: float | None = None,
    *,
    rms_scaling: bool = False,
) -> Tensor:
    """Normalise each sample: `(x - mean(x)) / sqrt(var(x) + epsilon) * gamma + beta`.

    The statistics come from the sample's own features, so they do not depend on the batch (Ba et
    al., 2016).

    Args:
        gamma: The scale, with the sizes of `x` along `axis`. None means ones.
        beta: The offset, with the same shape. None means zeros.
        axis: The axis or axes to take the statistics over.
        epsilon: Added to avoid division by zero. None means `config.epsilon()`.
        rms_scaling: Whether to compute `x / sqrt(var(x) + epsilon) * gamma` instead, without
            centring or `beta`. This is not RMSNorm, for which there is `rms_normalization`.

    Example:
        >>> y = ops.layer_normalization([1.0, 2.0, 3.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-1.22,  0.  ,  1.22], dtype=float32)
    """
    axes = tuple(sorted(many_axes(axis, len(x.shape))))
    epsilon = settings.epsilon if epsilon is None else epsilon
    if rms_scaling:
        y = upcast(x) * ew.rsqrt(reductions.var(upcast(x), axes, True) + epsilon)
        y = _apply_scale(y, axes, upcast(gamma))
    else:
        y = composites.layer_norm(upcast(x), axes, upcast(gamma), upcast(beta), epsilon)
    return to_tensor(y, local.engine.dtype(x))


def _apply_scale(x: Tensor, axes: Axes, scale: Tensor | None) -> Tensor:
    """Multiply by `scale`, whose shape is that of `x` along the sorted `axes`."""
    if scale is None or not len(scale.shape):
        return x if scale is None else x * scale
    param_shape = [size if i in axes else 1 for i, size in enumerate(local.engine.shape(x))]
    return x * local.engine.reshape(scale, param_shape)


@wide_op
@fusable
def rms_normalization(
    x: TensorLike,
    scale: TensorLike | None = None,
    axis: int | Sequence[int] = -1,
    epsilon: float | None = None,
) -> Tensor:
    """Apply RMSNorm: `x / sqrt(mean(x * x) + epsilon) * scale`.

    It is a cheaper layer normalisation that does not subtract the mean (Zhang and Sennrich, 2019).

    Args:
        scale: A scalar, or a tensor with the sizes of `x` along `axis`. None means ones.
        axis: The axis or axes to take the mean over.
        epsilon: Added to avoid division by zero. None means `config.epsilon()`.

    Example:
        >>> y = ops.rms_normalization([3.0, 4.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.85, 1.13], dtype=float32)
    """
    axes = tuple(sorted(many_axes(axis, len(x.shape))))
    epsilon = settings.epsilon if epsilon is None else epsilon
    return _apply_scale(x * ew.rsqrt(reductions.mean(x * x, axes, True) + epsilon), axes, scale)


@wide_op
@fusable
def normalize(
    x: TensorLike, axis: Axis = -1, order: int = 2, epsilon: float | None = None
) -> Tensor:
    """Scale vectors to unit norm: `x / max(norm(x), epsilon)`.

    Args:
        axis: The axis or axes that each norm is taken over.
        order: Which norm, as a positive integer: 2 is the Euclidean one, and 1 the sum of absolute
            values.
        epsilon: The smallest divisor, which keeps zero vectors zero. None means `config.epsilon()`.

    Example:
        >>> y = ops.normalize([3.0, 4.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.6, 0.8], dtype=float32)
    """
    size = vector_norm(x, errors.whole_number("order", order), many_axes(axis, len(x.shape)), True)
    return ew.divide(x, ew.maximum(size, settings.epsilon if epsilon is None else epsilon))


@float_op
def moments(
    x: TensorLike, axes: Axis, keepdims: bool = False, synchronized: bool = False
) -> tuple[Tensor, Tensor]:
    """Compute the mean and the population variance, and return them as a pair.

    Args:
        axes: The axis or axes to reduce.
        keepdims: Whether reduced axes stay in the result, with size 1.
        synchronized: Whether the statistics span all replicas in data-parallel training, instead of
            only this replica's part of the batch.

    Example:
        >>> mean, variance = ops.moments([1.0, 5.0], axes=[0])
        >>> float(mean), float(variance)
        (3.0, 4.0)
    """
    dtype = local.engine.dtype(x)
    mean, variance = _moments(upcast(x), axes, keepdims, synchronized)
    if dtype == "float16":  # a variance soon leaves its range, and infinity would spread as NaN
        variance = ew.minimum(variance, 65504)
    return to_tensor(mean, dtype), to_tensor(variance, dtype)


def _moments(x: Tensor, axes: Axis, keepdims: bool, synchronized: bool) -> tuple[Tensor, Tensor]:
    if not synchronized:
        return reductions.mean(x, axes, keepdims), reductions.var(x, axes, keepdims)
    engine, sizes = local.engine, local.engine.shape(x)
    own = math.prod(sizes[i] for i in many_axes(axes, len(sizes)))
    count = replicas.all_reduce(to_tensor(own, engine.dtype(x)))
    mean = replicas.all_reduce(reductions.sum(x, axes, True)) / count
    variance = replicas.all_reduce(reductions.sum(ew.square(x - mean), axes, keepdims)) / count
    return engine.reshape(mean, engine.shape(variance)), variance


@wide_op
@fusable
def psnr(x1: TensorLike, x2: TensorLike, max_val: float) -> Tensor:
    """Compute the peak signal-to-noise ratio: `10 * log10(max_val ** 2 / mean((x1 - x2) ** 2))`.

    The result is one scalar in decibels, for the whole batch. Higher means more alike, and equal
    signals give infinity. `x1` and `x2` must have the same shape.

    Args:
        max_val: The largest value that the signals can have, such as 1 or 255.

    Example:
        >>> round(float(ops.psnr([0.0, 1.0], [0.1, 0.9], max_val=1.0)), 3)
        20.0
    """
    if shapes_differ(tuple(x1.shape), tuple(x2.shape)):
        raise ShapeError(f"The signals' shapes differ: {tuple(x1.shape)} and {tuple(x2.shape)}.")
    noise = reductions.mean(ew.square(x1 - x2))
    return 10 * OPS["log10"](ew.divide(ew.multiply(max_val, max_val), noise))
