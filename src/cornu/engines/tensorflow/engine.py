"""Primitives on TensorFlow tensors, whose sizes may be unknown inside a graph."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from cornu.common import dtypes
from cornu.common.state import local
from cornu.common.types import Sizes, Tensor
from cornu.engines.base import (
    Array,
    Axes,
    Backward,
    Engine,
    Program,
    Recipe,
    ScanBody,
    Spec,
    Step,
    Tensors,
)
from cornu.engines.base.distributed import DistributedContext
from cornu.engines.dtype_fallbacks import add_dtype_fallbacks
from cornu.engines.memory import ALIGNMENT
from cornu.engines.tensorflow import (
    _compat,
    checkpoints,
    control_flow,
    distributed,
    kernels,
    linalg,
    nonfinite,
    pipelines,
    raw_ops,
    sorting,
    sparse,
    variables,
    workarounds,
)
from cornu.engines.tensorflow.compiler import TensorFlowProgram

_NATIVE = {name: tf.as_dtype(name) for name in dtypes.ALL}
_NAMES = {native: name for name, native in _NATIVE.items()}


def _ints(sizes: Sizes) -> Tensor:
    return tf.convert_to_tensor(list(sizes), tf.int32)


class TensorFlowEngine(Engine):
    """Runs on TensorFlow's default device."""

    name = "tensorflow"
    packages = ("tensorflow",)
    threads_state = reads_storage = False
    can_call_host = frees_axes = has_handles = has_ragged = updates_in_place = True
    free_axes_round_otherwise = True
    tensor_class = (tf.Tensor, tf.Variable, tf.IndexedSlices, tf.SparseTensor, tf.RaggedTensor)

    def __init__(self) -> None:
        super().__init__()
        self.use_dtypes(_NATIVE)
        self.adopt(
            tf.math,
            "abs ceil cos cosh cumsum equal erf erfc erfinv expm1 floor imag less less_equal "
            "lgamma log1p logical_and logical_not logical_or not_equal real round rsqrt sin "
            "sinh tan",
            **{f"arc{name}": f"a{name}" for name in "cos cosh sin sinh tan tan2 tanh".split()},
            gammainc="igamma",
            i0="bessel_i0",
            floor_divide="floordiv",
            isinf="is_inf",
            isnan="is_nan",
            mod="floormod",
            power="pow",
        )
        self.adopt(tf.bitwise, "bitwise_and bitwise_or bitwise_xor")
        self.adopt(tf.linalg, "cholesky det eigh slogdet solve")
        self.adopt(tf.signal, "fft ifft rfft")
        self.adopt(linalg, "eig irfft lu qr singular_values solve_triangular svd")
        self.adopt(sorting, "argsort nonzero searchsorted segment")
        self.adopt(workarounds, "bitcast cumprod einsum left_shift right_shift")
        self.adopt(nonfinite, "argmax argmin max_pool")
        self.adopt(
            tf,
            "complex stop_gradient unstack",
            copy="identity",
            flip="reverse",
        )
        vars(self).update(raw_ops.PRIMITIVES)
        self.maximum, self.minimum = map(workarounds.splitting_ties, (self.maximum, self.minimum))
        add_dtype_fallbacks(self, _NATIVE, workarounds.DTYPE_FALLBACKS)
        self.fused, self.sparse = kernels.KERNELS, sparse
        self._has_gpu = bool(tf.config.list_physical_devices("GPU"))
        _compat.exclude_from_autograph()
        _compat.register_container_wrappers()
        checkpoints.register()

    def from_numpy(self, array: Array) -> Tensor:
        return self.feed(np.array(array))  # TensorFlow aliases suitably aligned arrays

    def feed(self, array: Array) -> Tensor:
        return tf.constant(array)

    def take_over(self, array: Array) -> Tensor:
        if array.ctypes.data % ALIGNMENT or array.dtype.kind != "f" or array.nbytes < 1 << 20:
            return self.feed(array)
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())

    def from_pool(self, shape: Sizes, dtype: str) -> tuple[Tensor, Array] | None:
        # Only oneDNN brings its own allocator. A scalar has no view.
        if self._has_gpu or not shape or not _compat.uses_onednn():
            return None
        x = self.full(shape, 0, dtype)
        return x, _compat.numpy_view(x)

    def is_accelerated(self) -> bool:
        return self._has_gpu

    def is_on_host(self, x: Tensor) -> bool:
        return not isinstance(x, tf.Tensor) or "CPU" in x.device

    @contextlib.contextmanager
    def summaries(self, folder: str, every: int) -> Iterator[Callable[[int], Any]]:
        """Have `tf.summary` write to a folder, every so many steps. Give what sets the step."""
        writer, step = tf.summary.create_file_writer(folder), tf.Variable(0, dtype=tf.int64)
        with writer.as_default(step), tf.summary.record_if(lambda: step % every == 0):
            yield step.assign
        writer.close()

    def profiling(self, folder: str) -> contextlib.AbstractContextManager[Any]:
        return tf.profiler.experimental.Profile(folder)  # type: ignore[no-any-return]

    def naming_ops(self, name: str) -> contextlib.AbstractContextManager[Any] | None:
        if tf.executing_eagerly():
            return None
        return tf.name_scope(re.sub(r"^[^A-Za-z0-9]+|[^\w.-]", "x", name, flags=re.ASCII))  # type: ignore[no-any-return]

    def wait(self, xs: Tensors) -> None:
        tf.test.experimental.sync_devices()

    def to_numpy(self, x: Tensor) -> Array:
        x = self.padded(x) if self.is_ragged(x) else tf.convert_to_tensor(self.accept(x))
        # A bfloat16 scalar's `__array__` gives no array.
        return np.asarray(x.numpy() if x.dtype is tf.bfloat16 else x)

    def accept(self, x: Any) -> Tensor:
        if isinstance(x, tf.IndexedSlices):
            return tf.convert_to_tensor(x)
        if self.is_sparse(x):
            return sparse.dense(x)
        return x if self.is_ragged(x) else super().accept(x)

    def is_sparse(self, x: Any) -> bool:
        return isinstance(x, tf.SparseTensor)

    def is_ragged(self, x: Any) -> bool:
        return isinstance(x, tf.RaggedTensor)

    def padded(self, x: Any) -> Tensor:
        return x.to_tensor()

    def unpadded(self, x: Tensor) -> Any:
        rank = len(x.shape)
        return tf.RaggedTensor.from_tensor(x, padding=0, ragged_rank=rank - 1) if rank > 1 else x

    call_host, in_dataset = staticmethod(pipelines.call_host), staticmethod(_compat.in_dataset)
    as_dataset = staticmethod(pipelines.as_dataset)

    def take_apart(self, x: Any) -> tuple[Tensors, Recipe] | None:
        return sparse.take_apart(x) if self.is_sparse(x) or self.is_ragged(x) else None

    def on_device(self, kind: str, number: int) -> contextlib.AbstractContextManager[Any] | None:
        devices = tf.config.list_logical_devices(kind.upper())
        return tf.device(devices[number].name) if number < len(devices) else None

    def as_size(self, x: Tensor) -> Any:
        known = tf.get_static_value(x)
        return tf.cast(x, tf.int32) if known is None else int(known)

    def sum_over_replicas(self, x: Tensor) -> Tensor:
        replica = tf.distribute.get_replica_context()
        return x if replica is None else replica.all_reduce("sum", x)

    def number(self, value: Any, dtype: str) -> Tensor:
        return tf.constant(np.asarray(value, dtypes.to_numpy(dtype)))

    def dtype(self, x: Tensor) -> str:
        return _NAMES.get(x.dtype) or str(x.dtype.name)

    def shape(self, x: Tensor) -> tuple[Any, ...]:
        static = tuple(x.shape)
        if None not in static:
            return static
        if self.is_ragged(x):
            return (tf.cast(x.nrows(), tf.int32) if static[0] is None else static[0], *static[1:])
        dynamic = tf.shape(x, tf.int32)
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
        return tf.bitwise.invert(x) + 1 if x.dtype.is_unsigned else raw_ops.negative(x)

    def sign(self, x: Tensor) -> Tensor:
        return tf.minimum(x, 1) if x.dtype.is_unsigned else tf.sign(x)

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
        x = x if self.is_ragged(x) else tf.convert_to_tensor(x)
        if not (self.tracing() and any(part is None for part in key)):
            return x[key]
        # LiteRT's slicing makes no new axes for booleans, nor beyond five axes.
        rest = tuple(part for part in key if part is not None)
        kept = [part for part in key if part is None or isinstance(part, slice)]
        is_whole = all(isinstance(p, slice) and p.start is p.stop is p.step is None for p in rest)
        x = x if is_whole else x[rest]
        return functools.reduce(tf.expand_dims, [at for at, p in enumerate(kept) if p is None], x)

    def split(self, x: Tensor, count: int, axis: int) -> Tensors:
        return list(tf.split(x, count, axis))  # its gradient is one join, not a sum of paddings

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
            return tf.nn.convolution(
                x, kernel, strides, padding.upper(), workarounds.layout(x), dilation
            )

        if max(strides) > 1 and max(dilation) > 1:  # the kernels have one or the other
            return self.conv(
                x, workarounds.dilated(kernel, dilation), strides, padding, (1,) * len(strides)
            )
        groups = x.shape[-1] // kernel.shape[-2]
        if groups == 1:
            return plain(x, kernel)
        if kernel.shape[-2] == 1 and len(strides) < 3 and len(set(strides)) == 1:
            return workarounds.depthwise(x, kernel, strides[0], padding.upper(), dilation)
        # The CPU kernels have no gradient for groups.
        return tf.concat(
            list(map(plain, tf.split(x, groups, -1), tf.split(kernel, groups, -1))), -1
        )

    def average_pool(self, x: Tensor, window: Axes, strides: Axes, padding: str) -> Tensor:
        return tf.nn.avg_pool(x, window, strides, padding.upper(), workarounds.layout(x))

    def uniform(self, seed: Tensor, sizes: Sizes, dtype: str) -> Tensor:
        return tf.random.stateless_uniform(_ints(sizes), seed, dtype=_NATIVE[dtype])

    def normal(self, seed: Tensor, sizes: Sizes, dtype: str) -> Tensor:
        return tf.random.stateless_normal(_ints(sizes), seed, dtype=_NATIVE[dtype])

    def gamma(self, seed: Tensor, alpha: Tensor) -> Tensor:
        return tf.random.stateless_gamma(tf.shape(alpha), seed, alpha, dtype=alpha.dtype)

    def binomial(self, seed: Tensor, counts: Tensor, probabilities: Tensor) -> Tensor:
        return tf.random.stateless_binomial(
            tf.shape(counts), seed, counts, probabilities, probabilities.dtype
        )

    def seed_native_generator(self, seed: int) -> None:
        tf.random.set_seed(seed)

    join = staticmethod(distributed.join)

    @classmethod
    def is_launched(cls) -> bool:
        return "TF_CONFIG" in os.environ and not distributed.has_joined()

    def devices(self, kind: str | None) -> list[str]:
        return distributed.devices(kind)

    def ambient_context(self) -> DistributedContext | None:
        return distributed.ambient(self)

    def distributed_context(
        self, devices: Array, axis_names: Sequence[str], batch_axes: tuple[str, ...]
    ) -> DistributedContext:
        return distributed.context_of(self, devices)

    def store(self, value: Tensor, trainable: bool, released: Any = None) -> Tensor:
        # TensorFlow keeps an int32 variable on the host, where XLA on a GPU cannot reach it.
        widens = self._has_gpu and value.dtype == tf.int32
        storage = variables.make_storage(tf.cast(value, tf.int64) if widens else value, released)
        self.set_trainable(storage, trainable)
        return storage

    release, read = staticmethod(variables.release), staticmethod(variables.read)
    is_taping = staticmethod(variables.is_taping)

    def assign(self, storage: Tensor, value: Tensor) -> Tensor:
        if (
            target := storage if local.replica is None else distributed.local_copy(storage)
        ) is not None:
            is_same = value.dtype is target.dtype
            target.assign(value if is_same else tf.cast(value, target.dtype), read_value=False)
        return storage

    updates_rows = True

    def update_rows(self, table: Tensor, ids: Tensor, rows: Tensor, in_place: bool) -> Tensor:
        if not in_place:
            return tf.tensor_scatter_nd_update(table, ids[:, None], rows)
        tf.raw_ops.ResourceScatterUpdate(resource=table.handle, indices=ids, updates=rows)
        return table

    def adam_in_place(
        self,
        storage: list[Tensors],
        grads: Tensors,
        learning_rate: Tensor,
        iterations: Tensor,
        *numbers: float,
    ) -> bool:
        if any(weight.dtype != tf.float32 for weight in storage[0]):
            return False
        step = tf.cast(iterations + 1, tf.float32)
        beta_1, beta_2, epsilon = (tf.constant(number, tf.float32) for number in numbers)
        shared = {"beta1": beta_1, "beta1_power": beta_1**step, "lr": tf.identity(learning_rate)}
        shared |= {"beta2": beta_2, "beta2_power": beta_2**step, "epsilon": epsilon}
        for weight, mean, square, grad in zip(*storage, grads, strict=True):
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle, m=mean.handle, v=square.handle, grad=grad, **shared
            )
        return True

    set_trainable = staticmethod(_compat.set_trainable)

    def register_variable_class(self, cls: type) -> None:
        _compat.act_as_variable(cls, lambda variable: variable._hand_out(self))

    def version(self, x: Tensor) -> object:
        return None if isinstance(x, tf.Variable) else 0

    def tracing(self) -> bool:
        return not tf.executing_eagerly()

    def outside_trace(self) -> contextlib.AbstractContextManager[Any]:
        return tf.init_scope()  # type: ignore[no-any-return]

    def trace_of(self, x: Tensor = None) -> object:
        return tf.compat.v1.get_default_graph()

    def asserting(self, x: Tensor, stray: Tensor, label: str) -> Tensor | None:
        if _compat.is_in_xla(tf.compat.v1.get_default_graph()):
            return None  # XLA drops assertions
        with tf.control_dependencies(
            [tf.raw_ops.Assert(condition=stray == 0, data=[label, stray])]
        ):
            return tf.identity(x)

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

    def with_gradient(self, ys: Tensors, xs: Tensors, backward: Backward) -> Tensors:
        def attach(*tensors: Tensor) -> tuple[Tensors, Callable[..., Tensors]]:
            def vjp(*upstream: Tensor) -> Tensors:
                dense = [tf.convert_to_tensor(y) for y in upstream]
                return [*dense, *backward(list(tensors[len(ys) :]), dense)]

            return [tf.identity(y) for y in tensors[: len(ys)]], vjp

        return list(tf.custom_gradient(attach)(*map(tf.convert_to_tensor, (*ys, *xs))))

    def remat(self, fn: Callable[[Tensors], Tensors], xs: Tensors) -> None:
        return None  # `tf.recompute_grad` loses the gradients of tensors that `fn` closes over

    def wants_gradient(self, x: Tensor) -> bool:
        return self.is_taping()

    def once_computed(self, xs: Tensors) -> contextlib.AbstractContextManager[Any]:
        # A graph makes each write as soon as it can, and stops wherever it is when an op fails.
        if not self.tracing():
            return contextlib.nullcontext()
        return tf.control_dependencies([tf.group([x for x in xs if isinstance(x, tf.Tensor)])])  # type: ignore[no-any-return]

    def after(self, xs: Tensors, others: Tensors) -> Tensors:
        if not self.tracing():
            return xs
        with tf.control_dependencies(others):  # the graph's optimiser would split an `identity_n`
            return list(map(tf.identity, xs))

    def vmap(self, fn: Callable[[Tensors], Tensors], xs: Tensors) -> Tensors:
        traced = tf.autograph.experimental.do_not_convert(lambda xs: fn(list(xs)))
        return list(tf.vectorized_map(traced, xs, warn=False))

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
        # XLA has no deterministic form of some ops, such as the gradient of max pooling.
        suits_xla = self._has_gpu and not _compat.is_deterministic()
        xla = suits_xla if optimize == "auto" else bool(optimize)
        return TensorFlowProgram(step, state, inputs, free_axes, xla)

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
        return control_flow.scan(body, carry, xs, length, reverse)

    def while_loop(
        self, test: Callable[[Tensors], Tensor], body: Callable[[Tensors], Tensors], carry: Tensors
    ) -> Tensors:
        if not self.tracing():
            return super().while_loop(test, body, carry)
        start = [tf.convert_to_tensor(x) for x in carry]
        return list(
            tf.while_loop(test, lambda xs: [control_flow.like(body(xs), start)], [start])[0]
        )
