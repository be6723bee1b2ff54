"""Wrappers for the kernels of TensorFlow that lack a dtype, or differ from the other engines'."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from cornu.engines.base import Binary
from cornu.types import Tensor

Primitive = Callable[..., Tensor]


def _detour(fn: Primitive, lacking: set[Any], instead: Any) -> Primitive:
    def apply(x: Tensor, *rest: Any) -> Tensor:
        if x.dtype not in lacking:
            return fn(x, *rest)
        y = fn(*[tf.cast(arg, instead) if tf.is_tensor(arg) else arg for arg in (x, *rest)])
        return tf.cast(y, x.dtype)

    return apply


def with_bools(fn: Primitive) -> Primitive:
    """Let `fn` take booleans, for which it then gives booleans."""
    return _detour(fn, {tf.bool}, tf.int8)


def in_float32(fn: Primitive) -> Primitive:
    """Run `fn` in float32 for half precision, where it is missing or rounds too early."""
    return _detour(fn, {tf.float16, tf.bfloat16}, tf.float32)


def sharing_ties(pick: Binary) -> Binary:
    """At a tie, TensorFlow gives the whole gradient to the first operand; the others halve it."""
    return lambda a, b: 0.5 * pick(a, b) + 0.5 * pick(b, a) if a.dtype.is_floating else pick(a, b)
