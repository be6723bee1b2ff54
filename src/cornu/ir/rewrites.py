"""Cheaper forms of single nodes. A rule takes the output and the arguments, and may give None."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from cornu.engines.attention import Attention
from cornu.engines.base import Axes, Engine
from cornu.engines.quantized_matrix import FEW_ROWS
from cornu.ir.tracer import Tracer


class Graph(Protocol):
    """What a rule needs of the `Simplifier`."""

    engine: Engine

    def source(self, x: Tracer, op: str) -> Any: ...

    def emit(self, op: str, sizes: Sequence[Any], dtype: str, *args: Any) -> Tracer: ...


def _reshaped(g: Graph, x: Tracer, sizes: Sequence[Any]) -> Tracer:
    return g.emit("reshape", sizes, x.dtype, x, tuple(sizes))


def _transposed(g: Graph, x: Tracer, axes: Sequence[int]) -> Tracer:
    return g.emit("transpose", [x.sizes[i] for i in axes], x.dtype, x, tuple(axes))


def _size(x: Tracer) -> Any:
    return math.prod(x.sizes)


def _reshape(g: Graph, y: Tracer, x: Tracer, sizes: Any) -> Tracer | None:
    if earlier := g.source(x, "reshape"):
        return _reshaped(g, earlier[0], y.sizes)
    return x if x.sizes == y.sizes else None


def _transpose(g: Graph, y: Tracer, x: Tracer, axes: Axes) -> Tracer | None:
    if earlier := g.source(x, "transpose"):
        return _transposed(g, earlier[0], [earlier[1][i] for i in axes])
    return x if list(axes) == sorted(axes) else None


def _broadcast_to(g: Graph, y: Tracer, x: Tracer, sizes: Any) -> Tracer | None:
    return _reshaped(g, x, y.sizes) if _size(x) == _size(y) else None


def _index(g: Graph, y: Tracer, x: Tracer, key: tuple[Any, ...]) -> Tracer | None:
    if stacked := g.source(x, "stack"):
        parts, axis = stacked
        if axis < len(key) and type(key[axis]) is int and not any(k is None for k in key[:axis]):
            return g.emit("index", y.sizes, y.dtype, parts[key[axis]], key[:axis] + key[axis + 1 :])
    if filled := g.source(x, "full"):
        return g.emit("full", y.sizes, y.dtype, y.sizes, *filled[1:])
    return _broadcast_to(g, y, x, y.sizes)


def _linear(g: Graph, y: Tracer, x: Tracer, kernel: Tracer, bias: Any = None) -> Tracer | None:
    """Few rows get a kernel that reads the matrix once, as it is stored."""
    rows = math.prod(x.shape[:-1])  # type: ignore[arg-type]
    if "matvec" not in g.engine.fused or len(kernel.sizes) != 2 or y.dtype != "float32":
        return None
    if not 0 < rows <= FEW_ROWS:
        return None
    stored = g.source(kernel, "transpose")
    args = _reshaped(g, x, (rows, x.sizes[-1])), stored[0] if stored else kernel, bool(stored), bias
    return _reshaped(g, g.emit("fused.matvec", (rows, y.sizes[-1]), y.dtype, *args), y.sizes)


def _unrepeated(g: Graph, x: Tracer) -> Tracer | None:
    """Undo `ops.repeat` on the heads of keys or values, `(batch, length, heads, depth)`."""
    copies = found[0] if (found := g.source(x, "reshape")) else None
    if len(x.sizes) != 4 or copies is None or not (found := g.source(copies, "broadcast_to")):
        return None
    (batch, length, heads, depth), column = x.sizes, found[0]
    count = copies.sizes[1] if len(copies.sizes) == 3 else 0
    if not count or heads % count or column.sizes != (batch * length * heads // count, 1, depth):
        return None
    if copies.sizes != (column.sizes[0], count, depth):
        return None
    return _reshaped(g, column, (batch, length, heads // count, depth))


def _attention(g: Graph, y: Tracer, *args: Any) -> Tracer | None:
    """Heads share their keys without copies, and a single query gets a kernel of its own."""
    call = Attention(*args)
    key, value = _unrepeated(g, call.key), _unrepeated(g, call.value)
    if key is not None and value is not None and key.sizes[2] == value.sizes[2]:
        return g.emit("fused.attention", y.sizes, y.dtype, *call._replace(key=key, value=value))
    is_plain = call.window is call.bias is call.cap is None and not (call.causal or call.dropout)
    rows, mask = (y.sizes[0], call.key.sizes[1]), call.mask
    if "decode_attention" not in g.engine.fused or not is_plain or y.sizes[1] != 1:
        return None
    if mask is None or mask.sizes[1] != 1:
        return None
    mask = _reshaped(g, mask, (mask.sizes[0], mask.sizes[3]))
    mask = g.emit("broadcast_to", rows, "bool", mask, rows)
    stored = [g.source(x, "transpose") for x in (call.key, call.value)]
    heads_first = all(x and tuple(x[1]) == (0, 2, 1, 3) for x in stored)
    pair = [x[0] for x in stored] if heads_first else (call.key, call.value)
    args = call.query, *pair, mask, call.scale, heads_first
    return g.emit("fused.decode_attention", y.sizes, y.dtype, *args)


RULES: dict[str, Callable[..., Tracer | None]] = {
    "broadcast_to": _broadcast_to,
    "cast": lambda g, y, x, dtype: x if x.dtype == dtype else None,
    "copy": lambda g, y, x: x,
    "fused.attention": _attention,
    "fused.linear": _linear,
    "index": _index,
    "matmul": _linear,
    "reshape": _reshape,
    "stop_gradient": lambda g, y, x: x,
    "transpose": _transpose,
}
