"""A layer with `supports_jit = False` keeps a model's steps from the engine's compiler."""

import warnings

import numpy as np
import pytest

import cornu
from cornu import layers
from tests.helpers import assert_close

X = np.ones((2, 1), "float32")


class Watching(cornu.Layer):
    """Notes whether each call that computes is being compiled."""

    def __init__(self):
        super().__init__()
        vars(self)["compiled"] = []

    def call(self, x):
        engine = cornu.common.state.local.engine
        if cornu.common.state.local.shapes_only:
            return x
        if engine.name == "tensorflow":  # which keeps its graph, and only leaves out XLA
            import tensorflow as tf

            self.compiled.append(bool(tf.__internal__.get_enclosing_xla_context()))
        else:
            self.compiled.append(not engine.has_value(x))
        return x


class Refusing(Watching):
    supports_jit = False


@pytest.mark.parametrize("jit_compile", ["auto", True])
def test_a_nested_layer_keeps_the_compiler_out(compiling_engine, jit_compile):
    inner = cornu.Sequential([layer := Refusing()])
    model = cornu.Sequential([cornu.Input((1,)), inner, layers.Dense(1, None, False, "ones")])
    model.compile("sgd", "mae", jit_compile=jit_compile)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", UserWarning)
        assert_close(model.predict(X, verbose=0), X)
    assert any(layer.name in str(warning.message) for warning in seen) == (jit_compile is True)
    with warnings.catch_warnings(action="ignore"):
        assert model.evaluate(X, 3 * X, verbose=0) == 2
        if compiling_engine != "openvino":
            assert model.train_on_batch(X, 3 * X) == 2
    assert layer.compiled and not any(layer.compiled)


@pytest.mark.filterwarnings("ignore:`jit_compile=True` has no effect")
def test_the_next_step_follows_the_attribute(compiling_engine):
    model = cornu.Sequential([cornu.Input((1,)), layer := Watching()])
    model.compile(jit_compile=True)
    for supported in (True, False, True):
        layer.supports_jit = supported
        layer.compiled.clear()
        model.predict_on_batch(X)
        assert set(layer.compiled) == {supported}


def test_a_layer_that_the_first_prediction_makes():
    class Late(cornu.Model):
        def build(self, shape):
            self.inner = Refusing()

        def call(self, x):
            return self.inner(x)

    cornu.set_backend("jax")
    assert_close((model := Late()).predict(X, verbose=0), X)
    assert set(model.inner.compiled) == {False}
