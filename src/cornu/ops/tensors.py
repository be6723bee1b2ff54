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
    """Give a `shape` argument as a tuple. It may be one size, or a vector tensor."""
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
    """Give `x` as a tensor of the active backend.

    Args:
        x: A tensor of any backend, a variable, an array, a SciPy sparse matrix or numbers.
        dtype: Without one, Python floats become `floatx`, and NumPy's 64-bit types 32-bit ones.
        sparse: Whether a sparse `x` stays so; by default, if the backend has sparse tensors.
        ragged: False pads a ragged `x` with zeros. True needs a backend that has ragged tensors.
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
    """Like `convert_to_tensor`, but the result never shares memory with `x`."""
    tensor = convert_to_tensor(x, dtype)
    return copy(tensor) if tensor is x or isinstance(x, Variable) else tensor


def convert_to_numpy(x: TensorLike) -> Array:
    """Copy the values of a tensor of any backend, or of a variable, into a NumPy array."""
    return np.array(conversion.to_numpy(x))


def is_tensor(x: Any) -> bool:
    """Tell whether `x` is a tensor of the active backend."""
    return conversion.is_tensor(x)


def shape(x: TensorLike) -> tuple[Any, ...]:
    """Give the sizes of `x`. In a trace, an unknown one is a value that ops take as a size."""
    if type(x) in (engine := local.engine).types:
        return engine.shape(x)
    if isinstance(x, (KerasTensor, Variable, np.ndarray, HostValue)):
        return tuple(x.shape)
    return engine.shape(conversion.as_it_is(x))


def ndim(x: TensorLike) -> int:
    """Count the axes of `x`."""
    return len(x.shape if hasattr(x, "shape") else shape(x))


def dtype(x: TensorLike) -> str:
    """Name the dtype of `x`."""
    if type(x) in (engine := local.engine).types and type(x) is not np.ndarray:  # which may be text
        return engine.dtype(x)
    if isinstance(x, (KerasTensor, Variable)):
        return x.dtype
    if stays_on_host(x):
        return dtypes.standardize_dtype(x.dtype)
    return engine.dtype(conversion.as_it_is(x))


@raw_op
def size(x: TensorLike) -> Tensor:
    """Count the values in `x`, as an int32 scalar."""
    return to_tensor(math.prod(shape(x)), "int32")


def cast(x: TensorLike, dtype: DTypeLike) -> Tensor:
    """Convert `x` to another dtype."""
    if isinstance(x, KerasTensor):
        return operation_class("cast")(dtype=dtypes.standardize_dtype(dtype))(x)
    if type(x) not in local.engine.types and local.engine.is_sparse(x):
        return apply_to_sparse("cast", (x, dtype), {})
    # Converting first and casting after would send 64-bit host data through 32 bits.
    return to_tensor(x, resolve_dtype(dtype))


register_op(cast)


@op
def copy(x: TensorLike) -> Tensor:
    """Give the values that `x` has now, in memory of their own."""
    return pass_logits(x, local.engine.copy(x))


@op
def stop_gradient(variable: TensorLike) -> Tensor:
    """Give the same values, as a constant for gradients."""
    stop = local.engine.stop_gradient
    return map_logits(variable, stop(variable), stop)


def full(shape: Sizes | int, fill_value: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """Make a tensor filled with `fill_value`, in `floatx` unless `dtype` says otherwise."""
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
    """Make a tensor of zeros."""
    return full(shape, 0, dtype)


def ones(shape: Sizes | int, dtype: DTypeLike = None) -> Tensor:
    """Make a tensor of ones."""
    return full(shape, 1, dtype)


@op
def zeros_like(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """Make zeros with the shape of `x`, and by default its dtype."""
    return full(shape(x), 0, dtype or local.engine.dtype(x))


@op
def ones_like(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """Make ones with the shape of `x`, and by default its dtype."""
    return full(shape(x), 1, dtype or local.engine.dtype(x))


@op
def full_like(x: TensorLike, fill_value: Any, dtype: DTypeLike = None) -> Tensor:
    """Fill the shape of `x` with `fill_value`, by default in the dtype of `x`."""
    name = resolve_dtype(dtype or local.engine.dtype(x))
    return full(shape(x), to_tensor(fill_value, name), name)


def empty(shape: Sizes | int, dtype: DTypeLike = None) -> Tensor:
    """Make a tensor whose values do not matter. They are zeros."""
    return full(shape, 0, dtype)


@op
def empty_like(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """Like `zeros_like`, for when the values do not matter."""
    return zeros_like(x, dtype)


@raw_op
def arange(start: Any, stop: Any = None, step: Any = None, dtype: DTypeLike = None) -> Tensor:
    """Count from `start` up to but not including `stop`; with one argument, from zero."""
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
