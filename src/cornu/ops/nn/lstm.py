"""The LSTM over a whole sequence, as a kernel that engines may override."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.ops.composites import linear
from cornu.ops.control_flow import scan
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy.manipulation import expand_dims, split, swapaxes

Activation = Callable[[Tensor], Tensor] | None


def lstm_step(
    gates: Tensor, memory: Tensor, gate: Activation, activation: Activation
) -> tuple[Tensor, Tensor]:
    """Give the output and the new memory, from the four gates' scores."""
    gate, activation = gate or local.engine.sigmoid, activation or local.engine.tanh
    admit, keep, candidate, show = split(gates, 4, -1)
    memory = gate(keep) * memory + gate(admit) * activation(candidate)
    return gate(show) * activation(memory), memory


@fusable
def lstm(
    x: Tensor,
    h: Tensor,
    c: Tensor,
    kernel: Tensor,
    recurrent: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    noise: Tensor | None,
    gate: Activation,
    activation: Activation,
) -> tuple[Tensor, Tensor, Tensor]:
    """Give every step's output, and the last `h` and `c`, for `x` of (batch, steps, features).

    A masked step keeps the states and repeats the output before it. `noise` multiplies `h` on its
    way into each step. The activations are sigmoid and tanh where they are None.
    """

    def step(carry: Any, inputs: Any) -> tuple[Any, Tensor]:
        (h, c), (scores, counts) = carry, inputs
        scores = scores + local.engine.matmul(h if noise is None else h * noise, recurrent)
        new = lstm_step(scores, c, gate, activation)
        if counts is not None:
            new = ew.where(counts, new[0], h), ew.where(counts, new[1], c)
        return new, new[0]

    counts = None if mask is None else expand_dims(swapaxes(mask, 0, 1), -1)
    (h, c), outputs = scan(step, (h, c), (linear(swapaxes(x, 0, 1), kernel, bias), counts))
    return swapaxes(outputs, 0, 1), h, c
