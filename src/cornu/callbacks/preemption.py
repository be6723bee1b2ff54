"""Notices SIGTERM, with which schedulers announce that they are about to kill a job."""

from __future__ import annotations

import signal
import threading
import time
from typing import Any

_SECONDS = 1.0  # between the times that processes compare notes
_MOST_STEPS = 64


class Preemption:
    """Takes SIGTERM until `close`, unless the program has a handler of its own.

    Args:
        context: The devices of the run. Its processes all stop after the same step.
    """

    spares_workers = True  # schedulers signal the data loader's processes too

    def __init__(self, context: Any) -> None:
        self._context = context if context is not None and context.processes > 1 else None
        self._has_come = False
        self._every = self._left = 1
        self._since = time.monotonic()
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self)

    def __call__(self, number: int, frame: Any) -> None:
        self._has_come = True

    def is_due(self) -> bool:
        """Tell whether to stop now. Every process has to ask at the same points."""
        if self._context is None:
            return self._has_come
        self._left -= 1
        if self._left:
            return False
        pace = (time.monotonic() - self._since) / self._every
        proposal = max(1, min(int(_SECONDS / max(pace, 1e-6)), 2 * self._every, _MOST_STEPS))
        found = self._context.gather((self._has_come, proposal))
        self._every = self._left = min(steps for _, steps in found)
        self._since = time.monotonic()
        return any(has_come for has_come, _ in found)

    def close(self) -> bool:
        """Give the signal back, and tell whether it has come."""
        if signal.getsignal(signal.SIGTERM) is self:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        return self._has_come
