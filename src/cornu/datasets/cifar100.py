"""CIFAR-100's small photographs, by A. Krizhevsky."""

from __future__ import annotations

from cornu.common import errors
from cornu.datasets import sources
from cornu.datasets.cifar10 import read_batches
from cornu.datasets.sources import Splits


def load_data(label_mode: str = "fine") -> Splits:
    """Load CIFAR-100: 50,000 training and 10,000 test photographs in a hundred classes.

    The files are downloaded to `~/.keras/datasets` on first use.

    Args:
        label_mode: "fine" for the 100 classes, or "coarse" for their 20 superclasses.

    Returns:
        `(x_train, y_train), (x_test, y_test)`. The images are uint8 of shape
        `(samples, 32, 32, 3)`, or channels first if `config.image_data_format()` says so. The
        labels are int64 of shape `(samples, 1)`.

    Example:
        ```python
        (x_train, y_train), (x_test, y_test) = cornu.datasets.cifar100.load_data("coarse")
        ```
    """
    key = f"{errors.one_of('label_mode', label_mode, ('fine', 'coarse'))}_labels"
    folder = sources.fetch("cifar-100-python.tar.gz", "cifar-100-python-target", extract=True)
    train, test = (
        read_batches([folder / "cifar-100-python" / part], key, "int64")
        for part in ("train", "test")
    )
    return train, test
