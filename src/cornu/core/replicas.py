"""One replica's part of a data-parallel step, and how the parts combine into the global step."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cornu.common import dtypes
from cornu.common.state import local, scoped
from cornu.common.types import Tensor
from cornu.core.conversion import to_tensor
from cornu.engines.base import Tensors
from cornu.engines.base.distributed import DistributedContext


def all_reduce(x: Tensor) -> Tensor:
    """Sum a tensor over the replicas, if each is running the step on its own rows."""
    replica = local.replica
    return local.engine.sum_over_replicas(x) if replica is None else replica.all_reduce(x)


def _times(x: Tensor, factor: Tensor) -> Tensor:
    return local.engine.multiply(x, to_tensor(factor, local.engine.dtype(x)))


class Replica:
    """The replica that is running a step. It is `local.replica` meanwhile.

    Each replica's loss is weighted by its fraction of the global batch. One that has no rows is
    given a filler row, so that it runs the same code, and has a weight of zero.

    Args:
        context: The devices that run the step.
        position: The replica's index among those of this process.
        batch_fraction: Its fraction of the global batch's rows, as a float32 tensor.
        layers: All layers of the model.
        counters: The model's variables whose changes are summed, such as those of metrics.
    """

    def __init__(
        self,
        context: DistributedContext,
        position: int,
        batch_fraction: Tensor,
        layers: list[Any],
        counters: list[Any],
    ) -> None:
        self.context, self.position, self.batch_fraction = context, position, batch_fraction
        self.index, self._layers = context.own[position], layers
        self._has_rows = to_tensor(batch_fraction > 0, "float32")
        self._before = {variable: local.engine.copy(variable._uncast()) for variable in counters}
        self._reduced: set[Any] = set()
        self.written: dict[Any, None] = {}

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        """Other replicas' threads run meanwhile, and put their own losses in the same layers."""
        held = [(x, list(x._losses)) for x in self._layers] if self.context.has_threads else []
        yield
        for layer, losses in held:
            layer._losses[:] = losses

    def all_reduce(self, x: Tensor) -> Tensor:
        """Sum a tensor over the replicas that have rows."""
        with self._waiting():
            return self.context.all_reduce_with_grad(_times(x, self._has_rows))

    def mean(self, xs: Tensors) -> Tensors:
        """Average tensors over the replicas, weighted by their fractions of the batch."""
        with self._waiting():
            return self.context.all_reduce([_times(x, self.batch_fraction) for x in xs])

    def divisor(self, count: Tensor | None) -> Tensor:
        """Give what a replica's sum is divided by, for the mean over the global batch's `count`.

        With None, it is for the sum over the global batch.
        """
        return (
            self.batch_fraction
            if count is None
            else self.all_reduce(to_tensor(count, "float32")) * self.batch_fraction
        )

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors, variables: Sequence[Any]
    ) -> tuple[Tensors, Tensors]:
        """Give this replica's outputs, and the global batch's gradients."""
        self._reduced.update(variables)
        with contextlib.ExitStack() as stack:

            def forward(xs: Tensors) -> Tensors:
                outputs = fn(xs)
                stack.enter_context(self._waiting())
                return [_times(outputs[0], self.batch_fraction), *outputs]

            outputs, grads = self.context.value_and_grad(forward, primals)
        return outputs[1:], grads

    def all_reduce_gradients(self, grads: Tensors, variables: Sequence[Any]) -> Tensors:
        """Give the global batch's gradients, also for those that an engine's own tape has taken."""
        # Those of sharded variables are reduce-scattered in the backward pass.
        own = [at for at, v in enumerate(variables) if v not in self._reduced and not v._split]
        self._reduced.update(variables)
        found = dict(zip(own, self.mean([grads[at] for at in own]), strict=True)) if own else {}
        return [found.get(at, grad) for at, grad in enumerate(grads)]

    @contextlib.contextmanager
    def updating(self, variables: Sequence[Any]) -> Iterator[None]:
        """Give the scope of an optimizer's update, which is the same in all replicas."""
        with scoped(is_updating=True):
            yield
        self._reduced.difference_update(variables)

    def value_to_assign(self, variable: Any, value: Tensor) -> Tensor:
        """Give what is stored when this replica assigns `value` to a variable."""
        if variable.synchronization != "on_write":
            self.written[variable] = None
            return value
        before = variable._uncast() if variable.aggregation == "sum" else None
        if (term := self._term(variable, local.engine.stop_gradient(value), before)) is None:
            return value
        with self._waiting(), local.engine.no_gradients():
            (combined,) = self.context.all_reduce([term])
            return combined if before is None else combined + before

    def _term(self, variable: Any, value: Tensor, before: Tensor | None) -> Tensor | None:
        """Give this replica's part of the combined value; None if that needs no combining."""
        how = "only_first_replica" if variable.synchronization == "none" else variable.aggregation
        if how == "sum":
            return _times(value if before is None else value - before, self._has_rows)
        if how == "only_first_replica" and variable.dtype != "bool":
            # Also the first computes its part: TensorFlow reduces only tensors with a device.
            return local.engine.where(
                to_tensor(not self.index), value, to_tensor(0, variable.dtype)
            )
        return _times(value, self.batch_fraction) if variable.dtype in dtypes.FLOATS else None

    def sync_variables(self, is_last: bool = False) -> None:
        """Make the variables that each replica has written in its own way the same in all.

        Those that are not synchronized stay each replica's own until the step's last call.
        """
        due = [v for v in self.written if is_last or v.synchronization != "none"]
        terms = {v: self._term(v, to_tensor(v._uncast()), self._before.get(v)) for v in due}
        terms = {variable: term for variable, term in terms.items() if term is not None}
        with self._waiting(), local.engine.no_gradients():
            sums = self.context.all_reduce(list(terms.values())) if terms else []
            for variable, value in zip(terms, sums, strict=True):
                if variable.aggregation == "sum" and variable.synchronization != "none":
                    value = value + self._before[variable] if variable in self._before else value
                    self._before[variable] = value
                variable.assign(value)
        for variable in due:
            del self.written[variable]
