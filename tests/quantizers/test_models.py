"""`Model.quantize`: choosing layers, calibrating, failing, and what follows."""

import gc
import weakref

import numpy as np
import pytest

import cornu
from cornu import layers, quantizers
from tests.helpers import assert_close, floats, integers

pytestmark = pytest.mark.filterwarnings("ignore:.*form,")
IDS, TEXTS = integers(8, 6, high=26), ["the quick brown fox", "jumps over the lazy dog"] * 9


def letters(text):
    return [ord(c) % 26 for c in text]


class Block(cornu.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.attention, self.norm = layers.MultiHeadAttention(2, 4), layers.LayerNormalization()
        self.mix = layers.Dense(8, name="mix")

    def call(self, x):
        return self.mix(self.norm(x + self.attention(x, x)))


def transformer():
    stack = [layers.Embedding(26, 8, "normal", name="table"), Block(), Block()]
    head = layers.Dense(3, name="head")
    return cornu.Sequential([cornu.Input((6,), dtype="int32"), *stack, head])


def calibrated(model, kind=quantizers.GPTQConfig, dataset=TEXTS, tokenizer=letters, **options):
    structure = {"pre_block_layers": model.layers[:1], "sequential_blocks": model.layers[1:3]}
    options |= {"sequence_length": 6, "quantization_layer_structure": structure}
    return kind(dataset, tokenizer, **options)


def test_int8_keeps_the_accuracy_on_digits_at_a_quarter_of_the_size():
    (x, y), test = cornu.datasets.digits.load_data()
    hidden = [layers.Dense(256, "relu"), layers.Dense(128, "relu"), layers.Dense(10, "softmax")]
    model = cornu.Sequential([layers.Flatten(), layers.Rescaling(1 / 16), *hidden])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, y, epochs=8, verbose=0)
    before, size = model.evaluate(*test, verbose=0)[1], sum(v.nbytes for v in model.weights)
    model.quantize("int8", verbose=False)
    assert model.evaluate(*test, verbose=0)[1] > max(before - 0.01, 0.93)
    assert sum(v.nbytes for v in model.weights) < 0.27 * size


@pytest.mark.one_in(2)
def test_a_compiled_model_carries_on(training_engine, tmp_path):
    model, y = transformer(), floats(8, 6, 3)
    model.compile("adam", "mse")
    model.fit(IDS, y, verbose=0)
    before = model.predict(IDS, verbose=0)
    model.quantize("int8", verbose=False)
    after = model.predict(IDS, verbose=0)
    assert 0 < np.abs(after - before).max() < 0.15
    assert not model.optimizer.built
    model.fit(IDS, y, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = cornu.saving.load_model(tmp_path / "model.keras", {"Block": Block})
    assert_close(
        loaded.weights + loaded.optimizer.variables, model.weights + model.optimizer.variables
    )


@pytest.mark.parametrize("filters", ["^mi", ["x$", "nothing"], lambda layer: layer.name == "mix"])
def test_the_report_accounts_for_each_layer(filters, capsys):
    model = transformer()
    first = model.quantize("int4", filters=filters)
    assert [(p.split("/")[-1], *rest) for p, *rest in first.quantized] == [
        ("mix", "int4", "int4/32_from_float32")
    ] * 2
    assert len(first.skipped_by_reason(first.SKIP_FILTERED)) == first.num_skipped > 10
    assert "Quantised to int4: 2 layers" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="layer_normalization"):
        second = model.quantize("int8", verbose=False)
    assert (second.num_quantized, len(second.skipped_by_reason("already quantized"))) == (10, 2)
    assert len(model.quantization_summary(verbose=False).splitlines()) == 14
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("kind", [quantizers.GPTQConfig, quantizers.AWQConfig])
def test_calibration_on_texts_or_their_tokens(engine, kind, tmp_path):
    model, twin = transformer(), transformer()
    twin.set_weights(model.get_weights())
    report = model.quantize(config=calibrated(model, kind), verbose=False)
    outside = report.skipped_by_reason(report.SKIP_OUTSIDE_STRUCTURE)
    assert (report.num_quantized, [p.split("/")[-1] for p in outside]) == (10, ["table", "head"])
    tokens = (np.array(letters(text)) for text in TEXTS)
    twin.quantize(config=calibrated(twin, kind, tokens, None), verbose=False)
    assert_close(twin.weights, model.weights)
    model.save(tmp_path / "model.keras")
    loaded = cornu.saving.load_model(tmp_path / "model.keras", {"Block": Block})
    assert_close(loaded(IDS), model(IDS), 0)


def test_an_endless_dataset_is_read_as_far_as_needed():
    model, read = transformer(), []
    endless = iter(lambda: read.append(1) or "four", None)
    model.quantize(config=calibrated(model, dataset=endless, num_samples=10), verbose=False)
    assert len(read) == 15


class Interrupting(quantizers.AbsMaxQuantizer):
    def __call__(self, x, axis=None, to_numpy=False):
        if x.shape == (8, 3):
            raise KeyboardInterrupt
        return super().__call__(x, axis, to_numpy)


@pytest.mark.parametrize("fault", ["weights", "calibration", "interrupt"])
@pytest.mark.one_in(2)
def test_a_failure_leaves_the_model_as_it_was(training_engine, fault):
    model = transformer()
    model.layers[1].mix.enable_lora(2)
    model.compile("adam", "mse")
    model.fit(IDS, floats(8, 6, 3), verbose=0)
    last = model.layers[2].mix.kernel
    good, weights, optimizer = last.numpy(), model.weights, model.optimizer
    expected, config = model.predict(IDS, verbose=0), model.to_json()
    if fault != "interrupt":
        last.assign(good * np.nan)
    choice = {
        "weights": quantizers.Int4QuantizationConfig(),
        "calibration": calibrated(model),
        "interrupt": quantizers.Int8QuantizationConfig(Interrupting()),
    }
    with pytest.raises(KeyboardInterrupt if fault == "interrupt" else ValueError):
        model.quantize(config=choice[fault])
    last.assign(good)
    assert list(map(id, model.weights)) == list(map(id, weights))
    assert (model.to_json(), model.optimizer) == (config, optimizer)
    assert_close(model.predict(IDS, verbose=0), expected, 0)
    model.fit(IDS, floats(8, 6, 3), verbose=0)
    assert model.quantize("int8", verbose=False).num_quantized == 12


@pytest.mark.parametrize("mode", ["int8", "int4", "ternary", "float8"])
def test_it_exports(mode, tmp_path):
    import onnxruntime

    model, x = cornu.Sequential([cornu.Input((9,)), layers.Dense(7)]), floats(4, 9)
    model.quantize(mode, verbose=False)
    model.export(tmp_path / "model.onnx", format="onnx", verbose=False)
    options = onnxruntime.SessionOptions()  # by default it would round the inputs too
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    assert_close(session.run(None, {session.get_inputs()[0].name: x}), [model(x)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda m: {}, "a `config`, or a `mode`"),
        (lambda m: {"mode": "int9"}, "Did you mean"),
        (lambda m: {"mode": "gptq"}, "GPTQConfig"),
        (lambda m: {"mode": "int8", "config": calibrated(m)}, "config is for 'gptq'"),
        (lambda m: {"mode": "int8", "filters": "("}, "regular expressions"),
        (lambda m: {"config": quantizers.AWQConfig(TEXTS, letters)}, "sequential_blocks"),
        (lambda m: {"config": calibrated(transformer())}, "no part of model"),
        (lambda m: {"config": calibrated(m, dataset=[])}, "empty"),
        (lambda m: {"config": calibrated(m, tokenizer=None)}, "needs a `tokenizer`"),
    ],
)
def test_refusals(arguments, message):
    model = transformer()
    with pytest.raises(ValueError, match=message):
        model.quantize(**arguments(model))


class Coarse(cornu.Quantizer):
    def __call__(self, x):
        return cornu.ops.cast(cornu.ops.round(x * 8), "int8"), 8.0


@pytest.mark.parametrize("suffix", [".keras", ".h5", ".safetensors"])
@pytest.mark.parametrize("mode", ["int8", "float8"])
def test_ties_lora_and_users_quantizers_survive_files(mode, suffix, tmp_path):
    def make():
        first, second, x = layers.Dense(4), layers.Dense(4), cornu.Input((6, 4))
        model = cornu.Model(x, layers.MultiHeadAttention(1, 2)(y := second(first(x)), y))
        second.kernel = first.kernel
        if suffix != ".safetensors":  # which holds only the sum
            first.enable_lora(2)
        config = quantizers.Int8QuantizationConfig(None, Coarse()) if mode == "int8" else None
        model.quantize(mode, config, verbose=False)
        model.compile("adam", "mse")
        return model

    model, x, path = make(), floats(8, 6, 4), tmp_path / f"model{suffix}"
    model.fit(x, x, epochs=2, verbose=0)
    if suffix == ".safetensors":
        model.save_weights(path)
        (loaded := make()).load_weights(path)
    else:
        model.save(path)
        loaded = cornu.saving.load_model(path, {"Coarse": Coarse})
        assert_close(loaded.optimizer.variables, model.optimizer.variables, 0)
    assert_close(loaded(x), model(x), 0)


@pytest.mark.parametrize("mode", ["int8", "int4", "float8"])
@pytest.mark.one_in(3)
def test_lora_steps_compile(large_engine, mode):
    found, x = [], floats(8, 5)
    for is_compiled in (False, True):
        cornu.utils.set_random_seed(0)
        model = cornu.Sequential([cornu.Input((5,)), layers.Dense(4, lora_rank=1), layers.Dense(5)])
        model.quantize(mode, verbose=False)
        model.compile("sgd", "mse", jit_compile=is_compiled, run_eagerly=not is_compiled)
        model.fit(x, x, epochs=3, verbose=0)
        found.append(model.get_weights())
    assert_close(*found)


def test_the_float_weights_are_let_go(engine):
    inner = cornu.Sequential([layers.Embedding(9, 4), layers.Dense(9)])
    model, ids = cornu.Sequential([inner]), np.ones((2, 3), "int32")
    model.predict(ids, verbose=0)
    cornu.generate(model, [1], 2)
    if engine != "openvino":
        model.compile("adam", "mse")
        model.fit(ids, np.ones((2, 3, 9)), verbose=0)
    kernels = [weakref.ref(v) for v in inner.weights if len(v.shape) == 2]
    model.quantize("int8", verbose=False)
    gc.collect()
    assert [kernel() for kernel in kernels] == [None, None]
