"""Primitives on NumPy arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cornu.common import dtypes
from cornu.common.types import Sizes
from cornu.engines.base import Array, Axes, Engine, Fetch, Reduction, Tensors
from cornu.engines.numpy import convolution, kernels
from cornu.engines.numpy.convolution import widened
from cornu.ir.autodiff import AutodiffEngine

_SEGMENTS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
_LU = "(m,m)->(m,m),(m)"
_REDUCTIONS = {**_SEGMENTS, "all": np.logical_and, "any": np.logical_or}


def _quiet(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Give NaN and infinity without a warning, as the other engines do."""
    return np.errstate(all="ignore")(lambda *args: fn(*args))


def _special(name: str) -> Callable[..., Any]:
    def apply(*xs: Array) -> Any:
        import scipy.special  # slow to import

        return getattr(scipy.special, name)(*map(widened, xs)).astype(xs[0].dtype, copy=False)

    return apply


def _reduction(fn: Callable[..., Any]) -> Reduction:
    def reduce(x: Array, axes: Axes, keepdims: bool) -> Any:
        return fn(widened(x), axis=axes, keepdims=keepdims).astype(x.dtype, copy=False)

    return reduce


def _sigmoid(x: Array) -> Any:
    return (1 / (1 + np.exp(-widened(x)))).astype(x.dtype, copy=False)


def _generator(seed: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(seed).astype(np.uint32))


class NumpyEngine(Engine):
    """Runs and trains models on plain NumPy arrays."""

    name = "numpy"
    compiles = False
    updates_in_place = True
    tensor_class = (np.ndarray, np.generic)

    def __init__(self) -> None:
        super().__init__()
        self.types = {np.ndarray}
        self.use_dtypes({name: np.dtype(name) for name in dtypes.ALL if name != "bfloat16"})
        self.adopt(
            np,
            "abs add bitwise_and bitwise_xor broadcast_to ceil concatenate equal flip floor "
            "isinf isnan less less_equal logical_and logical_not logical_or maximum minimum "
            "multiply negative not_equal reshape right_shift sign stack subtract take "
            "take_along_axis tanh transpose where arcsinh arctan arctan2 bitwise_or imag "
            "left_shift real",
            copy="array",
            round="rint",
            stop_gradient="asarray",
        )
        self.adopt(np.linalg, "cholesky det eigh slogdet solve svd", singular_values="svdvals")
        self.adopt(np.fft, "fft ifft irfft rfft")
        for name in (
            "arccos arccosh arcsin arctanh cos cosh divide exp expm1 floor_divide log log1p mod "
            "power sin sinh sqrt tan"
        ).split():
            setattr(self, name, _quiet(getattr(np, name)))
        for name, ufunc in _REDUCTIONS.items():
            setattr(self, name, _reduction(ufunc.reduce))
        self.mean = _reduction(np.mean)
        for name in ("erf", "erfc", "erfinv", "gammainc", "i0", "i1", "digamma"):
            setattr(self, name, _special(name))
        self.lgamma = _special("gammaln")
        self.fused = kernels.KERNELS
        self.rsqrt = _quiet(lambda x: np.reciprocal(np.sqrt(x)))
        self.sigmoid = _quiet(_sigmoid)
        self.adopt(convolution, "average_pool conv conv_by_input conv_by_kernel max_pool")

    @functools.cached_property
    def _autodiff(self) -> AutodiffEngine:
        # glibc hands freed memory back to the system, and faults it in again at every step, unless
        # it has seen a larger block go.
        np.empty(30 << 20, np.uint8)
        return AutodiffEngine(self)

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors, nested: bool
    ) -> tuple[Tensors, Tensors]:
        return self._autodiff.value_and_grad(fn, primals, nested)

    def relu(self, x: Array) -> Any:
        """This and the next five are primitives that only gradients need."""
        return np.maximum(x, x.dtype.type(0))

    def softmax(self, x: Array, axis: int) -> Any:
        """See `ops.softmax`."""
        return kernels.softmax(widened(x), axis).astype(x.dtype, copy=False)

    def log_softmax(self, x: Array, axis: int) -> Any:
        """See `ops.log_softmax`."""
        shifted = widened(x) - x.max(axis, keepdims=True)
        shifted -= np.log(np.exp(shifted).sum(axis, keepdims=True))
        return shifted.astype(x.dtype, copy=False)

    def gate(self, x: Array, opened: Array) -> Any:
        """Keep `x` where `opened` is not zero. A mask of bits is far faster than `where`."""
        bits = np.dtype(f"i{x.dtype.itemsize}")
        return (np.asarray(x).view(bits) & -(opened != 0).astype(bits)).view(x.dtype)

    def trigamma(self, x: Array) -> Any:
        """Give the second derivative of `lgamma`."""
        return _special("polygamma")(np.ones_like(x), x)

    def unindex(self, x: Array, key: tuple[Any, ...], sizes: Sizes) -> Array:
        """Put `x` into zeros, where `index` would take it from."""
        result = np.zeros(sizes, x.dtype)
        result[key] = x
        return result

    def split(self, x: Array, count: int, axis: int) -> Tensors:
        width, start = x.shape[axis] // count, (slice(None),) * axis
        return [x[(*start, slice(at * width, (at + 1) * width))] for at in range(count)]

    def from_numpy(self, array: Array) -> Array:
        return np.array(array)

    def feed(self, array: Array) -> Array:
        return array

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def store(self, value: Array, trainable: bool, released: Any = None) -> Array:
        return np.asarray(value)

    def assign(self, storage: Array, value: Array) -> Array:
        np.asarray(storage).flags.writeable = False  # a write to the old array would be lost
        return self.copy(value)  # type: ignore[no-any-return]

    def release(self, storage: Array, fetch: Fetch, owner: object) -> None:
        np.asarray(storage).flags.writeable = False

    def replicate(self, array: Array, trainable: bool, fetch: Fetch) -> Array:
        replica = np.array(array)
        replica.flags.writeable = False
        return replica

    updates_rows = True

    def update_rows(self, table: Array, ids: Array, rows: Array, in_place: bool) -> Array:
        table = table if in_place else table.copy()
        table[ids] = rows
        return table

    def adam_in_place(
        self,
        storage: list[Tensors],
        grads: Tensors,
        learning_rate: Array,
        iterations: Array,
        *numbers: float,
    ) -> bool:
        if not all(
            x.dtype == np.float32 and x.flags.c_contiguous for part in storage for x in part
        ):
            return False
        step = int(iterations) + 1
        unbiased = float(learning_rate) * (1 - numbers[1] ** step) ** 0.5 / (1 - numbers[0] ** step)
        with np.errstate(all="ignore"):
            for arrays in zip(*storage, grads, strict=True):
                kernels.adam(arrays, unbiased, *numbers)
        return True

    def cast(self, x: Array, dtype: str) -> Array:
        return x.astype(dtypes.to_numpy(dtype), copy=False)

    def version(self, x: Array) -> None:
        return None  # arrays do not count their writes

    def number(self, value: Any, dtype: str) -> Array:
        return np.array(value, dtypes.to_numpy(dtype))

    def full(self, sizes: Sizes, value: Any, dtype: str) -> Array:
        return np.full(sizes, value, dtypes.to_numpy(dtype))

    def arange(self, start: Any, stop: Any, step: Any, dtype: str) -> Array:
        return self.cast(np.arange(start, stop, step), dtype)

    def argmax(self, x: Array, axis: int) -> Any:
        return np.argmax(x, axis).astype(np.int32)

    def argmin(self, x: Array, axis: int) -> Any:
        return np.argmin(x, axis).astype(np.int32)

    def cumsum(self, x: Array, axis: int) -> Array:
        return np.cumsum(widened(x), axis).astype(x.dtype, copy=False)

    def cumprod(self, x: Array, axis: int) -> Array:
        return np.cumprod(widened(x), axis).astype(x.dtype, copy=False)

    def bitcast(self, x: Array, dtype: str) -> Array:
        return np.array(x, order="C").view(dtypes.to_numpy(dtype))

    def complex(self, real: Array, imaginary: Array) -> Array:
        z = np.empty(np.broadcast(real, imaginary).shape, dtypes.as_complex(real.dtype.name))
        z.real, z.imag = real, imaginary
        return z

    def segment(self, values: Array, ids: Array, count: int, how: str, in_order: bool) -> Array:
        wide = widened(values)
        combine, start = _SEGMENTS[how], dtypes.extreme(wide.dtype.name, how == "min")
        start = start if combine.identity is None else combine.identity
        result = np.full((count, *values.shape[1:]), start, wide.dtype)
        with np.errstate(all="ignore"):
            if how == "sum" and wide.ndim > 1 and wide.size:  # `at` is fast only for vectors
                width = wide.size // len(wide)
                places = ids.astype(np.intp)[:, None] * width + np.arange(width)
                combine.at(result.reshape(-1), places.reshape(-1), wide.reshape(-1))
            else:
                combine.at(result, ids, wide)
        return result.astype(values.dtype, copy=False)

    def argsort(self, x: Array) -> Array:
        return np.argsort(widened(x), kind="stable").astype(np.int32)

    def nonzero(self, x: Array) -> Array:
        return np.flatnonzero(x).astype(np.int32)

    def searchsorted(self, ordered: Array, values: Array, right: bool) -> Array:
        found = np.searchsorted(widened(ordered), widened(values), "right" if right else "left")
        return found.astype(np.int32)

    def eig(self, x: Array) -> Sequence[Array]:
        return [self.cast(part, dtypes.as_complex(x.dtype.name)) for part in np.linalg.eig(x)]

    def lu(self, x: Array) -> Sequence[Array]:
        from scipy.linalg import get_lapack_funcs  # slow to import

        factor = get_lapack_funcs("getrf", (x,))
        each = np.vectorize(lambda x: factor(x)[:2], [x.dtype, np.int32], signature=_LU)
        return tuple(each(x))

    def qr(self, x: Array, complete: bool) -> Sequence[Array]:
        return np.linalg.qr(x, "complete" if complete else "reduced")

    def solve_triangular(self, a: Array, b: Array, lower: bool) -> Any:
        from scipy.linalg import solve_triangular  # slow to import

        one = functools.partial(solve_triangular, lower=lower, check_finite=False)
        return np.vectorize(one, [a.dtype], signature="(m,m),(m,n)->(m,n)")(a, b)

    def pad(self, x: Array, widths: Sequence[Sizes], value: Any) -> Array:
        return np.pad(x, widths, constant_values=value)

    def matmul(self, a: Array, b: Array) -> Any:
        if a.dtype.itemsize != 2 and a.dtype == b.dtype:
            return a @ b
        return (widened(a) @ widened(b)).astype(a.dtype, copy=False)

    def einsum(self, equation: str, *xs: Array) -> Any:
        return np.einsum(equation, *map(widened, xs), optimize=True).astype(xs[0].dtype, copy=False)

    def uniform(self, seed: Array, sizes: Sizes, dtype: str) -> Any:
        return _generator(seed).random(tuple(sizes), np.dtype(dtype))

    def normal(self, seed: Array, sizes: Sizes, dtype: str) -> Any:
        return _generator(seed).standard_normal(tuple(sizes), np.dtype(dtype))

    def gamma(self, seed: Array, alpha: Array) -> Array:
        return np.asarray(_generator(seed).standard_gamma(alpha), alpha.dtype)

    def binomial(self, seed: Array, counts: Array, probabilities: Array) -> Array:
        return np.asarray(
            _generator(seed).binomial(counts.astype(int), probabilities), probabilities.dtype
        )
