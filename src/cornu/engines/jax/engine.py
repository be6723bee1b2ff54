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
from jax.extend.core import find_top_trace

from cornu import dtypes
from cornu.engines.base import (
    Array,
    Axes,
    Engine,
    Program,
    Reduction,
    ScanBody,
    Spec,
    Step,
    Tensors,
)
from cornu.engines.jax import kernels
from cornu.engines.jax.program import JaxProgram
from cornu.types import Sizes, Tensor

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


def _reduction(fn: Callable[..., Tensor]) -> Reduction:
    return lambda x, axes, keepdims: fn(x, axis=axes, keepdims=keepdims)


def _key(seed: Tensor) -> Tensor:
    return jax.random.wrap_key_data(seed.astype(jnp.uint32), impl="threefry2x32")


def _pool(x: Tensor, start: float, combine: Any, window: Axes, strides: Axes, pad: str) -> Tensor:
    return lax.reduce_window(x, start, combine, (1, *window, 1), (1, *strides, 1), pad.upper())


class JaxEngine(Engine):
    """Runs on JAX's default device."""

    name = "jax"
    packages = ("jax", "jaxlib", "flax")
    differentiates_while = False
    tensor_class = jax.Array

    def __init__(self) -> None:
        super().__init__()
        self.floats = {dtypes.to_numpy(name) for name in dtypes.FLOATS}
        self.adopt(
            jnp,
            "add bitwise_and bitwise_xor broadcast_to ceil concatenate copy cos divide einsum "
            "equal exp expm1 flip floor floor_divide isinf isnan less less_equal log log1p "
            "logical_and logical_not logical_or matmul maximum minimum mod multiply negative "
            "not_equal power reshape right_shift sign sin sqrt stack subtract tanh transpose where",
        )
        self.adopt(lax, "erf rsqrt stop_gradient", erfinv="erf_inv", sigmoid="logistic")
        for name in ("all", "any", "max", "mean", "min", "sum"):
            setattr(self, name, _reduction(getattr(jnp, name)))
        self.fused = kernels.FUSED
        self._on_cpu = jax.default_backend() == "cpu"
        with jax.core.eval_context():
            self._no_trace = find_top_trace(())

    def from_numpy(self, array: Array) -> Tensor:
        # On the CPU, JAX would alias the caller's memory, and may read it after we return.
        return jax.device_put(np.array(array)) if not self.tracing() else jnp.array(array)

    def feed(self, array: Array) -> Tensor:
        return array  # a compiled function transfers its arguments faster than `device_put`

    def to_numpy(self, x: Tensor) -> Array:
        return np.asarray(x)

    def number(self, value: Any, dtype: str) -> Tensor:
        return self.from_numpy(self.scalar(value, dtype))  # `full` would compile a kernel

    def scalar(self, value: Any, dtype: str) -> Tensor:
        return np.asarray(value, dtypes.to_numpy(dtype))

    def supports(self, dtype: str) -> bool:
        return dtype not in dtypes.NARROW or bool(jax.config.jax_enable_x64)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return lax.convert_element_type(x, dtypes.to_numpy(dtype))

    def full(self, sizes: Sizes, value: Any, dtype: str) -> Tensor:
        return jnp.full(tuple(sizes), value, dtype)

    def arange(self, start: Any, stop: Any, step: Any, dtype: str) -> Tensor:
        return jnp.arange(start, stop, step, dtype)

    def abs(self, x: Tensor) -> Tensor:
        # JAX's own gradient at zero is 1; the other engines agree on 0.
        return jnp.where(x == 0, 0, jnp.abs(x)) if x.dtype in self.floats else jnp.abs(x)

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        return lax.argmax(x, axis, jnp.int32)

    def argmin(self, x: Tensor, axis: int) -> Tensor:
        return lax.argmin(x, axis, jnp.int32)

    def cumsum(self, x: Tensor, axis: int) -> Tensor:
        return jnp.cumsum(x, axis, x.dtype)

    def pad(self, x: Tensor, widths: Sequence[Sizes], value: Any) -> Tensor:
        return jnp.pad(x, widths, constant_values=value)

    def take(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return jnp.take(x, indices, axis)

    def take_along_axis(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return jnp.take_along_axis(x, indices, axis)

    def conv(
        self, x: Tensor, kernel: Tensor, strides: Axes, padding: str, dilation: Axes
    ) -> Tensor:
        space = "DHW"[-len(strides) :]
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

    def native_seed(self, seed: Any) -> Tensor:
        is_key = jnp.issubdtype(seed.dtype, jax.dtypes.prng_key)
        return self.cast(jax.random.key_data(seed) if is_key else seed, "int32")

    def store(self, value: Tensor, trainable: bool, husk: Tensor | None = None) -> Tensor:
        return value.astype(value.dtype) if value.weak_type else value

    def assign(self, storage: Tensor, value: Tensor) -> Tensor:
        # A copy, because training donates a variable's buffer, and the caller keeps theirs.
        return jax.device_put(self.store(value, False), may_alias=False)

    def register_variable_class(self, cls: Any) -> None:
        if "_jax_node" not in vars(cls):  # JAX refuses a second registration
            jax.tree_util.register_pytree_node(
                cls,
                lambda variable: ((variable._native(self),), variable._label()),
                lambda label, leaves: cls._detached_copy(label, self, leaves[0]),
            )
            cls._jax_node = True

    def tracing(self) -> bool:
        return find_top_trace(()) is not self._no_trace

    def outside_trace(self) -> contextlib.AbstractContextManager[Any]:
        return jax.core.eval_context()  # type: ignore[no-any-return]

    def trace_id(self) -> object:
        trace = find_top_trace(())
        return None if trace is self._no_trace else trace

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
        return outputs, grads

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

    def has_value(self, x: Tensor) -> bool:
        return not isinstance(x, jax.core.Tracer)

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
