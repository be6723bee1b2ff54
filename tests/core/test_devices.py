"""Tensors from the host on torch. The "meta" device, which has no values, stands in for a GPU."""

import numpy as np
import pytest
import torch

import cornu
from cornu import layers, ops
from cornu.common.state import local
from cornu.core.masks import get_mask, set_mask

HOST = torch.ones(2, 3)


@pytest.fixture(autouse=True)
def _elsewhere(_fresh_settings, monkeypatch):
    cornu.set_backend("torch")
    monkeypatch.setattr(local.engine, "needs_fetching", True)
    with local.engine._place.moved(torch.device("meta")):
        yield


class Native(cornu.Layer):
    supports_masking = True

    def call(self, x, other):
        return torch.cat([x, other, torch.ones(2, 3, device="meta")])


def test_conversion_and_ops_fetch_them():
    assert ops.convert_to_tensor(HOST).is_meta
    assert ops.concatenate([HOST, ops.ones((2, 3))]).is_meta
    with pytest.raises(ValueError, match="broadcast"):
        ops.add(HOST, ops.ones((3, 2)))


def test_a_layer_fetches_its_arguments_and_their_masks():
    set_mask(x := HOST.clone(), torch.ones(2, dtype=torch.bool))
    y = Native()(x, other=HOST)
    assert y.is_meta and get_mask(y).is_meta


def test_a_compiled_function_fetches_its_arguments():
    assert cornu.jit(torch.sin)(HOST).is_meta


def test_a_dataloaders_batches_are_fetched():
    class Places(cornu.Model):
        def predict_step(self, data):
            return np.array([x.is_meta for x in data])

    model = Places()
    batches = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(HOST, HOST), 2)
    assert model.predict(batches, verbose=0).tolist() == [True, True]


def test_weights_on_the_host_serve_another_device():
    with cornu.device("cpu"):
        (layer := layers.Conv1D(2, 1)).build((None, 2, 3))
        dense = layers.Dense(4)
        dense.build((None, 2))
    assert dense(layer(HOST[None])).is_meta and dense.kernel.value.is_cpu
