"""In safe mode, a file reaches nothing outside itself, and asks for nothing out of proportion."""

import importlib
import io
import json
import sys
import threading
import zipfile

import h5py
import numpy as np
import pytest

from cornu.saving import load_model
from tests.processes import run_python
from tests.saving.files import (
    WHOLE,
    edit_config,
    rewrite,
    save,
    small,
    snapshot,
)

EVENTS = (
    "import",
    "open",
    "socket.",
    "subprocess.",
    "os.system",
    "pickle.",
    "marshal.loads",
    "exec",
)
_seen = []
_is_watching = threading.Event()
sys.addaudithook(
    lambda event, args: (
        _is_watching.is_set() and event.startswith(EVENTS) and _seen.append((event, args[0]))
    )
)


def assert_refused(load, path, message):
    """Nothing is opened but the file, and nothing imported or run."""
    before = snapshot(path.parent.parent) if path.parent.name == "inner" else None
    _seen.clear()
    _is_watching.set()
    try:
        with pytest.raises(ValueError, match=message):
            load(path)
    finally:
        _is_watching.clear()
    assert [x for x in _seen if not (x[0] == "open" and str(x[1]).startswith(str(path)))] == []
    assert before is None or snapshot(path.parent.parent) == before


@pytest.fixture
def path(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "secret.txt").write_text("secret")
    load_model(path := save(small(), tmp_path / "inner" / "m.keras"))
    # cornu's and h5py's own lazy imports
    for name in ("cornu.interop", "cornu.layers.preprocessing.feature_space", "encodings.ascii"):
        importlib.import_module(name)
    return path


def named(module, name, /, **config):
    return {"module": module, "class_name": name, "config": config, "registered_name": name}


def function(module, name):
    return {"module": module, "class_name": "function", "config": name}


def lambda_layer(fn):
    return named("keras.layers", "Lambda", function=fn)


STRANGERS = {
    "module": named("this", "Dense"),
    "class": named("subprocess", "Popen", args="true"),
    "function": lambda_layer(function("os", "getcwd")),
    "builtin": lambda_layer(function("builtins", "eval")),
    "utility": lambda_layer(function("keras.utils", "get_file")),
    "switch": lambda_layer(function("keras.config", "enable_unsafe_deserialization")),
    "helper": lambda_layer(function("keras.activations", "deserialize")),
    "inner op": lambda_layer(function("keras.src.ops.numpy", "operation_class")),
    "attribute": named("keras.layers", "__class__"),
    "editor": named("keras.saving", "KerasFileEditor", filepath="../secret.txt"),
    "callback": named("keras.callbacks", "CSVLogger", filename="../log.csv"),
    "activation": named("keras.layers", "Activation", activation="os.getcwd"),
    "lambda": lambda_layer({"class_name": "__lambda__", "config": {"code": "AA=="}}),
    "pickle": named("keras.layers", "TorchModuleWrapper", module="gAJOLg=="),
    "saved model": named("keras.layers", "TFSMLayer", filepath="../secret.txt"),
    "vocabulary": named("keras.layers", "StringLookup", vocabulary="../secret.txt"),
}


@pytest.mark.parametrize("name", STRANGERS)
def test_a_config_names_only_what_is_allowed(path, monkeypatch, name):
    monkeypatch.chdir(path.parent)
    for engine in ("torch", "tensorflow"):  # as in a process that has not imported them
        monkeypatch.delitem(sys.modules, engine, raising=False)
    edit_config(path, lambda config: config["config"]["layers"].append(STRANGERS[name]))
    assert_refused(load_model, path, "Unknown|safe_mode=False")


def external_storage(root, key, outside):
    root.create_dataset(key, (3,), "float32", external=[(outside / "secret.txt", 0, 12)])


def virtual(root, key, outside):
    layout = h5py.VirtualLayout((3,), "float32")
    layout[:] = h5py.VirtualSource(str(outside / "other.h5"), "x", (3,))
    root.create_virtual_dataset(key, layout)


def plug_in(root, key, outside):
    root.create_dataset(key, (3,), "float32", compression=32001, allow_unknown_filter=True)


DATASETS = {
    "external link": (
        lambda root, key, out: root.update({key: h5py.ExternalLink(out / "other.h5", "x")}),
        "elsewhere",
    ),
    "soft link": (lambda root, key, _: root.update({key: h5py.SoftLink("/vars")}), "elsewhere"),
    "external storage": (external_storage, "elsewhere"),
    "virtual": (virtual, "elsewhere"),
    "plug-in": (plug_in, "plug-in"),
    "reference": (lambda root, key, _: root.update({key: root.ref}), "neither numbers nor text"),
    "text": (lambda root, key, _: root.update({key: np.array([b"a"] * 3)}), "do not fit"),
    "complex": (lambda root, key, _: root.update({key: np.ones(3, "complex64")}), "do not fit"),
    "unwritten": (
        lambda root, key, _: root.create_dataset(key, (10**6, 10**6), "float32"),
        "limit",
    ),
    "one huge chunk": (
        lambda root, key, _: root.create_dataset(
            key, (3,), "f4", maxshape=(None,), chunks=(2**29,)
        ),
        "limit",
    ),
    "deep": (lambda root, key, _: root.create_group("a/" * 600), "nested"),
}


@pytest.mark.parametrize("name", ["m.weights.h5", "folder", "m.keras", "m.h5"])
@pytest.mark.parametrize("kind", DATASETS)
def test_arrays_are_in_the_file_and_in_proportion(path, name, kind):
    def change(file):
        with h5py.File(file, "r+") as root:
            del root[key]
            DATASETS[kind][0](root, key, path.parent.parent)
        return file

    path = save(model := small(), path.with_name(name))
    key = (
        f"model_weights/{model.layers[3].name}/1/bias"
        if name == "m.h5"
        else "layers/dense_2/vars/1"
    )
    if name == "m.keras":
        rewrite(path, "model.weights.h5", lambda old: change(io.BytesIO(old)).getvalue())
    else:
        change(path / "model.weights.h5" if path.is_dir() else path)
    assert_refused(load_model if name in WHOLE else model.load_weights, path, DATASETS[kind][1])


@pytest.mark.parametrize("name", ["../x", "/x", "assets/../../x", "assets\\..\\..\\x", "C:x"])
def test_names_of_members_and_shards_stay_inside(path, name):
    rewrite(path, name, lambda _: b"x")
    assert_refused(load_model, path, "points out of the archive")
    path.write_text(json.dumps({"weight_map": {"/vars": name}}))
    assert_refused(small().load_weights, path, "no file beside it")


@pytest.mark.parametrize("name", ["config.json", "assets/x.txt"])
def test_a_link_out_of_a_folder(path, name):
    link = save(small(), path.with_name("folder")) / name
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(path.parent.parent / "secret.txt")
    assert_refused(load_model, path.with_name("folder"), "link to a file elsewhere")


def test_limits_on_configs(path, monkeypatch):
    def doubling(config):
        layer = named("keras.layers", "Dense", units=3)
        for _ in range(30):
            layer = named("keras", "Functional", layers=[layer | {"inbound_nodes": [{}, {}]}])
        config["config"]["layers"].append(layer)

    unrolled = [
        named("keras.layers", "RepeatVector", n=10**9),
        named("keras.layers", "GRU", units=1, unroll=True),
    ]
    content = path.read_bytes()
    damage = {
        "objects in": lambda: edit_config(path, doubling),
        "levels of nesting": lambda: rewrite(path, "config.json", lambda _: "[" * 200 + "]" * 200),
        "nested more deeply": lambda: rewrite(path, "config.json", lambda _: "[" * 10**5),
        "lists and dicts": lambda: rewrite(path, "config.json", lambda _: "[]" * (4 * 10**6 + 1)),
        "stored ones": lambda: rewrite(path, "x", lambda _: bytes(10**8), zipfile.ZIP_DEFLATED),
        "bytes of variables": lambda: edit_config(
            path, lambda c: c["config"]["layers"][1]["config"].update(units=10**10)
        ),
        "unrolled steps": lambda: edit_config(
            path, lambda c: c["config"]["layers"].extend(unrolled)
        ),
        "bytes of config.json": lambda: monkeypatch.setattr(
            "cornu.serialization.limits.CONFIG_BYTES", 999
        ),
    }
    for message, do in damage.items():
        path.write_bytes(content)
        do()
        assert_refused(load_model, path, message)
    assert load_model(path, safe_mode=False).built


@pytest.mark.parametrize("part", ["values", "sizes"])
def test_mutations_under_a_memory_cap(tmp_path, part):
    code = f"from tests.saving.mutations import run; run({part!r}, {str(tmp_path)!r}, 1)"
    assert int(run_python(code, CORNU_BACKEND="numpy")) > 30


@pytest.mark.slow
@pytest.mark.parametrize("part", ["values", "sizes"])
def test_many_more_mutations(tmp_path, part):
    code = f"from tests.saving.mutations import run; run({part!r}, {str(tmp_path)!r}, 12)"
    assert int(run_python(code, CORNU_BACKEND="numpy")) > 100
