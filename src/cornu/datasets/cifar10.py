"""CIFAR-10's small photographs in ten classes, by A. Krizhevsky."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from cornu.common.settings import settings
from cornu.datasets import sources
from cornu.datasets.sources import Splits
from cornu.engines.base import Array

__all__ = ["load_data"]


def read_batches(paths: Iterable[Path], key: str, dtype: str) -> tuple[Array, Array]:
    """Give the images, in `config.image_data_format()`, and a column of the labels under `key`."""
    batches = []
    for path in paths:
        with path.open("rb") as file:
            batch = sources.unpickle(file)
        batches.append({k.decode() if isinstance(k, bytes) else k: x for k, x in batch.items()})
    images = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
    if settings.data_format == "channels_last":
        images = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
    return images, np.concatenate([batch[key] for batch in batches]).astype(dtype)[:, None]


def load_data() -> Splits:
    """Load CIFAR-10: 50,000 training and 10,000 test photographs in ten classes.

    The classes, from 0 to 9, are airplane, automobile, bird, cat, deer, dog, frog, horse, ship and
    truck. The files are downloaded to `~/.keras/datasets` on first use.

    Returns:
        `(x_train, y_train), (x_test, y_test)`, all uint8. The images have the shape
        `(samples, 32, 32, 3)`, or channels first if `config.image_data_format()` says so. The
        labels have the shape `(samples, 1)`.

    Example:
        ```python
        (x_train, y_train), (x_test, y_test) = cornu.datasets.cifar10.load_data()
        ```
    """
    folder = sources.fetch("cifar-10-python.tar.gz", "cifar-10-batches-py-target", extract=True)
    folder /= "cifar-10-batches-py"
    train = read_batches([folder / f"data_batch_{at}" for at in range(1, 6)], "labels", "uint8")
    return train, read_batches([folder / "test_batch"], "labels", "uint8")
