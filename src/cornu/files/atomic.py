"""Writes that either replace a file as a whole or leave it as it was."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import glob
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Give a new file, which replaces `path` once the block has ended and it is on disk."""
    target = Path(path).resolve()  # a link keeps pointing at the new file
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Choose another name.")
    _sweep(target)
    temporary = _beside(target)
    try:
        with open(temporary, "x+b") as file, locked(temporary):
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()  # Windows renames no open file
            if target.exists():
                shutil.copymode(target, temporary)
            os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
    _sync(target.parent)


@contextlib.contextmanager
def replacing_folder(path: FilePath) -> Iterator[Path]:
    """Like `replacing`, for a folder. The block writes its files with `replacing`."""
    target = Path(path).resolve()
    if target.exists() and not target.is_dir():
        raise NotADirectoryError(
            f"Cannot write the folder {path}: it is a file. Choose another name."
        )
    temporary = _beside(target)
    _sweep(target)
    temporary.mkdir(parents=True)
    try:
        with locked(temporary):
            yield temporary
            if not target.exists():
                temporary.rename(target)
            elif not _exchange(temporary, target):
                temporary = _exchange_in_steps(temporary, target)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    _sync(target.parent)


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


def _exchange_in_steps(new: Path, target: Path) -> Path:
    """Give the old folder's new name. After a crash in between, `interrupted` finds it."""
    old = target.rename(_beside(target).with_suffix(".old"))
    try:
        new.rename(target)
    except BaseException:
        old.rename(target)
        raise
    return old


def interrupted(path: FilePath) -> Path | None:
    """Find the previous folder, if a crash has left none under its own name."""
    return max(_leftovers(Path(path).resolve(), "old"), key=os.path.getmtime, default=None)


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Hold a lock on a file or folder that ends with the process. Give whether that worked."""
    with contextlib.ExitStack() as stack:
        try:
            import fcntl

            stack.callback(os.close, handle := os.open(path, os.O_RDONLY))
            fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_held = True
        except (ImportError, OSError):  # not every system or file system has locks
            is_held = False
        yield is_held


def _leftovers(target: Path, suffix: str) -> Iterator[Path]:
    return target.parent.glob(f".{glob.escape(target.name[:100])}.{'[0-9a-f]' * 8}.{suffix}")


def _sweep(target: Path) -> None:
    """Remove what killed saves have left. A running one holds a lock, or is yet to write."""
    for path in _leftovers(target, "tmp"):
        with contextlib.suppress(OSError), locked(path, wait=False) as is_abandoned:
            if is_abandoned and path.is_file() and path.stat().st_size:
                path.unlink()
            elif is_abandoned and path.is_dir() and any(path.iterdir()):
                shutil.rmtree(path)


def _beside(target: Path) -> Path:
    return target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")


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
    """Tell whether to go on. Without `overwrite`, a person at a terminal is asked first."""
    if overwrite or not os.path.exists(path):
        return True
    if sys.stdin is None or not sys.stdin.isatty():
        raise FileExistsError(f"{path} exists. Pass overwrite=True, or choose another name.")
    return input(f"{path} exists. Replace it? [y/N] ").strip().lower() in ("y", "yes")
