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
    """Give `(x_train, y_train), (x_test, y_test)`: 8 features, and median prices in dollars.

    Args:
        version: "large" has 20,640 samples, and "small" the first 600.
        path: Where the download is kept, within `~/.keras/datasets`.
        test_split: The share to set aside.
        seed: For the shuffling before that.
    """
    count = 600 if errors.one_of("version", version, ("small", "large")) == "small" else None
    x, y = sources.arrays_in(sources.fetch("california_housing.npz", path), "x", "y")
    return sources.split(
        *sources.shuffled(np.random.RandomState(seed), x[:count], y[:count]), test_split
    )
