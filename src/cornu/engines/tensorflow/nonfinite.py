"""The kernels that pass over NaN, or mistake an infinity, with what makes them right."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from cornu.common.types import Tensor
from cornu.engines.base import Axes
from cornu.engines.tensorflow import raw_ops, sorting, workarounds
from cornu.engines.tensorflow._compat import num_elements, numpy_view
from cornu.engines.tensorflow.modes import target


def _if_finite(x: Tensor, usual: Callable[[], Tensor], otherwise: Callable[[], Tensor]) -> Tensor:
    """Branch on a sum, which is the cheapest pass that notices every NaN and infinity."""
    if not tf.executing_eagerly():
        return tf.cond(tf.math.is_finite(tf.reduce_sum(tf.stop_gradient(x))), usual, otherwise)
    x = tf.convert_to_tensor(x)
    # NumPy is done with a small tensor before an op would start.
    is_small = "CPU" in x.device and num_elements(x) < 1 << 14
    is_finite = np.isfinite(numpy_view(x)).all() if is_small else math.isfinite(tf.reduce_sum(x))
    return usual() if is_finite else otherwise()


def _position(find: Callable[..., Tensor], sign: int) -> Callable[[Tensor, int], Tensor]:
    def position(x: Tensor, axis: int) -> Tensor:
        if not x.dtype.is_floating or target.is_litert:
            return find(x, axis, tf.int32)
        x = tf.stop_gradient(x)
        return _if_finite(
            x,
            lambda: find(x, axis, tf.int32),
            lambda: tf.argmax(sorting.keys(x * sign), axis, tf.int32),
        )

    return position


argmax, argmin = _position(tf.argmax, 1), _position(tf.argmin, -1)


def max_pool(x: Tensor, window: Axes, strides: Axes, padding: str) -> Tensor:
    """Take each window's maximum. The kernel starts from the lowest finite number."""
    if len(window) == 3 and x.dtype.size == 2:
        return tf.cast(max_pool(tf.cast(x, tf.float32), window, strides, padding), x.dtype)
    options = window, strides, padding.upper(), workarounds.layout(x)
    y = tf.nn.max_pool(x, *options)
    if target.is_litert or not x.dtype.is_floating:
        return y
    x = tf.stop_gradient(x)

    def corrected() -> Tensor:
        states = tf.where(tf.math.is_nan(x), 2.0, tf.cast(x != -math.inf, tf.float32))
        state = tf.nn.max_pool(states, *options)
        change = tf.where(state == 1, 0.0, tf.where(state == 2, math.nan, -math.inf))
        return y + tf.cast(change, x.dtype)

    return _if_finite(x, lambda: y, corrected)


def unfused(x: Tensor) -> Tensor:
    """Keep the next op out of the product that gave `x`: there, a ReLU makes zero of NaN."""
    is_fusable = not (tf.executing_eagerly() or target.is_litert) and isinstance(x, tf.Tensor)
    return tf.ensure_shape(x, x.shape) if is_fusable else x


def relu(x: Tensor) -> Tensor:
    """Compute `max(x, 0)`."""
    return raw_ops.relu(unfused(x))


def relu6(x: Tensor) -> Tensor:
    """Compute `min(max(x, 0), 6)`."""
    y = tf.nn.relu6(unfused(x))
    return tf.where(tf.math.is_nan(x), x, y) if workarounds.loses_nan(y) else y


def softmax(x: Tensor, axis: int) -> Tensor:
    """Give NaN for a whole row that has one. oneDNN leaves zeros beside it."""
    y = tf.nn.softmax(x, axis)
    if target.is_litert or not isinstance(y, tf.Tensor):
        return y
    return _if_finite(
        y,
        lambda: y,
        lambda: tf.where(
            tf.reduce_any(tf.math.is_nan(y), axis, True), tf.cast(math.nan, y.dtype), y
        ),
    )
