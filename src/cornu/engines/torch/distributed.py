"""Several devices on torch: a process for each, with `torch.distributed` and DTensor."""

from __future__ import annotations

import atexit
import contextlib
import datetime
import functools
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.experimental import implicit_replication

from cornu.common.errors import BackendError
from cornu.common.registry import COMPOSITES
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.engines.base import Array, Tensors
from cornu.engines.base.distributed import Cluster, DistributedContext, ShardingSpec, T
from cornu.engines.torch import _compat, collectives, gathering, tensor_parallel
from cornu.engines.torch.modes import tracing
from cornu.engines.torch.reducer import Reducer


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


class TorchDistributedContext(DistributedContext):
    """A process for each device.

    Those along the mesh's last axis that batches are not sharded over are one replica, and share
    its products. A weight that is sharded over other axes is gathered only while it is used.
    """

    compiles = _has_shards = False
    timeout: datetime.timedelta | None = None

    def __init__(
        self, engine: Any, names: Array, axis_names: Sequence[str], batch_axes: tuple[str, ...]
    ) -> None:
        super().__init__(engine)
        self.process, self.processes = dist.get_rank(), dist.get_world_size()
        if names.size != self.processes:
            raise BackendError(
                f"On torch, a mesh needs the device of each of the {self.processes} processes, "
                f"not {names.size}."
            )
        ranks = np.vectorize(lambda name: int(name.partition(":")[2]))(names)
        for axis in range(ranks.ndim):  # as process groups order them
            ranks = np.sort(ranks, axis)
        self.mesh = DeviceMesh(engine.device.type, ranks.tolist(), mesh_dim_names=tuple(axis_names))
        others = [at for at, name in enumerate(axis_names) if name not in batch_axes]
        self._model_axis = next((at for at in others[::-1] if ranks.shape[at] > 1), None)
        grid, groups = ranks.reshape(-1, 1), self.mesh.get_all_groups()
        self._group = dist.group.WORLD  # this process, and its like in the other replicas
        if (at := self._model_axis) is not None:
            grid = np.moveaxis(ranks, at, -1).reshape(-1, ranks.shape[at])
            self._model_mesh = self.mesh[axis_names[at]]
            self._group = dist.new_subgroups_by_enumeration(grid.T.tolist(), self.timeout)[0]
            tensor_parallel.add_kernels(engine.fused, COMPOSITES)
        self._replica_of = (np.argsort(grid.ravel()) // grid.shape[1]).tolist()
        self.replicas, self.own = len(grid), self.replicas_of(self.process)
        if self.timeout:
            for group in groups:
                _compat.set_group_timeout(group, self.timeout)
        engine.types.update((DTensor, tensor_parallel.Sharded))
        self._weights: gathering.GatheredWeights | None = None  # of the pass in progress
        self._reducers: dict[object, Reducer] = {}

    def replicas_of(self, process: int) -> Sequence[int]:
        return (self._replica_of[process],)

    def gather(self, value: T) -> list[T]:
        found: list[Any] = [None] * self.processes
        dist.all_gather_object(found, value)
        return found

    def native_layout(self, split: ShardingSpec) -> Any:
        names = self.mesh.mesh_dim_names
        return tuple(Shard(split.index(name)) if name in split else Replicate() for name in names)

    def lay_out(self, x: Array | Tensor, split: ShardingSpec) -> Tensor:
        if isinstance(x := self.whole(x), DTensor):
            if x.placements == (wanted := self.native_layout(split)) and any(split):
                return x
            return x.redistribute(self.mesh, wanted) if any(split) else x.full_tensor()
        if not any(split):
            return self.engine.from_numpy(x) if isinstance(x, np.ndarray) else x
        self._has_shards = True
        if not isinstance(x, np.ndarray):
            return distribute_tensor(x, self.mesh, self.native_layout(split), src_data_rank=None)
        for axis, name in enumerate(split):
            if name is not None:
                x = np.split(x, self.mesh[name].size(), axis)[self.mesh.get_local_rank(name)]
        part = self.engine.from_numpy(x)
        return DTensor.from_local(part, self.mesh, self.native_layout(split), run_check=False)

    @functools.cached_property
    def _writing_group(self) -> Any:
        """A background thread's collectives must not get between those of a step."""
        return dist.new_group(timeout=self.timeout, backend="gloo")

    def shard_writer(self, folder: str, tensors: dict[str, Tensor]) -> Callable[[], None]:
        from cornu.engines.torch import checkpoint

        return checkpoint.writer(folder, tensors, self._writing_group)

    def whole(self, x: Any) -> Any:
        return tensor_parallel.gathered(x)

    def for_ops(self, x: Tensor, dtype: str | None = None) -> Tensor:
        if not isinstance(x, DTensor) or local.is_updating:
            return x
        if (replica := local.replica) is None:
            move = x.placements, [Replicate()] * x.device_mesh.ndim
            return collectives.redistribute(x.to_local(), x.device_mesh, move, move[::-1])
        if self._weights is not None and local.gradient_depth == 1:
            result = self._weights.get(x, self.engine.native_dtypes.get(dtype, x.dtype))
        else:
            (result,) = gathering.gather([x], self._model_axis)
        # `value_and_grad` has weighted its loss by the batch fraction; a user's `backward` has not.
        if not local.gradient_depth and result.requires_grad:
            result.register_hook(lambda grad: grad * replica.batch_fraction)
        if self._model_axis is None or not (kept := x.placements[self._model_axis]).is_shard():
            return result
        return tensor_parallel.sharded(result, kept.dim, self._model_mesh)

    def stepping(self) -> contextlib.AbstractContextManager[Any]:
        return implicit_replication()  # type: ignore[no-any-return]

    def all_reduce(self, xs: Tensors) -> Tensors:
        """DTensors are left as they are: they are gradients, which have been reduce-scattered."""
        xs = list(map(self.whole, xs))
        if self.replicas == 1:
            return xs
        plain = [x for x in xs if not isinstance(x, DTensor)]
        sums = iter(collectives.all_reduce(plain, self._group))
        return [x if isinstance(x, DTensor) else next(sums) for x in xs]

    def all_reduce_with_grad(self, x: Tensor) -> Tensor:
        return collectives.all_reduce_with_grad(self.whole(x), self._group)

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors
    ) -> tuple[Tensors, Tensors]:
        if self.replicas == 1:
            return super().value_and_grad(fn, primals)
        if not self._has_shards and primals and not tracing():
            key = tuple((x.shape, x.dtype) for x in primals)
            # One whose pass has failed is of no more use.
            reducer = self._reducers.pop(key, None) or Reducer(primals, self._group)
            result = reducer.value_and_grad(fn, primals)
            self._reducers[key] = reducer
            return result

        def forward(xs: Tensors) -> Tensors:
            self._weights = weights = gathering.GatheredWeights(xs, self._model_axis)
            stack.callback(weights.close)
            with torch.autograd.graph.saved_tensors_hooks(weights.pack, weights.unpack):
                return fn(xs)

        # Beside sharded weights only small ones are left, for which one all-reduce does.
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "_weights", None)
            return super().value_and_grad(forward, primals)
