"""Adam's update with torch's fused kernel, which takes all weights in one call.

A trace gets it as one pure op. If that op's results go straight into the variables, the compiled
program leaves it out of its graph, and runs the kernel in place afterwards. That spares the
compiler most of its work: a dozen ops for each weight.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.engines.base import Tensors
from cornu.engines.torch import _compat
from cornu.engines.torch.modes import tracing
from cornu.engines.torch.parameters import local_shard, sharded_like


class TracedUpdate(NamedTuple):
    """One call to the op. `old` and `new` have all weights, then all means, then all squares."""

    old: Tensors
    new: Tensors
    operands: Tensors  # the gradients, the learning rate, and the number of updates so far
    numbers: Sequence[float]


class _Tracing(threading.local):
    updates: list[TracedUpdate] | None = None  # those of the program that is being traced


traced = _Tracing()


@functools.cache
def _huge_step_count(device: Any) -> Tensor:
    return torch.full((), 1e15, dtype=torch.float32, device=device)


def update(
    state: Tensors, operands: Tensors, numbers: Sequence[float], skip: Tensor | None = None
) -> None:
    """Update `state` in place, unless `skip` is a float 1. See `TracedUpdate` for the lists."""
    (*grads, learning_rate, iterations), (beta_1, beta_2, epsilon) = operands, numbers
    learning_rate, step = (
        (learning_rate.item(), iterations.item() + 1)
        if learning_rate.is_cpu
        else (learning_rate, iterations + 1)
    )
    count = len(grads)
    # torch adds epsilon after correcting the bias, and Keras before. So the correction goes
    # into the learning rate, and the kernel is told of so many steps that it makes none.
    _compat.fused_adam(
        state[:count],
        [grad.contiguous() for grad in grads],
        state[count : 2 * count],
        state[2 * count :],
        [],
        [_huge_step_count(grads[0].device)] * count,
        lr=learning_rate * (1 - beta_2**step) ** 0.5 / (1 - beta_1**step),
        beta1=beta_1,
        beta2=beta_2,
        weight_decay=0.0,
        eps=epsilon,
        amsgrad=False,
        maximize=False,
        found_inf=skip,
    )


def _are_sharded_alike(grads: Tensors, *state: Tensors) -> bool:
    """Tell whether each process can update its own shards."""
    layouts = [[getattr(x, "placements", None) for x in xs] for xs in (grads, *state)]
    return all(layout == layouts[0] for layout in layouts)


def adam_in_place(
    storage: list[Tensors], grads: Tensors, lr: Tensor, iterations: Tensor, *numbers: float
) -> bool:
    """See `Engine.adam_in_place`."""
    if tracing() or not all(w.is_contiguous() and w.dtype is torch.float32 for w in storage[0]):
        return False
    if local.replica is not None:
        if not _are_sharded_alike(grads, *storage):
            return False
        grads, *storage = [list(map(local_shard, xs)) for xs in (grads, *storage)]
    update([x for xs in storage for x in xs], [*grads, lr, iterations], numbers)
    return True


def multiply_in_place(storage: Tensors, factor: Tensor) -> bool:
    """See `Engine.multiply_in_place`."""
    if tracing() or any(w.dtype is not torch.float32 for w in storage):
        return False
    _compat.foreach_multiply([local_shard(w.detach()) for w in storage], factor)
    return True


@torch.library.custom_op("cornu::adam", mutates_args=())  # type: ignore[untyped-decorator]
def _updated(
    state: list[torch.Tensor], operands: list[torch.Tensor], numbers: list[float]
) -> list[torch.Tensor]:
    state = [x.clone(memory_format=torch.contiguous_format) for x in state]
    update(state, operands, numbers)
    return state


_updated.register_fake(lambda state, operands, numbers: [x.new_empty(x.shape) for x in state])


def adam_in_trace(
    state: Tensors, grads: Tensors, lr: Tensor, iterations: Tensor, *numbers: float
) -> Tensors | None:
    """See `Engine.adam_in_trace`."""
    if traced.updates is None or any(x.dtype is not torch.float32 for x in state):
        return None
    count = len(grads)
    if not _are_sharded_alike(grads, state[:count], state[count:-count], state[-count:]):
        return None
    operands, floats = [*map(local_shard, grads), lr, iterations], list(map(float, numbers))
    new = list(map(sharded_like, _updated(list(map(local_shard, state)), operands, floats), state))
    traced.updates.append(TracedUpdate(state, new, operands, floats))
    return traced.updates[-1].new
