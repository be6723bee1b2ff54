"""Notices the two usual reasons why `fit` is slow, and says so once for a model."""

from __future__ import annotations

import time
import warnings
from typing import Any

from cornu import tree
from cornu.common.types import Nest

_MANY_COMPILATIONS = 10
_SECONDS, _STEPS = 10.0, 10  # the least waiting, and the fewest steps, that are worth a word


class Advisor:
    """Follows the steps of one `fit`. `said` is the model's own, and lasts."""

    def __init__(self, said: set[str]) -> None:
        self._said = said
        self._waiting = self._running = 0.0
        self._steps, self._shapes = 0, list[Any]()
        self._traces: int | None = None

    def _say(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            warnings.warn(text, stacklevel=7)

    def note(self, runner: Any, batch: Nest, asked: float, began: float) -> None:
        """Learn of a step that has just ended: when it asked for its batch, and when it had it."""
        traces, self._traces = self._traces, runner.compiled.trace_count
        if traces is None:  # the first includes starting the loader
            return
        if self._traces > traces:
            self._note_compilation(runner, getattr(batch, "own", batch))
            return
        self._steps += 1
        self._waiting += began - asked
        self._running += time.perf_counter() - began
        if self._waiting > max(self._running, _SECONDS) and self._steps >= _STEPS:
            share = self._waiting / (self._waiting + self._running)
            self._say(
                "data",
                f"`fit` has spent {share:.0%} of its time waiting for data. Load in parallel, with "
                "`workers` for a PyDataset, `num_workers` for a DataLoader or `num_parallel_calls` "
                "for `map`; or `cache` what is loaded. `model.profile` shows the effect.",
            )

    def _note_compilation(self, runner: Any, batch: Nest) -> None:
        self._shapes.append([tuple(x.shape) for x in tree.flatten(batch) if hasattr(x, "shape")])
        if len(self._shapes) != _MANY_COMPILATIONS or runner.compiled._has_dropped:
            return
        last, before = (
            self._shapes[-1],
            next((x for x in self._shapes if x != self._shapes[-1]), None),
        )
        if before is not None:
            cause = f"batches change their shapes, as from {before} to {last}"
            cure = "Pad them to one shape, or to a few"
        elif runner.model.preprocessing_in_use:
            cause = "preprocessing gives results of changing shapes"
            cure = "Give `TextVectorization` an `output_sequence_length`"
        else:
            cause = "settings of the model change between steps"
            cure = "Keep a number that changes in a `cornu.Variable`"
        self._say("compilations", f"`fit` keeps compiling its step, because {cause}. {cure}.")
