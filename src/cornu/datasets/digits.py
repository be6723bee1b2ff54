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
    """Give `(x_train, y_train), (x_test, y_test)`, shuffled by `seed`.

    Images are uint8 of shape (n, 8, 8), from 0 to 16. Labels are uint8, from 0 to 9.
    """
    with (
        resources.files(__package__).joinpath("digits.npz").open("rb") as file,
        np.load(file) as data,
    ):
        images, labels = data["images"], data["labels"]
    order = np.random.default_rng(seed).permutation(len(labels))
    test, train = np.split(order, [round(len(order) * errors.fraction("test_split", test_split))])
    return (images[train], labels[train]), (images[test], labels[test])
