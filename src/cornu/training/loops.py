"""`fit`, `evaluate` and `predict`, the same on every engine.

Calls go one way: from here to an `EpochLoop`, on to a `StepRunner`, and to the model's step.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar, cast

import numpy as np

from cornu import tree
from cornu.callbacks import Callback, CallbackList, History
from cornu.callbacks.callback_list import plain_logs
from cornu.common import errors
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Nest
from cornu.core.conversion import to_numpy
from cornu.core.interrupts import watching_signals
from cornu.core.locking import release_since
from cornu.core.storage import updated_by_steps
from cornu.core.tracebacks import hide_own_frames
from cornu.data.arrays import Arrays
from cornu.data.batches import batch_signature, concatenate_batches, unpack_x_y_sample_weight
from cornu.data.feed import Feed, as_source
from cornu.data.source import Source
from cornu.training.batch_spec import step_data_spec
from cornu.training.distributed_step import context_of
from cornu.training.epoch_loop import EpochLoop
from cornu.training.labels import checked_class_weight
from cornu.training.train_state import TrainState

Verbosity: TypeAlias = Literal["auto"] | int
Callbacks: TypeAlias = Sequence[Callback] | Callback | None
F = TypeVar("F", bound=Callable[..., Any])
Data: TypeAlias = tuple[Nest, Nest, Nest]  # inputs, targets and sample weights
_SCOPES = ("variable_scope", "frame", "autocast", "undo_log", "gradient_depth")
_open_scopes = operator.attrgetter(*_SCOPES)


def entry_point(method: F) -> F:
    """Have a method leave no scope or lock behind when it fails, and hide cornu's own frames."""

    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        scopes, access = _open_scopes(local), local.access
        try:
            return method(*args, **kwargs)
        except BaseException as error:
            # A signal may have come just as one of these was being opened or closed.
            vars(local).update(zip(_SCOPES, scopes, strict=True))
            release_since(access)
            hide_own_frames(error)
            raise

    return cast(F, wrapper)


def _limited(count: int | None, limit: int | None, what: str) -> bool:
    if is_over := limit is not None and (count is None or count > limit):
        warnings.warn(f"The {what} are limited to {limit} by `cornu.config`.", stacklevel=5)
    return is_over


def _feed(source: Source, steps: int | None, name: str, carries_on: bool = False) -> Feed:
    feed, limit = Feed(source, steps, name, carries_on), settings.max_steps
    return Feed(source, limit, name, carries_on) if _limited(feed.steps, limit, "steps") else feed


def _source(model: Any, data: Data, batch_size: int | None, shuffle: bool | str = False) -> Source:
    return as_source(*data, batch_size, shuffle, step_data_spec(model))


def _callbacks(
    model: Any, given: Callbacks, verbose: Verbosity, fits: bool = False, **params: Any
) -> CallbackList:
    errors.one_of("verbose", verbose, ("auto", 0, 1, 2))
    hooks = CallbackList(given, fits, bool(verbose), model, verbose=verbose, **params)
    hooks._set_distributed_context(context_of(model))
    return hooks


def _prepared_loop(
    model: Any, mode: str, feed: Feed, stack: contextlib.ExitStack, class_weight: Any = None
) -> EpochLoop:
    stack.callback(feed.source.close)
    weights = None if class_weight is None else checked_class_weight(class_weight)
    loop = EpochLoop(model._runners, mode, feed, weights)
    loop.prepare()
    return loop


def fit_sources(
    model: Any,
    data: Data,
    batch_size: int | None,
    shuffle: bool | str,
    validation_data: Nest,
    validation_split: float,
    validation_batch_size: int | None,
) -> tuple[Source, Source | None]:
    """Give the data to train on and that to validate on. See `fit` for the arguments."""
    errors.one_of("shuffle", shuffle, (True, False, "batch"))
    source, held_out = _source(model, data, batch_size, shuffle), None
    size = batch_size if validation_batch_size is None else validation_batch_size
    if validation_data is not None:
        held_out = _source(model, unpack_x_y_sample_weight(validation_data), size)
    elif validation_split:
        if not isinstance(source, Arrays):
            raise ValueError(
                "`validation_split` cuts arrays, not a dataset. Pass `validation_data`."
            )
        source, held_out = source.split(validation_split, size)
    if batch_size is not None and not any(isinstance(s, Arrays) for s in (source, held_out)):
        warnings.warn(
            "A dataset makes its own batches, so `batch_size` has no effect.", stacklevel=4
        )
    return source, held_out


class Fit:
    """The epochs of one `fit`, with their validation and callbacks. See there for the arguments."""

    def __init__(
        self,
        model: Any,
        epochs: int,
        initial_epoch: int,
        validation_freq: int | Container[int],
        verbose: Verbosity,
        callbacks: Callbacks,
    ) -> None:
        model._runners.get("train")  # says so if the model is not compiled
        errors.whole_number("epochs", epochs, least=0)
        if _limited(epochs, settings.max_epochs, "epochs"):
            epochs = cast(int, settings.max_epochs)
        if not isinstance(validation_freq, Container):
            every = errors.whole_number("validation_freq", validation_freq)
            validation_freq = range(0, epochs + 1, every)
        self._model, self._epochs, self._validated = model, epochs, validation_freq
        self._first = errors.whole_number("initial_epoch", initial_epoch, least=0)
        self._verbose, self._callbacks = verbose, callbacks

    def run(
        self,
        source: Source,
        steps: int | None,
        class_weight: Mapping[int, float] | None,
        held_out: Source | None,
        validation_steps: int | None,
    ) -> History:
        """Train on `source`, and validate on `held_out`."""
        model, validation = self._model, None
        with watching_signals(), contextlib.ExitStack() as stack:
            feed = _feed(source, steps, "steps_per_epoch", carries_on=True)
            training = _prepared_loop(model, "train", feed, stack, class_weight)
            stack.enter_context(updated_by_steps(model.variables))
            if held_out is not None:
                held_out_feed = _feed(held_out, validation_steps, "validation_steps")
                validation = _prepared_loop(model, "test", held_out_feed, stack)
                is_alike = batch_signature(validation.example) == batch_signature(training.example)
                if validation.runner.is_plain and not is_alike:
                    validation.runner.dry_run(validation.example)  # fail now, not after an epoch
            params = {"epochs": self._epochs, "steps": feed.steps}
            hooks = _callbacks(model, self._callbacks, self._verbose, fits=True, **params)
            model.history = next(c for c in hooks.callbacks if isinstance(c, History))
            state = TrainState(training, hooks, self._first)
            stack.callback(state.writer.close)
            # `BackupAndRestore` finds it there. A callback may run a `fit` of its own.
            stack.callback(vars(model).__setitem__, "_run", vars(model).get("_run"))
            vars(model)["_run"], model.stop_training = state, False
            try:
                hooks.on_train_begin()
                while state.epoch < self._epochs and (feed.done or not model.stop_training):
                    self._epoch(state, validation if state.epoch + 1 in self._validated else None)
            finally:
                hooks._cleanup()
            if model.optimizer is not None:
                model.optimizer.finalize_variable_values(model.trainable_variables)
            hooks.on_train_end(state.logs)
        return cast(History, model.history)

    def _epoch(self, state: TrainState, validation: EpochLoop | None) -> None:
        hooks, feed, epoch = state.callbacks, state.training.feed, state.epoch
        feed.source.set_in_epoch(True)
        hooks.params["steps"] = feed.steps  # a dataset may change its length, or reveal it
        hooks.on_epoch_begin(epoch)
        logs = state.training.run(hooks)
        if feed.has_run_out or logs is None:
            warnings.warn(
                f"The data has run out in epoch {epoch + 1}, so training stops. A generator can be "
                "read only once: make it endless and set `steps_per_epoch`, or use a `PyDataset`.",
                stacklevel=5,
            )
            self._model.stop_training = True
        if logs is None:
            return
        if validation is not None:
            results = _test(validation, hooks)
            logs |= {f"val_{name}": value for name, value in results.items()}
            if validation.logs is None:
                warnings.warn(
                    "The validation data has run out, since a generator can be read only once.",
                    stacklevel=5,
                )
        state.epoch, state.logs = epoch + 1, logs
        hooks.on_epoch_end(epoch, logs)


def _test(testing: EpochLoop, hooks: CallbackList) -> dict[str, Any]:
    testing.model.stop_evaluating = False
    hooks.on_test_begin()
    logs = testing.run(hooks) or {}
    hooks.on_test_end(logs)
    return logs


def evaluate(
    model: Any,
    data: Data,
    batch_size: int | None,
    steps: int | None,
    verbose: Verbosity,
    callbacks: Callbacks,
) -> dict[str, Any]:
    """Give the logs of `test_step` over the data."""
    model._runners.get("test")  # says so if the model is not compiled
    feed = _feed(_source(model, data, batch_size), steps, "steps")
    with contextlib.ExitStack() as stack:
        testing = _prepared_loop(model, "test", feed, stack)
        hooks = _callbacks(model, callbacks, verbose, epochs=1, steps=feed.steps)
        stack.callback(hooks._cleanup)
        return _test(testing, hooks)


def predict(
    model: Any,
    x: Nest,
    batch_size: int | None,
    steps: int | None,
    verbose: Verbosity,
    callbacks: Callbacks,
) -> Nest:
    """Give the joined outputs of `predict_step` over the data."""
    source, parts = _source(model, (x, None, None), batch_size), list[Any]()
    feed = _feed(source, steps, "steps")
    hooks = _callbacks(model, callbacks, verbose, epochs=1, steps=feed.steps)
    try:
        predicting = EpochLoop(model._runners, "predict", feed)
        if predicting.distributed is not None or not isinstance(source, Arrays):
            predicting.look_ahead()  # refuses an empty dataset
        vars(model)["stop_predicting"] = False
        hooks.on_predict_begin()
        predicting.run(hooks, lambda outputs: parts.append(_on_host(outputs)))
        hooks.on_predict_end()
    finally:
        source.close()
        hooks._cleanup()
    if type(parts[0]) is np.ndarray:
        return concatenate_batches(*parts)
    return tree.map_structure(concatenate_batches, *parts, none_is_leaf=False)


def on_batch(model: Any, mode: str, data: Data, class_weight: Any = None) -> dict[str, Any]:
    """Give the logs of one training or test step."""
    batch = Arrays(*data, data_spec=step_data_spec(model))
    with watching_signals(), contextlib.ExitStack() as stack:
        loop = _prepared_loop(model, mode, Feed(batch, None, "steps"), stack, class_weight)
        with loop.opened():
            return plain_logs(loop.step([batch.whole()])[0])


def predict_on_batch(model: Any, x: Nest) -> Nest:
    """Give the outputs of one prediction step, as arrays of their own."""
    runners = model._runners
    with runners.lock:
        batch = Arrays(x, None, None, data_spec=step_data_spec(model)).whole()
        outputs = runners.get("predict")([batch])[0]
    return tree.map_structure(np.array, _on_host(outputs), none_is_leaf=False)


def _on_host(outputs: Nest) -> Nest:
    if type(outputs) in local.engine.types:
        return local.engine.to_numpy(outputs)
    return tree.map_structure(to_numpy, outputs, none_is_leaf=False)
