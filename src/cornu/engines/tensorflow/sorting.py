"""Sorting, searching and reductions by segment."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from cornu.common import dtypes
from cornu.common.types import Tensor
from cornu.engines.tensorflow.modes import target


def keys(x: Tensor) -> Tensor:
    """Give signed integers in the order of `x`, with NaN last: the kernels mishandle it."""
    wide = tf.int64 if x.dtype.size == 8 or x.dtype == tf.uint32 else tf.int32
    if not x.dtype.is_floating:
        return tf.cast(x, wide) + wide.min if x.dtype == tf.uint64 else tf.cast(x, wide)
    x = tf.cast(tf.stop_gradient(x), tf.float64 if wide == tf.int64 else tf.float32)
    bits = tf.bitcast(x, wide)
    return tf.where(tf.math.is_nan(x), wide.max, tf.where(bits < 0, wide.min - bits, bits))


def argsort(x: Tensor) -> Tensor:
    """Order the last axis. `top_k` keeps equal values in their order."""
    length = tf.shape(x)[-1] if x.shape[-1] is None else x.shape[-1]
    return tf.ensure_shape(tf.math.top_k(tf.bitwise.invert(keys(x)), length).indices, x.shape)


def nonzero(x: Tensor) -> Tensor:
    """Give the positions where a vector is true."""
    return tf.cast(tf.where(x)[:, 0], tf.int32)


def searchsorted(ordered: Tensor, values: Tensor, right: bool) -> Tensor:
    """Give the place in `ordered` for each value."""
    if target.is_litert:  # which has no search
        passes = tf.less_equal if right else tf.less
        return tf.reduce_sum(tf.cast(passes(keys(ordered), keys(values)[..., None]), tf.int32), -1)
    found = tf.searchsorted(keys(ordered), keys(values), "right" if right else "left")
    return tf.ensure_shape(found, values.shape)


def segment(values: Tensor, ids: Tensor, count: Any, how: str, in_order: bool) -> Tensor:
    """Combine the rows of `values` that have the same id."""
    result = getattr(tf.math, f"unsorted_segment_{how}")(values, ids, count)
    if how in ("sum", "prod") or not values.dtype.is_floating:
        return result
    # The kernels start from the last finite number, and pass over NaN.
    start = tf.constant(dtypes.extreme(values.dtype.name, how == "min"), values.dtype)
    state = tf.where(tf.math.is_nan(values), 2, tf.cast(values != start, tf.int32))
    state = tf.math.unsorted_segment_max(state, ids, count)
    return tf.where(state == 1, result, tf.where(state == 2, start - start, start))
