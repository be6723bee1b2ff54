"""Callbacks that set the learning rate. They put it in the logs as "learning_rate"."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu.callbacks.base import Callback, Logs
from cornu.callbacks.monitoring import MonitorCallback, learning_rate_of, require_settable_rate
from cornu.common import errors


class LearningRateScheduler(Callback):
    """Sets the rate to `schedule(epoch, rate)`, or `schedule(epoch)`, before each epoch."""

    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        if not callable(schedule):
            raise ValueError(f"`schedule` must be a function of the epoch, not {schedule!r}.")
        self.schedule, self.verbose = schedule, verbose

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        require_settable_rate(self)
        arguments: tuple[Any, ...] = (epoch, learning_rate_of(self.model))
        try:
            inspect.signature(self.schedule).bind(*arguments)
        except TypeError:
            arguments = (epoch,)
        rate = errors.positive("schedule(epoch, rate)", self.schedule(*arguments), or_zero=True)
        self.model.optimizer.learning_rate = float(rate)
        if self.verbose:
            self._say(f"The learning rate for epoch {epoch + 1} is {float(rate):.4g}.")

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if logs is not None:
            logs["learning_rate"] = learning_rate_of(self.model)


class ReduceLROnPlateau(MonitorCallback):
    """Multiplies the rate by `factor` when a metric has not improved for `patience` epochs.

    Args:
        cooldown: For how many epochs after that it does not count.
        min_lr: The lowest rate that it sets. See `EarlyStopping` for the other arguments.
    """

    backed_up = ("best", "wait", "cooldown_counter")

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        if not 0 < factor < 1:
            raise ValueError(f"`factor` must lie between 0 and 1, but is {factor}.")
        self.factor, self.patience, self.verbose = factor, patience, verbose
        self.min_delta, self.cooldown, self.min_lr = min_delta, cooldown, min_lr
        self._watch(monitor, mode)
        self.wait = self.cooldown_counter = 0

    def on_train_begin(self, logs: Logs = None) -> None:
        require_settable_rate(self)
        self.best, self.wait, self.cooldown_counter = None, 0, 0

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        value, rate = self._current(logs), learning_rate_of(self.model) or 0.0
        if logs is not None:
            logs["learning_rate"] = rate
        if value is None:
            return
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self._beats(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and rate > np.float32(self.min_lr):
                self.model.optimizer.learning_rate = rate = max(rate * self.factor, self.min_lr)
                self.wait, self.cooldown_counter = 0, self.cooldown
                if self.verbose:
                    self._say(
                        f"{self.monitor} has stalled, so the learning rate falls to {rate:.4g}."
                    )
