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
    """Sum the elements. Booleans and integers of 8 or 16 bits are summed in 32 bits.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> ops.sum([[1, 2], [3, 4]], axis=0).tolist()
        [4, 6]
    """
    engine = local.engine
    if x.dtype not in engine.floats:
        x = to_tensor(x, _SUMMED_AS.get(engine.dtype(x)))
    return _reduce(engine.sum, x, axis, keepdims)


@float_op
def mean(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Compute the arithmetic mean. Integers and booleans give floats.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> ops.mean([[1, 2], [3, 4]], axis=1).tolist()
        [1.5, 3.5]
    """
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
    """Return the maximum of the elements. `amax` is the same op.

    Tied maxima share the gradient equally. To compare two tensors, use `maximum`.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.
        initial: An extra candidate, and so a lower bound on the result. An empty axis needs it.

    Example:
        >>> ops.max([[1, 5], [3, 4]], axis=1).tolist()
        [5, 4]
    """
    return _extreme(local.engine.max, ew.maximum, x, axis, keepdims, initial)


@op
def min(
    x: TensorLike, axis: Axis = None, keepdims: bool = False, initial: float | None = None
) -> Tensor:
    """Return the minimum of the elements. `amin` is the same op.

    Tied minima share the gradient equally. To compare two tensors, use `minimum`.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.
        initial: An extra candidate, and so an upper bound on the result. An empty axis needs it.

    Example:
        >>> ops.min([[1, 5], [3, 4]], axis=1).tolist()
        [1, 3]
    """
    return _extreme(local.engine.min, ew.minimum, x, axis, keepdims, initial)


@op
def any(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Test whether at least one element is true, or not zero.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> ops.any([[True, False], [False, False]], axis=1).tolist()
        [True, False]
    """
    return _reduce(local.engine.any, to_tensor(x, "bool"), axis, keepdims)


@op
def all(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Test whether every element is true, or not zero.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> ops.all([[True, False], [True, True]], axis=1).tolist()
        [False, True]
    """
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
    """Compute the population variance, `mean(|x - mean(x)| ** 2)`, which divides by `n`.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> float(ops.var([1.0, 5.0]))
        4.0
    """
    return mean(abs_squared(x - mean(x, axis, True)), axis, keepdims)


@wide_op
@fusable
def std(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Compute the population standard deviation: the square root of `var`.

    Where all elements are equal, the gradient is zero and not NaN.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> float(ops.std([1.0, 5.0]))
        2.0
    """
    return safe_root(var(x, axis, keepdims))


@wide_op
@fusable
def logsumexp(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Compute `log(sum(exp(x)))` without overflow, as for the normaliser of a softmax.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> round(float(ops.logsumexp([1000.0, 1000.0])), 3)
        1000.693
    """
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
    """Return the int32 index of the maximum. Of tied maxima, the first wins.

    Args:
        axis: The axis to search. None searches the flattened tensor.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> ops.argmax([[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]], axis=-1).tolist()
        [1, 0]
    """
    return _arg_reduce("argmax", x, axis, keepdims)


@op
def argmin(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the int32 index of the minimum. Of tied minima, the first wins.

    Args:
        axis: The axis to search. None searches the flattened tensor.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> ops.argmin([[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]], axis=-1).tolist()
        [0, 1]
    """
    return _arg_reduce("argmin", x, axis, keepdims)


def _cumulative(
    primitive: Callable[..., Tensor], x: Tensor, axis: int | None, dtype: Any
) -> Tensor:
    name = local.engine.dtype(x) if dtype is None else resolve_dtype(dtype)
    x = to_tensor(x, "int32" if name == "bool" else name)
    return primitive(flat(x), 0) if axis is None else primitive(x, one_axis(axis, len(x.shape)))


@op
def cumsum(x: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """Compute the cumulative sum, in which each element is the total up to and including it.

    Args:
        axis: The axis to accumulate along. None flattens `x` first.
        dtype: The dtype to accumulate in. By default it is that of `x`, or int32 for booleans.

    Example:
        >>> ops.cumsum([1, 2, 3, 4]).tolist()
        [1, 3, 6, 10]
    """
    return _cumulative(local.engine.cumsum, x, axis, dtype)


@op
def cumprod(x: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """Compute the cumulative product, in which each element includes all those before it.

    Args:
        axis: The axis to accumulate along. None flattens `x` first.
        dtype: The dtype to accumulate in. By default it is that of `x`, or int32 for booleans.

    Example:
        >>> ops.cumprod([1, 2, 3, 4]).tolist()
        [1, 2, 6, 24]
    """
    return _cumulative(local.engine.cumprod, x, axis, dtype)


@op
def prod(
    x: TensorLike, axis: Axis = None, keepdims: bool = False, dtype: DTypeLike = None
) -> Tensor:
    """Multiply the elements together.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.
        dtype: The dtype to multiply in. By default it is that of `x`, widened to 32 bits for
            booleans and small integers.

    Example:
        >>> ops.prod([[1, 2], [3, 4]], axis=1).tolist()
        [2, 12]
    """
    name = _SUMMED_AS.get(local.engine.dtype(x)) if dtype is None else resolve_dtype(dtype)
    if name == "bool":
        return all(x, axis, keepdims)
    return _reduce(local.engine.prod, to_tensor(x, name), axis, keepdims)


@numeric_op
@fusable
def ptp(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Compute the peak-to-peak range: the maximum minus the minimum.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> int(ops.ptp([4, 9, 2]))
        7
    """
    return ew.subtract(max(x, axis, keepdims), min(x, axis, keepdims))


@op
@fusable
def count_nonzero(x: TensorLike, axis: Axis = None) -> Tensor:
    """Count the elements that are not zero, as int32.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.

    Example:
        >>> ops.count_nonzero([[0, 7], [3, 4]], axis=1).tolist()
        [1, 2]
    """
    return sum(ew.not_equal(x, 0), axis)
