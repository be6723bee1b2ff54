"""Callbacks that set the learning rate. They put it in the logs as "learning_rate"."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu.callbacks.base import Callback, Logs
from cornu.callbacks.monitoring import (
    MonitorCallback,
    learning_rate_of,
    require_settable_learning_rate,
)
from cornu.common import errors
from cornu.common.obsolete import ignoring


class LearningRateScheduler(Callback):
    """Sets the learning rate before each epoch, from a Python function.

    It adds "learning_rate" to the epoch's logs. The optimizer's learning rate must be a plain
    number, and not a schedule. To change it at every step, use `cornu.optimizers.schedules`
    instead.

    Args:
        schedule: A function `schedule(epoch, learning_rate)` or `schedule(epoch)` that returns the
            new learning rate. It gets the epoch's index, from 0, and the current one.
        verbose: 1 to print each learning rate, or 0 to stay silent.

    Example:
        >>> model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> x = y = np.ones((4, 1), "float32")
        >>> halve = cornu.callbacks.LearningRateScheduler(lambda epoch: 0.25 / 2**epoch)
        >>> model.fit(x, y, epochs=3, callbacks=[halve], verbose=0).history["learning_rate"]
        [0.25, 0.125, 0.0625]
    """

    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        if not callable(schedule):
            raise ValueError(f"`schedule` must be a function of the epoch, not {schedule!r}.")
        self.schedule, self.verbose = schedule, verbose

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        require_settable_learning_rate(self)
        arguments: tuple[Any, ...] = (epoch, learning_rate_of(self.model))
        try:
            inspect.signature(self.schedule).bind(*arguments)
        except TypeError:
            arguments = (epoch,)
        lr = errors.positive("schedule(epoch, rate)", self.schedule(*arguments), or_zero=True)
        self.model.optimizer.learning_rate = float(lr)
        if self.verbose:
            self._print(f"The learning rate for epoch {epoch + 1} is {float(lr):.4g}.")

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if logs is not None:
            logs["learning_rate"] = learning_rate_of(self.model)


class ReduceLROnPlateau(MonitorCallback):
    """Lowers the learning rate when a metric has stopped improving.

    It adds "learning_rate" to the epoch's logs. The optimizer's learning rate must be a plain
    number, and not a schedule.

    Args:
        monitor: The name of the log entry to follow, such as "val_loss" or "val_accuracy". If the
            logs lack it, you get a warning.
        factor: What the learning rate is multiplied by, between 0 and 1.
        patience: It is lowered after so many epochs in a row without improvement.
        verbose: 1 to print what it does, or 0 to stay silent.
        mode: Whether `monitor` is best at its "min" or its "max". "auto" tells from the metric or
            its name, and raises an error if it cannot.
        min_delta: The amount by which a value must beat the best so far to count as an improvement.
        cooldown: After a reduction, epochs count towards `patience` again only from the
            `cooldown`-th on.
        min_lr: The lowest learning rate that it sets.

    Example:
        >>> model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Dense(1)])
        >>> model.compile(cornu.optimizers.SGD(0.25), "mse")
        >>> x = y = np.ones((4, 1), "float32")
        >>> # With so large a `min_delta`, no epoch after the first counts as an improvement.
        >>> reduce = cornu.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=1, min_delta=99)
        >>> model.fit(x, y, epochs=4, callbacks=[reduce], verbose=0).history["learning_rate"]
        [0.25, 0.25, 0.125, 0.0625]
    """

    backed_up = ("best", "wait", "cooldown_counter")

    @ignoring("epsilon", "Use `min_delta`.")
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
        self._set_monitor(monitor, mode)
        self.wait = self.cooldown_counter = 0

    def in_cooldown(self) -> bool:
        """Tell whether it is still waiting after the last reduction."""
        return self.cooldown_counter > 0

    def on_train_begin(self, logs: Logs = None) -> None:
        require_settable_learning_rate(self)
        self.best, self.wait, self.cooldown_counter = None, 0, 0

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        value, lr = self.get_monitor_value(logs), learning_rate_of(self.model) or 0.0
        if logs is not None:
            logs["learning_rate"] = lr
        if value is None:
            return
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self._is_improvement(value, self.best):
            self.best, self.wait = value, 0
        elif not self.in_cooldown():
            self.wait += 1
            if self.wait >= self.patience and lr > np.float32(self.min_lr):
                self.model.optimizer.learning_rate = lr = max(lr * self.factor, self.min_lr)
                self.wait, self.cooldown_counter = 0, self.cooldown
                if self.verbose:
                    self._print(
                        f"{self.monitor} has stalled, so the learning rate falls to {lr:.4g}."
                    )
