"""Programs written for Keras: `python -m tests.world.programs cornu|keras PROGRAM FOLDER [...]`.

Each runs unchanged on both libraries, and gives what is to be compared.
"""

import inspect
import pickle
import sys
import time
import timeit
from pathlib import Path

import numpy as np
from scipy import special

PROMPTS = ["The capital of France is", "My favourite thing about the sea"]
TEXTS = ["a wonderful, moving film", "dull and far too long", "i loved it", "a waste of time"] * 2
LABELS = np.array([1, 0] * 4)


def layout(model):
    return [
        [x.name for x in model._flatten_layers() if x.weights],
        [v.shape for v in model.weights],
    ]


def generate(folder):
    model = hub.models.CausalLM.from_preset("hf://distilbert/distilgpt2")
    model.preprocessor.sequence_length = 16
    model.compile(sampler="greedy")
    logits = model.predict(PROMPTS, verbose=0)[:, :6]
    text = model.generate(PROMPTS, max_length=40)
    model.summary()
    for sampler in ("top_k", "top_p", hub.samplers.BeamSampler(2)):
        model.compile(sampler=sampler)
        assert model.generate(PROMPTS[0], max_length=12).startswith(PROMPTS[0])
    beams = model.generate(PROMPTS[0], max_length=12)
    return {"logits": logits, "text": [*text, beams], "layout": layout(model.backbone)}


def _is_recorded(model):
    made = inspect.getclosurevars(model.generate_function).nonlocals["made"]
    return all(recorded.is_recordable for _, recorded in made.values())


def samplers(folder):
    """Small models of many families, with each sampler that draws nothing at random."""

    class Counting(hub.samplers.GreedySampler):  # on torch, its Python runs for each token
        calls = 0

        def get_next_token(self, probabilities):
            self.calls += 1
            return (super().get_next_token(probabilities) + self.calls) % 50

    sizes = {"vocabulary_size": 300, "num_layers": 2, "hidden_dim": 256, "intermediate_dim": 256}
    heads, groups = {"num_heads": 4}, {"num_query_heads": 4, "num_key_value_heads": 2}
    families = dict.fromkeys(("GPT2", "OPT", "Bloom"), heads)
    families |= dict.fromkeys(("Llama", "Mistral", "Phi3", "Qwen"), groups)
    inputs = {"token_ids": np.arange(24).reshape(2, 12), "padding_mask": np.arange(12) < [[3], [5]]}
    found = {}
    for family, options in (families | {"Gemma": groups | {"head_dim": 64}}).items():
        backbone = getattr(hub.models, f"{family}Backbone")(**sizes, **options)
        rng = np.random.default_rng(0)
        backbone.set_weights([rng.normal(0, 0.2, w.shape) for w in backbone.weights])
        model = getattr(hub.models, f"{family}CausalLM")(backbone=backbone, preprocessor=None)
        choices = ["greedy", hub.samplers.TopKSampler(1), hub.samplers.BeamSampler(2)]
        choices += [hub.samplers.ContrastiveSampler(2)] * (family == "Llama")
        choices += [Counting()] * (keras.config.backend() == "torch")
        for at, sampler in enumerate(choices):
            model.compile(sampler=sampler)
            text = model.generate(inputs, stop_token_ids=None)["token_ids"]
            stopped = model.generate(inputs, stop_token_ids=text[:, 7].tolist())
            found[family, at] = [x.tolist() for x in (text, *keras.tree.flatten(stopped))]
            if LIBRARY == "cornu":
                assert _is_recorded(model) != isinstance(sampler, Counting), (family, sampler)
        model.compile(sampler=hub.samplers.TopKSampler(50, temperature=9.0, seed=1))
        texts = [model.generate(inputs, stop_token_ids=None)["token_ids"].tolist() for _ in "ab"]
        assert texts[0] != texts[1]
        if LIBRARY == "cornu":
            model.sampler.k = 1
            text = model.generate(inputs, stop_token_ids=None)["token_ids"].tolist()
            assert text == found[family, 0][0]
            with cornu.use_backend("torch" if keras.config.backend() == "jax" else "jax"):
                assert model.generate(inputs, stop_token_ids=None)["token_ids"].tolist() == text
    return found


def _language_model():
    """DistilGPT2, tokens to calibrate on, and its perplexity on others, from Python's manual."""
    from pydoc_data.topics import topics

    model = hub.models.CausalLM.from_preset("hf://distilbert/distilgpt2")
    tokenizer, model.preprocessor = model.preprocessor.tokenizer, None
    texts = [" ".join(topics[name].split()) for name in sorted(topics)[:40]]
    tokens = np.concatenate([keras.ops.convert_to_numpy(tokenizer(text)) for text in texts])
    rows = np.random.default_rng(0).permutation(tokens[: 128 * 128].reshape(-1, 128))
    held_out = {"token_ids": rows[:16], "padding_mask": np.ones((16, 128), "int32")}

    def perplexity(model):
        logits = model.predict(held_out, batch_size=4, verbose=0)[:, :-1]
        picked = np.take_along_axis(logits, rows[:16, 1:, None], 2)[..., 0]
        return float(np.exp(np.mean(special.logsumexp(logits, 2) - picked)))

    return model, tokenizer, rows[16:48], perplexity


def quantized(folder, mode):
    model, tokenizer, rows, perplexity = _language_model()
    config, start = None, time.perf_counter()
    if mode in ("gptq", "awq"):
        kind = getattr(keras.quantizers, f"{mode.upper()}Config")
        config = kind(list(rows), tokenizer, num_samples=len(rows), sequence_length=128)
    if config is not None and LIBRARY == "keras":  # or its GPTQ outgrows 23 GB on torch
        sys.modules["torch"].set_grad_enabled(False)
    if mode != "float32":
        model.quantize(mode, config=config)
    found = {"quantize": time.perf_counter() - start, "perplexity": perplexity(model)}
    found["bytes"] = sum(np.prod(v.shape) * np.dtype(v.dtype).itemsize for v in model.weights)
    model.compile(sampler="greedy")
    prompt = {"token_ids": rows[:1, :24], "padding_mask": np.arange(24)[None] < 8}

    def seconds(fn, *args, **kwargs):
        fn(*args, **kwargs)
        return min(timeit.repeat(lambda: fn(*args, **kwargs), number=1, repeat=3))

    batch = {"token_ids": rows[:4], "padding_mask": np.ones((4, 128), "int32")}
    found["predict"] = seconds(model.predict, batch, verbose=0)
    found["generate"] = seconds(model.generate, prompt, stop_token_ids=None)
    return found


def quantized_files(folder):
    found = []
    inputs = {"token_ids": np.arange(12).reshape(2, 6), "padding_mask": np.ones((2, 6), "int32")}
    for mode in ("int8", "int4"):
        made = hub.models.LlamaBackbone(**_small_backbones()["Llama"])
        kind = getattr(keras.quantizers, f"{mode.title()}QuantizationConfig")
        made.quantize(mode, config=kind())
        made.save(folder / f"{LIBRARY}-{mode}.keras")
        own, theirs = (
            keras.saving.load_model(folder / f"{library}-{mode}.keras").predict(inputs, verbose=0)
            for library in (LIBRARY, "keras")
        )
        np.testing.assert_allclose(own, made.predict(inputs, verbose=0), atol=1e-5)
        found.append(theirs)
    return {"logits": found}


def _classifier():
    preset = "hf://distilbert/distilbert-base-uncased"
    backbone = hub.models.Backbone.from_preset(preset, dropout=0.0)
    preprocessor = hub.models.TextClassifierPreprocessor.from_preset(preset, sequence_length=12)
    model = hub.models.DistilBertTextClassifier(backbone, 2, preprocessor, dropout=0.0)
    chance = np.random.default_rng(0)
    for weight in model.weights[-4:]:
        weight.assign(chance.normal(0, 0.05, weight.shape))
    return model


def _tuned(model, rate):
    model.compile(keras.optimizers.SGD(rate))
    before = model.predict(TEXTS, verbose=0)
    losses = model.fit(TEXTS, LABELS, batch_size=4, epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
    return {"logits": [before, model.predict(TEXTS, verbose=0)], "losses": losses}


def fine_tune(folder):
    return _tuned(model := _classifier(), 0.01) | {"layout": layout(model.backbone)}


def lora(folder):
    (model := _classifier()).backbone.enable_lora(4)
    chance = np.random.default_rng(1)
    for weight in model.backbone.trainable_weights:
        if "lora" in weight.path:
            weight.assign(chance.normal(0, 0.02, weight.shape))
    found = _tuned(model, 0.01)
    model.backbone.save_lora_weights(str(folder / f"{LIBRARY}.lora.h5"))
    model.backbone.load_lora_weights(str(folder / "keras.lora.h5"))
    found["logits"].append(model.predict(TEXTS, verbose=0))
    return found | {"layout": [v.shape for v in model.trainable_weights]}


def _classify(preset):
    model = hub.models.ImageClassifier.from_preset(f"hf://{preset}")
    images = np.random.default_rng(0).uniform(0, 255, (2, 14, 14, 3)).repeat(16, 1).repeat(16, 2)
    return {"logits": model.predict(images.astype("float32"), verbose=0)}


def resnet(folder):
    return _classify("timm/resnet18.a1_in1k")


def vit(folder):
    return _classify("google/vit-base-patch16-224")


def _small_backbones():
    sizes = {"vocabulary_size": 20, "num_layers": 2, "hidden_dim": 8, "intermediate_dim": 16}
    heads, groups = {"num_heads": 2}, {"num_query_heads": 2, "num_key_value_heads": 1}
    return {
        **dict.fromkeys(("Bert", "Roberta", "Bart", "T5", "XLNet", "OPT", "Bloom"), sizes | heads),
        **dict.fromkeys(("Llama", "Mistral", "Phi3"), sizes | groups),
        "DebertaV3": sizes | heads,
        "FNet": sizes,
        "Gemma": sizes | groups | {"head_dim": 4},
        "Whisper": sizes | heads | {"num_mels": 4, "max_encoder_sequence_length": 6},
    }


def presets(folder):
    """Small models of many families, which cornu loads from what Keras has saved."""
    found = {"logits": [], "layout": []}
    for family, options in _small_backbones().items():
        made = getattr(hub.models, f"{family}Backbone")(**options)
        made.save_to_preset(str(folder / LIBRARY / family))
        made.save(folder / LIBRARY / f"{family}.keras")
        inputs = {
            name: np.ones((2, 6, 4)) if "features" in name else np.ones((2, 6), "int32")
            for name in made.input
        }
        inputs |= {k: np.arange(12).reshape(2, 6) for k in inputs if k.endswith("token_ids")}
        for model in (
            hub.models.Backbone.from_preset(str(folder / "keras" / family)),
            keras.saving.load_model(folder / "keras" / f"{family}.keras"),
        ):
            found["logits"].append(model.predict(inputs, verbose=0))
        found["layout"].append([v.shape for v in made.weights])
    return found


def search(folder):
    import keras_tuner

    def build(choices):
        hidden = keras.layers.Dense(choices.Choice("units", [4, 8]), activation="relu")
        model = keras.Sequential([keras.Input((3,)), hidden, keras.layers.Dense(1)])
        model.compile(
            keras.optimizers.Adam(choices.Choice("rate", [1e-6, 3e-2])), "mse", metrics=["mae"]
        )
        return model

    x = np.random.default_rng(0).normal(size=(64, 3))
    data = x, x.sum(1)
    tuner = keras_tuner.GridSearch(build, "val_mae", directory=str(folder / LIBRARY))
    stop = keras.callbacks.EarlyStopping(patience=3)
    tuner.search(*data, epochs=10, validation_data=data, callbacks=[stop], verbose=0)
    best = tuner.oracle.get_best_trials()[0]
    error = tuner.get_best_models()[0].evaluate(*data, verbose=0)[1]
    assert abs(error - best.score) < 1e-5
    return {"layout": [len(tuner.oracle.trials), best.hyperparameters["rate"]]}


if __name__ == "__main__":
    LIBRARY, PROGRAM, FOLDER = *sys.argv[1:3], Path(sys.argv[3])
    if (LIBRARY, PROGRAM) != ("keras", "resnet"):  # Keras needs it to resize in a pipeline
        sys.modules["tensorflow"] = None
    if LIBRARY == "cornu":
        import cornu

        cornu.install_as_keras()
    import keras
    import keras_hub as hub

    assert keras.Model.__module__.startswith(LIBRARY)
    keras.utils.set_random_seed(0)
    (FOLDER / f"{LIBRARY}.pickle").write_bytes(
        pickle.dumps(globals()[PROGRAM](FOLDER, *sys.argv[4:]))
    )
