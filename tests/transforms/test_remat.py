import numpy as np
import pytest

import cornu
from cornu import layers, ops
from cornu.random.seeds import set_random_seed
from tests.helpers import assert_close, floats

pytestmark = pytest.mark.filterwarnings("error:.*runs uncompiled")
X = floats(6, 4)


@pytest.fixture(params=["eager", "jit"])
def run(request):
    return cornu.jit if request.param == "jit" else lambda fn: fn


class Block(cornu.Layer):
    """It has all that a second run could get wrong: state, chance, a loss and a policy."""

    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(4, "tanh", dtype="mixed_bfloat16")
        self.norm, self.drop = layers.BatchNormalization(), layers.Dropout(0.5)

    def call(self, x):
        y = self.drop(self.norm(self.dense(x)))
        self.add_loss(ops.mean(y * y))
        return y


class Outer(cornu.Layer):
    def __init__(self, wrap):
        super().__init__()
        self.block, self.wrap = Block(), wrap

    def call(self, x):
        return self.wrap(self.block)(self.wrap(self.block)(x))


@pytest.mark.one_in(2)
def test_values_gradients_and_state_are_unchanged(training_engine, run):
    outcomes = []
    for wrap in (lambda fn: fn, cornu.remat):
        set_random_seed(0)
        layer = Outer(wrap)
        layer(X)

        def loss(x, layer=layer):
            return ops.sum(ops.sin(layer(x, training=True))) + sum(layer.losses)

        result = run(cornu.value_and_grad(loss, layer.trainable_variables))(X)
        outcomes.append((result, layer.non_trainable_variables))
    assert_close(*outcomes, 6e-2)


def test_closures_and_second_derivatives(training_engine, run):
    def fn(x):
        outside = x * x
        return cornu.remat(lambda y, power: y**power * outside)(x, 3)

    assert_close(run(ops.grad(fn))(X), 5 * X**4, 1e-4)
    assert_close(run(ops.grad(ops.grad(cornu.remat(lambda x: x**3))))(X), 6 * X)


def test_the_backward_pass_computes_again(training_engine):
    calls = []

    def fn(x):
        calls.append(1)
        return ops.sin(ops.sin(x))

    if training_engine == "jax":  # it traces once, and repeats the trace
        import jax

        program = str(jax.make_jaxpr(ops.grad(cornu.remat(fn)))(X))
        assert "remat" in program or "checkpoint" in program
    else:
        ops.grad(cornu.remat(fn))(X)
        assert len(calls) == 2


@pytest.mark.parametrize("engine", ["torch"], indirect=True)
def test_the_second_run_sees_the_values_of_the_first(engine):
    w, factor = cornu.Variable(1.0), cornu.Variable(6.0, trainable=False)

    def fn():
        y = ops.multiply(w, ops.copy(factor))
        factor.assign_add(8.0)
        return y

    cornu.remat(fn)().backward()
    assert (float(w.value.grad), float(factor)) == (6.0, 14.0)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["call", "call"]),
        ({"mode": "activations"}, ["tanh", "linear"]),
        ({"mode": "larger_than", "output_size_threshold": 12}, ["call"]),
        ({"mode": "list_of_layers", "layer_names": ["last"]}, ["call"]),
        ({"mode": None}, []),
    ],
)
def test_scopes(training_engine, options, expected, monkeypatch):
    def make():
        set_random_seed(0)
        return layers.Dense(8, "tanh"), layers.Dense(2, name="last")

    def slopes(first, last):
        return ops.grad(lambda x: last(first(x)) ** 2)(X)

    plain, wrapped = slopes(*make()), []
    with cornu.RematScope(), cornu.RematScope(**options):
        pair = make()
    monkeypatch.setattr(
        "cornu.transforms.remat_scope.remat",
        lambda f: wrapped.append(f.__name__) or cornu.remat(f),
    )
    assert_close(slopes(*pair), plain)
    assert wrapped == expected
    assert pair[0].activation is cornu.activations.tanh


def test_a_model_trains_and_saves_under_a_scope(engine, tmp_path):
    with cornu.RematScope():
        model = cornu.Sequential([cornu.Input((4,)), layers.Dense(8, "relu"), layers.Dense(1)])
    model.save(tmp_path / "m.keras")
    assert_close(cornu.saving.load_model(tmp_path / "m.keras")(X), model(X))
    if engine != "openvino":
        model.compile("sgd", "mse")
        losses = model.fit(X, np.ones(6), epochs=5, verbose=0).history["loss"]
        assert losses[-1] < losses[0]
