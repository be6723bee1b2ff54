"""The GRU over a whole sequence, as a kernel that engines may override."""

from __future__ import annotations

from typing import Any

from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.ops.composites import linear
from cornu.ops.control_flow import scan
from cornu.ops.fusable import fusable
from cornu.ops.nn.lstm import Activation
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy.manipulation import expand_dims, split, swapaxes


def gru_step(
    scores: Tensor,
    h: Tensor,
    recurrent: Tensor,
    bias: Tensor | None,
    dropout_mask: Tensor | None,
    reset_after: bool,
    gate: Activation,
    activation: Activation,
) -> Tensor:
    """Return the next state, from the input's scores for update gate, reset gate and candidate."""
    gate, activation = gate or local.engine.sigmoid, activation or local.engine.tanh
    update, reset, candidate = split(scores, 3, -1)
    dropped_h, gates = h if dropout_mask is None else h * dropout_mask, 2 * h.shape[-1]
    hidden_scores = split(
        linear(dropped_h, recurrent if reset_after else recurrent[:, :gates], bias),
        2 + reset_after,
        -1,
    )
    update, reset = gate(update + hidden_scores[0]), gate(reset + hidden_scores[1])
    from_state = (
        reset * hidden_scores[2]
        if reset_after
        else linear(reset * dropped_h, recurrent[:, gates:], None)
    )
    candidate = activation(candidate + from_state)
    return candidate + update * (h - candidate)


def split_bias(bias: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """Return the input's bias and the state's, which only a GRU with `reset_after` has."""
    return (bias, None) if bias is None or len(bias.shape) == 1 else (bias[0], bias[1])


@fusable
def gru(
    x: Tensor,
    h: Tensor,
    kernel: Tensor,
    recurrent: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    dropout_mask: Tensor | None,
    reset_after: bool,
    gate: Activation,
    activation: Activation,
) -> tuple[Tensor, Tensor]:
    """Return every step's output, and the last. The arguments are those of `lstm.lstm`."""
    input_bias, recurrent_bias = split_bias(bias)

    def step(h: Tensor, inputs: Any) -> tuple[Tensor, Tensor]:
        scores, step_mask = inputs
        new = gru_step(
            scores, h, recurrent, recurrent_bias, dropout_mask, reset_after, gate, activation
        )
        new = new if step_mask is None else ew.where(step_mask, new, h)
        return new, new

    step_mask = None if mask is None else expand_dims(swapaxes(mask, 0, 1), -1)
    h, outputs = scan(step, h, (linear(swapaxes(x, 0, 1), kernel, input_bias), step_mask))
    return swapaxes(outputs, 0, 1), h
