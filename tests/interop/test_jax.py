"""JAX functions and Flax modules as layers."""

import jax
import numpy as np
import pytest
from flax import linen

import cornu
from cornu import layers
from cornu.common.errors import BackendError

X = np.random.default_rng(0).normal(size=(32, 3)).astype("float32")
Y = X.sum(1, keepdims=True)


@pytest.fixture(autouse=True)
def _on_jax():
    cornu.set_backend("jax")


def start(rng, inputs):
    return {"w": jax.random.normal(rng, (inputs.shape[-1], 1))}, {"steps": 0}


def project(params, state, inputs, training):
    return inputs @ params["w"], {"steps": state["steps"] + training}


def trained(layer, tmp_path, objects):
    model = cornu.Sequential([cornu.Input((3,)), layer])
    model.compile(cornu.optimizers.Adam(0.1), "mse")
    losses = model.fit(X, Y, epochs=60, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 4
    model.save(tmp_path / "model.keras")
    loaded = cornu.saving.load_model(tmp_path / "model.keras", objects)
    np.testing.assert_array_equal(loaded.predict(X, verbose=0), model.predict(X, verbose=0))
    return model


def test_a_jax_function_trains_keeps_state_and_is_saved(tmp_path):
    layer = layers.JaxLayer(project, start, seed=1, name="own")
    model = trained(layer, tmp_path, {"project": project, "start": start})
    assert int(layer.state["steps"]) == 60
    np.testing.assert_allclose(layer.params["w"].numpy(), np.ones((3, 1)), atol=0.15)
    cornu.set_backend("torch")
    with pytest.raises(BackendError, match=r"'own'.*native jax code"):
        model(X)


def test_given_params_are_used_and_wrong_functions_refused():
    layer = layers.JaxLayer(lambda params, inputs: inputs * params, params=np.float32(2))
    np.testing.assert_array_equal(layer(X), 2 * X)
    with pytest.raises(ValueError, match="needs `inputs`"):
        layers.JaxLayer(lambda x: x)
    with pytest.raises(ValueError, match="init_fn"):
        layers.JaxLayer(project)


class Net(linen.Module):
    @linen.compact
    def predict(self, x, training):
        x = linen.BatchNorm(use_running_average=not training)(linen.Dense(16)(x))
        return linen.Dense(1)(linen.Dropout(0.1, deterministic=not training)(x))

    def get_config(self):
        return {}

    @classmethod
    def from_config(cls, config):
        return cls()


@pytest.mark.parametrize("method", ["predict", Net.predict])
def test_a_flax_module_trains_with_batch_statistics_and_dropout(method, tmp_path):
    layer = layers.FlaxLayer(Net(), method)
    trained(layer, tmp_path, {"Net": Net})
    assert layer.state["batch_stats"]["BatchNorm_0"]["mean"].numpy().any()
    assert not np.array_equal(layer(X, training=True), layer(X, training=True))


def test_a_flax_layer_gives_the_modules_own_outputs():
    variables = Net().init(jax.random.key(0), X, False, method="predict")
    expected = Net().apply(variables, X, False, method="predict")
    np.testing.assert_array_equal(layers.FlaxLayer(Net(), "predict", variables)(X), expected)
