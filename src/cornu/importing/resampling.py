"""Resizing, and sampling at the points of a grid."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from cornu import ops
from cornu.common.types import Tensor
from cornu.engines.base import Array


def _cubic(distance: Any, a: float, where: Any) -> Any:
    """Keys' kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return where(distance <= 1, near, where(distance < 2, far, 0))


def interpolate(
    x: Tensor,
    axis: int,
    sources: Array,
    cubic: float | None = None,
    stretch: float = 1.0,
    excludes_outside: Any = False,
) -> Tensor:
    """Give the values at fractional positions of an axis.

    Args:
        cubic: The coefficient of the cubic kernel. None is linear.
        stretch: Widens the kernel, against aliasing.
        excludes_outside: Give no weight to what lies beyond the ends, in place of repeating those.
    """
    size, radius = x.shape[axis], math.ceil((1 if cubic is None else 2) * stretch)
    taps = np.floor(sources)[:, None] + np.arange(1 - radius, radius + 1)
    distance = np.abs(taps - sources[:, None]) / stretch
    weights = np.maximum(1 - distance, 0) if cubic is None else _cubic(distance, cubic, np.where)
    if excludes_outside:
        weights = weights * ((taps >= 0) & (taps < size))
    weights = weights / np.where((total := weights.sum(1, keepdims=True)) == 0, 1, total)
    picked = ops.take(x, taps.clip(0, size - 1).astype("int32"), axis)
    weights = weights.reshape(*weights.shape, *[1] * (len(x.shape) - axis - 1))
    return ops.sum(picked * ops.convert_to_tensor(weights, ops.dtype(x)), axis + 1)


def _folded(at: Tensor, size: Any, padding: str, align_corners: Any) -> Tensor:
    if padding == "reflection":
        low, span = (0.0, ops.maximum(size - 1, 1)) if align_corners else (-0.5, size)
        at = low + span - ops.abs(ops.mod(at - low, 2 * span) - span)
    return at if padding == "zeros" else ops.clip(at, 0, size - 1)


def grid_sample(x: Tensor, grid: Tensor, mode: str, padding: str, align_corners: Any) -> Tensor:
    """Sample `(batch, channels, *space)` at points in [-1, 1], whose last axis comes first."""
    batch, channels, *sizes = ops.shape(x)
    rows, by_axis = ops.reshape(x, (batch, channels, -1)), []
    for size, at in zip(sizes, ops.unstack(grid, axis=-1)[::-1], strict=True):
        size = ops.cast(size, ops.dtype(at))
        at = (at + 1) / 2 * (size - 1) if align_corners else ((at + 1) * size - 1) / 2
        if mode == "cubic":
            taps = [ops.floor(at) + k for k in (-1, 0, 1, 2)]
            pairs = [
                (
                    _folded(t, size, padding, align_corners),
                    _cubic(ops.abs(at - t), -0.75, ops.where),
                )
                for t in taps
            ]
        else:
            low = ops.floor(at := _folded(at, size, padding, align_corners))
            pairs = [(low, 1 - (at - low)), (low + 1, at - low)]
            pairs = [(ops.round(at), ops.ones_like(at))] if mode == "nearest" else pairs
        by_axis.append(
            [
                (
                    ops.cast(ops.clip(t, 0, size - 1), "int32"),
                    ops.where((t >= 0) & (t < size), w, 0),
                )
                for t, w in pairs
            ]
        )
    total: Any = 0
    for corner in itertools.product(*by_axis):
        flat, weight = corner[0]
        for size, (at, share) in zip(sizes[1:], corner[1:], strict=True):
            flat, weight = flat * size + at, weight * share
        flat, weight = (ops.reshape(t, (batch, 1, -1)) for t in (flat, weight))
        total = total + ops.take_along_axis(rows, flat, 2) * weight
    return ops.reshape(total, (batch, channels, *ops.shape(grid)[1:-1]))
