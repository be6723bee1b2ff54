"""Dropout, whose draws cannot be compared with Keras'."""

import numpy as np
import pytest

from cornu import layers, ops
from tests.helpers import assert_close, floats


def test_dropout_keeps_the_mean_and_shares_its_choice(engine):
    layer, x = layers.Dropout(0.25, (None, 1, None), seed=1), np.ones((40, 3, 50), "float32")
    y, again = (ops.convert_to_numpy(layer(x, training=True)) for _ in range(2))
    assert_close(np.unique(y), np.array([0, 4 / 3]))
    assert abs(y.mean() - 1) < 0.05
    assert (y == y[:, :1]).all()
    assert (y != again).any()


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda: layers.LSTM(3, dropout=0.5, seed=1), 1),
        (lambda: layers.LSTM(3, recurrent_dropout=0.5, seed=1), 1),
        (lambda: layers.MultiHeadAttention(2, 3, dropout=0.5, seed=1), 2),
    ],
)
def test_inner_dropout_follows_its_seed(make, count):
    inputs, layer, twin = [floats(4, 5, 6)] * count, make(), make()
    plain, _ = layer(*inputs), twin(*inputs)
    twin.set_weights(layer.get_weights())
    noisy = layer(*inputs, training=True)
    assert_close(twin(*inputs, training=True), noisy)
    assert not np.allclose(noisy, plain)
    assert not np.allclose(noisy, layer(*inputs, training=True))
