"""NumPy's kernels for composites, and its in-place Adam update."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cornu.common.registry import KernelTable, Predicate
from cornu.engines.base import Array

KERNELS = KernelTable()


def _add_native(
    name: str, fn: Callable[..., Any], dtype: Any = None, when: Predicate | None = None
) -> None:
    """Use `fn` with results in `dtype`, by default that of its first argument.

    Booleans, 16 bits and empty arrays are left to the composite.
    """

    def suits(x: Array, *rest: Any) -> bool:
        is_usual = x.dtype.itemsize != 2 and x.dtype.kind != "b" and x.size > 0
        return is_usual and (when is None or when(x, *rest))

    @np.errstate(all="ignore")
    def kernel(x: Array, *rest: Any) -> Any:
        y = fn(x, *rest)
        return y if y is NotImplemented else np.asarray(y, dtype or x.dtype)

    KERNELS.add(name, kernel, suits)


def _is_float(x: Array, *rest: Any) -> bool:
    return bool(x.dtype.kind == "f")


def _reduce(name: str, x: Array, axis: Any, keepdims: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about slices that hold only NaN
        return getattr(np, name)(x, axis=_axes(axis), keepdims=keepdims)


def _top_k_indices(x: Array, k: int, is_stable: bool) -> Any:
    best = np.argpartition(x, -k - 1)[..., -k - 1 :]
    best = np.take_along_axis(best, np.argsort(np.take_along_axis(x, best, -1)), -1)[..., ::-1]
    values = np.take_along_axis(x, best, -1)
    is_settled = not is_stable or (values[..., :-1] > values[..., 1:]).all()
    return best[..., :k] if is_settled else NotImplemented


def _dynamic_update_slice(x: Array, starts: Any, updates: Array) -> Array:
    result = x.copy()
    result[tuple(slice(i, i + n) for i, n in zip(starts, updates.shape, strict=True))] = updates
    return result


def _scatter_rows(x: Array, ids: Array, rows: Array) -> Array:
    result, inside = x.copy(), ids < len(x)
    result[ids[inside]] = rows[inside]
    return result


def _axes(axis: Any) -> Any:
    return tuple(axis) if isinstance(axis, list) else axis


def softmax(x: Array, axis: int) -> Any:
    """See `ops.softmax`."""
    weights = np.exp(x - np.maximum.reduce(x, axis, keepdims=True))
    weights /= np.add.reduce(weights, axis, keepdims=True)
    return weights


@KERNELS.register("relu", when=lambda x: x.dtype.itemsize > 2)
def _relu(x: Array) -> Any:
    return np.asarray(np.maximum(x, 0))


@KERNELS.register("vector_norm", when=lambda x, order, axes, _: order == 2 and len(axes) == x.ndim)
def _euclidean(x: Array, order: float, axes: Any, keepdims: bool) -> Any:
    return np.linalg.norm(x, None, None, keepdims)


@KERNELS.register("histogram_1d")
def _histogram_1d(x: Array, bins: int, ends: Any) -> Any:
    try:
        counts, edges = np.histogram(x, bins, ends)
    except ValueError:  # for NaN and infinity
        return NotImplemented
    return counts.astype(np.int32), edges.astype(x.dtype)


_SAME = (
    "bitwise_invert cbrt clip conj copysign exp2 fmax fmin fmod gcd heaviside hypot lcm log10 log2 "
    "dot nextafter tril triu trunc vdot"
)
for _name in _SAME.split():
    _add_native(_name, getattr(np, _name))
for _name in ("isfinite", "isin", "signbit"):
    _add_native(_name, getattr(np, _name), bool)
for _name in ("median", "nanmax", "nanmedian", "nanmin"):
    _add_native(_name, functools.partial(_reduce, _name), when=_is_float)
_add_native("count_nonzero", lambda x, axis: np.count_nonzero(x, _axes(axis)), np.int32)
_add_native("top_k_indices", _top_k_indices, np.int32, when=lambda x, k, is_stable: k < x.shape[-1])
_add_native("nan_to_num", lambda x, *fills: np.nan_to_num(x, True, *fills))
_add_native("dynamic_update_slice", _dynamic_update_slice)
_add_native("partition_last", np.argpartition, np.int32)
_add_native("scatter_rows", _scatter_rows)
_add_native("scalbn", np.ldexp)
_add_native("softmax", softmax)
_add_native("sort_last", np.sort)
_add_native("trace", np.trace, when=_is_float)
KERNELS.add("diagonal", np.diagonal, when=lambda x, *where: x.ndim > 1)
KERNELS.add("bincount_1d", lambda ids, count: np.bincount(ids, minlength=count).astype(np.int32))

_BLOCK = 1 << 15  # values; five such blocks stay in the processor's cache


def adam(
    arrays: Sequence[Array], rate: float, beta_1: float, beta_2: float, epsilon: float
) -> None:
    """Update a weight and its two averages in place, from its gradient, which comes last."""
    flat = [x.reshape(-1) for x in arrays]
    for at in range(0, flat[0].size, _BLOCK):
        weight, mean, square, grad = (x[at : at + _BLOCK] for x in flat)
        work = grad - mean
        work *= 1 - beta_1
        mean += work
        np.multiply(grad, grad, work)
        work -= square
        work *= 1 - beta_2
        square += work
        np.sqrt(square, work)
        work += epsilon
        np.divide(mean, work, work)
        work *= rate
        weight -= work
