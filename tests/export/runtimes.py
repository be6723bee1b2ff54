"""Runs exported models."""

import onnx
import onnxruntime

import cornu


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


def kinds_in(path):
    return [node.op_type for node in onnx.load(path).graph.node]


class Calling(cornu.Model):
    """A function of tensors as a model."""

    def __init__(self, fn):
        super().__init__(autocast=False)
        self.fn, self.built = fn, True

    def call(self, inputs):
        return self.fn(*inputs)
