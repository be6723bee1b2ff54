"""`Model.export`: picks the writer for a format."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from cornu.common import errors
from cornu.common.console import say
from cornu.common.types import Nest
from cornu.core.call_stack import outside_traces
from cornu.export import signatures
from cornu.export.signatures import Signature
from cornu.export.substitutes import substituted
from cornu.export.text_ops import refusal
from cornu.export.verification import checker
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


_WITH_TEXT = ("tf_saved_model", "onnx", "litert")
# The dtypes that a format's runtime has too few kernels for.
_LACKING = {"onnx": ("bfloat16",), "litert": ("bfloat16", "float16")}


def _unchecked(path: Path) -> None:
    """Stands for the check without `verify`."""


def _refuse_host_layers(model: Any, signature: Signature, format: str) -> None:
    hosted = [x for x in model._all_layers() if x._needs_python() and type(x) is not InputLayer]
    if hosted or any(spec.dtype == "string" for spec in signature.specs):
        layer = next(iter(hosted), model)
        outer = [x for x in model.layers if layer in x._all_layers()][:1]
        raise refusal(f"The format {format!r}", [model, *outer, layer], "it runs in Python")


def export(
    model: Any,
    filepath: FilePath,
    format: str,
    verbose: bool | None,
    input_signature: Nest,
    verify: Nest,
    **options: Any,
) -> None:
    """See `Model.export`."""
    filepath = path_or_url(filepath)
    module, name = _WRITERS[errors.one_of("format", format, _WRITERS)].split(".")
    signature = signatures.of_model(model, input_signature)
    model._require_built()
    if format not in _WITH_TEXT:
        _refuse_host_layers(model, signature, format)
    with outside_traces(), uploading(filepath) as target:
        check = _unchecked if verify is None else checker(model, signature, format, verify)
        write = getattr(importlib.import_module(f"cornu.export.{module}"), name)
        with substituted(model, _LACKING.get(format, ()), has_torch=format == "torch"):
            write(model, target, signature, check, **options)
    if verbose:
        inputs = ", ".join(f"{x.name}: {x.dtype}{list(x.shape)}" for x in signature.specs)
        say(f"Wrote {filepath} as {format}. It takes {inputs}.")
