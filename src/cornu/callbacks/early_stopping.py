"""Callbacks that end training."""

from __future__ import annotations

from typing import Any

import numpy as np

from cornu.callbacks.base import Callback, Logs
from cornu.callbacks.monitoring import MonitorCallback
from cornu.common import errors


class EarlyStopping(MonitorCallback):
    """Stops training when a metric has stopped improving, to save time and limit overfitting.

    The metric is checked after each epoch, and NaN never counts as an improvement. Afterwards, the
    attributes `best` and `best_epoch` hold the best value and its epoch, from 0.

    Args:
        monitor: The name of the log entry to follow, such as "val_loss" or "val_accuracy". If the
            logs lack it, you get a warning.
        min_delta: The amount by which a value must beat the best so far to count as an improvement.
        patience: Training stops after so many epochs in a row without improvement. At 0 or 1, it
            stops after the first.
        verbose: 1 to print what it does, or 0 to stay silent.
        mode: Whether `monitor` is best at its "min" or its "max". "auto" tells from the metric or
            its name, and raises an error if it cannot.
        baseline: If given, an improvement resets the patience only if it also beats this value.
        restore_best_weights: Whether the model ends with the weights of its best epoch, even if
            training was not stopped early. A copy of them is kept in memory.
        start_from_epoch: The number of initial epochs to ignore, as for a warmup.

    Example:
        >>> model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Dense(1)])
        >>> model.compile(cornu.optimizers.SGD(0.0), "mse")  # it cannot improve
        >>> x = y = np.ones((4, 1), "float32")
        >>> stop = cornu.callbacks.EarlyStopping(monitor="loss", patience=2)
        >>> model.fit(x, y, epochs=100, callbacks=[stop], verbose=0).epoch
        [0, 1, 2]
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
        self._set_monitor(monitor, mode)
        self.on_train_begin()

    def on_train_begin(self, logs: Logs = None) -> None:
        self.best, self.wait, self.stopped_epoch, self.best_epoch = None, 0, 0, 0
        self.best_weights: list[Any] | None = None

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if epoch < self.start_from_epoch or (value := self.get_monitor_value(logs)) is None:
            return
        if self._is_improvement(value, self.best):
            self.best, self.best_epoch = value, epoch
            self.best_weights = self.model.get_weights() if self.restore_best_weights else None
            self.wait = 0 if self._is_improvement(value, self.baseline) else self.wait + 1
            return
        self.wait += 1
        if epoch and self.wait >= self.patience:
            self.stopped_epoch, self.model.stop_training = epoch, True

    def on_train_end(self, logs: Logs = None) -> None:
        if self.verbose and self.stopped_epoch:
            self._print(
                f"Stopped after epoch {self.stopped_epoch + 1}: {self.monitor} no longer improves."
            )
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)
            if self.verbose:
                self._print(
                    f"The weights are back to those of epoch {self.best_epoch + 1}, the best."
                )


class TerminateOnNaN(Callback):
    """Stops training as soon as the loss is NaN or infinite.

    It reads the loss after every batch, which waits for the device. The weights are not rolled
    back. To find where the NaN arises, use `config.enable_nan_check()`.

    Args:
        raise_error: Whether to raise a `RuntimeError`, instead of printing a message and ending
            `fit` normally. `on_train_end` is then not called, so `BackupAndRestore` keeps its
            backup.

    Example:
        >>> model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> x = y = np.ones((4, 1), "float32")
        >>> stop = cornu.callbacks.TerminateOnNaN()
        >>> history = model.fit(x, y * np.nan, epochs=5, callbacks=[stop], verbose=0)
        The loss is nan at batch 0. Try `config.enable_nan_check()`.
    """

    def __init__(self, raise_error: bool = False) -> None:
        self.raise_error = raise_error

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        loss = (logs or {}).get("loss")
        if loss is not None and not np.isfinite(loss).all():
            message = f"The loss is {loss} at batch {batch}. Try `config.enable_nan_check()`."
            if self.raise_error:
                raise RuntimeError(message)
            self._print(message)
            self.model.stop_training = True
