"""Locks that end with their process, and that hold on network file systems too.

By flock(2), NFS locks only a file that is open for writing, which a folder never is. On SMB a lock
makes reads and writes through any other descriptor of the file fail.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO


def lock(file: IO[bytes], wait: bool = True) -> bool:
    """Lock a file that is open for writing, until it is closed. Tell whether that worked."""
    try:
        import fcntl

        fcntl.flock(file.fileno(), fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except (ImportError, OSError):  # not every system or file system has locks
        return False
    return True


@contextlib.contextmanager
def sole_writer(target: Path) -> Iterator[bool]:
    """Wait for other writers of `target`, and keep them waiting. Give whether locks work here."""
    path = target.with_name(f".{target.name[:100]}.lock")
    while True:
        with path.open("ab") as file:
            if not lock(file):
                break
            if _is_at(file, path):  # otherwise the writer before us has removed it
                try:
                    yield True
                finally:
                    path.unlink(missing_ok=True)
                return
    with contextlib.suppress(OSError):  # Windows removes no file that another writer has open
        path.unlink()
    yield False


def _is_at(file: IO[bytes], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
