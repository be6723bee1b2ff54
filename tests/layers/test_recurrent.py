import numpy as np
import pytest

import cornu
from cornu import layers, ops
from tests.helpers import assert_close, floats

X = floats(2, 6, 3)


def test_a_stateful_layer_carries_on_until_reset(engine):
    layer = layers.LSTM(4, stateful=True)
    whole = layer(X)
    layer.reset_state()
    layer(X[:, :2])
    assert_close(layer(X[:, 2:]), whole)


def test_predict_keeps_the_state(engine):
    model = cornu.Sequential([cornu.Input((None, 3), 2), layers.LSTM(4, stateful=True)])
    whole = model(X)
    model.layers[0].reset_state()
    model.predict(X[:, :3], verbose=0)
    assert_close(model.predict(X[:, 3:], verbose=0), whole)


@pytest.mark.parametrize("backwards", [False, True])
def test_padding_changes_nothing_in_a_stack(backwards):
    embed, last = layers.Embedding(4, 3, "ones", mask_zero=True), layers.LSTM(2)
    first = layers.LSTM(2, return_sequences=True, go_backwards=backwards)
    padded, bare = (
        last(first(embed(np.array([tokens])), initial_state=[floats(1, 2)] * 2))
        for tokens in ([1, 2, 3, 0, 0], [1, 2, 3])
    )
    assert_close(padded, bare)


def test_the_forget_gate_starts_open():
    layer = layers.LSTM(2)
    layer(X)
    assert layer.cell.bias.numpy().tolist() == [0, 0, 1, 1, 0, 0, 0, 0]


class Cell(cornu.Layer):
    state_size = 2

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(2)

    def call(self, inputs, states):
        state = self.dense(ops.concatenate([inputs, states[0]], -1))
        return state, [state]


def test_a_cell_may_leave_building_to_its_sublayers(engine, tmp_path):
    model = cornu.Sequential([layers.RNN(Cell())])
    y, state = model(X), np.zeros((2, 2), "float32")
    kernel, bias = model.get_weights()
    for step in X.swapaxes(0, 1):
        state = np.concatenate([step, state], -1) @ kernel + bias
    assert_close(y, state)
    model.save(tmp_path / "model.keras")
    assert_close(cornu.saving.load_model(tmp_path / "model.keras", {"Cell": Cell})(X), state)
