"""NumPy's overrides for fusable composites. They leave booleans and 16 bits to those."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cornu.engines.base import Array


def _native(fn: Callable[..., Any], dtype: Any = None) -> Callable[..., Any]:
    """Use `fn` as it is, with results in `dtype` or else that of its first argument."""

    @np.errstate(all="ignore")
    def apply(x: Array, *rest: Any) -> Any:
        if x.dtype.itemsize == 2 or x.dtype.kind == "b" or not x.size:
            return NotImplemented
        y = fn(x, *rest)
        return y if y is NotImplemented else np.asarray(y, dtype or x.dtype)

    return apply


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(x: Array, axis: Any, keepdims: bool) -> Any:
        if x.dtype.kind != "f":
            return NotImplemented
        with warnings.catch_warnings(action="ignore"):  # about slices that hold only NaN
            return getattr(np, name)(x, axis=_axes(axis), keepdims=keepdims)

    return _native(reduce)


def _largest(x: Array, k: int, is_stable: bool) -> Any:
    if k >= x.shape[-1]:
        return NotImplemented
    best = np.argpartition(x, -k - 1)[..., -k - 1 :]
    best = np.take_along_axis(best, np.argsort(np.take_along_axis(x, best, -1)), -1)[..., ::-1]
    values = np.take_along_axis(x, best, -1)
    is_settled = not is_stable or (values[..., :-1] > values[..., 1:]).all()
    return best[..., :k] if is_settled else NotImplemented


def _overwrite(x: Array, starts: Any, updates: Array) -> Array:
    result = x.copy()
    result[tuple(slice(i, i + n) for i, n in zip(starts, updates.shape, strict=True))] = updates
    return result


def _replace_rows(x: Array, ids: Array, rows: Array) -> Array:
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


def _relu(x: Array) -> Any:
    return np.asarray(np.maximum(x, 0)) if x.dtype.itemsize > 2 else NotImplemented


def _euclidean(x: Array, order: float, axes: Any, keepdims: bool) -> Any:
    is_whole = order == 2 and len(axes) == x.ndim
    return np.linalg.norm(x, None, None, keepdims) if is_whole else NotImplemented


def _binned(x: Array, bins: int, ends: Any) -> Any:
    try:
        counts, edges = np.histogram(x, bins, ends)
    except ValueError:  # for NaN and infinity
        return NotImplemented
    return counts.astype(np.int32), edges.astype(x.dtype)


def _isin(x: Array, among: Array, assume_unique: bool, invert: bool) -> Array:
    return np.isin(x, among, assume_unique, invert)


_SAME = (
    "bitwise_invert cbrt conj copysign exp2 fmax fmin fmod gcd heaviside hypot lcm log10 log2 "
    "dot nextafter tril triu trunc vdot"
)
FUSED: dict[str, Callable[..., Any]] = {
    **{name: _native(getattr(np, name)) for name in _SAME.split()},
    **{name: _native(getattr(np, name), bool) for name in ("isfinite", "signbit")},
    **{name: _reduction(name) for name in ("median", "nanmax", "nanmedian", "nanmin")},
    "binned": _binned,
    "clip": _native(np.clip),
    "count_nonzero": _native(lambda x, axis: np.count_nonzero(x, _axes(axis)), np.int32),
    "diagonal": lambda x, *where: np.diagonal(x, *where) if x.ndim > 1 else NotImplemented,
    "nan_to_num": _native(lambda x, *fills: np.nan_to_num(x, True, *fills)),
    "softmax": _native(softmax),
    "tally": lambda ids, count: np.bincount(ids, minlength=count).astype(np.int32),
    "trace": _native(
        lambda x, *where: np.trace(x, *where) if x.dtype.kind == "f" else NotImplemented
    ),
    "vector_norm": _euclidean,
    "isin": _native(_isin, bool),
    "largest": _native(_largest, np.int32),
    "scaled": _native(np.ldexp),
    "overwrite": _native(_overwrite),
    "partition_last": _native(np.argpartition, np.int32),
    "relu": _relu,
    "replace_rows": _native(_replace_rows),
    "sort_last": _native(np.sort),
}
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
