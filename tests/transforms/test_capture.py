import copy

import numpy as np
import pytest

import cornu
from cornu import layers, ops
from cornu.common.errors import BackendError
from cornu.core.masks import get_mask
from tests.helpers import assert_close, floats

X = floats(4, 3)


class Outer(cornu.Model):
    def __init__(self):
        super().__init__(name="outer")
        x = cornu.Input((3,))
        self.graph = cornu.Model(x, layers.Dense(2, "tanh", name="dense")(x), name="graph")
        self.stack = cornu.Sequential(
            [layers.Dense(2, name="dense"), layers.ReLU(name="relu")], name="stack"
        )
        self.head = layers.Dense(1, name="head")

    def call(self, x):
        return self.head(self.stack(self.graph(x)))


def by_hand(model):
    a, b, c, d, e, _ = model.get_weights()
    first = np.tanh(X @ a + b)
    second = first @ c + d
    slope = e.T * (second > 0)
    return {"graph/dense": first, "stack/dense": second}, {
        "graph/dense": slope @ c.T,
        "stack/dense": slope,
    }


def test_outputs_come_from_any_depth_and_from_predict(engine):
    model = Outer()
    with model.capture("graph/dense", "stack/dense") as seen:
        y = model(X)
    assert_close(dict(seen), expected := by_hand(model)[0])
    model.predict(X, verbose=0)  # so that there is a compiled step to pass over
    with model.capture("stack/dense", model.head) as seen:
        model.predict(X, batch_size=3, verbose=0)
    assert_close(ops.concatenate(seen.history("stack/dense")), expected["stack/dense"])
    assert_close(seen["head"], y[3:])
    model(X)
    assert len(seen.history("head")) == 2


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@pytest.mark.parametrize("wrap", [lambda fn: fn, cornu.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("remat", [None, "full"])
def test_gradients_by_outputs(training_engine, wrap, remat):
    with cornu.RematScope(remat):
        (model := Outer())(X)

    @wrap
    def explain(x):
        with model.capture("graph/dense", "stack/dense") as seen:
            _, grads = cornu.value_and_grad(lambda: ops.sum(model(x)), seen)()
        return dict(seen), grads

    assert_close(explain(X), by_hand(model))


def test_a_loss_on_captured_outputs_trains_what_made_them(training_engine):
    (model := Outer())(X)

    def loss():
        model(X)
        return ops.sum(seen["graph"] ** 2)

    with model.capture("graph") as seen:
        result = cornu.value_and_grad(loss, model.graph.weights)()
    assert_close(
        result, cornu.value_and_grad(lambda: ops.sum(model.graph(X) ** 2), model.graph.weights)()
    )
    assert_close(seen["graph"], model.graph(X))  # it has left the transform


def test_state_changes_once_and_masks_go_on(training_engine):
    stack = [
        layers.Embedding(5, 2, mask_zero=True, name="words"),
        layers.BatchNormalization(),
        layers.GRU(2),
    ]
    model, tokens = cornu.Sequential(stack), np.array([[1, 2, 0]])
    model(tokens)
    twin = copy.deepcopy(model)
    with model.capture("words") as seen:
        value, grads = cornu.value_and_grad(lambda: ops.sum(model(tokens, training=True)), seen)()
    assert_close([value, model.weights], [ops.sum(twin(tokens, training=True)), twin.weights])
    assert ops.convert_to_numpy(grads["words"]).any(-1).tolist() == [[True, True, False]]
    assert_close(get_mask(seen["words"]), tokens > 0)


def test_a_cell_gives_each_step(engine):
    model, x = cornu.Sequential([layers.LSTM(2, return_sequences=True)]), floats(2, 4, 3)
    with model.capture("lstm_cell") as seen:
        y = model(x)
    assert_close(ops.stack([output for output, _ in seen.history("lstm_cell")], 1), y)


def test_an_output_cannot_leave_a_traced_loop():
    cornu.set_backend("jax")
    (model := Outer())(X)
    with model.capture("head"), pytest.raises(BackendError, match="loop"):
        ops.scan(lambda carry, x: (carry, model(x)), 0, X[None])


def test_mistakes():
    model = Outer()
    for names, words in ((["haed"], "'head'"), (["dense"], "outer/stack/dense"), ([], "names")):
        with pytest.raises(ValueError, match=words):
            model.capture(*names)
    with model.capture("head") as seen, pytest.raises(KeyError, match="not been called"):
        seen["head"]
    with pytest.raises(ValueError, match="inside"):
        cornu.value_and_grad(lambda: 0.0, seen)()
