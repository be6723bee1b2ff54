"""The bases of callbacks that act on a metric's progress, or every so many batches."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu.callbacks.base import Callback, Logs
from cornu.common import errors, naming
from cornu.core.conversion import to_numpy
from cornu.core.variable import Variable
from cornu.io import background


def learning_rate_of(model: Any) -> float | None:
    """Give the current learning rate of the model's optimizer, if it has a single one."""
    lr = getattr(model.optimizer, "learning_rate", None)
    return None if lr is None else float(to_numpy(lr))


def require_settable_learning_rate(callback: Callback) -> None:
    """Refuse an optimizer whose learning rate a callback cannot set."""
    if not isinstance(getattr(callback.model.optimizer, "learning_rate", None), Variable):
        raise ValueError(
            f"{type(callback).__name__} needs an optimizer with one `learning_rate` that is a "
            "number, and no schedule."
        )


def _words(name: str) -> list[str]:
    return sorted(naming.snake_case(name).lower().split("_"))


class MonitorCallback(Callback):
    """Follows the log entry `monitor`, which is best at its "min" or "max"; "auto" finds out."""

    min_delta = 0.0
    _own_op: Any = None

    def _set_monitor(self, monitor: str, mode: str, best: float | None = None) -> None:
        if (known := str(mode).lower()) not in ("auto", "min", "max"):
            warnings.warn(
                f'The mode {mode!r} is taken as "auto". Use "min" or "max".', stacklevel=3
            )
            known = "auto"
        self.monitor, self.mode, self.best = monitor, known, best

    @property
    def monitor_op(self) -> Callable[[Any, Any], Any] | None:
        """`np.greater` if the metric should rise, else `np.less`; None while that is not known."""
        if self._own_op is None and self.mode == "auto" and self.model is None:
            return None
        return self._own_op or (np.greater if self._direction() > 0 else np.less)

    @monitor_op.setter
    def monitor_op(self, op: Callable[[Any, Any], Any] | None) -> None:
        self._own_op = op

    def _direction(self) -> int:
        if self._own_op is not None:
            return 1 if self._own_op(1, 0) else -1
        if self.mode != "auto":
            return 1 if self.mode == "max" else -1
        name = self.monitor.removeprefix("val_")
        metrics = [
            part
            for metric in getattr(self.model, "metrics", ())
            for part in getattr(metric, "parts", [metric])
        ]
        # With several outputs, a metric's name follows that of its output.
        alike = [m for m in metrics if m._direction and f"_{name}".endswith(f"_{m.name}")]
        if alike:
            return 1 if max(alike, key=lambda m: len(m.name))._direction == "up" else -1
        if name.endswith(("loss", "error", "acc", "accuracy", "auc")):
            return -1 if name.endswith(("loss", "error")) else 1
        raise ValueError(
            f"{type(self).__name__} cannot tell whether {self.monitor!r} should rise or fall. "
            'Give it mode="max" or mode="min".'
        )

    def get_monitor_value(self, logs: Logs) -> float | None:
        """Give the entry `monitor` of the `logs`; None, with a warning, if there is none."""
        value = (logs or {}).get(self.monitor)
        if value is None:
            if alike := [name for name in logs or () if _words(name) == _words(self.monitor)]:
                raise ValueError(
                    f"{type(self).__name__} follows {self.monitor!r}, which the logs call "
                    f"{alike[0]!r}. Pass that as `monitor`."
                )
            warnings.warn(
                f"{type(self).__name__} follows {self.monitor!r}, but the logs have only "
                f"{list(logs or ())}.",
                stacklevel=2,
            )
        elif np.size(value) != 1:
            raise ValueError(
                f"{self.monitor!r} has shape {np.shape(value)}. Follow a single number."
            )
        return None if value is None else float(np.ravel(value)[0])

    def _is_improvement(self, value: float, other: float | None) -> bool:
        direction = self._direction()
        return not math.isnan(value) and (
            other is None or (value - other) * direction > self.min_delta
        )


class PeriodicCallback(Callback):
    """Calls `_on_interval` after each epoch, or each `save_freq` batches."""

    backed_up: tuple[str, ...] = ("_batches", "_in_epoch", "_epoch")
    _batches = _in_epoch = _epoch = 0

    def _set_frequency(self, save_freq: Any, argument: str = "save_freq") -> None:
        self.save_freq = (
            save_freq if save_freq == "epoch" else errors.whole_number(argument, save_freq)
        )

    _staging: background.Staging | None = None  # for writes in the background

    @property
    def _writes_behind(self) -> bool:
        """Whether this process is going to write copies of the variables."""
        return False

    def _in_background(self) -> background.Staging | None:
        """Give the `Staging` for a write, or None if copies of the variables are out of reach."""
        run = getattr(self.model, "_run", None)
        if self._staging is None and run is not None and not self._spans_processes():
            is_small = background.has_room_for_copies(run.variables())
            self._staging = background.Staging(run.writer) if is_small else None
        return self._staging

    def _finish_writing(self) -> None:
        staging, self._staging = self._staging, None
        if staging is not None:
            staging.wait()

    def _on_interval(self, batch: int | None, logs: dict[str, Any]) -> None:
        raise NotImplementedError

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch, self._in_epoch = epoch, 0
        run = getattr(self.model, "_run", None) if self._staging is None else None
        if run is not None and self._writes_behind and (staging := self._in_background()):
            staging.reserve(run.variables())

    def _is_due(self, batch: int) -> bool:
        """Count the steps up to this batch, and tell whether an interval has ended."""
        before, done = self._batches, self._steps_done(batch)
        self._batches += done - self._in_epoch  # several steps may run at once
        self._in_epoch, every = done, self.save_freq
        return bool(every and every != "epoch" and self._batches // every > before // every)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        if self._staging is not None:
            self._staging.wait(blocks=False)
        if self._is_due(batch):
            self._on_interval(batch, {} if logs is None else logs)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch
        if self.save_freq == "epoch":
            self._on_interval(None, logs or {})
