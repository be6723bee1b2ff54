"""OpenVINO's runtime: which ONNX operators it has, and how it reads an ONNX model."""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from cornu.engines.openvino import _compat

OPSET = 20
UNSUPPORTED = ("Det",)
UNSEEDED = ("RandomNormalLike", "RandomUniformLike")


@functools.cache
def core() -> Any:
    """Give the one `openvino.Core`."""
    return _compat.library().Core()


@contextlib.contextmanager
def read(model: Any) -> Iterator[Any]:
    """Give an `cornu.onnx.serialize.Model` as OpenVINO's own, for use inside the block."""
    if not model.is_large:
        yield _compat.with_stable_top_k(core().read_model(model.serialized()))
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = os.path.join(folder, "model.onnx")
        with open(f"{path}.data", "wb") as data, open(path, "wb") as file:
            file.write(model.serialized(data, "model.onnx.data"))
        yield _compat.with_stable_top_k(core().read_model(path))
