"""`Model.export`: picks the writer for a format."""

from __future__ import annotations

import importlib
from typing import Any

from cornu.common import errors
from cornu.common.console import say
from cornu.common.types import Nest
from cornu.core.call_stack import outside_traces
from cornu.export import signatures
from cornu.io.atomic import FilePath
from cornu.io.remote import path_or_url
from cornu.io.urls import uploading
from cornu.layers import InputLayer

_WRITERS = {
    "tf_saved_model": "archive.to_saved_model",
    "xla_saved_model": "archive.to_xla_saved_model",
    "onnx": "graphs.to_onnx",
    "openvino": "graphs.to_openvino",
    "litert": "litert.to_litert",
    "torch": "torch.to_torch",
}


def export(
    model: Any,
    filepath: FilePath,
    format: str,
    verbose: bool | None,
    input_signature: Nest,
    **options: Any,
) -> None:
    """See `Model.export`."""
    filepath = path_or_url(filepath)
    module, name = _WRITERS[errors.one_of("format", format, _WRITERS)].split(".")
    signature = signatures.of_model(model, input_signature)
    model._require_built()
    hosted = [x for x in model._all_layers() if x._needs_python()]
    if hosted or any(spec.dtype == "string" for spec in signature.specs):
        layer = next((x for x in hosted if not isinstance(x, InputLayer)), model)
        raise ValueError(
            f"Layer '{layer.name}' ({type(layer).__name__}) runs in Python, so it cannot be "
            "exported. Export a model of the layers after it, and encode the data beforehand."
        )
    with outside_traces(), uploading(filepath) as target:
        getattr(importlib.import_module(f"cornu.export.{module}"), name)(
            model, target, signature, **options
        )
    if verbose:
        inputs = ", ".join(f"{x.name}: {x.dtype}{list(x.shape)}" for x in signature.specs)
        say(f"Wrote {filepath} as {format}. It takes {inputs}.")
