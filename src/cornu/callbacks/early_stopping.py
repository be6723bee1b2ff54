"""Callbacks that end training."""

from __future__ import annotations

from typing import Any

import numpy as np

from cornu.callbacks.base import Callback, Logs
from cornu.callbacks.monitoring import MonitorCallback
from cornu.common import errors


class EarlyStopping(MonitorCallback):
    """Stops training when a metric no longer improves.

    Args:
        monitor: Its name in the logs.
        min_delta: What a change has to exceed to count.
        patience: How many epochs without improvement end the training.
        verbose: Whether to say what it does.
        mode: "min", "max", or "auto" to tell from the metric.
        baseline: Only an epoch that beats this too renews the patience.
        restore_best_weights: Whether training ends with the weights of the best epoch.
        start_from_epoch: The epochs before this one are not looked at.
    """

    backed_up = ("best", "best_epoch", "best_weights", "wait", "stopped_epoch")

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        self.patience = errors.positive("patience", patience, or_zero=True)
        self.min_delta, self.verbose, self.baseline = abs(min_delta), verbose, baseline
        self.restore_best_weights, self.start_from_epoch = restore_best_weights, start_from_epoch
        self._watch(monitor, mode)
        self.on_train_begin()

    def on_train_begin(self, logs: Logs = None) -> None:
        self.best, self.wait, self.stopped_epoch, self.best_epoch = None, 0, 0, 0
        self.best_weights: list[Any] | None = None

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if epoch < self.start_from_epoch or (value := self._current(logs)) is None:
            return
        if self._beats(value, self.best):
            self.best, self.best_epoch = value, epoch
            self.best_weights = self.model.get_weights() if self.restore_best_weights else None
            self.wait = 0 if self._beats(value, self.baseline) else self.wait + 1
            return
        self.wait += 1
        if epoch and self.wait >= self.patience:
            self.stopped_epoch, self.model.stop_training = epoch, True

    def on_train_end(self, logs: Logs = None) -> None:
        if self.verbose and self.stopped_epoch:
            self._say(
                f"Stopped after epoch {self.stopped_epoch + 1}: {self.monitor} no longer improves."
            )
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)
            if self.verbose:
                self._say(
                    f"The weights are back to those of epoch {self.best_epoch + 1}, the best."
                )


class TerminateOnNaN(Callback):
    """Stops training once the loss is NaN or infinite.

    With `raise_error` it raises a `RuntimeError` instead, which also leaves backups in place.
    """

    def __init__(self, raise_error: bool = False) -> None:
        self.raise_error = raise_error

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        loss = (logs or {}).get("loss")
        if loss is not None and not np.isfinite(loss).all():
            message = f"The loss is {loss} at batch {batch}. Try `config.enable_nan_check()`."
            if self.raise_error:
                raise RuntimeError(message)
            self._say(message)
            self.model.stop_training = True
