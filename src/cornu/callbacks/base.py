"""`Callback`, and the simplest ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from cornu.common import errors
from cornu.common.console import say

Logs: TypeAlias = dict[str, Any] | None


class Callback:
    """Is told what `fit`, `evaluate` and `predict` are doing. Override the hooks that you need.

    `self.model` is the model; setting `self.model.stop_training` ends `fit`. `self.params` holds
    "epochs", "steps" and "verbose". `logs` maps names to the metrics' values so far.

    `backed_up` names the attributes that `BackupAndRestore` keeps for it: numbers, text, arrays,
    and lists and dicts of those.
    """

    model: Any = None
    params: Any = None
    backed_up: tuple[str, ...] = ()
    _goes_last = False
    _only_reports = False  # so of several processes, only the first runs it
    _dist_context: Any = None  # the devices of a distributed run

    @property
    def _is_first(self) -> bool:
        """Whether this is the process that prints and writes."""
        return self._dist_context is None or not self._dist_context.process

    def _say(self, text: str) -> None:
        if self._is_first:
            say(text)

    def _run_on(self, context: Any) -> None:
        """Learn which devices the model runs on."""
        self._dist_context = context

    def _spans_processes(self) -> bool:
        """Tell whether reading some weight takes all processes."""
        is_many = self._dist_context is not None and self._dist_context.processes > 1
        return is_many and any(variable._split for variable in self.model.variables)

    def _settle(self) -> None:
        """Put back and close what has to be, whether the run has ended or failed."""

    def set_model(self, model: Any) -> None:
        """Learn which model is being run."""
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        """Learn how it is being run."""
        self.params = params

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        """Called before each epoch; they count from zero."""

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Called after each epoch. The names of validation results start with "val_"."""

    def on_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Another name for `on_train_batch_begin`."""

    def on_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Another name for `on_train_batch_end`."""

    def on_train_begin(self, logs: Logs = None) -> None:
        """Called before `fit`."""

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Called before each batch of `fit`."""
        self.on_batch_begin(batch, logs)

    def on_train_end(self, logs: Logs = None) -> None:
        """Called after `fit`."""

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Called after each batch of `fit`."""
        self.on_batch_end(batch, logs)

    def on_test_begin(self, logs: Logs = None) -> None:
        """Called before `evaluate` or validation."""

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Called before each batch of `evaluate` or validation."""

    def on_test_end(self, logs: Logs = None) -> None:
        """Called after `evaluate` or validation."""

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Called after each batch of `evaluate` or validation."""

    def on_predict_begin(self, logs: Logs = None) -> None:
        """Called before `predict`."""

    def on_predict_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Called before each batch of `predict`."""

    def on_predict_end(self, logs: Logs = None) -> None:
        """Called after `predict`."""

    def on_predict_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Called after each batch of `predict`."""


HOOKS = tuple(name for name in vars(Callback) if name.startswith("on_"))


class LambdaCallback(Callback):
    """A callback made of functions, each of which takes the arguments of its hook."""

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
                raise errors.unknown("hook", name, HOOKS)
            if hook is not None:
                setattr(self, name, hook)
