"""Progress bars."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Iterable
from typing import Any

from cornu.callbacks.base import Callback, Logs
from cornu.common.console import say
from cornu.common.settings import settings

_LOG_INTERVAL = 30.0


class Progbar:
    """A progress bar for a loop of your own, with its speed, the time left and running averages.

    In a terminal or notebook the line is redrawn. A log file gets a plain line every 30 seconds.

    Args:
        target: The total number of steps, or None if that is unknown.
        width: The bar's width in characters.
        verbose: 0 for no output, 1 for a bar, or 2 for one line at the end.
        interval: The shortest time between redraws, in seconds.
        stateful_metrics: The names of values to show as they are. All others are averaged.
        stateless_metrics: Alternatively, the names of the only values to average.
        unit_name: What the display calls a step.

    Example:
        >>> bar = cornu.utils.Progbar(target=3, verbose=0)
        >>> for loss in (0.9, 0.5, 0.4):
        ...     bar.add(1, [("loss", loss)])
    """

    def __init__(
        self,
        target: int | None,
        width: int = 20,
        verbose: int = 1,
        interval: float = 0.05,
        stateful_metrics: Iterable[str] | None = None,
        stateless_metrics: Iterable[str] | None = None,
        unit_name: str = "step",
    ) -> None:
        if stateful_metrics is not None and stateless_metrics is not None:
            raise ValueError("Give either `stateful_metrics` or `stateless_metrics`.")
        self.stateless_metrics = None if stateless_metrics is None else set(stateless_metrics)
        self.target, self.width, self.verbose, self.interval = target, width, verbose, interval
        self.stateful_metrics, self.unit_name = set(stateful_metrics or ()), unit_name
        self._in_terminal = sys.stdout is not None and sys.stdout.isatty()
        can_redraw = settings.interactive and (self._in_terminal or "ipykernel" in sys.modules)
        self._redraws = verbose == 1 and can_redraw
        self._values: dict[str, tuple[Any, int]] = {}
        self._seen = self._shown = self._skipped = 0
        self._start = time.monotonic()
        self._first: tuple[float, int] | None = None  # the first step also compiles
        self._drawn = 0.0 if self._redraws else self._start

    def is_due(self) -> bool:
        """Tell whether an update would be shown now."""
        interval = self.interval if self._redraws else _LOG_INTERVAL
        return self.verbose == 1 and time.monotonic() - self._drawn >= interval

    def update(
        self,
        current: int,
        values: Iterable[tuple[str, Any]] | None = None,
        finalize: bool | None = None,
    ) -> None:
        """Move the bar to a step.

        Args:
            current: The number of steps done so far.
            values: Pairs of a name and a value to show.
            finalize: Whether to end the line; by default when `current` reaches the target.
        """
        steps = max(current - self._seen, 1)
        for name, value in values or ():
            total, count = self._values.get(name, (0.0, 0))
            averaged = self.stateless_metrics
            is_final = name in self.stateful_metrics if averaged is None else name not in averaged
            self._values[name] = (
                (value, 0) if is_final else (total + float(value) * steps, count + steps)
            )
        self._seen = current
        if finalize is None:
            finalize = self.target is not None and current >= self.target
        if self.verbose and (finalize or self.is_due()):
            self._draw(finalize)
        if self._first is None and current:
            self._first = (time.monotonic(), current)

    def add(self, n: int, values: Iterable[tuple[str, Any]] | None = None) -> None:
        """Advance the bar by `n` steps, with `values` as pairs of a name and a value to show."""
        self.update(self._seen + n, values)

    def _draw(self, final: bool) -> None:
        self._drawn = now = time.monotonic()
        since, before = (
            self._first
            if self._first and self._seen > self._first[1]
            else (self._start, self._skipped)
        )
        each = (now - since) / max(self._seen - before, 1)
        target = self.target or (self._seen if final else None)
        head = f"{self._seen:{len(str(target))}}/{target}" if target else f"{self._seen}/?"
        if target and self.verbose == 1:
            done = min(self.width * self._seen // target, self.width)
            head += f" [{'=' * done:{self.width}}]"
        left = f"{_duration(each * (target - self._seen))} left" if target and not final else None
        parts = [head, left or _duration(now - self._start), f"{_duration(each)}/{self.unit_name}"]
        parts += [
            f"{k}: {_number(total / n if n else total)}" for k, (total, n) in self._values.items()
        ]
        line = " - ".join(parts).ljust(self._shown)
        if self._in_terminal and not final:  # a wrapped line cannot be redrawn
            line = line[: shutil.get_terminal_size().columns - 1]
        self._shown = len(line) * self._redraws
        say("\r" * self._redraws + line, end="" if self._redraws and not final else "\n")


def _duration(seconds: float) -> str:
    if seconds >= 60:
        minutes, rest = divmod(round(seconds), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{rest:02}".removeprefix("0:")
    if seconds >= 1:
        return f"{seconds:.0f}s"
    return f"{seconds * 1e3:.0f}ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f}us"


def _number(value: Any) -> str:
    if not isinstance(value, float):
        return " ".join(str(value).split())
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.4e}"


class ProgbarLogger(Callback):
    """Prints the progress and the metrics of `fit`, `evaluate` and `predict`.

    Those methods add it by themselves, and their `verbose` sets what it shows: 0 nothing, 1 a
    progress bar, and 2 one line for each epoch. In a terminal or notebook the bar is redrawn, and a
    log file gets a plain line every 30 seconds. Pass one yourself only to set its place among the
    callbacks, or to use a subclass.

    Example:
        >>> model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> x = y = np.ones((4, 1), "float32")
        >>> progress = cornu.callbacks.ProgbarLogger()
        >>> history = model.fit(x, y, callbacks=[progress], verbose=2)  # doctest: +ELLIPSIS
        1/1 - ... - loss: ...
    """

    _chief_only = True

    _training = False
    _bar: Progbar

    def _begin(self) -> None:
        verbose = self.params["verbose"]
        self._bar = Progbar(self.params["steps"], verbose=1 if verbose == "auto" else verbose)
        self._done = 0

    def _show(self, logs: Logs, final: bool) -> None:
        shown = final or self._bar.is_due()  # reading the logs waits for the device
        values = list(logs.items()) if shown and logs is not None else []
        self._bar.stateful_metrics.update(name for name, _ in values)
        self._bar.update(self._done, values, finalize=final)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._training = True

    def on_train_end(self, logs: Logs = None) -> None:
        self._training = False

    def _cleanup(self) -> None:
        self._training = False

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._begin()
        if (run := getattr(self.model, "_run", None)) is not None:
            # A resumed epoch has done some steps already, and has taken no time for them.
            self._done = self._bar._skipped = run.training.feed.done
        if self._bar.verbose and self.params["epochs"] > 1:
            say(f"Epoch {epoch + 1}/{self.params['epochs']}")

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._done = self._steps_done(batch)
        self._show(logs, final=False)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._show(logs, final=True)

    def on_test_begin(self, logs: Logs = None) -> None:
        if not self._training:
            self._begin()

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        if not self._training:
            self.on_train_batch_end(batch, logs)

    def on_test_end(self, logs: Logs = None) -> None:
        if not self._training:
            self._show(logs, final=True)

    on_predict_begin, on_predict_end = on_test_begin, on_test_end

    def on_predict_batch_end(self, batch: int, logs: Logs = None) -> None:
        self.on_test_batch_end(batch)
