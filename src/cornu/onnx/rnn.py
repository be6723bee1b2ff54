"""LSTM and GRU as ONNX's own operators, with any mask. Other activations go through a loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu.ir.tracer import Tracer
from cornu.onnx.builder import Builder, Value
from cornu.onnx.elementwise import Rule
from cornu.onnx.manipulation import order_of


def _weights(b: Builder, x: Value, gates: Sequence[int]) -> Value:
    """Give (1, gates * units, ...), with the gates in ONNX's order."""
    rows = b.transpose(x, range(x.rank)[::-1])
    order = (
        np.arange(x.sizes[-1], dtype="int64").reshape(len(gates), -1)[list(gates)].reshape(1, -1)
    )
    return (
        b.Gather(rows, b.constant(order)) if rows.array is None else b.constant(rows.array[order])
    )


def _run(
    b: Builder,
    kind: str,
    x: Value,
    starts: list[Value],
    weights: list[Any],
    mask: Value | None,
    **options: Any,
) -> list[Value]:
    """With a mask, the steps that count go to the front, and their outputs back to their places."""
    batch, length, _ = sizes = x.sizes
    units = starts[0].sizes[-1]
    if mask is not None:
        counts = b.expand(b.cast(mask, "int32"), (batch, length))
        order = b.grow(order_of(b, b.cast(1 - counts, "float32"), length), 2)
        x = b.GatherElements(x, b.expand(order, sizes), axis=1)
        if kind == "LSTM":
            is_idle = b.GatherElements(b.grow(1 - counts, 2), order, axis=1) > 0
            x = b.Concat(b.Where(is_idle, 0, x), b.cast(is_idle, x.dtype), axis=2)
            weights = [b.Concat(weights[0], _holding(b, units, x.dtype), axis=2), *weights[1:]]
    given = [b.transpose(x, (1, 0, 2)), *weights, None, *(b.grow(start, 0) for start in starts)]
    steps, *ends = b.node(kind, given, [x.dtype] * (1 + len(starts)), hidden_size=units, **options)
    steps, ends = b.transpose(b.drop(steps, 1), (1, 0, 2)), [b.drop(end, 0) for end in ends]
    if mask is None:
        return [steps, *ends]
    seen = b.expand(b.grow(b.CumSum(counts, b.constant(1, "int64")), 2), [batch, length, units])
    steps = b.GatherElements(b.Concat(b.grow(starts[0], 1), steps, axis=1), seen, axis=1)
    return [steps, b.drop(b.span(steps, 1, -1), 1), *ends[1:]]


def _holding(b: Builder, units: int, dtype: str) -> Value:
    """Give the weights of a feature that shuts the input gate and opens the forget gate.

    It keeps the memory through the idle steps. OpenVINO overlooks ONNX's `sequence_lens`.
    """
    return b.constant(np.repeat([-3e4, 0, 3e4, 0], units).reshape(1, -1, 1), dtype)


def _bias(b: Builder, bias: Value | None, gates: Sequence[int]) -> Value | None:
    """ONNX has one for the input and then one for the state."""
    if bias is None:
        return None
    rows = _weights(b, bias, gates)
    if bias.rank == 2:
        return b.reshape(b.transpose(rows, (0, 2, 1)), [1, 2 * bias.sizes[1]])
    if rows.array is not None:
        return b.constant(np.concatenate([rows.array, np.zeros_like(rows.array)], 1))
    return b.Concat(rows, b.constant(np.zeros((1, *bias.sizes)), bias.dtype), axis=1)


def _lstm(b: Builder, y: Tracer, x: Value, h: Value, c: Value, *rest: Any) -> list[Value] | None:
    kernel, recurrent, bias, mask, *unusual = rest
    if any(option is not None for option in unusual):
        return None
    gates = (0, 3, 1, 2)
    weights = [_weights(b, kernel, gates), _weights(b, recurrent, gates), _bias(b, bias, gates)]
    return _run(b, "LSTM", x, [h, c], weights, mask)


def _gru(b: Builder, y: Tracer, x: Value, h: Value, *rest: Any) -> list[Value] | None:
    kernel, recurrent, bias, mask, noise, reset_after, *activations = rest
    if any(option is not None for option in (noise, *activations)):
        return None
    gates = (0, 1, 2)
    weights = [_weights(b, kernel, gates), _weights(b, recurrent, gates), _bias(b, bias, gates)]
    return _run(b, "GRU", x, [h], weights, mask, linear_before_reset=int(reset_after))


RULES: dict[str, Rule] = {"fused.gru": _gru, "fused.lstm": _lstm}
