"""Puts a composite into a trace as one op, which runs it eagerly when the graph runs.

A trace would unroll a composite's loops, which takes long to compile and ties the graph to one
length. The op keeps autograd's record of its run, for a second op that computes the gradients.
"""

from __future__ import annotations

import functools
import itertools
import json
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from cornu.common.registry import COMPOSITES
from cornu.common.state import scoped
from cornu.common.types import Sizes, Tensor
from cornu.engines import registry
from cornu.engines.base import Tensors
from cornu.engines.torch import _compat
from cornu.engines.torch.modes import tracing

_records: dict[int, tuple[Tensors, Tensors]] = {}  # the inputs that want gradients; the outputs
_tickets = itertools.count()


def is_possible() -> bool:
    """Tell whether this is a trace that can hold the op. An exported file could not refer to it."""
    return tracing() and not torch.compiler.is_exporting()


def call(name: str, args: Sequence[Any], results: Sequence[tuple[Sizes, torch.dtype]]) -> Tensors:
    """Trace a composite, whose gradients cannot be differentiated again.

    Args:
        name: The composite's. At run time it goes to its kernel, if that suits.
        args: Tensors, what JSON can hold, and functions at the top level of a module.
        results: The shape and dtype of each result.
    """
    tensors = [x for x in args if isinstance(x, torch.Tensor)]
    wanted = [torch.is_grad_enabled() and x.requires_grad for x in tensors]
    described = _describe(name, [... if isinstance(x, torch.Tensor) else x for x in args])
    sizes = [size for shape, _ in results for size in shape]
    kinds = " ".join(f"{len(shape)}:{dtype}" for shape, dtype in results)
    return list(_forward(tensors, wanted, described, sizes, kinds)[:-1])


# Text, so that a compiled graph can be kept on disk. `torch.compile` need not trace into this.
@_compat.constant_for_dynamo
def _describe(name: str, args: list[Any]) -> str:
    return json.dumps([name, *args], default=_describe_object)


def _describe_object(x: Any) -> dict[str, str]:
    return {} if x is ... else {"module": x.__module__, "name": x.__name__}


@functools.lru_cache(maxsize=256)
def _parse(described: str) -> Any:
    def found(x: dict[str, str]) -> Any:
        return getattr(sys.modules[x["module"]], x["name"]) if x else ...

    return json.loads(described, object_hook=found)


def _own(x: Tensor) -> Tensor:
    """Copy `x`, because a compiled graph reuses a buffer once it has no more need of it."""
    return x.detach().clone(memory_format=torch.contiguous_format)


@torch.library.custom_op("cornu::composite", mutates_args=())  # type: ignore[untyped-decorator]
def _forward(
    tensors: list[torch.Tensor], wanted: list[bool], described: str, sizes: list[int], kinds: str
) -> list[torch.Tensor]:
    engine, learns, (name, *args) = registry.load("torch"), any(wanted), _parse(described)
    with scoped(engine=engine), _compat.enable_autograd(), torch.set_grad_enabled(learns):
        if learns:
            tensors = [_own(x).requires_grad_(f) for x, f in zip(tensors, wanted, strict=True)]
        fill = iter(tensors)
        args = [next(fill) if x is ... else x for x in args]
        if (result := engine.fused[name](*args)) is NotImplemented:
            result = COMPOSITES[name](*args)
    outputs = [result] if isinstance(result, torch.Tensor) else list(result)
    ticket = torch.tensor(number := next(_tickets))
    if learns:
        _records[number] = list(itertools.compress(tensors, wanted)), outputs
        weakref.finalize(ticket.untyped_storage(), _records.pop, number)
    return [*map(_own, outputs), ticket]


@_forward.register_fake  # type: ignore[untyped-decorator]
def _forward_shapes(tensors: Tensors, wanted: Any, described: str, sizes: Any, kinds: str) -> Any:
    rest, outputs = iter(sizes), []
    for rank, dtype in (kind.split(":torch.") for kind in kinds.split()):
        shape = list(itertools.islice(rest, int(rank)))
        outputs.append(tensors[0].new_empty(shape, dtype=getattr(torch, dtype)))
    return [*outputs, torch.empty((), dtype=torch.int64)]


@torch.library.custom_op("cornu::composite_backward", mutates_args=())  # type: ignore[untyped-decorator]
def _backward(
    ticket: torch.Tensor, output_grads: list[torch.Tensor], like: list[torch.Tensor]
) -> list[torch.Tensor]:
    inputs, outputs = _records[int(ticket)]
    pairs = [(y, g) for y, g in zip(outputs, output_grads, strict=True) if y.requires_grad]
    with _compat.enable_autograd():
        ys, upstream = zip(*pairs, strict=True)
        grads = torch.autograd.grad(ys, inputs, upstream, retain_graph=True, materialize_grads=True)
    return list(map(_own, grads))


_backward.register_fake(lambda ticket, output_grads, like: [x.new_empty(x.shape) for x in like])


def _remember(ctx: Any, inputs: Any, output: Tensors) -> None:
    tensors, ctx.wanted, *_ = inputs
    ctx.save_for_backward(output[-1], *itertools.compress(tensors, ctx.wanted))


def _differentiate(ctx: Any, output_grads: Tensors) -> tuple[Any, ...]:
    ticket, *like = ctx.saved_tensors
    grads = iter(_backward(ticket, output_grads[:-1], like))
    return [next(grads) if learns else None for learns in ctx.wanted], None, None, None, None


_forward.register_autograd(_differentiate, setup_context=_remember)
