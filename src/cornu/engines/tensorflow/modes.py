"""Whether this thread is tracing for LiteRT, which has fewer ops, and kernels of its own."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator


class _Target(threading.local):
    is_litert = False


target = _Target()


@contextlib.contextmanager
def for_litert() -> Iterator[None]:
    """Trace only what LiteRT has: no TensorArray of unknown size, and no check of a shape."""
    before, target.is_litert = target.is_litert, True
    try:
        yield
    finally:
        target.is_litert = before
