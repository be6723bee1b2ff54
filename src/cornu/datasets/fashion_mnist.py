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
    """Give `(x_train, y_train), (x_test, y_test)`: 60,000 and 10,000 uint8 images, 28 x 28."""
    train, test = (
        (_read(f"{part}-images-idx3-ubyte.gz"), _read(f"{part}-labels-idx1-ubyte.gz"))
        for part in ("train", "t10k")
    )
    return train, test
