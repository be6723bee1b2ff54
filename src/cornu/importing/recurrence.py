"""Runs a recurrent cell over time, for torch's and ONNX's recurrent operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cornu import ops
from cornu.common.types import Tensor


def recur(
    cell: Callable[..., list[Tensor]],
    x: Tensor,
    state: list[Tensor],
    reverse: bool,
    lengths: Any = None,
) -> tuple[Tensor, list[Tensor]]:
    """Give the first state at each step of `x`, `(time, batch, features)`, and the last states.

    `cell(x_t, *state)` gives the next state. From a row's length on, its outputs are zeros.
    """

    def step(old: list[Tensor], now: Any) -> tuple[list[Tensor], Tensor]:
        new = [ops.cast(y, ops.dtype(s)) for y, s in zip(cell(now[0], *old), old, strict=True)]
        if lengths is None:
            return new, new[0]
        is_on = ops.less(now[1], lengths)[:, None]
        return [ops.where(is_on, *pair) for pair in zip(new, old, strict=True)], ops.where(
            is_on, new[0], 0
        )

    last, outputs = ops.scan(step, state, (x, ops.arange(ops.shape(x)[0])), reverse=reverse)
    return outputs, last
