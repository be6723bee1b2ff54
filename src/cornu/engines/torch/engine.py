"""Primitives on torch tensors."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from cornu.common import dtypes
from cornu.common.garbage import collecting_rarely
from cornu.common.state import frame_path
from cornu.common.types import Sizes, Tensor
from cornu.engines.base import Array, Axes, Engine, Fetch, Program, ScanBody, Spec, Step, Tensors
from cornu.engines.base.compiler import UntraceableLoopError
from cornu.engines.base.distributed import Cluster, DistributedContext
from cornu.engines.dtype_fallbacks import add_dtype_fallbacks
from cornu.engines.memory import aligned_copy
from cornu.engines.torch import (
    _compat,
    adam,
    convolution,
    cpu_kernels,
    inference_kernels,
    integer_matmul,
    kernels,
    parameters,
    random,
    transfer,
    transforms,
    watching,
)
from cornu.engines.torch.modes import tracing
from cornu.engines.torch.random import sample, sample_given

_NATIVE = {name: getattr(torch, name) for name in dtypes.ALL}
_NAMES = {native: name for name, native in _NATIVE.items()}
_COUNTING = np.arange(2, dtype=np.int32)
_DTYPE_FALLBACKS = {
    ("uint16 uint32 uint64", "int64"): "add argmax argmin cumprod cumsum einsum flip floor_divide "
    "left_shift less less_equal matmul max maximum min minimum mod negative power prod right_shift "
    "searchsorted segment sign subtract sum take take_along_axis where",
    ("bool", "int32"): "einsum matmul searchsorted",
}


def _has_joined() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


class _CurrentDevice(threading.local):
    def __init__(self, device: Any) -> None:  # runs again in each thread
        self.device, self.is_host = device, device.type == "cpu"

    @contextlib.contextmanager
    def moved(self, device: Any) -> Iterator[None]:
        before = self.device, self.is_host
        self.device, self.is_host = device, device.type == "cpu"
        try:
            yield
        finally:
            self.device, self.is_host = before


class TorchEngine(Engine):
    """Runs on a CUDA device if there is one, or on the one named by `CORNU_TORCH_DEVICE`."""

    name = "torch"
    packages = ("torch",)
    frees_axes = has_handles = replays = skips_steps = updates_in_place = True
    tensor_class = torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        best = "cuda" if torch.cuda.is_available() else "cpu"
        self._place = _CurrentDevice(torch.device(os.environ.get("CORNU_TORCH_DEVICE", best)))
        self.needs_fetching = best != "cpu" or not self._place.is_host
        self.types = {torch.Tensor, torch.nn.Parameter, _compat.FakeTensor}
        self.use_dtypes(_NATIVE)
        self.scalars.update({torch.SymInt: "int", torch.SymFloat: "float"})
        self.adopt(
            torch,
            "abs add bitwise_and bitwise_xor broadcast_to ceil cos einsum erf erfinv exp expm1 "
            "flip floor isinf isnan log log1p logical_and logical_not logical_or "
            "matmul maximum minimum reshape rsqrt sigmoid sin sqrt stack tanh where arccos "
            "arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_or complex cosh erfc i0 imag "
            "lgamma real round sinh tan",
            concatenate="cat",
            copy="clone",
            divide="div",
            equal="eq",
            gammainc="igamma",
            left_shift="bitwise_left_shift",
            less="lt",
            less_equal="le",
            mod="remainder",
            multiply="mul",
            negative="neg",
            not_equal="ne",
            power="pow",
            right_shift="bitwise_right_shift",
            stop_gradient="detach",
            subtract="sub",
            transpose="permute",
        )
        self.adopt(convolution, "average_pool conv max_pool")
        self.adopt(torch.linalg, "cholesky det eig eigh slogdet svd", singular_values="svdvals")
        self.adopt(torch.fft, "fft ifft irfft rfft")
        self.adopt(adam, "adam_in_place adam_in_trace multiply_in_place")
        self.adopt(transforms, "cond remat vmap with_gradient")
        self.adopt(torch, "all any mean", max="amax", min="amin")
        if self.needs_fetching:
            self.adopt(integer_matmul, "einsum matmul")
        add_dtype_fallbacks(self, _NATIVE, _DTYPE_FALLBACKS)
        self.fused = kernels.KERNELS | inference_kernels.KERNELS | cpu_kernels.KERNELS

    @property
    def device(self) -> Any:
        """Where this thread's new tensors go."""
        return self._place.device

    def on_device(self, kind: str, number: int) -> contextlib.AbstractContextManager[Any] | None:
        counts = {"cpu": 1, "gpu": torch.cuda.device_count()}
        if number >= counts.get(kind, 0):
            return None
        return self._place.moved(torch.device("cpu" if kind == "cpu" else f"cuda:{number}"))

    def from_numpy(self, array: Array) -> Tensor:
        x = self._view(np.array(array, order="C") if tracing() else aligned_copy(array))
        return x if self._place.is_host else x.to(self.device, non_blocking=x.nbytes < 1 << 16)

    def feed(self, array: Array) -> Tensor:
        x = self._view(array)
        return x if self._place.is_host else transfer.upload(x, self.device)

    def take_over(self, array: Array) -> Tensor:
        return self._view(array).to(self.device)

    def _view(self, array: Array) -> Tensor:
        # NumPy calls an array contiguous whatever the stride of an axis of size 1; torch does not.
        has_odd_stride = min(array.shape, default=2) < 2 and any(
            stride < 0 or stride % array.itemsize for stride in array.strides
        )
        if has_odd_stride or not (array.flags.writeable and array.flags.c_contiguous):
            array = np.array(array, order="C")
        if array.dtype.kind == "V":  # bfloat16
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        # torch knows only one of NumPy's two types for uint64.
        return torch.from_numpy(array.view(np.uint64) if array.dtype.char == "Q" else array)

    def is_accelerated(self) -> bool:
        return not self._place.is_host

    def is_on_host(self, x: Tensor) -> bool:
        return bool(x.is_cpu)

    def start_download(self, x: Tensor) -> Callable[[], Array]:
        if not x.is_cuda:
            return super().start_download(x)
        copy, arrived = (
            x.to("cpu", non_blocking=True),
            torch.cuda.current_stream(x.device).record_event(),
        )

        def read() -> Array:
            arrived.synchronize()
            return np.asarray(self.to_numpy(copy))

        return read

    def fetch(self, x: Tensor) -> Tensor:
        if x.is_cpu is self._place.is_host:
            return x
        return transfer.upload(x, self.device) if x.is_cpu else x.to(self.device)

    version = staticmethod(_compat.tensor_version)

    def check_indices(self, indices: Tensor, size: Any) -> None:
        # A GPU kernel would assert, after which the process cannot use the GPU again.
        if not indices.is_cpu and self.has_value(indices) and indices.numel():
            low, high = torch.stack(torch.aminmax(indices)).tolist()
            if low < -size or high >= size:
                raise IndexError("index out of range")

    def profiling(self, folder: str) -> contextlib.AbstractContextManager[Any]:
        write = torch.profiler.tensorboard_trace_handler(folder)
        return torch.profiler.profile(on_trace_ready=write)  # type: ignore[no-any-return]

    def naming_ops(self, name: str) -> contextlib.AbstractContextManager[Any] | None:
        if not _compat.is_profiling() or tracing():
            return None
        return torch.profiler.record_function(frame_path())  # type: ignore[no-any-return]

    def wait(self, xs: Tensors) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def to_numpy(self, x: Tensor) -> Any:
        if hasattr(x, "full_tensor"):  # it is sharded over processes
            x = x.detach().full_tensor()
        if x.dtype is torch.bfloat16:
            return self.to_numpy(x.detach().view(torch.int16)).view(dtypes.to_numpy("bfloat16"))
        return (x if x.layout is torch.strided else x.to_dense()).numpy(force=True)

    def stored_entries(self, x: Tensor) -> tuple[Array, Array] | None:
        if x.layout is torch.strided or x.dense_dim():
            return None
        x = x.detach().to_sparse_coo().coalesce()
        return self.to_numpy(x.indices().t()), self.to_numpy(x.values())

    def number(self, value: Any, dtype: str) -> Tensor:
        if dtype == "uint64":  # `scalar_tensor` stops at 2^63
            return self.full((), value, dtype)
        return torch.scalar_tensor(value, dtype=_NATIVE[dtype], device=self.device)

    def dtype(self, x: Tensor) -> str:
        return _NAMES[x.dtype]

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x.to(_NATIVE[dtype])

    def full(self, sizes: Sizes, value: Any, dtype: str) -> Tensor:
        return torch.full(sizes, value, dtype=_NATIVE[dtype], device=self.device)

    def arange(self, start: Any, stop: Any, step: Any, dtype: str) -> Tensor:
        if (stop - start) * step < 0:
            stop = start
        if _NATIVE[dtype] in inference_kernels.UNSIGNED:
            return self.cast(self.arange(start, stop, step, "int64"), dtype)
        return torch.arange(start, stop, step, dtype=_NATIVE[dtype], device=self.device)

    def floor_divide(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.div(a, b, rounding_mode="floor")  # `torch.floor_divide` has no gradient

    def sign(self, x: Tensor) -> Tensor:
        return torch.sgn(x) if x.is_complex() else torch.where(x != x, x, torch.sign(x))

    def sum(self, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
        y = torch.sum(x, axes, keepdims)
        return y if y.dtype is x.dtype else y.to(x.dtype)

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        return torch.argmax(x, axis).int()

    def argmin(self, x: Tensor, axis: int) -> Tensor:
        return torch.argmin(x, axis).int()

    def cumsum(self, x: Tensor, axis: int) -> Tensor:
        return torch.cumsum(x, axis, dtype=x.dtype)

    def cumprod(self, x: Tensor, axis: int) -> Tensor:
        return torch.cumprod(x, axis, dtype=x.dtype)

    def prod(self, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
        for axis in sorted(axes, reverse=True):
            x = torch.prod(x, axis, keepdims, dtype=x.dtype)
        return x

    def bitcast(self, x: Tensor, dtype: str) -> Tensor:
        return x.detach().clone(memory_format=torch.contiguous_format).view(_NATIVE[dtype])

    def segment(self, values: Tensor, ids: Tensor, count: int, how: str, in_order: bool) -> Tensor:
        sizes = (count, *values.shape[1:])
        if how == "sum":
            return values.new_zeros(sizes).index_add(0, ids, values)
        start = 1 if how == "prod" else dtypes.extreme(self.dtype(values), how == "min")
        index = ids.long().view(-1, *[1] * (values.ndim - 1)).expand_as(values)
        how = how if how == "prod" else f"a{how}"
        return values.new_full(sizes, start).scatter_reduce(0, index, values, how)

    def argsort(self, x: Tensor) -> Tensor:
        return torch.argsort(x, stable=True).int()

    def nonzero(self, x: Tensor) -> Tensor:
        return torch.nonzero(x)[:, 0].int()

    def searchsorted(self, ordered: Tensor, values: Tensor, right: bool) -> Tensor:
        pair = ordered.contiguous(), values.contiguous()
        if not ordered.is_floating_point():
            return torch.searchsorted(*pair, right=right, out_int32=True)
        # A NaN in the sequence would lead the search astray.
        numbers = torch.sum(ordered == ordered, dtype=torch.int32)
        clean = torch.nan_to_num(pair[0], torch.inf, torch.inf, -torch.inf)
        found = torch.searchsorted(clean, pair[1], right=right, out_int32=True)
        return torch.where(
            values != values, len(ordered) if right else numbers, found.minimum(numbers)
        )

    def lu(self, x: Tensor) -> Sequence[Tensor]:
        factors, pivots, _ = torch.linalg.lu_factor_ex(x)
        return factors, pivots - 1

    def qr(self, x: Tensor, complete: bool) -> Sequence[Tensor]:
        return tuple(torch.linalg.qr(x, "complete" if complete else "reduced"))

    def solve(self, a: Tensor, b: Tensor) -> Tensor:
        # With the extra axis, torch cannot mistake `b` for a batch of vectors.
        return torch.linalg.solve(a[None], b[None])[0]

    def solve_triangular(self, a: Tensor, b: Tensor, lower: bool) -> Tensor:
        return torch.linalg.solve_triangular(a, b, upper=not lower)

    def pad(self, x: Tensor, widths: Sequence[Sizes], value: Any) -> Tensor:
        return functional.pad(x, [width for pair in widths[::-1] for width in pair], value=value)

    def take(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        if axis == 0 and x.ndim == 2:
            return torch.embedding(x, indices)
        picked = torch.index_select(x, axis, indices.reshape(-1))
        return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))

    def take_along_axis(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return torch.gather(x, axis, indices.long())

    def unstack(self, x: Tensor) -> Tensors:
        return list(torch.unbind(x))

    def uniform(self, seed: Tensor, sizes: Sizes, dtype: str) -> Tensor:
        return sample(seed, list(sizes), _NATIVE[dtype], False)

    def normal(self, seed: Tensor, sizes: Sizes, dtype: str) -> Tensor:
        return sample(seed, list(sizes), _NATIVE[dtype], True)

    def gamma(self, seed: Tensor, alpha: Tensor) -> Tensor:
        return sample_given(seed, alpha, None)

    def binomial(self, seed: Tensor, counts: Tensor, probabilities: Tensor) -> Tensor:
        return sample_given(seed, counts, probabilities)

    def map_seed(self, fn: Callable[[Any, Any], Any], seed: Tensor) -> Tensor:
        if not self.has_value(seed) or _compat.functorch_level():
            return super().map_seed(fn, seed)
        pair = fn(np.array(random.read_seed(seed), np.int32), _COUNTING)
        return random.note_seed(self.from_numpy(pair), pair.tolist())

    def seed_native_generator(self, seed: int) -> None:
        torch.manual_seed(seed)

    def native_generator_state(self) -> list[Array]:
        on_gpu = [torch.cuda.get_rng_state(self.device)] if self.device.type == "cuda" else []
        return [state.numpy() for state in (torch.get_rng_state(), *on_gpu)]

    def restore_native_generator(self, state: list[Array]) -> None:
        torch.set_rng_state(torch.from_numpy(state[0]))
        if state[1:] and self.device.type == "cuda":
            torch.cuda.set_rng_state(torch.from_numpy(state[1]), self.device)

    @classmethod
    def join(cls, cluster: Cluster) -> None:
        from cornu.engines.torch import distributed

        distributed.join(cluster)

    @classmethod
    def is_launched(cls) -> bool:
        return {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys() and not _has_joined()

    def devices(self, kind: str | None) -> list[str]:
        own = "cpu" if self._place.is_host else "gpu"
        count = torch.distributed.get_world_size() if _has_joined() else 1
        return [f"{kind or own}:{rank}" for rank in range(count) if kind in (None, own, "cpu")]

    def distributed_context(
        self, devices: Array, axis_names: Sequence[str], batch_axes: tuple[str, ...]
    ) -> DistributedContext | None:
        if not _has_joined():
            return None
        from cornu.engines.torch.distributed import TorchDistributedContext

        return TorchDistributedContext(self, devices, axis_names, batch_axes)

    def shard_reader(self, folder: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
        from cornu.engines.torch import checkpoint

        return checkpoint.reader(folder, self.to_numpy)

    def sum_over_replicas(self, x: Tensor) -> Tensor:
        if not _has_joined() or self.tracing():
            return x
        from cornu.engines.torch import collectives

        return collectives.all_reduce_with_grad(x)

    def store(self, value: Tensor, trainable: bool, released: Any = None) -> Tensor:
        storage = parameters.make_storage(value.detach().to(self.device), released)
        self.set_trainable(storage, trainable)
        return storage

    release, watch = staticmethod(parameters.release), staticmethod(watching.watch)

    def replicate(self, array: Array, trainable: bool, fetch: Fetch) -> Tensor:
        self.set_trainable(replica := self.from_numpy(array), trainable)
        parameters.forward_gradients(replica, fetch)
        return replica

    updates_rows = True

    def update_rows(self, table: Tensor, ids: Tensor, rows: Tensor, in_place: bool) -> Tensor:
        if in_place:
            return table.detach().index_copy_(0, ids.long(), rows)
        return table.index_copy(0, ids.long(), rows)

    def assign(self, storage: Tensor, value: Tensor) -> Tensor:
        target = storage.detach() if storage.requires_grad else storage
        target.copy_(value.detach() if value.requires_grad else value)
        if value.dtype is torch.int32:
            random.pass_seed(value, storage)
        return storage

    def set_trainable(self, storage: Tensor, trainable: bool) -> None:
        storage.requires_grad_(trainable and storage.is_floating_point())

    def as_subset(self, samples: Any, rows: list[int]) -> Any:
        return torch.utils.data.Subset(samples, rows)

    tracing = staticmethod(tracing)

    def traces_bytecode(self) -> bool:
        return bool(torch.compiler.is_dynamo_compiling())

    def scan(
        self, body: ScanBody, carry: Tensors, xs: Tensors, length: Any, reverse: bool, unroll: int
    ) -> tuple[Tensors, Tensors]:
        if isinstance(length, int) or not (xs and torch.compiler.is_exporting()):
            return super().scan(body, carry, xs, length, reverse, unroll)
        from cornu.engines.torch import export_scan

        return export_scan.scan(body, carry, xs, reverse)

    def while_loop(
        self, test: Callable[[Tensors], Tensor], body: Callable[[Tensors], Tensors], carry: Tensors
    ) -> Tensors:
        if not tracing() or self.traces_bytecode():
            return super().while_loop(test, body, carry)

        def holds(values: Tensors) -> bool:
            go = test(values)
            try:
                return bool(go)  # a trace knows what follows from constants, and unrolls the loop
            except RuntimeError as error:
                raise UntraceableLoopError("A trace on torch holds no `while_loop`.") from error

        return super().while_loop(holds, body, carry)

    def peek(self, x: Tensor) -> Any:
        return x.item() if x.is_cpu and self.has_value(x) else None

    def has_value(self, x: Tensor) -> bool:
        return not (tracing() or _compat.is_batched(x))

    def outside_trace(self) -> contextlib.AbstractContextManager[Any]:
        return _compat.disable_dispatch_modes()  # type: ignore[no-any-return]

    def trace_of(self, x: Tensor = None) -> object:
        return _compat.functorch_level()

    def needs_values(self, error: Exception) -> bool:
        return True  # the ways in which torch's tracing fails share no exception type

    def wants_gradient(self, x: Tensor) -> bool:
        return bool(x.requires_grad and torch.is_grad_enabled())

    def no_gradients(self) -> contextlib.AbstractContextManager[Any]:
        return torch.no_grad()  # type: ignore[no-any-return]

    def evaluate_shapes(self, fn: Callable[[Tensors], Tensors], specs: list[Spec]) -> list[Spec]:
        with torch.no_grad():
            with contextlib.suppress(Exception), _compat.FakeTensorMode(allow_non_fake_inputs=True):
                return super().evaluate_shapes(fn, specs)
            return super().evaluate_shapes(fn, specs)  # for code that reads values

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors, nested: bool
    ) -> tuple[Tensors, Tensors]:
        with torch.enable_grad():
            # Fresh nodes, so that only what `fn` itself does with them is differentiated.
            xs = [
                x.view_as(x) if nested and x.requires_grad else x.detach().requires_grad_()
                for x in primals
            ]
            outputs = fn(xs)
            if outputs[0].requires_grad and xs:
                grads = torch.autograd.grad(
                    outputs[0], xs, create_graph=nested, materialize_grads=True
                )
            else:
                grads = [torch.zeros_like(x) for x in xs]
        return outputs if nested else [y.detach() if y.requires_grad else y for y in outputs], list(
            grads
        )

    def compiles_steps(self, jit_compile: bool | str) -> bool:
        return jit_compile is True  # Inductor takes too long to start for it to be the default

    @collecting_rarely()
    def compile(
        self,
        step: Step,
        state: Tensors,
        inputs: Tensors,
        free_axes: list[Axes],
        optimize: bool | str,
        donate: bool,
    ) -> Program:
        from cornu.engines.torch.compiler import TorchProgram  # its imports are slow

        return TorchProgram(step, state, inputs, free_axes)
