"""Refuses what needs 64 bits, which OpenVINO would compute in 32 without a word."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from cornu.common import dtypes
from cornu.engines.openvino import runtime
from cornu.engines.openvino.builder import OpenVinoBuilder, fits_32_bits
from cornu.ir.recorder import Block, Node, UnsupportedOpError
from cornu.ir.tracer import Tracer
from cornu.onnx.builder import MissingOperatorError
from cornu.onnx.lowering import Lowering
from cornu.onnx.manipulation import MOVES

_WIDE = frozenset({"float64", "int64", "uint32", "uint64"})
_CONTROL = frozenset({"cond", "scan", "while_loop"})
_TAKES = frozenset({"fused.gather", "take", "take_along_axis"})
# The low bits of these results follow from those of the arguments.
_MODULAR = frozenset("add cumprod cumsum einsum matmul multiply negative prod subtract sum".split())
_GROWING = _MODULAR | _CONTROL | {"abs", "fused.linear", "left_shift", "power", "segment"}
_PASSING = frozenset({*MOVES, "bitwise_and", "bitwise_or", "bitwise_xor", "pad", "where"})


def _tracers(args: Any) -> list[Tracer]:
    if isinstance(args, Block):
        return []
    if isinstance(args, (list, tuple)):
        return [x for arg in args for x in _tracers(arg)]
    return [args] if isinstance(args, Tracer) else []


def _add_indices(nodes: Sequence[Node], fitting: set[Tracer]) -> None:
    """What is used as an index has to be small."""
    for node in nodes[::-1]:
        if node.op in _TAKES:
            fitting.add(node.args[1])
        elif node.op in ("cast", "copy", "reshape") and node.outputs[0] in fitting:
            fitting.add(node.args[0])
        _add_indices(node.body or (), fitting)


def _reason(x: Tracer) -> str:
    instead = "float32" if x.dtype == "float64" else "int32"
    return f"it holds {x.dtype} as {instead}. If that is enough, make the tensor {instead}"


class OpenVinoLowering(Lowering):
    """Keeps track of the tensors that may have lost bits. Only what needs those is refused."""

    builder: OpenVinoBuilder
    builder_class = OpenVinoBuilder

    def __init__(self, unsupported: Iterable[str]) -> None:
        super().__init__("OpenVINO", runtime.OPSET, unsupported)
        self._narrowed: set[Tracer] = set()
        self.checked: set[Tracer] = set()  # the inputs whose integers are known to fit

    def results(self, block: Block, inputs: Sequence[Any]) -> list[Any]:
        fitting = set(self.checked)
        _add_indices(block.nodes, fitting)
        self._narrowed.update(x for x in block.inputs if x.dtype in _WIDE and x not in fitting)
        outputs = super().results(block, inputs)
        for tensor, y in zip(block.outputs, outputs, strict=True):
            is_cut = (
                self._is_narrowed(tensor) and tensor.dtype != "uint32"
            )  # which has no more bits
            if is_cut or (y.array is not None and not fits_32_bits(y.array)):
                raise UnsupportedOpError(f"OpenVINO cannot give a result: {_reason(tensor)}.")
        return outputs

    def _is_narrowed(self, x: Tracer) -> bool:
        return x.dtype == "float64" or x in self._narrowed

    def _apply(self, node: Node, *args: Any) -> Any:
        op, wide = node.op, [y for y in node.outputs if y.dtype in _WIDE]
        tensors = _tracers(node.args[0] if op in _TAKES else node.args)
        narrowed = list(filter(self._is_narrowed, tensors))
        if op == "cast":
            source, dtype = tensors[0].dtype, node.outputs[0].dtype
            if source in dtypes.FLOATS and dtype == "uint32":  # it would stop at 2^31
                raise MissingOperatorError(_reason(node.outputs[0]))
            is_fine = dtype in (dtypes.FLOATS if source == "float64" else dtypes.INTEGERS)
            is_fine |= source == "uint32"
            grows = source in dtypes.FLOATS or (source[0], dtype[0]) == ("i", "u")
        else:
            is_fine, grows = op in _PASSING or op in _MODULAR or op in _CONTROL, op in _GROWING
        if narrowed and not is_fine:
            raise MissingOperatorError(_reason(narrowed[0]))
        for block in (arg for arg in node.args if isinstance(arg, Block)):
            self._narrowed.update(x for x in block.inputs if x.dtype in _WIDE)
        if op in _MODULAR and node.outputs[0].dtype == "float64":
            raise MissingOperatorError(_reason(node.outputs[0]))
        result = super()._apply(node, *args)
        if result is not None and (narrowed or grows):
            self._narrowed.update(wide)
        return result
