"""Several devices on torch: a process for each, with `torch.distributed` and DTensor."""

from __future__ import annotations

import atexit
import contextlib
import datetime
import os
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.experimental import implicit_replication

from cornu.common.errors import BackendError
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.engines.base import Array, Tensors
from cornu.engines.base.distributed import Cluster, DistributedContext, ShardingSpec, T
from cornu.engines.torch import _compat
from cornu.engines.torch.gradient_buckets import GradientBuckets


def join(cluster: Cluster) -> None:
    """See `Engine.join`."""
    if dist.is_initialized():
        return
    has_gpu = torch.cuda.is_available() and os.environ.get("CORNU_TORCH_DEVICE") != "cpu"
    if has_gpu:
        rank = int(os.environ.get("LOCAL_RANK", cluster.process or 0))
        torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if has_gpu else "gloo",
        f"tcp://{cluster.addresses[0]}" if cluster.addresses else "env://",
        datetime.timedelta(seconds=cluster.timeout),
        cluster.processes or -1,
        -1 if cluster.process is None else cluster.process,
    )
    TorchDistributedContext.timeout = datetime.timedelta(seconds=cluster.timeout)
    atexit.register(_leave)


def _leave() -> None:
    if dist.is_initialized():
        # Gloo's threads need the GIL to let go of their last tensors, and abort if Python has gone.
        time.sleep(0.1)
        dist.destroy_process_group()


class _AllReduce(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        dist.all_reduce(x := x.clone(memory_format=torch.contiguous_format))
        return x

    @staticmethod
    def backward(context: Any, grad: Tensor) -> Tensor:
        return _AllReduce.apply(grad)


all_reduce = _AllReduce.apply


def _shard_like(part: Tensor, model: Any, kind: Any) -> Tensor:
    """Shard a replicated tensor, or reduce-scatter a partial one, like the DTensor `model`."""
    mesh = model.device_mesh
    distributed = DTensor.from_local(part.contiguous(), mesh, [kind] * mesh.ndim, run_check=False)
    return distributed.redistribute(mesh, model.placements)


class _AllGather(torch.autograd.Function):  # type: ignore[misc]
    """All-gathers a weight. Replicas have seen different rows, so their gradients are summed."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.model, context.kind = x.detach(), Partial() if local.replica else Replicate()
        # `value_and_grad` has weighted its loss by the batch fraction; a user's `backward` has not.
        needs_weighting = local.replica and not local.gradient_depth
        context.fraction = local.replica.batch_fraction if needs_weighting else None
        return x.full_tensor()

    @staticmethod
    def backward(context: Any, grad: Tensor) -> Tensor:
        grad = grad if context.fraction is None else grad * context.fraction
        return _shard_like(grad, context.model, context.kind)


class TorchDistributedContext(DistributedContext):
    """Every process is a replica. A sharded weight is gathered only while it is used."""

    compiles = False
    timeout: datetime.timedelta | None = None

    def __init__(self, engine: Any, names: Array, axis_names: Sequence[str]) -> None:
        super().__init__(engine)
        self.process, self.processes = dist.get_rank(), dist.get_world_size()
        if names.size != self.processes:
            raise BackendError(
                f"On torch, a mesh needs the device of each of the {self.processes} processes, "
                f"not {names.size}."
            )
        self.replicas, self.own = self.processes, (self.process,)
        ranks = np.vectorize(lambda name: int(name.partition(":")[2]))(names)
        self.mesh = DeviceMesh(engine.device.type, ranks.tolist(), mesh_dim_names=tuple(axis_names))
        if self.timeout:
            for group in self.mesh.get_all_groups():
                _compat.set_group_timeout(group, self.timeout)
        engine.types.add(DTensor)
        self._gathered: dict[int, tuple[Any, Tensor]] = {}  # by the address of their memory

    def gather(self, value: T) -> list[T]:
        found: list[Any] = [None] * self.processes
        dist.all_gather_object(found, value)
        return found

    def native_layout(self, split: ShardingSpec) -> Any:
        names = self.mesh.mesh_dim_names
        return tuple(Shard(split.index(name)) if name in split else Replicate() for name in names)

    def lay_out(self, x: Array | Tensor, split: ShardingSpec) -> Tensor:
        if isinstance(x, DTensor):
            return (
                x.redistribute(self.mesh, self.native_layout(split))
                if any(split)
                else x.full_tensor()
            )
        if not any(split):
            return self.engine.from_numpy(x) if isinstance(x, np.ndarray) else x
        if not isinstance(x, np.ndarray):
            return distribute_tensor(x, self.mesh, self.native_layout(split), src_data_rank=None)
        for axis, name in enumerate(split):
            if name is not None:
                x = np.split(x, self.mesh[name].size(), axis)[self.mesh.get_local_rank(name)]
        part = self.engine.from_numpy(x)
        return DTensor.from_local(part, self.mesh, self.native_layout(split), run_check=False)

    def for_ops(self, x: Tensor) -> Tensor:
        if not isinstance(x, DTensor) or local.is_updating:
            return x
        whole = _AllGather.apply(x)
        if local.gradient_depth == 1:
            self._gathered[whole.untyped_storage().data_ptr()] = weakref.ref(whole), x.detach()
        return whole

    def _pack(self, x: Tensor) -> Any:
        """Keep only the shard of a gathered weight for the backward pass."""
        is_plain = type(x) is torch.Tensor and x.layout is torch.strided
        whole, shard = self._gathered.get(is_plain and x.untyped_storage().data_ptr(), (None, None))
        if whole is None or whole() is None:
            return x.detach()
        return shard, x.shape, x.stride(), x.storage_offset()

    @staticmethod
    def _unpack(kept: Any) -> Tensor:
        return kept[0].full_tensor().as_strided(*kept[1:]) if type(kept) is tuple else kept

    @contextlib.contextmanager
    def stepping(self) -> Iterator[None]:
        with implicit_replication():
            try:
                yield
            finally:
                self._gathered.clear()

    def all_reduce(self, xs: Tensors) -> Tensors:
        buckets = GradientBuckets(xs)
        return buckets.results(xs)

    def all_reduce_with_grad(self, x: Tensor) -> Tensor:
        return all_reduce(x)

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors
    ) -> tuple[Tensors, Tensors]:
        buckets = GradientBuckets(primals)
        hooks = torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack)
        is_split = any(isinstance(x, DTensor) for x in primals)

        def watched(xs: Tensors) -> Tensors:
            with hooks if is_split else contextlib.nullcontext():
                return fn(buckets.watching(xs))

        outputs, grads = self.engine.value_and_grad(watched, primals, False)
        return outputs, buckets.results(grads)
