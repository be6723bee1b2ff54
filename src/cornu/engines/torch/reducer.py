"""Gradients that `DistributedDataParallel` all-reduces while the backward pass goes on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from cornu.engines.base import Tensors


class _Weights(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, xs: Tensors) -> None:
        super().__init__()
        # DDP has to look for unused weights, and complains if it finds none.
        unused = xs[0].new_zeros(1)
        self.weights = torch.nn.ParameterList([x.detach() for x in (unused, *xs)])

    def forward(self, fn: Callable[[], Any]) -> Any:
        return fn()


class Reducer:
    """Serves any function of tensors like `xs`, which are replicated over a process group."""

    def __init__(self, xs: Tensors, group: Any) -> None:
        module, self._count = _Weights(xs), group.size()
        self._leaves = list(module.weights)[1:]
        self._ddp = DistributedDataParallel(
            module, process_group=group, init_sync=False, find_unused_parameters=True
        )

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors
    ) -> tuple[Tensors, Tensors]:
        """See `DistributedContext.value_and_grad`."""
        xs, outputs = self._leaves, []
        for leaf, primal in zip(xs, primals, strict=True):
            leaf.data = primal.detach()

        def loss() -> Any:
            outputs.extend(fn(xs))
            return outputs[0] * self._count  # DDP takes the mean

        with torch.enable_grad():
            if (total := self._ddp(loss)).requires_grad:
                total.backward(inputs=xs)
        grads = [torch.zeros_like(x) if x.grad is None else x.grad for x in xs]
        for leaf in self._leaves:
            leaf.grad, leaf.data = None, leaf.new_empty(0)
        return [y.detach() if y.requires_grad else y for y in outputs], grads
