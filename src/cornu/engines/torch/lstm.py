"""The LSTM on torch: fused where it can be, and one opaque op in a trace.

A trace would unroll the loop, and so be tied to one length. The opaque op runs the eager LSTM
instead, and keeps autograd's record of it for a second op that computes the gradients.
"""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from cornu.common.registry import COMPOSITES
from cornu.common.state import local, scoped
from cornu.common.types import Tensor
from cornu.engines import registry
from cornu.engines.torch import _compat
from cornu.engines.torch.modes import tracing
from cornu.engines.torch.rnn import has_kernel, run_layer

_records: dict[int, tuple[list[Tensor], Sequence[Tensor]]] = {}
_tickets = itertools.count()


def has_lstm_kernel(x: Tensor, *args: Any) -> bool:
    """Tell whether `lstm` can take these arguments of the composite."""
    mask, noise, *activations = args[5:]
    if local.gradient_depth > 1:  # neither form has a second derivative
        return False
    if _is_opaque():  # a user's function may read variables
        return all(f is None or f.__module__.startswith("cornu.") for f in activations)
    if torch.compiler.is_exporting() and not isinstance(x.shape[1], int):
        return False  # torch's would be tied to one length
    return all(option is None for option in (mask, noise, *activations)) and has_kernel(x)


def _is_opaque() -> bool:
    """Tell whether to trace one custom op. An exported artifact could not refer to that."""
    return tracing() and not torch.compiler.is_exporting()


def lstm(*args: Any) -> Any:
    """Compute the composite `lstm`."""
    x, h, c, kernel, recurrent, bias, _, _, *activations = args
    if _is_opaque():
        names = " ".join("-" if f is None else f"{f.__module__}:{f.__name__}" for f in activations)
        wanted = [torch.is_grad_enabled() and t is not None and t.requires_grad for t in args[:8]]
        return tuple(_forward(*args[:8], names, wanted)[:3])
    weights = [kernel.t(), recurrent.t(), *([] if bias is None else [bias, torch.zeros_like(bias)])]
    outputs, h, c = run_layer(torch.lstm, x, (h[None].contiguous(), c[None].contiguous()), weights)
    return outputs, h[0], c[0]


def _function(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(sys.modules[module], attribute) if attribute else None


def _fresh(x: Tensor) -> Tensor:
    return x.detach().clone(memory_format=torch.contiguous_format)


@torch.library.custom_op("cornu::lstm", mutates_args=())  # type: ignore[untyped-decorator]
def _forward(
    x: torch.Tensor,
    h: torch.Tensor,
    c: torch.Tensor,
    kernel: torch.Tensor,
    recurrent: torch.Tensor,
    bias: torch.Tensor | None,
    mask: torch.Tensor | None,
    noise: torch.Tensor | None,
    activations: str,
    wanted: list[bool],
) -> list[torch.Tensor]:
    tensors = (x, h, c, kernel, recurrent, bias, mask, noise)
    with (
        scoped(engine=registry.load("torch")),
        _compat.enable_autograd(),
        torch.set_grad_enabled(any(wanted)),
    ):
        # Copies, because a compiled graph reuses its buffers once it has no more need of them.
        inputs = [
            t if t is None or not any(wanted) else _fresh(t).requires_grad_(learns)
            for t, learns in zip(tensors, wanted, strict=True)
        ]
        args = *inputs, *map(_function, activations.split())
        outputs = (lstm if has_lstm_kernel(*args) else COMPOSITES["lstm"])(*args)
    ticket = torch.tensor(number := next(_tickets))
    if any(wanted):
        _records[number] = (list(itertools.compress(inputs, wanted)), outputs)
        weakref.finalize(ticket.untyped_storage(), _records.pop, number)
    return [*map(_fresh, outputs), ticket]


@_forward.register_fake  # type: ignore[untyped-decorator]
def _forward_shapes(x: Tensor, h: Tensor, *others: Any) -> list[Tensor]:
    shapes = (*x.shape[:2], h.shape[1]), h.shape, h.shape
    return [*(x.new_empty(shape) for shape in shapes), torch.empty((), dtype=torch.int64)]


@torch.library.custom_op("cornu::lstm_backward", mutates_args=())  # type: ignore[untyped-decorator]
def _backward(
    ticket: torch.Tensor, output_grads: list[torch.Tensor], like: list[torch.Tensor]
) -> list[torch.Tensor]:
    inputs, outputs = _records[int(ticket)]
    with _compat.enable_autograd():
        grads = torch.autograd.grad(
            outputs, inputs, output_grads, retain_graph=True, materialize_grads=True
        )
    return list(map(_fresh, grads))


_backward.register_fake(lambda ticket, output_grads, like: [x.new_empty(x.shape) for x in like])


def _remember(ctx: Any, inputs: Any, output: list[Tensor]) -> None:
    *tensors, _, ctx.wanted = inputs
    ctx.save_for_backward(output[3], *itertools.compress(tensors, ctx.wanted))


def _differentiate(ctx: Any, output_grads: list[Tensor]) -> tuple[Any, ...]:
    ticket, *like = ctx.saved_tensors
    grads = iter(_backward(ticket, output_grads[:3], like))
    return *[next(grads) if learns else None for learns in ctx.wanted], None, None


_forward.register_autograd(_differentiate, setup_context=_remember)
