"""A step, recorded once, and compiled with its weights as constants whenever those have changed."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cornu.common import dtypes
from cornu.common.state import scoped
from cornu.engines.base import Array, Axes, Engine, Step, Tensors
from cornu.engines.openvino import _compat, runtime
from cornu.engines.openvino.builder import fits_32_bits, is_finite
from cornu.engines.openvino.lowering import OpenVinoLowering
from cornu.ir.dims import Dim
from cornu.ir.recorder import Recorder, UnsupportedOpError
from cornu.ir.tracer import Tracer
from cornu.onnx import serialize

_PRODUCTS = ("conv", "einsum", "matmul")


class OpenVinoProgram:
    """Variables that it writes, and those of one value, are inputs. Free axes have any size."""

    def __init__(
        self, engine: Engine, step: Step, state: Tensors, inputs: Tensors, free_axes: list[Axes]
    ) -> None:
        if any(x.itemsize == 8 and not fits_32_bits(x) for x in inputs):
            raise UnsupportedOpError("OpenVINO would compute these integers in 32 bits.")
        batches: dict[int, Dim] = defaultdict(Dim)  # first axes of one size stay of one size
        self._sizes = [
            [n if at not in axes else Dim() if at else batches[n] for at, n in enumerate(x.shape)]
            for x, axes in zip(inputs, free_axes, strict=True)
        ]
        tracers = [Tracer(x.shape, engine.dtype(x)) for x in state]
        for x, sizes in zip(inputs, self._sizes, strict=True):
            tracers.append(Tracer(sizes, engine.dtype(x)))
        self._written: list[int] = []

        def run(xs: Tensors) -> Tensors:
            updates, outputs = step(xs[: len(state)], xs[len(state) :])
            self._written += updates
            return [*updates.values(), *outputs]

        with scoped(engine=(recorder := Recorder(engine))):
            self._block = recorder.block(run, tracers)
        self._constants = recorder.constants
        self._baked_at = [
            at for at, x in enumerate(state) if at not in self._written and x.size > 1
        ]
        self._given = self._block.inputs[len(state) :]
        self._floats = [  # the inputs in which to look for NaN
            at
            for at, x in enumerate(self._block.inputs)
            if x.dtype in dtypes.FLOATS and at not in self._baked_at
        ]
        self._lock = threading.Lock()
        self._baked = [state[at] for at in self._baked_at]
        self._requests = {True: self._compile(state, True)}  # by whether the inputs are finite

    def _compile(self, state: Tensors, finite: bool) -> tuple[Any, list[tuple[int, Any]]]:
        """Give a request, and the position and dtype of each tensor that it takes."""
        lowering = OpenVinoLowering(runtime.UNSUPPORTED + runtime.UNSEEDED)
        builder, block = lowering.builder, self._block
        baked = {block.inputs[at]: state[at] for at in self._baked_at}
        for tensor, array in (self._constants | baked).items():
            lowering.know(tensor, array)
        fed = {
            at: builder.fresh(_carried(x), x.sizes)
            for at, x in enumerate(block.inputs)
            if x not in baked
        }
        builder.is_fused = False
        builder.finite.update({x.name: finite for x in fed.values()})
        lowering.checked.update(baked, (x for x in self._given if x.dtype == "int64"))
        values = [
            builder.cast(fed[at], x.dtype) if at in fed else lowering.find(x)
            for at, x in enumerate(block.inputs)
        ]
        outputs = lowering.results(block, values)
        named = {
            f"output:{at}": builder.cast(y, _carried(z))
            for at, (z, y) in enumerate(zip(block.outputs, outputs, strict=True))
        }
        if not named:  # the step gives and writes nothing
            return None, []
        model = serialize.Model(builder, "step", list(fed.values()), named, {})
        compiled, places = _compiled(model, block.nodes), {x.name: at for at, x in fed.items()}
        return compiled.create_infer_request(), [
            (next(places[n] for n in port.names if n in places), port.element_type.to_dtype())
            for port in compiled.inputs
        ]

    def __call__(self, state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        given = [*state, *inputs]
        finite = all(is_finite(given[at]) for at in self._floats)
        with self._lock:
            if any(
                state[at] is not old for at, old in zip(self._baked_at, self._baked, strict=True)
            ):
                self._baked, self._requests = [state[at] for at in self._baked_at], {}
            if finite not in self._requests:
                self._requests[finite] = self._compile(state, finite)
            request, fed = self._requests[finite]
            if request is None:
                return [], []
            arrays = [np.require(given[at], dtype, ("C", "W")) for at, dtype in fed]
            found = request.infer(arrays, share_inputs=True).to_tuple()
        results = list(map(_as_traced, found, self._block.outputs))
        return results[: len(self._written)], results[len(self._written) :]

    def accepts(self, inputs: Tensors) -> bool:
        """Check the fixed sizes, and that those which have to be equal are."""
        found: dict[Dim, int] = {}
        return all(
            size == (found.setdefault(wanted, size) if isinstance(wanted, Dim) else wanted)
            for x, sizes in zip(inputs, self._sizes, strict=True)
            for size, wanted in zip(x.shape, sizes, strict=True)
        )


def _compiled(model: serialize.Model, nodes: Sequence[Any]) -> Any:
    options = _compat.NO_SNIPPETS | {"INFERENCE_PRECISION_HINT": _precision(nodes)}
    options["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = "0"  # or inputs to compressed weights become int8
    try:
        with runtime.read(model) as converted:
            return runtime.core().compile_model(converted, "CPU", options)
    except (RuntimeError, _compat.library().frontend.OpConversionFailure) as error:
        reason = str(error).strip().splitlines()[-1]
        raise UnsupportedOpError(f"OpenVINO cannot compile it: {reason}") from error


def _carried(x: Tracer) -> str:
    """Give the dtype in which a tensor goes in or out."""
    if x.dtype in dtypes.COMPLEXES:
        raise UnsupportedOpError("OpenVINO has no complex numbers.")
    if x.dtype == "float64":
        raise UnsupportedOpError("OpenVINO would compute float64 in 32 bits.")
    return "float32" if x.dtype == "bfloat16" else x.dtype


def _as_traced(y: Array, traced: Tracer) -> Array:
    """OpenVINO is loose with the shapes of scalars and of empty constants."""
    is_open = None in traced.shape and y.ndim == traced.ndim
    sizes = y.shape if is_open else [size or 0 for size in traced.shape]
    return (np.zeros(sizes) if 0 in sizes else y.reshape(sizes)).astype(
        dtypes.to_numpy(traced.dtype), copy=False
    )


def _precision(nodes: Sequence[Any]) -> str:
    """OpenVINO would go down to 16 bits by itself where the processor has them."""

    def kinds(nodes: Sequence[Any]) -> Iterator[str]:
        for node in nodes:
            yield from [node.outputs[0].dtype] if node.op in _PRODUCTS else kinds(node.body or ())

    asked = set(kinds(nodes))
    return (
        {"bfloat16": "bf16", "float16": "f16"}.get(asked.pop(), "f32") if len(asked) == 1 else "f32"
    )
