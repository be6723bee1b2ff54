"""Threads and processes that load batches while the model computes."""

from __future__ import annotations

import collections
import contextlib
import itertools
import multiprocessing
import pickle
import queue
import random
import signal
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

import numpy as np

from cornu.common.state import local, scoped
from cornu.common.types import Nest
from cornu.engines import registry

T = TypeVar("T")
Jobs: TypeAlias = Iterator[tuple[Any, Any]]  # each a key to fetch, and a tag to give back with it
_PATIENCE = 5.0  # seconds to wait for a thread that is busy in a user's code
_END = object()


def _with_our_backend(fn: Callable[..., T]) -> Callable[..., T]:
    """Let another thread use the backend that `use_backend` has given this one."""
    scope = {"engine": local.engine} if "engine" in vars(local) else {}

    def call(*args: Any) -> T:
        with scoped(**scope):
            return fn(*args)

    return call


def read_ahead(items: Iterator[T], stack: contextlib.ExitStack, depth: int = 2) -> Iterator[T]:
    """Go through `items` in a thread, at most `depth` ahead. An exception arrives in its turn."""
    ready: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    room, stopped = threading.Semaphore(depth), threading.Event()

    def work() -> None:
        try:
            while room.acquire() and not stopped.is_set():
                ready.put((item := next(items, _END), None))
                if item is _END:
                    return
        except BaseException as error:
            ready.put((_END, error))

    def stop() -> None:
        stopped.set()
        room.release()
        if thread.is_alive():
            thread.join(_PATIENCE)

    def take() -> Iterator[T]:
        while True:
            item, error = ready.get()
            if error is not None:
                raise error
            if item is _END:
                return
            room.release()
            yield item

    thread = threading.Thread(target=_with_our_backend(work), name="cornu-prefetch", daemon=True)
    stack.callback(stop)  # first, since Ctrl-C may come while the thread starts
    thread.start()
    return take()


def in_threads(
    fetch: Callable[[Any], Nest], jobs: Jobs, workers: int, depth: int, stack: contextlib.ExitStack
) -> Iterator[tuple[Nest, Any]]:
    """Fetch in several threads, at most `depth` ahead, and give the results in order."""
    pool, fetch = ThreadPoolExecutor(workers, "cornu-worker"), _with_our_backend(fetch)
    stack.callback(pool.shutdown, wait=False, cancel_futures=True)
    started = ((pool.submit(fetch, key), tag) for key, tag in jobs)
    waiting = collections.deque(itertools.islice(started, max(depth, workers)))
    while waiting:
        future, tag = waiting.popleft()
        yield future.result(), tag
        waiting.extend(itertools.islice(started, 1))


def _portable(error: Exception) -> Exception | None:
    try:
        return error if type(pickle.loads(pickle.dumps(error))) is type(error) else None
    except Exception:
        return None


def _serve(
    fetch: Callable[[Any], Nest],
    plan: Callable[[], Jobs],
    share: slice,
    seed: int,
    pipes: list[Any],
    on_sigterm: signal.Handlers,
) -> None:
    """Be a worker process, which ends by itself when nobody reads its pipe."""
    *others, pipe = pipes
    for other in others:
        other.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends Ctrl-C to all of us
    signal.signal(signal.SIGTERM, on_sigterm)
    local.engine = registry.load("numpy")  # the other engines' threads do not survive a fork
    with contextlib.suppress(BrokenPipeError):
        for key, tag in itertools.islice(plan(), share.start, None, share.step):
            # Each batch draws numbers of its own, the same ones whichever worker loads it.
            state = np.random.SeedSequence([seed + tag[0], tag[1]]).generate_state(4)
            np.random.seed(state)  # noqa: NPY002
            random.seed(state.tobytes())
            try:
                message: tuple[Nest, Exception | None, str] = fetch(key), None, ""
            except Exception as error:
                message = None, _portable(error), traceback.format_exc()
            pipe.send(message)


def in_processes(
    fetch: Callable[[Any], Nest],
    plan: Callable[[], Jobs],
    workers: int,
    seed: int,
    depth: int,
    stack: contextlib.ExitStack,
) -> Iterator[tuple[Nest, Any]]:
    """Like `in_threads`. Each process goes through `plan()`, and takes every so many jobs."""
    processes: list[Any] = []
    readers: list[Any] = []

    def kill() -> None:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()

    def results() -> Iterator[tuple[Nest, Any]]:
        for (key, tag), process, reader in zip(
            plan(), itertools.cycle(processes), itertools.cycle(readers)
        ):
            try:
                batch, error, trace = reader.recv()
            except (EOFError, OSError):
                process.join(_PATIENCE)
                raise RuntimeError(
                    f"A worker process ended with code {process.exitcode} while loading batch "
                    f"{key}. It may have run out of memory; try use_multiprocessing=False."
                ) from None
            if trace:
                if error is None:  # it cannot be pickled, so have it raised here
                    fetch(key)
                raise error or RuntimeError(
                    f"A worker failed to load batch {key}."
                ) from RuntimeError(f"In the worker process:\n{trace}")
            yield batch, tag

    is_spared = getattr(signal.getsignal(signal.SIGTERM), "spares_workers", False)
    on_sigterm = signal.SIG_IGN if is_spared else signal.SIG_DFL
    stack.callback(kill)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork")  # of threads, which the workers do not use
        for number in range(workers):
            reader, writer = multiprocessing.Pipe(duplex=False)
            readers.append(stack.enter_context(reader))
            arguments = fetch, plan, slice(number, None, workers), seed, [*readers, writer]
            with writer:
                process = multiprocessing.Process(
                    None, _serve, "cornu-worker", (*arguments, on_sigterm), daemon=True
                )
                try:
                    process.start()
                except (pickle.PicklingError, AttributeError, TypeError) as error:
                    raise pickle.PicklingError(
                        f"Workers that are not forked get the dataset as a pickle: {error}. Define "
                        "its class at the top of a module and open files in `__getitem__`, or "
                        "pass use_multiprocessing=False for threads."
                    ) from error
            processes.append(process)
    reading = read_ahead(results(), stack, depth)
    stack.callback(kill)  # first of all, since that thread may be waiting for a process
    return reading
