"""Sources that are read from start to end: generators, `tf.data`, torch's and Grain's loaders."""

from __future__ import annotations

import contextlib
import itertools
import operator
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from cornu.common.errors import ShapeError
from cornu.common.types import Config, Nest
from cornu.data.batches import as_batch
from cornu.data.dataset import ENDLESS, Dataset, PassSpec
from cornu.data.deferred import DeferredBatch
from cornu.data.source import NO_DATA, Cursor, Reading, Source
from cornu.data.workers import in_threads, read_ahead

_END = object()


class Stream(Source):
    """Reads an iterable, and reaches a cursor by passing over the batches before it."""

    _copies = True

    def __init__(self, data: Iterable[Nest]) -> None:
        self._data: Any = data
        self.restarts = not isinstance(data, Iterator)
        self._iterator: Iterator[Any] | None = None
        self._at: Cursor = (0, 0)
        self._held: list[Nest] = []  # taken from the iterator, but still ahead of `_at`
        self._counted: int | None = None

    def size(self) -> int | None:
        with contextlib.suppress(TypeError):
            return len(self._data)
        return self._counted

    def _start(self, passes: int) -> None:
        self._iterator = iter(self._data)

    def _next(self) -> Nest:
        assert self._iterator is not None
        given = next(self._iterator, _END)
        return given if given is _END else self._as_batch(given)

    def _as_batch(self, given: Any) -> Nest:
        return as_batch(given, self._copies, self.data_spec)

    def _take(self) -> Nest:
        batch = self._held.pop() if self._held else self._next()
        if batch is not _END:
            self._at = (self._at[0], self._at[1] + 1)
        elif self.restarts:
            self._counted = self._at[1]
        return batch

    def _seek(self, cursor: Cursor) -> None:
        is_past = cursor[0] != self._at[0] or cursor[1] < self._at[1]
        if self._iterator is None or (is_past and self.restarts):
            self.close()
            self._at, self._held = (cursor[0], 0), []
            self._start(cursor[0])
        while self._at[1] < cursor[1] and self._take() is not _END:
            pass

    def example(self) -> Nest:
        self._seek(self._at)
        if not self._held:
            if (batch := self._next()) is _END:
                raise ShapeError(NO_DATA)
            self._held.append(batch)
        return self._held[0]

    def _batches(self, count: int | None) -> Reading:
        for _ in itertools.count() if count is None else range(count):
            batch = self._take()
            if batch is _END:
                return
            yield batch, self._at

    def read(self, cursor: Cursor, count: int | None, stack: contextlib.ExitStack) -> Reading:
        self._seek(cursor)
        return read_ahead(self._batches(count), stack)

    def close(self) -> None:
        if self.restarts:  # otherwise the iterator is the user's, who may go on with it
            iterator, self._iterator = self._iterator, None
            with contextlib.suppress(ValueError):  # a generator that hangs in its thread
                getattr(iterator, "close", tuple)()


class DatasetStream(Stream):
    """Reads a `Dataset`, whose passes are numbered, so that one can be repeated."""

    _copies = _defers = False

    def __init__(self, data: Dataset) -> None:
        super().__init__(data)
        self.is_endless = data.cardinality() == ENDLESS
        self.seed = data._passes

    def _start(self, passes: int) -> None:
        self._defers = self.own_rows is not None and self._data._defers is DeferredBatch
        self._iterator = self._data._read(PassSpec((self.seed or 0) + passes, defers=self._defers))

    def _as_batch(self, given: Any) -> Nest:
        convert = super()._as_batch
        if not self._defers:
            return convert(given)
        return DeferredBatch(given.size, lambda rows: convert(given.load(rows)))

    def example(self) -> Nest:
        batch = super().example()
        return batch.whole() if self._defers else batch

    def read(self, cursor: Cursor, count: int | None, stack: contextlib.ExitStack) -> Reading:
        self._seek(cursor)
        if not self._defers:
            return read_ahead(self._batches(count), stack)
        load, threads = operator.methodcaller("with_own", self.own_rows), self._data._threads
        return in_threads(load, self._batches(count), threads, threads + 1, stack)

    def reached(self, cursor: Cursor) -> None:
        self._data._passes = max(self._data._passes, (self.seed or 0) + cursor[0] + 1)

    def restore(self, state: Config) -> None:
        self.close()
        super().restore(state)


class TensorFlowStream(Stream):
    """Reads a `tf.data.Dataset`."""

    _copies = False

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._count = int(data.cardinality())
        self.is_endless = self._count == -1

    def size(self) -> int | None:
        return self._count if self._count >= 0 else self._counted


class TorchStream(Stream):
    """Reads a `DataLoader`, seeded anew for each pass, so that a pass can be repeated."""

    _copies = False

    def __init__(self, data: Any) -> None:
        from cornu.engines.torch._compat import shut_down_workers  # which imports torch

        super().__init__(data)
        self._shut_down_workers = shut_down_workers
        torch = sys.modules["torch"]
        own = [getattr(part, "generator", None) for part in (data.sampler, data)]
        self._generators = [g for g in (*own, torch.default_generator) if g is not None]
        self.seed = int(torch.randint(2**31, (), generator=self._generators[0]))

    def _start(self, passes: int) -> None:
        with contextlib.ExitStack() as stack:
            for generator in self._generators:
                stack.callback(generator.set_state, generator.get_state())
                generator.manual_seed(
                    int(np.random.SeedSequence([self.seed or 0, passes]).generate_state(1)[0])
                )
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*fork")  # JAX's, which the workers do not use
                super()._start(passes)
            if (first := self._next()) is not _END:  # samplers draw their order only now
                self._held.append(first)

    def restore(self, state: Config) -> None:
        if state["seed"] != self.seed:
            self.close()
        super().restore(state)

    def close(self) -> None:
        # A traceback may keep the iterator alive, and its processes with it.
        if not self._data.persistent_workers:
            self._shut_down_workers(self._iterator)
        super().close()
