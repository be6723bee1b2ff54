"""`tf.SparseTensor` as a `SparseFormat`, and how sparse and ragged tensors pass through graphs."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from cornu.common.types import Sizes, Tensor
from cornu.engines.base import Recipe, Tensors


def entries(x: Any) -> tuple[Tensor, Tensor]:
    """Give the positions and the values."""
    x = tf.sparse.reorder(x)
    return tf.cast(x.indices, tf.int32), x.values


def build(positions: Tensor, values: Tensor, sizes: Sizes) -> Any:
    """Make a sparse tensor with each position once, in order, as TensorFlow's kernels expect."""
    wide = [size if isinstance(size, int) else tf.cast(size, tf.int64) for size in sizes]
    steps = tf.convert_to_tensor([math.prod(wide[i + 1 :]) for i in range(len(wide))], tf.int64)
    flat, ids = tf.unique(tf.reduce_sum(tf.cast(positions, tf.int64) * steps, 1))
    summable = tf.cast(values, tf.int32) if values.dtype.is_bool else values
    totals = tf.cast(tf.math.unsorted_segment_sum(summable, ids, tf.size(flat)), values.dtype)
    shape, order = tf.convert_to_tensor(wide, tf.int64), tf.argsort(flat)
    result = tf.SparseTensor(
        tf.gather(flat, order)[:, None] // steps % shape, tf.gather(totals, order), shape
    )
    result.set_shape([size if isinstance(size, int) else None for size in sizes])
    return result


def dense(x: Any) -> Tensor:
    """Give a plain tensor."""
    return tf.ensure_shape(tf.sparse.to_dense(tf.sparse.reorder(x)), x.shape)


def _together(form: Any, parts: Tensors) -> Any:
    x = tf.nest.pack_sequence_as(form, parts, expand_composites=True)
    if isinstance(x, tf.SparseTensor):
        x.set_shape(form.shape)
    return x


def take_apart(x: Any) -> tuple[Tensors, Recipe]:
    """Give the plain tensors in a sparse or ragged one."""
    parts = tf.nest.flatten(x, expand_composites=True)
    return parts, Recipe(_together, tf.type_spec_from_value(x), len(parts))
