"""All-reduces gradients in a few large buckets, while the backward pass goes on."""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

from cornu.common.types import Tensor
from cornu.engines.base import Tensors

_FIRST, _LATER = 1 << 20, 25 << 20  # bytes; a small first one gets the transfers going


class GradientBuckets:
    """Groups tensors from the last to the first, as their gradients tend to come.

    DTensors are left out: their gradients are reduce-scattered instead.
    """

    def __init__(self, xs: Tensors) -> None:
        self._groups: list[list[int]] = []
        filling: dict[Any, tuple[list[int], int]] = {}
        for at in reversed(range(len(xs))):
            if not isinstance(x := xs[at], DTensor):
                group, size = filling.pop(x.dtype, ([], 0))
                group, size = [*group, at], size + x.nbytes
                if size < (_LATER if self._groups else _FIRST):
                    filling[x.dtype] = group, size
                else:
                    self._groups.append(group)
        self._groups += [group for group, _ in filling.values()]
        self._ready: dict[int, Tensor] = {}
        self._sent: list[tuple[Tensor, Any]] = []

    def watching(self, xs: Tensors) -> Tensors:
        """Give `xs`, whose gradients will be sent as soon as a group has them all."""
        for group in self._groups:
            for at in group:
                xs[at].register_hook(functools.partial(self._arrived, at))
        return xs

    def _arrived(self, at: int, grad: Tensor) -> None:
        self._ready[at] = grad
        self._send()

    def _send(self) -> None:
        # Strictly in order, which is the same in all processes.
        for group in self._groups[len(self._sent) :]:
            if any(at not in self._ready for at in group):
                return
            joined = torch.cat([self._ready[at].detach().reshape(-1) for at in group])
            self._sent.append((joined, dist.all_reduce(joined, async_op=True)))

    def results(self, xs: Tensors) -> Tensors:
        """Send whatever of `xs` has not been sent, and give the sums."""
        self._ready, sums = dict(enumerate(xs)), list(xs)
        self._send()
        for group, (joined, work) in zip(self._groups, self._sent, strict=True):
            work.wait()
            for at, part in zip(group, joined.split([xs[at].numel() for at in group]), strict=True):
                sums[at] = part.view(xs[at].shape)
        return sums
