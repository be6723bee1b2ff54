"""Ops that pick values by position."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu.common import dtypes, errors
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import DTypeLike, Selector, Sizes, Tensor, TensorLike
from cornu.core.conversion import check_kind, shapes_differ, to_tensor
from cornu.ops.dispatch import one_axis, op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy.manipulation import expand_dims, moveaxis
from cornu.ops.sizes import along, broadcast_batch, common_sizes, flat, max_size, positions
from cornu.ops.sparse import sparse_along_axis
from cornu.ops.tensors import as_sizes, full, resolve_dtype


def as_indices(x: Tensor) -> Tensor:
    """Return `x` in an integer dtype that every engine can index with."""
    return x if local.engine.dtype(x) in ("int32", "int64") else local.engine.cast(x, "int32")


def _wrap_negative(indices: Tensor, size: Any) -> Tensor:
    indices = as_indices(indices)
    return ew.where(ew.less(indices, 0), ew.add(indices, size), indices)


def _check_indices(indices: Tensor, size: Any) -> Tensor:
    indices = as_indices(indices)
    if not local.trusts_indices:
        local.engine.check_indices(indices, size)
    elif not local.engine.abstract and local.engine.has_value(indices):
        return indices  # they have been seen, and none is negative
    return _wrap_negative(indices, size)


@op
def take(x: TensorLike, indices: Selector, axis: int | None = None) -> Tensor:
    """Gather slices of `x` by index along one axis, as an embedding lookup does.

    An index out of range raises an `IndexError` in uncompiled code, except on JAX, which returns
    NaN or the lowest integer. Compiled OpenVINO returns zeros.

    Args:
        indices: Integers of any shape. Negative ones count from the end.
        axis: The axis to index, which the axes of `indices` replace. None flattens `x` first.

    Example:
        >>> ops.take([[1, 2], [3, 4], [5, 6]], [2, 0], axis=0).tolist()
        [[5, 6], [1, 2]]
    """
    if axis is None:
        x, axis = flat(x), 0
    return gather(x, indices, one_axis(axis, len(x.shape)))


@fusable
def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Check the indices and gather slices: the fusable core of `take`."""
    return local.engine.take(x, _check_indices(indices, local.engine.shape(x)[axis]), axis)


@op
@fusable
def take_along_axis(x: TensorLike, indices: Selector, axis: int | None = None) -> Tensor:
    """Gather elements along one axis, with separate indices for each position on the others.

    It pairs with `argsort` and `argmax(keepdims=True)`. An index out of range raises an
    `IndexError` in uncompiled code, except on JAX, which returns NaN or the lowest integer.
    Compiled OpenVINO returns zeros.

    Args:
        indices: Integers with as many axes as `x`. The axes other than `axis` broadcast.
        axis: The axis to index. None flattens `x` first.

    Example:
        >>> ops.take_along_axis([[1, 2], [3, 4]], [[1], [0]], axis=1).tolist()
        [[2], [3]]
    """
    engine = local.engine
    if axis is None:
        x, axis = engine.reshape(x, (-1,)), 0
    if len(indices.shape) != len(x.shape):
        raise ShapeError(
            f"`indices` needs as many axes as `x`, but their shapes are {tuple(indices.shape)} "
            f"and {tuple(x.shape)}."
        )
    axis = one_axis(axis, len(x.shape))
    x_shape, index_shape = list(engine.shape(x)), list(engine.shape(indices))
    for i in range(len(x_shape)):
        if i != axis:
            x_shape[i] = index_shape[i] = index_shape[i] if x.shape[i] == 1 else x_shape[i]
    indices = engine.broadcast_to(_check_indices(indices, x_shape[axis]), index_shape)
    return engine.take_along_axis(engine.broadcast_to(x, x_shape), indices, axis)


def flat_indices(indices: Tensor, sizes: Sizes) -> Tensor:
    """Turn positions on the last axis into flat ones within `sizes`. Invalid ones go past it."""
    total, inside = full(local.engine.shape(indices)[:-1], 0, "int32"), to_tensor(True)
    for axis, size in enumerate(sizes):
        at = _wrap_negative(indices[..., axis], size)
        inside = ew.logical_and(inside, ew.equal(at, ew.clip(at, 0, size - 1)))
        total = ew.add(ew.multiply(total, size), at)
    return ew.where(inside, total, math.prod(sizes))


@op
def unravel_index(indices: Selector, shape: Sizes) -> tuple[Tensor, ...]:
    """Convert indices into a flattened tensor to coordinates in its original shape.

    Args:
        indices: Flat indices, in row-major order.
        shape: The shape that they index.

    Returns:
        A tuple with one tensor of coordinates for each axis.

    Example:
        >>> rows, columns = ops.unravel_index([1, 5], (2, 3))
        >>> rows.tolist(), columns.tolist()
        ([0, 1], [1, 2])
    """
    rest, result = as_indices(indices), []
    for size in as_sizes(shape)[::-1]:
        result.append(ew.mod(rest, max_size(size, 1)))
        rest = ew.floor_divide(rest, max_size(size, 1))
    return tuple(result[::-1])


@op
def one_hot(
    x: Selector, num_classes: int, axis: int = -1, dtype: DTypeLike = None, sparse: bool = False
) -> Tensor:
    """Encode integer labels as vectors with a single one.

    Args:
        x: The labels. One that is out of range, such as -1, gives all zeros.
        num_classes: The size of the new axis.
        axis: Where the new axis goes in the result.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.
        sparse: Whether to return a sparse tensor. Only JAX and TensorFlow have them.

    Example:
        >>> ops.one_hot([2, 0], 3).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    engine, axis, name = local.engine, one_axis(axis, len(x.shape) + 1), resolve_dtype(dtype)
    (num_classes,) = as_sizes(num_classes)
    if isinstance(num_classes, (int, float)) or num_classes is None:
        errors.whole_number("num_classes", num_classes, least=0)
    check_kind(sparse, False)
    if sparse and engine.sparse is not None:
        sizes = list(engine.shape(x))
        sizes.insert(axis, num_classes)
        return sparse_along_axis(as_indices(x), full(engine.shape(x), 1, name), sizes, axis, None)
    return one_hot_along(as_indices(x), num_classes, axis, name)


@fusable
def one_hot_along(x: Tensor, count: Any, axis: int, dtype: str) -> Tensor:
    """Compare `x` with each class on a new axis: the fusable core of a dense `one_hot`."""
    classes = along(positions(count), axis, len(x.shape) + 1)
    return to_tensor(ew.equal(expand_dims(x, axis), classes), dtype)


@op
def multi_hot(
    inputs: Selector,
    num_classes: int | None = None,
    axis: int = -1,
    dtype: DTypeLike = None,
    sparse: bool = False,
    *,
    num_tokens: int | None = None,
) -> Tensor:
    """Encode a set of integer labels as a vector with a one for each label that occurs.

    Args:
        inputs: A vector of labels, or a batch of shape `(batch, labels)`. Labels out of range are
            ignored, so -1 can serve as padding.
        num_classes: The number of classes.
        axis: Where the class axis goes in the one-hot encoding, before the labels are merged.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.
        sparse: Whether to return a sparse tensor. Only JAX and TensorFlow have them.
        num_tokens: Another name for `num_classes`.

    Example:
        >>> ops.multi_hot([[0, 2], [1, 1]], 3).tolist()
        [[1.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    """
    count = num_tokens if num_classes is None else num_classes
    merged, name = int(len(inputs.shape) > 1), resolve_dtype(dtype)
    hot = one_hot(inputs, errors.whole_number("num_classes", count, 0), axis, "int32", sparse)
    return OPS["cast"](OPS["sign"](OPS["sum"](hot, merged)), name)


@op
def get_item(x: TensorLike, key: Any) -> Tensor:
    """Compute `x[key]` with NumPy's indexing rules, on every backend.

    Args:
        key: An integer, a slice, `...`, None, an integer tensor, a boolean mask, or a tuple of
            these.

    Example:
        >>> ops.get_item([[1, 2, 3], [4, 5, 6]], (1, [2, 0])).tolist()
        [6, 4]
    """
    engine = local.engine
    masked: dict[int, Any] = {}
    given = key if isinstance(key, tuple) else (key,)
    parts = [p for part in given for p in _mask_to_indices(part, masked)]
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
            if shapes_differ((masked.get(id(part)),), (x.shape[axis],)):
                raise IndexError(f"The mask does not fit axis {axis} of shape {tuple(x.shape)}.")
            picks.append((part, kept))
            basic.append(slice(None))
        axis += part is not None
        kept += not isinstance(basic[-1], int)
    x = engine.index(x, tuple(basic))
    if not picks:
        return x
    (indices, at), fancy = picks[0], [i for i, p in enumerate(parts) if not _is_slice(p)]
    if len(picks) > 1:  # their axes become one
        axes, sizes = [axis for _, axis in picks], engine.shape(x)
        index_sizes = common_sizes(*[engine.shape(p) for p, _ in picks])
        columns = engine.stack(
            [broadcast_batch(to_tensor(p, "int32"), index_sizes) for p, _ in picks],
            len(index_sizes),
        )
        indices = flat_indices(columns, [sizes[axis] for axis in axes])
        x = flat(moveaxis(x, axes, range(at, at + len(axes))), at, at + len(axes))
    picked = take(x, indices, at)
    if fancy[-1] - fancy[0] >= len(fancy):  # as in NumPy, scattered indices put their axes first
        count = len(indices.shape)
        return moveaxis(picked, range(at, at + count), range(count))
    return picked


def _mask_to_indices(part: Any, lengths: dict[int, Any]) -> Sequence[Any]:
    """Make an array in a key a tensor, and a mask its true positions. Note the mask's sizes."""
    if _is_slice(part) or part is ... or isinstance(part, (int, np.integer)):
        return [part]
    part = to_tensor(part)
    if (dtype := local.engine.dtype(part)) in dtypes.INEXACT:
        raise IndexError(f"Index with integers or booleans, not {dtype}. Cast the indices.")
    if dtype != "bool":
        return [part]
    found = OPS["nonzero"](part)
    lengths.update(zip(map(id, found), part.shape, strict=False))
    return list(found)


def _is_slice(part: Any) -> bool:
    return part is None or isinstance(part, slice)
