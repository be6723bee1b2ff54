"""Walks a recorded graph: folds constants, and gives every other node to its rule."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from cornu.common import dtypes
from cornu.engines import registry
from cornu.engines.base import Array
from cornu.ir.dims import Dim
from cornu.ir.recorder import Block, Node, UnsupportedOpError
from cornu.ir.tracer import Tracer
from cornu.onnx import complex_numbers, elementwise, manipulation, nn, quantized, rnn, text
from cornu.onnx.builder import Body, Builder, MissingOperatorError, Value
from cornu.onnx.complex_numbers import Pair

_RULES = manipulation.RULES | nn.RULES | rnn.RULES
# Runtimes have few kernels for these, so they are computed in a wider dtype.
_WIDER = dict.fromkeys(("bool", "int8", "int16", "uint8", "uint16"), "int32")
_WIDER |= {"uint32": "int64", "uint64": "int64", "bfloat16": "float32"}
_UNFOLDED = frozenset("binomial cond gamma gradient normal scan uniform while_loop".split())
_FOLDED_SIZE = 4096  # a constant may grow up to this many values


class Lowering:
    """Makes an ONNX graph of a recorded one.

    Args:
        target: What to call it in errors.
        opset: The version of ONNX's operators.
        unsupported: Those that the runtime does not have.
    """

    builder_class: Any = Builder

    def __init__(self, target: str, opset: int, unsupported: Iterable[str] = ()) -> None:
        self.builder: Builder = self.builder_class(opset, frozenset(unsupported), self.find)
        self.target = target
        self._values: dict[Tracer, Any] = {}  # each a Value, a Pair, or why there is none

    def know(self, tensor: Tracer, array: Array, name: str = "constant") -> None:
        """Make a tensor a constant."""
        parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
        values = [self.builder.constant(part, None, name) for part in parts]
        self._values[tensor] = Pair(*values) if values[1:] else values[0]

    def find(self, tensor: Tracer) -> Any:
        """Give a tensor's value. What cannot be computed is an error only if it is needed."""
        value = self._values.get(tensor)
        if isinstance(value, UnsupportedOpError):
            raise value
        if value is None:
            raise UnsupportedOpError("A tensor has left the trace, branch or loop that made it.")
        return value.sized(tensor.sizes)

    def results(self, block: Block, inputs: Sequence[Any]) -> list[Any]:
        """Lower the whole graph."""
        return self.lower(block, inputs)

    def lower(self, block: Block, inputs: Sequence[Any]) -> list[Any]:
        """Give the outputs of a block, for the values of its inputs."""
        self._values.update(zip(block.inputs, inputs, strict=True))
        for node in block.nodes:
            self._node(node)
        return list(map(self.find, block.outputs))

    def _node(self, node: Node) -> None:
        result: Any = None
        self.builder.path = node.path
        try:
            if self._is_widening_codes(node):
                result = quantized.widened_codes(self.builder, *self._filled(node.args))
            elif self._fold(node):
                return
            else:
                result = self._apply(node, *self._filled(node.args))
        except MissingOperatorError as reason:
            if node.body is None:
                result = UnsupportedOpError(f"{self.target} cannot compute {node.place}: {reason}.")
        except UnsupportedOpError as error:
            result = error if node.body is None else None
        if result is None:
            for inner in node.body or ():
                self._node(inner)
            return
        results = result if type(result) is list else [result] * len(node.outputs)
        for y, value in zip(node.outputs, results, strict=True):
            self._values[y] = (
                self.builder.cast(value, y.dtype) if isinstance(value, Value) else value
            )

    def _is_widening_codes(self, node: Node) -> bool:
        if node.op != "cast" or node.args[0].dtype not in ("int8", "uint8"):
            return False
        array = self.find(node.args[0]).array
        return node.args[1] in dtypes.FLOATS and array is not None and array.size > _FOLDED_SIZE

    def _filled(self, x: Any, get: Callable[[Any], Any] | None = None) -> Any:
        if isinstance(x, slice):
            return slice(*self._filled((x.start, x.stop, x.step), get))
        if type(x) in (list, tuple):
            return type(x)(self._filled(item, get) for item in x)
        if isinstance(x, Tracer) or (get is not None and isinstance(x, Dim)):
            return get(x) if get else self.find(cast(Tracer, x))
        return x

    def _fold(self, node: Node) -> bool:
        """Compute now what depends only on constants, unless that would swell the file."""
        arrays: list[Any] = []

        def known(x: Any) -> Any:
            value = None if isinstance(x, Dim) else self.find(x)
            parts: Any = [
                part.array for part in (value if isinstance(value, Pair) else [value]) if part
            ]
            is_known = parts and all(part is not None for part in parts)
            arrays.append(
                (parts[0] + 1j * parts[1] if parts[1:] else parts[0]) if is_known else None
            )
            return arrays[-1]

        if node.op in _UNFOLDED or node.op in text.RULES:
            return False
        args = self._filled(node.args, known)
        if any(array is None for array in arrays):
            return False
        if node.body is not None:
            for inner in node.body:
                self._node(inner)
            return True
        sizes = [math.prod(n or 1 for n in y.shape) for y in node.outputs]
        if max(sizes) > max(sum(array.size for array in arrays), _FOLDED_SIZE):
            return False
        with np.errstate(all="ignore"):
            result = getattr(registry.load("numpy"), node.op)(*args)
        for y, array in zip(node.outputs, result if node.outputs[1:] else [result], strict=True):
            self.know(y, np.asarray(array, dtypes.to_numpy(y.dtype)))
        return True

    def _apply(self, node: Node, *args: Any) -> Any:
        b, op, y = self.builder, node.op, node.outputs[0] if node.outputs else None
        if op in ("cond", "scan", "while_loop"):
            return getattr(self, f"_{op}")(node.outputs, *args)
        if op in text.RULES:
            return text.RULES[op](b, *args)
        flat = [z for x in args for z in (x if type(x) is list else [x])]
        if any(isinstance(x, Pair) for x in flat) or any(
            z.dtype in dtypes.COMPLEXES for z in node.outputs
        ):
            if op not in complex_numbers.RULES:
                raise MissingOperatorError("it has no complex numbers")
            return complex_numbers.RULES[op](b, y, *args)
        if y is not None and not node.outputs[1:] and 0 in y.shape:  # runtimes stumble over these
            return b.expand(b.constant(0, y.dtype), y.sizes)
        if op in manipulation.MOVES:
            return manipulation.MOVES[op](b, y, *args)
        if op == "fused.quantized_matmul":  # whose codes must not be widened
            return quantized.quantized_matmul(b, node.outputs[0], *args)
        if op == "fused.integer_linear":
            return quantized.integer_linear(b, node.outputs[0], *args)
        if op not in elementwise.RULES and op not in _RULES:
            raise MissingOperatorError("it has no such operation")
        wide = [
            b.cast(x, _WIDER.get(x.dtype, x.dtype))
            if isinstance(x, Value) and not (op.startswith("logical") or (op, at) == ("where", 0))
            else x
            for at, x in enumerate(args)
        ]
        return _RULES[op](b, y, *wide) if op in _RULES else self._in_any_layout(op, wide)

    def _in_any_layout(self, op: str, args: list[Any]) -> Any:
        """Go on in the layout that a convolution has left, so that the next needs no transposes."""
        b, tensors = self.builder, [x for x in args if isinstance(x, Value)]
        orders = {
            x.transpose_of and x.transpose_of[1] for x in tensors if x.array is None and x.rank
        }
        order = orders.pop() if len(orders) == 1 else None
        if order is None or any(x.rank > len(order) for x in tensors):
            return elementwise.RULES[op](b, *args)

        def untouched(x: Any) -> Any:
            if not isinstance(x, Value) or not x.rank:
                return x
            x = x if x.array is None else b.reshape(x, (1,) * (len(order) - x.rank) + x.sizes)
            return b.transpose(x, np.argsort(order).tolist())

        y = elementwise.RULES[op](b, *map(untouched, args))
        return y and b.transpose(dataclasses.replace(y, sizes=None), order)

    def _body(self, inputs: list[Value], make: Callable[[], list[Any]]) -> Body:
        def checked() -> list[Value]:
            outputs = make()
            if any(isinstance(y, Pair) for y in outputs):
                raise MissingOperatorError("it has no complex numbers")
            return outputs

        return self.builder.body(inputs, checked)

    def _cond(self, ys: list[Tracer], pred: Value, yes: Block, no: Block) -> list[Value]:
        first, second = (self._body([], functools.partial(self.lower, x, [])) for x in (yes, no))
        return self.builder.node(
            "If", [pred], [y.dtype for y in ys], then_branch=first, else_branch=second
        )

    def _loop(
        self, ys: list[Tracer], trip_count: Any, go: Any, carry: list[Value], iteration: Any
    ) -> list[Value]:
        b = self.builder
        if any(isinstance(x, Pair) for x in carry):
            raise MissingOperatorError("it has no complex numbers")
        inputs = [
            b.fresh("int64", ()),
            b.fresh("bool", ()),
            *(b.fresh(x.dtype, x.sizes) for x in carry),
        ]
        body = self._body(inputs, lambda: iteration(inputs[0], inputs[2:]))
        return b.node("Loop", [trip_count, go, *carry], [y.dtype for y in ys], body=body)

    def _scan(
        self,
        ys: list[Tracer],
        block: Block,
        carry: list[Value],
        xs: list[Value],
        length: Any,
        reverse: bool,
    ) -> list[Value]:
        b = self.builder
        xs = [manipulation.flip(b, x, [0] * reverse) for x in xs]

        def iteration(count: Value, values: list[Value]) -> list[Value]:
            return [b.constant(True), *self.lower(block, values + [b.Gather(x, count) for x in xs])]

        results = self._loop(ys, b.scalar(length, "int64"), b.constant(True), carry, iteration)
        return [
            manipulation.flip(b, y, [0] * (reverse and at >= len(carry)))
            for at, y in enumerate(results)
        ]

    def _while_loop(
        self, ys: list[Tracer], go: Value, block: Block, carry: list[Value]
    ) -> list[Value]:
        return self._loop(ys, None, go, carry, lambda _, values: self.lower(block, values))
