"""What `tf.keras.preprocessing.sequence` has besides `pad_sequences`."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu.common.types import Config
from cornu.data.py_dataset import PyDataset
from cornu.engines.base import Array
from cornu.random.seeds import fresh_seed

__all__ = ["TimeseriesGenerator", "make_sampling_table", "skipgrams"]

_OPTIONS = "length sampling_rate stride start_index end_index shuffle reverse batch_size".split()


class TimeseriesGenerator(PyDataset):
    """Batches of the `length` steps before each target. See `timeseries_dataset_from_array`."""

    def __init__(
        self,
        data: Any,
        targets: Any,
        length: int,
        sampling_rate: int = 1,
        stride: int = 1,
        start_index: int = 0,
        end_index: int | None = None,
        shuffle: bool = False,
        reverse: bool = False,
        batch_size: int = 128,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.data, self.targets, self.length = np.asarray(data), np.asarray(targets), length
        self.sampling_rate, self.stride, self.batch_size = sampling_rate, stride, batch_size
        self.shuffle, self.reverse, self.start_index = shuffle, reverse, start_index + length
        self.end_index = len(data) - 1 if end_index is None else end_index
        if len(data) != len(targets) or self.start_index > self.end_index:
            raise ValueError(
                f"It needs a target for each step, and more steps than the length {length}. There "
                f"are {len(data)} steps and {len(targets)} targets."
            )
        self._rows = np.arange(self.start_index, self.end_index + 1, stride)
        self._random = np.random.default_rng(fresh_seed())
        self.on_epoch_end()

    def on_epoch_end(self) -> None:
        if self.shuffle:
            self._random.shuffle(self._rows)

    def __len__(self) -> int:
        return math.ceil(len(self._rows) / self.batch_size)

    def __getitem__(self, index: int) -> tuple[Array, Array]:
        start = range(len(self))[index] * self.batch_size
        rows = self._rows[start : start + self.batch_size]
        steps = np.arange(-self.length, 0, self.sampling_rate)[:: -1 if self.reverse else 1]
        return self.data[rows[:, None] + steps], self.targets[rows]

    def get_config(self) -> Config:
        """Give the options, and the data as JSON text."""
        arrays = {name: json.dumps(getattr(self, name).tolist()) for name in ("data", "targets")}
        return arrays | {name: getattr(self, name) for name in _OPTIONS}

    def to_json(self, **kwargs: Any) -> str:
        """Give the config as text. The keywords are those of `json.dumps`."""
        return json.dumps(
            {"class_name": type(self).__name__, "config": self.get_config()}, **kwargs
        )


def make_sampling_table(size: int, sampling_factor: float = 1e-5) -> Array:
    """Give for each rank the chance to keep its word, by Zipf's law (Mikolov et al., 2013)."""
    rank = np.maximum(np.arange(size), 1)
    rarity = rank * (np.log(rank) + 0.577) + 0.5 - 1 / (12 * rank)
    return np.asarray(np.minimum(np.sqrt(sampling_factor * rarity), 1))


def skipgrams(
    sequence: Sequence[int],
    vocabulary_size: int,
    window_size: int = 4,
    negative_samples: float = 1.0,
    shuffle: bool = True,
    categorical: bool = False,
    sampling_table: Any = None,
    seed: int | None = None,
) -> tuple[list[list[int]], list[Any]]:
    """Give pairs of nearby words with the label 1, and random pairs with 0. Word 0 is padding."""
    random = np.random.default_rng(fresh_seed() if seed is None else seed)
    pairs = [
        [word, sequence[other]]
        for at, word in enumerate(sequence)
        if word and (sampling_table is None or random.random() <= sampling_table[word])
        for other in range(max(at - window_size, 0), min(at + window_size + 1, len(sequence)))
        if other != at and sequence[other]
    ]
    real, count = len(pairs), int(len(pairs) * negative_samples)
    centres = np.resize(random.permutation([word for word, _ in pairs]), count)
    pairs += np.stack([centres, random.integers(1, vocabulary_size, count)], 1).astype(int).tolist()
    order = random.permutation(len(pairs)).tolist() if shuffle else range(len(pairs))
    labels = [int(at < real) for at in order]
    return [pairs[at] for at in order], [[1 - y, y] for y in labels] if categorical else labels
