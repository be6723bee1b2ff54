"""Compiled steps on torch: forward, backward and updates traced into one graph for Inductor."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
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

_patching = threading.RLock()


class TorchProgram:
    """One graph that updates variables in place. Free axes are symbolic, under guards."""

    def __init__(self, step: Step, state: Tensors, inputs: Tensors, free_axes: list[Axes]) -> None:
        count = len(state)
        shapes = ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
        mode = FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True)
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

        with _unguarded(shapes, torch._C, "_select_conv_backend", _kernels_agree):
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


@contextlib.contextmanager
def _unguarded(
    shapes: ShapeEnv, owner: Any, name: str, when: Callable[..., bool] | None = None
) -> Iterator[None]:
    """Keep one of torch's choices, either of which suits any size, from tying a graph to some."""
    with _patching:
        choose = getattr(owner, name, None)
        if choose is None:  # another version of torch: at worst, a graph is compiled once more
            yield
            return

        def unguarded(*args: Any, **kwargs: Any) -> Any:
            is_free = when is None or when(*args[:2])
            with shapes.suppress_guards() if is_free else contextlib.nullcontext():
                return choose(*args, **kwargs)

        setattr(owner, name, unguarded)
        try:
            yield
        finally:
            setattr(owner, name, choose)


def _kernels_agree(x: Tensor, weight: Tensor) -> bool:
    """Tell whether all kernels for this convolution, one of which is chosen later, lay out alike.

    On the CPU they do, unless it is pointwise in 3D or oneDNN is missing.
    """
    alike = weight.fake_device.type == "cpu" and (weight.ndim < 5 or weight.shape[-1] > 1)
    return bool(alike and torch.backends.mkldnn.is_available())


def _blank(x: Tensor) -> Tensor:
    return torch.empty(x.shape, dtype=x.dtype, device="meta")


def _fake(mode: FakeTensorMode, x: Tensor, free: Axes) -> Tensor:
    kinds = [DimDynamic.DYNAMIC if i in free else DimDynamic.STATIC for i in range(x.ndim)]
    example = torch.empty(x.shape, dtype=x.dtype, device=x.device)  # contiguous, and no view
    return mode.from_tensor(example, symbolic_context=StatelessSymbolicContext(dynamic_sizes=kinds))


def _optimize(graph: Any, fakes: Tensors, mode: FakeTensorMode) -> Callable[..., Any]:
    from torch._inductor.codegen.cpp import CppKernel
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.exc import InvalidCxxCompiler

    try:
        with (
            torch.no_grad(),
            torch._guards.tracing(torch._guards.TracingContext(mode)),
            _unguarded(mode.shape_env, CppKernel, "need_use_acc_helper"),  # how to sum many values
        ):
            return compile_fx(graph, fakes)  # type: ignore[no-any-return]
    except Exception as error:
        if not isinstance(getattr(error, "inner_exception", error), InvalidCxxCompiler):
            raise
    settings.inductor = False
    warnings.warn(
        "torch found no C++ compiler, so steps are traced but not optimised. Install g++ or "
        "clang, or name one in the CXX environment variable.",
        stacklevel=2,
    )
    return graph  # type: ignore[no-any-return]
