"""Callbacks that save the model as it trains."""

from __future__ import annotations

import os
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

from cornu.callbacks.base import LambdaCallback, Logs
from cornu.callbacks.monitoring import MonitorCallback, PeriodicCallback
from cornu.common import errors
from cornu.common.state import scoped
from cornu.common.types import Config
from cornu.io import urls
from cornu.io.atomic import FilePath, make_folder_for
from cornu.io.background import Staging
from cornu.io.remote import is_on_hub, local_path, path_or_url
from cornu.io.sharded import ShardStaging, is_shared
from cornu.serialization.builtins import is_built_in
from cornu.weights import orbax


class _Checkpoint(PeriodicCallback, MonitorCallback):
    backed_up = (*PeriodicCallback.backed_up, "best")

    def _set_up(self, arguments: Config) -> None:
        self._set_monitor(
            arguments["monitor"], arguments["mode"], arguments["initial_value_threshold"]
        )
        self._set_frequency(arguments["save_freq"])
        self.verbose, self.save_best_only = arguments["verbose"], arguments["save_best_only"]
        self.save_weights_only = arguments["save_weights_only"]

    def _save(self, batch: int | None, logs: dict[str, Any]) -> str:
        """Save, and say where."""
        raise NotImplementedError

    def _on_interval(self, batch: int | None, logs: dict[str, Any]) -> None:
        value = self.get_monitor_value(logs) if self.save_best_only else None
        if self.save_best_only and (value is None or not self._is_improvement(value, self.best)):
            message = f"{self.monitor} is no better than {self.best}, so nothing is saved"
        else:
            message = f"saved to {self._save(batch, logs)}"
            self.best = self.best if value is None else value
        if self.verbose:
            self._print(f"\nEpoch {self._epoch + 1}: {message}.")


class ModelCheckpoint(_Checkpoint):
    """Saves the model or its weights during training, at intervals or whenever it is at its best.

    Each file is replaced whole or not at all, so a crash leaves the last checkpoint intact. Read it
    with `cornu.saving.load_model` or `model.load_weights`. To resume an interrupted `fit` exactly,
    use `BackupAndRestore`.

    Args:
        filepath: Where to save. It ends in ".keras" or ".h5", or with `save_weights_only` in
            ".weights.h5" or ".safetensors". It may have format fields for `epoch` and `batch`,
            which count from 1, and for any log entry, as in "{epoch}-{val_loss:.2f}.keras". Missing
            folders are created. It may be a URL.
        monitor: The name of the log entry to follow, such as "val_loss" or "val_accuracy". If the
            logs lack it, you get a warning.
        verbose: 1 to print what it does, or 0 to stay silent.
        save_best_only: Whether to save only when `monitor` is at its best so far.
        save_weights_only: Whether to call `model.save_weights` instead of `model.save`.
        mode: Whether `monitor` is best at its "min" or its "max". "auto" tells from the metric or
            its name, and raises an error if it cannot.
        save_freq: "epoch" to save after each epoch, or a number to save every so many batches.
            Validation results are in the logs only after an epoch.
        initial_value_threshold: With `save_best_only`, the value that `monitor` has to beat before
            the first save.
        save_on_background: Whether training waits only for a copy of the variables, which is kept
            in memory. `fit` raises what a write raises, and returns when the last is done. By
            default it does, unless code of yours may want the file at once: a subclass, an
            overridden `save`, or a callback that comes later in the list. For a model that is
            sharded over processes, they all have to see the folder.

    Example:
        >>> import os, tempfile
        >>> model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> x = y = np.ones((4, 1), "float32")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     checkpoint = cornu.callbacks.ModelCheckpoint(folder + "/epoch-{epoch}.keras")
        ...     history = model.fit(x, y, epochs=2, callbacks=[checkpoint], verbose=0)
        ...     print(sorted(os.listdir(folder)))
        ['epoch-1.keras', 'epoch-2.keras']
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
        *,
        save_on_background: bool | None = None,
    ) -> None:
        self._set_up(locals())
        self.filepath, self.save_on_background = path_or_url(filepath), save_on_background
        name = self.filepath.lower()
        suffixes = (".weights.h5", ".safetensors") if save_weights_only else (".keras", ".h5")
        if not name.endswith(suffixes) or (name.endswith(".weights.h5") and not save_weights_only):
            raise ValueError(
                f"With save_weights_only={save_weights_only}, `filepath` must end in "
                f"`{suffixes[0]}`, unlike {self.filepath!r}."
            )

    def _path(self, logs: dict[str, Any]) -> str:
        fields = {**logs, "epoch": self._epoch + 1, "batch": self._in_epoch}
        try:
            return self.filepath.format(**fields)
        except (KeyError, IndexError) as error:
            raise ValueError(
                f"`filepath` {self.filepath!r} has the field {error}, which is none of "
                f"{list(fields)}."
            ) from None

    def _is_watched(self, save: Any) -> bool:
        """Tell whether code of the user's runs next, which may look for the file."""
        callbacks = getattr(getattr(self.model, "_run", None), "callbacks", None)
        listed = [] if callbacks is None else callbacks.callbacks
        later = listed[listed.index(self) :] if self in listed else [None]
        is_ours = all(is_built_in(type(x)) and not isinstance(x, LambdaCallback) for x in later)
        return not (is_ours and is_built_in(save))

    def _cleanup(self) -> None:
        try:
            self._finish_writing()
        except Exception:
            self.best = self._best_on_disk
            raise

    def on_train_end(self, logs: Logs = None) -> None:
        if self._dist_context is not None:
            self._dist_context.gather(None)  # the first process has finished writing by now

    @property
    def _writes_behind(self) -> bool:
        return self._is_chief and self._wants_background

    @property
    def _wants_background(self) -> bool:
        wanted = self.save_on_background
        return not self._is_watched(self._saver) if wanted is None else wanted

    @property
    def _saver(self) -> Any:
        return self.model.save_weights if self.save_weights_only else self.model.save

    def _staging_for(self, path: str) -> Staging | None:
        """Wait for the last write, and give the `Staging` for this one if it can have any."""
        if not self._spans_processes():
            staging = self._in_background() if self._writes_behind else None
            if staging is not None:
                staging.wait()
            return staging
        self._finish_writing()
        context, run = self._dist_context, getattr(self.model, "_run", None)
        is_wanted = run is not None and self._wants_background and not is_on_hub(path)
        agreed = context.gather(os.path.dirname(path) or "." if is_wanted else None)
        if run is not None and all(agreed) and is_shared(agreed[0], context):
            name = f".shards-{zlib.crc32(context.gather(self.filepath)[0].encode()):08x}"
            self._staging = ShardStaging(run.writer, context, urls.join(agreed[0], name))
        return self._staging

    def _save(self, batch: int | None, logs: dict[str, Any]) -> str:
        path = self._path(logs)
        with scoped(staging=self._staging_for(path)):
            self._best_on_disk = self.best
            if self._is_chief:
                make_folder_for(path)
                self._saver(path)
            elif self._spans_processes():  # it has to hand its shards over, in the file's order
                with tempfile.TemporaryDirectory() as scratch:
                    self._saver(Path(scratch, Path(path).name))
        if self._dist_context is not None:
            self._dist_context.gather(None)  # so that no process looks for the file too early
        return path


class OrbaxCheckpoint(_Checkpoint):
    """Saves checkpoints with Orbax, in the background, and deletes old ones.

    It needs `pip install "cornu[orbax]"`. Each checkpoint is a folder that is numbered by its
    epoch, from 0, or by its step; numbers go on above those that the directory already has.
    `cornu.saving.load_model` and `model.load_weights` take one of those folders, or the directory
    for its latest.

    Args:
        directory: The local folder that holds the checkpoints.
        monitor: The name of the log entry to follow, such as "val_loss" or "val_accuracy". If the
            logs lack it, you get a warning.
        verbose: 1 to print what it does, or 0 to stay silent.
        save_best_only: Whether to save only when `monitor` is at its best so far.
        mode: Whether `monitor` is best at its "min" or its "max". "auto" tells from the metric or
            its name, and raises an error if it cannot.
        save_freq: "epoch" to save after each epoch, or a number to save every so many batches.
            Validation results are in the logs only after an epoch.
        initial_value_threshold: With `save_best_only`, the value that `monitor` has to beat before
            the first save.
        max_to_keep: How many of the latest checkpoints to keep, or None for all.
        save_on_background: Whether training goes on while a checkpoint is written. `fit` waits for
            the last one before it returns.
        save_weights_only: Whether to leave out the model's architecture, so that only
            `load_weights` can read the checkpoint.

    Example:
        >>> def train_and_reload(model, x, y, directory):
        ...     checkpoint = cornu.callbacks.OrbaxCheckpoint(directory, max_to_keep=2)
        ...     model.fit(x, y, epochs=5, callbacks=[checkpoint])
        ...     return cornu.saving.load_model(directory)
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
        """Block until all checkpoints that are being written in the background are on disk."""
        self.checkpointer.wait()

    def _cleanup(self) -> None:
        self.wait_until_finished()

    def is_multihost_enabled(self) -> bool:
        """Tell whether several JAX processes write each checkpoint together."""
        return bool(sys.modules["jax"].process_count() > 1)

    def is_primary_host(self) -> bool:
        """Tell whether this is the first JAX process, as it is when there is only one."""
        return bool(sys.modules["jax"].process_index() == 0)
