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
    """Compute `(x - mean) / sqrt(variance + epsilon) * scale + offset`, with vectors on `axis`."""
    engine, rank = local.engine, len(x.shape)
    param_shape = [-1 if i == one_axis(axis, rank) else 1 for i in range(rank)]
    factor = ew.rsqrt(upcast(variance) + epsilon)
    factor = factor if scale is None else factor * upcast(scale)
    y = (upcast(x) - engine.reshape(upcast(mean), param_shape)) * engine.reshape(
        factor, param_shape
    )
    y = y if offset is None else y + engine.reshape(upcast(offset), param_shape)
    return to_tensor(y, engine.dtype(x))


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
    """Standardise `x` along `axis`, then scale by `gamma` and shift by `beta`.

    With `rms_scaling` it is only divided by its deviation and scaled; see `rms_normalization`.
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
    """Compute `x / sqrt(mean(x * x) + epsilon) * scale`, with the mean along `axis`."""
    axes = tuple(sorted(many_axes(axis, len(x.shape))))
    epsilon = settings.epsilon if epsilon is None else epsilon
    return _apply_scale(x * ew.rsqrt(reductions.mean(x * x, axes, True) + epsilon), axes, scale)


@wide_op
@fusable
def normalize(
    x: TensorLike, axis: Axis = -1, order: int = 2, epsilon: float | None = None
) -> Tensor:
    """Divide `x` by its norm of that `order` along `axis`, but by no less than `epsilon`."""
    size = vector_norm(x, errors.whole_number("order", order), many_axes(axis, len(x.shape)), True)
    return ew.divide(x, ew.maximum(size, settings.epsilon if epsilon is None else epsilon))


@wide_op
def moments(
    x: TensorLike, axes: Axis, keepdims: bool = False, synchronized: bool = False
) -> tuple[Tensor, Tensor]:
    """Give the mean and the variance along `axes`; if `synchronized`, over all replicas."""
    if not synchronized:
        return reductions.mean(x, axes, keepdims), reductions.var(x, axes, keepdims)
    engine, sizes = local.engine, local.engine.shape(x)
    own = math.prod(sizes[i] for i in many_axes(axes, len(sizes)))
    count = replicas.total(to_tensor(own, engine.dtype(x)))
    mean = replicas.total(reductions.sum(x, axes, True)) / count
    variance = replicas.total(reductions.sum(ew.square(x - mean), axes, keepdims)) / count
    return engine.reshape(mean, engine.shape(variance)), variance


@wide_op
@fusable
def psnr(x1: TensorLike, x2: TensorLike, max_val: float) -> Tensor:
    """Give the peak signal-to-noise ratio, in decibels, of signals that reach up to `max_val`."""
    if shapes_differ(tuple(x1.shape), tuple(x2.shape)):
        raise ShapeError(f"The signals' shapes differ: {tuple(x1.shape)} and {tuple(x2.shape)}.")
    noise = reductions.mean(ew.square(x1 - x2))
    return 10 * OPS["log10"](ew.divide(ew.multiply(max_val, max_val), noise))
