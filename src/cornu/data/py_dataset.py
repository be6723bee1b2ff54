"""Datasets that give a batch for an index."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sized
from typing import Any

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import Config, Nest
from cornu.data.batches import as_batch
from cornu.data.source import NO_DATA, Cursor, Indexed, Reading
from cornu.data.workers import in_processes, in_threads, read_ahead
from cornu.random.seeds import shuffle_seed


class PyDataset:
    """The base class for a dataset that loads each batch by its index, in Python.

    Define `__getitem__`, which returns a whole batch, and `__len__`, the number of batches. Without
    `__len__` the dataset is infinite. `fit` shuffles the order of the batches, not the samples in
    them, and loads them ahead of the model.

    Args:
        workers: The number of threads or processes that load batches. With 0, the training thread
            loads each batch itself, which suits code such as a SQLite connection.
        use_multiprocessing: Whether the workers are processes. Each has a copy of the dataset for
            the epoch and computes on NumPy, and each batch gets its own seed for `random` and
            `np.random`.
        max_queue_size: The most batches to load ahead.

    Example:
        >>> class Doubles(cornu.utils.PyDataset):
        ...     def __len__(self):
        ...         return 2
        ...
        ...     def __getitem__(self, index):
        ...         return np.full((4, 1), index), np.full((4, 1), 2 * index)
        >>> [int(y.max()) for _, y in Doubles(workers=2)]
        [0, 2]
    """

    workers, use_multiprocessing, max_queue_size = 1, False, 10
    _hooks_called = 0  # odd inside an epoch

    def __init__(
        self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10
    ) -> None:
        self.workers = errors.whole_number("workers", workers, least=0)
        self.use_multiprocessing = use_multiprocessing
        self.max_queue_size = errors.whole_number("max_queue_size", max_queue_size)

    def __getitem__(self, index: int) -> Nest:
        """Return a batch: `x`, `(x, y)` or `(x, y, sample_weight)`."""
        raise NotImplementedError(f"{type(self).__name__} needs a `__getitem__(index)` method.")

    def __iter__(self) -> Iterator[Nest]:
        count = self.num_batches
        return map(self.__getitem__, itertools.count() if count is None else range(count))

    @property
    def num_batches(self) -> int | None:
        """The number of batches, or None for an infinite dataset."""
        return len(self) if isinstance(self, Sized) else None

    def on_epoch_begin(self) -> None:
        """Override this to act before each epoch, while no batch is being loaded."""

    def on_epoch_end(self) -> None:
        """Override this to act after each epoch, for example to shuffle the samples."""


class MapStyle(PyDataset):
    """Grain's `MapDataset` as a `PyDataset`."""

    def __init__(self, dataset: Any) -> None:
        super().__init__(max_queue_size=2)
        self._dataset = dataset

    def __getitem__(self, index: int) -> Nest:
        if (batch := self._dataset[index]) is None:
            raise ValueError("The dataset has filtered a batch out. Pass its `to_iter_dataset()`.")
        return batch

    @property
    def num_batches(self) -> int | None:
        return None if (count := len(self._dataset)) == sys.maxsize else count


class DatasetSource(Indexed):
    """Reads a `PyDataset` with its workers, and calls its hooks."""

    def __init__(self, dataset: PyDataset, shuffle: bool) -> None:
        self._dataset, self.is_endless = dataset, dataset.num_batches is None
        self._shuffle = shuffle and not self.is_endless
        self.seed = shuffle_seed() if shuffle or dataset.use_multiprocessing else None

    def size(self) -> int | None:
        return self._dataset.num_batches

    def example(self) -> Nest:
        self.set_in_epoch(True)
        if self.size() == 0:
            raise ShapeError(NO_DATA)
        return self._fetch(0)

    def _keys(self, passes: int) -> Callable[[int], Any]:
        return self._order(passes, self.size() or 0).tolist().__getitem__ if self._shuffle else int

    def _fetch(self, key: Any) -> Nest:
        return as_batch(self._dataset[key], True, self.data_spec)

    def read(self, cursor: Cursor, count: int | None, stack: contextlib.ExitStack) -> Reading:
        workers, depth = self._dataset.workers, self._dataset.max_queue_size
        plan = functools.partial(self._plan, cursor, count)
        if workers and self._dataset.use_multiprocessing:
            return in_processes(self._fetch, plan, workers, self.seed or 0, depth, stack)
        if workers > 1:
            return in_threads(self._fetch, plan(), workers, depth, stack)
        reading = super().read(cursor, count, stack)
        return read_ahead(reading, stack, depth) if workers else reading

    def set_in_epoch(self, is_inside: bool) -> None:
        dataset = self._dataset
        if dataset._hooks_called % 2 != is_inside:
            (dataset.on_epoch_begin if is_inside else dataset.on_epoch_end)()
            dataset._hooks_called += 1

    def state(self) -> Config:
        return super().state() | {"hooks": self._dataset._hooks_called}

    def restore(self, state: Config) -> None:
        super().restore(state)
        # What the hooks did to the dataset, such as shuffling it, is done again.
        while (called := self._dataset._hooks_called) < state.get("hooks", 0):
            self.set_in_epoch(called % 2 == 0)
