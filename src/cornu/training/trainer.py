"""`fit`, `evaluate` and `predict`: one loop for every engine."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar, cast

import numpy as np

from cornu import tree
from cornu.callbacks import Callback, CallbackList, History
from cornu.callbacks.callback_list import plain_logs
from cornu.common import errors
from cornu.common.state import local, settings
from cornu.common.types import Nest
from cornu.core.conversion import to_numpy
from cornu.core.interrupts import watching_signals
from cornu.core.locking import release_since
from cornu.core.storage import updated_by_steps
from cornu.core.tracebacks import hide_own_frames
from cornu.data.arrays import Arrays
from cornu.data.batches import form_of, joined, unpack_x_y_sample_weight
from cornu.data.feed import Feed, as_source
from cornu.data.source import Source
from cornu.training.distributed_step import context_of
from cornu.training.epoch_loop import EpochLoop, StepLock
from cornu.training.labels import checked_class_weight
from cornu.training.objectives import CompiledMetrics
from cornu.training.step_runner import StepRunner
from cornu.training.steps import Steps
from cornu.training.train_state import TrainState

Verbosity: TypeAlias = Literal["auto"] | int
Callbacks: TypeAlias = Sequence[Callback] | Callback | None
F = TypeVar("F", bound=Callable[..., Any])


def _entry_point(method: F) -> F:
    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        scopes = (
            local.variable_scope,
            local.frame,
            local.autocast,
            local.undo_log,
            local.gradient_depth,
        )
        access = local.access
        try:
            return method(*args, **kwargs)
        except BaseException as error:
            # A signal may have come just as one of these was being opened or closed.
            (
                local.variable_scope,
                local.frame,
                local.autocast,
                local.undo_log,
                local.gradient_depth,
            ) = scopes
            release_since(access)
            hide_own_frames(error)
            raise

    return cast(F, wrapper)


def _limited(count: int | None, limit: int | None, what: str) -> bool:
    if is_over := limit is not None and (count is None or count > limit):
        warnings.warn(f"The {what} are limited to {limit} by `cornu.config`.", stacklevel=4)
    return is_over


def _feed(source: Source, steps: int | None, name: str, carries_on: bool = False) -> Feed:
    feed, limit = Feed(source, steps, name, carries_on), settings.max_steps
    return Feed(source, limit, name, carries_on) if _limited(feed.steps, limit, "steps") else feed


class Trainer(Steps):
    """The half of training that runs the steps over data.

    Data is arrays, tensors, tables or sparse matrices, or lists and dicts of them for several
    inputs or outputs; also text, if the model has a layer for that. Or `x` alone gives whole
    batches: a generator, a `PyDataset`, or a dataset of cornu, torch, TensorFlow or Grain.
    `verbose` is 0 for silence, 1 or "auto" for a progress bar, and 2 for one line.
    """

    history: History | None = None
    stop_training = stop_evaluating = stop_predicting = False

    def _runner(self, mode: str) -> StepRunner:
        if mode != "predict" and not self.compiled:
            raise ValueError(
                f"Call `compile` on '{self.name}' first, to give it a loss and an optimizer."
            )
        if mode == "train" and self.optimizer is None and type(self).train_step is Steps.train_step:
            raise ValueError(
                f"'{self.name}' was compiled without an optimizer. Give `compile` one."
            )
        runners: dict[str, StepRunner] = vars(self).setdefault("_runners", {})
        known = runners.get(mode)
        if known is None or known.jit_compile != self.jit_compile or not known.has_its_team():
            runners[mode] = StepRunner(self, f"{mode}_step")
        return runners[mode]

    @property
    def _step_lock(self) -> StepLock:
        turns: StepLock = vars(self).get("_shared_step_lock") or vars(self).setdefault(
            "_shared_step_lock", StepLock()
        )
        return turns

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_runners": {}, "_run": None}

    def _source(
        self,
        x: Nest,
        y: Nest = None,
        sample_weight: Nest = None,
        batch_size: int | None = None,
        shuffle: bool | str = False,
    ) -> Source:
        return as_source(x, y, sample_weight, batch_size, shuffle, self._step_data_spec())

    def _one_batch(self, x: Nest, y: Nest = None, sample_weight: Nest = None) -> Arrays:
        return Arrays(x, y, sample_weight, data_spec=self._step_data_spec())

    def _callbacks(
        self, given: Callbacks, verbose: Verbosity, fits: bool = False, **params: Any
    ) -> CallbackList:
        errors.one_of("verbose", verbose, ("auto", 0, 1, 2))
        hooks = CallbackList(given, fits, bool(verbose), self, verbose=verbose, **params)
        hooks._run_on(context_of(self))
        return hooks

    def _pass(
        self, mode: str, feed: Feed, stack: contextlib.ExitStack, class_weight: Any = None
    ) -> EpochLoop:
        stack.callback(feed.source.close)
        made = EpochLoop(
            self,
            mode,
            feed,
            class_weight if class_weight is None else checked_class_weight(class_weight),
        )
        made.prepare()
        return made

    def _reported(self, logs: dict[str, Any], return_dict: bool) -> Any:
        """List results as Keras does: those named like a metric in its place, then the rest."""
        if return_dict:
            return logs
        names = []
        for metric in self.metrics:
            parts = metric.parts if isinstance(metric, CompiledMetrics) else [metric]
            names += [part.name for part in parts if part.name in logs]
        values = [logs[name] for name in dict.fromkeys([*names, *logs])]
        return values[0] if len(values) == 1 else values

    @_entry_point
    def fit(
        self,
        x: Nest = None,
        y: Nest = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Verbosity = "auto",
        callbacks: Callbacks = None,
        validation_split: float = 0.0,
        validation_data: Nest = None,
        shuffle: bool | Literal["batch"] = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Nest = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Container[int] = 1,
    ) -> History:
        """Train the model.

        Args:
            x: The inputs.
            y: The targets.
            batch_size: The samples in each step; by default 32.
            epochs: The number of the last epoch.
            verbose: How much to print.
            callbacks: Objects to be told of the progress.
            validation_split: The share of the samples, from the end, to validate on instead.
            validation_data: `(x, y)` or `(x, y, sample_weight)` to validate on, or a dataset.
            shuffle: Whether each pass takes the samples in a new order; "batch" within batches.
                A `PyDataset` has its batches shuffled. Other datasets keep their own order.
            class_weight: A weight in the loss for each class.
            sample_weight: A weight in the loss for each sample, or each step of a sequence.
            initial_epoch: How many epochs are done already.
            steps_per_epoch: By default one pass. Otherwise each epoch goes on where the last ended.
            validation_steps: The most batches to validate on.
            validation_batch_size: By default `batch_size`.
            validation_freq: Validate every so many epochs, or after those listed, counting from 1.
        """
        self._runner("train")
        errors.whole_number("epochs", epochs, least=0)
        if _limited(epochs, settings.max_epochs, "epochs"):
            epochs = cast(int, settings.max_epochs)
        errors.whole_number("initial_epoch", initial_epoch, least=0)
        errors.one_of("shuffle", shuffle, (True, False, "batch"))
        if not isinstance(validation_freq, Container):
            validation_freq = range(
                0, epochs + 1, errors.whole_number("validation_freq", validation_freq)
            )
        source, held_out = self._source(x, y, sample_weight, batch_size, shuffle), None
        size = batch_size if validation_batch_size is None else validation_batch_size
        if validation_data is not None:
            held_out = self._source(*unpack_x_y_sample_weight(validation_data), size)
        elif validation_split:
            if not isinstance(source, Arrays):
                raise ValueError(
                    "`validation_split` cuts arrays, not a dataset. Pass `validation_data`."
                )
            source, held_out = source.split(validation_split, size)
        if batch_size is not None and not any(isinstance(s, Arrays) for s in (source, held_out)):
            warnings.warn(
                "A dataset makes its own batches, so `batch_size` has no effect.", stacklevel=3
            )
        with watching_signals(), contextlib.ExitStack() as stack:
            feed = _feed(source, steps_per_epoch, "steps_per_epoch", carries_on=True)
            training, validation = self._pass("train", feed, stack, class_weight), None
            stack.enter_context(updated_by_steps(self.variables))
            if held_out is not None:
                validation = self._pass(
                    "test", _feed(held_out, validation_steps, "validation_steps"), stack
                )
                runner = self._runner("test")
                if runner.is_plain and form_of(validation.example) != form_of(training.example):
                    runner.dry_run(validation.example)  # fail now, and not after an epoch
            hooks = self._callbacks(callbacks, verbose, True, epochs=epochs, steps=feed.steps)
            self.history = next(c for c in hooks.callbacks if isinstance(c, History))
            run = TrainState(training, hooks, initial_epoch)
            stack.callback(vars(self).__setitem__, "_run", vars(self).get("_run"))
            vars(self)["_run"], self.stop_training = run, False
            try:
                hooks.on_train_begin()
                while run.epoch < epochs and (feed.done or not self.stop_training):
                    self._epoch(run, validation if run.epoch + 1 in validation_freq else None)
            finally:
                hooks._settle()
            if self.optimizer is not None:
                self.optimizer.finalize_variable_values(self.trainable_variables)
            hooks.on_train_end(run.logs)
        return self.history

    def _epoch(self, run: TrainState, validation: EpochLoop | None) -> None:
        hooks, feed, epoch = run.callbacks, run.training.feed, run.epoch
        feed.source.set_in_epoch(True)
        hooks.params["steps"] = feed.steps  # a dataset may change its length, or reveal it
        hooks.on_epoch_begin(epoch)
        logs = run.training.run(hooks)
        if feed.has_run_out or logs is None:
            warnings.warn(
                f"The data has run out in epoch {epoch + 1}, so training stops. A generator can be "
                "read only once: make it endless and set `steps_per_epoch`, or use a `PyDataset`.",
                stacklevel=4,
            )
            self.stop_training = True
        if logs is None:
            return
        if validation is not None:
            results = self._evaluate(validation, hooks)
            logs |= {f"val_{name}": value for name, value in results.items()}
            if validation.logs is None:
                warnings.warn(
                    "The validation data has run out, since a generator can be read only once.",
                    stacklevel=4,
                )
        run.epoch, run.logs = epoch + 1, logs
        hooks.on_epoch_end(epoch, logs)

    def _evaluate(self, testing: EpochLoop, hooks: CallbackList) -> dict[str, Any]:
        self.stop_evaluating = False
        hooks.on_test_begin()
        logs = testing.run(hooks) or {}
        hooks.on_test_end(logs)
        return logs

    @_entry_point
    def evaluate(
        self,
        x: Nest = None,
        y: Nest = None,
        batch_size: int | None = None,
        verbose: Verbosity = "auto",
        sample_weight: Nest = None,
        steps: int | None = None,
        callbacks: Callbacks = None,
        return_dict: bool = False,
    ) -> Any:
        """Give the loss and metrics on the data, or on its first `steps` batches.

        Returns:
            The loss, or a list of it and the metrics; with `return_dict`, a dict by name. With
            several outputs, the list has each one's loss next, and the metrics in order of name.
        """
        self._runner("test")
        feed = _feed(self._source(x, y, sample_weight, batch_size), steps, "steps")
        with contextlib.ExitStack() as stack:
            testing = self._pass("test", feed, stack)
            hooks = self._callbacks(callbacks, verbose, epochs=1, steps=feed.steps)
            stack.callback(hooks._settle)
            return self._reported(self._evaluate(testing, hooks), return_dict)

    @_entry_point
    def predict(
        self,
        x: Nest,
        batch_size: int | None = None,
        verbose: Verbosity = "auto",
        steps: int | None = None,
        callbacks: Callbacks = None,
    ) -> Any:
        """Give the outputs for the data, or for its first `steps` batches, as NumPy arrays.

        Where the batches' outputs differ in size, the smaller are padded with zeros at their end.
        """
        source, parts = self._source(x, batch_size=batch_size), list[Any]()
        feed = _feed(source, steps, "steps")
        hooks = self._callbacks(callbacks, verbose, epochs=1, steps=feed.steps)
        try:
            predicting = EpochLoop(self, "predict", feed)
            if predicting.spread is not None or not isinstance(source, Arrays):
                predicting.look_ahead()  # refuses an empty dataset
            vars(self)["stop_predicting"] = False
            hooks.on_predict_begin()
            predicting.run(hooks, lambda outputs: parts.append(_on_host(outputs)))
            hooks.on_predict_end()
        finally:
            source.close()
            hooks._settle()
        if type(parts[0]) is np.ndarray:
            return joined(*parts)
        return tree.map_structure(joined, *parts, none_is_leaf=False)

    def _on_batch(
        self, mode: str, data: Arrays, return_dict: bool, class_weight: Any = None
    ) -> Any:
        with watching_signals(), contextlib.ExitStack() as stack:
            single = self._pass(mode, Feed(data, None, "steps"), stack, class_weight)
            with single.opened():
                return self._reported(plain_logs(single.step([data.whole()])[0]), return_dict)

    @_entry_point
    def train_on_batch(
        self,
        x: Nest,
        y: Nest = None,
        sample_weight: Nest = None,
        class_weight: Mapping[int, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Make one update. Gives this batch's loss and metrics, in the form of `evaluate`."""
        return self._on_batch(
            "train", self._one_batch(x, y, sample_weight), return_dict, class_weight
        )

    @_entry_point
    def test_on_batch(
        self, x: Nest, y: Nest = None, sample_weight: Nest = None, return_dict: bool = False
    ) -> Any:
        """Give one batch's loss and metrics, in the form of `evaluate`."""
        return self._on_batch("test", self._one_batch(x, y, sample_weight), return_dict)

    @_entry_point
    def predict_on_batch(self, x: Nest) -> Any:
        """Give one batch's outputs as NumPy arrays."""
        with self._step_lock.lock:
            outputs = self._runner("predict")([self._one_batch(x).whole()])[0]
        return tree.map_structure(np.array, _on_host(outputs), none_is_leaf=False)


def _on_host(outputs: Nest) -> Nest:
    if type(outputs) in local.engine.types:
        return local.engine.to_numpy(outputs)
    return tree.map_structure(to_numpy, outputs, none_is_leaf=False)
