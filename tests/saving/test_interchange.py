"""Files go from cornu to Keras and back, with the same paths and the same state."""

import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import cornu
from cornu import layers
from cornu.saving import KerasFileEditor, load_model
from tests.helpers import assert_close, floats
from tests.saving import zoo
from tests.saving.files import (
    FORMATS,
    WHOLE,
    X,
    Y,
    rewrite,
    save,
    small,
    state,
    stepped,
)


def shared(dense):
    one = dense()
    return {"b": one, "c": [one, dense()], "y": one, "_x": one}


# Each makes the attributes of a subclass, from a maker of layers.
LAYOUTS = {
    "around layers": lambda d: {"z": d(), "a": d(), "m": d()},
    "list": lambda d: {"blocks": [d(), d()], "tail": (d(), d())},
    "dict": lambda d: {"heads": {"z": d(), "a": d()}},
    "nested": lambda d: {"grid": [[d(), d()], d(), {"k": [d()]}, [], (d(),), 3]},
    "underscores": lambda d: {"_b": d(), "_a": [d()], "Z": d(), "c": d()},
    "shared": shared,
}


def subclassed(lib, layout, inner):
    class Net(lib.Layer if inner else lib.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            made = []

            def dense():
                made.append(lib.layers.Dense(3, "tanh"))
                return made[-1]

            for name, value in LAYOUTS[layout](dense).items():
                setattr(self, name, value)
            self.through = lambda: made
            self.shift = self.add_weight(shape=(3,), initializer="random_normal", trainable=False)
            self.gain = self.add_weight(shape=(3,), initializer="random_normal")

        def call(self, x):
            for layer in self.through():
                x = layer(x)
            return x * self.gain + self.shift

    model = lib.Sequential([Net()]) if inner else Net()
    model(X)
    return model, {"Net": Net}


def datasets_in(path):
    with h5py.File(path) as root:
        names = []
        root.visit(names.append)
        found = [n for n in names if isinstance(root[n], h5py.Dataset)]
        return {n: root[n].shape for n in found if not n.startswith("cornu/")}


@pytest.mark.parametrize("inner", [False, True], ids=["model", "layer"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_subclasses_open_on_both_sides(keras, tmp_path, layout, inner):
    made = {lib: subclassed(lib, layout, inner) for lib in (cornu, keras)}
    for lib, (model, _) in made.items():
        model.save_weights(tmp_path / f"{lib.__name__}.weights.h5")
        model.save(tmp_path / f"{lib.__name__}.keras")
    assert datasets_in(tmp_path / "cornu.weights.h5") == datasets_in(tmp_path / "keras.weights.h5")
    for source, target in ((cornu, keras), (keras, cornu)):
        loaded = target.saving.load_model(tmp_path / f"{source.__name__}.keras", made[target][1])
        assert_close(np.array(loaded(X)), np.array(made[source][0](X)))


@pytest.mark.parametrize("saver", ["cornu", "keras"])
def test_frozen_layers(keras, tmp_path, saver):
    cornu.set_backend("torch")
    source, target = (cornu, keras) if saver == "cornu" else (keras, cornu)
    model = small(source)
    model.layers[1].trainable = model.layers[2].trainable = False
    model.train_on_batch(X, Y)
    model.save(tmp_path / "m.keras")
    loaded = target.saving.load_model(tmp_path / "m.keras")
    assert [layer.trainable for layer in loaded.layers] == [True, False, False, True]
    assert_close(state(loaded), state(model), 0)
    thawed = small(target)
    thawed.optimizer = None
    thawed.load_weights(tmp_path / "m.keras")
    assert_close(thawed.get_weights(), model.get_weights(), 0)


def test_bfloat16(engine, keras, tmp_path):
    for source, target in ((cornu, keras), (keras, cornu)):
        model = small(source, dtype="bfloat16")
        model.save(tmp_path / "m.keras")
        loaded = target.saving.load_model(tmp_path / "m.keras", compile=False)
        assert loaded.weights[0].dtype == "bfloat16"
        assert_close(loaded.get_weights(), model.get_weights(), 0)


@pytest.mark.filterwarnings("error:.*ptimizer")
@pytest.mark.parametrize("saver", ["cornu", "keras"])
def test_an_optimizer_that_has_not_run(keras, tmp_path, saver):
    source, target = (cornu, keras) if saver == "cornu" else (keras, cornu)
    small(source, optimizer=source.optimizers.Adam(0.25)).save(tmp_path / "m.keras")
    assert float(load_model(tmp_path / "m.keras").optimizer.learning_rate) == 0.25
    assert not target.saving.load_model(tmp_path / "m.keras", compile=False).compiled


@pytest.mark.parametrize("name", FORMATS[:-1])
@pytest.mark.one_in(2)
def test_training_resumes_exactly_with_dropout(training_engine, tmp_path, name):
    def make():
        model = cornu.Sequential([cornu.Input((3,)), layers.Dense(3), layers.Dropout(0.5)])
        model.compile(
            cornu.optimizers.AdamW(0.1, amsgrad=True, use_ema=True), "mse", run_eagerly=True
        )
        return model

    model, path = make(), tmp_path / name
    model.train_on_batch(X, Y)
    save(model, path)
    if name in WHOLE:
        loaded = load_model(path)
    else:
        loaded = make()
        loaded.load_weights(path)
    assert loaded.train_on_batch(X, Y) == model.train_on_batch(X, Y)
    assert_close(state(loaded), state(model), 0)


def cubic(y_true, y_pred):
    return cornu.ops.mean(cornu.ops.abs(y_true - y_pred) ** 3, -1)


class Scale(layers.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def call(self, x):
        return x * self.factor


def test_custom_objects(tmp_path):
    model = cornu.Sequential([cornu.Input((3,)), layers.Dense(3), Scale(2.5)])
    model.compile("sgd", cubic, metrics=[cubic, cornu.metrics.MeanSquaredError("error")])
    model.save(tmp_path / "m.keras")
    with pytest.raises(ValueError, match=r"Scale.*custom_objects"):
        load_model(tmp_path / "m.keras")
    loaded = load_model(tmp_path / "m.keras", {"Scale": Scale, "cubic": cubic})
    results = [m.test_on_batch(X, Y, return_dict=True) for m in (model, loaded)]
    assert results[0] == results[1] and list(results[0]) == ["cubic", "error", "loss"]


def test_a_folder_is_replaced_whole_and_opens_on_both_sides(keras, tmp_path):
    folder, x = tmp_path / "model", floats(2, 3)
    for writer, reader in ((keras, cornu), (cornu, cornu), (cornu, keras)):
        model = writer.Sequential([writer.Input((3,)), writer.layers.Dense(2)])
        model.save(folder, zipped=False)
        assert_close(np.array(reader.saving.load_model(folder)(x)), np.array(model(x)))
    assert list(tmp_path.iterdir()) == [folder]
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="notes"):
        model.save(folder, zipped=False)


@pytest.mark.parametrize("name", FORMATS[:-1])
@pytest.mark.parametrize("saver", ["cornu", "keras"])
def test_the_other_side_resumes_training(keras, tmp_path, name, saver):
    cornu.set_backend("torch")
    source, target = (cornu, keras) if saver == "cornu" else (keras, cornu)
    model = small(source, 40)
    model.compile("adam", source.losses.Huber())
    path = save(stepped(model), tmp_path / name)
    if name in WHOLE:
        loaded = target.saving.load_model(path)
    else:
        loaded = small(target, 40)
        loaded.compile("adam", target.losses.Huber())
        loaded.optimizer.build(loaded.trainable_weights)
        loaded.load_weights(path)
    if (name, target) == ("m.h5", keras):  # it starts the optimizer afresh for its own files too
        assert_close(loaded.get_weights(), model.get_weights(), 0)
        return
    assert_close(state(loaded), state(model), 0)
    assert_close(state(stepped(loaded)), state(stepped(model)))


@pytest.mark.parametrize(
    "name", [*list(zoo.MODELS)[:-1], pytest.param("catalogue", marks=pytest.mark.slow)]
)
@pytest.mark.one_in(2)
def test_keras_opens_the_zoo(keras, tmp_path, name):
    model, x, _ = zoo.MODELS[name](cornu)
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras", zoo.own_classes(keras))
    assert_close(
        cornu.tree.map_structure(np.array, loaded(x)), model(x), 1e-2 if name == "mixed" else 1e-5
    )


def wrapped_and_bare(lib):
    dense, x = lib.layers.Dense(3), lib.Input((2, 3))
    return lib.Model(x, dense(lib.layers.TimeDistributed(dense)(x)))


@pytest.mark.parametrize("route", ["cornu cornu", "keras cornu", "cornu keras"])
def test_a_layer_inside_a_wrapper_and_on_its_own(keras, tmp_path, route):
    source, target = ({"cornu": cornu, "keras": keras}[name] for name in route.split())
    model, x = wrapped_and_bare(source), floats(4, 2, 3)
    model.save(tmp_path / "m.keras")
    loaded = target.saving.load_model(tmp_path / "m.keras")
    assert loaded.layers[1].layer is loaded.layers[2]
    assert_close(np.array(loaded(x)), np.array(model(x)))


def test_keras_state_for_weights_that_were_frozen_later(keras, tmp_path):
    model = stepped(small(keras))
    model.layers[0].trainable = False
    model.save(tmp_path / "m.keras")
    assert_close(state(load_model(tmp_path / "m.keras")), state(model), 0)


def with_words(lib):
    class Words(lib.layers.Layer):
        words = None

        def call(self, x):
            return x

        def save_assets(self, folder):
            os.mkdir(os.path.join(folder, "more"))
            Path(folder, "more", "wörter.txt").write_bytes(self.words)

        def load_assets(self, folder):
            self.words = Path(folder, "more", "wörter.txt").read_bytes()

        def save_own_variables(self, store):
            store["count"] = 3
            if lib is cornu:
                store["note"] = "größe"

        def load_own_variables(self, store):
            self.kept = {key: np.array(store[key][()]).item() for key in store.keys()}  # noqa: SIM118

    return Words


@pytest.mark.parametrize("name", ["m.keras", "folder"])
@pytest.mark.parametrize("route", ["cornu cornu", "keras cornu", "cornu keras"])
def test_assets_and_a_store_of_ones_own(keras, tmp_path, name, route):
    source, target = ({"cornu": cornu, "keras": keras}[name] for name in route.split())
    model = source.Sequential([source.Input((3,)), *(with_words(source)() for _ in "ab")])
    model.layers[0].words, model.layers[1].words = b"one", b"two"
    loaded = target.saving.load_model(save(model, tmp_path / name), {"Words": with_words(target)})
    assert [layer.words for layer in loaded.layers] == [b"one", b"two"]
    assert loaded.layers[0].kept == {"count": 3} | (
        {"note": "größe".encode()} if source is cornu else {}
    )


def test_json_goes_both_ways(keras):
    for source, target in ((cornu, keras), (keras, cornu)):
        model, x, _ = zoo.branches(source)
        made = target.models.model_from_json(model.to_json())
        made.set_weights(model.get_weights())
        assert_close(list(map(np.array, made(x))), list(map(np.array, model(x))))


def test_an_archive_that_was_packed_again(tmp_path):
    path = save(model := stepped(small()), tmp_path / "m.keras")
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
    rewrite(path, "assets/", lambda _: b"", zipfile.ZIP_DEFLATED)
    assert_close(state(load_model(path)), state(model), 0)


@pytest.mark.parametrize("name", FORMATS)
def test_the_content_tells_the_format(tmp_path, name):
    renamed = save(model := small(), tmp_path / name).rename(tmp_path / "größe 1.bin")
    (other := small()).load_weights(renamed)
    assert_close(other.get_weights(), model.get_weights(), 0)
    if name in WHOLE:
        assert_close(load_model(str(renamed)).get_weights(), model.get_weights(), 0)


def test_names_in_capitals_and_no_optimizer(tmp_path):
    stepped(model := small()).save(tmp_path / "MODEL.KERAS", include_optimizer=False)
    loaded = load_model(tmp_path / "MODEL.KERAS")
    assert not loaded.compiled
    assert_close(loaded.get_weights(), model.get_weights(), 0)


def test_objects_to_skip(tmp_path):
    saved, model, path = small(), small(), tmp_path / "m.weights.h5"
    cornu.saving.save_weights(saved, path, objects_to_skip=[saved.layers[0]])
    assert "layers/dense/vars/0" not in datasets_in(path)
    before = model.get_weights()
    model.load_weights(path, objects_to_skip=[model.layers[0]])
    assert_close(model.get_weights(), before[:2] + saved.get_weights()[2:], 0)


def test_shards_keep_to_their_size_and_old_ones_go(tmp_path):
    model, index = stepped(small(units=60)), tmp_path / "m.weights.json"
    model.save_weights(tmp_path / "m.weights.h5", max_shard_size=12_000 / 2**30)
    first = set(tmp_path.glob("m-*.h5"))
    assert len(first) > 2 and all(path.stat().st_size <= 12_000 for path in first)
    index.rename(tmp_path / "best.weights.json")
    second = set(save(model, index).parent.glob("m-*.h5")) - first
    assert set(save(model, index).parent.glob("m-*.h5")) & (first | second) == first
    for name in ("best.weights.json", "m.weights.h5"):
        (other := small(units=60)).load_weights(tmp_path / name)
        assert_close(state(other), state(model), 0)
    with pytest.raises(ValueError, match="Raise `max_shard_size`"):
        model.save_weights(index, max_shard_size=100 / 2**30)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_safetensors_beside_its_own_library(engine, tmp_path, dtype):
    from safetensors.torch import load_file, save_file

    model, path = small(dtype=dtype), tmp_path / "m.safetensors"
    tensors = load_file(save(model, path))
    assert len(tensors) == len(model.weights)
    assert_close(tensors["layers/dense_1/vars/0"], model.layers[2].kernel, 0)
    save_file({key: tensor * 2 for key, tensor in tensors.items()}, tmp_path / "theirs")
    (other := small(dtype=dtype)).load_weights(tmp_path / "theirs")
    assert_close(other.get_weights(), [w * 2 for w in model.get_weights()], 0)


def test_safetensors_with_the_names_of_variables(tmp_path):
    from safetensors.numpy import save_file

    model = cornu.Sequential([cornu.Input((3,)), layers.Dense(2, name="head")])
    save_file({"head.kernel": floats(3, 2), "head/bias": floats(2)}, tmp_path / "m.safetensors")
    model.load_weights(tmp_path / "m.safetensors")
    assert_close(model.get_weights(), [floats(3, 2), floats(2)], 0)
    save_file({"head.weight": floats(2, 3), "head.bias": floats(2)}, tmp_path / "m.safetensors")
    with pytest.raises(ValueError, match=r"(?s)layer 'head'.*head/weight"):
        model.load_weights(tmp_path / "m.safetensors")


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5", "m.weights.json"])
def test_the_editor(keras, tmp_path, capsys, name):
    editor = KerasFileEditor(save(model := stepped(small()), tmp_path / name))
    assert editor.compare(model) == {"status": "success", "error_count": 0, "match_count": 28}
    editor.summary()
    assert "dense_1/\n      0: (3, 5) float32" in capsys.readouterr().out
    editor.delete_object("optimizer")
    editor.delete_object("layers/dense")
    editor.rename_object("dense_1", "dense")
    editor.delete_weight("dense_2", "1")
    editor.rename_object("dense_2", "dense_1")
    editor.add_object("layers/dense_2", {"0": floats(3, 2)})
    editor.add_weights("dense_2", {"1": floats(2)})
    assert editor.compare(model)["status"] == "error"
    editor.resave_weights(tmp_path / "new.weights.h5")
    for lib in (cornu, keras):
        k = lib.layers
        stack = [k.BatchNormalization(), k.Dense(5), k.Dense(3, use_bias=False), k.Dense(2)]
        (new := lib.Sequential([lib.Input((3,)), *stack])).load_weights(tmp_path / "new.weights.h5")
        assert_close(new.get_weights(), [*model.get_weights()[2:-1], floats(3, 2), floats(2)], 0)
    refusals = {
        "Unknown object": lambda: editor.delete_object("dens"),
        "Unknown weight": lambda: editor.delete_weight("dense", "7"),
        "taken": lambda: editor.rename_object("dense", "dense_1"),
        "already": lambda: editor.add_object("layers/dense", {}),
        "must end in": lambda: editor.save(tmp_path / "new.keras"),
    }
    for message, action in refusals.items():
        with pytest.raises(ValueError, match=message):
            action()
