"""Has memory collected less often where that finds nothing, and at once where it finds much."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import sys
from collections.abc import Iterator

_RARELY = 200_000  # new objects between collections


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """Collect less often, in a block that makes many lasting objects, as imports and traces do."""
    before = gc.get_threshold()
    if not 0 < before[0] < _RARELY:  # it is off, or in another such block
        yield
        return
    gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def release_memory() -> None:
    """Give freed memory back to the system. glibc would keep what lies between living arrays."""
    gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
