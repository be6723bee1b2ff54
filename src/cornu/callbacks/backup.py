"""Resuming training after a crash."""

from __future__ import annotations

import contextlib
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cornu.callbacks.base import Logs
from cornu.callbacks.monitoring import PeriodicCallback
from cornu.callbacks.preemption import Preemption
from cornu.common.types import Config
from cornu.io import urls
from cornu.io.atomic import FilePath, make_folder_for
from cornu.io.background import Staging
from cornu.io.remote import is_url, path_or_url
from cornu.io.sharded import ShardWriter, is_shared, remove_shards


class BackupAndRestore(PeriodicCallback):
    """Backs training up, so that an interrupted `fit` resumes exactly where the backup was made.

    After a crash or a preemption, run the same program again. Weights, optimizers, metrics, random
    state, the order of the data and the position in it come back, also in the middle of an epoch.
    So do the history, the state of the built-in callbacks, and settings that a callback has changed
    in the model, such as a dropout rate. In a callback of your own, list the attributes to keep in
    `backed_up`. `on_epoch_begin` is called again for an unfinished epoch, and the state is restored
    after it.

    On one CPU backend, the result equals that of an unbroken run bit for bit, as far as the data
    repeats itself:

    - Arrays and Grain's `MapDataset` give the same batches, from the very position.
    - So does a `PyDataset`. Its hooks are called again for the finished epochs, which repeats a
      shuffle of its own if that is seeded.
    - A torch `DataLoader` gives the same order, shuffled or not. The batches before the position
      are loaded and dropped.
    - Generators, other iterables and `tf.data` start afresh, and the batches before the position
      are dropped. They match only if they repeat themselves, which a `tf.data` shuffle that changes
      with each pass does not.
    - Random numbers that are drawn while loading are the same in worker processes, unless those are
      persistent. They differ in threads, which run ahead of the backup.

    On TensorFlow this holds for batches of one size with a shorter last one. Further shapes, such
    as sequences of many lengths, share a graph that rounds differently. A resumed run may give that
    graph other batches, and training can make the difference grow.

    A backup also resumes on another backend, to within rounding if
    `config.enable_portable_random()` is on. One from a model with other layers, shapes or metrics,
    or another kind of optimizer, is refused with a `ValueError`.

    On SIGTERM, as before a preemption, it lets the step or the validation finish, backs up, and
    raises `SystemExit(143)`. A handler of your own takes precedence.

    The backup is one HDF5 file, `backup.h5`, that is replaced whole or not at all. If weights are
    sharded over processes, each first writes its own shards to a folder beside it, through
    `torch.distributed.checkpoint`, or on JAX through Orbax, or with a URL or without Orbax as
    safetensors. Such a backup resumes on any number of devices, and on another backend if the
    library that wrote it is installed. Keras reads no backup. To keep models for later use, use
    `ModelCheckpoint`.

    Args:
        backup_dir: A folder for this run alone, which may be a URL. The processes of a distributed
            run must all see it.
        save_freq: "epoch" to back up after each epoch, a number to do so every so many batches, or
            False to restore without saving.
        double_checkpoint: Whether to keep the backup before the last too, as `previous.h5`. It is
            used if the last one cannot be read.
        delete_checkpoint: Whether to delete the backup once `fit` has finished.
        save_on_background: Whether training waits only for a copy of the variables, which is kept
            in memory. `fit` raises what a write raises, and returns when the last is done.

    Example:
        >>> import contextlib, tempfile
        >>> model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> x = y = np.ones((4, 1), "float32")
        >>> def crash(epoch, logs):
        ...     if epoch == 2:
        ...         raise RuntimeError("power cut")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     backup = cornu.callbacks.BackupAndRestore(f"{folder}/backup")
        ...     fault = cornu.callbacks.LambdaCallback(on_epoch_begin=crash)
        ...     with contextlib.suppress(RuntimeError):
        ...         model.fit(x, y, epochs=4, callbacks=[backup, fault], verbose=0)
        ...     report = cornu.callbacks.LambdaCallback(on_epoch_begin=lambda i, logs: print(i))
        ...     history = model.fit(x, y, epochs=4, callbacks=[backup, report], verbose=0)
        2
        3
    """

    _run: Any = None
    _opened: Any = None  # the files of a backup, until it has been restored
    _shards: str | None = None  # the folder that the last backup names
    _preemption: Preemption | None = None
    _runs_last = True  # it saves what the others have done, and overrides how they start

    def __init__(
        self,
        backup_dir: FilePath,
        save_freq: str | int = "epoch",
        double_checkpoint: bool = False,
        delete_checkpoint: bool = True,
        *,
        save_on_background: bool = True,
    ) -> None:
        if not backup_dir:
            raise ValueError("`backup_dir` is empty. Name a folder.")
        self.backup_dir, self.save_freq = path_or_url(backup_dir), False
        self.save_on_background = save_on_background
        if save_freq is not False:
            self._set_frequency(save_freq)
        self.double_checkpoint, self.delete_checkpoint = double_checkpoint, delete_checkpoint
        self._latest, self._previous = (
            urls.join(self.backup_dir, f"{name}.h5") for name in ("backup", "previous")
        )
        self._unfinished: Config | None = None

    @property
    def _writes_behind(self) -> bool:
        return bool(self.save_on_background and self.save_freq and self._is_chief)

    def _read(self) -> Config | None:
        from cornu.io.backups import read_backup  # h5py is slow to import

        if not urls.kind_of(self._previous):
            return read_backup(self._latest, self._opened) if urls.kind_of(self._latest) else None
        if urls.kind_of(self._latest):
            try:
                return read_backup(self._latest, self._opened)
            except ValueError as error:
                warnings.warn(f"Using the backup before the last. {error}", stacklevel=2)
                state = read_backup(self._previous, self._opened)
                self._is_damaged = True
                return state
        return read_backup(self._previous, self._opened)

    def _remove_temporary_files(self) -> None:
        if not is_url(self.backup_dir):
            for path in Path(self.backup_dir).glob(".backup.h5.*.tmp"):  # left by a kill
                path.unlink(missing_ok=True)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._run = getattr(self.model, "_run", None)
        if self._run is None:
            raise ValueError("BackupAndRestore works only as a callback of `fit`.")
        _ = self._run.identity  # as a new run finds it, before callbacks change any setting
        if self._is_chief:
            make_folder_for(self._latest)
            self._remove_temporary_files()
        context = self._dist_context
        is_many = context is not None and context.processes > 1
        if is_many and self.save_freq and not is_shared(self.backup_dir, context):
            raise ValueError(
                f"Not all processes see the folder {self.backup_dir}, so they could not resume "
                "from it. Use a shared file system or a URL."
            )
        self._batches, self._unfinished = 0, None
        self._preemption = Preemption(self._dist_context) if self.save_freq else None
        self._opened, self._is_damaged = contextlib.ExitStack(), False
        state = self._read()
        if is_many and len(set(context.gather(state and state["epoch"]))) > 1:
            raise ValueError(
                f"The processes find different backups in {self.backup_dir}. Use a folder that "
                "they all share."
            )
        self._shards = state["shards"] if state else None
        if state is None:
            return
        if self._is_damaged and self._is_chief:  # or the next save would make it the previous one
            urls.remove(self._latest)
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
        self._opened.close()

    def _on_interval(self, batch: int | None, logs: dict[str, Any]) -> None:
        state, shards = self._run.state(), None
        if self._spans_processes():
            self._finish_writing()
            shards = ShardWriter.of(state["variables"], self._dist_context, self.backup_dir)
            self._staging = Staging(self._run.writer) if self.save_on_background else None
        elif not self._is_chief:
            return
        staging = self._in_background() if self.save_on_background else None
        write = (
            shards.write if shards and not self._is_chief else self._writer(state, staging, shards)
        )
        if staging is None:
            self._run.writer.finish()  # the backup counts on the checkpoints before it
            write()
        else:
            staging.start(write)

    def _writer(
        self, state: Config, staging: Staging | None, shards: ShardWriter | None
    ) -> Callable[[], None]:
        """Give the function with which the first process replaces the backup."""
        from cornu.io.backups import backup_writer

        write = backup_writer(self._latest, state, staging.copy if staging else lambda x: x, shards)

        def replace() -> None:
            if shards is not None:
                shards.write()
            if self.double_checkpoint and urls.kind_of(self._latest):
                urls.keep_as(self._latest, self._previous)
            write()  # which commits the shards
            before, self._shards = self._shards, shards.name if shards else None
            if before or shards:
                kept = self._shards, before if self.double_checkpoint else None
                remove_shards(self.backup_dir, kept)

        return replace

    def _leave_if_preempted(self, is_saved: bool) -> None:
        if self._preemption is not None and self._preemption.is_due():
            if not is_saved:
                self._on_interval(None, {})
            self._finish_writing()
            if self._dist_context is not None:
                self._dist_context.gather(None)  # a launcher kills all once one has left
            raise SystemExit(128 + signal.SIGTERM)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        super().on_train_batch_end(batch, logs)
        self._leave_if_preempted(is_saved=self.save_freq == 1)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_end(epoch, logs)
        self._leave_if_preempted(is_saved=self.save_freq == "epoch")

    def _cleanup(self) -> None:
        preemption, self._preemption = self._preemption, None
        self._run = self._unfinished = None
        if self._opened is not None:
            self._opened.close()
        try:
            self._finish_writing()
        finally:
            has_come = preemption is not None and preemption.close()
        if has_come and sys.exc_info()[0] is None:  # after the last step, or in the last write
            raise SystemExit(128 + signal.SIGTERM)

    def on_train_end(self, logs: Logs = None) -> None:
        if self._dist_context is not None:
            self._dist_context.gather(None)  # the first process has committed by now
        if self.delete_checkpoint and self._is_chief:
            for path in (self._previous, self._latest):
                urls.remove(path)
            remove_shards(self.backup_dir)
            with contextlib.suppress(OSError):  # it holds something of the user's, or is a URL
                Path(self.backup_dir).rmdir()
