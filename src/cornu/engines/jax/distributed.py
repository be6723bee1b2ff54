"""Several devices on JAX: one program for the whole batch, which XLA partitions."""

from __future__ import annotations

import contextlib
import itertools
import math
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cornu.common import dtypes
from cornu.common.errors import BackendError
from cornu.common.types import Tensor
from cornu.engines.base import Array, Engine
from cornu.engines.base.distributed import Cluster, DistributedContext, ShardingSpec, T
from cornu.engines.jax import _compat, checkpoint


def join(cluster: Cluster) -> None:
    """See `Engine.join`."""
    if jax.distributed.is_initialized():
        return
    try:
        jax.distributed.initialize(
            next(iter(cluster.addresses), None),
            cluster.processes,
            cluster.process,
            initialization_timeout=cluster.timeout,
            heartbeat_timeout_seconds=cluster.timeout,
            shutdown_timeout_seconds=cluster.timeout,
        )
    except RuntimeError as error:
        if "before" not in str(error):
            raise
        raise BackendError(
            "JAX has started already. Set up the distribution before anything else, also before "
            "`set_backend` and `set_random_seed`."
        ) from error


def devices(kind: str | None) -> dict[str, Any]:
    """Give the devices by their names."""
    try:
        return {f"{device.platform}:{device.id}": device for device in jax.devices(kind)}
    except RuntimeError:  # there is none of that kind
        return {}


def _keeping_dtype(array: Array) -> contextlib.AbstractContextManager[Any]:
    """JAX narrows the 64-bit arrays that it places, even where explicit dtypes may have 64 bits."""
    is_wide = dtypes.from_numpy(array.dtype) in dtypes.NARROW
    return _compat.enable_x64(True) if is_wide else contextlib.nullcontext()


def gather_to_host(x: Tensor) -> Array:
    """Copy a split array to the host shard by shard. `np.asarray` would keep the copy for good."""
    whole = np.empty(x.shape, x.dtype)
    mine = {str(shard.index): shard for shard in x.addressable_shards}
    holders: dict[str, tuple[Any, set[int]]] = {}
    for device, index in x.sharding.devices_indices_map(x.shape).items():
        holders.setdefault(str(index), (index, set()))[1].add(device.process_index)
    for key, (index, processes) in sorted(holders.items()):
        part = np.asarray(mine[key].data.copy()) if key in mine else np.zeros_like(whole[index])
        if len(processes) < jax.process_count():
            is_source = jax.process_index() == min(processes)
            with _keeping_dtype(part):
                part = multihost_utils.broadcast_one_to_all(part, is_source)
        whole[index] = part
    return whole


class JaxDistributedContext(DistributedContext):
    """A `jax.sharding.Mesh`."""

    sees_whole_batch = True

    def __init__(
        self, engine: Engine, names: Array, axis_names: Sequence[str], batch_axes: tuple[str, ...]
    ) -> None:
        super().__init__(engine)
        known = devices(names.flat[0].partition(":")[0])
        self.mesh = Mesh(np.vectorize(known.get, [object])(names), tuple(axis_names))
        self.process, self.processes = jax.process_index(), jax.process_count()
        self.replicas = math.prod(self.mesh.shape[axis] for axis in batch_axes)
        self._batch_axes: Any = batch_axes

    def gather(self, value: T) -> list[T]:
        if self.processes == 1:
            return [value]
        data = np.frombuffer(pickle.dumps(value), "uint8")
        sizes = multihost_utils.process_allgather(np.int32(len(data)))
        room = 1 << int(sizes.max()).bit_length()  # each size is compiled for
        rows = multihost_utils.process_allgather(np.pad(data, (0, room - len(data))))
        return [pickle.loads(row.tobytes()) for row in rows]

    def native_layout(self, split: ShardingSpec) -> Any:
        return NamedSharding(self.mesh, PartitionSpec(*split))

    def lay_out(self, x: Array | Tensor, split: ShardingSpec) -> Tensor:
        sharding = self.native_layout(split)
        if self.engine.tracing():
            return jax.lax.with_sharding_constraint(x, sharding)
        if isinstance(x, jax.Array) and (self.processes == 1 or not x.is_fully_addressable):
            return jax.device_put(x, sharding)
        array = np.asarray(x)
        with _keeping_dtype(array):
            return jax.make_array_from_callback(
                array.shape, sharding, lambda at: np.array(array[at])
            )

    def shard_writer(self, folder: str, tensors: dict[str, Tensor]) -> Callable[[], None] | None:
        return checkpoint.writer(folder, tensors)

    def own_shards(self, x: Tensor) -> list[tuple[list[int], Array]]:
        return [
            ([span.start or 0 for span in shard.index], np.asarray(shard.data.copy()))
            for shard in x.addressable_shards
            if shard.replica_id == 0
        ]

    def shard_batch(self, rows: Array, total: int) -> Tensor:
        with _keeping_dtype(rows):
            return self._placed(rows, total)

    def _placed(self, rows: Array, total: int) -> Tensor:
        sharding = self.native_layout((self._batch_axes,))
        if len(rows) != total:
            return jax.make_array_from_process_local_data(sharding, rows, (total, *rows.shape[1:]))
        if total % self.replicas:  # an input has to be split evenly, but not what is made of it
            sharding = self.native_layout(())
        if self.processes == 1:
            return jax.device_put(rows, sharding)
        return jax.make_array_from_callback(rows.shape, sharding, rows.__getitem__)

    def own_rows(self, total: int) -> slice:
        if total % self.replicas:
            return slice(None)
        places = self.native_layout((self._batch_axes,)).addressable_devices_indices_map((total,))
        spans = sorted({rows.indices(total)[:2] for (rows,) in places.values()})
        is_one_span = all(a[1] == b[0] for a, b in itertools.pairwise(spans))
        return slice(spans[0][0], spans[-1][1]) if is_one_span else slice(None)

    def by_rows(self, x: Tensor) -> Tensor:
        is_uneven = isinstance(x, _compat.Tracer) and x.ndim and x.shape[0] % self.replicas
        return self.lay_out(x, (self._batch_axes,)) if is_uneven else x
