"""Reading and writing a block whose start may be a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Sizes, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.ops.dispatch import op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.sizes import along, is_known, positions, span
from cornu.ops.tensors import as_sizes


def _clamp_starts(x: Tensor, start_indices: Any, sizes: Sizes) -> list[Any]:
    """Count negative starts from the end, and move each so that the block lies inside `x`."""
    starts, bounds = as_sizes(start_indices), local.engine.shape(x)
    too_long = any(
        isinstance(a, int) and isinstance(b, int) and a > b
        for a, b in zip(sizes, bounds, strict=False)
    )
    if too_long or not len(starts) == len(sizes) == len(bounds):
        raise ShapeError(
            f"A block of shape {tuple(sizes)} with {len(starts)} starts does not fit shape "
            f"{tuple(x.shape)}. Give one start and one size for each axis."
        )
    result = []
    for start, size, bound in zip(starts, sizes, bounds, strict=True):
        last_start = 0 if size is bound else bound - size
        if isinstance(start, (int, np.integer)) and isinstance(last_start, int):
            start = int(start)
            result.append(
                0 if not last_start else min(max(start + bound * (start < 0), 0), last_start)
            )
        else:
            start = to_tensor(start, "int32")
            result.append(
                ew.clip(ew.where(ew.less(start, 0), ew.add(start, bound), start), 0, last_start)
            )
    return result


@op
def slice(inputs: TensorLike, start_indices: Sizes, shape: Sizes) -> Tensor:
    """Extract a block of fixed shape, from a start that may be a tensor.

    Args:
        inputs: The tensor to read.
        start_indices: The start on each axis. A negative one counts from the end, and one too near
            the end is moved back so that the block fits.
        shape: The size on each axis. -1 means all the rest.

    Example:
        >>> ops.slice([[1, 2, 3], [4, 5, 6]], (0, 1), (2, 2)).tolist()
        [[2, 3], [5, 6]]
    """
    engine, starts = local.engine, as_sizes(start_indices)
    sizes, bounds = list(as_sizes(shape)), engine.shape(inputs)
    for axis, (start, bound) in enumerate(zip(starts[: len(sizes)], bounds, strict=False)):
        if is_known(sizes[axis], -1):
            start = start if isinstance(start, int) else engine.as_size(to_tensor(start))
            sizes[axis] = -start if isinstance(start, int) and start < 0 else bound - start
    for axis, (start, size) in enumerate(
        zip(_clamp_starts(inputs, starts, sizes), sizes, strict=True)
    ):
        if isinstance(start, int) and isinstance(size, int):
            inputs = span(inputs, axis, start, start + size)
        else:
            inputs = engine.take(inputs, ew.add(positions(size), start), axis)
    return inputs


@fusable
def dynamic_update_slice(x: Tensor, starts: Sequence[Any], updates: Tensor) -> Tensor:
    """Write a block that lies inside `x`."""
    engine, inside = local.engine, to_tensor(True)
    for axis, (bound, size) in enumerate(zip(engine.shape(x), engine.shape(updates), strict=True)):
        if not (isinstance(size, int) and is_known(bound, size)):
            offsets = ew.subtract(positions(bound), starts[axis])
            nearest = ew.clip(offsets, 0, size - 1)
            updates = engine.take(updates, nearest, axis)
            inside = ew.logical_and(inside, along(ew.equal(offsets, nearest), axis, len(x.shape)))
    return ew.where(inside, updates, x)


@fusable
def overwrite_slice(x: Tensor, starts: Sequence[Any], updates: Tensor) -> Tensor:
    """Like `dynamic_update_slice`, but a kernel may write to `x` itself."""
    return dynamic_update_slice(x, starts, updates)


@op
def slice_update(inputs: TensorLike, start_indices: Sizes, updates: TensorLike) -> Tensor:
    """Return a copy of `inputs` with a block overwritten, as when writing to a KV cache.

    Args:
        inputs: The tensor to start from. It is not changed.
        start_indices: The start on each axis, which may be a tensor. A negative one counts from the
            end, and one too near the end is moved back so that the block fits.
        updates: The block, with as many axes as `inputs`.

    Example:
        >>> ops.slice_update([0, 0, 0, 0], [1], [7, 8]).tolist()
        [0, 7, 8, 0]
    """
    engine = local.engine
    starts = _clamp_starts(inputs, start_indices, engine.shape(updates))
    if 0 in updates.shape:
        return engine.copy(inputs)
    return dynamic_update_slice(inputs, starts, to_tensor(updates, engine.dtype(inputs)))
