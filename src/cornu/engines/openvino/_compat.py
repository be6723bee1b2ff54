"""All that cornu patches in OpenVINO, or uses beyond its public API.

Look here first when a new OpenVINO breaks something. `tests/engines/test_compat.py` checks each
entry. Importing this module does not import OpenVINO.
"""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

from cornu.common.lazy import optional

# An internal option of the CPU plugin. With this fusing off, a softmax needs no guard against it:
# see `OpenVinoBuilder`.
NO_SNIPPETS = {"SNIPPETS_MODE": "DISABLE"}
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


def with_stable_top_k(model: Any) -> Any:
    """Patch a model read from ONNX, whose TopK keeps ties in order. OpenVINO's reader does not."""
    for node in model.get_ops():
        if node.get_type_name() == "TopK":
            node.set_attribute("stable", True)
        elif node.get_type_name() == "Loop":
            with_stable_top_k(node.get_function())
        elif node.get_type_name() == "If":
            with_stable_top_k(node.get_then_body())
            with_stable_top_k(node.get_else_body())
    return model
