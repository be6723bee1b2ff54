"""TensorFlow's overrides for fusable composites."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from cornu.engines.base import Axes
from cornu.engines.tensorflow import direct, gaps, nonfinite, ordering
from cornu.state import local
from cornu.types import Tensor


def _linear(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return NotImplemented
    if len(x.shape) == 2:
        return direct.bias_add(direct.PRIMITIVES["matmul"](x, kernel), bias)
    y = _linear(tf.reshape(x, (-1, kernel.shape[0])), kernel, bias)
    return local.engine.reshape(y, (*local.engine.shape(x)[:-1], kernel.shape[1]))


def _conv_bias(x: Tensor, kernel: Tensor, *options: Any) -> Tensor:
    *window, bias = options
    return (
        NotImplemented
        if bias is None
        else tf.nn.bias_add(local.engine.conv(x, kernel, *window), bias)
    )


def _spread(x: Tensor, kernel: Tensor, strides: Axes, dilation: Axes) -> Tensor:
    kernel = gaps.dilated(kernel, dilation) if max(dilation) > 1 else kernel
    batch, *sizes, _ = local.engine.shape(x)
    sizes = [(n - 1) * s + k for n, s, k in zip(sizes, strides, kernel.shape, strict=False)]
    shape = [batch, *sizes, kernel.shape[-2]]
    y = tf.nn.conv_transpose(x, kernel, shape, list(strides), "VALID", gaps.layout(x))
    return local.engine.reshape(y, shape)


def _resample(x: Tensor, sizes: Axes, method: str, antialias: bool) -> Tensor:
    if method != "bilinear" or antialias or x.dtype != tf.float32:
        return NotImplemented
    return tf.image.resize(x, sizes)


def _overwrite(x: Tensor, starts: Any, updates: Tensor) -> Tensor:
    if gaps.may_differentiate() or not starts:  # XLA needs the starts to be constants
        return NotImplemented
    stops = [start + size for start, size in zip(starts, updates.shape, strict=True)]
    return tf.raw_ops.TensorStridedSliceUpdate(
        input=x, begin=list(starts), end=stops, strides=[1] * len(stops), value=updates
    )


def _tally(ids: Tensor, count: Any) -> Tensor:
    if not tf.executing_eagerly():  # XLA needs `count` to be a constant
        return NotImplemented
    return tf.raw_ops.Bincount(
        arr=tf.cast(ids, tf.int32), size=count, weights=tf.zeros(0, tf.int32)
    )


def _forward(fn: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Use `fn` on floats, where no gradient can be asked for: it may differ at kinks."""

    def apply(x: Tensor, *rest: Any) -> Tensor:
        suits = x.dtype in (tf.float32, tf.float64) and not gaps.may_differentiate()
        return fn(x, *rest) if suits else NotImplemented

    return apply


def _floats(fn: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *rest: fn(x, *rest) if x.dtype.is_floating else NotImplemented


FUSED: dict[str, Callable[..., Any]] = {
    "clip": _forward(lambda x, low, high: tf.minimum(tf.maximum(x, low), high)),
    "divide_no_nan": _forward(tf.math.divide_no_nan),
    "elu": _forward(lambda x, alpha: tf.nn.elu(x) if alpha == 1 else NotImplemented),
    "fmod": _forward(tf.truncatemod),
    "inverse": tf.linalg.inv,
    "isfinite": _forward(tf.math.is_finite),
    "largest": lambda x, k, is_stable: tf.math.top_k(ordering.keys(x), k).indices,
    "leaky_relu": _forward(tf.nn.leaky_relu),
    "nextafter": _forward(tf.math.nextafter),
    "overwrite": _overwrite,
    "relu6": _floats(lambda x: tf.nn.relu6(nonfinite.unfused(x))),
    "resample": _resample,
    "rolled": _floats(tf.roll),
    "tally": _tally,
    "trace": _floats(
        lambda x, *where: (
            tf.linalg.trace(x) if (len(x.shape), *where) == (2, 0, 0, 1) else NotImplemented
        )
    ),
    "selu": _forward(tf.nn.selu),
    "softplus": _forward(tf.math.softplus),
    "softsign": _forward(tf.nn.softsign),
    "spread": _spread,
    "conv_bias": _conv_bias,
    "linear": _linear,
    "log_softmax": tf.nn.log_softmax,
    "relu": _floats(nonfinite.relu),
    "softmax": nonfinite.softmax,
    "sparse_crossentropy": tf.nn.sparse_softmax_cross_entropy_with_logits,
}
