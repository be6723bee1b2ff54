"""Holds signals back for the moments in which an exception would leave weights half updated."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from cornu.common.state import local

# Those whose handlers commonly raise: Ctrl-C, a scheduler's notice, a timeout.
_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGALRM", "SIGUSR1")
    if hasattr(signal, name)
]
_FIRST_CTRL_C, _ALL = 1, 2


class _Gate:
    def __init__(self) -> None:
        self.handlers: dict[int, Any] = {
            n: handler for n in _SIGNALS if callable(handler := signal.getsignal(n))
        }
        self.level = 0
        self.pending: list[int] = []

    def __call__(self, number: int, frame: Any) -> None:
        is_first = number == signal.SIGINT and not self.pending
        if self.level == _ALL or (self.level == _FIRST_CTRL_C and is_first):
            self.pending.append(number)
        else:
            self.pending[:] = [other for other in self.pending if other != number]
            self.handlers[number](number, frame)


@contextlib.contextmanager
def watching_signals() -> Iterator[None]:
    """Make `Uninterrupted` take effect inside the block. Only the main thread gets signals."""
    if local.signal_gate is not None or threading.current_thread() is not threading.main_thread():
        yield
        return
    gate = _Gate()
    try:
        local.signal_gate = gate
        for number in gate.handlers:
            signal.signal(number, gate)
        yield
    finally:
        local.signal_gate = None
        for number, handler in gate.handlers.items():
            if signal.getsignal(number) is gate:  # a callback may have put in its own
                signal.signal(number, handler)


class Uninterrupted:
    """Signals that come inside the `with` block are handled when it ends.

    Args:
        may_hang: For users' code: only one Ctrl-C waits, so that a second one gets out.
    """

    def __init__(self, may_hang: bool = False) -> None:
        self._level, self._gate = _FIRST_CTRL_C if may_hang else _ALL, local.signal_gate

    def __enter__(self) -> None:
        if (gate := self._gate) is not None:
            self._before = gate.level
            gate.level = max(gate.level, self._level)

    def __exit__(self, *exception: object) -> None:
        if (gate := self._gate) is not None:
            gate.level = self._before
            while gate.pending and not gate.level:
                gate.handlers[number := gate.pending.pop(0)](number, None)
