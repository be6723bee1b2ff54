"""Dropout, whose draws cannot be compared with Keras'."""

import numpy as np
import pytest

import cornu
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
        (lambda: layers.GRU(3, dropout=0.5, seed=1), 1),
        (lambda: layers.GRU(3, recurrent_dropout=0.5, seed=1, unroll=True), 1),
        (lambda: layers.SimpleRNN(3, recurrent_dropout=0.5, seed=1), 1),
        (lambda: layers.GroupedQueryAttention(2, 2, 1, dropout=0.5, seed=1), 2),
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


def test_attention_drops_weights(engine):
    x, layer = floats(8, 5, 6), layers.Attention(dropout=0.5, seed=1)
    plain, noisy = (
        ops.convert_to_numpy(layer([x, x], training=flag, return_attention_scores=True)[1])
        for flag in (False, True)
    )
    assert 0.35 < (noisy == 0).mean() < 0.65
    assert_close(noisy[noisy > 0], 2 * plain[noisy > 0])


@pytest.mark.parametrize(
    ("make", "variance"),
    [
        (lambda: layers.AlphaDropout(0.3, seed=1), 1),
        (lambda: layers.GaussianNoise(2.0, seed=1), 5),
        (lambda: layers.GaussianDropout(0.75, seed=1), 4),
    ],
)
def test_noise_keeps_the_mean_and_has_its_variance(engine, make, variance):
    x = np.random.default_rng(0).standard_normal((200, 200), "float32")
    y, twin = (ops.convert_to_numpy(make()(x, training=True)) for _ in range(2))
    assert_close([y.mean(), y.var() / variance], [0.0, 1.0], 0.04)
    assert (y == twin).all()
    assert not np.allclose(y, x)


@pytest.mark.parametrize(
    ("make", "shape", "alike"),
    [
        (lambda: layers.SpatialDropout1D(0.5), (6, 3, 8), (1,)),
        (lambda: layers.SpatialDropout2D(0.5, "channels_first"), (6, 8, 3, 2), (2, 3)),
        (lambda: layers.SpatialDropout3D(0.5), (6, 2, 3, 2, 8), (1, 2, 3)),
    ],
)
def test_whole_channels_are_dropped(engine, make, shape, alike):
    y = ops.convert_to_numpy(make()(np.ones(shape, "float32"), training=True))
    assert not y.var(alike).any()
    assert y.var(0).any()
    assert set(np.unique(y)) == {0, 2}


class OwnCell(layers.LSTMCell):
    def call(self, inputs, states, training=False):
        return super().call(inputs, states, training)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: layers.LSTM(3, dropout=0.5), (4, 5, 8)),
        (lambda: layers.GRU(3, dropout=0.5, unroll=True), (4, 5, 8)),
        (lambda: layers.SimpleRNN(3, dropout=0.5), (4, 5, 8)),
        (lambda: layers.RNN(OwnCell(3, dropout=0.5)), (4, 5, 8)),
        (
            lambda: layers.RNN([layers.GRUCell(3, dropout=0.5), layers.LSTMCell(8, dropout=0.1)]),
            (4, 5, 8),
        ),
        (lambda: layers.ConvLSTM1D(3, 1, dropout=0.5), (4, 5, 2, 8)),
    ],
)
@pytest.mark.one_in(4)
def test_each_step_of_a_sequence_drops_the_same_features(training_engine, make, shape):
    layer, x = make(), floats(*shape)
    layer(x)
    gradients = cornu.jit(ops.grad(lambda x: layer(x, training=True)))
    first, second = (ops.convert_to_numpy(gradients(x)) == 0 for _ in range(2))
    assert (first == first[:, :1]).all()
    assert 0.2 < first.mean() < 0.8
    assert (first != second).any()
