"""House prices around Boston in the 1970s, by D. Harrison and D. Rubinfeld.

One feature is built on the share of Black residents. Prefer `california_housing`.
"""

from __future__ import annotations

import numpy as np

from cornu.datasets import sources
from cornu.datasets.sources import Splits


def load_data(path: str = "boston_housing.npz", test_split: float = 0.2, seed: int = 113) -> Splits:
    """Give 506 samples of 13 features, with prices in thousands. See `california_housing`."""
    x, y = sources.arrays_in(sources.fetch("boston_housing.npz", path), "x", "y")
    return sources.split(*sources.shuffled(np.random.RandomState(seed), x, y), test_split)
