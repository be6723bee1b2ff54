"""1,797 handwritten digits of 8 by 8 pixels, shipped with cornu.

This is the test part of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(1998), from the UCI Machine Learning Repository, under CC BY 4.0, as scikit-learn bundles it.
"""

from __future__ import annotations

from importlib import resources

import numpy as np

from cornu.common import errors
from cornu.engines.base import Array


def load_data(
    test_split: float = 0.2, seed: int = 0
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Load 1,797 handwritten digits of 8 x 8 pixels. They ship with cornu and need no download.

    Args:
        test_split: The fraction of the samples that goes to the test set.
        seed: The seed for shuffling the samples before the split.

    Returns:
        `(x_train, y_train), (x_test, y_test)`, all uint8. Pixels run from 0 to 16, and labels from
        0 to 9.

    Example:
        >>> (x_train, y_train), (x_test, y_test) = cornu.datasets.digits.load_data()
        >>> x_train.shape, y_test.shape
        ((1438, 8, 8), (359,))
    """
    with (
        resources.files(__package__).joinpath("digits.npz").open("rb") as file,
        np.load(file) as data,
    ):
        images, labels = data["images"], data["labels"]
    order = np.random.default_rng(seed).permutation(len(labels))
    test, train = np.split(order, [round(len(order) * errors.fraction("test_split", test_split))])
    return (images[train], labels[train]), (images[test], labels[test])
