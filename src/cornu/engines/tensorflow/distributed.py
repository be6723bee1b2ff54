"""Several devices on TensorFlow: a strategy of `tf.distribute`, cornu's own or the user's."""

from __future__ import annotations

import contextlib
import pickle
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from cornu.common.errors import BackendError
from cornu.common.state import local, scoped
from cornu.common.types import Nest, Tensor
from cornu.engines.base import Array, Engine, Tensors
from cornu.engines.base.distributed import Cluster, DistributedContext, ShardingSpec, T

_joined: list[Any] = []  # the strategy for all processes, which has to be made at the start
_contexts: weakref.WeakKeyDictionary[Any, weakref.ref[TensorFlowDistributedContext]] = (
    weakref.WeakKeyDictionary()
)


def join(cluster: Cluster) -> None:
    """See `Engine.join`."""
    if _joined:
        return
    resolver = None  # then TF_CONFIG says where the others are
    if cluster.addresses:
        if len(cluster.addresses) != cluster.processes:
            raise ValueError(f"TensorFlow needs the address of each of {cluster.processes} jobs.")
        spec = tf.train.ClusterSpec({"worker": cluster.addresses})
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            spec, task_type="worker", task_id=cluster.process, rpc_layer="grpc"
        )
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=cluster.timeout)
    try:
        _joined.append(tf.distribute.MultiWorkerMirroredStrategy(resolver, options))
    except RuntimeError as error:
        if "startup" not in str(error):
            raise
        raise BackendError(
            "TensorFlow has started already. Set up the distribution before anything else, also "
            "before `set_backend` and `set_random_seed`."
        ) from error


def has_joined() -> bool:
    """Tell whether `join` has been called."""
    return bool(_joined)


def devices(kind: str | None) -> list[str]:
    """See `Engine.devices`."""
    kind = kind or ("gpu" if tf.config.list_physical_devices("GPU") else "cpu")
    if _joined:
        is_used = f"device:{kind.upper()}" in _joined[0].extended.worker_devices[0]
        return [f"{kind}:{at}" for at in range(_joined[0].num_replicas_in_sync * is_used)]
    return [f"{kind}:{at}" for at in range(len(tf.config.list_logical_devices(kind.upper())))]


def context_of(engine: Engine, names: Array) -> TensorFlowDistributedContext:
    """See `Engine.distributed_context`."""
    if _joined and names.size != _joined[0].num_replicas_in_sync:
        raise BackendError("With several processes, a mesh on TensorFlow needs all their devices.")
    strategy = _joined[0] if _joined else tf.distribute.MirroredStrategy(list(names.flat))
    return TensorFlowDistributedContext(engine, strategy)


def ambient(engine: Engine) -> TensorFlowDistributedContext | None:
    """See `Engine.ambient_context`."""
    if not tf.distribute.has_strategy():
        return None
    strategy = tf.distribute.get_strategy()
    if (dist_context := _contexts.get(strategy, lambda: None)()) is None:
        _contexts[strategy] = weakref.ref(
            dist_context := TensorFlowDistributedContext(engine, strategy)
        )
    return dist_context


def local_copy(storage: Any) -> Any:
    """Give the copy of a variable that this replica writes to; None if another one does that."""
    if isinstance(storage, tf.distribute.DistributedValues):
        return storage.values[local.replica.position]
    return None if local.replica.position else storage


class TensorFlowDistributedContext(DistributedContext):
    """Each device is a replica, with its own copy of every variable."""

    has_threads, optimizes = True, False

    def __init__(self, engine: Engine, strategy: Any) -> None:
        super().__init__(engine)
        self.mesh, self.replicas = strategy, strategy.num_replicas_in_sync
        with tf.init_scope():
            self._numbers = self._each(lambda number: number)
        self.own = list(map(int, strategy.experimental_local_results(self._numbers)))
        self.process, self.processes = self.own[0] // len(self.own), self.replicas // len(self.own)

    def _each(self, make: Callable[[int], Any]) -> Any:
        return self.mesh.experimental_distribute_values_from_function(
            lambda context: make(context.replica_id_in_sync_group)
        )

    def gather(self, value: T) -> list[T]:
        if self.processes == 1:
            return [value]
        data = pickle.dumps(value)
        words = np.frombuffer(data + bytes(-len(data) % 4), "int32")
        message = np.r_[len(words), words].astype("int32")
        parts = self._each(
            lambda number: tf.constant(message[: None if number == self.own[0] else 0])
        )
        joined, found = self.mesh.gather(parts, 0).numpy(), []
        while len(joined):
            found.append(pickle.loads(joined[1 : 1 + joined[0]].tobytes()))
            joined = joined[1 + joined[0] :]
        return found

    def native_layout(self, split: ShardingSpec) -> Any:
        raise BackendError("TensorFlow's strategies have no layouts.")

    def lay_out(self, x: Array | Tensor, split: ShardingSpec) -> Tensor:
        if any(split):
            raise BackendError(
                "TensorFlow keeps every tensor whole. Use `DataParallel`, or jax or torch."
            )
        return self.engine.from_numpy(x) if isinstance(x, np.ndarray) else x

    def storing(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if tf.distribute.has_strategy() else self.mesh.scope()

    def one_copy(self, storage: Tensor) -> Tensor:
        return self.mesh.experimental_local_results(storage)[0]

    def run(self, step: Callable[[int], Nest]) -> list[Nest]:
        scopes, results = dict(vars(local)), {}

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def in_thread(number: int) -> None:
            with scoped(**scopes):
                results[number] = step(self.own.index(number))

        self.mesh.run(in_thread, (self._numbers,))
        return [results[number] for number in self.own]

    def all_reduce(self, xs: Tensors) -> Tensors:
        tensors = list(map(tf.convert_to_tensor, xs))
        return list(tf.distribute.get_replica_context().all_reduce("sum", tensors)) if xs else []
