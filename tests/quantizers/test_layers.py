"""Each layer in each of its modes: outputs, gradients, LoRA, and files to and from Keras."""

import pickle
from importlib.metadata import version

import numpy as np
import pytest

import cornu
from cornu import layers, ops, quantizers
from tests.helpers import ENGINES, assert_close, floats, integers, weighted_sum
from tests.sampling import sampled

pytestmark = pytest.mark.filterwarnings("ignore:.*(quantiz|form,)")
X, IDS = floats(6, 3, 4, 5), integers(6, 3, high=7)
DENSE = "int8 int8-weights int4 int4-whole int4-channel float8 gptq gptq-2 gptq-3 awq"
TABLE = "int8 int8-weights int4 int4-whole int4-channel"


def _einsum(equation, shape, bias=None):
    return lambda k: k.layers.EinsumDense(equation, shape, bias_axes=bias), X, DENSE


LAYERS = {
    "dense": (lambda k: k.layers.Dense(7, "tanh"), X, f"{DENSE} ternary"),
    "unbiased": (lambda k: k.layers.Dense(2, use_bias=False), X[0, 0], "int8 int4 gptq ternary"),
    "heads": _einsum("abcd,def->abcef", (3, 4, 2, 3), "ef"),
    "joined": _einsum("abcd,cde->abe", (3, 7), "e"),
    "moved": _einsum("abcd,edf->afbce", (2, 3, 4, 3)),
    "per head": _einsum("abcd,cde->abce", (3, 4, 3)),
    "head second": _einsum("abcd,dce->abce", (3, 4, 3)),
    "leading": _einsum("...d,de->...e", 3, "e"),
    "flipped": _einsum("abcd,ed->abce", (3, 4, 7)),
    "ternary": (lambda k: k.layers.TernaryDense(7), X, "ternary"),
    "threshold": (lambda k: k.layers.TernaryDense(7, 0.3), X, "ternary"),
    "table": (lambda k: k.layers.Embedding(7, 5), IDS, TABLE),
    "tied": (lambda k: k.layers.ReversibleEmbedding(7, 5), IDS, TABLE),
    "untied": (lambda k: k.layers.ReversibleEmbedding(7, 5, tie_weights=False), IDS, TABLE),
}
ROWS = [(name, mode) for name, (*_, modes) in LAYERS.items() for mode in modes.split()]


def _cases(engines, one_in, salt):
    return pytest.mark.parametrize(
        ("name", "mode", "engine"),
        [
            sampled(n, m, e, name=f"{n}-{m}-{e}", one_in=one_in, salt=salt)
            for n, m in ROWS
            for e in engines
        ],
        indirect=["engine"],
    )


def _config(k, mode, x, layer):
    q = k.quantizers
    data = {"dataset": x, "tokenizer": None, "group_size": 3}
    data["quantization_layer_structure"] = {"sequential_blocks": [layer]}
    return {
        "int8": q.Int8QuantizationConfig,
        "int8-weights": lambda: q.Int8QuantizationConfig(activation_quantizer=None),
        "int4": lambda: q.Int4QuantizationConfig(block_size=3),
        "int4-whole": lambda: q.Int4QuantizationConfig(block_size=5),
        "int4-channel": lambda: q.Int4QuantizationConfig(block_size=-1),
        "float8": q.Float8QuantizationConfig,
        "ternary": q.TernaryQuantizationConfig,
        "gptq": lambda: q.GPTQConfig(**data, activation_order=True),
        "gptq-2": lambda: q.GPTQConfig(**data, weight_bits=2),
        "gptq-3": lambda: q.GPTQConfig(**data, weight_bits=3, symmetric=True),
        "awq": lambda: q.AWQConfig(**data),
    }[mode]()


def _model(k, name, mode=None):
    make, x, _ = LAYERS[name]
    layer, inputs = make(k), k.Input(x.shape[1:], dtype=x.dtype.name)
    outputs = layer(inputs)
    model = k.Model(inputs, layer(outputs, reverse=True) if "tied" in name else outputs)
    values = [floats(*w.shape) / 2 for w in model.weights]
    # In float8, Keras rounds biases to bfloat16.
    model.set_weights(
        values[:1] + [np.rint(v * 64) / 64 for v in values[1:]] if "tied" not in name else values
    )
    if mode:
        assert model.quantize(config=_config(k, mode, x, layer), verbose=False).num_quantized == 1
    return model, layer, x


@pytest.fixture(scope="module")
def by_keras(keras, tmp_path_factory):
    """Keras' outputs for a row: from its own quantisation, or if calibrated from cornu's file."""
    found = {}

    def outputs(name, mode):
        if (name, mode) not in found:
            path = tmp_path_factory.mktemp("quantised") / "model.keras"
            if mode.startswith(("gptq", "awq")):
                with cornu.use_backend("numpy"):
                    _model(cornu, name, mode)[0].save(path)
                model = keras.saving.load_model(path)
            else:
                model = _model(keras, name, mode)[0]
            model.save(path)
            found[name, mode] = np.asarray(model(LAYERS[name][1])), model.get_weights(), path
        return found[name, mode]

    return outputs


@_cases(["numpy"], 16, "keras")
def test_files_go_both_ways(by_keras, keras, name, mode, engine, tmp_path):
    expected, weights, path = by_keras(name, mode)
    model, _, x = _model(cornu, name, mode)
    assert_close(model(x), expected, 1e-4)
    loaded = cornu.saving.load_model(path)
    assert sorted(w.dtype.name for w in weights) == sorted(w.dtype for w in loaded.weights)
    assert_close(loaded(x), expected, 1e-4)
    model.save(tmp_path / "ours.keras")
    assert_close(keras.saving.load_model(tmp_path / "ours.keras")(x), expected, 1e-4)


@_cases(ENGINES, 5, "engines")
def test_engines_agree_eagerly_and_compiled(name, mode, engine):
    with cornu.use_backend("numpy"):
        model, _, x = _model(cornu, name, mode)
        expected = model(x)
    assert_close(_model(cornu, name, mode)[0](x), expected, 1e-4)
    assert_close(model.predict(x, verbose=0), expected, 1e-4)


@pytest.mark.parametrize(("name", "mode"), ROWS)
def test_it_is_close_to_the_floats_and_comes_back(name, mode, tmp_path):
    model, _, x = _model(cornu, name, mode)
    y, exact = model(x), _model(cornu, name)[0](x)
    bound = {"int8": 0.02, "floa": 0.06, "tern": 0.6}.get(
        mode[:4], 0.5 if mode[-1] in "23" else 0.2
    )
    bound = 1e-6 if name in ("ternary", "threshold") else bound
    assert np.linalg.norm(y - exact) < bound * np.linalg.norm(exact)
    model.save(tmp_path / "model.keras")
    for copy in (
        cornu.saving.load_model(tmp_path / "model.keras"),
        pickle.loads(pickle.dumps(model)),
    ):
        np.testing.assert_array_equal(copy(x), y)


@_cases(ENGINES[:4], 24, "lora")
def test_lora_trains_on_top(name, mode, engine, tmp_path):
    model, layer, x = _model(cornu, name, mode)
    before, frozen = model(x), [(v, v.numpy()) for v in layer._kernel_parts()]
    layer.enable_lora(2, 4)
    assert_close(model(x), before)
    layer.trainable = True
    model.compile(cornu.optimizers.Adam(0.02), "mse")
    losses = model.fit(x, floats(*before.shape), epochs=4, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert_close([v for v, _ in frozen], [value for _, value in frozen], 0)
    model.save(tmp_path / "model.keras")
    assert_close(cornu.saving.load_model(tmp_path / "model.keras")(x), model(x), 1e-6)


@pytest.mark.parametrize(("name", "mode"), [r for r in ROWS if r[1] in ("int8", "gptq", "awq")])
def test_files_hold_lora_merged_for_others(name, mode, tmp_path):
    (model, layer, x), (plain, _, _) = _model(cornu, name, mode), _model(cornu, name, mode)
    layer.enable_lora(1, b_initializer=cornu.initializers.Constant(0.1))
    model.save_weights(tmp_path / "model.weights.h5")
    without = np.linalg.norm(plain(x) - model(x))
    plain.load_weights(tmp_path / "model.weights.h5")
    assert np.linalg.norm(plain(x) - model(x)) < without * (0.3 if mode == "int8" else 1)


@pytest.mark.parametrize("mode", ["int8", "int4", "ternary"])
def test_inputs_get_the_gradient_of_the_decoded_kernel(training_engine, mode):
    model, _, x = _model(cornu, "unbiased", mode)
    kernel = ops.convert_to_numpy(model(np.eye(5, dtype="float32")))
    slope = ops.grad(lambda x: weighted_sum(model(x)))(ops.convert_to_tensor(x))
    assert_close(slope, floats(4, 2, seed=100) @ kernel.T)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("unbiased", "float8"), ("per head", "float8"), ("ternary", None), ("threshold", None)],
)
def test_training_goes_as_in_keras(training_engine, keras, name, mode):
    if (name, mode) == ("per head", "float8") and version("jax").startswith("0.7."):
        pytest.skip("on this jax, Keras' own result differs from what it gives on later ones")
    found = []
    for k in (cornu, keras):
        model, _, x = _model(k, name, mode)
        model.compile(k.optimizers.SGD(0.1), "mse")
        model.fit(x, floats(len(x), *model.output_shape[1:]), epochs=4, shuffle=False, verbose=0)
        found.append(model.get_weights())
    assert_close(*found, 1e-4)


@pytest.mark.parametrize("policy", ["mixed_float16", "bfloat16"])
@pytest.mark.parametrize("mode", ["int8", "int4", "float8"])
def test_half_precision_does_not_overflow(engine, policy, mode):
    layer, x = layers.Dense(2, kernel_initializer="ones", dtype=policy), np.ones((1, 64), "float32")
    layer.build(x.shape)
    layer.kernel.assign(layer.kernel / 512)
    layer.quantize(mode)
    assert layer.dtype_policy.name.endswith(f"_from_{policy}")
    y = layer(x)
    assert ops.dtype(y) == layer.compute_dtype
    assert_close(y, [np.full((1, 2), 0.125)], 1e-3)


@pytest.mark.parametrize("policy", ["int8", "int4", "int4/2", "float8", "ternary", "awq/4/2"])
def test_a_policy_quantises_when_built_or_assigned(policy):
    built, assigned = (
        layers.Dense(3, kernel_initializer=cornu.initializers.HeNormal(1), dtype=dtype)
        for dtype in (f"{policy}_from_float32", None)
    )
    assigned.build(X.shape)
    assigned.dtype_policy = f"{policy}_from_float32"
    assert_close(built(X), assigned(X), 0)
    assert built.quantization_mode == assigned.quantization_mode == policy.partition("/")[0]
    assert built.kernel.shape == (5, 3)
    with pytest.raises(ValueError, match="only take another policy of that mode"):
        built.dtype_policy = "float32"


def test_users_quantizers_are_used():
    class Halves(cornu.Quantizer):
        def __call__(self, x):
            return ops.cast(ops.round(x * 2), "int8"), 2.0

    config = quantizers.Int8QuantizationConfig(Halves(), Halves())
    layer = layers.Dense(3, use_bias=False, quantization_config=config)
    layer.build(X.shape)
    kernel = layer.kernel.numpy()
    layer.quantize("int8")
    assert_close(layer(X), np.rint(X * 2) @ np.rint(kernel * 2) / 4)


def test_layers_say_why_they_cannot():
    class Own(layers.Dense):
        def call(self, x):
            return super().call(x) * 2

    with pytest.raises(ValueError, match="has to be built"):
        layers.Dense(2).quantize("int8")
    (own := Own(2))(X)
    with pytest.raises(NotImplementedError, match="type_check=False"):
        own.quantize("int8")
    own.quantize("int8", type_check=False)
    with pytest.raises(ValueError, match="quantised already"):
        own.quantize("int4", type_check=False)
    with pytest.raises(NotImplementedError, match="no int8 form"):
        layers.Conv2D(2, 1, dtype="int8_from_float32")(X)
    with pytest.raises(NotImplementedError, match="no float8 form"):
        layers.Embedding(2, 2).quantize("float8")
    with pytest.raises(ValueError, match="Make them agree"):
        config = quantizers.Int4QuantizationConfig(block_size=2)
        layers.Dense(2, dtype="int4/4_from_float32", quantization_config=config)(X)


@pytest.mark.parametrize("name", ["dense", "heads", "table", "untied"])
def test_the_constructors_config_shapes_what_a_policy_builds(name):
    config = _model(cornu, name)[1].get_config() | {"dtype": "int4_from_float32"}
    config["quantization_config"] = quantizers.Int4QuantizationConfig(block_size=2)
    layer = type(_model(cornu, name)[1]).from_config(config)
    layer(LAYERS[name][1])
    assert_close(layer.g_idx, np.float32([0, 0, 1, 1, 2]))


def _wide(mode):
    """A model whose kernels are large enough for the engines' own products."""
    cornu.utils.set_random_seed(0)
    ids, table = cornu.Input((3,), dtype="int32"), layers.ReversibleEmbedding(260, 256)
    heads = layers.EinsumDense("abc,cde->abde", (3, 4, 64))(table(ids))
    x = layers.Dense(256, name="dense")(layers.EinsumDense("abde,dec->abc", (3, 256))(heads))
    untied = layers.ReversibleEmbedding(260, 256, tie_weights=False)
    model = cornu.Model(ids, table(x, reverse=True) + untied(x, reverse=True))
    config = _config(cornu, mode, floats(8, 3, 256), model.get_layer("dense"))
    if mode == "int4":
        config = quantizers.Int4QuantizationConfig(block_size=32)
    elif mode in ("gptq", "awq"):
        config.group_size = 64
    model.quantize(config=config, verbose=False)
    return model


WIDE = ["int8", "int8-weights", "int4", "int4-channel", "gptq", "awq"]


@pytest.mark.parametrize("mode", WIDE)
@pytest.mark.one_in(5)
def test_large_kernels_give_what_keras_gives(keras, engine, mode, tmp_path):
    (model := _wide(mode)).save(tmp_path / "model.keras")
    expected = np.asarray(keras.saving.load_model(tmp_path / "model.keras")(IDS)) * 10
    # An input that lies between two codes may go either way.
    for rows in (1, 6):
        found = model.predict(IDS[:rows], verbose=0) * 10
        assert_close(found, expected[:rows], 1e-2 if mode == "int8" else 1e-5)


@pytest.mark.parametrize(
    ("format", "mode"), [("onnx", "int8"), ("openvino", "int8-weights"), ("openvino", "int4")]
)
def test_exports_keep_the_codes(format, mode, tmp_path):
    model, name = _wide(mode), {"onnx": "model.onnx", "openvino": "model.xml"}[format]
    model.export(tmp_path / name, format=format, verbose=False)
    stored = sum(path.stat().st_size for path in tmp_path.iterdir())
    assert stored < 1.8 * sum(v.nbytes for v in model.weights)
