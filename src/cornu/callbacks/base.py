"""The base class `Callback`, and `LambdaCallback`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

from cornu.common import errors
from cornu.common.console import say

Logs: TypeAlias = dict[str, Any] | None


class Callback:
    """The base class of callbacks, which run your code at set points of training.

    Subclass it, override the `on_...` hooks that you need, and pass an instance in the `callbacks`
    list of `fit`, `evaluate` or `predict`. Callbacks run in the order of that list. Their `logs`
    map the metrics' names to their values so far, sorted by name. Reading a batch's logs waits for
    the device, so doing that for every batch can slow training down. With `steps_per_execution`,
    the batch hooks run once for each group of steps.

    A hook may call `self.model.predict` or `evaluate`. An exception in a hook reaches the caller of
    `fit` as itself, and the model can be trained on afterwards.

    Attributes:
        model: The model that is being run. Set its `stop_training` to True to end `fit`.
        params: A dict with the run's "epochs", "steps" and "verbose".
        backed_up: The names of the attributes that `BackupAndRestore` saves and restores for this
            callback. They may hold numbers, text, arrays, and lists and dicts of those. Other
            attributes start afresh in a resumed run.

    Example:
        >>> class WorstLoss(cornu.callbacks.Callback):
        ...     backed_up = ("worst",)
        ...     worst = 0.0
        ...     def on_epoch_end(self, epoch, logs=None):
        ...         self.worst = max(self.worst, logs["loss"])
        >>> model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> x = y = np.ones((4, 1), "float32")
        >>> callback = WorstLoss()
        >>> history = model.fit(x, y, epochs=3, callbacks=[callback], verbose=0)
        >>> callback.worst == max(history.history["loss"])
        True
    """

    model: Any = None
    params: Any = None
    backed_up: tuple[str, ...] = ()
    _runs_last = False
    _chief_only = False  # whether only the first process of a distributed run calls it
    _dist_context: Any = None  # the devices of a distributed run

    @property
    def _is_chief(self) -> bool:
        """Whether this is the process that prints and writes."""
        return self._dist_context is None or not self._dist_context.process

    def _print(self, text: str) -> None:
        if self._is_chief:
            say(text)

    def _set_distributed_context(self, context: Any) -> None:
        """Store which devices the model runs on."""
        self._dist_context = context

    def _spans_processes(self) -> bool:
        """Tell whether some weight is sharded, so that all processes must take part to read it."""
        is_many = self._dist_context is not None and self._dist_context.processes > 1
        return is_many and any(variable._split for variable in self.model.variables)

    def _steps_done(self, batch: int) -> int:
        """A batch's number may lie past the end, with `steps_per_execution`."""
        return min(batch + 1, (self.params or {}).get("steps") or batch + 1)

    def _cleanup(self) -> None:
        """Restore state and release resources, whether the run has ended or failed."""

    def set_model(self, model: Any) -> None:
        """Store `model` as `self.model`. This is called before a run begins."""
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        """Store `params`, the run's "epochs", "steps" and "verbose", as `self.params`."""
        self.params = params

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        """Called before each epoch of `fit`, and again if a backup resumes in the middle of one.

        Args:
            epoch: The epoch's index, from 0.
            logs: An empty dict.
        """

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Called after each epoch of `fit`, and after its validation.

        Args:
            epoch: The epoch's index, from 0.
            logs: The epoch's loss and metrics. The names of validation results start with "val_".
                Entries that you add reach later callbacks and the history.
        """

    def on_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Another name for `on_train_batch_begin`, with the same `batch` and `logs`."""

    def on_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Another name for `on_train_batch_end`, with the same `batch` and `logs`."""

    def on_train_begin(self, logs: Logs = None) -> None:
        """Called once when `fit` begins. `logs` is empty."""

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Called before each training step, with its index `batch` from 0. `logs` is empty."""
        self.on_batch_begin(batch, logs)

    def on_train_end(self, logs: Logs = None) -> None:
        """Called once when `fit` ends without an error. `logs` holds the last epoch's results."""

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Called after each training step.

        Args:
            batch: The batch's index in the epoch, from 0.
            logs: The loss and metrics over the epoch so far, not of this batch alone.
        """
        self.on_batch_end(batch, logs)

    def on_test_begin(self, logs: Logs = None) -> None:
        """Called when `evaluate` or a validation pass begins. `logs` is empty."""

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Called before each evaluation step, with its index `batch` from 0. `logs` is empty."""

    def on_test_end(self, logs: Logs = None) -> None:
        """Called when `evaluate` or a validation pass ends. `logs` holds its results."""

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Called after each step of `evaluate` or of a validation pass.

        Args:
            batch: The batch's index, from 0.
            logs: The loss and metrics over the batches so far.
        """

    def on_predict_begin(self, logs: Logs = None) -> None:
        """Called when `predict` begins. `logs` is empty."""

    def on_predict_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Called before each step of `predict`, with its index `batch` from 0. `logs` is empty."""

    def on_predict_end(self, logs: Logs = None) -> None:
        """Called when `predict` ends. `logs` is empty."""

    def on_predict_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Called after each step of `predict`.

        Args:
            batch: The batch's index, from 0.
            logs: A dict with the batch's predictions under "outputs".
        """


HOOKS = tuple(name for name in vars(Callback) if name.startswith("on_"))


class LambdaCallback(Callback):
    """A callback made from plain functions, for when a subclass is too much.

    Args:
        on_epoch_begin: Called with `(epoch, logs)` before each epoch.
        on_epoch_end: Called with `(epoch, logs)` after each epoch.
        on_train_begin: Called with `(logs)` when `fit` begins.
        on_train_end: Called with `(logs)` when `fit` ends.
        on_train_batch_begin: Called with `(batch, logs)` before each training step.
        on_train_batch_end: Called with `(batch, logs)` after each training step.
        **kwargs: Functions for any other hook of `Callback`, such as `on_test_end`.

    Example:
        >>> model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> x = y = np.ones((4, 1), "float32")
        >>> callback = cornu.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: print(epoch))
        >>> history = model.fit(x, y, epochs=2, callbacks=[callback], verbose=0)
        0
        1
    """

    def __init__(
        self,
        on_epoch_begin: Callable[..., Any] | None = None,
        on_epoch_end: Callable[..., Any] | None = None,
        on_train_begin: Callable[..., Any] | None = None,
        on_train_end: Callable[..., Any] | None = None,
        on_train_batch_begin: Callable[..., Any] | None = None,
        on_train_batch_end: Callable[..., Any] | None = None,
        **kwargs: Callable[..., Any] | None,
    ) -> None:
        given = {name: hook for name, hook in locals().items() if name in HOOKS} | kwargs
        for name, hook in given.items():
            if name not in HOOKS:
                warnings.warn(str(errors.unknown("hook", name, HOOKS)), stacklevel=2)
            if hook is not None:
                setattr(self, name, hook)
