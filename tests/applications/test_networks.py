"""The networks against Keras' own: layer for layer, and in value with weights from its files."""

import json

import h5py
import numpy as np
import pytest

import cornu
from cornu import applications, layers, ops
from cornu.applications import published
from cornu.common.state import scoped
from tests.helpers import assert_close

NAMES = [name for name in applications.__all__ if name[0].isupper()]
MODULES = [name for name in applications.__all__ if name[0].islower()]
SMALL = {"include_top": False, "pooling": "avg"}
VARIANTS = [
    *[(name, {}) for name in NAMES],
    *[(n, SMALL) for n in "ConvNeXtTiny InceptionV3 MobileNet NASNetMobile ResNet50 VGG16".split()],
    ("DenseNet121", {"include_top": False, "pooling": "max", "input_shape": (40, 50, 1)}),
    ("ConvNeXtTiny", {"include_preprocessing": False, "name": "mine", "classes": 3}),
    ("EfficientNetB0", {"input_shape": (45, 50, 3), "classifier_activation": None}),
    ("EfficientNetV2B0", {"input_shape": (45, 50, 1)}),
    ("EfficientNetV2S", {"include_preprocessing": False}),
    (
        "MobileNet",
        {"alpha": 0.3, "depth_multiplier": 2, "dropout": 0.1, "input_shape": (99, 99, 3)},
    ),
    *[("MobileNetV2", {"alpha": a, "input_shape": (97, 96, 3)}) for a in (0.35, 0.75, 1.3)],
    *[(f"MobileNetV3{size}", {"alpha": a}) for size in ("Small", "Large") for a in (0.75, 1.5)],
    *[
        (f"MobileNetV3{size}", {"minimalistic": True, "dropout_rate": 0})
        for size in ("Small", "Large")
    ],
]


def plan(model):
    """Each operation's class, inputs, shape and options."""

    def flat(value):
        if isinstance(value, dict):
            return {
                k: flat(v)
                for k, v in value.get("config", value).items()
                if v is not None and k != "seed"
            }
        if isinstance(value, (list, tuple)):
            return [flat(item) for item in value]
        return round(value, 6) if isinstance(value, float) else value

    rows = []
    for layer in model.layers:
        sources = [x._keras_history[0].name for x in layer._inbound_nodes[0].input_tensors]
        config = plan(layer)[1:] if hasattr(layer, "layers") else flat(layer.get_config())
        for key, same in {
            "axis": (3, [3], [1], -1, [-1]),
            "bias_initializer": ({}, {"value": 0}),
        }.items():
            if isinstance(config, dict) and config.get(key) in same:
                del config[key]
        sources = (
            []
            if isinstance(model, cornu.Sequential) or "Sequential" in str(type(model))
            else sources
        )
        rows.append((type(layer).__name__, layer.name, sources, config))
    return rows


@pytest.mark.one_in(12)
@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_layers_are_keras_layers(keras, name, options):
    keras.backend.clear_session(free_memory=False)
    cornu.backend.clear_session(free_memory=False)
    with scoped(defer_initialization=True), keras.StatelessScope(initialize_variables=False):
        ours, theirs = (
            getattr(lib.applications, name)(weights=None, **options) for lib in (cornu, keras)
        )
    for a, b in zip(plan(ours), plan(theirs), strict=True):
        assert a == b
    assert (ours.name, ours.input_shape, ours.output_shape) == (
        theirs.name,
        theirs.input_shape,
        theirs.output_shape,
    )


def write_as_published(model, path):
    """Keras 2's file of weights, with those of each layer that can be trained first."""
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = np.array([layer.name for layer in model.layers], "S")
        for layer in model.layers:
            group, weights = (
                file.create_group(layer.name),
                layer.trainable_weights + layer.non_trainable_weights,
            )
            names = [f"{v.path}:0" for v in weights]
            group.attrs["weight_names"] = np.array(names, "S")
            for key, variable in zip(names, weights, strict=True):
                group[key] = variable.numpy()


def enlivened(model, x):
    """With new weights the signal dies out, so give the norms statistics near those of `x`."""
    chance = np.random.default_rng(0)
    for variable in model.weights:
        if variable.name in ("bias", "beta", "mean"):
            variable.assign(chance.normal(0, 0.1, variable.shape))
        elif variable.name in ("gamma", "variance") or "layer_scale" in variable.path:
            variable.assign(chance.uniform(0.3, 0.7, variable.shape))
    norms = [layer for layer in model.layers if hasattr(layer, "moving_mean")]
    for layer in model.layers:
        if layer in norms:
            layer.momentum = 0.0
        elif type(layer).__name__ == "Dropout":
            layer.rate = 0.0
        elif type(layer).__name__ == "Normalization":
            layer.finalize_state()  # Keras' computes with copies of its variables
    if norms:
        model(x, training=True)
    # Wider variances keep rounding errors small, but EfficientNet's signal fades with them.
    bounds = (0.45, 0.55) if model.name.startswith("efficientnet") else (0.5, 0.7)
    for layer in norms:
        spread = layer.moving_variance.numpy()
        layer.moving_variance.assign(
            (spread + spread.mean()) * chance.uniform(*bounds, spread.shape)
        )


@pytest.fixture
def downloads(monkeypatch, keras):
    """Notes what each library asks for, and gives it the file `path`."""

    def get_file(fname, origin, file_hash=None, cache_subdir=None):
        get_file.asked.append((fname, origin, file_hash, cache_subdir))
        return get_file.path

    get_file.asked = []
    monkeypatch.setattr(published, "get_file", get_file)
    monkeypatch.setattr(keras.src.utils.file_utils, "get_file", get_file)
    return get_file


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_published_weights_give_keras_features_and_logits(
    keras, name, downloads, tmp_path, monkeypatch
):
    downloads.path, side = tmp_path / "weights.h5", 224 if "VGG" in name else 96
    options = {"classifier_activation": None}
    with monkeypatch.context() as patch:
        patch.setattr(keras.Model, "load_weights", lambda *_: None)
        theirs = getattr(keras.applications, name)(
            input_tensor=keras.Input((side, side, 3)), **options
        )
    x = (
        np.random.default_rng(0)
        .uniform(0, 255, (3, 4, 4, 3))
        .repeat(side // 4, 1)
        .repeat(side // 4, 2)
        .astype("float32")
    )
    enlivened(theirs, x)
    write_as_published(theirs, downloads.path)

    def features(lib, model):
        chosen = model.layers[:: -(len(model.layers) // 5)][:5]
        return lib.Model(model.input, [layer.output for layer in chosen]).predict(x, verbose=0)

    expected = features(keras, theirs)
    assert np.abs(expected[0][0] - expected[0][1]).max() > 0.01 * np.abs(expected[0]).max()
    ours = getattr(applications, name)(input_tensor=cornu.Input((side, side, 3)), **options)
    for engine in ("torch", "jax", "tensorflow", "numpy", "openvino"):
        cornu.set_backend(engine)
        for found, wanted in zip(features(cornu, ours), expected, strict=True):
            np.testing.assert_allclose(
                found, wanted, atol=1e-3 * np.abs(wanted).max(), err_msg=engine
            )
    assert downloads.asked[0] == downloads.asked[1] or name.endswith(("MobileNet", "MobileNetV2"))


@pytest.mark.one_in(25)
@pytest.mark.parametrize("top", [True, False])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {}) for name in NAMES],
        *[("MobileNet", {"alpha": a, "input_shape": (160, 160, 3)}) for a in (0.25, 0.5, 0.75)],
        ("MobileNetV2", {"alpha": 0.35, "input_shape": (96, 96, 3)}),
        ("MobileNetV3Small", {"minimalistic": True}),
        ("MobileNetV3Large", {"alpha": 0.75}),
    ],
    ids=str,
)
def test_it_asks_for_the_files_that_keras_does(keras, name, options, top, downloads):
    for lib in (cornu, keras):
        with (
            pytest.raises(AttributeError, match="path"),
            keras.StatelessScope(initialize_variables=False),
        ):
            getattr(lib.applications, name)(include_top=top, **options)
    assert downloads.asked[0] == downloads.asked[1]


def tiny(**options):
    return applications.MobileNet(
        **{"alpha": 0.25, "weights": None, "include_top": False} | options
    )


def test_layers_before_the_input_tensor_keep_their_weights(tmp_path):
    (alone := tiny()).save_weights(path := tmp_path / "a.weights.h5")
    colour = layers.Conv2D(3, 1)
    model = tiny(weights=path, input_tensor=colour(cornu.Input((32, 32, 1))))
    assert model.input_shape == (None, 32, 32, 1)
    assert_close(model.get_weights(), colour.get_weights() + alone.get_weights())


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    "name",
    "EfficientNetB0 EfficientNetV2B0 MobileNetV3Small NASNetMobile InceptionV3 DenseNet121".split(),
)
def test_channels_first(name):
    x, make = np.random.default_rng(0).uniform(0, 9, (2, 77, 80, 3)), getattr(applications, name)
    last = make(weights=None, input_shape=(77, 80, 3), classifier_activation=None)
    enlivened(last, x)
    cornu.config.set_image_data_format("channels_first")
    first = make(weights=None, input_shape=(3, 77, 80), classifier_activation=None)
    first.set_weights(last.get_weights())
    assert_close(first(x.transpose(0, 3, 1, 2)), last(x), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ConvNeXtTiny", "InceptionResNetV2", "MobileNetV3Small"])
def test_whole_models_go_to_keras_and_back(keras, name, tmp_path):
    model, x = getattr(applications, name)(weights=None, **SMALL), np.ones((1, 80, 80, 3))
    model.save(tmp_path / "ours.keras")
    keras.saving.load_model(tmp_path / "ours.keras").save(tmp_path / "theirs.keras")
    assert_close(cornu.saving.load_model(tmp_path / "theirs.keras")(x), model(x))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weights": "imagenett"}, "None or a file"),
        ({"pooling": "mean"}, "pooling"),
        ({"input_shape": (8, 8, 3)}, "at least 32 x 32"),
        ({"input_tensor": np.ones((1, 32, 32, 3))}, "must be symbolic"),
        ({"weights": "imagenet", "alpha": 0.3}, "only for an `alpha`"),
        ({"weights": "imagenet", "input_shape": (64, 64, 1)}, "need 3 channels"),
        ({"weights": "imagenet", "include_top": True, "classes": 3}, "include_top=False"),
        ({"weights": "imagenet", "include_top": True, "input_shape": (64, 64, 3)}, "224 x 224"),
        ({"weights": "imagenet", "include_top": True, "classifier_activation": "relu"}, "softmax"),
    ],
)
def test_mistakes_are_refused_before_any_download(options, words, downloads):
    with pytest.raises(ValueError, match=words):
        tiny(**options)
    assert not downloads.asked


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_preprocess_input(keras, engine, layout):
    x = np.random.default_rng(0).integers(0, 256, (2, 3, 3, 3)).astype("uint8")
    for module in MODULES:
        prepare = getattr(applications, module).preprocess_input
        expected = getattr(keras.applications, module).preprocess_input(x.astype("float32"), layout)
        for given in (x, x.astype("float32"), ops.convert_to_tensor(x)):
            assert_close(ops.cast(prepare(given, layout), "float32"), expected.copy(), 1e-4)
        assert_close(ops.cast(prepare(x[0], layout), "float32"), expected[0].copy(), 1e-4)
        assert prepare(cornu.Input((3, 3, 3)), layout).shape == (None, 3, 3, 3)


def test_decode_predictions(downloads, tmp_path):
    downloads.path = tmp_path / "classes.json"
    downloads.path.write_text(json.dumps({at: [f"n{at}", f"thing {at}"] for at in range(1000)}))
    scores = np.zeros((1, 1000))
    scores[0, [7, 3]] = 0.75, 0.25
    decode = applications.vgg16.decode_predictions
    assert decode(scores, 2) == [[("n7", "thing 7", 0.75), ("n3", "thing 3", 0.25)]]
    with pytest.raises(ValueError, match=r"\(samples, 1000\)"):
        decode(scores[0])
