"""Writes that either replace a file as a whole or leave it as it was."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import glob
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, TypeAlias

from cornu.io import urls
from cornu.io.locks import lock, sole_writer
from cornu.io.remote import is_url, local_path, path_or_url

FilePath: TypeAlias = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a new file, which replaces `path` once the block has ended and it is on disk."""
    if is_url(path := path_or_url(path)):
        with urls.uploading(path) as local, open(local, "x+b") as file:
            yield file
        return
    target = file_target(path)
    _remove_abandoned_files(target)
    temporary = _beside(target, "tmp")
    try:
        with open(temporary, "x+b") as file:
            is_locked = lock(file)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if not is_locked:  # as on Windows, which renames no open file
                file.close()
            _keep_mode(target, temporary)
            os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
    _sync(target.parent)


@contextlib.contextmanager
def replacing_folder(path: FilePath) -> Iterator[Path]:
    """Like `replacing`, for a folder. The block writes its files with `replacing`."""
    target = Path(local_path(path)).resolve()
    if target.exists() and not target.is_dir():
        raise NotADirectoryError(
            f"Cannot write the folder {path}: it is a file. Choose another name."
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    with _scratch_folder(target) as temporary:
        yield temporary
        if not (target.exists() and _exchange(temporary, target)):
            _replace_in_steps({target: temporary})
    _sync(target.parent)


@contextlib.contextmanager
def replacing_together(*paths: Path) -> Iterator[Path]:
    """Yield a folder to write files in that only make sense together. They then replace `paths`.

    No system renames several files at once. So the first, which readers open, is absent while the
    others change: a crash can leave it missing, but never beside files of another version.
    """
    targets = {path.name: file_target(path) for path in paths}
    with _scratch_folder(targets[paths[0].name]) as folder:
        yield folder
        sync_files(folder)
        for name, target in targets.items():
            _keep_mode(target, folder / name)
        _replace_in_steps({target: folder / name for name, target in targets.items()})


def file_target(path: FilePath) -> Path:
    """Return the file that writing to `path` replaces, so that a link keeps pointing at it."""
    target = Path(local_path(path)).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Choose another name.")
    return target


def make_folder_for(path: str) -> None:
    """Make the folders above a file. Those of a URL come with the upload."""
    if not is_url(path):
        Path(path).parent.mkdir(parents=True, exist_ok=True)


def require_only(folder: FilePath, own: set[str], doing: str) -> None:
    """Refuse to replace a folder that holds more than the `own` names of its format."""
    if os.path.isdir(folder) and (others := set(os.listdir(folder)) - own):
        raise FileExistsError(
            f"The folder {folder} holds {sorted(others)}, which {doing} would remove. Choose "
            "another."
        )


def sync_files(folder: Path) -> None:
    """Get the files that a library has written in a folder onto the disk."""
    for path in folder.rglob("*"):
        _sync(path)


def _exchange(a: Path, b: Path) -> bool:
    """Swap two names in one step, if the system can."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    here, rename_exchange = -100, 2
    return swap is not None and swap(here, bytes(a), here, bytes(b), rename_exchange) == 0


def _replace_in_steps(new: Mapping[Path, Path]) -> None:
    """Move the targets aside, and then what is `new` for each into its place, the first last.

    A failure undoes all. After a crash in between, `find_interrupted_save` finds the old ones.
    """
    aside = {target: _beside(target, "old") for target in new if target.exists()}
    moves = [*aside.items(), *((new[target], target) for target in reversed(list(new)))]
    try:
        for source, destination in moves:
            source.rename(destination)
            _sync(destination.parent)
    except BaseException:
        for source, destination in reversed(moves):
            if destination.exists() and not source.exists():
                destination.rename(source)
        raise
    for old in aside.values():
        shutil.rmtree(old, ignore_errors=True) if old.is_dir() else old.unlink()


def find_interrupted_save(path: FilePath) -> Path | None:
    """Find the previous folder, if a crash has left none under its own name."""
    return max(_leftovers(Path(path).resolve(), "old"), key=os.path.getmtime, default=None)


@contextlib.contextmanager
def _scratch_folder(target: Path) -> Iterator[Path]:
    """Yield a hidden folder beside `target`, and remove those that killed saves have left."""
    with sole_writer(target) as is_alone:
        for leftover in _leftovers(target, "tmp") if is_alone else ():
            shutil.rmtree(leftover, ignore_errors=True)
        (folder := _beside(target, "tmp")).mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned_files(target: Path) -> None:
    """Remove what killed saves have left. A running one holds a lock, or is yet to write."""
    for path in _leftovers(target, "tmp"):
        with contextlib.suppress(OSError):
            if path.stat().st_size:
                with path.open("r+b") as file:
                    is_abandoned = lock(file, wait=False)
                if is_abandoned:
                    path.unlink()


def _leftovers(target: Path, suffix: str) -> Iterator[Path]:
    return target.parent.glob(f".{glob.escape(target.name[:100])}.{'[0-9a-f]' * 8}.{suffix}")


def _beside(target: Path, suffix: str) -> Path:
    return target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.{suffix}")


def _keep_mode(target: Path, new: Path) -> None:
    if target.exists():
        shutil.copymode(target, new)


def _sync(path: Path) -> None:
    try:
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
    except OSError as error:  # not every system can, but a disk that fails must be heard
        if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
            raise


def may_write(path: FilePath, overwrite: bool) -> bool:
    """Return whether to go on. Without `overwrite`, a person at a terminal is asked first."""
    if overwrite or not urls.kind_of(os.fspath(path)):
        return True
    if sys.stdin is None or not sys.stdin.isatty():
        raise FileExistsError(f"{path} exists. Pass overwrite=True, or choose another name.")
    return input(f"{path} exists. Replace it? [y/N] ").strip().lower() in ("y", "yes")
