"""Compiled steps on torch: forward, backward and updates traced into one graph for Inductor."""

from __future__ import annotations

import warnings
from collections.abc import Callable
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
from cornu.engines.base import Axes, Step, Tensors
from cornu.engines.torch import _compat


class TorchProgram:
    """One graph that updates variables in place. Free axes are symbolic, under guards."""

    def __init__(self, step: Step, state: Tensors, inputs: Tensors, free_axes: list[Axes]) -> None:
        count = len(state)
        shapes = ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
        mode = _compat.FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True)
        fakes = [_fake(mode, x, ()) for x in state]
        fakes += [_fake(mode, x, axes) for x, axes in zip(inputs, free_axes, strict=True)]
        learns = [x.requires_grad for x in state]

        def in_place(*arguments: Tensor) -> Tensors:
            # Leaves that want gradients, for steps that call `backward` themselves.
            values = [x.detach().requires_grad_(f) for x, f in zip(arguments, learns, strict=False)]
            updates, outputs = step(values, list(arguments[count:]))
            with torch.no_grad():
                # Any result may be a view of a variable that is about to be overwritten.
                outputs = [y.clone() for y in outputs]
                for position, value in [(i, value.clone()) for i, value in updates.items()]:
                    arguments[position].copy_(value)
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

    def __call__(self, state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        with torch.no_grad():
            return [], self._run(*state, *[x.contiguous() for x in inputs])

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
