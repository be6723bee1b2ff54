"""Sorting, searching and picking out distinct values. NaN counts as the largest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cornu.common import dtypes, errors
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Selector, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.engines.base import Tensors
from cornu.ops.dispatch import one_axis, op, promoted_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.indexing import take_along_axis, unravel_index
from cornu.ops.numpy.manipulation import moveaxis
from cornu.ops.segments import segment_reduce
from cornu.ops.sizes import flat, pad_axis, positions, span
from cornu.ops.tensors import full


def on_last_axis(fn: Callable[[Tensor], Tensor], x: Tensor, axis: int | None) -> Tensor:
    """Apply a function of the last axis along `axis`, or to the flattened tensor."""
    if axis is None:
        return fn(flat(x))
    if one_axis(axis, len(x.shape)) == len(x.shape) - 1:
        return fn(x)
    return moveaxis(fn(moveaxis(x, axis, -1)), -1, axis)


@fusable
def sort_last(x: Tensor) -> Tensor:
    """Sort along the last axis."""
    return local.engine.take_along_axis(x, local.engine.argsort(x), len(x.shape) - 1)


@op
def sort(x: TensorLike, axis: int | None = -1) -> Tensor:
    """Sort in ascending order, with NaN last.

    Args:
        axis: The axis to sort along. None flattens `x` first.

    Example:
        >>> ops.sort([3, 1, 2]).tolist()
        [1, 2, 3]
    """
    return on_last_axis(sort_last, x, axis)


@op
def argsort(x: TensorLike, axis: int | None = -1) -> Tensor:
    """Return the int32 indices that sort `x` in ascending order, with NaN last.

    The sort is stable: equal elements keep their order.

    Args:
        axis: The axis to sort along. None flattens `x` first.

    Example:
        >>> ops.argsort([30, 10, 20]).tolist()
        [1, 2, 0]
    """
    return on_last_axis(local.engine.argsort, x, axis if len(x.shape) else None)


@fusable
def partition_last(x: Tensor, kth: int | Sequence[int]) -> Tensor:
    """Partition along the last axis. A full sort is one way."""
    return local.engine.argsort(x)


@op
def argpartition(x: TensorLike, kth: int | Sequence[int], axis: int | None = -1) -> Tensor:
    """Return int32 indices that partially sort `x` around one position.

    Args:
        kth: The position, or positions, to get the element that a full sort would put there. No
            larger element comes before it, and no smaller one after it. The order on each side
            depends on the backend.
        axis: The axis to partition along. None flattens `x` first.

    Example:
        >>> ops.argpartition([40, 10, 30, 20], 1)[:2].tolist()
        [1, 3]
    """

    def partition(x: Tensor) -> Tensor:
        size = x.shape[-1]
        if isinstance(size, int) and any(not -size <= k < size for k in np.ravel(kth)):
            raise ValueError(f"`kth` is {kth}, but the axis has only {size} values.")
        return partition_last(x, kth)

    return on_last_axis(partition, x, axis)


@fusable
def top_k_indices(x: Tensor, k: int, is_stable: bool) -> Tensor:
    """Return the positions of the `k` largest values on the last axis, in falling order."""
    engine, last = local.engine, (len(x.shape) - 1,)
    backwards = engine.flip(engine.argsort(engine.flip(x, last)), last)
    return ew.subtract(engine.shape(x)[-1] - 1, engine.take(backwards, positions(k), last[0]))


@op
def top_k(
    x: TensorLike, k: int, sorted: bool = True, is_stable: bool = True
) -> tuple[Tensor, Tensor]:
    """Find the `k` largest elements along the last axis.

    Args:
        k: How many to return.
        sorted: Whether they come in descending order. Otherwise they keep their order in `x`.
        is_stable: Whether the earlier of equal elements wins. False is faster on some backends.

    Returns:
        A pair `(values, indices)`, each of shape `(..., k)`. The indices are int32.

    Example:
        >>> values, indices = ops.top_k([1, 9, 4, 7], k=2)
        >>> values.tolist(), indices.tolist()
        ([9, 7], [1, 3])
    """
    engine, axis = local.engine, one_axis(-1, len(x.shape))
    k = (
        errors.whole_number("k", k, least=0)
        if isinstance(k, (int, float, np.integer))
        else engine.as_size(to_tensor(k))
    )
    if isinstance(x.shape[-1], int) and isinstance(k, int) and k > x.shape[-1]:
        raise ShapeError(f"`k` is {k}, but the last axis of {tuple(x.shape)} has fewer values.")
    best = top_k_indices(x, k, is_stable)
    best = best if sorted else sort_last(best)
    return engine.take_along_axis(x, best, axis), best


@op
@fusable
def in_top_k(targets: Selector, predictions: TensorLike, k: int) -> Tensor:
    """Test whether each target class is among the `k` highest predictions.

    A target counts if fewer than `k` classes score strictly higher, so ties are in its favour. It
    never counts if its score is NaN.

    Args:
        targets: Integer labels, of shape `(batch,)`.
        predictions: Probabilities or logits, of shape `(batch, classes)`.
        k: How many of the best classes count.

    Example:
        >>> ops.in_top_k([2, 0], [[0.1, 0.6, 0.3], [0.1, 0.6, 0.3]], k=2).tolist()
        [True, False]
    """
    own = take_along_axis(predictions, targets[..., None], -1)
    is_ahead = ew.less(reductions.sum(ew.greater(predictions, own), -1), k)
    return ew.logical_and(is_ahead, ew.logical_not(ew.isnan(own[..., 0])))


@promoted_op
def searchsorted(sorted_sequence: TensorLike, values: TensorLike, side: str = "left") -> Tensor:
    """Find the int32 indices at which inserting `values` would keep a vector sorted.

    Args:
        sorted_sequence: A vector in ascending order.
        values: The values to look up, of any shape.
        side: Whether a value goes to the "left" or the "right" of elements equal to it.

    Example:
        >>> ops.searchsorted([10, 20, 30], [5, 20, 35]).tolist()
        [0, 1, 3]
    """
    engine = local.engine
    if len(sorted_sequence.shape) != 1:
        raise ShapeError(f"Can only search a vector, not shape {tuple(sorted_sequence.shape)}.")
    right = errors.one_of("side", side, ("left", "right")) == "right"
    return engine.reshape(
        engine.searchsorted(sorted_sequence, flat(values), right), engine.shape(values)
    )


@promoted_op
def digitize(x: TensorLike, bins: TensorLike) -> Tensor:
    """Return the int32 bin of each element: the `i` with `bins[i - 1] <= x < bins[i]`.

    Args:
        bins: The bin edges, in ascending order. Elements below the first get 0, and those from the
            last upwards get `len(bins)`.

    Example:
        >>> ops.digitize([-1.0, 0.0, 0.5, 2.0], [0.0, 1.0]).tolist()
        [0, 1, 1, 2]
    """
    return searchsorted(bins, x, "right")


@promoted_op
@fusable
def isin(
    x1: TensorLike, x2: TensorLike, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Test whether each element of `x1` occurs anywhere in `x2`.

    Args:
        assume_unique: A promise that neither tensor has duplicates. It does not change the result.
        invert: Whether to return True for the elements that do not occur.

    Example:
        >>> ops.isin([1, 2, 3], [2, 9]).tolist()
        [False, True, False]
    """
    engine, candidates = local.engine, sort_last(flat(x2))
    found, count = searchsorted(candidates, x1), engine.shape(candidates)[0]
    nearest = engine.take(pad_axis(candidates, 0, 0, 1), found, 0)
    is_in = ew.logical_and(ew.equal(nearest, x1), ew.less(found, count))
    return ew.logical_not(is_in) if invert else is_in


@op
def nonzero(x: TensorLike) -> tuple[Tensor, ...]:
    """Find the indices of the elements that are not zero.

    The size of the result depends on the values, so on JAX and torch `cornu.jit` runs a function
    that uses it uncompiled, with a warning.

    Returns:
        A tuple with one int32 vector of indices for each axis of `x`.

    Example:
        >>> rows, columns = ops.nonzero([[0, 5], [7, 0]])
        >>> rows.tolist(), columns.tolist()
        ([0, 1], [1, 0])
    """
    engine = local.engine
    found = engine.nonzero(flat(ew.not_equal(x, 0)))
    return (found,) if len(x.shape) <= 1 else unravel_index(found, engine.shape(x))


@fusable
def first_of_runs(rows: Tensor) -> Tensor:
    """Tell which rows of a matrix differ from the one before. All NaN count as equal."""
    later, earlier = rows[1:], rows[:-1]
    same = ew.equal(later, earlier)
    if local.engine.dtype(rows) in dtypes.FLOATS:
        same = ew.logical_or(same, ew.logical_and(ew.isnan(later), ew.isnan(earlier)))
    is_new = pad_axis(ew.logical_not(reductions.all(same, 1)), 0, 1, 0, True)
    return is_new[: local.engine.shape(rows)[0]]


@fusable
def ordered_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the order that sorts a matrix's rows, and which then differ from the one before."""
    engine = local.engine
    count, width = engine.shape(rows)

    def by_column(order: Tensors, column: Tensors) -> tuple[Tensors, Tensors]:
        return [engine.take(order[0], engine.argsort(engine.take(column[0], order[0], 0)), 0)], []

    if rows.shape[1] == 1:
        order = engine.argsort(rows[:, 0])
    else:
        columns = [engine.transpose(rows, (1, 0))]
        (order,), _ = engine.scan(by_column, [positions(count)], columns, width, True, 1)
    return order, first_of_runs(engine.take(rows, order, 0))


@op
def unique(
    x: TensorLike,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """Find the distinct elements of `x`, or its distinct slices along an axis.

    Args:
        x: The tensor. All NaNs count as one value.
        sorted: Whether the results are in ascending order. Otherwise they are in the order in which
            they first occur.
        return_index: Whether to also return where each result first occurs in `x`.
        return_inverse: Whether to also return, for each element of `x`, its index in the results.
        return_counts: Whether to also return how often each result occurs.
        axis: The axis whose slices are compared. None flattens `x` first.
        size: A fixed number of results, reached by truncating or padding. JAX and torch need it to
            compile the op.
        fill_value: The padding for `size`. None means zero.

    Returns:
        The distinct values; or a tuple of them and the extras asked for, in the order above.

    Example:
        >>> values, counts = ops.unique([3, 1, 3, 3], return_counts=True)
        >>> values.tolist(), counts.tolist()
        ([1, 3], [1, 3])
    """
    engine = local.engine
    is_plain = sorted and not (return_index or return_inverse or return_counts)
    if is_plain and axis is None and size is None:
        ordered = sort_last(flat(x))
        return engine.take(ordered, engine.nonzero(first_of_runs(ordered[:, None])), 0)
    items = flat(x) if axis is None else moveaxis(x, axis, 0)
    count, (order, is_new) = engine.shape(items)[0], ordered_rows(flat(items, 1))
    groups = reductions.cumsum(is_new) - 1
    if size is None:
        starts = engine.nonzero(is_new)
    else:
        starts = searchsorted(groups, positions(count + errors.whole_number("size", size, 0)))
    first = engine.take(pad_axis(order, 0, 0, 1), starts, 0)
    first = ew.where(ew.less(starts, count), first, count)  # padding points past the end
    counts = span(ew.add(pad_axis(ew.subtract(starts, count), 0, 0, 1), count), 0, 1) - starts
    if not sorted:
        ranking = engine.argsort(first)
        first, counts = engine.take(first, ranking, 0), engine.take(counts, ranking, 0)
        groups = engine.take(engine.argsort(ranking), groups, 0)
    if size is not None:
        first, counts = (engine.take(y, positions(size), 0) for y in (first, counts))
        filler = full(
            (1, *engine.shape(items)[1:]), 0 if fill_value is None else fill_value, engine.dtype(x)
        )
        items = engine.concatenate([items, filler], 0)
    values = engine.take(items, first, 0)
    results = [values if axis is None else moveaxis(values, 0, axis)]
    if return_index:
        results.append(ew.where(ew.less(first, count), first, first[:1]) if size else first)
    if return_inverse:
        inverse = segment_reduce(groups, order, count, "sum", False)
        results.append(engine.reshape(inverse, engine.shape(x)) if axis is None else inverse)
    results += [counts] * return_counts
    return tuple(results) if len(results) > 1 else results[0]
