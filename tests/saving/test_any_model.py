"""Whatever `save` accepts loads: random models, built or not, also with quantisation and LoRA."""

import contextlib
import random
import warnings

import numpy as np
import pytest

import cornu
from cornu import layers
from cornu.saving import load_model
from tests.helpers import assert_close, floats, integers
from tests.saving.files import WHOLE, save

SHAPE = (5, 2, 4)


class Given(cornu.Model):
    """Its config has its parts."""

    def __init__(self, parts, **kwargs):
        super().__init__(**kwargs)
        self.parts, self.autocast = parts, False

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


class Hiding(layers.Layer):
    """It makes its part itself, so its config says nothing of what happened to that."""

    def __init__(self, kind, **kwargs):
        super().__init__(**kwargs)
        self.part, self.autocast = (EMBEDDINGS | INNER)[kind](), False

    def call(self, x):
        return self.part(x)


class Scale(layers.Layer):
    """Its `build` takes no shape."""

    def build(self):
        self.factor = self.add_weight((4,))

    def call(self, x):
        return x * self.factor.value


class Attending(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.attention = layers.MultiHeadAttention(2, 2)

    def call(self, x):
        return self.attention(x, x)


OWN = {cls.__name__: cls for cls in (Given, Hiding, Scale, Attending)}
EMBEDDINGS = {
    "embedding": lambda: layers.Embedding(6, 4),
    "given table": lambda: layers.Embedding(6, 4, weights=floats(6, 4)),
    "reversible": lambda: layers.ReversibleEmbedding(6, 4, tie_weights=False),
    "embedding by policy": lambda: layers.Embedding(6, 4, dtype="int8_from_float32"),
}
INNER = {
    "dense": lambda: layers.Dense(4, "tanh"),
    "dense by policy": lambda: layers.Dense(4, dtype="int8_from_float32"),
    "dense with LoRA": lambda: layers.Dense(4, lora_rank=2),
    "einsum": lambda: layers.EinsumDense("abc,cd->abd", (2, 4), bias_axes="d"),
    "ternary": lambda: layers.TernaryDense(4),
    "conv": lambda: layers.Conv1D(4, 1),
    "norm": layers.BatchNormalization,
    "dropout": lambda: layers.Dropout(0.5),
    "recurrent": lambda: layers.GRU(4, return_sequences=True),
    "both ways": lambda: layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
    "scale": Scale,
    "attention": Attending,
}


def refusable():
    """Not every layer can take every step, and then it stays as it was."""
    return contextlib.suppress(ValueError, TypeError, AttributeError, NotImplementedError)


def treat(chance, layer, x, story):
    """Do some of what users do to a layer or a model, in any order."""
    steps = {
        "build()": lambda: layer.build(),
        "build(shape)": lambda: layer.build((None, *x.shape[1:])),
        "call": lambda: layer(x),
        "LoRA": lambda: layer.enable_lora(2),
        "freeze": lambda: setattr(layer, "trainable", False),
        "quantize": lambda: layer.quantize(chance.choice(["int8", "int4", "float8", "ternary"])),
    }
    chosen = chance.sample(["LoRA", "freeze", "quantize"], chance.randint(0, 3))
    for name in chance.choice([[], *([name] for name in list(steps)[:3])]) + chosen:
        with refusable():
            steps[name]()
            story.append(f"{type(layer).__name__}: {name}")


def random_part(chance, kinds, x, story):
    story.append(kind := chance.choice(list(kinds)))
    holder = chance.choice([None, None, Hiding, Given, cornu.Sequential])
    part = Hiding(kind) if holder is Hiding else kinds[kind]()
    treat(chance, getattr(part, "part", part), x, story)
    if holder in (Given, cornu.Sequential):
        part = holder([part])
    if holder is not None:
        treat(chance, part, x, story)
    return part


def random_model(chance, story):
    has_table = chance.random() < 0.5
    x = integers(*SHAPE[:2], high=6) if has_table else floats(*SHAPE)
    parts = [random_part(chance, EMBEDDINGS, x, story)] if has_table else []
    for _ in range(chance.randint(not has_table, 2)):
        parts.append(random_part(chance, INNER, floats(*SHAPE), story))
    start = cornu.Input(x.shape[1:], dtype=x.dtype)
    makers = {
        "stack": lambda: cornu.Sequential(parts),
        "stack with an input": lambda: cornu.Sequential([start, *parts]),
        "graph": lambda: cornu.Model(start, Given(parts).call(start)),
        "subclass": lambda: Given(parts),
    }
    story.append(form := chance.choice(list(makers)))
    treat(chance, model := makers[form](), x, story)
    if chance.random() < 0.5:
        model.compile("adam", "mse")
        if chance.random() < 0.5 and model.trainable_weights:
            with cornu.use_backend(cornu.backend.backend().replace("openvino", "numpy")):
                model.train_on_batch(x, floats(*SHAPE))
            story.append("trained")
    return model, x


def outline(model):
    """Give each weight's bytes and flags, and each layer's. The order is a file's business."""
    weights = [(v.shape, v.dtype, v.trainable, v.numpy().tobytes()) for v in model.weights]
    found = [x for x in model._all_layers() if x.weights]
    return sorted(weights), sorted(
        (x.dtype_policy.name, x.lora_enabled, x.trainable) for x in found
    )


def check(seed, folder):
    chance, story = random.Random(seed), []
    with warnings.catch_warnings(action="ignore"):
        model, x = random_model(chance, story)
        for weight in model.trainable_weights:  # or LoRA would add nothing
            if "lora" in weight.name:
                weight.assign(floats(*weight.shape))
        path = save(model, folder / chance.choice(WHOLE))
    print(seed, path.name, story)
    with warnings.catch_warnings(action="error"):
        loaded = load_model(path, OWN)
    assert outline(loaded) == outline(model)
    if model.optimizer is not None:
        assert_close(loaded.optimizer.variables, model.optimizer.variables, 0)
    count, outputs = (
        len(model.weights),
        [np.asarray(m.predict(x, verbose=0)) for m in (model, loaded)],
    )
    if len(model.weights) == count:  # otherwise each has just drawn weights of its own
        assert_close(*outputs, 0)


class Wide(layers.Layer):
    width = 2

    def build(self, input_shape):
        self.kernel = self.add_weight((input_shape[-1], self.width))

    def call(self, x):
        return x @ self.kernel.value


def widened():
    (layer := Wide()).width = 3
    return Given([layer])


def changed(change):
    """Give a maker of a graph that is changed after it has been built."""

    def make():
        inputs = cornu.Input(SHAPE[1:])
        change(model := cornu.Model(inputs, layers.Dense(4, bias_initializer="ones")(inputs)))
        return model

    return make


def hang_a_layer(model):
    model.heads = [layers.Dense(2), model.layers[1]]
    model.heads[0].build(SHAPE)


ODD = {
    "a variable from outside": changed(lambda m: setattr(m, "temperature", cornu.Variable(2.0))),
    "a weight from outside": changed(lambda m: m.layers[1].add_weight((2,))),
    "layers from outside": changed(hang_a_layer),
    "a bias that was switched off": changed(lambda m: setattr(m.layers[1], "use_bias", False)),
    "a size set before building": widened,
    "one name twice": lambda: Given([layers.Dense(4, name="a"), layers.Dense(4, name="a")]),
    "a name of the format's": lambda: Given([layers.Dense(4, name="top_level_model_weights")]),
}


@pytest.mark.parametrize("name", WHOLE)
@pytest.mark.parametrize("kind", ODD)
def test_an_odd_model_comes_back_twice(tmp_path, kind, name):
    loaded = model = ODD[kind]()
    expected = model(x := floats(*SHAPE))
    for _ in range(2):
        with warnings.catch_warnings(action="error"):
            loaded = load_model(save(loaded, tmp_path / name), OWN | {"Wide": Wide})
        assert outline(loaded) == outline(model)
        assert_close(loaded(x), expected, 0)


def test_a_layer_that_was_added_and_not_yet_built(tmp_path):
    model = cornu.Sequential([cornu.Input((4,)), layers.Dense(3)])
    model.add(layers.Dense(2), rebuild=False)
    loaded = load_model(save(model, tmp_path / "m.keras"))
    assert_close(loaded.get_weights()[:2], model.get_weights(), 0)
    assert np.abs(loaded(floats(1, 4))).min() > 0


def test_a_config_that_contains_itself_is_refused(tmp_path):
    (ring := [layers.Dense(2)]).append(ring)
    with (
        pytest.raises(ValueError, match="contains itself"),
        warnings.catch_warnings(action="ignore"),
    ):
        save(Given(ring), tmp_path / "m.keras")


@pytest.mark.parametrize("seed", range(60))
def test_a_random_model_comes_back(tmp_path, seed):
    check(seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60, 1500))
def test_many_more_on_each_engine(tmp_path, seed):
    cornu.set_backend(
        {0: "jax", 1: "torch", 2: "tensorflow", 3: "openvino"}.get(seed % 40, "numpy")
    )
    check(seed, tmp_path)
