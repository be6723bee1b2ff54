"""House prices around Boston in the 1970s, by D. Harrison and D. Rubinfeld.

One feature is built on the share of Black residents. Prefer `california_housing`.
"""

from __future__ import annotations

import numpy as np

from cornu.datasets import sources
from cornu.datasets.sources import Splits


def load_data(path: str = "boston_housing.npz", test_split: float = 0.2, seed: int = 113) -> Splits:
    """Load the Boston housing regression data: 506 districts with 13 features each.

    One feature is built on the share of Black residents, so prefer `california_housing`. The file
    is downloaded on first use.

    Args:
        path: Where to cache the download: an absolute path, or one relative to `~/.keras/datasets`.
        test_split: The fraction of the samples that goes to the test set.
        seed: The seed for shuffling the samples before the split.

    Returns:
        `(x_train, y_train), (x_test, y_test)`. The targets are median house prices in thousands of
        dollars.

    Example:
        ```python
        (x_train, y_train), (x_test, y_test) = cornu.datasets.boston_housing.load_data()
        ```
    """
    x, y = sources.arrays_in(sources.fetch("boston_housing.npz", path), "x", "y")
    return sources.split(*sources.shuffle(np.random.RandomState(seed), x, y), test_split)
