"""The record of a `fit`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cornu.callbacks.base import Callback, Logs
from cornu.common import errors
from cornu.common.lazy import optional
from cornu.io.atomic import FilePath, replacing


class History(Callback):
    """Records the loss and metrics of each epoch. `fit` adds one by itself, and returns it.

    Attributes:
        history: A dict with a list of values for each log entry, such as "loss" and "val_loss".
            Validation results have values only for the epochs that were validated.
        epoch: The indices of the finished epochs, from 0.

    Example:
        >>> model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> x = y = np.ones((4, 1), "float32")
        >>> history = model.fit(x, y, epochs=2, validation_data=(x, y), verbose=0)
        >>> sorted(history.history), history.epoch
        (['loss', 'val_loss'], [0, 1])
    """

    backed_up = ("history", "epoch", "_epochs_of")

    def __init__(self) -> None:
        self.history: dict[str, list[Any]] = {}
        self.epoch: list[int] = []
        self._epochs_of: dict[str, list[int]] = {}  # validation may skip some

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self.epoch.append(epoch)
        for name, value in (logs or {}).items():
            self.history.setdefault(name, []).append(value)
            self._epochs_of.setdefault(name, []).append(epoch)

    def plot(self, metrics: Sequence[str] | None = None, path: FilePath | None = None) -> Any:
        """Draw the learning curves: a chart of each metric by epoch, with its validation curve.

        It needs matplotlib, which `pip install "cornu[plot]"` installs.

        Args:
            metrics: The names of the metrics to draw, such as `["loss"]`; by default all.
            path: A file to save the picture in. Its suffix, such as ".png", sets the format.

        Returns:
            The matplotlib `Figure`, which `matplotlib.pyplot.show()` puts on the screen.

        Example:
            >>> history = cornu.callbacks.History()
            >>> history.on_epoch_end(0, {"loss": 0.9, "val_loss": 1.0})
            >>> [axes.get_title() for axes in history.plot().axes]
            ['loss']
        """
        pyplot = optional("matplotlib.pyplot", "plot", "`History.plot`")
        known = [
            name
            for name in self.history
            if not (name.startswith("val_") and name[4:] in self.history)
        ]
        names = (
            sorted(known, key=lambda name: name != "loss")
            if metrics is None
            else np.ravel(metrics).tolist()
        )
        if not names:
            raise ValueError("There is nothing to draw: no epoch has been finished.")
        for name in names:
            errors.one_of("metrics", name, list(self.history))
        columns = min(len(names), 3)
        rows = math.ceil(len(names) / columns)
        figure = pyplot.figure(figsize=(4.2 * columns, 3.2 * rows), layout="constrained")
        for number, name in enumerate(names, 1):
            axes = figure.add_subplot(rows, columns, number)
            for key, label, colour in (
                (name, "training", "C0"),
                (f"val_{name}", "validation", "C1"),
            ):
                if values := self.history.get(key):
                    epochs = np.add(self._epochs_of.get(key, range(len(values))), 1)
                    lines = axes.plot(
                        epochs, np.reshape(values, (len(values), -1)), ".-", color=colour
                    )
                    lines[0].set_label(label)
            axes.set_title(name, parse_math=False)
            axes.set_xlabel("epoch")
            axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
            axes.grid(alpha=0.3)
            if f"val_{name}" in self.history:
                axes.legend()
        if path is not None:
            with replacing(path) as file:
                figure.savefig(file, format=Path(path).suffix[1:] or None)
        return figure
