"""The command, and standing in for Keras."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy

import cornu
from cornu import layers
from cornu.cli import main
from tests.helpers import assert_close, floats

SCRIPT = """
import os, sys
os.environ["KERAS_BACKEND"] = "numpy"
import keras, keras.ops.numpy, beside
from keras import *
from keras.layers import Dense
from keras.optimizers.schedules import CosineDecay
from keras.applications.resnet50 import ResNet50
from keras.src.backend import get_keras_mask
import cornu
assert Dense is cornu.layers.Dense is layers.Dense and sys.modules["keras.layers"] is cornu.layers
assert cornu.layers.__name__ == cornu.layers.__spec__.name == "cornu.layers"
assert keras.version() == keras.__version__ == "3.16.0"
cornu.install_as_keras()
for name in ("keras.nothing", "keras.src.nothing", "keras.layers.Dense"):
    try:
        __import__(name)
    except ModuleNotFoundError as error:
        assert name in str(error)
    else:
        raise SystemExit(name)
print(__name__, sys.argv[1:], keras.backend.backend())
sys.exit(3)
"""


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CORNU_BACKEND", "numpy")


def python(*arguments):
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_BACKEND")}
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, env=environment
    )


def saved(name, *more):
    model = cornu.Sequential(
        [cornu.Input((3,)), layers.Dense(4, name="first"), *more, layers.Dense(2)], name="tiny"
    )
    model.compile("adam", "mse")
    model.fit(floats(4, 3), floats(4, 2), verbose=0)
    model.save(name)
    return model


@pytest.mark.parametrize(("options", "backend"), [([], "numpy"), (["--backend", "jax"], "jax")])
def test_run(tmp_path, options, backend):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/script.py").write_text(SCRIPT)
    (tmp_path / "code/beside.py").touch()
    done = python("-m", "cornu", "run", *options, "code/script.py", "--backend", "-h")
    assert (done.returncode, done.stdout) == (3, f"__main__ ['--backend', '-h'] {backend}\n"), (
        done.stderr
    )


def test_a_scripts_error_has_its_own_traceback(tmp_path):
    (tmp_path / "script.py").write_text("1 / 0")
    done = python("-m", "cornu", "run", "script.py")
    assert (
        done.returncode == 1 and done.stderr.count("File ") == 1 and "ZeroDivision" in done.stderr
    )


@pytest.mark.slow
def test_tensorflows_keras_is_cornu_too(tmp_path):
    (tmp_path / "script.py").write_text(
        "import tensorflow as tf, cornu\n"
        "from tensorflow import keras\n"
        "from tensorflow.keras.layers import Dense\n"
        "assert tf.keras.Model is keras.Model is cornu.Model and Dense is cornu.layers.Dense\n"
        "assert isinstance(Dense(2)(tf.ones((1, 2))), tf.Tensor)"
    )
    done = python("-m", "cornu", "--backend", "tensorflow", "run", "script.py")
    assert done.returncode == 0, done.stderr


def test_it_does_not_stand_in_beside_the_real_keras(keras):
    with pytest.raises(RuntimeError, match="imported already"):
        cornu.install_as_keras()


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_inspect(name, capsys):
    saved(name)
    assert main(["inspect", name]) == 0
    text = " ".join(capsys.readouterr().out.split())
    for part in (
        '"tiny" (Sequential)',
        "first (Dense) [None, 3] 16",
        "Params: 26 (104 B)",
        "Optimizer params: 54",
        "Keras version: 3.16.0",
    ):
        assert part in text


def test_inspect_runs_nothing_and_keeps_text_harmless(capsys):
    saved("plain.keras", layers.Lambda(lambda x: x + 1))
    with zipfile.ZipFile("plain.keras") as old, zipfile.ZipFile("odd.keras", "w") as new:
        config = json.loads(old.read("config.json"))
        config["config"]["layers"][-1] |= {
            "module": "os",
            "class_name": "system",
            "registered_name": "[red]\x1b[2J",
        }
        for name in old.namelist():
            new.writestr(name, json.dumps(config) if name == "config.json" else old.read(name))
    assert main(["inspect", "odd.keras"]) == 0
    assert r"Needs: a lambda's bytecode, [red]\x1b[2J" in capsys.readouterr().out


def test_convert(capsys):
    model, x = saved("model.h5"), floats(2, 3)
    for target in ("a.keras", "a.onnx", "a.safetensors"):
        assert main(["convert", "model.h5", target]) == 0
    session = onnxruntime.InferenceSession("a.onnx")
    found = [
        cornu.saving.load_model("a.keras")(x),
        *session.run(None, {session.get_inputs()[0].name: x}),
    ]
    assert_close(found, [model(x)] * 2)
    assert_close(
        safetensors.numpy.load_file("a.safetensors")["layers/dense/vars/0"], model.get_weights()[0]
    )
    assert main(["inspect", "a.safetensors"]) == 0 and "Params: 26" in capsys.readouterr().out
    assert main(["convert", "model.h5", "a.keras"]) == 1 and "--force" in capsys.readouterr().err
    assert main(["convert", "model.h5", "a.keras", "--force"]) == 0


def test_convert_with_code_of_the_users(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("import keras\nclass Mine(keras.layers.Identity): pass")
    saved("model.keras", type("Mine", (layers.Identity,), {})(), layers.Lambda(lambda x: x + 1))
    assert main(["convert", "model.keras", "a.onnx"]) == 1 and "--import" in capsys.readouterr().err
    command = (
        "-m",
        "cornu",
        "convert",
        "model.keras",
        "a.onnx",
        "--import",
        "mine.py",
        "--backend",
        "numpy",
    )
    assert "--trust" in python(*command).stderr
    assert python(*command, "--trust").returncode == 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "required"),
        ("fly", "invalid choice"),
        ("run gone.py", "no script gone.py"),
        ("inspect gone.keras", "gone.keras"),
        ("inspect junk.keras", "junk.keras"),
        ("convert junk.keras out.txt", "must end in"),
        ("convert junk.keras out.keras", "junk.keras"),
        ("--backend torhc demo", "torch"),
        ("demo --backend openvino", "cannot train"),
        ("demo --output a.txt", "must end in"),
    ],
)
def test_errors_are_one_line(line, words, tmp_path, capsys):
    (tmp_path / "junk.keras").write_bytes(b"junk" * 9)
    try:
        status = main(line.split())
    except SystemExit as stop:
        status = stop.code
    said = capsys.readouterr().err
    assert status and said.count("\n") == 1 and words in said


def test_doctor(capsys, monkeypatch):
    for name in ("jax", "torch", "tensorflow", "openvino"):
        monkeypatch.setitem(sys.modules, name, None)
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    assert f"{np.__version__} on cpu:0" in text and 'missing: pip install "cornu[jax]"' in text
    assert main(["doctor", "--backend", "jax"]) == 1


def test_doctor_survives_a_broken_engine(tmp_path, capsys):
    (tmp_path / "jax.py").write_text("raise OSError('a library is missing')")
    assert main(["doctor", "--backend", "jax"]) == 1
    assert "broken: OSError: a library is missing" in capsys.readouterr().out
