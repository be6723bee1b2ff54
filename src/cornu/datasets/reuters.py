"""Newswires with their topics, from the Reuters-21578 collection."""

from __future__ import annotations

import numpy as np

from cornu.datasets import sources
from cornu.datasets.sources import Splits

_TOPICS = (
    "cocoa grain veg-oil earn acq wheat copper housing money-supply coffee sugar trade reserves "
    "ship cotton carcass crude nat-gas cpi money-fx interest gnp meal-feed alum oilseed gold tin "
    "strategic-metal livestock retail ipi iron-steel rubber heat jobs lei bop zinc orange pet-chem "
    "dlr gas silver wpi hog lead"
)


def load_data(
    path: str = "reuters.npz",
    num_words: int | None = None,
    skip_top: int = 0,
    maxlen: int | None = None,
    test_split: float = 0.2,
    seed: int = 113,
    start_char: int | None = 1,
    oov_char: int | None = 2,
    index_from: int = 3,
) -> Splits:
    """Like `imdb.load_data`, for 11,228 texts on 46 topics, of which `test_split` is set aside."""
    x, y = sources.arrays_in(sources.fetch("reuters.npz", path), "x", "y")
    x = sources.coded(x, num_words, skip_top, maxlen, start_char, oov_char, index_from)
    return sources.split(*sources.shuffled(np.random.RandomState(seed), x, y), test_split)


def get_word_index(path: str = "reuters_word_index.json") -> dict[str, int]:
    """Give each word's rank by frequency, from 1."""
    return sources.word_index("reuters_word_index.json", path)


def get_label_names() -> tuple[str, ...]:
    """Name the topics, in the order of their labels."""
    return tuple(_TOPICS.split())
