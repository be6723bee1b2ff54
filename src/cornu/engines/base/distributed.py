"""Running a step on several devices or machines, through the library's own runtime.

An engine that can do so implements the methods of `Distributed`, and a `DistributedContext` for
each mesh of devices. The defaults describe one process with one CPU.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

from cornu.common.errors import BackendError
from cornu.common.types import Nest, Tensor
from cornu.engines.base.tensors import Array, Tensors

T = TypeVar("T")
# For each axis of a tensor, the axis of the mesh that it is sharded over, or None.
ShardingSpec: TypeAlias = tuple[str | None, ...]


class Cluster(NamedTuple):
    """How the processes of one job find each other."""

    addresses: list[str]  # the first process's comes first; none if the launcher knows them
    processes: int | None
    process: int | None
    timeout: int  # in seconds


class DistributedContext:
    """Devices that run one step together, in one process or several.

    There are two kinds. With `sees_whole_batch`, as on JAX, the step is one program for the global
    batch, which the compiler partitions. Otherwise each of the `replicas` runs the step on its own
    rows, and cornu combines the results with `all_reduce`.

    Most methods are collective: every process has to make the same calls in the same order.
    """

    sees_whole_batch = False
    compiles = True  # steps are compiled in this context, whatever `jit_compile` says
    optimizes = True  # they can use the engine's optimising compiler
    has_threads = False  # its replicas are threads that alternate, and can make no variables
    process, processes, replicas = 0, 1, 1  # this process's rank, and the counts in the whole job
    own: Sequence[int] = (0,)  # the replicas that this process runs
    distribution: Any = None  # the `Distribution` that it serves; None for a native scope

    def __init__(self, engine: Any) -> None:
        self.engine = engine  # the `Engine` that made it

    def gather(self, value: T) -> list[T]:
        """All-gather a Python value that can be pickled: give each process's, in order of rank."""
        raise NotImplementedError

    def native_layout(self, split: ShardingSpec) -> Any:
        """Give the library's own description of a sharding."""
        raise NotImplementedError

    def lay_out(self, x: Array | Tensor, split: ShardingSpec) -> Tensor:
        """Shard a tensor, or an array that every process has. A device gets only its shard."""
        raise NotImplementedError

    def storing(self) -> contextlib.AbstractContextManager[Any]:
        """Give the context manager in which `Engine.store` makes variables for these devices."""
        return contextlib.nullcontext()

    def for_ops(self, x: Tensor, dtype: str | None = None) -> Tensor:
        """Give a sharded variable's value in a form that all ops take, perhaps cast to `dtype`."""
        return x

    def one_copy(self, storage: Tensor) -> Tensor:
        """Give a variable's storage on one device, for running a step outside the replicas."""
        return storage

    def stepping(self) -> contextlib.AbstractContextManager[Any]:
        """Give the context manager that a replica's step runs in."""
        return contextlib.nullcontext()

    def shard_writer(self, folder: str, tensors: dict[str, Tensor]) -> Callable[[], None] | None:
        """Copy this process's shards, and give a function for any thread that writes them.

        It returns once all processes have written theirs. None means that the engine cannot,
        and has `own_shards` instead.
        """
        raise NotImplementedError

    def own_shards(self, x: Tensor) -> list[tuple[list[int], Array]]:
        """Copy the shards that this process is the first to hold, each with its first index."""
        raise NotImplementedError

    # For an engine that sees the whole batch.

    def shard_batch(self, rows: Array, total: int) -> Tensor:
        """Make a step's input of `total` rows, from all of them or from this process's."""
        raise NotImplementedError

    def own_rows(self, total: int) -> slice:
        """Give the rows that `shard_batch` needs of this process."""
        return slice(None)

    def by_rows(self, x: Tensor) -> Tensor:
        """Inside a step, shard an input that `shard_batch` could not divide evenly."""
        return x

    # For replicas.

    def replicas_of(self, process: int) -> Sequence[int]:
        """Give the replicas that a process runs, alone or together with other processes."""
        return range(process * len(self.own), (process + 1) * len(self.own))

    def whole(self, x: Any) -> Any:
        """Gather a tensor that is sharded within a replica, and give anything else as it is."""
        return x

    def run(self, step: Callable[[int], Nest]) -> list[Nest]:
        """Call `step` in each of this process's replicas, with the replica's position in `own`."""
        return [step(0)]

    def all_reduce(self, xs: Tensors) -> Tensors:
        """Sum each tensor over all replicas."""
        raise NotImplementedError

    def all_reduce_with_grad(self, x: Tensor) -> Tensor:
        """Sum one tensor over all replicas, in a way that gradients pass through."""
        return self.all_reduce([x])[0]

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors
    ) -> tuple[Tensors, Tensors]:
        """Like `Engine.value_and_grad`, with the gradients summed over all replicas."""
        outputs, grads = self.engine.value_and_grad(fn, primals, False)
        return outputs, self.all_reduce(grads)


class Distributed:
    """Connecting processes, listing devices, and making a `DistributedContext`."""

    name: ClassVar[str]

    @classmethod
    def join(cls, cluster: Cluster) -> None:
        """Connect this process to the others of its job. It is called before the engine is made."""
        raise BackendError(
            f"The {cls.name} backend runs in one process. Use jax, torch or tensorflow."
        )

    @classmethod
    def is_launched(cls) -> bool:
        """Tell whether a launcher such as `torchrun` started this process, which must `join`."""
        return False

    def devices(self, kind: str | None) -> list[str]:
        """Name the devices of all processes, as in "gpu:0": of one kind, or else of the best."""
        return ["cpu:0"] * (kind in (None, "cpu"))

    def distributed_context(
        self, devices: Array, axis_names: Sequence[str], batch_axes: tuple[str, ...]
    ) -> DistributedContext | None:
        """Make the context for a mesh, or give None if the engine uses only one device.

        Args:
            devices: The names of the devices, in an array of the mesh's shape.
            axis_names: A name for each axis of the mesh.
            batch_axes: The axes that batches are sharded over.
        """
        return None

    def ambient_context(self) -> DistributedContext | None:
        """Give the context for a native scope that the user has opened, such as a strategy's."""
        return None

    def shard_reader(self, folder: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
        """Give a function that reads some of what a `shard_writer` of this engine has written.

        For each key it takes a sharded tensor, and gives one that is sharded alike; or it takes
        None, and gives the whole array. It needs no other process.
        """
        raise NotImplementedError

    def takes_layout(self, layout: Any) -> bool:
        """Tell whether `layout` is one of the library's own descriptions of a sharding."""
        return False

    def lay_out(self, x: Tensor, layout: Any) -> Tensor:
        """Shard `x` over devices if `takes_layout(layout)`, and otherwise give it unchanged."""
        return x

    def sum_over_replicas(self, x: Tensor) -> Tensor:
        """All-reduce `x` over the replicas of a user's own distributed loop, if this is in one."""
        return x
