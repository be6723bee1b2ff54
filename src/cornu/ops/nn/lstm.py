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
    gates: Tensor, cell: Tensor, gate: Activation, activation: Activation
) -> tuple[Tensor, Tensor]:
    """Return the output and the new cell state, from the four gates' scores."""
    gate, activation = gate or local.engine.sigmoid, activation or local.engine.tanh
    input_gate, forget_gate, candidate, output_gate = split(gates, 4, -1)
    cell = gate(forget_gate) * cell + gate(input_gate) * activation(candidate)
    return gate(output_gate) * activation(cell), cell


@fusable
def lstm(
    x: Tensor,
    h: Tensor,
    c: Tensor,
    kernel: Tensor,
    recurrent: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    dropout_mask: Tensor | None,
    gate: Activation,
    activation: Activation,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return every step's output, and the last `h` and `c`, for `x` of (batch, steps, features).

    A masked step keeps the states and repeats the output before it. `dropout_mask` multiplies `h`
    on its way into each step. The activations are sigmoid and tanh where they are None.
    """

    def step(carry: Any, inputs: Any) -> tuple[Any, Tensor]:
        (h, c), (scores, step_mask) = carry, inputs
        scores = scores + local.engine.matmul(
            h if dropout_mask is None else h * dropout_mask, recurrent
        )
        new = lstm_step(scores, c, gate, activation)
        if step_mask is not None:
            new = ew.where(step_mask, new[0], h), ew.where(step_mask, new[1], c)
        return new, new[0]

    step_mask = None if mask is None else expand_dims(swapaxes(mask, 0, 1), -1)
    (h, c), outputs = scan(step, (h, c), (linear(swapaxes(x, 0, 1), kernel, bias), step_mask))
    return swapaxes(outputs, 0, 1), h, c
