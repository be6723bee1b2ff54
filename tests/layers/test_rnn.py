import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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


def sequence_model():
    tokens = cornu.Input((None,), dtype="int32")
    x = layers.Embedding(9, 4, mask_zero=True)(tokens)
    x = layers.Bidirectional(layers.GRU(2, return_sequences=True))(x)
    x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 2)(x, x)]))
    x = layers.RNN([layers.SimpleRNNCell(3), layers.LSTMCell(4)], True, go_backwards=True)(x)
    x = layers.RMSNormalization()(layers.GroupedQueryAttention(2, 2, 1)(x, x, use_causal_mask=True))
    x = layers.TimeDistributed(layers.Dense(4, "tanh"))(x)
    x = layers.Multiply()([layers.Attention()([x, x]), layers.AdditiveAttention()([x, x])])
    frames = layers.Lambda(lambda x: x[:, :, :, None], mask=lambda _, mask: mask)(x)
    ends = [
        layers.Bidirectional(layers.LSTM(2))(x),
        layers.GlobalAveragePooling1D()(x),
        layers.Flatten()(layers.ConvLSTM1D(2, 2)(frames)),
    ]
    return cornu.Model(tokens, layers.concatenate(ends))


SAMPLES = [[1, 2, 3, 4, 5], [6, 7], [8], [3, 1, 4]]


@pytest.mark.filterwarnings("error:.*(uncompiled|support masking)")
@pytest.mark.one_in(2)
def test_a_padded_batch_gives_what_its_samples_give(engine):
    model = sequence_model()
    expected = np.concatenate([ops.convert_to_numpy(model(np.array([s]))) for s in SAMPLES])
    at_end = np.array([s + [0] * (6 - len(s)) for s in SAMPLES])
    assert_close(model(at_end), expected)
    assert_close(model.predict(at_end[:, [5, 0, 1, 5, 2, 3, 4]], verbose=0), expected)


@settings(max_examples=15)
@given(st.lists(st.integers(0, 8), min_size=1, max_size=7).filter(any))
def test_padding_may_be_anywhere(tokens):
    model = sequence_model()
    assert_close(model(np.array([tokens])), model(np.array([list(filter(None, tokens))])))


@pytest.mark.one_in(3)
def test_padding_changes_no_gradient(training_engine):
    model = sequence_model()
    gradients = cornu.value_and_grad(lambda x: ops.sum(model(x) ** 2), model.trainable_variables)
    assert_close(gradients(np.array([[0, 1, 2, 0]])), gradients(np.array([[1, 2]])))


def test_time_distributed_passes_masks_in_and_out(engine):
    stack = [
        layers.TimeDistributed(layers.Embedding(5, 3, mask_zero=True)),
        layers.TimeDistributed(layers.GRU(2)),
        layers.GRU(2),
    ]
    model = cornu.Sequential(stack)
    assert_close(
        model(np.array([[[1, 2, 0], [3, 4, 0], [0, 0, 0]]])), model(np.array([[[1, 2], [3, 4]]]))
    )


def test_both_directions_are_reset(engine):
    layer = layers.Bidirectional(layers.GRU(2, stateful=True))
    first = layer(X)
    assert not np.allclose(ops.convert_to_numpy(layer(X) - first), 0)
    layer.reset_state()
    assert_close(layer(X), first)
    assert len(layer.states) == 2


def test_a_bidirectional_copy_needs_nothing_registered(engine):
    layer = layers.Bidirectional(layers.RNN(Cell()))
    assert (tuple(layer(X).shape), len(layer.weights)) == ((2, 4), 4)


def test_an_activity_regularizer_counts(engine):
    y = (layer := layers.SimpleRNN(2, activity_regularizer=cornu.regularizers.L2(1.0)))(X)
    assert_close(layer.losses, [ops.sum(y * y) / 2])


@pytest.mark.parametrize("options", [{}, {"unroll": True}, {"go_backwards": True}], ids=str)
@pytest.mark.one_in(2)
def test_a_cell_with_several_inputs(engine, options):
    class Cell(cornu.layers.Layer):
        state_size = 2

        def build(self, shapes):
            self.kernel = self.add_weight((shapes["a"][-1], 2), "ones")

        def call(self, inputs, states):
            state = states[0] / 2 + ops.matmul(inputs["a"], self.kernel) * inputs["b"]
            return state, [state]

    given = {"a": floats(2, 4, 3), "b": floats(2, 4, 1, seed=1)}
    inputs = {name: cornu.Input(x.shape[1:]) for name, x in given.items()}
    model = cornu.Model(inputs, cornu.layers.RNN(Cell(), **options)(inputs))
    decay = 0.5 ** np.arange(4)[:: 1 if options.get("go_backwards") else -1]
    wanted = (given["a"].sum(2) * given["b"][..., 0]) @ decay
    assert_close(model.predict(given, verbose=0), np.stack([wanted] * 2, 1))
