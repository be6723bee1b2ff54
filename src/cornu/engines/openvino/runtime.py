"""Imports OpenVINO so that it reports nothing, and hands it ONNX models."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from cornu.common.lazy import optional

OPSET = 20
LACKING = ("Det",)
UNSEEDED = ("RandomNormalLike", "RandomUniformLike")
_CONVERTER = "openvino.tools.ovc"


@functools.cache
def library() -> Any:
    """Give the `openvino` module.

    Importing it imports its converter, which reports that through `openvino_telemetry`. We need no
    converter, so it is kept out. A user's `openvino.convert_model` fetches it on first use.
    """
    if "openvino" in sys.modules:
        return optional("openvino", "openvino", "OpenVINO")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        openvino = optional("openvino", "openvino", "OpenVINO")
    finally:
        del sys.modules[_CONVERTER]

    def convert_model(*args: Any, **kwargs: Any) -> Any:
        return importlib.import_module(_CONVERTER).convert_model(*args, **kwargs)

    vars(openvino).setdefault("convert_model", convert_model)
    return openvino


@functools.cache
def core() -> Any:
    """Give the one `openvino.Core`."""
    return library().Core()


@contextlib.contextmanager
def read(model: Any) -> Iterator[Any]:
    """Give an `onnx.writing.Model` as OpenVINO's own, for use inside the block."""
    if not model.is_large:
        yield _mended(core().read_model(model.serialized()))
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = os.path.join(folder, "model.onnx")
        with open(f"{path}.data", "wb") as data, open(path, "wb") as file:
            file.write(model.serialized(data, "model.onnx.data"))
        yield _mended(core().read_model(path))


def _mended(model: Any) -> Any:
    """In ONNX, TopK keeps equal values in their order. OpenVINO's reading of it does not."""
    for node in model.get_ops():
        if node.get_type_name() == "TopK":
            node.set_attribute("stable", True)
        elif node.get_type_name() == "Loop":
            _mended(node.get_function())
        elif node.get_type_name() == "If":
            _mended(node.get_then_body())
            _mended(node.get_else_body())
    return model
