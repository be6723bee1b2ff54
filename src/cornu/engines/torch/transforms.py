"""Custom gradients, recomputation, branches and batching on torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from cornu.common.state import local, scoped
from cornu.common.types import Tensor
from cornu.engines.base import Backward, Tensors
from cornu.engines.torch import _compat
from cornu.engines.torch.modes import tracing


class _CustomGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, backward: Backward, count: int, *tensors: Tensor) -> Any:
        context.rule = backward
        context.save_for_backward(*tensors[count:])
        return tuple(y.clone() for y in tensors[:count])

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        # Recording is on only if these gradients will be differentiated in turn.
        with scoped(gradient_depth=max(local.gradient_depth, int(torch.is_grad_enabled()))):
            grads = context.rule(list(context.saved_tensors), list(upstream))
        return None, None, *upstream, *grads


def with_gradient(ys: Tensors, xs: Tensors, backward: Backward) -> Tensors:
    """Let the gradients of `ys` reach `xs` through `backward`."""
    return list(_CustomGradient.apply(backward, len(ys), *ys, *xs))


def remat(fn: Callable[[Tensors], Tensors], xs: Tensors) -> Tensors:
    """Call `fn`, keeping nothing but its inputs for the backward pass."""
    if not torch.is_grad_enabled() or _compat.functorch_level():  # `torch.func` has no such thing
        return fn(xs)
    options = {"use_reentrant": False, "preserve_rng_state": not tracing()}
    if any(hasattr(x, "part") for x in xs):  # a `Sharded` argument would come back gathered
        return list(checkpoint(lambda: fn(xs), **options))
    return list(checkpoint(lambda *xs: fn(list(xs)), *xs, **options))


def cond(pred: Tensor, yes: Callable[[], Tensors], no: Callable[[], Tensors]) -> Tensors:
    """Run both branches, and keep the results and the gradients of one."""
    pairs = zip(_branch(yes, pred), _branch(no, ~pred), strict=True)
    return [torch.where(pred, a, b) for a, b in pairs]


def _branch(fn: Callable[[], Tensors], is_taken: Tensor) -> Tensors:
    """Let no gradient out of a branch that is not taken, where zero times infinity is NaN."""
    first = _compat.next_node_number()
    ys = fn()
    inside, seen = range(first, _compat.next_node_number()), set()

    def gate(grads: Tensors, _: Tensors) -> tuple[Tensor, ...]:
        return tuple(g if g is None else torch.where(is_taken, g, 0) for g in grads)

    pending = [y.grad_fn for y in ys]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen and _compat.node_number(node) in inside:
            seen.add(node)
            pending += (sources := [x for x, _ in node.next_functions if x is not None])
            if any(_compat.node_number(source) not in inside for source in sources):
                node.register_hook(gate)
    return ys


def vmap(fn: Callable[[Tensors], Tensors], xs: Tensors) -> Tensors | None:
    """Batch `fn`, unless it does what torch cannot batch, such as taking gradients."""
    try:
        return list(torch.vmap(fn)(xs))
    except RuntimeError:  # a real mistake comes up again in the loop
        return None
