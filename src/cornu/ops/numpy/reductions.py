"""Ops that reduce along axes. With `axis=None` they reduce along all of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from cornu.common import dtypes
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Axis, DTypeLike, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.engines.base import Binary, Reduction
from cornu.ops.dispatch import float_op, many_axes, numeric_op, one_axis, op, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.sizes import flat
from cornu.ops.tensors import full, resolve_dtype

# Sums of small integers would overflow at once.
_SUMMED_AS = {"bool": "int32", "int8": "int32", "int16": "int32"}
_SUMMED_AS |= {"uint8": "uint32", "uint16": "uint32"}


def _reduce(primitive: Reduction, x: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    rank = len(x.shape)
    if type(axis) is int and -rank <= axis < rank:
        return primitive(x, (axis % rank,), keepdims)
    axes = many_axes(axis, rank)
    return primitive(x, axes, keepdims) if axes else local.engine.copy(x)


@op
def sum(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Add up. Booleans and small integers are summed in 32 bits."""
    engine = local.engine
    if x.dtype not in engine.floats:
        x = to_tensor(x, _SUMMED_AS.get(engine.dtype(x)))
    return _reduce(engine.sum, x, axis, keepdims)


@float_op
def mean(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Average."""
    return _reduce(local.engine.mean, x, axis, keepdims)


def _extreme(
    primitive: Reduction, pick: Binary, x: Tensor, axis: Axis, keepdims: bool, initial: Any
) -> Tensor:
    engine = local.engine
    if 0 in x.shape and 0 in [x.shape[i] for i in many_axes(axis, len(x.shape))]:
        if initial is None:
            raise ShapeError(f"Shape {tuple(x.shape)} has no values to pick from. Give `initial`.")
        return full(engine.shape(sum(x, axis, keepdims)), initial, engine.dtype(x))
    found = _reduce(primitive, x, axis, keepdims)
    return found if initial is None else pick(found, to_tensor(initial, engine.dtype(x)))


@op
def max(
    x: TensorLike, axis: Axis = None, keepdims: bool = False, initial: float | None = None
) -> Tensor:
    """Find the largest value, counting `initial` as one. Ties share the gradient."""
    return _extreme(local.engine.max, ew.maximum, x, axis, keepdims, initial)


@op
def min(
    x: TensorLike, axis: Axis = None, keepdims: bool = False, initial: float | None = None
) -> Tensor:
    """Find the smallest value, counting `initial` as one. Ties share the gradient."""
    return _extreme(local.engine.min, ew.minimum, x, axis, keepdims, initial)


@op
def any(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Tell whether at least one value is true."""
    return _reduce(local.engine.any, to_tensor(x, "bool"), axis, keepdims)


@op
def all(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Tell whether every value is true."""
    return _reduce(local.engine.all, to_tensor(x, "bool"), axis, keepdims)


def abs_squared(x: Tensor) -> Tensor:
    """Compute `|x| ** 2`, which is real also for complex `x`."""
    engine = local.engine
    if engine.dtype(x) not in dtypes.COMPLEXES:
        return x * x
    return abs_squared(engine.real(x)) + abs_squared(engine.imag(x))


def safe_root(x: Tensor, power: float = 0.5) -> Tensor:
    """Take a root of `x`, with a gradient of zero at zero in place of infinity."""
    is_zero = ew.equal(x, 0)
    safe = ew.where(is_zero, 1, x)
    taken = ew.sqrt(safe) if power == 0.5 else ew.power(safe, power)
    return ew.where(is_zero, 0 if power > 0 else math.inf, taken)


@wide_op
@fusable
def var(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Average the squared distances from the mean."""
    return mean(abs_squared(x - mean(x, axis, True)), axis, keepdims)


@wide_op
@fusable
def std(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Take the square root of `var`. Where all values are equal, the gradient is zero."""
    return safe_root(var(x, axis, keepdims))


@wide_op
@fusable
def logsumexp(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Compute `log(sum(exp(x)))` without overflow."""
    engine = local.engine
    peak = engine.stop_gradient(max(x, axis, True, -math.inf if 0 in x.shape else None))
    peak = ew.where(ew.isfinite(peak), peak, 0)
    total = engine.log(sum(engine.exp(x - peak), axis, keepdims))
    return total + engine.reshape(peak, engine.shape(total))


def _arg_reduce(name: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    engine, rank = local.engine, len(x.shape)
    axes = many_axes(axis, rank)
    if 0 in [x.shape[i] for i in axes]:
        raise ShapeError(f"Shape {tuple(x.shape)} has no values to pick from.")
    x = engine.cast(x, "int8") if engine.dtype(x) == "bool" else x
    found = getattr(engine, name)(flat(x) if axis is None else x, 0 if axis is None else axes[0])
    if not keepdims:
        return found
    return engine.reshape(found, [1 if i in axes else s for i, s in enumerate(engine.shape(x))])


@op
def argmax(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Find the position of the first largest value, as int32."""
    return _arg_reduce("argmax", x, axis, keepdims)


@op
def argmin(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Find the position of the first smallest value, as int32."""
    return _arg_reduce("argmin", x, axis, keepdims)


def _cumulative(
    primitive: Callable[..., Tensor], x: Tensor, axis: int | None, dtype: Any
) -> Tensor:
    name = local.engine.dtype(x) if dtype is None else resolve_dtype(dtype)
    x = to_tensor(x, "int32" if name == "bool" else name)
    return primitive(flat(x), 0) if axis is None else primitive(x, one_axis(axis, len(x.shape)))


@op
def cumsum(x: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """Give running totals along `axis`, or along the flattened tensor."""
    return _cumulative(local.engine.cumsum, x, axis, dtype)


@op
def cumprod(x: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """Give running products along `axis`, or along the flattened tensor."""
    return _cumulative(local.engine.cumprod, x, axis, dtype)


@op
def prod(
    x: TensorLike, axis: Axis = None, keepdims: bool = False, dtype: DTypeLike = None
) -> Tensor:
    """Multiply. Without a `dtype`, booleans and small integers are multiplied in 32 bits."""
    name = _SUMMED_AS.get(local.engine.dtype(x)) if dtype is None else resolve_dtype(dtype)
    if name == "bool":
        return all(x, axis, keepdims)
    return _reduce(local.engine.prod, to_tensor(x, name), axis, keepdims)


@numeric_op
@fusable
def ptp(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Give the distance from the smallest value to the largest."""
    return ew.subtract(max(x, axis, keepdims), min(x, axis, keepdims))


@op
@fusable
def count_nonzero(x: TensorLike, axis: Axis = None) -> Tensor:
    """Count the values that are not zero, as int32."""
    return sum(ew.not_equal(x, 0), axis)
