"""Reductions that ignore NaN."""

from __future__ import annotations

import math
from collections.abc import Callable

from cornu.common import dtypes
from cornu.common.state import local
from cornu.common.types import Axis, DTypeLike, Tensor, TensorLike
from cornu.ops.dispatch import op, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions


def _replace_nan(x: Tensor, fill: float) -> Tensor:
    return ew.where(ew.isnan(x), fill, x) if local.engine.dtype(x) in dtypes.FLOATS else x


def _unless_all_nan(result: Tensor, fill: float, x: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    if local.engine.dtype(x) not in dtypes.FLOATS:
        return result
    return ew.where(reductions.all(ew.isnan(x), axis, keepdims), fill, result)


def _arg_reduce(
    find: Callable[..., Tensor], worst: float, x: Tensor, axis: int | None, keepdims: bool
) -> Tensor:
    found = find(filled := _replace_nan(x, worst), axis, keepdims)
    if local.engine.dtype(x) not in dtypes.FLOATS:
        return found
    # An infinity ties with what stands in for NaN, and has to win.
    first = reductions.argmax(ew.logical_not(ew.isnan(x)), axis, keepdims)
    found = ew.where(reductions.all(ew.equal(filled, worst), axis, keepdims), first, found)
    return _unless_all_nan(found, -1, x, axis, keepdims)


@op
@fusable
def nansum(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Sum the elements, treating NaN as zero.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> float(ops.nansum([1.0, np.nan, 3.0]))
        4.0
    """
    return reductions.sum(_replace_nan(x, 0), axis, keepdims)


@op
@fusable
def nanprod(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Multiply the elements, treating NaN as one.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> float(ops.nanprod([2.0, np.nan, 3.0]))
        6.0
    """
    return reductions.prod(_replace_nan(x, 1), axis, keepdims)


@op
def nancumsum(x: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """Compute the cumulative sum, treating NaN as zero.

    Args:
        axis: The axis to accumulate along. None flattens `x` first.
        dtype: The dtype to accumulate in. By default it is that of `x`, or int32 for booleans.

    Example:
        >>> ops.nancumsum([1.0, np.nan, 3.0]).tolist()
        [1.0, 1.0, 4.0]
    """
    return reductions.cumsum(_replace_nan(x, 0), axis, dtype)


@op
def nancumprod(x: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """Compute the cumulative product, treating NaN as one.

    Args:
        axis: The axis to accumulate along. None flattens `x` first.
        dtype: The dtype to accumulate in. By default it is that of `x`, or int32 for booleans.

    Example:
        >>> ops.nancumprod([2.0, np.nan, 3.0]).tolist()
        [2.0, 2.0, 6.0]
    """
    return reductions.cumprod(_replace_nan(x, 1), axis, dtype)


@op
@fusable
def nanmax(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Return the maximum, ignoring NaN. If all elements are NaN, so is the result.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> float(ops.nanmax([1.0, np.nan, 3.0]))
        3.0
    """
    found = reductions.max(_replace_nan(x, -math.inf), axis, keepdims)
    return _unless_all_nan(found, math.nan, x, axis, keepdims)


@op
@fusable
def nanargmax(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the int32 index of the first maximum, ignoring NaN; -1 if all elements are NaN.

    Args:
        axis: The axis to search. None searches the flattened tensor.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> int(ops.nanargmax([1.0, np.nan, 3.0]))
        2
    """
    return _arg_reduce(reductions.argmax, -math.inf, x, axis, keepdims)


@op
@fusable
def nanmin(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Return the minimum, ignoring NaN. If all elements are NaN, so is the result.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> float(ops.nanmin([1.0, np.nan, 3.0]))
        1.0
    """
    found = reductions.min(_replace_nan(x, math.inf), axis, keepdims)
    return _unless_all_nan(found, math.nan, x, axis, keepdims)


@op
@fusable
def nanargmin(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the int32 index of the first minimum, ignoring NaN; -1 if all elements are NaN.

    Args:
        axis: The axis to search. None searches the flattened tensor.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> int(ops.nanargmin([np.nan, 1.0, 3.0]))
        1
    """
    return _arg_reduce(reductions.argmin, math.inf, x, axis, keepdims)


@wide_op
@fusable
def nanmean(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Compute the mean, ignoring NaN. If all elements are NaN, so is the result.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> float(ops.nanmean([1.0, np.nan, 3.0]))
        2.0
    """
    count = reductions.sum(ew.logical_not(ew.isnan(x)), axis, keepdims)
    return ew.divide(nansum(x, axis, keepdims), count)


@wide_op
@fusable
def nanvar(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Compute the population variance, ignoring NaN. If all elements are NaN, so is the result.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> float(ops.nanvar([1.0, np.nan, 5.0]))
        4.0
    """
    is_nan = ew.isnan(x)
    deviations = ew.where(is_nan, 0, ew.subtract(x, nanmean(x, axis, True)))
    count = reductions.sum(ew.logical_not(is_nan), axis, keepdims)
    return ew.divide(reductions.sum(deviations * deviations, axis, keepdims), count)


@wide_op
@fusable
def nanstd(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Compute the population standard deviation, ignoring NaN: the square root of `nanvar`.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> float(ops.nanstd([1.0, np.nan, 5.0]))
        2.0
    """
    return reductions.safe_root(nanvar(x, axis, keepdims))
