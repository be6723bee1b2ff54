"""Primitives on TensorFlow tensors, whose sizes may be unknown inside a graph."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from cornu import dtypes
from cornu.engines.base import Array, Axes, Engine, Program, ScanBody, Spec, Step, Tensors
from cornu.engines.tensorflow import gaps, integration, kernels, loops
from cornu.engines.tensorflow.program import TensorFlowProgram
from cornu.types import Sizes, Tensor

_NATIVE = {name: tf.as_dtype(name) for name in dtypes.ALL}
_NAMES = {native: name for name, native in _NATIVE.items()}


def _ints(sizes: Sizes) -> Tensor:
    return tf.convert_to_tensor(list(sizes), tf.int32)


def _layout(x: Tensor) -> str:
    """Name channels-last: left to the default, the eager gradients of 3D windows fail."""
    return ("NWC", "NHWC", "NDHWC")[len(x.shape) - 3]


class TensorFlowEngine(Engine):
    """Runs on TensorFlow's default device."""

    name = "tensorflow"
    packages = ("tensorflow",)
    threads_state = False
    frees_axes = updates_in_place = True
    tensor_class = (tf.Tensor, tf.Variable, tf.IndexedSlices)

    def __init__(self) -> None:
        super().__init__()
        self.floats = {_NATIVE[name] for name in dtypes.FLOATS}
        self.adopt(
            tf.math,
            "abs add ceil cos cumsum equal erf erfinv exp expm1 floor less less_equal log log1p "
            "logical_and logical_not logical_or multiply not_equal rsqrt "
            "sigmoid sin sqrt subtract tanh",
            all="reduce_all",
            any="reduce_any",
            divide="truediv",
            floor_divide="floordiv",
            isinf="is_inf",
            isnan="is_nan",
            max="reduce_max",
            mean="reduce_mean",
            min="reduce_min",
            mod="floormod",
            power="pow",
            sum="reduce_sum",
        )
        self.adopt(tf.bitwise, "bitwise_and bitwise_xor right_shift")
        self.adopt(
            tf,
            "einsum matmul stack stop_gradient transpose unstack where",
            concatenate="concat",
            copy="identity",
            flip="reverse",
        )
        self.maximum, self.minimum = map(gaps.sharing_ties, (tf.maximum, tf.minimum))
        for name in "add less less_equal max maximum min minimum multiply".split():
            setattr(self, name, gaps.with_bools(getattr(self, name)))
        for name in "average_pool cumsum erfinv floor_divide mean sum".split():
            setattr(self, name, gaps.in_float32(getattr(self, name)))
        self.fused = kernels.FUSED
        self._has_gpu = bool(tf.config.list_physical_devices("GPU"))
        integration.install()

    def from_numpy(self, array: Array) -> Tensor:
        return self.feed(np.array(array))  # TensorFlow aliases suitably aligned arrays

    def feed(self, array: Array) -> Tensor:
        return tf.constant(array)

    def to_numpy(self, x: Tensor) -> Array:
        x = tf.convert_to_tensor(x)
        # A bfloat16 scalar's `__array__` gives no array.
        return np.asarray(x.numpy() if x.dtype is tf.bfloat16 else x)

    def accept(self, x: Any) -> Tensor:
        return tf.convert_to_tensor(x) if isinstance(x, tf.IndexedSlices) else super().accept(x)

    def number(self, value: Any, dtype: str) -> Tensor:
        return tf.constant(np.asarray(value, dtypes.to_numpy(dtype)))

    def dtype(self, x: Tensor) -> str:
        return _NAMES.get(x.dtype) or str(x.dtype.name)

    def shape(self, x: Tensor) -> tuple[Any, ...]:
        static = tuple(x.shape)
        if None not in static:
            return static
        dynamic = tf.shape(x)
        return tuple(dynamic[i] if size is None else size for i, size in enumerate(static))

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return tf.cast(x, _NATIVE[dtype])

    def full(self, sizes: Sizes, value: Any, dtype: str) -> Tensor:
        return tf.fill(_ints(sizes), self.scalar(value, dtype))

    def arange(self, start: Any, stop: Any, step: Any, dtype: str) -> Tensor:
        wide = tf.float64 if dtype in dtypes.INEXACT else tf.int64
        if all(isinstance(bound, (int, float)) for bound in (start, stop, step)):
            return self.cast(tf.constant(np.arange(start, stop, step)), dtype)
        return self.cast(tf.range(*(tf.cast(b, wide) for b in (start, stop, step))), dtype)

    def negative(self, x: Tensor) -> Tensor:
        return tf.bitwise.invert(x) + 1 if x.dtype.is_unsigned else tf.negative(x)

    def sign(self, x: Tensor) -> Tensor:
        return tf.minimum(x, 1) if x.dtype.is_unsigned else tf.sign(x)

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        return tf.argmax(x, axis, tf.int32)

    def argmin(self, x: Tensor, axis: int) -> Tensor:
        return tf.argmin(x, axis, tf.int32)

    def broadcast_to(self, x: Tensor, sizes: Sizes) -> Tensor:
        if len(sizes) <= 5:  # the most that the kernel can do
            return tf.broadcast_to(x, _ints(sizes))
        x = self.reshape(x, (1,) * (len(sizes) - len(x.shape)) + self.shape(x))
        return self.reshape(tf.tile(x, tf.where(tf.shape(x) == 1, _ints(sizes), 1)), sizes)

    def reshape(self, x: Tensor, sizes: Sizes) -> Tensor:
        return tf.reshape(x, _ints(sizes))

    def pad(self, x: Tensor, widths: Sequence[Sizes], value: Any) -> Tensor:
        return tf.pad(x, _ints(widths), constant_values=self.scalar(value, self.dtype(x)))

    def index(self, x: Tensor, key: tuple[Any, ...]) -> Tensor:
        return tf.convert_to_tensor(x)[key]

    def take(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return tf.gather(x, indices, axis=axis)

    def take_along_axis(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        last = len(x.shape) - 1
        if axis == last:
            return tf.gather(x, indices, axis=last, batch_dims=last)
        swap = [{axis: last, last: axis}.get(i, i) for i in range(last + 1)]
        picked = self.take_along_axis(tf.transpose(x, swap), tf.transpose(indices, swap), last)
        return tf.transpose(picked, swap)

    def conv(
        self, x: Tensor, kernel: Tensor, strides: Axes, padding: str, dilation: Axes
    ) -> Tensor:
        def plain(x: Tensor, kernel: Tensor) -> Tensor:
            return tf.nn.convolution(x, kernel, strides, padding.upper(), _layout(x), dilation)

        groups = x.shape[-1] // kernel.shape[-2]
        if groups == 1:
            return plain(x, kernel)
        # The CPU kernels have no gradient for groups.
        return tf.concat(
            list(map(plain, tf.split(x, groups, -1), tf.split(kernel, groups, -1))), -1
        )

    def max_pool(self, x: Tensor, window: Axes, strides: Axes, padding: str) -> Tensor:
        pool = gaps.in_float32(tf.nn.max_pool) if len(window) == 3 else tf.nn.max_pool
        return pool(x, window, strides, padding.upper(), _layout(x))

    def average_pool(self, x: Tensor, window: Axes, strides: Axes, padding: str) -> Tensor:
        return tf.nn.avg_pool(x, window, strides, padding.upper(), _layout(x))

    def uniform(self, seed: Tensor, sizes: Sizes, dtype: str) -> Tensor:
        return tf.random.stateless_uniform(_ints(sizes), seed, dtype=_NATIVE[dtype])

    def normal(self, seed: Tensor, sizes: Sizes, dtype: str) -> Tensor:
        return tf.random.stateless_normal(_ints(sizes), seed, dtype=_NATIVE[dtype])

    def seed_native_generator(self, seed: int) -> None:
        tf.random.set_seed(seed)

    def store(self, value: Tensor, trainable: bool, husk: Tensor | None = None) -> Tensor:
        if husk is None:
            husk = tf.Variable(value, trainable=False)
        else:
            tf.raw_ops.AssignVariableOp(resource=husk.handle, value=value)
        self.set_trainable(husk, trainable)
        return husk

    def assign(self, storage: Tensor, value: Tensor) -> Tensor:
        storage.assign(value, read_value=False)
        return storage

    def adam_in_place(
        self, storage: list[Tensors], grads: Tensors, rate: Tensor, done: Tensor, *numbers: float
    ) -> bool:
        if any(weight.dtype != tf.float32 for weight in storage[0]):
            return False
        step = tf.cast(done + 1, tf.float32)
        beta_1, beta_2, epsilon = (tf.constant(number, tf.float32) for number in numbers)
        shared = {"beta1": beta_1, "beta1_power": beta_1**step, "lr": tf.identity(rate)}
        shared |= {"beta2": beta_2, "beta2_power": beta_2**step, "epsilon": epsilon}
        for weight, mean, square, grad in zip(*storage, grads, strict=True):
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle, m=mean.handle, v=square.handle, grad=grad, **shared
            )
        return True

    def release(self, storage: Tensor, empty: bool) -> Tensor:
        if empty:
            tf.raw_ops.AssignVariableOp(resource=storage.handle, value=tf.zeros(0, storage.dtype))
        return storage

    def set_trainable(self, storage: Tensor, trainable: bool) -> None:
        storage._trainable = trainable and storage.dtype.is_floating  # it has no setter

    def register_variable_class(self, cls: type) -> None:
        integration.teach_tapes(cls, self)

    def tracing(self) -> bool:
        return not tf.executing_eagerly()

    def outside_trace(self) -> contextlib.AbstractContextManager[Any]:
        return tf.init_scope()  # type: ignore[no-any-return]

    def needs_values(self, error: Exception) -> bool:
        refused = isinstance(error, tf.errors.OperatorNotAllowedInGraphError)
        return refused or "symbolic" in str(error).lower()

    def evaluate_shapes(self, fn: Callable[[Tensors], Tensors], specs: list[Spec]) -> list[Spec]:
        traced = tf.function(fn, autograph=False).get_concrete_function(
            [tf.TensorSpec(shape, _NATIVE[dtype]) for shape, dtype in specs]
        )
        return [(tuple(y.shape), self.dtype(y)) for y in traced.structured_outputs]

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors, nested: bool
    ) -> tuple[Tensors, Tensors]:
        xs = [tf.identity(x) for x in primals]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(xs)
            outputs = [tf.convert_to_tensor(y) for y in fn(xs)]
        grads = tape.gradient(outputs[0], xs, unconnected_gradients="zero")
        return outputs, [tf.convert_to_tensor(grad) for grad in grads]

    def compiles_steps(self, jit_compile: bool | str) -> bool:
        return True  # `jit_compile` only decides on XLA

    def compile(
        self,
        step: Step,
        state: Tensors,
        inputs: Tensors,
        free_axes: list[Axes],
        optimize: bool | str,
        donate: bool,
    ) -> Program:
        xla = self._has_gpu if optimize == "auto" else bool(optimize)
        return TensorFlowProgram(step, inputs, free_axes, xla)

    def stages_loops(self) -> bool:
        return self.tracing()

    def cond(self, pred: Tensor, yes: Callable[[], Tensors], no: Callable[[], Tensors]) -> Tensors:
        # `tf.cond` unwraps lists of one, and wants a result; a constant at the end settles both.
        def padded(branch: Callable[[], Tensors]) -> Callable[[], Tensors]:
            return lambda: [*map(tf.convert_to_tensor, branch()), tf.constant(0), tf.constant(0)]

        return list(tf.cond(pred, padded(yes), padded(no))[:-2])

    def scan(
        self, body: ScanBody, carry: Tensors, xs: Tensors, length: Any, reverse: bool, unroll: int
    ) -> tuple[Tensors, Tensors]:
        if not self.tracing() or (isinstance(length, int) and unroll >= length > 0):
            return super().scan(body, carry, xs, length, reverse, unroll)
        return loops.scan(body, carry, xs, length, reverse)

    def while_loop(
        self, test: Callable[[Tensors], Tensor], body: Callable[[Tensors], Tensors], carry: Tensors
    ) -> Tensors:
        if not self.tracing():
            return super().while_loop(test, body, carry)
        start = [tf.convert_to_tensor(x) for x in carry]
        return list(tf.while_loop(test, lambda xs: [loops.like(body(xs), start)], [start])[0])
