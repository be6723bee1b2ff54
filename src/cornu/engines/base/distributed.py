"""What an engine provides for running on several devices, each through its own runtime."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from cornu.common.types import Nest, Tensor

if TYPE_CHECKING:
    from cornu.engines.base import Array, Engine, Tensors

T = TypeVar("T")
ShardingSpec: TypeAlias = tuple[
    str | None, ...
]  # for each axis of a tensor, the mesh's that splits it


class Cluster(NamedTuple):
    """How the processes of one job find each other."""

    addresses: list[str]  # the first process's comes first; none if the launcher knows them
    processes: int | None
    process: int | None
    timeout: int  # in seconds


class DistributedContext:
    """Devices that run one step together, in one process or several.

    Either the engine `sees_whole_batch` and splits the work itself, or each of the `replicas` runs
    the step on its own rows. Every process has to make the same calls in the same order.
    """

    sees_whole_batch = False
    compiles = True
    has_threads = False  # its replicas take turns in one process, and can make no variables
    process, processes, replicas = 0, 1, 1
    own: Sequence[int] = (0,)  # the replicas that this process runs
    distribution: Any = None  # what it was made for, if not for a scope of the engine's own

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def gather(self, value: T) -> list[T]:
        """Give each process's Python value, in order."""
        raise NotImplementedError

    def native_layout(self, split: ShardingSpec) -> Any:
        """Give the engine's own description of a layout."""
        raise NotImplementedError

    def lay_out(self, x: Array | Tensor, split: ShardingSpec) -> Tensor:
        """Spread a tensor, or an array that every process has. A device gets only its part."""
        raise NotImplementedError

    def storing(self) -> contextlib.AbstractContextManager[Any]:
        """Give the scope in which `Engine.store` makes this team's variables."""
        return contextlib.nullcontext()

    def for_ops(self, x: Tensor) -> Tensor:
        """Give the value of a variable that is split, in a form that all ops take."""
        return x

    def one_copy(self, storage: Tensor) -> Tensor:
        """Give a variable's storage on one device, for running a step outside the replicas."""
        return storage

    def stepping(self) -> contextlib.AbstractContextManager[Any]:
        """Give the scope that a replica's step runs in."""
        return contextlib.nullcontext()

    # For an engine that sees the whole batch.

    def fed(self, rows: Array, total: int) -> Tensor:
        """Make a step's input: of all its rows, or of those that belong to this process."""
        raise NotImplementedError

    def by_rows(self, x: Tensor) -> Tensor:
        """Inside a step, split an input that `fed` could not split evenly."""
        return x

    # For replicas.

    def run(self, step: Callable[[int], Nest]) -> list[Nest]:
        """Call a function with the position of each of this process's replicas."""
        return [step(0)]

    def summed(self, xs: Tensors) -> Tensors:
        """Add up tensors over all replicas."""
        raise NotImplementedError

    def total(self, x: Tensor) -> Tensor:
        """Like `summed`, for one tensor that gradients pass through."""
        return self.summed([x])[0]

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors
    ) -> tuple[Tensors, Tensors]:
        """Like `Engine.value_and_grad`, with the gradients added up over all replicas."""
        outputs, grads = self.engine.value_and_grad(fn, primals, False)
        return outputs, self.summed(grads)
