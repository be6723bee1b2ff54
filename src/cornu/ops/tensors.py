"""Making tensors, converting them, and asking about them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cornu.common import dtypes
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import DTypeLike, Sizes, Tensor, TensorLike
from cornu.core import conversion
from cornu.core.conversion import check_kind, to_tensor, usable_dtype
from cornu.core.host_values import HostValue, stays_on_host
from cornu.core.logits import map_logits, pass_logits
from cornu.core.symbolic import KerasTensor
from cornu.core.variable import Variable
from cornu.engines import registry
from cornu.engines.base import Array
from cornu.ops.dispatch import op, raw_op, register_op
from cornu.ops.nodes import operation_class
from cornu.ops.sparse import apply as apply_to_sparse
from cornu.ops.sparse import as_sparse


def resolve_dtype(dtype: DTypeLike) -> str:
    """Name the dtype to use for a `dtype` argument; None is `floatx`."""
    return usable_dtype(dtypes.standardize_dtype(dtype))


def as_sizes(sizes: Any) -> tuple[Any, ...]:
    """Return a `shape` argument as a tuple. It may be one size, or a vector tensor."""
    if type(sizes) is tuple:
        for size in sizes:
            if type(size) is not int:
                break
        else:
            return sizes
    if isinstance(sizes, Variable):
        sizes = sizes._as_tensor()
    if not hasattr(sizes, "__iter__") or getattr(sizes, "shape", None) == ():
        return (_as_size(sizes),)
    if conversion.is_array(sizes):
        traced = conversion.is_tensor(sizes) and not local.engine.has_value(sizes)
        return tuple(local.engine.unstack(sizes) if traced else conversion.to_numpy(sizes).tolist())
    if any(size is None for size in sizes):
        raise TypeError(f"The shape {sizes} holds None. Take sizes from `ops.shape(x)`, or use -1.")
    return tuple([_as_size(size) for size in sizes])


def _as_size(size: Any) -> Any:
    if isinstance(size, np.integer):
        return int(size)
    size = size._as_tensor() if isinstance(size, Variable) else size
    is_known = conversion.is_tensor(size) and not len(size.shape) and local.engine.has_value(size)
    return conversion.to_numpy(size).item() if is_known else size


def convert_to_tensor(
    x: TensorLike, dtype: DTypeLike = None, sparse: bool | None = None, ragged: bool | None = None
) -> Tensor:
    """Convert `x` to a tensor of the active backend.

    Ops do this to their arguments themselves. The result may share memory with `x`; `array` always
    copies.

    Args:
        x: A tensor of any backend, a variable, a NumPy array, a SciPy sparse matrix, a number or
            nested lists of numbers.
        dtype: The dtype of the result. Without one, Python floats become `config.floatx()` and
            Python integers int32. NumPy's 64-bit arrays are narrowed to 32 bits, except on the
            NumPy and OpenVINO backends.
        sparse: Whether a sparse `x` stays sparse. By default it does on JAX and TensorFlow, which
            have sparse tensors, and becomes dense elsewhere.
        ragged: False pads a ragged `x` with zeros. True needs TensorFlow, the only backend with
            ragged tensors.

    Example:
        >>> x = ops.convert_to_tensor([[1.0, 2.0]])
        >>> tuple(x.shape), ops.dtype(x)
        ((1, 2), 'float32')
    """
    engine = local.engine
    if sparse or ragged:
        check_kind(sparse, ragged)
    if isinstance(x, KerasTensor):
        if (sparse is False and x.sparse) or (ragged is False and x.ragged):
            return operation_class("convert_to_tensor").record((x, dtype, sparse, ragged), {})
        return x if dtype is None else cast(x, dtype)
    if type(x) not in engine.types:
        if ragged is False and (source := registry.owner(x)) and source.is_ragged(x):
            x = source.padded(x)
        elif sparse is not False and (kept := as_sparse(x)) is not None:
            return kept if dtype is None else cast(kept, dtype)
    y = to_tensor(x, None if dtype is None else resolve_dtype(dtype))
    if isinstance(x, Variable):
        x._escaping(y)
    return engine.fetch(y) if engine.needs_fetching else y


register_op(convert_to_tensor)


@raw_op
def array(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """Create a tensor from `x` that shares no memory with it.

    Args:
        x: A number, nested lists, a NumPy array, a variable or a tensor of any backend.
        dtype: The dtype of the result. Without one, Python floats become `config.floatx()` and
            Python integers int32.

    Example:
        >>> ops.array([1, 2], dtype="float32").tolist()
        [1.0, 2.0]
    """
    tensor = convert_to_tensor(x, dtype)
    return copy(tensor) if tensor is x or isinstance(x, Variable) else tensor


def convert_to_numpy(x: TensorLike) -> Array:
    """Copy a tensor of any backend, or a variable, into a NumPy array.

    It needs actual values, so call it outside compiled functions.

    Example:
        >>> ops.convert_to_numpy(ops.ones(2))
        array([1., 1.], dtype=float32)
    """
    return np.array(conversion.to_numpy(x))


def is_tensor(x: Any) -> bool:
    """Return whether `x` is a tensor of the active backend.

    Example:
        >>> ops.is_tensor(ops.ones(2)), ops.is_tensor([1.0, 1.0])
        (True, False)
    """
    return conversion.is_tensor(x)


def shape(x: TensorLike) -> tuple[Any, ...]:
    """Return the shape of `x` as a tuple.

    Prefer it to `x.shape` in code that is compiled. There a size may be unknown, such as the batch
    size, and this returns a placeholder for it that other ops accept. For the symbolic tensors of a
    functional model, an unknown size is None.

    Example:
        >>> ops.shape(ops.ones((2, 3)))
        (2, 3)
    """
    if type(x) in (engine := local.engine).types:
        return engine.shape(x)
    if isinstance(x, (KerasTensor, Variable, np.ndarray, HostValue)):
        return tuple(x.shape)
    return engine.shape(conversion.as_it_is(x))


def ndim(x: TensorLike) -> int:
    """Return the rank of `x`, its number of axes, as a Python integer.

    Example:
        >>> ops.ndim(ops.ones((2, 3)))
        2
    """
    return len(x.shape if hasattr(x, "shape") else shape(x))


def dtype(x: TensorLike) -> str:
    """Return the dtype of `x` as a string, which is spelled the same on every backend.

    Example:
        >>> ops.dtype(ops.arange(3))
        'int32'
    """
    if type(x) in (engine := local.engine).types and type(x) is not np.ndarray:  # which may be text
        return engine.dtype(x)
    if isinstance(x, (KerasTensor, Variable)):
        return x.dtype
    if stays_on_host(x):
        return dtypes.standardize_dtype(x.dtype)
    return engine.dtype(conversion.as_it_is(x))


@raw_op
def size(x: TensorLike) -> Tensor:
    """Return the number of elements in `x`, as an int32 scalar tensor.

    Example:
        >>> int(ops.size(ops.ones((2, 3))))
        6
    """
    return to_tensor(math.prod(shape(x)), "int32")


def cast(x: TensorLike, dtype: DTypeLike) -> Tensor:
    """Convert `x` to another dtype.

    Floats are truncated towards zero on their way to integers. Values out of range overflow;
    `saturate_cast` clamps them.

    Args:
        dtype: The dtype to convert to, such as "float16".

    Example:
        >>> ops.cast([1.7, -1.7], "int32").tolist()
        [1, -1]
    """
    if isinstance(x, KerasTensor):
        return operation_class("cast")(dtype=dtypes.standardize_dtype(dtype))(x)
    if type(x) not in local.engine.types and local.engine.is_sparse(x):
        return apply_to_sparse("cast", (x, dtype), {})
    # Converting first and casting after would send 64-bit host data through 32 bits.
    return to_tensor(x, resolve_dtype(dtype))


register_op(cast)


@op
def copy(x: TensorLike) -> Tensor:
    """Copy `x`. For a variable this is a snapshot, which later assignments do not change.

    Example:
        >>> weight = cornu.Variable([1.0, 2.0])
        >>> before = ops.copy(weight)
        >>> _ = weight.assign([0.0, 0.0])
        >>> before.tolist()
        [1.0, 2.0]
    """
    return pass_logits(x, local.engine.copy(x))


@op
def stop_gradient(variable: TensorLike) -> Tensor:
    """Return the same values, but block gradients from flowing back through them.

    Args:
        variable: The tensor or variable to treat as a constant.

    Example:
        >>> float(ops.grad(lambda x: x * ops.stop_gradient(x))(3.0))
        3.0
    """
    stop = local.engine.stop_gradient
    return map_logits(variable, stop(variable), stop)


def full(shape: Sizes | int, fill_value: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """Create a tensor filled with one value.

    Args:
        shape: The shape of the result.
        fill_value: A number, or a tensor that broadcasts to `shape`.
        dtype: The dtype of the result. None means `config.floatx()`, whatever `fill_value` is.

    Example:
        >>> ops.full((2, 2), 7).tolist()
        [[7.0, 7.0], [7.0, 7.0]]
    """
    engine, sizes, name = local.engine, as_sizes(shape), resolve_dtype(dtype)
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ValueError(f"Sizes cannot be negative, but the shape is {sizes}.")
    if isinstance(fill_value, KerasTensor):
        return operation_class("full").record((sizes, fill_value, name), {})
    if type(fill_value) in engine.scalars:
        return engine.full(sizes, fill_value, name)
    return engine.copy(OPS["broadcast_to"](to_tensor(fill_value, name), sizes))


register_op(full)


def zeros(shape: Sizes | int, dtype: DTypeLike = None) -> Tensor:
    """Create a tensor of zeros.

    Args:
        shape: The shape of the result.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.

    Example:
        >>> ops.zeros((2, 2)).tolist()
        [[0.0, 0.0], [0.0, 0.0]]
    """
    return full(shape, 0, dtype)


def ones(shape: Sizes | int, dtype: DTypeLike = None) -> Tensor:
    """Create a tensor of ones.

    Args:
        shape: The shape of the result.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.

    Example:
        >>> ops.ones((2, 2)).tolist()
        [[1.0, 1.0], [1.0, 1.0]]
    """
    return full(shape, 1, dtype)


@op
def zeros_like(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """Create a tensor of zeros with the shape of `x`.

    Args:
        dtype: The dtype of the result. None keeps that of `x`.

    Example:
        >>> ops.zeros_like([4, 5]).tolist()
        [0, 0]
    """
    return full(shape(x), 0, dtype or local.engine.dtype(x))


@op
def ones_like(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """Create a tensor of ones with the shape of `x`.

    Args:
        dtype: The dtype of the result. None keeps that of `x`.

    Example:
        >>> ops.ones_like([4, 5]).tolist()
        [1, 1]
    """
    return full(shape(x), 1, dtype or local.engine.dtype(x))


@op
def full_like(x: TensorLike, fill_value: Any, dtype: DTypeLike = None) -> Tensor:
    """Create a tensor with the shape of `x`, filled with one value.

    Args:
        fill_value: A number, or a tensor that broadcasts to that shape.
        dtype: The dtype of the result. None keeps that of `x`.

    Example:
        >>> ops.full_like([4, 5], 7).tolist()
        [7, 7]
    """
    name = resolve_dtype(dtype or local.engine.dtype(x))
    return full(shape(x), to_tensor(fill_value, name), name)


def empty(shape: Sizes | int, dtype: DTypeLike = None) -> Tensor:
    """Create a tensor whose values you will not read. In cornu it is filled with zeros.

    Args:
        shape: The shape of the result.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.

    Example:
        >>> tuple(ops.empty((2, 3)).shape)
        (2, 3)
    """
    return full(shape, 0, dtype)


@op
def empty_like(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """Create a tensor with the shape of `x`, whose values you will not read. They are zeros.

    Args:
        dtype: The dtype of the result. None keeps that of `x`.

    Example:
        >>> tuple(ops.empty_like(ops.ones((2, 3))).shape)
        (2, 3)
    """
    return zeros_like(x, dtype)


@raw_op
def arange(start: Any, stop: Any = None, step: Any = None, dtype: DTypeLike = None) -> Tensor:
    """Create a vector that counts from `start` up to, but not including, `stop`.

    Args:
        start: The first value. If `stop` is None, this is the end, and counting starts at zero.
        stop: The end of the range.
        step: The spacing, which may be negative. None means 1. For a fractional one, rounding can
            change the length, so prefer `linspace`.
        dtype: The dtype of the result. By default Python integers give int32, and floats give
            `config.floatx()`.

    Example:
        >>> ops.arange(2, 10, 3).tolist()
        [2, 5, 8]
    """
    engine = local.engine
    ends = (0, start) if stop is None else (start, stop)
    bounds = (*ends, 1 if step is None else step)
    own = dtypes.promote(
        [engine.scalars.get(type(b)) or engine.dtype(to_tensor(b)) for b in bounds]
    )
    name = resolve_dtype(own if dtype is None else dtype)
    first, last, stride = (b._as_tensor() if isinstance(b, Variable) else b for b in bounds)
    if isinstance(stride, (int, float)) and not stride:
        raise ValueError("The `step` of `arange` cannot be zero.")
    # Engines differ on whether they round a fractional step or the values.
    counted = own if own in dtypes.INEXACT and name not in dtypes.INEXACT else name
    return to_tensor(engine.arange(first, last, stride, counted), name)
