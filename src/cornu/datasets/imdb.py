"""Film reviews with their sentiment, by A. Maas and others (2011)."""

from __future__ import annotations

import numpy as np

from cornu.datasets import sources
from cornu.datasets.sources import Splits


def load_data(
    path: str = "imdb.npz",
    num_words: int | None = None,
    skip_top: int = 0,
    maxlen: int | None = None,
    seed: int = 113,
    start_char: int | None = 1,
    oov_char: int | None = 2,
    index_from: int = 3,
) -> Splits:
    """Give `(x_train, y_train), (x_test, y_test)`: 25,000 lists of word codes each, and 0 or 1.

    Args:
        path: Where the download is kept, within `~/.keras/datasets`.
        num_words: Codes from this one on count as unknown.
        skip_top: So do codes below this one.
        maxlen: Longer reviews are cut to this length.
        seed: For the shuffling.
        start_char: The code that each review starts with, if any.
        oov_char: The code for unknown words. With None they are left out.
        index_from: What is added to a word's rank by frequency to give its code.
    """
    x, y, x_test, y_test = sources.arrays_in(
        sources.fetch("imdb.npz", path), "x_train", "y_train", "x_test", "y_test"
    )
    generator, options = (
        np.random.RandomState(seed),
        (num_words, skip_top, maxlen, start_char, oov_char, index_from),
    )
    train, test = (
        sources.shuffled(generator, sources.coded(texts, *options), labels)
        for texts, labels in ((x, y), (x_test, y_test))
    )
    return train, test


def get_word_index(path: str = "imdb_word_index.json") -> dict[str, int]:
    """Give each word's rank by frequency, from 1."""
    return sources.word_index("imdb_word_index.json", path)
