"""A readers-writer lock on sets of variables. Threads that share no variable never wait."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Set
from typing import Any

from cornu.common.state import local

if "_queue" not in globals():
    _queue: list[VariableLock] = []  # those that are held or asked for, oldest first
    _blocked: set[int] = set()  # the threads that wait
    _changed = threading.Condition()


class VariableLock:
    """Holds variables for a `with` block: any number of threads may read one, or one may write.

    Threads are served in order. Blocks nest, but must not wait for other threads in other ways.

    Args:
        reads: Variables that must not change or move meanwhile.
        writes: A set of variables that no other thread may read meanwhile either.
        calls_python: Tells whether the block runs a program that calls back into Python. The
            engine does that from threads of its own, which then must not wait for the block.
    """

    __slots__ = ("_calls_python", "_is_held", "_outer", "_reads", "_thread", "writes")

    def __init__(
        self,
        reads: Collection[Any] = (),
        writes: Set[Any] = frozenset(),
        calls_python: Callable[[], bool] = bool,
    ) -> None:
        self._reads, self.writes, self._calls_python = reads, writes, calls_python
        self._thread, self._outer, self._is_held = local.thread, local.access, True

    def __enter__(self) -> None:
        _queue.append(self)  # atomic, so that there is no mutex to take unless others are here
        if len(_queue) > 1 and any(other._thread != self._thread for other in list(_queue)):
            self._wait()
        local.access = self

    def __exit__(self, *exception: object) -> None:
        local.access = self._outer
        _queue.remove(self)
        if _blocked:
            with _changed:
                _changed.notify_all()

    def _wait(self) -> None:
        try:
            with _changed:
                self._is_held = False
                _blocked.add(self._thread)
                _changed.notify_all()
                try:
                    _changed.wait_for(self._is_free)
                    self._is_held = True
                finally:
                    _blocked.discard(self._thread)
        except BaseException:
            self.__exit__()
            raise

    def _is_free(self) -> bool:
        is_earlier = True
        for other in list(_queue):
            if other is self:
                is_earlier = False
            elif other._thread != self._thread and self._yields_to(other, is_earlier):
                return False
        return True

    def _yields_to(self, other: VariableLock, is_earlier: bool) -> bool:
        if self._outer is None:
            comes_first = is_earlier or (other._is_held and other._outer is not None)
        else:  # a thread that waits may be waiting for what this one holds
            comes_first = other._is_held and other._thread not in _blocked
        if not comes_first:
            return False
        shared = set(self.writes).intersection([*other._reads, *other.writes])
        shared |= set(other.writes).intersection(self._reads)
        # The threads of mirrored replicas take turns, and hand over in the middle of a write.
        if all(variable._is_mirrored for variable in shared):
            return False
        is_engines = isinstance(threading.current_thread(), threading._DummyThread)
        return not (is_engines and other._calls_python())


def release_since(outer: VariableLock | None) -> None:
    """Give up what this thread has taken after `outer`, if a signal kept a block from doing so."""
    own = [access for access in list(_queue) if access._thread == local.thread]
    for access in reversed(own[0 if outer is None else own.index(outer) + 1 :]):
        access.__exit__()


def _forget_other_threads() -> None:
    global _changed
    _queue[:] = [access for access in _queue if access._thread == local.thread]
    _blocked.clear()
    _changed = threading.Condition()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
