"""Each format from each backend, loaded by its own runtime in a process without cornu."""

import pickle

import numpy as np
import pytest

import cornu
from cornu import layers, ops
from cornu.common.errors import BackendError
from tests.export.runtimes import two_ways
from tests.helpers import (
    ENGINES,
    assert_close,
    floats,
)
from tests.processes import run_python

NAMES = {
    "tf_saved_model": "m",
    "xla_saved_model": "m",
    "onnx": "m.onnx",
    "openvino": "m.xml",
    "litert": "m.tflite",
    "torch": "m.pt2",
}
# Each defines `run(tokens, image)` from `path`.
LOADERS = {
    "tf_saved_model": """
        import tensorflow as tf
        loaded = tf.saved_model.load(path)
        assert len(loaded.trainable_variables) == 25 and "serving_default" in loaded.signatures
        run = lambda *xs: loaded.serve(list(xs))
    """,
    "onnx": """
        import onnxruntime
        run = lambda a, b: onnxruntime.InferenceSession(path).run(None, {"tokens": a, "image": b})
    """,
    "openvino": """
        import openvino
        loaded = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        run = lambda a, b: map(loaded({"tokens": a, "image": b}).__getitem__, ("steps", "scores"))
    """,
    "litert": """
        from ai_edge_litert.interpreter import Interpreter
        loaded = Interpreter(path).get_signature_runner()
        run = lambda a, b: map(loaded(tokens=a, image=b).get, ("steps", "scores"))
    """,
    "torch": """
        import torch
        loaded = torch.export.load(path).module()
        run = lambda *xs: [y.detach() for y in loaded(list(map(torch.from_numpy, xs)))]
    """,
}
LOADERS["xla_saved_model"] = LOADERS["tf_saved_model"]
# By default, only the formats whose runtime starts quickly, each from a backend not its own.
QUICK = {"onnx": "tensorflow", "litert": "openvino", "openvino": "jax"}


@pytest.mark.parametrize(
    ("format", "engine"),
    [
        pytest.param(f, e, marks=() if QUICK.get(f) == e else pytest.mark.slow)
        for f in NAMES
        for e in ENGINES
    ],
    indirect=["engine"],
)
def test_a_runtime_without_cornu(tmp_path, format, engine):
    model, cases = two_ways()
    homes = [variable._storage[0] for variable in model.weights]
    model.export(tmp_path / NAMES[format], format)
    assert [variable._storage[0] for variable in model.weights] == homes
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    code = f"""
        import numpy, pathlib, pickle
        path, file = {str(tmp_path / NAMES[format])!r}, pathlib.Path({str(tmp_path / "cases")!r})
        {LOADERS[format]}
        cases = pickle.loads(file.read_bytes())
        file.write_bytes(pickle.dumps([list(map(numpy.array, run(*case))) for case in cases]))
    """
    run_python(code, ("cornu", "openvino_telemetry"))
    assert_close(pickle.loads((tmp_path / "cases").read_bytes()), list(map(model, cases)), 1e-4)


class Spectrum(layers.Layer):
    def call(self, x):
        return ops.real(ops.eig(x)[0])


class Host(layers.Layer):
    def call(self, x):
        return np.sin(x)

    def compute_output_shape(self, shape):
        return shape


@pytest.mark.parametrize("format", NAMES)
@pytest.mark.parametrize("kind", [Spectrum, Host])
def test_what_a_format_cannot_express(tmp_path, format, kind):
    model = cornu.Sequential([cornu.Input((3, 3)), layers.Dense(3), kind(name="odd")])
    if kind is Spectrum and format in ("tf_saved_model", "torch"):
        model.export(tmp_path / NAMES[format], format)
        assert (tmp_path / NAMES[format]).exists()
        return
    with pytest.raises(
        ValueError, match="`eig` in layer 'odd'" if kind is Spectrum else "layer 'odd'"
    ):
        model.export(tmp_path / NAMES[format], format)
    assert not list(tmp_path.iterdir())


def test_refusals(tmp_path, capsys):
    model = cornu.Sequential([cornu.Input((3,)), layers.Dense(2)])
    with pytest.raises(ValueError, match="one of"):
        model.export(tmp_path / "m", "tflite")
    with pytest.raises(ValueError, match=r"\.xml"):
        model.export(tmp_path / "m", "openvino")
    with pytest.raises(TypeError, match="opset_version"):
        model.export(tmp_path / "m", opset_version=18)
    with pytest.raises(TypeError, match="optimisations"):
        model.export(tmp_path / "m", "litert", optimisations=[])
    model.export(tmp_path / "m.onnx", "onnx", verbose=True)
    assert "float32[None, 3]" in capsys.readouterr().out
    with pytest.raises(FileExistsError, match=r"m\.onnx"):
        model.export(tmp_path)


def test_options_reach_the_converters(tmp_path):
    import tensorflow as tf
    import torch

    model = cornu.Sequential([cornu.Input((64,)), layers.Dense(64)])
    model.export(tmp_path / "a", "litert")
    model.export(tmp_path / "b", "litert", optimizations=[tf.lite.Optimize.DEFAULT])
    assert (tmp_path / "b").stat().st_size < (tmp_path / "a").stat().st_size / 2
    model.export(tmp_path / "m.pt2", "torch", dynamic_shapes=({0: torch.export.Dim("n", max=9)},))
    assert [r.upper for r in torch.export.load(tmp_path / "m.pt2").range_constraints.values()] == [
        9
    ]


def test_an_archive_with_several_endpoints(engine, tmp_path):
    import tensorflow as tf

    model, x = (
        cornu.Sequential([cornu.Input((9,)), layers.Dense(9), layers.Dropout(0.5)]),
        floats(4, 9),
    )
    extra, spec = cornu.Variable(3.0), [layers.InputSpec("float32", (None, 9))]
    archive = cornu.export.ExportArchive()
    archive.track_and_add_endpoint("infer", model, spec)
    archive.add_endpoint("train", lambda x: model(x, training=True), spec)
    archive.add_endpoint("same", lambda x: model(x, training=True), spec, is_static=True)
    archive.add_endpoint("scaled", lambda x, y: {"sum": ops.add(x, y) * extra}, spec * 2)
    (own := tf.function(lambda x: x + 1))(x)
    archive.add_endpoint("own", own)
    archive.add_variable_collection("mine", [extra])
    with pytest.raises(ValueError, match="taken"):
        archive.add_endpoint("train", model, spec)
    extra.assign(2.0)
    archive.write_out(tmp_path / "m", verbose=False)
    loaded = tf.saved_model.load(tmp_path / "m")
    assert_close(
        [loaded.infer(x), loaded.scaled(x, x), loaded.own(x), loaded.mine],
        [model(x), x * 4, x + 1, 2.0],
    )
    assert_close(loaded.signatures["serving_default"](tf.constant(x)), model(x))
    assert np.array_equal(loaded.same(x), loaded.same(x)) and not np.array_equal(
        loaded.train(x), loaded.train(x)
    )
    assert [
        len(loaded.variables),
        len(loaded.trainable_variables),
        len(loaded.non_trainable_variables),
    ] == [3, 2, 1]


@pytest.mark.native_jax
def test_an_engines_own_code_goes_through_its_exporter(tmp_path):
    import jax.numpy as jnp
    import tensorflow as tf
    import torch

    if tf.__version__.startswith("2.19."):
        pytest.skip("TensorFlow 2.19 cannot read what JAX serialises")
    x = floats(5, 2, 3)
    cornu.set_backend("jax")
    own = layers.JaxLayer(
        lambda params, inputs: jnp.sin(inputs) * params,
        params=2.0,
        native_serialization_platforms=("cpu", "cuda"),
    )
    model = cornu.Sequential([cornu.Input((2, 3)), layers.Dense(3), own, layers.Flatten()])
    model.export(tmp_path / "m")
    assert_close((loaded := tf.saved_model.load(tmp_path / "m")).serve(x), model(x))
    assert b"CUDA" in (tmp_path / "m" / "saved_model.pb").read_bytes() and loaded.variables
    with pytest.raises(ValueError, match=f"layer '{own.name}'"):
        model.export(tmp_path / "m.onnx", "onnx")
    cornu.set_backend("torch")
    model = cornu.Sequential(
        [cornu.Input((2, 3)), layers.TorchModuleWrapper(torch.nn.Linear(3, 2))]
    )
    model.export(tmp_path / "m.pt2", "torch")
    assert_close(torch.export.load(tmp_path / "m.pt2").module()(torch.from_numpy(x)), model(x))


def test_a_saved_model_as_a_layer(tmp_path):
    model, x = (
        cornu.Sequential([cornu.Input((3,)), layers.Dense(3), layers.Dropout(0.5)]),
        floats(8, 3),
    )
    archive, spec = cornu.export.ExportArchive(), [layers.InputSpec("float32", (None, 3))]
    archive.track_and_add_endpoint("serve", model, spec)
    archive.add_endpoint("noisy", lambda x: model(x, training=True), spec)
    archive.write_out(tmp_path / "m", verbose=False)
    cornu.set_backend("tensorflow")
    layer = layers.TFSMLayer(tmp_path / "m", call_training_endpoint="noisy")
    assert_close([layer(x), layers.TFSMLayer(tmp_path / "m", "serving_default")(x)], [model(x)] * 2)
    assert (np.array(layer(x, training=True)) == 0).any()
    outer = cornu.Sequential([cornu.Input((3,)), layers.TFSMLayer(tmp_path / "m")])
    outer.compile(cornu.optimizers.SGD(0.1), "mse")
    first, *_, last = outer.fit(x, x, epochs=5, verbose=0).history["loss"]
    assert last < first * 0.8
    outer.save(tmp_path / "m.keras")
    with pytest.raises(ValueError, match="safe_mode=False"):
        cornu.saving.load_model(tmp_path / "m.keras")
    assert_close(cornu.saving.load_model(tmp_path / "m.keras", safe_mode=False)(x), outer(x))
    with pytest.raises(ValueError, match="Unknown endpoint"):
        layers.TFSMLayer(tmp_path / "m", "server")
    cornu.set_backend("numpy")
    with pytest.raises(BackendError, match="tensorflow"):
        layer(x)
