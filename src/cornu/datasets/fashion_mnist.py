"""Fashion-MNIST's pictures of clothes, by Zalando SE (MIT licence)."""

from __future__ import annotations

import gzip

import numpy as np

from cornu.datasets import sources
from cornu.datasets.sources import Splits
from cornu.engines.base import Array


def _read(name: str) -> Array:
    """An IDX file has the number of axes in its fourth byte, then their sizes, then the values."""
    data = gzip.decompress(sources.fetch(name, f"fashion-mnist/{name}").read_bytes())
    shape = np.frombuffer(data, ">u4", data[3], 4)
    return np.frombuffer(bytearray(data), np.uint8, offset=4 + shape.nbytes).reshape(shape.tolist())


def load_data() -> Splits:
    """Load Fashion-MNIST: 60,000 training and 10,000 test images of clothes in ten classes.

    The classes, from 0 to 9, are T-shirt, trousers, pullover, dress, coat, sandal, shirt, sneaker,
    bag and ankle boot. The files are downloaded to `~/.keras/datasets` on first use.

    Returns:
        `(x_train, y_train), (x_test, y_test)`, all uint8. The images are greyscale, of shape
        `(samples, 28, 28)`, and the labels have the shape `(samples,)`.

    Example:
        ```python
        (x_train, y_train), (x_test, y_test) = cornu.datasets.fashion_mnist.load_data()
        ```
    """
    train, test = (
        (_read(f"{part}-images-idx3-ubyte.gz"), _read(f"{part}-labels-idx1-ubyte.gz"))
        for part in ("train", "t10k")
    )
    return train, test
