"""Runs a copy of a model on data, and measures its steps and its layers."""

from __future__ import annotations

import copy
import functools
import statistics
import time
import warnings
from typing import Any

from cornu import ops, tree
from cornu.callbacks import Callback
from cornu.common import errors
from cornu.common.state import local
from cornu.common.types import Nest
from cornu.core.variable_scope import VariableScope
from cornu.data.batches import unpack_x_y_sample_weight
from cornu.data.dataset import Dataset
from cornu.data.feed import is_dataset
from cornu.models.profiling import layers
from cornu.models.profiling.report import Profile, Step
from cornu.models.profiling.timing import median_seconds, peak_flops
from cornu.training.sparse_batches import with_entries

_WARM_UP = 3  # steps, which also use up what a loader has read ahead during the first


class _Stopwatch(Callback):
    def __init__(self, mode: str, count: int) -> None:
        super().__init__()
        self._mode, self._count, self._ended = mode, count, time.perf_counter()
        self.steps: list[Step] = []
        self.compilations = 0

    @property
    def is_done(self) -> bool:
        return len(self.steps) >= self._count

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._began = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        model = self.model
        local.engine.wait(tree.flatten(dict(logs)))
        runner, now = model._runners.get(self._mode), time.perf_counter()
        before, self.compilations = self.compilations, runner.compiled.trace_count
        self.steps.append(Step(self._ended, self._began, now, self.compilations > before))
        model.stop_training = model.stop_predicting = self.is_done
        self._ended = time.perf_counter()

    on_predict_batch_begin, on_predict_batch_end = on_train_batch_begin, on_train_batch_end


def _update_seconds(model: Any) -> float:
    optimizer = model.optimizer
    if optimizer is None or not optimizer.built:  # a step of the user's has its own
        return 0.0
    variables = optimizer._trainable_variables

    def update(grads: Nest) -> Nest:
        optimizer.apply(grads, variables)
        return ops.copy(optimizer._iterations)

    return median_seconds(model, update, [ops.zeros_like(v) for v in variables])


def _run(model: Any, x: Nest, y: Nest, batch_size: int | None, watch: _Stopwatch) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The data has run out|`fit` (has spent|keeps)")
        if watch._mode == "train":
            model.fit(x, y, batch_size, watch._count, 0, [watch], steps_per_epoch=_limit(x, watch))
            return
        for _ in range(1 if hasattr(x, "__next__") else watch._count):
            if not watch.is_done:
                model.predict(x, batch_size, 0, _limit(x, watch), [watch])


def _limit(x: Nest, watch: _Stopwatch) -> int | None:
    is_endless = hasattr(x, "cardinality") and int(x.cardinality()) == -1
    return watch._count if is_endless or hasattr(x, "__next__") else None


def profile(original: Any, x: Nest, y: Nest, batch_size: int | None, steps: int) -> Profile:
    """See `Model.profile`."""
    count = errors.whole_number("steps", steps) + _WARM_UP
    has_targets = y is not None or is_dataset(x) or original._overrides("train_step")
    trains = bool(original.compiled and has_targets and local.engine.differentiates)
    model, batches = copy.deepcopy(original), list[Nest]()
    model.steps_per_execution, watch = 1, _Stopwatch("train" if trains else "predict", count)
    (runner := model._runners.get(watch._mode)).on_example = batches.append
    _run(model, copy.copy(x) if isinstance(x, Dataset) else x, y, batch_size, watch)
    if runner._is_default:
        parts = unpack_x_y_sample_weight(
            tree.map_structure(runner._as_tensor, with_entries(batches[0], lambda _: False))
        )
        run = functools.partial(model, parts[0], training=trains)
    else:
        run = functools.partial(runner.dry_run, batches[0])
    with VariableScope():
        calls = layers.calls_in(model, run)
    rows = layers.measure(model, calls, trains)
    measured = [step for step in watch.steps[_WARM_UP:] if not step.compiles] or watch.steps[-1:]
    waiting = statistics.fmean(step.began - step.asked for step in measured)
    running = statistics.fmean(step.ended - step.began for step in measured)
    updating = min(_update_seconds(model), running) if trains else 0.0
    weights = [v.nbytes for v in model.weights], [v.nbytes for v in model.trainable_weights]
    # The backward pass repeats each product for its input, and for its weight if that trains.
    passes = 2 + sum(weights[1]) / max(sum(weights[0]), 1) if trains else 1
    seconds = {"data": waiting, "compute": running - updating, "update": updating}
    return Profile(
        model.name, rows, seconds, watch.compilations, passes, peak_flops(model), watch.steps
    )
