"""Primitives on NumPy arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cornu import dtypes
from cornu.engines.base import Array, Axes, Engine, Reduction, Unary, same_padding
from cornu.types import Sizes


def _is_half(x: Array) -> bool:
    return x.dtype.itemsize == 2 and x.dtype.kind not in "iu"


def _widened(x: Array) -> Array:
    """Other engines accumulate half precision in float32, and BLAS has no half kernels."""
    return x.astype(np.float32) if _is_half(x) else x


def _quiet(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Give NaN and infinity without a warning, as the other engines do."""
    return np.errstate(all="ignore")(lambda *args: fn(*args))


def _special(name: str) -> Unary:
    def apply(x: Array) -> Any:
        import scipy.special  # slow to import

        return getattr(scipy.special, name)(_widened(x)).astype(x.dtype, copy=False)

    return apply


def _reduction(fn: Callable[..., Any]) -> Reduction:
    def reduce(x: Array, axes: Axes, keepdims: bool) -> Any:
        return fn(_widened(x), axis=axes, keepdims=keepdims).astype(x.dtype, copy=False)

    return reduce


def _sigmoid(x: Array) -> Any:
    return (1 / (1 + np.exp(-_widened(x)))).astype(x.dtype, copy=False)


def _generator(seed: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(seed).astype(np.uint32))


def _windows(
    x: Array, window: Axes, strides: Axes, padding: str, fill: Any, dilation: Axes | None = None
) -> Array:
    """View `x` as (batch, *positions, channels, *window)."""
    dilation = dilation or (1,) * len(window)
    if padding == "same":
        pads = same_padding(x.shape[1:-1], window, strides, dilation)
        x = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    reach = tuple((width - 1) * gap + 1 for width, gap in zip(window, dilation, strict=True))
    view = sliding_window_view(x, reach, tuple(range(1, x.ndim - 1)))
    return view[tuple(slice(None, None, step) for step in (1, *strides, 1, *dilation))]


def _fold_window(combine: Any, view: Array, window: Axes) -> Any:
    # One pass per offset is many times faster than reducing over short strided axes.
    return functools.reduce(combine, (view[(..., *offset)] for offset in np.ndindex(*window)))


class NumpyEngine(Engine):
    """Runs models on plain NumPy arrays."""

    name = "numpy"
    differentiates = False
    compiles = False
    tensor_class = (np.ndarray, np.generic)

    def __init__(self) -> None:
        super().__init__()
        self.types = {np.ndarray}
        self.floats = {np.dtype(name) for name in ("float16", "float32", "float64")}
        self.adopt(
            np,
            "abs add bitwise_and bitwise_xor broadcast_to ceil concatenate equal flip floor "
            "isinf isnan less less_equal logical_and logical_not logical_or maximum minimum "
            "multiply negative not_equal reshape right_shift sign stack subtract take "
            "take_along_axis tanh transpose where",
            copy="array",
            stop_gradient="asarray",
        )
        for name in "cos divide exp expm1 floor_divide log log1p mod power sin sqrt".split():
            setattr(self, name, _quiet(getattr(np, name)))
        for name in ("all", "any", "max", "mean", "min", "sum"):
            setattr(self, name, _reduction(getattr(np, name)))
        self.erf, self.erfinv = _special("erf"), _special("erfinv")
        self.rsqrt = _quiet(lambda x: np.reciprocal(np.sqrt(x)))
        self.sigmoid = _quiet(_sigmoid)

    def from_numpy(self, array: Array) -> Array:
        return np.array(array)

    def feed(self, array: Array) -> Array:
        return array

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def store(self, value: Array, trainable: bool, husk: Array | None = None) -> Array:
        return np.asarray(value)

    def cast(self, x: Array, dtype: str) -> Array:
        return x.astype(dtypes.to_numpy(dtype), copy=False)

    def full(self, sizes: Sizes, value: Any, dtype: str) -> Array:
        return np.full(sizes, value, dtypes.to_numpy(dtype))

    def arange(self, start: Any, stop: Any, step: Any, dtype: str) -> Array:
        return self.cast(np.arange(start, stop, step), dtype)

    def argmax(self, x: Array, axis: int) -> Any:
        return np.argmax(x, axis).astype(np.int32)

    def argmin(self, x: Array, axis: int) -> Any:
        return np.argmin(x, axis).astype(np.int32)

    def cumsum(self, x: Array, axis: int) -> Array:
        return np.cumsum(_widened(x), axis).astype(x.dtype, copy=False)

    def pad(self, x: Array, widths: Sequence[Sizes], value: Any) -> Array:
        return np.pad(x, widths, constant_values=value)

    def matmul(self, a: Array, b: Array) -> Any:
        return (_widened(a) @ _widened(b)).astype(a.dtype, copy=False)

    def einsum(self, equation: str, *xs: Array) -> Any:
        return np.einsum(equation, *map(_widened, xs), optimize=True).astype(
            xs[0].dtype, copy=False
        )

    def conv(self, x: Array, kernel: Array, strides: Axes, padding: str, dilation: Axes) -> Array:
        rank, groups = x.ndim - 2, x.shape[-1] // kernel.shape[-2]
        view = _windows(_widened(x), kernel.shape[:-2], strides, padding, 0, dilation)
        patches = np.moveaxis(view, rank + 1, -1)  # in the kernel's order: window, then channels
        pairs = zip(np.split(patches, groups, -1), np.split(kernel, groups, -1), strict=True)
        outputs = [np.tensordot(part, _widened(weights), rank + 1) for part, weights in pairs]
        return np.concatenate(outputs, -1).astype(x.dtype, copy=False)

    def max_pool(self, x: Array, window: Axes, strides: Axes, padding: str) -> Any:
        return _fold_window(np.maximum, _windows(x, window, strides, padding, -np.inf), window)

    def average_pool(self, x: Array, window: Axes, strides: Axes, padding: str) -> Any:
        total, count = (
            _fold_window(np.add, _windows(_widened(part), window, strides, padding, 0), window)
            for part in (x, np.ones((1, *x.shape[1:-1], 1), x.dtype))
        )
        return (total / count).astype(x.dtype, copy=False)

    def uniform(self, seed: Array, sizes: Sizes, dtype: str) -> Any:
        return _generator(seed).random(tuple(sizes), np.dtype(dtype))

    def normal(self, seed: Array, sizes: Sizes, dtype: str) -> Any:
        return _generator(seed).standard_normal(tuple(sizes), np.dtype(dtype))
