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
    """Load the Reuters topic data: 11,228 newswires on 46 topics, as word indices.

    More frequent words have lower indices. The file is downloaded on first use.

    Args:
        path: Where to cache the download: an absolute path, or one relative to `~/.keras/datasets`.
        num_words: The vocabulary size. Indices from this one up, the rarer words, count as unknown.
        skip_top: Indices below this one, the most frequent words, count as unknown.
        maxlen: Longer texts are truncated to this length. (Keras leaves them out.)
        test_split: The fraction of the samples that goes to the test set.
        seed: The seed for shuffling the samples.
        start_char: The index that starts each text, or None for no such marker.
        oov_char: The index that replaces unknown words. With None they are dropped.
        index_from: The offset added to a word's frequency rank to give its index, which keeps the
            low indices free for padding and the two markers.

    Returns:
        `(x_train, y_train), (x_test, y_test)`. Each text is a list of indices, and its label is a
        position in `get_label_names()`.

    Example:
        ```python
        (x_train, y_train), _ = cornu.datasets.reuters.load_data(num_words=10_000)
        x_train = cornu.utils.pad_sequences(x_train, maxlen=200)
        ```
    """
    x, y = sources.arrays_in(sources.fetch("reuters.npz", path), "x", "y")
    x = sources.encode_words(x, num_words, skip_top, maxlen, start_char, oov_char, index_from)
    return sources.split(*sources.shuffle(np.random.RandomState(seed), x, y), test_split)


def get_word_index(path: str = "reuters_word_index.json") -> dict[str, int]:
    """Load the vocabulary, downloading it on first use.

    Args:
        path: Where to cache the download: an absolute path, or one relative to `~/.keras/datasets`.

    Returns:
        Each word's frequency rank, from 1. Its index in the texts is that plus `index_from`, which
        is 3 by default.
    """
    return sources.word_index("reuters_word_index.json", path)


def get_label_names() -> tuple[str, ...]:
    """Return the names of the 46 topics, in the order of their labels.

    Example:
        >>> cornu.datasets.reuters.get_label_names()[:2]
        ('cocoa', 'grain')
    """
    return tuple(_TOPICS.split())
