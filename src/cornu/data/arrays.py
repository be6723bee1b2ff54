"""Batches from arrays that are held in memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cornu import errors, tree
from cornu.core.conversion import to_host, to_numpy
from cornu.engines.base import Array
from cornu.errors import ShapeError
from cornu.random.seeds import fresh_seed
from cornu.types import Nest


def pack_x_y_sample_weight(x: Nest, y: Nest = None, sample_weight: Nest = None) -> Nest:
    """Make the `data` that a step takes, leaving out what is None at the end."""
    if sample_weight is not None:
        return x, y, sample_weight
    if y is not None:
        return x, y
    return (x,) if isinstance(x, (tuple, list)) else x


def unpack_x_y_sample_weight(data: Nest) -> tuple[Nest, Nest, Nest]:
    """Split a step's `data` into inputs, targets and sample weights, with None for missing ones."""
    parts = tuple(data) if isinstance(data, (tuple, list)) else (data,)
    if not 1 <= len(parts) <= 3:
        raise ValueError(
            f"Data comes as x, (x, y) or (x, y, sample_weight), not in {len(parts)} parts."
        )
    x, y, sample_weight = (*parts, None, None)[:3]
    return x, y, sample_weight


def as_arrays(data: Nest) -> Nest:
    """Give nested data as NumPy arrays, without copying. A list of numbers is one array."""
    if data is None or (type(data) is np.ndarray and data.dtype.kind in "biuf"):
        return data

    def convert(part: Any) -> Any:
        if tree.is_nested(part):
            first = part
            while isinstance(first, list) and first:
                first = first[0]
            if not isinstance(first, (int, float, np.generic)):
                return None
        elif part is None:
            return None
        elif not hasattr(part, "shape"):
            raise TypeError(
                "Data must be arrays or tensors, perhaps in lists or dicts, not a "
                f"{type(part).__name__}."
            )
        array = to_numpy(part)
        to_host(array[:0] if array.ndim else array)  # refuses text
        return array

    return tree.traverse(convert, data)


def weights_by_class(y: Nest, class_weight: Mapping[int, float]) -> Array:
    """Give each label, integer or one-hot, the weight of its class; 1 if that has none."""
    if not isinstance(y, np.ndarray):
        raise ValueError("`class_weight` needs a single array of labels. Use `sample_weight`.")
    labels = y
    if y.ndim > 1 and y.shape[-1] == 1:
        labels = y[..., 0]
    elif y.ndim > 1 and ((y >= 0) & (y <= 1)).all():  # one-hot, perhaps softened
        labels = y.argmax(-1)
    weights = np.ones(labels.shape, "float32")
    for label, weight in class_weight.items():
        weights[np.round(labels) == int(label)] = weight
    return weights


class Arrays:
    """Inputs, targets and sample weights with one number of samples."""

    def __init__(self, x: Nest, y: Nest = None, sample_weight: Nest = None) -> None:
        if x is None:
            raise ValueError("There is no data: `x` is None.")
        self.x, self.y, self.sample_weight = parts = tuple(map(as_arrays, (x, y, sample_weight)))
        self._leaves, self._spec = tree.flatten_with_spec(pack_x_y_sample_weight(*parts))
        counts = {a.shape[:1] for a in self._leaves if a is not None}
        if len(counts) != 1 or counts & {(), (0,)}:
            found = "; ".join(
                f"{name}: {', '.join(str(a.shape) for a in tree.flatten(part) if a is not None)}"
                for name, part in zip(("x", "y", "sample_weight"), parts, strict=True)
                if part is not None
            )
            raise ShapeError(
                "All arrays need the same number of samples, at least one, on their first axis. "
                f"Their shapes are {found}."
            )
        (self.count,) = counts.pop()

    def take(self, rows: slice | Array) -> Nest:
        """Give some samples as a step's `data`."""
        return self._spec.unflatten([a if a is None else to_host(a[rows]) for a in self._leaves])

    def form(self) -> object:
        """Give what is equal for data that differs only in values and in the number of samples."""
        return self._spec, [None if a is None else a.shape[1:] for a in self._leaves]

    def weighted_by(self, class_weight: Mapping[int, float]) -> Arrays:
        """Give the same data, with sample weights by class."""
        if self.sample_weight is not None:
            raise ValueError("Give `class_weight` or `sample_weight`, not both.")
        return Arrays(self.x, self.y, weights_by_class(self.y, class_weight))

    def split(self, share: float) -> tuple[Arrays, Arrays]:
        """Cut off the last `share` of the samples."""
        cut = int(self.count * (1 - errors.fraction("validation_split", share)))
        if cut in (0, self.count):
            raise ValueError(
                f"validation_split={share} of {self.count} samples leaves one side empty. Change "
                "it, or pass `validation_data`."
            )

        def part(rows: slice) -> Arrays:
            data = self._spec.unflatten([a if a is None else a[rows] for a in self._leaves])
            return Arrays(*unpack_x_y_sample_weight(data))

        return part(slice(cut)), part(slice(cut, None))


class Batches:
    """Goes through `Arrays` again and again. A pass that is left unfinished is carried on."""

    def __init__(
        self,
        data: Arrays,
        batch_size: int | None,
        steps: int | None = None,
        shuffle: bool | str = False,
    ) -> None:
        self.data, self._shuffle = data, errors.one_of("shuffle", shuffle, (True, False, "batch"))
        self._size = 32 if batch_size is None else errors.whole_number("batch_size", batch_size)
        self.per_pass = math.ceil(data.count / self._size)
        self.steps = self.per_pass if steps is None else errors.whole_number("steps", steps)
        self._stream = self._forever()

    @classmethod
    def once(cls, data: Arrays, batch_size: int | None, steps: int | None) -> Batches:
        """Make one pass, in order, of at most `steps` batches."""
        batches = cls(data, batch_size, steps)
        batches.steps = min(batches.steps, batches.per_pass)
        return batches

    def _forever(self) -> Iterator[Nest]:
        count, size = self.data.count, self._size
        while True:
            order = (
                np.random.default_rng(fresh_seed()).permutation(count) if self._shuffle else None
            )
            if order is not None and self._shuffle == "batch":  # only within each batch
                order = order[np.argsort(order // size, kind="stable")]
            for start in range(0, count, size):
                rows = slice(start, start + size)
                yield self.data.take(rows if order is None else order[rows])

    def example(self) -> Nest:
        """Give a batch without using one up."""
        return self.data.take(slice(self._size))

    def next(self, count: int) -> list[Nest]:
        """Give the next batches."""
        return [next(self._stream) for _ in range(count)]
