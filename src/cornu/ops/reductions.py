"""Ops that reduce along axes. With `axis=None` they reduce along all of them."""

from __future__ import annotations

from typing import Any

from cornu import dtypes
from cornu.core.conversion import to_tensor
from cornu.engines.base import Binary, Reduction
from cornu.errors import ShapeError
from cornu.ops import elementwise
from cornu.ops.dispatch import float_op, many_axes, one_axis, op
from cornu.ops.tensors import asked_dtype, full
from cornu.state import local
from cornu.types import Axis, DTypeLike, Tensor, TensorLike

# Sums of small integers would overflow at once.
_SUMMED_AS = {"bool": "int32", "int8": "int32", "int16": "int32"}
_SUMMED_AS |= {"uint8": "uint32", "uint16": "uint32"}


def _reduce(primitive: Reduction, x: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    axes = many_axes(axis, len(x.shape))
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
    return _extreme(local.engine.max, elementwise.maximum, x, axis, keepdims, initial)


@op
def min(
    x: TensorLike, axis: Axis = None, keepdims: bool = False, initial: float | None = None
) -> Tensor:
    """Find the smallest value, counting `initial` as one. Ties share the gradient."""
    return _extreme(local.engine.min, elementwise.minimum, x, axis, keepdims, initial)


@op
def any(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Tell whether at least one value is true."""
    return _reduce(local.engine.any, to_tensor(x, "bool"), axis, keepdims)


@op
def all(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Tell whether every value is true."""
    return _reduce(local.engine.all, to_tensor(x, "bool"), axis, keepdims)


@float_op
def var(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Average the squared distances from the mean."""
    dtype = local.engine.dtype(x)
    wide = to_tensor(x, "float32") if dtype in dtypes.HALVES else x
    return to_tensor(mean(elementwise.square(wide - mean(wide, axis, True)), axis, keepdims), dtype)


@float_op
def std(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Take the square root of `var`. Where all values are equal, the gradient is zero."""
    variance = var(x, axis, keepdims)
    flat = elementwise.equal(variance, 0)
    return elementwise.where(flat, 0, elementwise.sqrt(elementwise.where(flat, 1, variance)))


@float_op
def logsumexp(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Compute `log(sum(exp(x)))` without overflow."""
    engine = local.engine
    peak = engine.stop_gradient(max(x, axis, True))
    peak = elementwise.where(elementwise.isfinite(peak), peak, 0)
    total = engine.log(sum(engine.exp(x - peak), axis, keepdims))
    return total + engine.reshape(peak, engine.shape(total))


def _position(name: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    engine, rank = local.engine, len(x.shape)
    axes = many_axes(axis, rank)
    x = engine.cast(x, "int8") if engine.dtype(x) == "bool" else x
    flat = engine.reshape(x, (-1,)) if axis is None else x
    found = getattr(engine, name)(flat, 0 if axis is None else axes[0])
    if not keepdims:
        return found
    return engine.reshape(found, [1 if i in axes else s for i, s in enumerate(engine.shape(x))])


@op
def argmax(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Find the position of the first largest value, as int32."""
    return _position("argmax", x, axis, keepdims)


@op
def argmin(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Find the position of the first smallest value, as int32."""
    return _position("argmin", x, axis, keepdims)


@op
def cumsum(x: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """Give running totals along `axis`, or along the flattened tensor."""
    engine = local.engine
    name = engine.dtype(x) if dtype is None else asked_dtype(dtype)
    x = to_tensor(x, "int32" if name == "bool" else name)
    if axis is None:
        return engine.cumsum(engine.reshape(x, (-1,)), 0)
    return engine.cumsum(x, one_axis(axis, len(x.shape)))
