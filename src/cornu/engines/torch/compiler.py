"""Compiled steps on torch: forward, backward and updates traced into one graph for Inductor."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import (
    SYMPY_INTERP,
    DimDynamic,
    ShapeEnv,
    StatelessSymbolicContext,
)

from cornu.common.settings import settings
from cornu.common.types import Tensor
from cornu.engines.base import GO_AHEAD, Axes, Step, Tensors
from cornu.engines.torch import _compat, adam
from cornu.engines.torch.parameters import local_shard, sharded_like


class TorchProgram:
    """One graph that updates variables in place. Free axes are symbolic, under guards."""

    def __init__(self, step: Step, state: Tensors, inputs: Tensors, free_axes: list[Axes]) -> None:
        count = len(state)
        shapes = ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
        mode = _compat.FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True)
        fakes = [_fake(mode, local_shard(x), ()) for x in state]
        fakes += [_fake(mode, x, axes) for x, axes in zip(inputs, free_axes, strict=True)]
        learns = [x.requires_grad for x in state]
        self._has_shards = any(local_shard(x) is not x for x in state)

        self._adam: tuple[list[int], Sequence[float], int] | None = None

        def in_place(*arguments: Tensor) -> Tensors:
            # Leaves that want gradients, for steps that call `backward` themselves.
            old = arguments[:count]
            values = [sharded_like(x, model) for x, model in zip(old, state, strict=True)]
            values = [
                x.detach().requires_grad_() if f else x for x, f in zip(values, learns, strict=True)
            ]
            adam.traced.updates = traced = list[adam.TracedUpdate]()
            try:
                updates, outputs = step(values, list(arguments[count:]))
            finally:
                adam.traced.updates = None
            go_ahead = updates.pop(GO_AHEAD, None)
            with torch.no_grad():
                if traced:
                    outputs += self._leave_for_later(traced[-1], updates, go_ahead, len(outputs))
                updates = {at: local_shard(x) for at, x in updates.items() if x is not values[at]}
                if go_ahead is not None:
                    updates = {at: torch.where(go_ahead, x, old[at]) for at, x in updates.items()}
                # Any result may be a view of a variable that is about to be overwritten.
                storage = {id(s): s for s in (x.untyped_storage() for x in arguments)}
                outputs = [y.clone() if id(y.untyped_storage()) in storage else y for y in outputs]
                for position, value in [(i, value.clone()) for i, value in updates.items()]:
                    old[position].copy_(value)
            return outputs

        with _compat.unguarded_convolutions(shapes):
            graph = make_fx(in_place, tracing_mode="symbolic")(*fakes)
            graph.graph.eliminate_dead_code()
            graph.recompile()
            self._run = _optimize(graph, fakes, mode) if settings.inductor else graph
        self._guards = None
        if any(free_axes):
            guards = shapes.produce_guards_expression(fakes[count:], ignore_static=False)
            self._guards = compile(guards or "True", "<guards>", "eval")

    def _leave_for_later(
        self, update: adam.TracedUpdate, updates: dict[int, Tensor], go_ahead: Any, start: int
    ) -> Tensors:
        """Take Adam's update out of `updates`, if they have it whole. Give what it will need."""
        positions = {id(value): at for at, value in updates.items()}
        if len(positions) < len(updates) or not all(id(x) in positions for x in update.new):
            return []
        places = [positions[id(x)] for x in update.new]
        updates.update(zip(places, update.old, strict=True))
        self._adam = places, update.numbers, start
        skip = update.operands[-2].new_zeros(()) if go_ahead is None else (~go_ahead).float()
        return [*update.operands, skip]

    def __call__(self, state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        with torch.no_grad():
            state = list(map(local_shard, state)) if self._has_shards else state
            outputs = self._run(*state, *[x.contiguous() for x in inputs])
            if self._adam is None:
                return [], outputs
            places, numbers, start = self._adam
            adam.update([state[at] for at in places], outputs[start:-1], numbers, outputs[-1])
            return [], outputs[:start]

    def accepts(self, inputs: Tensors) -> bool:
        """Check the sizes against what tracing and compiling assumed."""
        named = {f"t{i}": _blank(x) for i, x in enumerate(inputs)}
        return self._guards is not None and bool(eval(self._guards, SYMPY_INTERP, {"L": named}))


def _blank(x: Tensor) -> Tensor:
    return torch.empty(x.shape, dtype=x.dtype, device="meta")


def _fake(mode: Any, x: Tensor, free: Axes) -> Tensor:
    kinds = [DimDynamic.DYNAMIC if i in free else DimDynamic.STATIC for i in range(x.ndim)]
    example = torch.empty(x.shape, dtype=x.dtype, device=x.device)  # contiguous, and no view
    return mode.from_tensor(example, symbolic_context=StatelessSymbolicContext(dynamic_sizes=kinds))


def _optimize(graph: Any, fakes: Tensors, mode: Any) -> Callable[..., Any]:
    if (compiled := _compat.compile_with_inductor(graph, fakes, mode)) is not None:
        return compiled  # type: ignore[no-any-return]
    settings.inductor = False
    warnings.warn(
        "torch found no C++ compiler, so steps are traced but not optimised. Install g++ or "
        "clang, or name one in the CXX environment variable.",
        stacklevel=2,
    )
    return graph  # type: ignore[no-any-return]
