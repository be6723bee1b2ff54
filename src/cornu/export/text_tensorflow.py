"""Strings and ids in a SavedModel and in LiteRT."""

from __future__ import annotations

import re
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from cornu.common.errors import first_line
from cornu.common.types import Tensor
from cornu.engines.base import Array
from cornu.export.text_ops import TextOps


class LiteRTText(TextOps):
    """LiteRT's own operators can only compare strings, and pick them."""

    target = "LiteRT"

    def find(self, x: Tensor, keys: Array) -> Tensor:
        is_same = tf.equal(tf.reshape(x, (-1, 1)), tf.constant(keys[None]))
        found = tf.reduce_sum(tf.cast(is_same, tf.int32) * tf.range(1, len(keys) + 1), 1)
        return tf.ensure_shape(tf.reshape(found - 1, tf.shape(x)), x.shape)

    def take(self, texts: Array, positions: Tensor) -> Tensor:
        return tf.gather(tf.constant(texts), positions)


def _as_strings(x: Tensor) -> Tensor:
    return x if x.dtype == tf.string else tf.strings.as_string(x)


class SavedModelText(LiteRTText):
    """It uses no lookup table, which as a resource would have to be tracked and initialised."""

    target = "A SavedModel"

    def find(self, x: Tensor, keys: Array) -> Tensor:
        def numbers(x: Tensor) -> Tensor:
            return tf.strings.to_hash_bucket_fast(x, 2**63 - 1) if x.dtype == tf.string else x

        with tf.init_scope():
            known = numbers(tf.constant(keys)).numpy()
        order = np.argsort(known).astype("int32")
        if not np.diff(known[order]).all():  # two keys have one hash
            return super().find(x, keys)
        at = tf.searchsorted(known[order], numbers(flat := tf.reshape(x, (-1,))))
        at = tf.gather(order, tf.minimum(at, len(order) - 1))
        found = tf.where(tf.equal(tf.gather(tf.constant(keys), at), flat), at, -1)
        return tf.ensure_shape(tf.reshape(found, tf.shape(x)), x.shape)

    def require(self, holds: Tensor, y: Tensor, message: str) -> Tensor:
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(holds), [message])]):
            return tf.identity(y)

    def standardize(self, x: Tensor, lowers: bool, strips: bool) -> Tensor:
        x = tf.strings.lower(x) if lowers else x
        return (
            tf.strings.regex_replace(x, f"[{re.escape(string.punctuation)}]", "") if strips else x
        )

    def split(self, x: Tensor, how: str) -> Tensor:
        by_word = how == "whitespace"
        return (
            tf.strings.split(x) if by_word else tf.strings.unicode_split(x, "UTF-8")
        ).to_tensor()

    def call(self, fn: Any, x: Tensor) -> Tensor:
        try:
            y = fn(x)
        except Exception as error:
            self.refuse(f"its function has to be written with `tf.strings` ({first_line(error)})")
        if isinstance(y, tf.Tensor) and y.shape.rank in (None, x.shape.rank):
            return y
        rows = y if isinstance(y, tf.RaggedTensor) else tf.RaggedTensor.from_tensor(y)
        return tf.ragged.boolean_mask(rows, rows != "").to_tensor()

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return tf.strings.join(list(parts), " ")

    def pad(self, tokens: Tensor, count: int) -> Tensor:
        return tf.pad(tokens, [(0, 0), (0, count)], constant_values="")

    def fingerprint(self, x: Tensor) -> Tensor:
        words = tf.bitcast(tf.fingerprint(tf.reshape(_as_strings(x), (-1,))), tf.uint64)
        return tf.ensure_shape(tf.reshape(words, tf.shape(x)), x.shape)

    def bucket(self, x: Tensor, count: int, salt: Sequence[int] | None) -> Tensor:
        if salt is None:
            return tf.strings.to_hash_bucket_fast(_as_strings(x), count)
        key = np.array(salt, "uint64").astype("int64").tolist()
        return tf.strings.to_hash_bucket_strong(_as_strings(x), count, key)
