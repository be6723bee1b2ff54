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
    """Load the IMDB sentiment data: 25,000 training and 25,000 test reviews, as word indices.

    More frequent words have lower indices. The file is downloaded on first use.

    Args:
        path: Where to cache the download: an absolute path, or one relative to `~/.keras/datasets`.
        num_words: The vocabulary size. Indices from this one up, the rarer words, count as unknown.
        skip_top: Indices below this one, the most frequent words, count as unknown.
        maxlen: Longer texts are truncated to this length. (Keras leaves them out.)
        seed: The seed for shuffling the samples.
        start_char: The index that starts each text, or None for no such marker.
        oov_char: The index that replaces unknown words. With None they are dropped.
        index_from: The offset added to a word's frequency rank to give its index, which keeps the
            low indices free for padding and the two markers.

    Returns:
        `(x_train, y_train), (x_test, y_test)`. Each review is a list of indices, and its label is 0
        for negative or 1 for positive.

    Example:
        ```python
        (x_train, y_train), _ = cornu.datasets.imdb.load_data(num_words=10_000)
        x_train = cornu.utils.pad_sequences(x_train, maxlen=200)
        ```
    """
    x, y, x_test, y_test = sources.arrays_in(
        sources.fetch("imdb.npz", path), "x_train", "y_train", "x_test", "y_test"
    )
    generator, options = (
        np.random.RandomState(seed),
        (num_words, skip_top, maxlen, start_char, oov_char, index_from),
    )
    train, test = (
        sources.shuffle(generator, sources.encode_words(texts, *options), labels)
        for texts, labels in ((x, y), (x_test, y_test))
    )
    return train, test


def get_word_index(path: str = "imdb_word_index.json") -> dict[str, int]:
    """Load the vocabulary, downloading it on first use.

    Args:
        path: Where to cache the download: an absolute path, or one relative to `~/.keras/datasets`.

    Returns:
        Each word's frequency rank, from 1. Its index in the texts is that plus `index_from`, which
        is 3 by default.
    """
    return sources.word_index("imdb_word_index.json", path)
