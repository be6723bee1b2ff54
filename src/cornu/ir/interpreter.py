"""Runs a recording on an engine, as a Python function that does nothing but call its kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from cornu import tree
from cornu.common.registry import COMPOSITES
from cornu.engines.base import Array, Engine, Program, Tensors
from cornu.ir.graph import free_tensors, has_loop, mapped, tensors_in
from cornu.ir.in_place import OVERWRITE
from cornu.ir.recorder import Block, Node
from cornu.ir.tracer import Tracer

_FOLDED_SIZE = 1 << 16  # what follows from constants is computed once, up to this many values
Function = Callable[..., Tensors]


class Interpreter:
    """Makes functions of blocks. They take a block's inputs, and then its `free` tensors.

    Args:
        compiles_loops: Compile the bodies of loops, which the engine cannot do with a whole loop.
    """

    def __init__(
        self, engine: Engine, arrays: Mapping[Tracer, Array], compiles_loops: bool = False
    ) -> None:
        self._engine, self._arrays, self._compiles_loops = engine, arrays, compiles_loops

    def free(self, block: Block) -> list[Tracer]:
        """List the outer tensors that a block uses, other than constants."""
        return [x for x in free_tensors(block) if x not in self._arrays]

    def function(self, block: Block) -> Function:
        """Write the block as Python, with a line for each node. That has the least overhead."""
        engine, parameters = self._engine, [*block.inputs, *self.free(block)]
        known = {
            x: engine.from_numpy(self._arrays[x]) for x in free_tensors(block) if x in self._arrays
        }
        names: dict[Tracer, str] = {}
        scope: dict[str, Any] = {}

        def text(x: Any) -> str:
            if isinstance(x, Tracer) and x not in known:
                return names.setdefault(x, f"v{len(names)}")
            if type(x) in (list, tuple) and tensors_in(x):
                items = "".join(f"{text(item)}, " for item in x)
                return f"[{items}]" if type(x) is list else f"({items})"
            scope[name := f"c{len(scope)}"] = known[x] if isinstance(x, Tracer) else x
            return name

        last_use = {x: node for node in block.nodes for x in tensors_in(node.args)}
        kept = set(block.outputs)
        lines = [f"def run({', '.join(map(text, parameters))}):"]
        for node in block.nodes:
            fn, args = self._call(node)
            is_listed = len(node.outputs) != 1 or node.op in _CONTROL
            used = dict.fromkeys(tensors_in(args))
            if self._is_foldable(node) and all(x in known for x in used):
                result = fn(*mapped(args, known.__getitem__))
                known.update(zip(node.outputs, result if is_listed else [result], strict=True))
                continue
            target = text(node.outputs if is_listed else node.outputs[0])
            lines.append(f"{target} = {text(fn)}({', '.join(map(text, args))})")
            dead = [x for x in used if last_use[x] is node and x not in kept and x not in known]
            lines += [f"del {', '.join(map(text, dead))}"] if dead else []
        lines.append(f"return [{', '.join(map(text, block.outputs))}]")
        exec(compile("\n    ".join(lines), "<recording>", "exec"), scope)
        return scope["run"]  # type: ignore[no-any-return]

    def _is_foldable(self, node: Node) -> bool:
        # A loop writes into its copy.
        if node.op in ("copy", OVERWRITE, *_CONTROL) or self._engine.tracing():
            return False
        return all(math.prod(y.sizes) <= _FOLDED_SIZE for y in node.outputs)  # type: ignore[operator]

    def _call(self, node: Node) -> tuple[Callable[..., Any], Any]:
        """Give the function that computes a node, and its arguments."""
        if node.op in _CONTROL:
            return getattr(self, f"_{node.op}")(*node.args)  # type: ignore[no-any-return]
        if not node.op.startswith("fused."):
            return getattr(self._engine, node.op), node.args
        name, engine, is_single = node.op.removeprefix("fused."), self._engine, not node.outputs[1:]
        kernel, composite = engine.fused[name], COMPOSITES[name]

        def fused(*args: Any) -> Any:
            if (y := kernel(*args)) is NotImplemented:
                y = engine.as_one(composite, args)
            if not isinstance(y, (list, tuple, dict)):
                return y
            ys = [part for part in tree.flatten(y) if isinstance(part, engine.tensor_class)]
            return ys[0] if is_single else ys

        return fused, node.args

    def _cond(self, pred: Tracer, *branches: Block) -> tuple[Function, Any]:
        engine, functions = self._engine, list(map(self.function, branches))

        def run(pred: Any, *outer: Tensors) -> Tensors:
            yes, no = (functools.partial(f, *xs) for f, xs in zip(functions, outer, strict=True))
            return (yes if pred else no)() if engine.has_value(pred) else engine.cond(pred, yes, no)

        return run, (pred, *map(self.free, branches))

    def _scan(
        self, body: Block, start: Tensors, xs: Tensors, length: int, reverse: bool
    ) -> tuple[Function, Any]:
        function = self.function(body)

        def run(start: Tensors, xs: Tensors, outer: Tensors) -> Tensors:
            def step(carry: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
                results = function(*carry, *rows, *outer)
                return results[: len(carry)], results[len(carry) :]

            carry, ys = self._engine.scan(step, start, xs, length, reverse, 1)
            return [*carry, *ys]

        return run, (list(start), list(xs), self.free(body))

    def _while_loop(self, go: Tracer, body: Block, start: Tensors) -> tuple[Function, Any]:
        is_compiled = self._compiles_loops and not has_loop(body)
        function = self._compiled(body) if is_compiled else self.function(body)

        def run(carry: Tensors, outer: Tensors) -> Tensors:
            def step(values: Tensors) -> Tensors:
                return function(*values[1:], *outer)

            return self._engine.while_loop(lambda values: values[0], step, carry)[1:]

        return run, ([go, *start], self.free(body))

    def _compiled(self, body: Block) -> Function:
        """Compile a loop's body on its first call. What it overwrites is the program's state."""
        engine, programs = self._engine, list[Program]()
        overwritten = {node.args[0] for node in body.nodes if node.op == OVERWRITE}
        slots = [at for at, x in enumerate(body.inputs) if x in overwritten]

        def step(state: Tensors, inputs: Tensors) -> tuple[dict[int, Any], Tensors]:
            rest, held = iter(inputs), dict(zip(slots, state, strict=True))
            count = len(state) + len(inputs)
            args = [held[at] if at in held else next(rest) for at in range(count)]
            go, *new = Interpreter(engine, self._arrays).function(body)(*args)
            others = [y for at, y in enumerate(new) if at not in held]
            return dict(enumerate(new[at] for at in slots)), [go, *others]

        def run(*args: Any) -> Tensors:
            state, inputs = [args[at] for at in slots], list(args)
            for at in reversed(slots):
                del inputs[at]
            if not programs:
                programs.append(engine.compile(step, state, inputs, [()] * len(inputs), True, True))
            results = list(programs[0](state, inputs)[1])
            for at, x in zip(slots, state, strict=True):
                results.insert(at + 1, x)
            return results

        return run


_CONTROL = ("cond", "scan", "while_loop")
