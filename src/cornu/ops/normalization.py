"""Statistics and normalisation. Half-precision inputs are handled in float32."""

from __future__ import annotations

from collections.abc import Sequence

from cornu import dtypes
from cornu.core.conversion import to_tensor
from cornu.ops import elementwise as ew
from cornu.ops import kernels
from cornu.ops.dispatch import float_op, many_axes, one_axis
from cornu.state import local, settings
from cornu.types import Tensor, TensorLike


def widened(x: Tensor | None) -> Tensor:
    """Give half-precision `x` in float32, and anything else as it is."""
    if x is None or local.engine.dtype(x) not in dtypes.HALVES:
        return x
    return local.engine.cast(x, "float32")


@float_op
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
    spread = [-1 if i == one_axis(axis, rank) else 1 for i in range(rank)]
    factor = ew.rsqrt(widened(variance) + epsilon)
    factor = factor if scale is None else factor * widened(scale)
    y = (widened(x) - engine.reshape(widened(mean), spread)) * engine.reshape(factor, spread)
    y = y if offset is None else y + engine.reshape(widened(offset), spread)
    return to_tensor(y, engine.dtype(x))


@float_op
def layer_normalization(
    x: TensorLike,
    gamma: TensorLike | None = None,
    beta: TensorLike | None = None,
    axis: int | Sequence[int] = -1,
    epsilon: float | None = None,
) -> Tensor:
    """Standardise `x` along `axis`, then scale by `gamma` and shift by `beta`."""
    axes = tuple(sorted(many_axes(axis, len(x.shape))))
    epsilon = settings.epsilon if epsilon is None else epsilon
    y = kernels.layer_norm(widened(x), axes, widened(gamma), widened(beta), epsilon)
    return to_tensor(y, local.engine.dtype(x))
