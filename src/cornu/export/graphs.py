"""The formats that are made from a recording: ONNX and OpenVINO's own."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
from pathlib import Path
from typing import Any

from cornu.common import dtypes, errors
from cornu.common.lazy import optional
from cornu.common.state import local, scoped
from cornu.core.conversion import to_tensor
from cornu.core.variable_scope import VariableScope
from cornu.engines.base import Tensors
from cornu.engines.openvino import _compat, runtime
from cornu.export.preprocessing import in_graph
from cornu.export.signatures import Signature, named_outputs
from cornu.export.substitutes import substituted
from cornu.export.text_onnx import OnnxText
from cornu.export.tracing import (
    Check,
    check_file,
    inference,
    layer_error_context,
    warn_of_lost_state,
)
from cornu.io.atomic import FilePath, replacing, replacing_together
from cornu.ir.dims import Dim
from cornu.ir.recorder import Recorder, UnsupportedOpError
from cornu.ir.tracer import Tracer

DEFAULT_OPSET, FIRST_OPSET = 20, 13


def _lowered(model: Any, signature: Signature, walk: Any) -> Any:
    from cornu.onnx import builder, serialize

    target = walk.target
    batch, recorder, names = Dim(), Recorder(local.engine.concrete), list[str]()
    recorder.narrows_integers = target == "OpenVINO"
    recorder.keeps_integer_products = walk.builder.has_quantized_operators
    inputs = [
        Tracer(
            [(Dim() if at else batch) if n is None else n for at, n in enumerate(x.shape)], x.dtype
        )
        for x in signature.specs
    ]

    host_export = functools.partial(in_graph, OnnxText()) if target == "ONNX" else None

    def run(xs: Tensors) -> Tensors:
        with VariableScope() as scope:
            outputs = named_outputs(model, inference(model)(*signature.arguments(xs)), signature)
            warn_of_lost_state(model, scope.written.values())
            names.extend(outputs)
            # NumPy has no bfloat16, and OpenVINO would hand its bits over as float16.
            ys = map(to_tensor, outputs.values())
            return [to_tensor(y, "float32") if y.dtype == "bfloat16" else y for y in ys]

    with layer_error_context(target), scoped(engine=recorder, host_export=host_export):
        block = recorder.block(run, inputs)
    for x in (*block.inputs, *block.outputs):
        if x.dtype in dtypes.COMPLEXES:
            raise UnsupportedOpError(
                f"{target} has no complex inputs or outputs. Use `ops.view_as_real`."
            )
    paths = {tensor: variable.name for variable, tensor in recorder.variables.items()}
    for tensor, array in recorder.constants.items():
        walk.know(tensor, array, paths.get(tensor, "constant"))
    pairs = list(zip(signature.specs, inputs, strict=True))
    values = [builder.Value(walk.builder, spec.name, x.dtype, x.sizes) for spec, x in pairs]
    labels = {n: f"{spec.name}_{at}" for spec, x in pairs for at, n in enumerate(x.sizes)}
    outputs = dict(zip(names, walk.results(block, values), strict=True))
    return serialize.Model(walk.builder, model.name, values, outputs, labels | {batch: "batch"})


def to_onnx(
    model: Any,
    filepath: FilePath,
    signature: Signature,
    check: Check,
    opset_version: int | None = None,
    quantize_inputs: bool = False,
) -> None:
    """Write an ONNX file. Beyond 2 GB the weights go beside it, under a new name each time."""
    latest = optional("onnx", "onnx", "Exporting to ONNX").defs.onnx_opset_version()
    opset = DEFAULT_OPSET if opset_version is None else opset_version
    if not FIRST_OPSET <= errors.whole_number("opset_version", opset) <= latest:
        raise ValueError(f"`opset_version` must be from {FIRST_OPSET} to {latest}, not {opset}.")
    from cornu.onnx.lowering import Lowering  # which imports onnx

    def lower() -> Any:
        walk = Lowering("ONNX", opset)
        walk.builder.quantizes_inputs = quantize_inputs
        return _lowered(model, signature, walk)

    lowered, path = lower(), Path(filepath).resolve()
    if lowered.has_loop and any(x.compute_dtype == "float16" for x in model._all_layers()):
        with substituted(model, ("float16",), has_torch=True):  # onnxruntime crashes on some
            lowered = lower()
    outdated = list(path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 8}.data"))
    data = path.with_name(f"{path.name}.{os.urandom(4).hex()}.data")
    try:
        with replacing(path) as file:
            with replacing(data) if lowered.is_large else contextlib.nullcontext() as beside:
                file.write(lowered.serialized(beside, data.name))
            check_file(check, file)
    except BaseException:
        data.unlink(missing_ok=True)
        raise
    for old in outdated:  # a renamed model still needs its own
        if not any(_mentions(other, old.name) for other in path.parent.glob("*.onnx")):
            old.unlink()


def _mentions(path: Path, name: str) -> bool:
    with path.open("rb") as file:
        return name.encode() in file.read(1 << 26)  # a model with its weights outside is small


def to_openvino(model: Any, filepath: FilePath, signature: Signature, check: Check) -> None:
    """Write OpenVINO's `.xml`, and its `.bin` beside that."""
    path = Path(filepath)
    if path.suffix != ".xml":
        raise ValueError(
            f"An OpenVINO model's name must end in `.xml`, unlike {os.fspath(filepath)!r}."
        )
    optional("onnx", "openvino", "Exporting to OpenVINO")
    from cornu.engines.openvino.lowering import OpenVinoLowering  # which imports onnx

    lowered = _lowered(model, signature, OpenVinoLowering(runtime.UNSUPPORTED))
    with (
        replacing_together(path, path.with_suffix(".bin")) as folder,
        runtime.read(lowered) as converted,
    ):
        _compat.library().save_model(converted, folder / path.name, False)
        check(folder / path.name)
