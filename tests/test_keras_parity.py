"""Whole models train as they do in Keras, and their files open on both sides."""

import functools
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import cornu
from tests.helpers import floats, integers

TOLERANCE = 1e-4
STEPS, BATCH = 5, 8


def mlp(lib):
    layers = lib.layers
    stack = [layers.Dense(16, "relu"), layers.Dense(8, "tanh"), layers.Dense(4, "softmax")]
    return lib.Sequential([lib.Input((6,)), *stack])


def convnet(lib):
    layers = lib.layers
    return lib.Sequential(
        [
            lib.Input((8, 8, 2)),
            # A bias before the normalization has no gradient, and Adam would magnify its noise.
            layers.Conv2D(4, 3, padding="same", use_bias=False),
            layers.BatchNormalization(momentum=0.8),
            layers.Activation("relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(6, 2, activation="relu"),
            layers.AveragePooling2D(2, strides=1),
            layers.GlobalAveragePooling2D(),
            layers.Dense(4, "softmax"),
        ]
    )


def transformer(lib):
    layers = lib.layers
    tokens = lib.Input((5,), dtype="int32")
    x = layers.Embedding(12, 8)(tokens)
    attended = layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    x = layers.LayerNormalization()(layers.Add()([x, attended]))
    x = layers.LayerNormalization()(x + layers.Dense(8)(layers.Dense(16, "gelu")(x)))
    return lib.Model(tokens, layers.Dense(4, "softmax")(layers.Flatten()(x)))


def lstm(lib):
    layers = lib.layers
    stack = [layers.Embedding(12, 6, mask_zero=True), layers.LSTM(7), layers.Dense(4, "softmax")]
    return lib.Sequential([lib.Input((5,), dtype="int32"), *stack])


def tokens(seed):
    lengths = integers(BATCH, 1, low=1, high=6, seed=seed)
    return integers(BATCH, 5, low=1, high=12, seed=seed) * (np.arange(5) < lengths)


INPUTS = {
    mlp: lambda seed: floats(BATCH, 6, seed=seed),
    convnet: lambda seed: floats(BATCH, 8, 8, 2, seed=seed),
    transformer: tokens,
    lstm: tokens,
}
every_model = pytest.mark.parametrize("make", INPUTS)


def compiled(make, lib):
    model = make(lib)
    model.compile(lib.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
    return model


def train(model, make, steps):
    """Give the losses of these steps, and then the outputs for a batch that none of them used."""
    model_losses = []
    for step in steps:
        model.reset_metrics()
        model_losses.append(model.train_on_batch(INPUTS[make](step), integers(BATCH, seed=step)))
    return {"losses": np.array(model_losses), "outputs": model.predict_on_batch(INPUTS[make](99))}


@pytest.fixture(scope="module")
def oracle(keras, tmp_path_factory):
    """Keras' run of each model, made once."""

    @functools.cache
    def run(make):
        keras.utils.set_random_seed(0)
        model, folder = compiled(make, keras), tmp_path_factory.mktemp(make.__name__)
        start, first = model.get_weights(), train(model, make, range(STEPS))
        model.save(folder / "m.keras")
        model.save_weights(folder / "m.weights.h5")
        further = train(model, make, [STEPS])
        return SimpleNamespace(**locals())

    return run


@pytest.fixture
def agree(record_property):
    def check(ours, theirs):
        for name, values in ours.items():
            record_property(name, float(np.abs(values - theirs[name]).max()))
            np.testing.assert_allclose(values, theirs[name], rtol=0, atol=TOLERANCE)

    return check


@every_model
@pytest.mark.parametrize("is_slow_run", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.one_in(4)
def test_five_steps_and_one_more_from_files(
    training_engine, make, is_slow_run, oracle, keras, agree, tmp_path
):
    theirs, model = oracle(make), compiled(make, cornu)
    model.set_weights(theirs.start)
    agree(train(model, make, range(STEPS)), theirs.first)

    model.save(tmp_path / "m.keras")
    model.save_weights(tmp_path / "m.weights.h5")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    theirs.model.load_weights(tmp_path / "m.weights.h5")
    for other in (loaded, theirs.model):
        groups = [(model.weights, other.weights)]
        groups.append((model.optimizer.variables, other.optimizer.variables))
        for a, b in itertools.chain(*(zip(*group, strict=True) for group in groups)):
            np.testing.assert_array_equal(a.numpy(), b.numpy())
    agree(train(theirs.model, make, [STEPS]), theirs.further)
    if is_slow_run:  # Keras has to compile the loaded model anew
        agree(train(loaded, make, [STEPS]), theirs.further)

    train(model, make, [98])  # so that nothing is right unless it is loaded
    model.load_weights(theirs.folder / "m.weights.h5")
    agree(train(model, make, [STEPS]), theirs.further)
    if is_slow_run or training_engine == "torch":  # which has nothing to compile
        model = cornu.saving.load_model(theirs.folder / "m.keras")
        agree(train(model, make, [STEPS]), theirs.further)


@every_model
def test_numpy_predicts_the_same(make, oracle, agree):
    theirs = oracle(make)
    model = cornu.saving.load_model(theirs.folder / "m.keras")
    agree({"outputs": model.predict(INPUTS[make](99), verbose=0)}, theirs.first)
