"""LiteRT's `.tflite`, through TensorFlow's converter."""

from __future__ import annotations

import re
from typing import Any

from cornu import ops
from cornu.common import dtypes
from cornu.common.lazy import optional
from cornu.common.types import Config, Nest, Tensor
from cornu.core.variable import Variable
from cornu.core.variable_scope import VariableScope
from cornu.export.archive import borrowing
from cornu.export.signatures import Signature, named_outputs
from cornu.export.tracing import (
    Check,
    check_file,
    inference,
    layer_error_context,
    warn_of_lost_state,
)
from cornu.io.atomic import FilePath, replacing


class _WideningScope(VariableScope):
    """Reads half precision, which LiteRT lacks, as float32, also in layers without `autocast`."""

    def read(self, variable: Variable) -> Tensor:
        value = super().read(variable)
        return ops.cast(value, "float32") if variable.dtype in dtypes.HALVES else value


def to_litert(
    model: Any, filepath: FilePath, signature: Signature, check: Check, **options: Any
) -> None:
    """Write a `.tflite` file. `options` become attributes of the `TFLiteConverter`."""
    tf = optional("tensorflow", "tensorflow", "Exporting to LiteRT")
    from cornu.engines.tensorflow.modes import for_litert  # these import TensorFlow
    from cornu.export.endpoints import Endpoint

    def named(*arguments: Nest) -> Config:
        with _WideningScope() as scope:
            outputs = named_outputs(model, inference(model)(*arguments), signature)
        scope.commit()
        return outputs

    endpoint, root = Endpoint(named, signature, is_static=True), tf.Module()
    with replacing(filepath) as file, borrowing(model.variables), for_litert():
        with layer_error_context("LiteRT"):
            function = endpoint.on_tensorflow().get_concrete_function()
        warn_of_lost_state(model, endpoint.written.values())
        root.held = list(function.variables)
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function], root)
        if options.pop("enable_select_tf_ops", False):
            kinds = tf.lite.OpsSet
            converter.target_spec.supported_ops = [kinds.TFLITE_BUILTINS, kinds.SELECT_TF_OPS]
        for name, value in options.items():
            if not hasattr(converter, name):
                raise TypeError(f"LiteRT's converter has no option `{name}`.")
            setattr(converter, name, value)
        try:
            file.write(converter.convert())
        except Exception as error:
            if kinds := re.findall(r"'tf\.(\w+)' op", str(error)):
                raise endpoint.unsupported_op_error("LiteRT", kinds) from error
            raise
        check_file(check, file)
