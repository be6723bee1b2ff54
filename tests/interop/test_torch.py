"""Layers as torch modules, and modules as layers."""

import numpy as np
import pytest
import torch

import cornu
from cornu import layers, ops
from cornu.common.errors import BackendError

pytestmark = pytest.mark.filterwarnings("error:.*runs uncompiled")
X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
Y = X.sum(1, keepdims=True)


@pytest.fixture(autouse=True)
def _on_torch():
    cornu.set_backend("torch")


def test_a_module_shares_the_layers_storage_also_after_switches():
    model = cornu.Sequential([cornu.Input((3,)), layers.Dropout(0.5), layers.Dense(1)])
    outer = torch.nn.Sequential(model.as_module()).eval()
    optimizer = torch.optim.SGD(outer.parameters(), 0.1)
    cornu.set_backend("jax")
    model.set_weights([np.ones((3, 1)), np.zeros(1)])
    assert [x.sum() for x in outer.state_dict().values()] == [3, 0]
    model(X)
    y = outer(torch.ones(1, 3))
    assert y.item() == 3
    y.backward()
    optimizer.step()
    np.testing.assert_allclose(model(np.ones((1, 3))), [[2.6]], rtol=1e-6)
    outer.load_state_dict({key: x * 0 for key, x in outer.state_dict().items()})
    assert model(np.ones((1, 3))) == 0


def test_train_and_eval_set_training():
    module = layers.Dropout(0.5).as_module()
    assert 0 in module(torch.ones(64)) and 0 not in module.eval()(torch.ones(64))


def net():
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1)
    )


class Holder(cornu.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.parts = [net()]

    def call(self, x):
        return self.parts[0](x)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_an_assigned_module_is_tracked_and_trains_as_in_torch(jit_compile, tmp_path):
    model, reference = Holder(), net()
    assert isinstance(model.parts[0], layers.TorchModuleWrapper)
    assert (len(model.trainable_weights), len(model.non_trainable_weights)) == (6, 2)
    model.compile(cornu.optimizers.SGD(0.1), "mse", jit_compile=jit_compile)
    model.fit(X, Y, epochs=3, shuffle=False, verbose=0)
    optimizer = torch.optim.SGD(reference.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(reference(torch.tensor(X)), torch.tensor(Y)).backward()
        optimizer.step()
    expected = reference.eval()(torch.tensor(X)).detach()
    np.testing.assert_allclose(model.predict(X, verbose=0), expected, atol=1e-5)
    own = model.parts[0].module(ops.convert_to_tensor(X))
    np.testing.assert_allclose(ops.convert_to_numpy(own), expected, atol=1e-5)
    model.save(tmp_path / "model.keras")
    loaded = cornu.saving.load_model(tmp_path / "model.keras", {"Holder": Holder})
    np.testing.assert_allclose(loaded.predict(X, verbose=0), expected, atol=1e-5)


def test_a_wrapper_in_a_graph_loads_only_when_trusted(tmp_path):
    inputs = cornu.Input((3,))
    model = cornu.Model(inputs, layers.TorchModuleWrapper(net(), name="net")(inputs))
    assert model.output_shape == (None, 1)
    assert layers.TorchModuleWrapper(net(), output_shape=(8, 1))(inputs).shape == (8, 1)
    model.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match=r"pickled torch module.*safe_mode=False"):
        cornu.saving.load_model(tmp_path / "model.keras")
    loaded = cornu.saving.load_model(tmp_path / "model.keras", safe_mode=False)
    expected = ops.convert_to_numpy(model(X))
    cornu.set_backend("jax")
    with pytest.raises(BackendError, match=r"'net'.*native torch code"):
        loaded(X)
    ops.sum(loaded.weights[0])
    cornu.set_backend("torch")
    np.testing.assert_array_equal(ops.convert_to_numpy(loaded(X)), expected)
