"""CIFAR-100's small photographs, by A. Krizhevsky."""

from __future__ import annotations

from cornu.common import errors
from cornu.datasets import sources
from cornu.datasets.cifar10 import read_batches
from cornu.datasets.sources import Splits


def load_data(label_mode: str = "fine") -> Splits:
    """Like `cifar10.load_data`, with 100 "fine" classes or 20 "coarse" ones."""
    key = f"{errors.one_of('label_mode', label_mode, ('fine', 'coarse'))}_labels"
    folder = sources.fetch("cifar-100-python.tar.gz", "cifar-100-python-target", extract=True)
    train, test = (
        read_batches([folder / "cifar-100-python" / part], key, "int64")
        for part in ("train", "test")
    )
    return train, test
