"""Writing checkpoints while training goes on, from copies of the values."""

from __future__ import annotations

import concurrent.futures
import contextlib
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cornu.common import dtypes
from cornu.engines.base import Array
from cornu.io.regions import by_block, bytes_of
from cornu.io.stored import on_host

_jobs: weakref.WeakSet[concurrent.futures.Future[None]] = weakref.WeakSet()


def wait_for_writes() -> None:
    """Let this process's writes end, so that a load finds them. Their owners report failures."""
    concurrent.futures.wait(list(_jobs))


def has_room_for_copies(variables: Iterable[Any]) -> bool:
    """Tell whether copies of the variables take at most an eighth of the machine's memory."""
    if not hasattr(os, "sysconf"):
        return True
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return bool(8 * sum(variable.nbytes for variable in variables) <= memory)


class WriterThread:
    """Runs writes in order. After a failure it runs none, since a backup counts on those before."""

    def __init__(self) -> None:
        self._pool = concurrent.futures.ThreadPoolExecutor(1, "cornu-writer")
        self._failure: BaseException | None = None

    def submit(self, write: Callable[[], None]) -> concurrent.futures.Future[None]:
        """Start a write once those before it have ended."""

        def run() -> None:
            if self._failure is not None:
                raise self._failure
            try:
                write()
            except BaseException as error:
                self._failure = error
                raise

        _jobs.add(job := self._pool.submit(run))
        return job

    def finish(self) -> None:
        """Wait for all writes so far, and raise if one has failed."""
        self.submit(lambda: None).result()

    def close(self) -> None:
        """End the thread."""
        self._pool.shutdown()


class Staging:
    """The copies for one callback's writes. Each write reuses the memory of the one before."""

    def __init__(self, thread: WriterThread) -> None:
        self._thread = thread
        self._buffers: dict[int, Array] = {}
        self._spare: dict[object, list[Array]] = {}
        self._count = 0
        self._job: concurrent.futures.Future[None] | None = None

    def reserve(self, variables: Iterable[Any]) -> None:
        """Touch the memory for the first copies meanwhile, which takes longer than copying does."""
        forms = [
            (v.shape, np.dtype(dtypes.to_numpy(v.dtype))) for v in variables if v.nbytes >= 1 << 20
        ]

        def touch() -> None:
            for form in forms:
                self._spare.setdefault(form, []).append(np.ones(*form))

        self._job = self._thread.submit(touch) if forms else None

    def copy(self, value: Any) -> Array:
        """Give a copy that stays as it is until the next write has ended."""
        self.wait()
        array, self._count = on_host(value), self._count + 1
        if array.dtype.kind in "OSU":
            return array.copy()
        copy = self._buffers.get(self._count)
        if copy is None or (copy.shape, copy.dtype) != (array.shape, array.dtype):
            spare = self._spare.get((array.shape, array.dtype))
            copy = self._buffers[self._count] = spare.pop() if spare else np.empty_like(array)
        source, target = np.asarray(bytes_of(array)), np.asarray(bytes_of(copy))
        by_block(lambda start, stop: np.copyto(target[start:stop], source[start:stop]), len(source))
        return copy

    def start(self, write: Callable[[], None], held: contextlib.ExitStack | None = None) -> None:
        """Write in the background. What is on the `held` stack is kept open until then."""
        self.wait()
        self._job, self._count, self._spare = self._thread.submit(write), 0, {}
        if held is not None:
            kept = held.pop_all()
            self._job.add_done_callback(lambda _: kept.close())

    def wait(self, blocks: bool = True) -> None:
        """Raise what the last write has raised. Without `blocks`, only if it has ended."""
        if self._job is not None and (blocks or self._job.done()):
            self._job.result()
