"""Files: their paths are Keras', and neither a failed save nor a failed load loses anything."""

import json
import os
import zipfile

import h5py
import numpy as np
import pytest

import cornu
from cornu import layers
from cornu.saving import load_model
from tests.helpers import assert_close, floats

X, Y = floats(4, 3), floats(4, 3, seed=1)
every_format = pytest.mark.parametrize("name", ["m.keras", "m.weights.h5"])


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


def small(lib=cornu, units=5, optimizer="adam", **options):
    stack = [lib.layers.Dense(3, **options), lib.layers.BatchNormalization(**options)]
    stack += [lib.layers.Dense(units, **options), lib.layers.Dense(3, **options)]
    model = lib.Sequential([lib.Input((3,)), *stack])
    model.compile(optimizer, "mse", metrics=["mae"])
    return model


def state(model):
    return [np.array(v.numpy()) for v in (*model.weights, *model.optimizer.variables)]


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


@every_format
def test_training_resumes_exactly_with_dropout(training_engine, tmp_path, name):
    def make():
        model = cornu.Sequential([cornu.Input((3,)), layers.Dense(3), layers.Dropout(0.5)])
        model.compile(
            cornu.optimizers.AdamW(0.1, amsgrad=True, use_ema=True), "mse", run_eagerly=True
        )
        return model

    model, path = make(), tmp_path / name
    model.train_on_batch(X, Y)
    if name == "m.keras":
        model.save(path)
        loaded = load_model(path)
    else:
        model.save_weights(path)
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


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)


def test_an_optimizer_that_keras_saved_on_torch(keras, tmp_path):
    def as_on_torch(text):
        config = json.loads(text)
        module = "keras.src.backend.torch.optimizers.torch_adam"
        config["compile_config"]["optimizer"].update(module=module, registered_name="Adam")
        return json.dumps(config)

    model = small(keras)
    model.optimizer.apply(
        [floats(*v.shape) for v in model.trainable_weights], model.trainable_weights
    )
    model.save(tmp_path / "m.keras")
    rewrite(tmp_path / "m.keras", "config.json", as_on_torch)
    loaded = load_model(tmp_path / "m.keras")
    assert type(loaded.optimizer) is cornu.optimizers.Adam
    assert_close(state(loaded), state(model), 0)


def save(model, path, **options):
    (model.save if path.suffix == ".keras" else model.save_weights)(path, **options)


@every_format
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("stage", ["layer", "fsync", "replace"])
def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch, name, error, stage):
    def fail(*args):
        raise error("stopped")

    save(small(), tmp_path / name)
    before, model = (tmp_path / name).read_bytes(), small()
    where = (layers.BatchNormalization, "save_own_variables") if stage == "layer" else (os, stage)
    monkeypatch.setattr(*where, fail)
    with pytest.raises(error, match="stopped"):
        save(model, tmp_path / name)
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [(name, before)]


@every_format
def test_refusals_to_save(tmp_path, name):
    save(small(), tmp_path / name)
    with pytest.raises(FileExistsError, match="overwrite"):
        save(small(), tmp_path / name, overwrite=False)
    with pytest.raises(FileNotFoundError, match="folder"):
        save(small(), tmp_path / "missing" / name)
    with pytest.raises(ValueError, match="must end in"):
        save(small(), tmp_path / "m.h5")


@every_format
def test_a_mismatch(tmp_path, name):
    saved, model = small(), small(units=6)
    save(saved, tmp_path / name)
    before = model.get_weights()
    with pytest.raises(ValueError, match=rf"(?s){name}.*\(3, 6\).*\(3, 5\)"):
        model.load_weights(tmp_path / name)
    assert_close(model.get_weights(), before, 0)
    with pytest.warns(UserWarning, match="skipped"):
        model.load_weights(tmp_path / name, skip_mismatch=True)
    assert_close(model.get_weights(), saved.get_weights()[:6] + before[6:], 0)


def test_a_file_of_a_deeper_model_is_a_mismatch(tmp_path):
    small().save_weights(tmp_path / "m.weights.h5")
    model = cornu.Sequential([cornu.Input((3,)), layers.Dense(3)])
    with pytest.warns(UserWarning, match="layers/dense_1"):
        model.load_weights(tmp_path / "m.weights.h5")


def test_a_layer_that_fails_to_load_undoes_the_others(engine, tmp_path):
    class Picky(layers.Dense):
        def load_own_variables(self, store):
            super().load_own_variables(store)
            raise RuntimeError("not these")

    saved, model = (cornu.Sequential([cornu.Input((3,)), layers.Dense(3), Picky(2)]) for _ in "ab")
    saved.save_weights(tmp_path / "m.weights.h5")
    before = model.get_weights()
    with pytest.raises(RuntimeError, match="not these"):
        model.load_weights(tmp_path / "m.weights.h5")
    assert_close(model.get_weights(), before, 0)


def replace_dataset(path, value):
    with h5py.File(path, "r+") as root:
        del root["layers/dense_2/vars/1"]
        root["layers/dense_2/vars/1"] = value


def link_to_a_copy(path):
    copy = path.with_name("copy.h5")
    copy.write_bytes(path.read_bytes())
    replace_dataset(path, h5py.ExternalLink(copy, "layers/dense_2/vars/1"))


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 255
    path.write_bytes(content)


DAMAGE = {
    "empty": (None, lambda p: p.write_bytes(b"")),
    "text": (None, lambda p: p.write_text("hello")),
    "truncated": (None, lambda p: p.write_bytes(p.read_bytes()[:-700])),
    "other HDF5": (None, lambda p: h5py.File(p, "w").close()),
    "other zip": (None, lambda p: zipfile.ZipFile(p, "w").close()),
    "flipped byte": (".keras", flip_a_byte),
    "no weights": (".keras", lambda p: rewrite(p, "model.weights.h5", lambda _: None)),
    "cut weights": (".keras", lambda p: rewrite(p, "model.weights.h5", lambda b: b[:900])),
    "cut config": (".keras", lambda p: rewrite(p, "config.json", lambda b: b[:90])),
    "link": (".h5", link_to_a_copy),
    "text for numbers": (".h5", lambda p: replace_dataset(p, np.array([b"a", b"b", b"c"]))),
}


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        (name, damage)
        for damage, (suffix, _) in DAMAGE.items()
        for name in ("m.keras", "m.weights.h5")
        if name.endswith(suffix or "")
    ],
)
def test_damaged_files_are_named_and_change_nothing(tmp_path, name, damage):
    path, model = tmp_path / name, small()
    save(small(), path)
    DAMAGE[damage][1](path)
    before = model.get_weights()
    for load in (load_model, model.load_weights):
        with pytest.raises(ValueError, match=name):
            load(path)
    assert_close(model.get_weights(), before, 0)


@pytest.mark.parametrize(
    "config", ["[]", '{"class_name": "Adam", "module": "keras.optimizers", "config": {}}']
)
def test_a_config_of_something_else(tmp_path, config):
    small().save(tmp_path / "m.keras")
    rewrite(tmp_path / "m.keras", "config.json", lambda _: config)
    with pytest.raises(ValueError, match=r"m\.keras does not describe a model"):
        load_model(tmp_path / "m.keras")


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
