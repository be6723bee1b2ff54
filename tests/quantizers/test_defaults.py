"""What `quantize` does without a config, and how files bring their own."""

import numpy as np
import pytest

import cornu
from cornu import layers, quantizers
from tests.helpers import assert_close, floats, integers

pytestmark = pytest.mark.filterwarnings("ignore:.*form,")
IDS = integers(4, 3, high=9)


def language_model(k=cornu, mode=None, config=None):
    table, tokens = k.layers.ReversibleEmbedding(9, 64), k.Input((3,), dtype="int32")
    x = k.layers.Dense(64)(k.layers.Dense(2)(k.layers.Dense(160)(table(tokens))))
    model = k.Model(tokens, table(x, reverse=True))
    if mode or config:
        model.quantize(mode, config=config)
    return model


def modes(model):
    return [layer.dtype_policy.name.partition("_")[0] for layer in model.layers[1:]]


def test_int8_leaves_the_inputs_alone(engine):
    layer, x = layers.Dense(3, use_bias=False), floats(2, 5) * [1000, 1, 1, 1, 1]
    layer.build(x.shape)
    layer.quantize("int8")
    codes, scale = layer.get_weights()
    assert_close(layer(x), np.float32(x @ (codes / scale)))


def test_int4_spares_tied_embeddings_and_the_smallest_kernels():
    assert modes(language_model(mode="int4")) == ["int8", "int4/32", "int8", "int8"]
    given = quantizers.Int4QuantizationConfig(block_size=16)
    assert modes(language_model(config=given)) == ["int4/16"] * 4


@pytest.mark.parametrize("mode", ["int8", "int4"])
@pytest.mark.one_in(3)
def test_keras_reads_them_and_its_weights_keep_their_results(keras, mode, tmp_path):
    (ours := language_model(mode=mode)).save(tmp_path / "ours.keras")
    theirs = keras.saving.load_model(tmp_path / "ours.keras")
    assert_close(theirs(IDS), ours(IDS), 1e-6)
    (theirs := language_model(keras, mode)).save_weights(tmp_path / "theirs.weights.h5")
    ours.load_weights(tmp_path / "theirs.weights.h5")
    assert_close(ours(IDS), theirs(IDS), 1e-6)
    assert [w.shape for w in ours.weights] == [w.shape for w in theirs.weights]


CONFIGS = {
    "int8": ("int8", None),
    "int4": ("int4", None),
    "rounded inputs": ("int8", quantizers.Int8QuantizationConfig()),
    "by output": ("int4", quantizers.Int4QuantizationConfig(block_size=-1)),
}


@pytest.mark.parametrize("suffix", [".weights.h5", ".safetensors", ".keras"])
@pytest.mark.parametrize("name", CONFIGS)
def test_weights_bring_their_settings(name, suffix, tmp_path):
    mode, config = CONFIGS[name]
    saved, path = language_model(cornu, mode, config), tmp_path / f"model{suffix}"
    (saved.save if suffix == ".keras" else saved.save_weights)(path)
    (loaded := language_model(mode=mode)).predict(IDS, verbose=0)
    loaded.load_weights(path)
    assert_close(loaded.predict(IDS, verbose=0), saved(IDS), 1e-8)


def test_a_load_that_fails_changes_no_setting(tmp_path):
    other = cornu.Sequential([cornu.Input((3,)), layers.Dense(4)])
    other.quantize(config=quantizers.Int4QuantizationConfig(), verbose=False)
    other.save_weights(tmp_path / "other.weights.h5")
    model = language_model(mode="int4")
    weights, before = model.weights, model(IDS)
    with pytest.raises(ValueError, match="do not fit"):
        model.load_weights(tmp_path / "other.weights.h5")
    assert list(map(id, model.weights)) == list(map(id, weights))
    assert_close(model(IDS), before, 0)


class ByPolicy(cornu.Model):
    """Like KerasHub's backbones, it keeps only the policies of its layers."""

    def __init__(self, policy=None, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(3, dtype=policy)

    def call(self, x):
        return self.dense(x)

    def get_config(self):
        return {"policy": self.dense.dtype_policy.name}


def test_a_model_that_keeps_only_policies_gets_its_settings_back(tmp_path):
    (model := ByPolicy())(x := floats(2, 5))
    model.quantize("int8", verbose=False)
    model.save(path := tmp_path / "model.keras")
    assert_close(cornu.saving.load_model(path, {"ByPolicy": ByPolicy})(x), model(x), 0)
    (fresh := ByPolicy("int8_from_float32"))(x)
    fresh.load_weights(path)
    assert_close(fresh(x), model(x), 0)


@pytest.mark.parametrize("rows", [5, 70])
def test_fitted_scales_err_less_than_those_of_the_whole_range(rows):
    kernel, errors = floats(rows, 40) * (np.arange(40) > 0), []
    kernel[:, 1] = abs(kernel[:, 1])
    for config in (None, quantizers.Int4QuantizationConfig(block_size=32)):
        (layer := layers.Dense(40, use_bias=False)).build((None, rows))
        layer.set_weights([kernel])
        layer.quantize("int4", config=config)
        errors.append(np.square(layer(np.eye(rows)) - kernel).sum(0))
    assert errors[0][0] == 0 and errors[0].sum() < 0.9 * errors[1].sum()


@pytest.mark.parametrize("name", ["rounded inputs", "by output"])
def test_a_layer_that_is_skipped_keeps_its_settings(name, tmp_path):
    (mode, config), x = CONFIGS[name], floats(2, 64)
    other, model = (cornu.Sequential([cornu.Input((64,)), layers.Dense(n)]) for n in (4, 6))
    other.quantize(mode, config, verbose=False)
    other.save_weights(path := tmp_path / "other.weights.h5")
    model.quantize(mode, verbose=False)
    before = model(x)
    with pytest.warns(UserWarning, match="skipped"):
        model.load_weights(path, skip_mismatch=True)
    assert_close(model(x), before, 0)
