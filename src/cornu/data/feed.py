"""Wraps any kind of data in a `Source`, and iterates over it epoch by epoch."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from cornu import tree
from cornu.common import errors
from cornu.common.types import Config, Nest
from cornu.data.arrays import Arrays
from cornu.data.data_spec import NUMBERS, DataSpec
from cornu.data.dataset import Dataset
from cornu.data.py_dataset import DatasetSource, MapStyle, PyDataset
from cornu.data.source import Cursor, Indexed, Source
from cornu.data.streams import DatasetStream, Stream, TensorFlowStream, TorchStream


def is_a(x: Any, module: str, name: str) -> bool:
    """Check a type without importing the library that it comes from."""
    return any(
        cls.__name__ == name and cls.__module__.startswith(module) for cls in type(x).__mro__
    )


def as_source(
    x: Nest,
    y: Nest = None,
    sample_weight: Nest = None,
    batch_size: int | None = None,
    shuffle: bool | str = False,
    data_spec: DataSpec = NUMBERS,
) -> Source:
    """Return the source for the arguments of `fit` and its relatives."""
    if type(x) is np.ndarray or not is_dataset(x):
        if is_a(x, "torch.", "Dataset"):
            raise TypeError("A torch Dataset gives single samples. Put it in a DataLoader.")
        return Arrays(x, y, sample_weight, batch_size, shuffle, data_spec)
    if y is not None or sample_weight is not None:
        raise ValueError(
            f"A {type(x).__name__} has to give its own targets and weights: leave out `y` and "
            "`sample_weight`, and yield `(x, y)` or `(x, y, sample_weight)`."
        )
    source = _reader(x, bool(shuffle))
    source.data_spec = data_spec
    return source


def is_dataset(x: Any) -> bool:
    """Return whether it is a dataset of batches, rather than arrays or a structure of them."""
    is_data = hasattr(x, "shape") or tree.is_nested(x) or isinstance(x, (str, bytes, Mapping, set))
    return isinstance(x, Iterable) and not is_data


def _reader(x: Any, shuffle: bool) -> Source:
    if is_a(x, "grain.", "MapDataset"):
        return DatasetSource(MapStyle(x), shuffle=False)
    if isinstance(x, PyDataset):
        return DatasetSource(x, shuffle)
    if isinstance(x, Dataset):
        return DatasetStream(x)
    if is_a(x, "tensorflow.", "DatasetV2"):
        return TensorFlowStream(x)
    return TorchStream(x) if is_a(x, "torch.", "DataLoader") else Stream(x)


class Feed:
    """A position in a source, and in the epoch.

    Args:
        source: The data.
        steps: The batches in an epoch; by default a pass.
        argument: What the user knows `steps` as.
        carries_on: Whether an epoch starts where the last ended, and goes on into the next pass.
            If not, each starts a new pass, and `steps` is only a limit.
    """

    def __init__(
        self, source: Source, steps: int | None, argument: str, carries_on: bool = False
    ) -> None:
        self.source, self._carries_on = source, carries_on and steps is not None
        self._limit = steps if steps is None else errors.whole_number(argument, steps)
        if steps is None and source.is_endless:
            raise ValueError(
                f"The dataset never ends. Say how many batches to use, with `{argument}`."
            )
        self.cursor: Cursor = (0, 0)
        self.done, self.has_run_out = 0, False

    @property
    def steps(self) -> int | None:
        """How many batches an epoch has, if that is known."""
        return min((n for n in (self._limit, self.source.size()) if n is not None), default=None)

    @contextlib.contextmanager
    def epoch(self) -> Iterator[Iterator[Nest]]:
        """Yield the rest of this epoch's batches. No more than those are loaded."""
        source = self.source
        source.set_in_epoch(True)
        is_inside_pass = self._carries_on and self.cursor[1] < (source.size() or math.inf)
        if not self.done and not is_inside_pass and self.cursor[1] and source.restarts:
            self.cursor = (self.cursor[0] + 1, 0)
        count = None if self._limit is None else max(self._limit - self.done, 0)

        def counted(reading: Iterator[tuple[Nest, Cursor]]) -> Iterator[Nest]:
            for batch, self.cursor in reading:
                self.done += 1
                yield batch
            if not self.done and self.cursor[1] and source.restarts:  # its end shows only now
                self.cursor = (self.cursor[0] + 1, 0)
                yield from counted(source.read(self.cursor, count, stack))

        try:
            with contextlib.ExitStack() as stack:
                yield counted(source.read(self.cursor, count, stack))
        finally:
            source.reached(self.cursor)
        source.set_in_epoch(False)
        if (
            self._carries_on
            and (source.size() or math.inf) < (self._limit or 0)
            and source.restarts
        ):
            warnings.warn(
                f"`steps_per_epoch` is {self._limit}, but the data has {source.size()} batches, so "
                "each epoch ends after those. To go on, `repeat` the dataset.",
                stacklevel=2,
            )
        self.has_run_out = not source.restarts and self.done < (self._limit or 1)
        self.done = 0

    def state(self) -> Config:
        """Return the position, for a backup."""
        size = self.source.size() if isinstance(self.source, Indexed) else None
        return {
            "cursor": self.cursor,
            "done": self.done,
            "size": size,
            "source": self.source.state(),
        }

    def restore(self, state: Config) -> None:
        """Undo `state`."""
        self.source.restore(state["source"])
        self.cursor, self.done = (state["cursor"][0], state["cursor"][1]), state["done"]
        if state["size"] != self.state()["size"]:
            warnings.warn(
                f"The backup was made with {state['size']} batches in a pass, and now there are "
                f"{self.source.size()}. Its epoch starts again from the beginning.",
                stacklevel=2,
            )
            self.cursor, self.done = (self.cursor[0] + 1, 0), 0
