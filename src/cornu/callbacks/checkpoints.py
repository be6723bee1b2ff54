"""Callbacks that save the model as it trains."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from cornu.callbacks.monitoring import MonitorCallback, Periodic
from cornu.common import errors
from cornu.common.types import Config
from cornu.io.atomic import FilePath
from cornu.io.remote import is_on_hub, local_or_hub_path, local_path
from cornu.weights import orbax


class _Saving(Periodic, MonitorCallback):
    backed_up = (*Periodic.backed_up, "best")

    def _set_up(self, arguments: Config) -> None:
        self._watch(arguments["monitor"], arguments["mode"], arguments["initial_value_threshold"])
        self._every(arguments["save_freq"])
        self.verbose, self.save_best_only = arguments["verbose"], arguments["save_best_only"]
        self.save_weights_only = arguments["save_weights_only"]

    def _save(self, batch: int | None, logs: dict[str, Any]) -> str:
        """Save, and say where."""
        raise NotImplementedError

    def _act(self, batch: int | None, logs: dict[str, Any]) -> None:
        value = self._current(logs) if self.save_best_only else None
        if self.save_best_only and (value is None or not self._beats(value, self.best)):
            news = f"{self.monitor} is no better than {self.best}, so nothing is saved"
        else:
            news = f"saved to {self._save(batch, logs)}"
            self.best = self.best if value is None else value
        if self.verbose:
            self._say(f"\nEpoch {self._epoch + 1}: {news}.")


class ModelCheckpoint(_Saving):
    """Saves the model or its weights, each time replacing a file whole or not at all.

    Args:
        filepath: It may hold fields for `epoch`, `batch` and the logs: "{epoch}-{loss:.2f}.keras".
        monitor: The log entry that says which model is best.
        verbose: Whether to say what it does.
        save_best_only: Whether to save only when `monitor` is at its best so far.
        save_weights_only: Whether to write a `.weights.h5` file, and not a `.keras` one.
        mode: "min", "max", or "auto" to tell from the metric.
        save_freq: "epoch", or a number of batches.
        initial_value_threshold: What `monitor` has to beat at first.
    """

    def __init__(
        self,
        filepath: FilePath,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        initial_value_threshold: float | None = None,
    ) -> None:
        self._set_up(locals())
        self.filepath = local_or_hub_path(filepath)
        name = self.filepath.lower()
        suffixes = (".weights.h5", ".safetensors") if save_weights_only else (".keras", ".h5")
        if not name.endswith(suffixes) or (name.endswith(".weights.h5") and not save_weights_only):
            raise ValueError(
                f"With save_weights_only={save_weights_only}, `filepath` must end in "
                f"`{suffixes[0]}`, unlike {self.filepath!r}."
            )

    def _save(self, batch: int | None, logs: dict[str, Any]) -> str:
        fields = {**logs, "epoch": self._epoch + 1, "batch": self._in_epoch}
        try:
            path = self.filepath.format(**fields)
        except (KeyError, IndexError) as error:
            raise ValueError(
                f"`filepath` {self.filepath!r} has the field {error}, which is none of "
                f"{list(fields)}."
            ) from None
        save = self.model.save_weights if self.save_weights_only else self.model.save
        if self._is_first:
            if not is_on_hub(path):
                Path(local_path(path)).parent.mkdir(parents=True, exist_ok=True)
            save(path)
        elif self._spans_processes():  # it has to hand its shards over, in the file's order
            with tempfile.TemporaryDirectory() as scratch:
                save(Path(scratch, Path(path).name))
        if self._dist_context is not None:
            self._dist_context.gather(None)  # so that no process looks for the file too early
        return path


class OrbaxCheckpoint(_Saving):
    """Saves the model with Orbax, in a numbered folder for each epoch or step.

    `load_model` and `load_weights` take the directory, for its latest, or one of those folders.
    See `ModelCheckpoint` for the other arguments.

    Args:
        directory: Where the folders go.
        max_to_keep: How many of the latest to keep; None for all.
        save_on_background: Whether training goes on while one is written.
    """

    def __init__(
        self,
        directory: FilePath,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        initial_value_threshold: float | None = None,
        max_to_keep: int | None = 1,
        save_on_background: bool = True,
        save_weights_only: bool = False,
    ) -> None:
        self._set_up(locals())
        self.directory, self.save_on_background = local_path(directory), save_on_background
        self.max_to_keep = (
            max_to_keep if max_to_keep is None else errors.whole_number("max_to_keep", max_to_keep)
        )
        self.checkpointer = orbax.checkpointer(directory, max_to_keep)

    def _save(self, batch: int | None, logs: dict[str, Any]) -> str:
        # Orbax keeps the highest numbers, so those of an earlier run must not be above ours.
        self.wait_until_finished()
        latest = self.checkpointer.latest
        step = max(
            self._epoch if batch is None else self._batches,
            0 if latest is None else latest.step + 1,
        )
        orbax.write(self.checkpointer, step, self.model, self.save_weights_only)
        if not self.save_on_background:
            self.wait_until_finished()
        return os.path.join(self.directory, str(step))

    def wait_until_finished(self) -> None:
        """Wait until all that has been saved is on disk."""
        self.checkpointer.wait()

    def _settle(self) -> None:
        self.wait_until_finished()

    def is_multihost_enabled(self) -> bool:
        """Tell whether several JAX processes write each checkpoint together."""
        return bool(sys.modules["jax"].process_count() > 1)

    def is_primary_host(self) -> bool:
        """Tell whether this is the first of those processes."""
        return bool(sys.modules["jax"].process_index() == 0)
