"""One epoch, evaluation or prediction, which other threads may run at the same time."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from cornu.callbacks import CallbackList
from cornu.callbacks.callback_list import LazyLogs, plain_logs
from cornu.common.state import local
from cornu.common.types import Nest
from cornu.core.variable import Variable
from cornu.data.arrays import Arrays
from cornu.data.deferred import DeferredBatch
from cornu.data.feed import Feed
from cornu.engines.base import Array
from cornu.training.advice import Advisor
from cornu.training.labels import LabelRange, weighted_by_class
from cornu.training.step_runner import StepRunner, StepRunners
from cornu.transforms.index_checks import PendingChecks

_STOP_FLAGS = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}


class EpochLoop:
    """Runs a model's step over the batches of a feed.

    Args:
        runners: Those of the model.
        mode: "train", "test" or "predict".
        feed: The data.
        class_weight: For `fit`.
    """

    def __init__(
        self,
        runners: StepRunners,
        mode: str,
        feed: Feed,
        class_weight: Mapping[int, float] | None = None,
    ) -> None:
        self.model, self.mode, self.feed = runners.model, mode, feed
        self._runners, self._class_weight = runners, class_weight
        self._set_aside: list[tuple[Variable, Array]] = []
        self._is_open, self._pending = False, PendingChecks()
        self.logs: Any = None  # the last step's results
        self.distributed = self.runner.distributed
        self._advisor = Advisor(runners.advised) if mode == "train" else None

    @property
    def runner(self) -> StepRunner:
        """What runs the step. A callback may compile the model again, or switch engines."""
        return self._runners.get(self.mode)

    def look_ahead(self) -> Nest:
        """Give a batch without using one up."""
        if self.distributed is not None:
            self.distributed.agree_on_order(self.feed.source)
        example = self.feed.source.example()
        if self.distributed is not None:
            self.distributed.check_example(example)
        return example

    def prepare(self) -> None:
        """Make the step's variables, and refuse what can be seen to be wrong with the data."""
        source = self.feed.source
        with self._runners.lock:
            runner, self.example = self.runner, self.look_ahead()
            runner.prepare(self.example)
            self._weighted(runner, self.example)
            if runner.is_plain and isinstance(source, Arrays):
                runner.check_labels(source.y, self.example)
            elif runner.is_plain:
                runner.check(self.example)

    def _weighted(self, runner: StepRunner, batch: Nest) -> Nest:
        if self._class_weight is None:
            return batch
        return weighted_by_class(batch, self._class_weight, runner.outputs_for(batch)[0])

    def claim_metrics(self) -> None:
        """Have the model's metrics hold this loop's numbers, and keep those of another for it."""
        model, other = self.model, self._runners.metrics_owner
        if other is self:
            return
        if other is not None and other._is_open:
            other._set_aside = [
                (variable, variable.numpy()) for variable in model.metrics_variables
            ]
        model.reset_metrics()
        for variable, value in self._set_aside:
            variable.assign(value)
        self._runners.metrics_owner, self._set_aside = self, []

    def step(self, batches: list[Nest]) -> list[Nest]:
        """Run the step on each of some batches."""
        with self._runners.lock:
            self._last_runner = runner = self._runners.get(self.mode)
            totals: list[int] = []
            if type(batches[0]) is DeferredBatch:
                if getattr(runner.distributed, "context", None) is self.distributed.context:  # type: ignore[union-attr]
                    totals = [batch.size for batch in batches]
                batches = [batch.own if totals else batch.whole() for batch in batches]
            if self.mode == "predict":
                return runner(batches, (), totals)
            checks: tuple[LabelRange, ...] = ()
            if runner.is_plain and not isinstance(self.feed.source, Arrays):
                checks = tuple(dict.fromkeys(c for batch in batches for c in runner.check(batch)))
            if self._class_weight is not None:
                batches = [self._weighted(runner, batch) for batch in batches]
            self.claim_metrics()
            self._pending.steps_per_call = len(batches) if runner.distributed is None else 1
            outer, local.pending_checks = local.pending_checks, self._pending
            try:
                results: list[Nest] = runner(batches, checks, totals)
            finally:
                local.pending_checks = outer
            self._guard, self.logs = runner.guard, results[-1] or {}
            self._pending.settle(waits=False)
            return results

    _guard: Any = None

    def _settle(self) -> None:
        if self._guard is not None:
            with self._runners.lock:
                self._guard.settle()
        self._pending.settle()

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Start the metrics from nothing, or from where a backup has put them."""
        self._is_open = True
        try:
            with self._runners.lock:
                self.claim_metrics()
            yield
            self._settle()
        except BaseException:
            with contextlib.suppress(ValueError, IndexError):  # or the next run would get it
                self._settle()
            raise
        finally:
            self._is_open, self._set_aside = False, []
            with self._runners.lock:
                if self._runners.metrics_owner is self:
                    self._runners.metrics_owner = None

    def run(
        self, callbacks: CallbackList, keep: Callable[[Nest], None] | None = None
    ) -> dict[str, Any] | None:
        """Go through the epoch, and give its logs; None if there was no batch.

        `keep` gets the result of each step.
        """
        model, mode, feed = self.model, self.mode, self.feed
        at_once, stop = model.steps_per_execution, _STOP_FLAGS[mode]
        begin, end = (
            getattr(callbacks, hook) if callbacks.listens_to(hook) else None
            for hook in (f"on_{mode}_batch_begin", f"on_{mode}_batch_end")
        )
        if not feed.done:
            self.logs = None
        with contextlib.nullcontext() if keep else self.opened(), feed.epoch() as own:
            batches = own if self.distributed is None else self.distributed.in_step(own)
            asked = time.perf_counter()
            while not (feed.done and getattr(model, stop)) and (
                group := list(itertools.islice(batches, at_once))
            ):
                began = time.perf_counter()
                if begin:
                    begin(feed.done - len(group))
                results = self.step(group)
                for result in results if keep else ():
                    keep(result)  # type: ignore[misc]
                if end:
                    logs = {"outputs": results[-1]} if keep else LazyLogs(self.logs, self._settle)
                    end(
                        feed.done - len(group) + at_once - 1, logs
                    )  # as in Keras, even past the end
                if self._advisor is not None:
                    self._advisor.note(self._last_runner, group[0], asked, began)
                asked = time.perf_counter()
        return None if self.logs is None else plain_logs(self.logs)
