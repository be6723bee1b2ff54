"""MNIST's handwritten digits, by Y. LeCun and C. Cortes (CC BY-SA 3.0)."""

from __future__ import annotations

from cornu.datasets import sources
from cornu.datasets.sources import Splits


def load_data(path: str = "mnist.npz") -> Splits:
    """Load MNIST: 60,000 training and 10,000 test images of handwritten digits.

    The file is downloaded on first use. `datasets.digits` is a small one that needs no download.

    Args:
        path: Where to cache the download: an absolute path, or one relative to `~/.keras/datasets`.

    Returns:
        `(x_train, y_train), (x_test, y_test)`, all uint8. The images have the shape
        `(samples, 28, 28)` and run from 0 to 255. The labels have the shape `(samples,)`.

    Example:
        ```python
        (x_train, y_train), (x_test, y_test) = cornu.datasets.mnist.load_data()
        ```
    """
    x, y, x_test, y_test = sources.arrays_in(
        sources.fetch("mnist.npz", path), "x_train", "y_train", "x_test", "y_test"
    )
    return (x, y), (x_test, y_test)
