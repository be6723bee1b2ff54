"""TensorFlow's overrides for `ops.kernels`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from cornu.state import local
from cornu.types import Tensor


def _linear(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return NotImplemented
    if len(x.shape) == 2:
        return tf.nn.bias_add(tf.matmul(x, kernel), bias)
    y = _linear(tf.reshape(x, (-1, kernel.shape[0])), kernel, bias)
    return local.engine.reshape(y, (*local.engine.shape(x)[:-1], kernel.shape[1]))


def _conv_bias(x: Tensor, kernel: Tensor, *options: Any) -> Tensor:
    *window, bias = options
    return (
        NotImplemented
        if bias is None
        else tf.nn.bias_add(local.engine.conv(x, kernel, *window), bias)
    )


FUSED: dict[str, Callable[..., Any]] = {
    "conv_bias": _conv_bias,
    "linear": _linear,
    "log_softmax": tf.nn.log_softmax,
    "relu": tf.nn.relu,
    "softmax": tf.nn.softmax,
    "sparse_crossentropy": tf.nn.sparse_softmax_cross_entropy_with_logits,
}
