"""Primitives that make, reduce, order and rearrange tensors, in ONNX. `y` describes the result."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from cornu.common import dtypes
from cornu.common.types import Sizes
from cornu.engines.base import Axes
from cornu.ir.tracer import Tracer
from cornu.onnx.builder import Builder, Value
from cornu.onnx.elementwise import Rule, is_float

_END = 2**63 - 1


def _reduction(kind: str) -> Rule:
    def rule(b: Builder, y: Tracer, x: Value, axes: Axes, keepdims: bool) -> Value:
        result = b.reduce(kind, x, axes, keepdims)
        if kind in ("Max", "Min") and is_float(x):
            # What becomes of NaN, and of nothing but infinities, is left to the runtime.
            end = -math.inf if kind == "Max" else math.inf
            others = b.reduce(
                "Sum", b.Where(b.is_nan(x), x, b.cast(~b.Equal(x, end), x.dtype)), axes, keepdims
            )
            return b.Where(others > 0, result, b.Where(b.Equal(others, 0), end, others))
        return result

    return rule


def _position(kind: str) -> Rule:
    def rule(b: Builder, y: Tracer, x: Value, axis: int) -> Value:
        best = _reduction(kind)(b, y, x, (axis,), True)
        wins = b.Equal(x, best) | b.is_nan(x) if is_float(x) else b.Equal(x, best)
        places = b.reshape(b.positions(x.sizes[axis]), [x.sizes[axis], *[1] * (x.rank - axis - 1)])
        size = x.sizes[axis]
        kind_of_place = "float32" if isinstance(size, int) and size <= 2**24 else "int32"  # faster
        return b.reduce(
            "Min", b.Where(wins, *(b.scalar(n, kind_of_place) for n in (places, size))), [axis]
        )

    return rule


def _cumprod(b: Builder, y: Tracer, x: Value, axis: int) -> Value:
    size, ones = x.sizes[axis], [1] * (x.rank - axis - 1)
    places = b.positions(size)
    is_later = b.reshape(b.grow(places, 0) > b.grow(places, 1), [size, size, *ones])
    return b.reduce("Prod", b.Where(is_later, 1, b.grow(x, axis)), [axis + 1])


def order_of(b: Builder, x: Value, size: Any) -> Value:
    """Give the positions that sort the last axis, equal values in their own order."""
    return b.node("TopK", [x, b.ints([size])], [x.dtype, "int64"], axis=-1, largest=0)[1]


def _argsort(b: Builder, y: Tracer, x: Value) -> Value:
    if not is_float(x):
        return order_of(b, x, x.sizes[-1])
    order = order_of(b, b.Where(b.is_nan(x), math.inf, x), x.sizes[-1])
    holes = b.GatherElements(b.cast(b.is_nan(x), "float32"), order, axis=-1)
    return b.GatherElements(order, order_of(b, holes, x.sizes[-1]), axis=-1)


def _searchsorted(b: Builder, y: Tracer, ordered: Value, values: Value, right: bool) -> Value:
    column = b.grow(values, 1)
    before = b.LessOrEqual(ordered, column) if right else ordered < column
    if is_float(values):
        before = before | (b.is_nan(column) if right else b.is_nan(column) & ~b.is_nan(ordered))
    return b.reduce("Sum", b.cast(before, "int32"), [1])


def _segment(b: Builder, y: Tracer, x: Value, ids: Value, count: Any, how: str, _: bool) -> Value:
    b.require(18 if how in ("max", "min") else 16, "Scattering with a reduction")
    kind = "uint8" if y.dtype == "bool" else y.dtype
    start = {"sum": 0, "prod": 1}.get(how, dtypes.extreme(kind, how == "min"))
    places = b.expand(b.reshape(ids, [x.sizes[0], *[1] * (x.rank - 1)]), x.sizes)
    mode = {"sum": "add", "prod": "mul"}.get(how, how)

    def scattered(x: Value, start: Any, mode: str) -> Value:
        return b.ScatterElements(
            b.expand(b.constant(start, x.dtype), y.sizes), places, x, axis=0, reduction=mode
        )

    if how in ("max", "min") and is_float(x):
        return b.Where(
            scattered(b.cast(b.is_nan(x), x.dtype), 0, "add") > 0,
            math.nan,
            scattered(x, start, mode),
        )
    return scattered(x, start, mode)


def _arange(b: Builder, y: Tracer, start: Any, stop: Any, step: Any, dtype: str) -> Value:
    work = "int32" if dtype in dtypes.INTEGERS else "float32"
    work = f"{work[:-2]}64" if dtypes.bits(dtype) == 64 else work
    return b.Range(*(b.scalar(bound, work) for bound in (start, stop, step)))


def _index(b: Builder, y: Tracer, x: Value, key: tuple[Any, ...]) -> Value:
    parts = [part for part in key if part is not None]
    for axis, part in reversed(list(enumerate(parts))):
        if not isinstance(part, slice):
            x = b.Gather(x, b.scalar(part, "int64"), axis=axis)
        elif any(bound is not None for bound in (part.start, part.stop, part.step)):
            x = b.span(
                x, axis, part.start or 0, _END if part.stop is None else part.stop, part.step or 1
            )
    kept = [part for part in key if part is None or isinstance(part, slice)]
    new = [at for at, part in enumerate(kept) if part is None]
    return b.grow(x, *new) if new else x


def flip(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Reverse along some axes."""
    return functools.reduce(lambda x, axis: b.span(x, axis, -1, -_END, -1), axes, x)


def pad(b: Builder, x: Value, widths: Sequence[Sizes], value: Any) -> Value:
    """Pad with a number."""
    return b.pad(
        x, b.ints(pair[side] for side in (0, 1) for pair in widths), b.scalar(value, x.dtype)
    )


def _take_along_axis(b: Builder, y: Tracer, x: Value, indices: Value, axis: int) -> Value:
    expanded = [*y.sizes[:axis], x.sizes[axis], *y.sizes[axis + 1 :]]
    return b.GatherElements(
        b.expand(x, expanded), b.expand(as_indices(b, indices), y.sizes), axis=axis
    )


def as_indices(b: Builder, x: Value) -> Value:
    """Give integers in a dtype that ONNX indexes with."""
    return x if x.dtype == "int32" else b.cast(x, "int64")


def _sample(kind: str) -> Rule:
    def rule(b: Builder, y: Tracer, seed: Any, sizes: Sizes, dtype: str) -> Value:
        return b.node(kind, [b.expand(b.constant(0, dtype), y.sizes)], [dtype])[0]

    return rule


# These only move values, so they take any dtype, and the two parts of a complex one in turn.
MOVES: dict[str, Rule] = {
    "broadcast_to": lambda b, y, x, sizes: b.expand(x, y.sizes),
    "concatenate": lambda b, y, xs, axis: b.Concat(*xs, axis=axis),
    "copy": lambda b, y, x: x,
    "flip": lambda b, y, x, axes: flip(b, x, axes),
    "index": _index,
    "fused.gather": lambda b, y, x, at, axis: (
        b.Gather(x, as_indices(b, at), axis=axis) if at.dtype in dtypes.INTEGERS else None
    ),
    "reshape": lambda b, y, x, sizes: b.reshape(x, y.sizes),
    "stack": lambda b, y, xs, axis: b.Concat(*(b.grow(x, axis) for x in xs), axis=axis),
    "stop_gradient": lambda b, y, x: x,
    "take": lambda b, y, x, at, axis: b.Gather(x, as_indices(b, at), axis=axis),
    "take_along_axis": _take_along_axis,
    "transpose": lambda b, y, x, order: b.transpose(x, order),
    "cast": lambda b, y, x, dtype: b.cast(x, dtypes.PARTS.get(dtype, dtype)),
}
RULES: dict[str, Rule] = {
    **{name: _reduction(name.title()) for name in ("max", "mean", "min", "prod", "sum")},
    "all": lambda b, y, x, axes, keep: b.Equal(b.reduce("Sum", 1 - x, axes, keep), 0),
    "any": lambda b, y, x, axes, keep: b.reduce("Sum", x, axes, keep) > 0,
    "arange": _arange,
    "argmax": _position("Max"),
    "argmin": _position("Min"),
    "argsort": _argsort,
    "cumprod": _cumprod,
    "cumsum": lambda b, y, x, axis: b.CumSum(x, b.constant(axis, "int64")),
    "full": lambda b, y, sizes, value, dtype: b.expand(b.scalar(value, dtype), y.sizes),
    "nonzero": lambda b, y, x: b.drop(b.NonZero(x), 0),
    "normal": _sample("RandomNormalLike"),
    "pad": lambda b, y, *args: pad(b, *args),
    "searchsorted": _searchsorted,
    "segment": _segment,
    "uniform": _sample("RandomUniformLike"),
}
