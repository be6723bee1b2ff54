"""Runs a file that is about to be written in its own runtime, and compares it with the model."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cornu import tree
from cornu.common import dtypes
from cornu.common.errors import ShapeError, first_line
from cornu.common.lazy import optional
from cornu.common.types import Nest
from cornu.core.host_values import TEXT, as_array, is_text
from cornu.core.variable_scope import VariableScope
from cornu.data.batches import as_arrays
from cornu.engines import registry
from cornu.engines.base import Array
from cornu.export.signatures import Signature, Spec, named_outputs
from cornu.export.tracing import inference

Inputs = dict[str, Array]
# As a share of an output's largest value. Runtimes round the inputs of quantised products.
_TOLERANCES = {"float32": 2e-4, "float16": 2e-2, "quantised": 5e-2, "bfloat16": 1e-1}


def _in_onnxruntime(path: Path, inputs: Inputs, signature: Signature) -> Nest:
    runtime = optional("onnxruntime", "onnxruntime", "`verify`")
    return runtime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)


def _in_openvino(path: Path, inputs: Inputs, signature: Signature) -> Nest:
    from cornu.engines.openvino import runtime

    options = {"INFERENCE_PRECISION_HINT": "f32"}
    return runtime.core().compile_model(path, "CPU", options)(list(inputs.values())).to_tuple()


def _in_litert(path: Path, inputs: Inputs, signature: Signature) -> Nest:
    runtime = optional("ai_edge_litert.interpreter", "litert", "`verify`")
    encoded = {k: np.char.encode(x.astype(str)) if is_text(x) else x for k, x in inputs.items()}
    runner = runtime.Interpreter(model_content=path.read_bytes()).get_signature_runner()
    names = dict(zip(sorted(inputs), sorted(runner.get_input_details()), strict=True))
    return runner(**{k if k in names.values() else names[k]: x for k, x in encoded.items()})


def _in_tensorflow(path: Path, inputs: Inputs, signature: Signature) -> Nest:
    loaded = importlib.import_module("tensorflow").saved_model.load(str(path))
    return loaded.serve(*signature.arguments(list(inputs.values())))


def _in_torch(path: Path, inputs: Inputs, signature: Signature) -> Nest:
    tensors = [registry.load("torch").from_numpy(x).cpu() for x in inputs.values()]
    with path.open("rb") as file:
        module = importlib.import_module("torch").export.load(file).module()
    return module(*signature.arguments(tensors))


_RUNTIMES: dict[str, Callable[[Path, Inputs, Signature], Nest]] = {
    "tf_saved_model": _in_tensorflow,
    "xla_saved_model": _in_tensorflow,
    "onnx": _in_onnxruntime,
    "openvino": _in_openvino,
    "litert": _in_litert,
    "torch": _in_torch,
}


def _fitted(x: Any, spec: Spec) -> Array:
    x = as_array(x)
    x = x[..., None] if x.ndim == len(spec.shape) - 1 and spec.shape[-1] == 1 else x
    x = x[..., 0] if x.ndim == len(spec.shape) + 1 and x.shape[-1] == 1 else x
    fits = x.ndim == len(spec.shape) and is_text(x) == (spec.dtype == TEXT)
    if not fits or any(n not in (None, m) for n, m in zip(spec.shape, x.shape, strict=True)):
        raise ShapeError(
            f"`verify` has {x.dtype}{list(x.shape)} for the input '{spec.name}', which is "
            f"{spec.dtype}{list(spec.shape)}."
        )
    return _texts(x) if is_text(x) else x.astype(dtypes.to_numpy(spec.dtype))


def _texts(x: Array) -> Array:
    decoded = [text.decode() if isinstance(text, bytes) else str(text) for text in x.flat]
    return np.array(decoded, object).reshape(x.shape)


def _inputs(model: Any, signature: Signature, samples: Nest) -> Inputs:
    given, specs = as_arrays(samples, as_array, model._data_spec()), signature.specs
    is_named = isinstance(given, dict) and all(spec.name in given for spec in specs)
    leaves = [given[spec.name] for spec in specs] if is_named else tree.flatten(given)
    if len(leaves) != len(specs):
        raise ValueError(f"`verify` has {len(leaves)} arrays for {[x.name for x in specs]}.")
    return {spec.name: _fitted(x, spec) for x, spec in zip(leaves, specs, strict=True)}


def _difference(found: Array, expected: Array, tolerance: float) -> str | None:
    if found.shape != expected.shape:
        return f"has shape {found.shape}, not {expected.shape}"
    if is_text(expected) or expected.dtype.kind in "biu":
        wrong = (_texts(found) != _texts(expected)) if is_text(expected) else found != expected
        return f"differs in {wrong.sum()} of {wrong.size} values" if wrong.any() else None
    found, expected = found.astype("complex128"), expected.astype("complex128")
    limit = tolerance * max(np.abs(expected[np.isfinite(expected)]).max(initial=0), 1e-3)
    wrong = ~np.isclose(found, expected, 0, limit, equal_nan=True)
    if not wrong.any():
        return None
    return f"differs by up to {np.abs(found - expected)[wrong].max():.3g}, beyond {limit:.3g}"


def checker(model: Any, signature: Signature, format: str, samples: Nest) -> Callable[[Path], None]:
    """Run the model on the samples, and give a function that raises if a file's results differ."""
    inputs = _inputs(model, signature, samples)
    with VariableScope():  # its state stays as it is
        outputs = inference(model)(*signature.arguments(list(inputs.values())))
        expected = {k: as_array(y) for k, y in named_outputs(model, outputs, signature).items()}
    kinds = ["quantised" if x.quantization_mode else x.compute_dtype for x in model._all_layers()]
    tolerance = max(_TOLERANCES.get(kind, _TOLERANCES["float32"]) for kind in kinds)

    def check(path: Path) -> None:
        try:
            found = _RUNTIMES[format](path, inputs, signature)
        except ImportError:
            raise
        except Exception as error:
            raise ValueError(
                f"Nothing was written, since the {format} file fails in its runtime: "
                f"{first_line(error)}."
            ) from error
        leaves = [found[name] for name in expected] if format == "litert" else tree.flatten(found)
        for name, y in zip(expected, (y for y in leaves if y is not None), strict=True):
            if problem := _difference(as_array(y), expected[name], tolerance):
                raise ValueError(
                    f"Nothing was written, since in the {format} file the output '{name}' "
                    f"{problem}. A model that draws random numbers cannot be verified."
                )

    return check
