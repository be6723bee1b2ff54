"""Runs a masked LSTM or GRU on a fused kernel that knows no masks, and reads no length back.

Each sequence's real steps are moved to its start, where the padding cannot reach them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Tensor

_SHUT = 1e4  # saturates a sigmoid exactly, and fits float16


def _steps_at(x: Tensor, indices: Tensor) -> Tensor:
    """Pick steps of each sequence, with primitives: the op would wait to check the indices."""
    engine = local.engine
    batch, steps, features = engine.shape(x)
    starts = engine.multiply(engine.arange(0, batch, 1, "int32"), OPS["cast"](steps, "int32"))
    return engine.take(engine.reshape(x, (batch * steps, features)), indices + starts[:, None], 0)


def _packed(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Give the steps with the real ones first and zeros after them, and the mask of those."""
    order = OPS["argsort"](OPS["cast"](OPS["logical_not"](mask), "int32"))
    kept = _steps_at(mask[..., None], order)
    return OPS["where"](kept, _steps_at(x, order), 0), kept


def _unpacked(outputs: Tensor, start: Tensor, mask: Tensor) -> Tensor:
    """Give each step the output of the last real one so far, or else the initial state."""
    counts = OPS["cumsum"](OPS["cast"](mask, "int32"), 1)
    return _steps_at(OPS["concatenate"]([start[:, None], outputs], 1), counts)


def masked_gru(run: Callable[..., Any], x: Tensor, h: Tensor, *rest: Any) -> Any:
    """Compute the composite `gru` with `run`, which does so without a mask."""
    kernel, recurrent, bias, mask, *options = rest
    outputs, _ = run(_packed(x, mask)[0], h, kernel, recurrent, bias, None, *options)
    outputs = _unpacked(outputs, h, mask)
    return outputs, outputs[:, -1]


def masked_lstm(run: Callable[..., Any], x: Tensor, h: Tensor, c: Tensor, *rest: Any) -> Any:
    """Compute the composite `lstm` with `run`, which does so without a mask.

    Only the last cell state comes out of a kernel. So one more feature marks the padding, and its
    weights shut the input gate and open the forget gate, which carries the state to the end.
    """
    engine, (kernel, recurrent, bias, mask, *options) = local.engine, rest
    (x, kept), dtype = _packed(x, mask), engine.dtype(x)
    x = engine.concatenate([x, engine.cast(engine.logical_not(kept), dtype)], 2)
    gates = [engine.full((1, h.shape[1]), score, dtype) for score in (-_SHUT, _SHUT, 0, 0)]
    kernel = engine.concatenate([kernel, engine.concatenate(gates, 1)], 0)
    outputs, _, c = run(x, h, c, kernel, recurrent, bias, None, *options)
    outputs = _unpacked(outputs, h, mask)
    return outputs, outputs[:, -1], c
