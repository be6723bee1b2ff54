"""Turns anything array-like into a tensor of the active engine, and back into NumPy."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu.common import dtypes
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Shape, Tensor, TensorLike
from cornu.core.logits import pass_logits
from cornu.engines import registry
from cornu.engines.base import Array, Engine
from cornu.engines.operators import Operators

_PLAIN = (*dtypes.PYTHON_SCALARS, np.ndarray, np.generic, str)
_USUAL = frozenset(map(np.dtype, ("float32", "int32", "uint8", "bool")))


def is_tensor(x: Any) -> bool:
    """Tell whether `x` is a tensor of the active engine."""
    engine = local.engine
    return type(x) in engine.types or isinstance(x, engine.tensor_class) or engine.is_sparse(x)


def is_array(x: Any) -> bool:
    """Tell whether `x` is a numeric NumPy array, or any engine's tensor."""
    if isinstance(x, (np.ndarray, np.generic)):
        return x.dtype.kind not in "OSTUMm"
    if x is None or isinstance(x, _PLAIN):
        return False
    return is_tensor(x) or registry.owner(x) is not None


def static_shape(x: Any) -> Shape:
    """Give the shape of a tensor as a plain tuple, with None for sizes that a trace leaves open."""
    return tuple(size if isinstance(size, int) else None for size in x.shape)


def shapes_differ(a: tuple[int | None, ...], b: tuple[int | None, ...]) -> bool:
    """Tell whether two shapes differ, as far as their sizes are known."""
    if a == b:
        return False
    pairs = zip(a, b, strict=False)
    return len(a) != len(b) or any(m is not None and n is not None and m != n for m, n in pairs)


def usable_dtype(dtype: str) -> str:
    """Give `dtype`, or with a warning the nearest one that the engine has."""
    if dtype == "string":
        raise ValueError("Tensors hold numbers only. Keep text in NumPy arrays or lists.")
    if dtype in dtypes.NARROW and not local.engine.supports(dtype):
        warnings.warn(
            f"Using {dtypes.NARROW[dtype]} instead of {dtype}, which JAX has only with "
            "`config.set_x64_mode('explicit_x64')` or JAX_ENABLE_X64=1 in the environment.",
            stacklevel=4,
        )
        return dtypes.NARROW[dtype]
    return dtype


def to_tensor(x: TensorLike, dtype: str | None = None) -> Tensor:
    """Give `x` as a tensor of the active engine, in a dtype that the engine supports."""
    engine = local.engine
    if type(x) not in engine.types:
        x = _adopt(x, engine, dtype)
    return x if dtype is None or engine.dtype(x) == dtype else pass_logits(x, engine.cast(x, dtype))


def as_it_is(x: TensorLike) -> Tensor:
    """Like `to_tensor`, but a sparse tensor of the active engine stays sparse."""
    engine = local.engine
    return x if type(x) in engine.types or engine.is_sparse(x) else to_tensor(x)


def _adopt(x: Any, engine: Engine, dtype: str | None) -> Tensor:
    kind = engine.scalars.get(type(x))
    if kind is not None and (type(x) is not int or 0 <= x < 128 or _fits(x, dtype)):
        return engine.number(x, dtype or dtypes.promote([kind]))
    if isinstance(x, Operators):
        return x._as_tensor()
    if isinstance(x, engine.tensor_class):
        return engine.accept(x)
    if isinstance(x, (list, tuple)) and _holds_tensors(x):
        parts = [to_tensor(part, dtype) for part in x]
        common = dtypes.promote([engine.dtype(part) for part in parts])
        return engine.stack([to_tensor(part, common) for part in parts], 0)
    if engine.sparse is not None and engine.is_sparse(x):
        return engine.sparse.dense(x)
    source = None if isinstance(x, _PLAIN) else registry.owner(x)
    if source is not None and source.is_ragged(x):
        raise lacking("ragged", "Pad it with `ops.convert_to_tensor(x, ragged=False)`.")
    if dtype is None and source is not None:
        dtype = source.dtype(x)
        # With no dtype, integers are narrowed only if they fit.
        dtype = usable_dtype(dtype) if dtype in dtypes.INEXACT or engine.supports(dtype) else None
    return engine.from_numpy(to_host(x, dtype))


def lacking(kind: str, advice: str) -> ValueError:
    """Build the error for a "sparse" or "ragged" tensor on an engine that has none."""
    others = "jax and tensorflow have" if kind == "sparse" else "tensorflow has"
    return ValueError(
        f"The {local.engine.concrete.name} backend has no {kind} tensors; {others} them. {advice}"
    )


def check_kind(sparse: bool | None, ragged: bool | None) -> None:
    """Refuse a request for sparse or ragged tensors that the engine cannot meet."""
    if sparse and local.engine.concrete.sparse is None:
        raise lacking("sparse", "Leave out `sparse=True` to get a dense one.")
    if ragged and not local.engine.concrete.has_ragged:
        raise lacking("ragged", "Pad the rows to one length, and leave out `ragged=True`.")


def _fits(number: int, dtype: str | None) -> bool:
    return dtype in (None, "int32", "int64", "float32") and -(2**31) <= number < 2**31


def _holds_tensors(items: Any) -> bool:
    return any(
        _holds_tensors(item) if isinstance(item, (list, tuple)) else not isinstance(item, _PLAIN)
        for item in items
        if item is not None
    ) and all(
        hasattr(i, "shape") or isinstance(i, (list, tuple)) or type(i) in local.engine.scalars
        for i in items
    )


def to_host(x: Any, dtype: str | None = None) -> Array:
    """Give `x` as a numeric array, perhaps in the same memory. 64 bits have to be asked for."""
    if dtype is None and type(x) is np.ndarray and x.dtype in _USUAL:
        return x
    array = to_numpy(x)
    if array.dtype.kind in "OSTUMm":
        raise TypeError(
            f"Cannot make a tensor from {type(x).__name__} with elements of type {array.dtype}. "
            "Pass numbers only, or put a layer such as TextVectorization or StringLookup first."
        )
    name = dtypes.from_numpy(array.dtype)
    if dtype is None:
        from_python = name == "float64" and isinstance(x, (float, list, tuple))
        dtype = settings.floatx if from_python else dtypes.for_host_data(name)
        if dtype != name and name in dtypes.INTEGERS and array.size:
            limits = np.iinfo(dtype)
            if array.min() < limits.min or array.max() > limits.max:
                raise ValueError(
                    f"The values, from {array.min()} to {array.max()}, do not fit {dtype}. "
                    f"Ask for dtype='{name}' explicitly."
                )
    return array.astype(dtypes.to_numpy(dtype), copy=False)


def to_numpy(x: Any) -> Array:
    """Give the values of `x` as an array, perhaps in the same memory."""
    if isinstance(x, _PLAIN):
        return np.asarray(x)
    if isinstance(x, (list, tuple)) and _holds_tensors(x):
        return np.array([to_numpy(part) for part in x])
    source = registry.owner(x)
    if source is None:  # SciPy's sparse matrices and JAX's have `todense`
        return np.asarray(x.todense() if hasattr(x, "todense") else x)
    with source.outside_trace():
        return source.to_numpy(x)


def is_known_to_hold(test: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    """Apply a test to `x` if that has a value, as a constant may even inside a trace."""
    engine = local.engine
    if not engine.has_value(x):
        return False
    with engine.outside_trace() if engine.tracing() else contextlib.nullcontext():
        return bool(test(x))


def has_gradient(y: Any) -> bool:
    """Tell whether `y` is a float tensor."""
    return is_tensor(y) and local.engine.dtype(y) in dtypes.INEXACT
