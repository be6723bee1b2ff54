"""What importing cornu does, and how the first backend is chosen."""

import json

import pytest

import cornu
from tests import processes
from tests.processes import run_python

ENGINES = (*processes.ENGINES, "openvino")
HEAVY = (*ENGINES, "onnx", "scipy", "pandas", "sklearn", "ml_dtypes", "keras", "PIL", "soundfile")


def test_importing_loads_nothing_heavy():
    code = f"""
        import cornu
        cornu.layers.Dense(2), cornu.Model, cornu.config.backend()
        print([name for name in {(*HEAVY, "h5py", "rich")} if name in sys.modules])
    """
    assert run_python(code) == "[]"


def test_preprocessing_layers_are_listed_before_they_are_loaded():
    code = """
        from cornu import layers
        print(set(layers.__all__) <= set(dir(layers)))
        print([name for name in ("cornu.data.workers", "multiprocessing") if name in sys.modules])
        from cornu.layers import *
        print(Rescaling is layers.Rescaling, "cornu.data.workers" in sys.modules)
    """
    assert run_python(code).splitlines() == ["True", "[]", "True True"]


@pytest.mark.parametrize("hidden", [ENGINES, ()], ids=["none installed", "all installed"])
def test_numpy_builds_runs_and_saves_models_without_another_engine(hidden, tmp_path):
    code = f"""
        import numpy as np, cornu
        from cornu import layers
        x = cornu.Input((None, 4))
        y = layers.LSTM(3)(layers.MultiHeadAttention(2, 2)(x, x) + x)
        cornu.Model(x, y).save({str(tmp_path / "m.keras")!r})
        model = cornu.saving.load_model({str(tmp_path / "m.keras")!r})
        print(y.shape, model.predict(np.ones((2, 5, 4)), verbose=0).shape, cornu.config.backend())
        print([name for name in {HEAVY} if sys.modules.get(name)])
    """
    chosen = {} if hidden else {"CORNU_BACKEND": "numpy"}
    assert run_python(code, hidden, **chosen).splitlines() == ["(None, 3) (2, 3) numpy", "[]"]


def test_a_missing_engine_gives_the_install_command_and_changes_nothing():
    code = """
        import cornu
        try:
            cornu.set_backend("torch")
        except ImportError as error:
            print(error, cornu.config.backend())
    """
    assert "`pip install torch`, or choose one that is: numpy. numpy" in run_python(code, ENGINES)


@pytest.mark.parametrize(
    ("environment", "stored", "hidden", "expected"),
    [
        ({"CORNU_BACKEND": "numpy", "KERAS_BACKEND": "torch"}, "tensorflow", (), "numpy"),
        ({"KERAS_BACKEND": "torch"}, "tensorflow", (), "torch"),
        ({}, "tensorflow", (), "tensorflow"),
        ({}, "tensorflow", ("tensorflow",), "jax"),
        ({}, None, ("jax",), "torch"),
    ],
)
def test_the_first_backend(environment, stored, hidden, expected, tmp_path):
    (tmp_path / "keras.json").write_text(json.dumps({"backend": stored}), encoding="utf-8-sig")
    code = "import cornu; print(cornu.config.backend())"
    assert run_python(code, hidden, KERAS_HOME=str(tmp_path), **environment) == expected


def test_a_plug_in_engine_is_found_through_its_entry_point(tmp_path):
    (tmp_path / "toy.py").write_text(
        "from cornu.engines.numpy import NumpyEngine\nclass Toy(NumpyEngine):\n    name = 'toy'\n"
    )
    (info := tmp_path / "toy-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[cornu.engines]\ntoy = toy:Toy\n")
    code = (
        "import cornu; cornu.set_backend('toy'); print(cornu.config.backend(), cornu.ops.add(1, 2))"
    )
    assert run_python(code, PYTHONPATH=str(tmp_path)) == "toy 3"


def test_every_public_name_exists():
    assert all(getattr(cornu, name) is not None for name in cornu.__all__)
    assert cornu.utils.tree is cornu.tree
