"""Every layer through every format and dtype policy; quantised layers; and `verify`."""

import numpy as np
import onnx
import onnxruntime
import pytest

import cornu
from cornu import layers, quantizers
from tests.export.runtimes import kinds_in
from tests.export.test_formats import NAMES
from tests.helpers import floats, integers
from tests.layers.contract import all_rows
from tests.sampling import sampled

POLICIES = ["float32", "mixed_float16", "mixed_bfloat16", "float16", "bfloat16"]
# What a format refuses, with an error that names the layer.
LACKING = {
    "litert": ("AveragePooling3D", "Conv3D2", "ConvLSTM3D3", "MaxPooling3D"),
    "torch": ("CenterCrop0", "Pipeline0", "Resizing1"),  # with images of free sizes
}


@pytest.fixture(autouse=True)
def _on_numpy():
    cornu.set_backend("numpy")


@pytest.mark.filterwarnings("ignore:.*starts from their present values")
@pytest.mark.parametrize(
    ("row", "format", "policy"),
    [
        sampled(row, format, policy, name=f"{row.id}-{format}-{policy}", one_in=500)
        for row in all_rows()
        for format in NAMES
        for policy in POLICIES
    ],
)
def test_every_row_runs_in_every_formats_runtime(row, format, policy, tmp_path):
    model = row.model(cornu, row.ready(cornu, row.layer(cornu, dtype=policy)))
    if row.id.startswith(LACKING.get(format, ())):
        with pytest.raises(ValueError, match=r"cannot compute .*layer '"):
            model.export(tmp_path / NAMES[format], format)
        if format == "torch":
            fixed = [layers.InputSpec(shape=(None, *row.arrays[0].shape[1:]), dtype="float32")]
            model.export(tmp_path / NAMES[format], format, input_signature=fixed, verify=row.arrays)
    else:
        model.export(tmp_path / NAMES[format], format, verify=row.arrays)


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


QUANTISED = {
    "int8": {"mode": "int8"},
    "int8 with inputs": {"config": quantizers.Int8QuantizationConfig()},
    "int4": {"mode": "int4"},
    "int4 by column": {"config": quantizers.Int4QuantizationConfig(block_size=None)},
    "ternary": {"mode": "ternary"},
}


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        sampled(mode, format, name=f"{mode}-{format}", one_in=1 if format == "onnx" else 4)
        for mode in QUANTISED
        for format in ("onnx", "openvino", "litert")
    ],
)
def test_quantised_weights_stay_codes(mode, format, tmp_path):
    stack = [layers.Embedding(1024, 256), layers.Dense(512), layers.Dense(256)]
    stack.append(layers.EinsumDense("btf,hfd->bthd", (None, 4, 512)))
    stack = stack[1:3] if mode == "ternary" else stack
    x = floats(3, 2, 256) if mode == "ternary" else integers(3, 2, high=1024)
    model = cornu.Sequential([cornu.Input(x.shape[1:], dtype=x.dtype.name), *stack])
    count = model.count_params()
    model.quantize(**QUANTISED[mode], verbose=False)
    model.export(path := tmp_path / NAMES[format], format, verify=x)
    assert size_of(tmp_path) < 1.4 * count
    if format == "onnx" and mode.startswith("int8"):
        onnx.checker.check_model(path, full_check=True)
        assert ("MatMulInteger" if "inputs" in mode else "DequantizeLinear") in kinds_in(path)
    if (mode, format) == ("int8", "onnx"):
        model.export(path, format, verify=x, quantize_inputs=True)
        assert kinds_in(path).count("DynamicQuantizeLinear") == 2


@pytest.mark.parametrize(("low", "high"), [(1, 2), (-2, -1), (-1, 2), (-0.01, 2), (0, 0)])
def test_sums_of_quantised_inputs_cannot_overflow_on_any_cpu(low, high, tmp_path):
    dense = layers.Dense(4, kernel_initializer="ones")  # so that every code is the largest
    model = cornu.Sequential([cornu.Input((64,), name="x"), dense])
    model.quantize("int8", verbose=False)
    model.export(path := tmp_path / "m.onnx", "onnx", quantize_inputs=True)
    file = onnx.load(path)
    (product,) = (node for node in file.graph.node if node.op_type == "MatMulInteger")
    file.graph.output.add(name=product.input[0])
    x = floats(8, 64, low=low, high=high)
    y, rounded = onnxruntime.InferenceSession(file.SerializeToString()).run(None, {"x": x})
    expected = np.tile(x.sum(1, keepdims=True), 4)
    np.testing.assert_allclose(y, expected, atol=0.01 * np.abs(expected).max())
    assert 2 * 127 * int(rounded.max()) < 2**15  # x86 without VNNI adds pairs in 16 bits


@pytest.mark.parametrize(
    "format", [sampled(f, name=f, one_in=1 if f == "onnx" else 4) for f in NAMES]
)
def test_a_file_that_fails_verify_replaces_nothing(format, tmp_path):
    class Drifting(layers.Layer):
        def call(self, x):
            return x + (0.01 if isinstance(x, np.ndarray) else 0)

    good = cornu.Sequential([cornu.Input((2,)), layers.Dense(2)])
    good.export(path := tmp_path / NAMES[format], format, verify=floats(3, 2))
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    bad = cornu.Sequential([cornu.Input((2,)), Drifting(name="drift")])
    with pytest.raises(ValueError, match=r"Nothing was written.*'drift' differs by up to 0.01"):
        bad.export(path, format, verify=floats(3, 2))
    with pytest.raises(ValueError, match=r"`verify` has float32\[3, 5\] for the input"):
        good.export(path, format, verify=floats(3, 5))
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


@pytest.mark.parametrize("format", [sampled(f, name=f, one_in=4) for f in NAMES])
def test_a_wrapped_torch_module_exports(format, tmp_path):
    import torch

    cornu.set_backend("torch")
    module = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Dropout(), torch.nn.LayerNorm(3))
    model = cornu.Sequential([cornu.Input((None, 4)), layers.TorchModuleWrapper(module)])
    model.export(tmp_path / NAMES[format], format, verify=floats(2, 5, 4))
    assert "call" not in vars(model.layers[0]) and model.predict(floats(1, 2, 4), verbose=0).any()
