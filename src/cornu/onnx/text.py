"""Strings and lookups, in ONNX's standard operators alone."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cornu.engines.base import Array
from cornu.onnx.builder import Builder, Value

_TEXT = "string"


def _constant(b: Builder, *texts: str) -> Value:
    return b.node("Constant", [], [_TEXT], value_strings=list(texts))[0]


def _pad(b: Builder, tokens: Value, count: int) -> Value:
    sizes = b.Concat(b.span(b.Shape(tokens), 0, 0, 1), b.ints([count]), axis=0)
    return b.Concat(tokens, b.Expand(_constant(b, ""), sizes), axis=1)


def _split(b: Builder, x: Value, **options: str) -> list[Value]:
    return b.node("StringSplit", [x], [_TEXT, "int64"], **options)


def _replace(b: Builder, x: Value, old: str, new: str) -> Value:
    """Split at `old`, and join the parts in pairs until one is left."""
    parts, counts = _split(b, x, delimiter=old)
    parts = _pad(b, parts, 1)  # empty strings have none

    def width(y: Value) -> Value:
        return b.Gather(b.Shape(y), b.constant(1, "int64"))

    if new:
        is_inner = b.Range(b.constant(1, "int64"), width(parts) + 1, 1) < b.grow(counts, 1)
        parts = b.StringConcat(parts, b.Where(is_inner, _constant(b, new), _constant(b, "")))
    inputs = [b.fresh("int64", ()), b.fresh("bool", ()), b.fresh(_TEXT, (None, None))]

    def halve() -> list[Value]:
        padded = _pad(b, inputs[2], 1)
        joined = b.StringConcat(b.span(padded, 1, 0, -1, 2), b.span(padded, 1, 1, step=2))
        return [(width(joined) > 1).sized(()), joined.sized((None, None))]

    parts = b.span(parts, 1, 0, b.Max(width(parts) - 1, 1))
    (joined,) = b.node("Loop", [None, width(parts) > 1, parts], [_TEXT], body=b.body(inputs, halve))
    return b.Reshape(joined, b.ints([-1]))


def _find(b: Builder, x: Value, keys: Array) -> Value:
    table = {"keys_strings" if keys.dtype == object else "keys_int64s": keys.tolist()}
    table |= {"values_int64s": list(range(len(keys))), "default_int64": -1}
    return b.node("LabelEncoder", [x], ["int64"], domain="ai.onnx.ml", **table)[0]


def _join(b: Builder, *parts: Value) -> Value:
    space = _constant(b, " ")
    return functools.reduce(lambda x, y: b.StringConcat(b.StringConcat(x, space), y), parts)


RULES: dict[str, Callable[..., Any]] = {
    "text.find": _find,
    "text.join": _join,
    "text.pad": _pad,
    "text.replace": _replace,
    "text.split": lambda b, x: _split(b, x)[0],
    "text.take": lambda b, positions, texts: b.Gather(_constant(b, *texts), positions),
}
