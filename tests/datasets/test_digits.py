"""The shipped digits are the published ones, and the split loses none."""

import numpy as np

from cornu.datasets import digits


def test_the_split():
    train, test = digits.load_data()
    images, labels = (np.concatenate(pair) for pair in zip(train, test, strict=True))
    assert (images.shape, images.max(), len(test[1])) == ((1797, 8, 8), 16, 359)
    assert np.bincount(labels).tolist() == [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]
    assert len(np.unique(images, axis=0)) == 1797
