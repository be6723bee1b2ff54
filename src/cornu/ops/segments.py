"""Ops that write or combine values by position. Positions out of range are ignored."""

from __future__ import annotations

import math
from typing import Any

from cornu.common import dtypes, errors
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Selector, Sizes, Tensor, TensorLike
from cornu.core.conversion import check_kind, is_known_to_hold, is_tensor, shapes_differ, to_tensor
from cornu.ops.dispatch import op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.indexing import as_indices, flat_indices
from cornu.ops.sizes import along, flat, max_size, pad_axis, positions, span
from cornu.ops.sparse import sparse_along_axis
from cornu.ops.tensors import as_sizes

_REDUCTIONS = {
    "add": ("sum", ew.add),
    "mul": ("prod", ew.multiply),
    "max": ("max", ew.maximum),
    "min": ("min", ew.minimum),
}


@fusable
def segment_reduce(
    values: Tensor, ids: Tensor, count: Any, reducer: str, is_sorted: bool
) -> Tensor:
    """Reduce the rows of `values` by their id, into `count` rows."""
    engine = local.engine
    if engine.dtype(values) == "bool":
        reducer = {"sum": "max", "prod": "min"}.get(reducer, reducer)
        return ew.greater(
            segment_reduce(to_tensor(values, "uint8"), ids, count, reducer, is_sorted), 0
        )
    # Ids out of range go to an extra row at either end, which keeps sorted ids sorted.
    shifted = to_tensor(ew.clip(ids, -1, count), "int32") + 1
    rows = span(engine.segment(values, shifted, count + 2, reducer, is_sorted), 0, 1, -1)
    return engine.reshape(rows, (count, *engine.shape(values)[1:]))


def _count_of(ids: Tensor) -> Any:
    return local.engine.as_size(reductions.max(ids, initial=-1) + 1)


def _by_segment(data: Tensor, ids: Tensor, count: Any, reducer: str, is_sorted: bool) -> Tensor:
    ids, rank = as_indices(ids), len(ids.shape)
    if shapes_differ(tuple(ids.shape), tuple(data.shape)[:rank]):
        raise ShapeError(
            f"The shape of `segment_ids`, {tuple(ids.shape)}, must be how that of `data` starts, "
            f"{tuple(data.shape)}."
        )
    count = _count_of(ids) if count is None else as_sizes(count)[0]
    count = local.engine.as_size(count) if is_tensor(count) else count
    return segment_reduce(flat(data, 0, rank), flat(ids), count, reducer, is_sorted)


@op
def segment_sum(
    data: TensorLike, segment_ids: Selector, num_segments: int | None = None, sorted: bool = False
) -> Tensor:
    """Sum the slices of `data` that have the same segment id. An empty segment gives zero.

    Args:
        data: The values, with the shape of `segment_ids` as their leading axes.
        segment_ids: The integer segment of each slice. Ids out of range are ignored.
        num_segments: The number of rows in the result; by default the largest id plus one. JAX and
            torch need it to compile the op.
        sorted: A promise that the ids are in ascending order, which can be faster.

    Example:
        >>> ops.segment_sum([1, 2, 3, 4], [0, 0, 2, 2]).tolist()
        [3, 0, 7]
    """
    return _by_segment(data, segment_ids, num_segments, "sum", sorted)


@op
def segment_prod(
    data: TensorLike, segment_ids: Selector, num_segments: int | None = None, sorted: bool = False
) -> Tensor:
    """Multiply the slices of `data` that have the same segment id. An empty segment gives one.

    Args:
        data: The values, with the shape of `segment_ids` as their leading axes.
        segment_ids: The integer segment of each slice. Ids out of range are ignored.
        num_segments: The number of rows in the result; by default the largest id plus one. JAX and
            torch need it to compile the op.
        sorted: A promise that the ids are in ascending order, which can be faster.

    Example:
        >>> ops.segment_prod([1, 2, 3, 4], [0, 0, 2, 2]).tolist()
        [2, 1, 12]
    """
    return _by_segment(data, segment_ids, num_segments, "prod", sorted)


@op
def segment_max(
    data: TensorLike, segment_ids: Selector, num_segments: int | None = None, sorted: bool = False
) -> Tensor:
    """Take the maximum of the slices of `data` that have the same segment id.

    An empty segment gives minus infinity, or the lowest value of an integer dtype.

    Args:
        data: The values, with the shape of `segment_ids` as their leading axes.
        segment_ids: The integer segment of each slice. Ids out of range are ignored.
        num_segments: The number of rows in the result; by default the largest id plus one. JAX and
            torch need it to compile the op.
        sorted: A promise that the ids are in ascending order, which can be faster.

    Example:
        >>> ops.segment_max([1, 2, 3, 4], [0, 0, 1, 1]).tolist()
        [2, 4]
    """
    return _by_segment(data, segment_ids, num_segments, "max", sorted)


@op
def segment_min(
    data: TensorLike, segment_ids: Selector, num_segments: int | None = None, sorted: bool = False
) -> Tensor:
    """Take the minimum of the slices of `data` that have the same segment id.

    An empty segment gives infinity, or the highest value of an integer dtype.

    Args:
        data: The values, with the shape of `segment_ids` as their leading axes.
        segment_ids: The integer segment of each slice. Ids out of range are ignored.
        num_segments: The number of rows in the result; by default the largest id plus one. JAX and
            torch need it to compile the op.
        sorted: A promise that the ids are in ascending order, which can be faster.

    Example:
        >>> ops.segment_min([1, 2, 3, 4], [0, 0, 1, 1]).tolist()
        [1, 3]
    """
    return _by_segment(data, segment_ids, num_segments, "min", sorted)


@fusable
def bincount_1d(ids: Tensor, count: Any) -> Tensor:
    """Count how often each number below `count` occurs in a vector of such numbers."""
    return segment_reduce(OPS["ones_like"](ids, "int32"), ids, count, "sum", False)


@op
def bincount(
    x: Selector, weights: TensorLike | None = None, minlength: int = 0, sparse: bool = False
) -> Tensor:
    """Count how often each integer from zero upwards occurs along the last axis.

    The size of the result depends on the values, so on JAX and torch `cornu.jit` runs a function
    that uses it uncompiled, with a warning.

    Args:
        x: Integers that are not negative. Leading axes are a batch.
        weights: A tensor with the shape of `x`, whose values are summed instead of counting.
        minlength: The least number of bins. There are always at least `max(x) + 1`.
        sparse: Whether to return a sparse tensor. Only JAX and TensorFlow have them.

    Example:
        >>> ops.bincount([0, 1, 1, 3]).tolist()
        [1, 2, 0, 1]
    """
    engine = local.engine
    check_kind(sparse, False)
    if engine.dtype(x) in dtypes.INEXACT:
        raise TypeError("`bincount` takes integers. Cast the values, or use `histogram`.")
    if not len(x.shape) or (
        weights is not None and shapes_differ(tuple(x.shape), tuple(weights.shape))
    ):
        raise ShapeError("`bincount` needs at least one axis, and `weights` of the same shape.")
    x = as_indices(x)
    if is_known_to_hold(lambda x: reductions.min(x, initial=0) < 0, x):
        raise ValueError("`bincount` takes no negative values. Shift them, or use `unique`.")
    *batch, _ = engine.shape(x)
    width = max_size(_count_of(x), errors.whole_number("minlength", minlength, least=0))
    if weights is None and not (batch or sparse):
        return bincount_1d(x, width)
    weights = OPS["ones_like"](x, "int32") if weights is None else ew.multiply(weights, 1)
    if sparse and engine.sparse is not None:
        return sparse_along_axis(x, weights, (*batch, width), len(batch), len(batch))
    rows = engine.reshape(positions(math.prod(batch)), (*batch, 1))
    ids = flat(ew.add(ew.multiply(rows, width), x))
    return engine.reshape(
        segment_reduce(flat(weights), ids, math.prod(batch) * width, "sum", False), (*batch, width)
    )


def _as_rows(indices: Tensor, updates: Tensor, sizes: Sizes) -> tuple[Tensor, Tensor, Any]:
    """Give one id and one row of `updates` for each position, and the number of rows there are."""
    depth = indices.shape[-1] if len(indices.shape) else None
    if not isinstance(depth, int) or depth > len(sizes):
        raise ShapeError(
            f"The last axis of `indices`, of shape {tuple(indices.shape)}, must have a known size "
            f"of at most {len(sizes)}, the number of axes to write to."
        )
    leading = local.engine.shape(indices)[:-1]
    rows = OPS["broadcast_to"](updates, (*leading, *sizes[depth:]))
    return (
        flat(flat_indices(indices, sizes[:depth])),
        flat(rows, 0, len(leading)),
        math.prod(sizes[:depth]),
    )


@op
def scatter(indices: Selector, values: TensorLike, shape: Sizes) -> Tensor:
    """Create a tensor of zeros with `values` at the given indices.

    Values for the same index add up, and indices out of range are ignored.

    Args:
        indices: Integers of shape `(..., depth)`. Each row indexes the first `depth` axes of the
            result.
        values: One element or slice for each row of `indices`.
        shape: The shape of the result.

    Example:
        >>> ops.scatter([[0, 1], [1, 0]], [5, 7], (2, 2)).tolist()
        [[0, 5], [7, 0]]
    """
    sizes = as_sizes(shape)
    ids, rows, count = _as_rows(indices, values, sizes)
    return local.engine.reshape(segment_reduce(rows, ids, count, "sum", False), sizes)


@fusable
def scatter_rows(x: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    """Write rows into `x`, at ids that are not negative. The last write to a row wins."""
    engine = local.engine
    winner = segment_reduce(
        positions(engine.shape(ids)[0]) + 1, ids, engine.shape(x)[0], "max", False
    )
    written = engine.take(pad_axis(rows, 0, 1, 0), ew.maximum(winner, 0), 0)
    return ew.where(along(ew.greater(winner, 0), 0, len(x.shape)), written, x)


@op
def scatter_update(
    inputs: TensorLike, indices: Selector, updates: TensorLike, reduction: str | None = None
) -> Tensor:
    """Return a copy of `inputs` that is updated at the given indices.

    Args:
        inputs: The tensor to start from. It is not changed.
        indices: Integers of shape `(..., depth)`. Each row indexes the first `depth` axes of
            `inputs`. Indices out of range are ignored.
        updates: One element or slice for each row of `indices`.
        reduction: None replaces the old values, and the last update to an index wins. "add", "mul",
            "max" and "min" combine all updates with the old value.

    Example:
        >>> ops.scatter_update([1, 2, 3, 4], [[0], [2]], [10, 30]).tolist()
        [10, 2, 30, 4]
    """
    engine, sizes = local.engine, local.engine.shape(inputs)
    errors.one_of("reduction", reduction, (None, *_REDUCTIONS))
    ids, rows, count = _as_rows(indices, to_tensor(updates, engine.dtype(inputs)), sizes)
    old = flat(inputs, 0, indices.shape[-1])
    if reduction is None:
        return engine.reshape(scatter_rows(old, ids, rows), sizes)
    reducer, merge = _REDUCTIONS[reduction]
    return engine.reshape(merge(old, segment_reduce(rows, ids, count, reducer, False)), sizes)
