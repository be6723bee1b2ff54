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
    """Add up, counting NaN as zero."""
    return reductions.sum(_replace_nan(x, 0), axis, keepdims)


@op
@fusable
def nanprod(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Multiply, counting NaN as one."""
    return reductions.prod(_replace_nan(x, 1), axis, keepdims)


@op
def nancumsum(x: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """Give running totals, counting NaN as zero."""
    return reductions.cumsum(_replace_nan(x, 0), axis, dtype)


@op
def nancumprod(x: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """Give running products, counting NaN as one."""
    return reductions.cumprod(_replace_nan(x, 1), axis, dtype)


@op
@fusable
def nanmax(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Find the largest number; NaN if there is none."""
    found = reductions.max(_replace_nan(x, -math.inf), axis, keepdims)
    return _unless_all_nan(found, math.nan, x, axis, keepdims)


@op
@fusable
def nanargmax(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Find the position of the first largest number, as int32; -1 if there is none."""
    return _arg_reduce(reductions.argmax, -math.inf, x, axis, keepdims)


@op
@fusable
def nanmin(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Find the smallest number; NaN if there is none."""
    found = reductions.min(_replace_nan(x, math.inf), axis, keepdims)
    return _unless_all_nan(found, math.nan, x, axis, keepdims)


@op
@fusable
def nanargmin(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Find the position of the first smallest number, as int32; -1 if there is none."""
    return _arg_reduce(reductions.argmin, math.inf, x, axis, keepdims)


@wide_op
@fusable
def nanmean(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Average the numbers; NaN if there are none."""
    count = reductions.sum(ew.logical_not(ew.isnan(x)), axis, keepdims)
    return ew.divide(nansum(x, axis, keepdims), count)


@wide_op
@fusable
def nanvar(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Compute `var` of the numbers; NaN if there are none."""
    is_nan = ew.isnan(x)
    deviations = ew.where(is_nan, 0, ew.subtract(x, nanmean(x, axis, True)))
    count = reductions.sum(ew.logical_not(is_nan), axis, keepdims)
    return ew.divide(reductions.sum(deviations * deviations, axis, keepdims), count)


@wide_op
@fusable
def nanstd(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Take the square root of `nanvar`."""
    return reductions.safe_root(nanvar(x, axis, keepdims))
