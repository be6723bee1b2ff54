"""House prices by district, from the 1990 US census, by R. K. Pace and R. Barry."""

from __future__ import annotations

import numpy as np

from cornu.common import errors
from cornu.datasets import sources
from cornu.datasets.sources import Splits


def load_data(
    version: str = "large",
    path: str = "california_housing.npz",
    test_split: float = 0.2,
    seed: int = 113,
) -> Splits:
    """Load the California housing regression data: districts with 8 features each.

    The features are not normalised. The file is downloaded on first use.

    Args:
        version: "large" for all 20,640 samples, or "small" for the first 600.
        path: Where to cache the download: an absolute path, or one relative to `~/.keras/datasets`.
        test_split: The fraction of the samples that goes to the test set.
        seed: The seed for shuffling the samples before the split.

    Returns:
        `(x_train, y_train), (x_test, y_test)`. The targets are median house prices in dollars.

    Example:
        ```python
        (x_train, y_train), (x_test, y_test) = cornu.datasets.california_housing.load_data()
        ```
    """
    count = 600 if errors.one_of("version", version, ("small", "large")) == "small" else None
    x, y = sources.arrays_in(sources.fetch("california_housing.npz", path), "x", "y")
    return sources.split(
        *sources.shuffle(np.random.RandomState(seed), x[:count], y[:count]), test_split
    )
