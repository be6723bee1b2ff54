"""Makes a recording that needs no gradients cheaper to run, with rules that keep its results.

Nothing is computed twice or for nothing, and a loop carries neither what it leaves as it is, nor a
stack that it takes apart and puts together again, as it does with a KV cache.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from cornu.common.registry import COMPOSITES, number_positions
from cornu.engines.base import Array, Engine
from cornu.ir import rewrites
from cornu.ir.graph import mapped, tensors_in, without_dead_code
from cornu.ir.recorder import Block, Node
from cornu.ir.tracer import Tracer

_SMALL = 1024  # constants of up to this many bytes are told apart by their values
_PLAIN = (Tracer, bool, int, float, str, type(None))


def _key(args: Any) -> Any:
    if type(args) in (list, tuple):
        return tuple(map(_key, args))
    return id(args) if isinstance(args, (Tracer, Block)) else repr(args)  # 0.0 is not -0.0


def _is_plain(args: Any) -> bool:
    return all(map(_is_plain, args)) if type(args) in (list, tuple) else isinstance(args, _PLAIN)


class Simplifier:
    """Copies a graph node by node. The rules in `rewrites` call `source` and `emit`."""

    def __init__(self, engine: Engine, constants: Mapping[Tracer, Array]) -> None:
        self.engine = engine
        self._sources: dict[Tracer, Node] = {}
        self._made: ChainMap[Any, list[Tracer]] = ChainMap()
        self._nodes: list[Node] = []
        first: dict[Any, Tracer] = {}
        self._new = {
            tensor: first.setdefault((x.dtype, x.shape, x.tobytes()), tensor)
            for tensor, x in constants.items()
            if x.nbytes <= _SMALL
        }

    def source(self, x: Tracer, op: str) -> Any:
        """Give the arguments of the node that makes `x`, if that is an `op`; else None."""
        node = self._sources.get(x)
        return node.args if node is not None and node.op == op else None

    def emit(self, op: str, sizes: Sequence[Any], dtype: str, *args: Any) -> Tracer:
        """Add a node with one output, or what the rules make of it."""
        return self._add(Node(op, args, [Tracer(sizes, dtype)], ""))[0]

    def block(self, block: Block) -> Block:
        """Simplify a block, whose inputs stay."""
        outer = self._nodes, self._made
        self._nodes, self._made = [], self._made.new_child()
        self._copy(block.nodes)
        made = Block(block.inputs, self._nodes, self._renamed(block.outputs))
        self._nodes, self._made = outer
        return without_dead_code(made)

    def _renamed(self, args: Any) -> Any:
        return mapped(args, lambda x: self._new.get(x, x))

    def _copy(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node.body is not None and not self._stays_whole(node):
                self._copy(node.body)
                continue
            args = [self.block(x) if isinstance(x, Block) else self._renamed(x) for x in node.args]
            fresh = [Tracer(y.sizes, y.dtype) for y in node.outputs]
            outputs = self._add(Node(node.op, tuple(args), fresh, node.place))
            self._new.update(zip(node.outputs, outputs, strict=True))

    def _stays_whole(self, node: Node) -> bool:
        """A composite does if the engine has a kernel for it. Its primitives have less overhead."""
        name = node.op.removeprefix("fused.")
        if name not in self.engine.fused or not _is_plain(node.args):
            return False
        numbers = (node.args[at] for at in number_positions(COMPOSITES[name]))
        is_apart = set(node.outputs).isdisjoint(tensors_in(node.args))
        return is_apart and not any(isinstance(x, Tracer) for x in numbers)

    def _add(self, node: Node) -> list[Tracer]:
        rule = rewrites.RULES.get(node.op)
        if rule and (y := rule(self, node.outputs[0], *node.args)) is not None:
            return [y]
        if node.op == "while_loop" and (ys := self._lighter_loop(*node.args)) is not None:
            return ys
        if (key := (node.op, _key(node.args))) not in self._made:
            self._made[key] = node.outputs
            self._nodes.append(node)
            self._sources.update(dict.fromkeys(node.outputs, node))
        return self._made[key]

    def _lighter_loop(self, go: Tracer, body: Block, start: list[Tracer]) -> list[Tracer] | None:
        """Give the results of a loop that carries less, if there can be one."""
        slots = list(zip(start, body.inputs, body.outputs[1:], strict=True))
        made = {y for node in body.nodes for y in node.outputs}
        stacks = {y: args for _, _, y in slots if y in made and (args := self.source(y, "stack"))}
        if not stacks and not any(x is y for _, x, y in slots):
            return None
        firsts, inputs, outputs, prologue = list[Tracer](), list[Tracer](), body.outputs[:1], []
        for first, x, y in slots:
            if x is y:
                self._new[x] = first
                continue
            parts, axis = stacks.get(y, ([y], None))
            own = [x] if axis is None else [Tracer(part.sizes, part.dtype) for part in parts]
            inputs, outputs = inputs + own, outputs + list(parts)
            if axis is None:
                firsts.append(first)
                continue
            prologue.append(Node("stack", (own, axis), [x], ""))
            for at, part in enumerate(parts):
                key = (*[slice(None)] * axis, at)
                firsts.append(self.emit("index", part.sizes, part.dtype, first, key))
        body = self.block(Block(inputs, prologue + body.nodes, outputs))
        fresh = [Tracer(x.sizes, x.dtype) for x in inputs]
        found = iter(self._add(Node("while_loop", (go, body, firsts), fresh, "")))

        def result(first: Tracer, x: Tracer, y: Tracer) -> Tracer:
            if y not in stacks:
                return first if x is y else next(found)
            parts, axis = stacks[y]
            return self.emit("stack", x.sizes, x.dtype, [next(found) for _ in parts], axis)

        return [result(*slot) for slot in slots]
