"""Ops that pick values by position."""

from __future__ import annotations

from typing import Any

import numpy as np

from cornu import dtypes
from cornu.core.conversion import to_tensor
from cornu.errors import ShapeError
from cornu.ops import elementwise
from cornu.ops.arranging import expand_dims, moveaxis
from cornu.ops.dispatch import one_axis, op
from cornu.ops.tensors import asked_dtype
from cornu.state import local
from cornu.types import DTypeLike, Selector, Tensor, TensorLike


def as_indices(x: Tensor) -> Tensor:
    """Give `x` in an integer dtype that every engine can index with."""
    return x if local.engine.dtype(x) in ("int32", "int64") else local.engine.cast(x, "int32")


def _from_front(indices: Tensor, size: Any) -> Tensor:
    indices = as_indices(indices)
    return elementwise.where(elementwise.less(indices, 0), elementwise.add(indices, size), indices)


@op
def take(x: TensorLike, indices: Selector, axis: int | None = None) -> Tensor:
    """Pick slices along `axis`, or values of the flattened tensor. Negative indices count back."""
    engine = local.engine
    if axis is None:
        x, axis = engine.reshape(x, (-1,)), 0
    axis = one_axis(axis, len(x.shape))
    return engine.take(x, _from_front(indices, engine.shape(x)[axis]), axis)


@op
def take_along_axis(x: TensorLike, indices: Selector, axis: int | None = None) -> Tensor:
    """Pick values along `axis`, with other indices for each position on the remaining axes."""
    engine = local.engine
    if axis is None:
        x, axis = engine.reshape(x, (-1,)), 0
    if len(indices.shape) != len(x.shape):
        raise ShapeError(
            f"`indices` needs as many axes as `x`, but their shapes are {tuple(indices.shape)} "
            f"and {tuple(x.shape)}."
        )
    axis = one_axis(axis, len(x.shape))
    ours, theirs = list(engine.shape(x)), list(engine.shape(indices))
    for i in range(len(ours)):
        if i != axis:
            ours[i] = theirs[i] = theirs[i] if x.shape[i] == 1 else ours[i]
    indices = engine.broadcast_to(_from_front(indices, ours[axis]), theirs)
    return engine.take_along_axis(engine.broadcast_to(x, ours), indices, axis)


@op
def one_hot(x: Selector, num_classes: int, axis: int = -1, dtype: DTypeLike = None) -> Tensor:
    """Mark each index with a one on a new axis. An index out of range gives only zeros."""
    classes = local.engine.arange(0, num_classes, 1, "int32")
    hot = elementwise.equal(expand_dims(as_indices(x), -1), classes)
    return moveaxis(to_tensor(hot, asked_dtype(dtype)), -1, axis)


@op
def get_item(x: TensorLike, key: Any) -> Tensor:
    """Compute `x[key]`, for integers, slices, `...`, None and at most one array of indices."""
    engine = local.engine
    parts = list(key) if isinstance(key, tuple) else [key]
    used = sum(part is not None and part is not ... for part in parts)
    if used > len(x.shape) or sum(part is ... for part in parts) > 1:
        raise IndexError(f"Too many indices for shape {tuple(x.shape)}: {key!r}.")
    gap = [slice(None)] * (len(x.shape) - used)
    parts = [p for part in parts for p in (gap if part is ... else [part])]
    basic: list[Any] = []
    picks, axis, kept = [], 0, 0
    for part in parts:
        if isinstance(part, (int, np.integer)):
            size = x.shape[axis]
            if isinstance(size, int) and not -size <= part < size:
                raise IndexError(f"Index {part} is out of range for axis {axis} of size {size}.")
            basic.append(int(part))
        elif isinstance(part, slice) and (part.step or 1) < 0:
            x = engine.flip(x, (axis,))  # torch has no negative steps
            start, stop = (None if end is None else -1 - end for end in (part.start, part.stop))
            basic.append(slice(start, stop, -part.step))
        elif part is None or isinstance(part, slice):
            basic.append(part)
        else:
            picks.append((to_tensor(part), kept))
            basic.append(slice(None))
        axis += part is not None
        kept += not isinstance(basic[-1], int)
    if len(picks) > 1 or any(engine.dtype(p) not in dtypes.INTEGERS for p, _ in picks):
        raise IndexError("Index with at most one array, of integers. See also `take_along_axis`.")
    x = engine.index(x, tuple(basic))
    if not picks:
        return x
    (indices, at), fancy = picks[0], [i for i, p in enumerate(parts) if not _is_slice(p)]
    picked = take(x, indices, at)
    if fancy[-1] - fancy[0] >= len(fancy):  # as in NumPy, scattered indices put their axes first
        count = len(indices.shape)
        return moveaxis(picked, range(at, at + count), range(count))
    return picked


def _is_slice(part: Any) -> bool:
    return part is None or isinstance(part, slice)
