"""Primitives on JAX arrays."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cornu.common import dtypes
from cornu.common.settings import settings
from cornu.common.types import Sizes, Tensor
from cornu.engines.base import (
    Array,
    Axes,
    Backward,
    Engine,
    Program,
    Recipe,
    Reduction,
    ScanBody,
    Spec,
    Step,
    Tensors,
)
from cornu.engines.base.distributed import DistributedContext
from cornu.engines.jax import (
    _compat,
    checkpoint,
    cpu_kernels,
    distributed,
    kernels,
    segments,
    sparse,
)
from cornu.engines.jax.cache import use_compilation_cache
from cornu.engines.jax.compiler import JaxProgram
from cornu.engines.jax.composites import jitted

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


def _reduction(fn: Callable[..., Tensor]) -> Reduction:
    return lambda x, axes, keepdims: fn(x, axes[0] if len(axes) == 1 else axes, keepdims=keepdims)


def _extreme(usual: Callable[..., Tensor], wide: Callable[..., Tensor]) -> Reduction:
    """With only explicit 64 bits allowed, some of JAX's functions start from a 32-bit value."""

    def reduce(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
        if x.dtype.itemsize < 8:
            return usual(x, axis=axes, keepdims=keepdims)
        return lax.expand_dims(wide(x, axes), axes if keepdims else ())

    return reduce


def _position(find: Callable[..., Tensor], extreme: Reduction, x: Tensor, axis: int) -> Tensor:
    if x.dtype.itemsize < 8:
        return find(x, axis, jnp.int32)
    return lax.argmax((x == extreme(x, (axis,), True)) | (x != x), axis, jnp.int32)  # as above


def _conjugates(grads: Tensors) -> Tensors:
    """Go between JAX's complex gradients and ours, which point uphill."""
    return [g if g is None or g.dtype.kind != "c" else jnp.conj(g) for g in grads]


def _key(seed: Tensor) -> Tensor:
    return jax.random.wrap_key_data(seed.astype(jnp.uint32), impl="threefry2x32")


def _pool(x: Tensor, start: float, combine: Any, window: Axes, strides: Axes, pad: str) -> Tensor:
    return lax.reduce_window(x, start, combine, (1, *window, 1), (1, *strides, 1), pad.upper())


class JaxEngine(Engine):
    """Runs on JAX's default device."""

    name = "jax"
    packages = ("jax", "jaxlib", "flax")
    differentiates_while = False
    donates = replays = prefers_products_apart = skips_steps = True
    tensor_class = jax.Array

    def __init__(self) -> None:
        super().__init__()
        self.use_dtypes({name: dtypes.to_numpy(name) for name in dtypes.ALL})
        self.adopt(
            jnp,
            "add bitwise_and bitwise_xor broadcast_to ceil concatenate copy cos divide einsum "
            "equal exp expm1 flip floor floor_divide isinf isnan less less_equal log log1p "
            "logical_and logical_not logical_or matmul maximum minimum mod multiply negative "
            "not_equal power reshape right_shift sign sin sqrt stack subtract tanh transpose where "
            "arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_or cosh i0 imag "
            "left_shift real round sinh tan",
        )
        self.adopt(lax, "erf erfc lgamma rsqrt stop_gradient", erfinv="erf_inv")
        self.sigmoid = jax.nn.sigmoid
        self.adopt(jnp.linalg, "cholesky det eig eigh slogdet solve svd", singular_values="svdvals")
        self.adopt(jnp.fft, "fft ifft irfft rfft")
        self.complex = lambda a, b: lax.complex(*jnp.broadcast_arrays(a, b))
        self.segment, self.sparse = segments.segment, sparse
        if settings.x64_mode != "off":
            self.allow_64_bits(True)
        for name in ("all", "any", "mean", "sum"):
            setattr(self, name, _reduction(getattr(jnp, name)))
        self.max, self.min = _extreme(jnp.max, lax.reduce_max), _extreme(jnp.min, lax.reduce_min)
        self.fused = kernels.KERNELS | cpu_kernels.KERNELS
        use_compilation_cache()
        self._on_cpu = jax.default_backend() == "cpu"
        with _compat.eval_context():
            self._no_trace = _compat.find_top_trace(())

    def from_numpy(self, array: Array) -> Tensor:
        if self.tracing() or (array.dtype.itemsize > 4 and array.dtype != np.complex64):
            return jnp.asarray(np.array(array), array.dtype)  # the one way that keeps 64 bits
        # On the CPU, JAX would alias the caller's memory, and may read it after we return.
        return jax.device_put(np.array(array))

    def feed(self, array: Array) -> Tensor:
        if array.dtype.itemsize > 4:
            return self.from_numpy(array)
        return array  # a compiled function transfers its arguments faster than `device_put`

    def take_over(self, array: Array) -> Tensor:
        return self.from_numpy(array) if array.dtype.itemsize > 4 else jax.device_put(array)

    def is_accelerated(self) -> bool:
        return not self._on_cpu

    def is_on_host(self, x: Tensor) -> bool:
        return not isinstance(x, jax.Array) or all(d.platform == "cpu" for d in x.devices())

    def profiling(self, folder: str) -> contextlib.AbstractContextManager[Any]:
        return jax.profiler.trace(folder)  # type: ignore[no-any-return]

    def naming_ops(self, name: str) -> contextlib.AbstractContextManager[Any] | None:
        return jax.named_scope(name) if self.tracing() else None

    def wait(self, xs: Tensors) -> None:
        jax.block_until_ready(xs)

    def to_numpy(self, x: Tensor) -> Array:
        is_split = isinstance(x, jax.Array) and self.has_value(x) and not x.is_fully_replicated
        return distributed.gather_to_host(x) if is_split else np.asarray(x)

    def number(self, value: Any, dtype: str) -> Tensor:
        array = np.asarray(value, dtypes.to_numpy(dtype))
        return self.from_numpy(array)  # `full` would compile a kernel

    def scalar(self, value: Any, dtype: str) -> Tensor:
        if dtype in dtypes.NARROW:
            return self.number(value, dtype)
        return np.asarray(value, dtypes.to_numpy(dtype))

    def supports(self, dtype: str) -> bool:
        if dtype not in dtypes.NARROW or jax.config.jax_enable_x64:
            return True
        return settings.x64_mode != "off" and _compat.has_explicit_64_bits

    allow_64_bits = staticmethod(_compat.allow_explicit_64_bits)

    def on_device(self, kind: str, number: int) -> contextlib.AbstractContextManager[Any] | None:
        try:
            return jax.default_device(jax.local_devices(backend=kind)[number])  # type: ignore[no-any-return]
        except (RuntimeError, IndexError):
            return None

    def as_one(self, composite: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        return jitted(composite, args)

    def bitcast(self, x: Tensor, dtype: str) -> Tensor:
        return x.view(dtypes.to_numpy(dtype))

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return lax.convert_element_type(x, dtypes.to_numpy(dtype))

    def full(self, sizes: Sizes, value: Any, dtype: str) -> Tensor:
        return jnp.full(tuple(sizes), self.scalar(value, dtype), dtype)

    def arange(self, start: Any, stop: Any, step: Any, dtype: str) -> Tensor:
        return jnp.arange(start, stop, step, dtype)

    def abs(self, x: Tensor) -> Tensor:
        # JAX's own gradient at zero is 1; the other engines agree on 0.
        return jnp.where(x == 0, 0, jnp.abs(x)) if x.dtype in self.floats else jnp.abs(x)

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        return _position(lax.argmax, self.max, x, axis)

    def argmin(self, x: Tensor, axis: int) -> Tensor:
        return _position(lax.argmin, self.min, x, axis)

    def cumsum(self, x: Tensor, axis: int) -> Tensor:
        return jnp.cumsum(x, axis, x.dtype)

    def gammainc(self, a: Tensor, x: Tensor) -> Tensor:
        # Its own constants have to be as wide.
        with _compat.enable_x64(a.dtype.itemsize == 8 or jax.config.jax_enable_x64):
            return lax.igamma(a, x)

    def cumprod(self, x: Tensor, axis: int) -> Tensor:
        return jnp.cumprod(x, axis, x.dtype)

    def prod(self, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
        return jnp.prod(x, axes, x.dtype, keepdims=keepdims)

    def argsort(self, x: Tensor) -> Tensor:
        return self.cast(jnp.argsort(x), "int32")

    def nonzero(self, x: Tensor) -> Tensor:
        # JAX's own goes to the host as well, and then compiles for each count.
        return self.from_numpy(np.flatnonzero(np.asarray(x)).astype(np.int32))

    def searchsorted(self, ordered: Tensor, values: Tensor, right: bool) -> Tensor:
        return jnp.searchsorted(ordered, values, "right" if right else "left")

    def lu(self, x: Tensor) -> Sequence[Tensor]:
        return tuple(lax.linalg.lu(x))[:2]

    def qr(self, x: Tensor, complete: bool) -> Sequence[Tensor]:
        return tuple(lax.linalg.qr(x, full_matrices=complete))

    def solve_triangular(self, a: Tensor, b: Tensor, lower: bool) -> Tensor:
        return lax.linalg.triangular_solve(a, b, left_side=True, lower=lower)

    def is_sparse(self, x: Any) -> bool:
        return type(x).__module__.startswith("jax.experimental.sparse")  # slow to import

    def take_apart(self, x: Any) -> tuple[Tensors, Recipe] | None:
        if not self.is_sparse(x):
            return None
        parts, form = jax.tree.flatten(x)
        return parts, Recipe(jax.tree.unflatten, form, len(parts))

    def pad(self, x: Tensor, widths: Sequence[Sizes], value: Any) -> Tensor:
        return jnp.pad(x, widths, constant_values=value)

    def take(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return jnp.take(x, indices, axis)

    def take_along_axis(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return jnp.take_along_axis(x, indices, axis)

    def conv(
        self, x: Tensor, kernel: Tensor, strides: Axes, padding: str, dilation: Axes
    ) -> Tensor:
        space, (*window, width, outputs) = "DHW"[-len(strides) :], kernel.shape
        if max(window) == 1 and (groups := x.shape[-1] // width) > 1:
            # XLA gives wrong results when it shards the channels of such a convolution.
            x = x[(slice(None), *[slice(None, None, step) for step in strides])]
            parts = x.reshape(*x.shape[:-1], groups, width), kernel.reshape(width, groups, -1)
            return jnp.einsum("...gi,igo->...go", *parts).reshape(*x.shape[:-1], outputs)
        return lax.conv_general_dilated(
            x,
            kernel,
            strides,
            padding.upper(),
            rhs_dilation=dilation,
            dimension_numbers=(f"N{space}C", f"{space}IO", f"N{space}C"),
            feature_group_count=x.shape[-1] // kernel.shape[-2],
        )

    def max_pool(self, x: Tensor, window: Axes, strides: Axes, padding: str) -> Tensor:
        if self._on_cpu and window == strides and padding == "valid" and math.prod(window) <= 16:
            return kernels.tiled_max(x, window)
        return _pool(x, -np.inf, lax.max, window, strides, padding)

    def average_pool(self, x: Tensor, window: Axes, strides: Axes, padding: str) -> Tensor:
        ones = jnp.ones((1, *x.shape[1:-1], 1), x.dtype)
        total, count = (_pool(part, 0.0, lax.add, window, strides, padding) for part in (x, ones))
        return total / count

    def uniform(self, seed: Tensor, sizes: Sizes, dtype: str) -> Tensor:
        return jax.random.uniform(_key(seed), tuple(sizes), dtype)

    def normal(self, seed: Tensor, sizes: Sizes, dtype: str) -> Tensor:
        return jax.random.normal(_key(seed), tuple(sizes), dtype)

    def gamma(self, seed: Tensor, alpha: Tensor) -> Tensor:
        return jax.random.gamma(_key(seed), alpha, dtype=alpha.dtype)

    def binomial(self, seed: Tensor, counts: Tensor, probabilities: Tensor) -> Tensor:
        return jax.random.binomial(_key(seed), counts, probabilities, dtype=probabilities.dtype)

    def native_seed(self, seed: Any) -> Tensor:
        is_key = jnp.issubdtype(seed.dtype, jax.dtypes.prng_key)
        return self.cast(jax.random.key_data(seed) if is_key else seed, "int32")

    join = staticmethod(distributed.join)

    def devices(self, kind: str | None) -> list[str]:
        return list(distributed.devices(kind))

    def distributed_context(
        self, devices: Array, axis_names: Sequence[str], batch_axes: tuple[str, ...]
    ) -> DistributedContext:
        return distributed.JaxDistributedContext(self, devices, axis_names, batch_axes)

    def shard_reader(self, folder: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
        return checkpoint.reader(folder)

    def takes_layout(self, layout: Any) -> bool:
        return isinstance(layout, jax.sharding.Sharding)

    def lay_out(self, x: Tensor, layout: Any) -> Tensor:
        return jax.device_put(x, layout) if self.takes_layout(layout) else x

    def store(self, value: Tensor, trainable: bool, released: Any = None) -> Tensor:
        return value.astype(value.dtype) if value.weak_type else value

    updates_rows = True

    def update_rows(self, table: Tensor, ids: Tensor, rows: Tensor, in_place: bool) -> Tensor:
        return table.at[ids].set(rows)

    def assign(self, storage: Tensor, value: Tensor) -> Tensor:
        # A copy, because training donates a variable's buffer, and the caller keeps theirs.
        value = self.store(value, False)
        is_local = getattr(value, "is_fully_addressable", True)
        return jax.device_put(value, may_alias=False) if is_local else jnp.copy(value)

    def register_variable_class(self, cls: Any) -> None:
        if "_jax_node" not in vars(cls):  # JAX refuses a second registration
            jax.tree_util.register_pytree_node(
                cls,
                lambda variable: ((variable._native(self),), variable._label()),
                lambda label, leaves: cls._detached_copy(label, self, leaves[0]),
            )
            cls._jax_node = True

    def tracing(self) -> bool:
        return _compat.find_top_trace(()) is not self._no_trace

    def outside_trace(self) -> contextlib.AbstractContextManager[Any]:
        return _compat.eval_context()  # type: ignore[no-any-return]

    def trace_id(self) -> object:
        trace = _compat.find_top_trace(())
        return None if trace is self._no_trace else trace

    trace_of = staticmethod(_compat.trace_of)

    def needs_values(self, error: Exception) -> bool:
        return isinstance(error, _NEEDS_VALUES)

    def evaluate_shapes(self, fn: Callable[[Tensors], Tensors], specs: list[Spec]) -> list[Spec]:
        examples = [jax.ShapeDtypeStruct(shape, dtypes.to_numpy(dtype)) for shape, dtype in specs]
        # JAX caches traces by function, and `fn` has to run each time.
        return [(y.shape, self.dtype(y)) for y in jax.eval_shape(lambda xs: fn(xs), examples)]

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors, nested: bool
    ) -> tuple[Tensors, Tensors]:
        def with_outputs(xs: Tensors) -> tuple[Tensor, Tensors]:
            outputs = fn(xs)
            return outputs[0], outputs

        grads, outputs = jax.grad(with_outputs, has_aux=True)(primals)
        return outputs, _conjugates(grads)

    def with_gradient(self, ys: Tensors, xs: Tensors, backward: Backward) -> Tensors:
        attach = jax.custom_vjp(lambda ys, xs: ys)
        attach.defvjp(
            lambda ys, xs: (attach(ys, xs), xs),
            lambda xs, up: (up, _conjugates(backward(xs, _conjugates(up)))),
        )
        return list(attach(ys, xs))

    def remat(self, fn: Callable[[Tensors], Tensors], xs: Tensors) -> Tensors:
        return list(jax.checkpoint(lambda xs: fn(xs))(xs))  # a new function, so that it runs

    def vmap(self, fn: Callable[[Tensors], Tensors], xs: Tensors) -> Tensors:
        return list(jax.vmap(fn)(xs))

    def compile(
        self,
        step: Step,
        state: Tensors,
        inputs: Tensors,
        free_axes: list[Axes],
        optimize: bool | str,
        donate: bool,
    ) -> Program:
        return JaxProgram(step, state, inputs, donate)

    def version(self, x: Tensor) -> object:
        return self.has_value(x) and x.is_deleted()  # as a donated buffer is

    def has_value(self, x: Tensor) -> bool:
        return not isinstance(x, _compat.Tracer)

    def stages_loops(self) -> bool:
        return True

    def cond(self, pred: Tensor, yes: Callable[[], Tensors], no: Callable[[], Tensors]) -> Tensors:
        return list(lax.cond(pred, yes, no))

    def scan(
        self, body: ScanBody, carry: Tensors, xs: Tensors, length: Any, reverse: bool, unroll: int
    ) -> tuple[Tensors, Tensors]:
        carry, ys = lax.scan(body, carry, xs, length, reverse, unroll)
        return carry, ys

    def while_loop(
        self, test: Callable[[Tensors], Tensor], body: Callable[[Tensors], Tensors], carry: Tensors
    ) -> Tensors:
        return list(lax.while_loop(test, body, carry))
