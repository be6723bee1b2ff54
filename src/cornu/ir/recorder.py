"""Records the primitives that a function calls, as a typed graph with symbolic sizes."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cornu import tree
from cornu.common.registry import OPS
from cornu.common.state import frame_path, local
from cornu.common.types import Tensor
from cornu.engines import unsigned
from cornu.engines.base import PRIMITIVES, Array, Engine, ScanBody, Tensors
from cornu.engines.dtype_fallbacks import add_dtype_fallbacks
from cornu.ir.dims import Dim
from cornu.ir.shape_rules import BROADCASTING, GraphEngine
from cornu.ir.tracer import Tracer

_PACKAGES = ("engines", "export", "ir", "ops", "random")
_BELOW_LAYERS = (
    *(f"cornu.{package}" for package in _PACKAGES),
    "cornu.common.registry",
    "tensorflow",
)


class UnsupportedOpError(ValueError):
    """A format or a runtime has no way to compute an op."""


class Node(NamedTuple):
    """A call to a primitive, or to the composite "fused.[name]", with the nodes of its `body`."""

    op: str
    args: tuple[Any, ...]
    outputs: list[Tracer]
    place: str  # the layer and the public op, for errors
    body: list[Node] | None = None
    path: str = ""  # the names of the layers that were being called


class Block(NamedTuple):
    """A function: a whole graph, a branch, or the body of a loop. It may use outer tensors."""

    inputs: list[Tracer]
    nodes: list[Node]
    outputs: list[Tracer]


def place_of(op: str) -> str:
    """Name the outermost public op that is running, and the layer that called it."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith(_BELOW_LAYERS):
        name, frame = frame.f_code.co_name, frame.f_back
        op = name if name in OPS else op
    owner = local.frame and local.frame[0]
    return f"`{op}` in layer '{owner.name}' ({type(owner).__name__})" if owner else f"`{op}`"


class Recorder(GraphEngine):
    """Stands in for the `concrete` engine, and keeps what is asked of it."""

    abstract = False  # what it records is going to have values
    differentiates = False
    keeps_integer_products = False  # its format can multiply matrices of int8

    def __init__(self, concrete: Engine) -> None:
        super().__init__(concrete)
        self.constants: dict[Tracer, Array] = {}
        self.variables: dict[Any, Tracer] = {}
        self._nodes: list[Node] = []
        rules = GraphEngine(concrete)
        for name in (*PRIMITIVES, "index"):
            setattr(self, name, functools.partial(self._call, name, getattr(rules, name)))
        # Runtimes have hardly any kernels for it.
        add_dtype_fallbacks(
            self, {"uint64": "uint64"}, {("uint64", "int64"): " ".join(unsigned.RULES)}
        )
        vars(self)["name"] = concrete.name

    def _call(self, op: str, rule: Callable[..., Any], *args: Any) -> Any:
        args = tuple(self.from_numpy(x) if isinstance(x, np.ndarray) else x for x in args)
        result = rule(*args)
        if isinstance(result, Tracer):
            _forget_guesses(op, args, result)
        self._add(op, args, [result] if isinstance(result, Tracer) else list(result))
        return result

    def _add(self, op: str, args: Any, outputs: list[Tracer], body: Any = None) -> Tensors:
        self._nodes.append(Node(op, args, _bound(outputs), place_of(op), body, frame_path()))
        return outputs

    def block(self, fn: Callable[[Tensors], Tensors], inputs: list[Tracer]) -> Block:
        """Record a function on tensors that nothing has used yet."""
        outer, self._nodes = self._nodes, []
        try:
            outputs = fn(_bound(inputs))
            return Block(inputs, self._nodes, list(outputs))
        finally:
            self._nodes = outer

    def supports(self, dtype: str) -> bool:
        return True  # the graph is the same on every backend

    def from_numpy(self, array: Array) -> Tracer:
        self.constants[tensor := super().from_numpy(array)] = np.array(array)
        return tensor

    def stand_in(self, variable: Any) -> Tracer:
        if variable not in self.variables:
            self.variables[variable] = tensor = Tracer(variable.shape, variable.dtype)
            self.constants[tensor] = variable._host()
        return self.variables[variable]

    def needs_values(self, error: Exception) -> bool:
        return isinstance(error, TypeError)

    def as_one(self, composite: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        result: list[Any] = []

        def run(_: Tensors) -> Tensors:
            result.append(composite(*args))
            return [y for y in tree.flatten(result) if isinstance(y, Tracer)]

        block = self.block(run, [])
        self._add(f"fused.{composite.__name__}", args, block.outputs, block.nodes)
        return result[0]

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors, nested: bool
    ) -> tuple[Tensors, Tensors]:
        return fn(primals), self._add("gradient", tuple(primals), _fresh(primals))

    def cond(self, pred: Tensor, yes: Callable[[], Tensors], no: Callable[[], Tensors]) -> Tensors:
        first, second = self.block(lambda _: yes(), []), self.block(lambda _: no(), [])
        outputs = [
            Tracer(
                [
                    n if isinstance(n, int) and n == m else Dim()
                    for n, m in zip(a.sizes, b.sizes, strict=True)
                ],
                a.dtype,
            )
            for a, b in zip(first.outputs, second.outputs, strict=True)
        ]
        return self._add("cond", (pred, first, second), outputs)

    def scan(
        self, body: ScanBody, carry: Tensors, xs: Tensors, length: Any, reverse: bool, unroll: int
    ) -> tuple[Tensors, Tensors]:
        count, rows = len(carry), [Tracer(x.sizes[1:], x.dtype) for x in xs]
        block = self.block(
            lambda v: [*itertools.chain(*body(v[:count], v[count:]))], _fresh(carry) + rows
        )
        outer = {size for x in (*carry, *xs) for size in x.sizes}  # others mean nothing outside
        stacks = [
            Tracer(
                [length, *(n if isinstance(n, int) or n in outer else Dim() for n in y.sizes)],
                y.dtype,
            )
            for y in block.outputs[count:]
        ]
        outputs = self._add("scan", (block, carry, xs, length, reverse), _fresh(carry) + stacks)
        return outputs[:count], outputs[count:]

    def while_loop(
        self, test: Callable[[Tensors], Any], body: Callable[[Tensors], Tensors], carry: Tensors
    ) -> Tensors:
        start = test(carry)
        block = self.block(lambda values: [test(new := body(values)), *new], _fresh(carry))
        return self._add("while_loop", (start, block, carry), _fresh(carry))


def _fresh(xs: Tensors) -> list[Tracer]:
    return [Tracer(x.sizes, x.dtype) for x in xs]


def _bound(tensors: list[Tracer]) -> list[Tracer]:
    for tensor in tensors:
        for axis, size in enumerate(tensor.sizes):
            if isinstance(size, Dim):
                size.bind(tensor, axis)
    return tensors


def _forget_guesses(op: str, args: tuple[Any, ...], y: Tracer) -> None:
    """Shape rules take bounds to lie within an axis, and unknown sizes that meet to be equal."""
    sizes = list(y.sizes)
    if op == "index":
        parts = [part for part in args[1] if part is None or isinstance(part, slice)]
        for at, part in enumerate(parts):
            if part and isinstance(sizes[at], Dim) and not part.start is part.stop is None:
                sizes[at] = Dim()
    elif op in BROADCASTING:
        for at in range(-len(sizes), 0):
            met = {x.sizes[at] for x in args if len(x.sizes) >= -at} - {1}
            if len(met) > 1 and isinstance(sizes[at], Dim):
                sizes[at] = Dim()
    y.sizes = tuple(sizes)
