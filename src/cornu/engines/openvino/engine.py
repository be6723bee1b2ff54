"""The OpenVINO engine: compiled functions run there, and single ops on their NumPy arrays."""

from __future__ import annotations

import numpy as np

from cornu.common.lazy import optional
from cornu.engines.base import Array, Axes, Engine, Program, Step, Tensors
from cornu.engines.numpy import NumpyEngine
from cornu.engines.openvino import _compat
from cornu.ir.recorder import UnsupportedOpError


class OpenVinoEngine(NumpyEngine):
    """For inference. Compiling one op would take a thousand times as long as NumPy takes for it."""

    name = "openvino"
    packages = ("openvino",)
    differentiates = False
    compiles = frees_axes = frees_axes_at_once = narrows_integers = True
    updates_in_place = False
    value_and_grad = Engine.value_and_grad

    def __init__(self) -> None:
        super().__init__()
        optional("onnx", "openvino", "The openvino backend")
        _compat.library()

    def store(self, value: Array, trainable: bool, released: object = None) -> Array:
        """Programs have the weights baked in, and would not notice a change in place."""
        value = np.asarray(value).view()
        value.flags.writeable = False
        return value

    def assign(self, storage: Array, value: Array) -> Array:
        return self.store(np.array(value), False)

    def needs_values(self, error: Exception) -> bool:
        return isinstance(error, (TypeError, AttributeError, UnsupportedOpError))

    def compile(
        self,
        step: Step,
        state: Tensors,
        inputs: Tensors,
        free_axes: list[Axes],
        optimize: bool | str,
        donate: bool,
    ) -> Program:
        from cornu.engines.openvino.compiler import OpenVinoProgram  # which imports onnx

        return OpenVinoProgram(self, step, state, inputs, free_axes)
