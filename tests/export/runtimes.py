"""Runs exported models."""

import onnx
import onnxruntime

import cornu
from cornu import layers
from cornu.engines.openvino import runtime
from tests.helpers import floats, integers


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


def run_onnx(path, arrays):
    loaded = session(path)
    return loaded.run(None, {x.name: a for x, a in zip(loaded.get_inputs(), arrays, strict=True)})


def exported(model, folder, **options):
    model.export(path := folder / "m.onnx", format="onnx", **options)
    onnx.checker.check_model(path, full_check=True)
    return path


def run_openvino(model, folder, arrays, specs=None):
    """Export, and compile as a user would: with OpenVINO's default fusing."""
    specs = specs or [cornu.KerasTensor(x.shape, x.dtype) for x in arrays]
    model.export(path := folder / "m.xml", format="openvino", input_signature=[specs])
    compiled = runtime.core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return list(compiled(list(arrays)).to_tuple())


def kinds_in(path):
    return [node.op_type for node in onnx.load(path).graph.node]


class Calling(cornu.Model):
    """A function of tensors as a model."""

    def __init__(self, fn):
        super().__init__(autocast=False)
        self.fn, self.built = fn, True

    def call(self, inputs):
        return self.fn(*inputs)


def two_ways():
    """A model with free sizes, a mask and two named outputs; and inputs of two shapes."""
    tokens, image = (
        cornu.Input((None,), dtype="int32", name="tokens"),
        cornu.Input((None, None, 2), name="image"),
    )
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(
        layers.Embedding(4, 4, mask_zero=True)(tokens)
    )
    x = layers.LayerNormalization(name="steps")(layers.MultiHeadAttention(2, 2)(x, x))
    y = layers.BatchNormalization()(layers.Conv2D(3, 3, 2, "same", activation="relu")(image))
    y = layers.Dropout(0.5)(
        layers.GlobalAveragePooling2D()(layers.Conv2D(3, 1)(layers.MaxPooling2D()(y)))
    )
    model = cornu.Model([tokens, image], [x, layers.Dense(2, "softmax", name="scores")(y)])
    model.set_weights(
        [floats(*v.shape, low=0.1 if "variance" in v.name else -1, high=1) for v in model.weights]
    )
    return model, [[integers(n, 3 * n), floats(n, 5 + n, 8 - n, 2)] for n in (1, 4)]
