"""Carrying on after a crash."""

from __future__ import annotations

import contextlib
import warnings
from pathlib import Path
from typing import Any

from cornu.callbacks.base import Logs
from cornu.callbacks.monitoring import Periodic
from cornu.common.types import Config
from cornu.io.atomic import FilePath
from cornu.io.remote import local_path


class BackupAndRestore(Periodic):
    """Lets a `fit` that was cut short carry on exactly where its last backup was made.

    Run the same program again. Weights, optimizer, metrics, random state, the order of the data and
    the position in it come back. So do settings that were changed on the way, such as a dropout
    rate, and the attributes that other callbacks have `backed_up`.

    Args:
        backup_dir: A folder for this run alone.
        save_freq: "epoch", a number of batches, or False to restore without saving.
        double_checkpoint: Whether to keep the backup before the last too, for a failing disk.
        delete_checkpoint: Whether to remove the backup once training has finished.
    """

    _run: Any = None
    _goes_last = True  # it saves what the others have done, and overrides how they start

    def __init__(
        self,
        backup_dir: FilePath,
        save_freq: str | int = "epoch",
        double_checkpoint: bool = False,
        delete_checkpoint: bool = True,
    ) -> None:
        if not backup_dir:
            raise ValueError("`backup_dir` is empty. Name a folder.")
        self.backup_dir, self.save_freq = local_path(backup_dir), False
        if save_freq is not False:
            self._every(save_freq)
        self.double_checkpoint, self.delete_checkpoint = double_checkpoint, delete_checkpoint
        self._latest, self._previous = (
            Path(backup_dir, f"{name}.h5") for name in ("backup", "previous")
        )
        self._unfinished: Config | None = None

    def _read(self) -> Config | None:
        from cornu.io.backups import read_backup  # h5py is slow to import

        if not self._previous.exists():
            return read_backup(self._latest) if self._latest.exists() else None
        if self._latest.exists():
            try:
                return read_backup(self._latest)
            except ValueError as error:
                warnings.warn(f"Using the backup before the last. {error}", stacklevel=2)
                state = read_backup(self._previous)
                self._latest.unlink(True)  # or the next save would make it the previous one
                return state
        return read_backup(self._previous)

    def _tidy(self) -> None:
        for path in self._latest.parent.glob(f".{self._latest.name}.*.tmp"):  # left by a kill
            path.unlink(missing_ok=True)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._run = getattr(self.model, "_run", None)
        if self._run is None:
            raise ValueError("BackupAndRestore works only as a callback of `fit`.")
        _ = self._run.identity  # as a new run finds it, before callbacks change any setting
        if self._is_first:
            self._latest.parent.mkdir(parents=True, exist_ok=True)
            self._tidy()
        self._batches, self._unfinished = 0, None
        state = self._read()
        if (
            self._dist_context is not None
            and len(set(self._dist_context.gather(state and state["epoch"]))) > 1
        ):
            raise ValueError(
                f"The processes find different backups in {self.backup_dir}. Use a folder that "
                "they all share."
            )
        if state is None:
            return
        if problem := self._run.misfit(state):
            raise ValueError(
                f"The backup in {self.backup_dir} is of another model: {problem}. Use another "
                "`backup_dir`, or delete that one to start afresh."
            )
        self._run.restore(state)
        self._unfinished = state if self._run.training.feed.done else None

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_begin(epoch, logs)
        if self._unfinished is not None:  # this epoch has begun once already
            state, self._unfinished = self._unfinished, None
            self._run.restore(state)

    def _act(self, batch: int | None, logs: dict[str, Any]) -> None:
        from cornu.io.backups import write_backup

        state = self._run.state()
        if not self._is_first:
            for variable in state["variables"] if self._spans_processes() else ():
                variable.numpy()  # hands its shards over
            return
        if self.double_checkpoint and self._latest.exists():
            self._latest.replace(self._previous)
        write_backup(self._latest, state)

    def _settle(self) -> None:
        self._run = self._unfinished = None

    def on_train_end(self, logs: Logs = None) -> None:
        if self.delete_checkpoint and self._is_first:
            for path in (self._previous, self._latest):
                path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # it holds something of the user's
                self._latest.parent.rmdir()
