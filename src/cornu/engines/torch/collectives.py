"""Collectives between torch's processes. They have gradients, and a trace can hold them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Placement

from cornu.common.types import Tensor
from cornu.engines.base import Tensors
from cornu.engines.torch import _compat

# The placements before and after, each with one entry for each axis of the mesh.
Move = tuple[Sequence[Placement], Sequence[Placement]]


def moved(x: Tensor, mesh: Any, move: Move) -> Tensor:
    """Take this process's part of a tensor to other placements, by DTensor's own collectives."""
    if tuple(move[0]) == tuple(move[1]):
        return x.view_as(x)
    before = DTensor.from_local(x.contiguous(), mesh, move[0], run_check=False)
    # Scatter first, so that an all-reduce between machines has only a shard to carry.
    scattered = [b if a.is_partial() and b.is_shard() else a for a, b in zip(*move, strict=True)]
    if scattered not in (list(move[0]), list(move[1])):
        before = before.redistribute(mesh, scattered)
    return _compat.once_arrived(before.redistribute(mesh, move[1]).to_local())


class _Redistribute(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, mesh: Any, move: Move, back: Move) -> Tensor:
        context.arguments = mesh, back, move
        return moved(x, mesh, move).detach()  # as a view, it could not be changed in place

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return redistribute(grad, *context.arguments), None, None, None


def redistribute(x: Tensor, mesh: Any, move: Move, back: Move) -> Tensor:
    """Like `moved`, and the gradient makes the move `back`."""
    return _Redistribute.apply(x, mesh, move, back)


def all_reduce(xs: Tensors, group: Any) -> Tensors:
    """Sum tensors over a process group, in one collective for each dtype."""
    sums = list(xs)
    for dtype in dict.fromkeys(x.dtype for x in xs):
        chosen = [at for at, x in enumerate(xs) if x.dtype is dtype]
        joined = torch.cat([xs[at].detach().reshape(-1) for at in chosen])
        parts = _compat.all_reduce(joined, group).split([xs[at].numel() for at in chosen])
        for at, part in zip(chosen, parts, strict=True):
            sums[at] = part.view(xs[at].shape)
    return sums


class _AllReduce(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, group: Any) -> Tensor:
        context.group = group
        return _compat.all_reduce(x.contiguous(), group)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _AllReduce.apply(grad, context.group), None


def all_reduce_with_grad(x: Tensor, group: Any = None) -> Tensor:
    """Sum one tensor over a group, by default of all processes. So is its gradient."""
    return _AllReduce.apply(x, group or torch.distributed.group.WORLD)
