"""MNIST's handwritten digits, by Y. LeCun and C. Cortes (CC BY-SA 3.0)."""

from __future__ import annotations

from cornu.datasets import sources
from cornu.datasets.sources import Splits


def load_data(path: str = "mnist.npz") -> Splits:
    """Give `(x_train, y_train), (x_test, y_test)`: 60,000 and 10,000 images of 28 x 28, in uint8.

    Args:
        path: Where the download is kept, within `~/.keras/datasets`.
    """
    x, y, x_test, y_test = sources.arrays_in(
        sources.fetch("mnist.npz", path), "x_train", "y_train", "x_test", "y_test"
    )
    return (x, y), (x_test, y_test)
