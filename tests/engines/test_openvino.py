"""OpenVINO as a backend. The contracts compile every op and layer with it."""

import os
import sys

import numpy as np
import pytest

import cornu
from cornu import layers, ops
from cornu.common.errors import BackendError
from cornu.engines.openvino import runtime
from tests.export.runtimes import two_ways
from tests.helpers import (
    assert_close,
    floats,
    integers,
)
from tests.processes import run_python

pytestmark = pytest.mark.filterwarnings("error:.*runs uncompiled")


@pytest.fixture
def compilations(monkeypatch):
    """Switch to OpenVINO, and list the options of each compilation."""
    cornu.set_backend("openvino")
    core, seen = type(runtime.core()), []
    real = core.compile_model
    monkeypatch.setattr(core, "compile_model", lambda *args: seen.append(args[3]) or real(*args))
    return seen


def test_one_compilation_serves_all_sizes_until_a_weight_changes(compilations):
    model, cases = two_ways()
    for arrays in cases:
        assert_close(model.predict(arrays, batch_size=3, verbose=0), model(arrays))
    assert [options["INFERENCE_PRECISION_HINT"] for options in compilations] == ["f32"]
    (bias := model.get_layer("scores").bias).assign([3.0, 0.0])
    assert_close(model.predict(cases[1], verbose=0), model(cases[1]))
    assert len(compilations) == 2
    with pytest.raises(ValueError, match="read-only"):
        bias.value[0] = 1


def test_training_elsewhere_and_judging_here(training_engine):
    model = cornu.Sequential(
        [
            cornu.Input((3,)),
            layers.Dense(4, "relu", activity_regularizer="l2"),
            layers.Dense(1, "sigmoid"),
        ]
    )
    model.compile("adam", "binary_crossentropy", metrics=["accuracy", cornu.metrics.AUC()])
    x, y = floats(21, 3), integers(21, 1, high=2)
    for _ in "ab":
        model.fit(x, y, verbose=0)
        expected = model.evaluate(x, y, batch_size=8, verbose=0)
        with cornu.use_backend("openvino"):
            assert_close(model.evaluate(x, y, batch_size=8, verbose=0), expected)


def test_it_does_not_train(compilations):
    model = cornu.Sequential([cornu.Input((3,)), layers.Dense(1)])
    model.compile("sgd", "mse")
    for train in (model.fit, model.train_on_batch, lambda x, y: ops.grad(ops.sum)(x)):
        with pytest.raises(
            BackendError, match=r"for inference.*'jax'.*'torch'.*'tensorflow'.*'numpy'"
        ):
            train(floats(4, 3), floats(4, 1))


def test_half_precision_only_when_asked(compilations):
    model = cornu.Sequential([cornu.Input((3,)), layers.Dense(2, dtype="mixed_bfloat16")])
    assert_close(model.predict(floats(4, 3), verbose=0), model(floats(4, 3)), 0.05)
    assert compilations[0]["INFERENCE_PRECISION_HINT"] == "bf16"


def test_what_it_lacks_runs_on_numpy_and_is_named(compilations):
    model = cornu.Sequential([cornu.Input((2, 2)), layers.Lambda(ops.inv, name="odd")])
    with pytest.warns(UserWarning, match="`inv` in layer 'odd'"):
        assert_close(model.predict(x := floats(3, 2, 2), verbose=0), np.linalg.inv(x))


def test_it_reports_nothing(tmp_path):
    """The stand-in notes any use. Importing OpenVINO without cornu shows that it would be used."""
    (package := tmp_path / "openvino_telemetry").mkdir()
    (package / "backend.py").write_text("backend_ga4 = None")
    (package / "__init__.py").write_text(
        "from unittest import mock\nTelemetry = mock.MagicMock()\nimport atexit\n"
        "atexit.register(lambda: print('calls', len(Telemetry.mock_calls)))"
    )
    code = f"""
        import numpy, cornu
        model = cornu.Sequential([cornu.Input((3,)), cornu.layers.Dense(2)])
        model.predict(numpy.ones((2, 3)), verbose=0)
        model.export({str(tmp_path / "m.xml")!r}, "openvino")
        import openvino_telemetry, openvino
        assert callable(openvino.convert_model)
    """
    path = os.pathsep.join([str(tmp_path), *sys.path])
    assert run_python(code, CORNU_BACKEND="openvino", PYTHONPATH=path) == "calls 0"
    assert run_python("import openvino", PYTHONPATH=path) not in ("", "calls 0")
