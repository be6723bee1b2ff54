"""Batches from arrays: in memory, mapped from a file, or sparse."""

from __future__ import annotations

import contextlib
import functools
import math
import mmap
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu import tree
from cornu.common import errors
from cornu.common.types import Nest
from cornu.core.conversion import to_numpy
from cornu.data.batches import (
    as_arrays,
    as_sparse_matrix,
    converted,
    count_samples,
    pack_x_y_sample_weight,
    unpack_x_y_sample_weight,
)
from cornu.data.data_spec import NUMBERS, DataSpec
from cornu.data.deferred import DeferredBatch
from cornu.data.source import Cursor, Indexed, Reading
from cornu.data.workers import read_ahead
from cornu.engines.base import Array
from cornu.random.seeds import shuffle_seed


def _sliceable(part: Any) -> Any:
    if type(part) is np.ndarray:
        return part
    if (matrix := as_sparse_matrix(part)) is not None:
        return matrix.tocsr()
    return part if isinstance(part, np.memmap) else to_numpy(part)


def release_pages(array: Any) -> None:
    """Tell the system that what was read of a mapped file need not count as our memory."""
    # In a copy-on-write mapping those pages may hold changes.
    if isinstance(array, np.memmap) and array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        while isinstance(array, np.ndarray):
            array = array.base
        if isinstance(array, mmap.mmap):
            array.madvise(mmap.MADV_DONTNEED)


def _rows(array: Any, rows: slice | Array, convert: Callable[[Any], Array]) -> Any:
    if type(array) is np.ndarray and type(rows) is not slice and array.flags.carray:
        return convert(array.take(rows, 0))  # faster than indexing, but would copy other arrays
    if hasattr(array, "flat_values"):  # TensorFlow's ragged tensor
        return array[rows] if type(rows) is slice else sys.modules["tensorflow"].gather(array, rows)
    if not isinstance(array, np.memmap):
        return None if array is None else convert(array[rows])
    # A single row may bring megabytes of its neighbours in, so scattered ones go a few at a time.
    parts = []
    for group in [rows] if isinstance(rows, slice) else np.split(rows, range(16, len(rows), 16)):
        parts.append(np.array(array[group]))
        release_pages(array)
    return convert(np.concatenate(parts))


class Arrays(Indexed):
    """Inputs, targets and sample weights with one number of samples."""

    def __init__(
        self,
        x: Nest,
        y: Nest = None,
        sample_weight: Nest = None,
        batch_size: int | None = None,
        shuffle: bool | str = False,
        data_spec: DataSpec = NUMBERS,
    ) -> None:
        if x is None:
            raise ValueError("There is no data: `x` is None.")
        self.data_spec = data_spec
        parts: list[Any] = [as_arrays(x, _sliceable, data_spec)] + [
            part if part is None else as_arrays(part, _sliceable, data_spec.for_targets())
            for part in (y, sample_weight)
        ]
        self._leaves, self._spec = tree.flatten_with_spec(data := pack_x_y_sample_weight(*parts))
        self._declared = data_spec.declared_for(data)
        is_single = len(self._leaves) == 1 and tuple(getattr(parts[0], "shape", ()))[:1] > (0,)
        self.y, self.count = parts[1], parts[0].shape[0] if is_single else count_samples(*parts)
        self._size = 32 if batch_size is None else errors.whole_number("batch_size", batch_size)
        self._shuffle, self.seed = shuffle, shuffle_seed() if shuffle else None

    def size(self) -> int:
        return math.ceil(self.count / self._size)

    def example(self) -> Nest:
        return self._fetch(slice(self._size))

    def whole(self) -> Nest:
        """Return all samples as one batch."""
        return self._fetch(slice(None))

    def _keys(self, passes: int) -> Callable[[int], Any]:
        size = self._size
        if not self._shuffle:
            return lambda at: slice(at * size, (at + 1) * size)
        order = self._order(passes, self.count)
        if self._shuffle == "batch":  # only within each batch
            order = order[np.argsort(order // size, kind="stable")]
        return lambda at: order[at * size : (at + 1) * size]

    def _fetch(self, key: Any) -> Nest:
        pairs = zip(self._leaves, self._declared, strict=True)
        return self._spec.unflatten(
            [_rows(array, key, functools.partial(converted, kind)) for array, kind in pairs]
        )

    def _deferred(self, key: Any) -> DeferredBatch:
        numbers = range(self.count)[key] if type(key) is slice else key

        def load(rows: slice) -> Nest:
            own = numbers[rows]
            return self._fetch(slice(own.start, own.stop) if type(own) is range else own)

        return DeferredBatch(len(numbers), load)

    def read(self, cursor: Cursor, count: int | None, stack: contextlib.ExitStack) -> Reading:
        if (choose := self.own_rows) is None:
            reading = super().read(cursor, count, stack)
        else:
            plan = self._plan(cursor, count)
            reading = ((self._deferred(key).with_own(choose), after) for key, after in plan)
        # Handing a batch over from a thread takes longer than cutting it from memory.
        is_quick = all(a is None or type(a) is np.ndarray for a in self._leaves)
        return reading if is_quick else read_ahead(reading, stack)

    def split(self, share: float, batch_size: int | None) -> tuple[Arrays, Arrays]:
        """Cut off the last `share` of the samples, to be read in order, `batch_size` at a time."""
        cut = int(self.count * (1 - errors.fraction("validation_split", share)))
        if cut in (0, self.count):
            raise ValueError(
                f"validation_split={share} of {self.count} samples leaves one side empty. Change "
                "it, or pass `validation_data`."
            )

        def part(rows: slice) -> tuple[Nest, Nest, Nest]:
            data = self._spec.unflatten([a if a is None else a[rows] for a in self._leaves])
            return unpack_x_y_sample_weight(data)

        kept = Arrays(*part(slice(cut)), self._size, self._shuffle, self.data_spec)
        return kept, Arrays(*part(slice(cut, None)), batch_size, False, self.data_spec)
