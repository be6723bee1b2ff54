"""ONNX beyond the contracts, which export every layer and op."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cornu
from cornu import layers, ops
from tests.export.runtimes import Calling, exported, kinds_in, run_onnx, session, two_ways
from tests.helpers import (
    ENGINES,
    assert_close,
    floats,
    integers,
)
from tests.processes import run_python


def test_every_backend_gives_the_same_graph(tmp_path):
    (model, cases), files = two_ways(), set()
    for engine in ENGINES:
        cornu.set_backend(engine)
        model.layers[-1](floats(1, 3))
        files.add(exported(model, tmp_path).read_bytes())
    assert len(files) == 1
    for arrays in cases:
        assert_close(run_onnx(tmp_path / "m.onnx", arrays), model(arrays), 1e-4)


def test_names_sizes_and_operators(tmp_path):
    loaded = session(path := exported(two_ways()[0], tmp_path))
    assert [(x.name, x.shape) for x in (*loaded.get_inputs(), *loaded.get_outputs())] == [
        ("tokens", ["batch", "tokens_1"]),
        ("image", ["batch", "image_1", "image_2", 2]),
        ("steps", ["batch", "tokens_1", 6]),
        ("scores", ["batch", 2]),
    ]
    own = "Conv LSTM LayerNormalization BatchNormalization MaxPool Gemm Softmax Relu"
    assert set(own.split()) <= set(kinds_in(path)) and not {"Loop", "Einsum"} & set(kinds_in(path))


def test_a_convnet_changes_its_layout_twice(tmp_path):
    def block():
        return (
            layers.Conv2D(2, 3, padding="same"),
            layers.BatchNormalization(),
            layers.PReLU(shared_axes=[1, 2]),
        )

    model = cornu.Sequential([cornu.Input((4, 4, 2)), *block(), *block(), layers.MaxPooling2D()])
    assert kinds_in(exported(model, tmp_path)).count("Transpose") == 2


def test_it_needs_only_onnx(tmp_path):
    code = f"""
        import cornu
        model = cornu.Sequential([cornu.Input((3,)), cornu.layers.Dense(2)])
        model.export({str(tmp_path / "m.onnx")!r}, "onnx")
    """
    run_python(code, ("jax", "torch", "tensorflow", "openvino", "onnxruntime", "onnxscript"))
    assert kinds_in(tmp_path / "m.onnx") == ["Gemm", "Identity"]


@pytest.mark.parametrize("opset", [13, 17, 18, 23])
def test_opset_version(tmp_path, opset):
    model, (_, arrays) = two_ways()
    path = exported(model, tmp_path, opset_version=opset)
    assert onnx.load(path).opset_import[0].version == opset
    assert_close(run_onnx(path, arrays), model(arrays), 1e-4)


def test_opsets_that_will_not_do(tmp_path):
    model, specs = Calling(ops.bitwise_and), [[integers(2)] * 2]
    with pytest.raises(ValueError, match=r"`bitwise_and`.*opset_version=18"):
        exported(model, tmp_path, opset_version=17, input_signature=specs)
    with pytest.raises(ValueError, match="from 13"):
        exported(model, tmp_path, opset_version=9, input_signature=specs)


def tensor_spec():
    import tensorflow as tf

    return tf.TensorSpec((2, None, 3), name="x")


@pytest.mark.parametrize(
    ("given", "name", "shape"),
    [
        (lambda: None, "input", ["batch", 5, 3]),
        (lambda: [layers.InputSpec("float32", (2, None, 3), name="x")], "x", [2, "x_1", 3]),
        (lambda: cornu.KerasTensor((None, None, 3)), "input", ["batch", "input_1", 3]),
        (lambda: [tensor_spec()], "x", [2, "x_1", 3]),
        (lambda: [np.ones((7, 5, 3))], "input", ["batch", 5, 3]),
    ],
    ids=["first call", "InputSpec", "KerasTensor", "TensorSpec", "example"],
)
def test_input_signature(tmp_path, given, name, shape):
    class Net(cornu.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(2)

        def call(self, x):
            return {"all": self.dense(x), "rest": x[:, 1:] / ops.shape(x)[1]}

    with pytest.raises(ValueError, match="Call it"):
        exported(model := Net(), tmp_path, input_signature=given())
    expected = model(x := floats(2, 5, 3))
    loaded = session(exported(model, tmp_path, input_signature=given()))
    assert [(x.name, x.shape) for x in loaded.get_inputs()] == [(name, shape)]
    assert_close(loaded.run(["all", "rest"], {name: x}), expected)


def test_a_subclass_that_was_built_and_never_called(tmp_path):
    class Net(cornu.Model):
        def call(self, x):
            return x * 2

    (model := Net()).build((4, 3))
    assert_close(run_onnx(exported(model, tmp_path), [floats(2, 3)]), floats(2, 3) * 2)


def controlled(x):
    doubled = ops.cond(ops.sum(x) > 0, lambda: x * 2, lambda: -x)
    total, running = ops.scan(
        lambda c, row: (c + row * x[0], c), ops.zeros_like(x[0]), doubled, reverse=True
    )
    (grown,) = ops.while_loop(lambda y: ops.max(ops.abs(y)) < 50, lambda y: (y * 3,), (x,))
    return total, running, grown, x[-ops.shape(x)[0] // 2 :], x[x > 0]


@given(st.integers(1, 5), st.integers(0, 9))
def test_control_flow_and_sizes_that_follow_values(tmp_path_factory, count, seed):
    path = tmp_path_factory.getbasetemp() / "m.onnx"
    if not path.exists():
        exported(Calling(controlled), path.parent, input_signature=[[floats(2, 3)]])
    assert_close(run_onnx(path, [x := floats(count, 3, seed=seed)]), controlled(x))


def test_weights_beyond_the_limit_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("cornu.onnx.serialize.MOST_BYTES", 1000)
    model, x = (
        cornu.Sequential([cornu.Input((30,)), layers.Dense(30), layers.Dense(20)]),
        floats(2, 30),
    )
    for _ in "ab":
        assert_close(run_onnx(exported(model, tmp_path), [x]), model(x))
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".data", ".onnx"]
    with cornu.use_backend("openvino"):
        assert_close(model.predict(x, verbose=0), model(x))


@pytest.mark.slow
def test_more_than_two_gigabytes(tmp_path):
    model = cornu.Sequential(
        [cornu.Input((2,), dtype="int32"), layers.Embedding(2**20, 550, "ones")]
    )
    model.export(tmp_path / "m.onnx", "onnx")
    assert next(tmp_path.glob("*.data")).stat().st_size > 2**31
    assert_close(
        run_onnx(tmp_path / "m.onnx", [np.array([[0, 2**20 - 1]], "int32")]), np.ones((1, 2, 550))
    )


def test_random_numbers_are_the_runtimes_and_state_is_not_kept(tmp_path):
    x = cornu.Input((50, 2), 4)
    model = cornu.Model(x, [layers.Dropout(0.5)(x, training=True), layers.GRU(2, stateful=True)(x)])
    with pytest.warns(UserWarning, match="rnn_state.*each call starts"):
        path = exported(model, tmp_path)
    dropped, _ = run_onnx(path, [np.ones((4, 50, 2), "float32")])
    assert set(dropped.flat) == {0, 2} and 0.7 < dropped.mean() < 1.3
