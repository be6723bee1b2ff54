"""TensorFlow's kernels for composites."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from cornu.common.registry import KernelTable
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.engines.base import Axes, Tensors
from cornu.engines.cudnn_rnn import CudnnRnn
from cornu.engines.tensorflow import _compat, nonfinite, raw_ops, sorting, workarounds

KERNELS = KernelTable()


def _has_bias(*args: Any) -> bool:
    return args[-1] is not None


def _is_float(x: Tensor, *rest: Any) -> bool:
    return bool(x.dtype.is_floating)


def _is_inference(x: Tensor, *rest: Any) -> bool:
    """Hold for floats of which no gradient can be asked: a kernel's may differ at kinks."""
    return x.dtype in (tf.float32, tf.float64) and not workarounds.may_differentiate()


@KERNELS.register("linear", when=_has_bias)
def _linear(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    if len(x.shape) == 2:
        return raw_ops.bias_add(raw_ops.PRIMITIVES["matmul"](x, kernel), bias)
    y = _linear(tf.reshape(x, (-1, kernel.shape[0])), kernel, bias)
    return local.engine.reshape(y, (*local.engine.shape(x)[:-1], kernel.shape[1]))


@KERNELS.register("conv_bias", when=_has_bias)
def _conv_bias(x: Tensor, kernel: Tensor, *options: Any) -> Tensor:
    *window, bias = options
    return tf.nn.bias_add(local.engine.conv(x, kernel, *window), bias)


@KERNELS.register("conv_transpose_valid")
def _conv_transpose_valid(x: Tensor, kernel: Tensor, strides: Axes, dilation: Axes) -> Tensor:
    kernel = workarounds.dilated(kernel, dilation) if max(dilation) > 1 else kernel
    batch, *sizes, _ = local.engine.shape(x)
    sizes = [(n - 1) * s + k for n, s, k in zip(sizes, strides, kernel.shape, strict=False)]
    shape = [batch, *sizes, kernel.shape[-2]]
    y = tf.nn.conv_transpose(x, kernel, shape, list(strides), "VALID", workarounds.layout(x))
    return local.engine.reshape(y, shape)


def _is_plain_bilinear(x: Tensor, sizes: Axes, method: str, antialias: bool) -> bool:
    return method == "bilinear" and not antialias and x.dtype == tf.float32


@KERNELS.register("resample", when=_is_plain_bilinear)
def _resample(x: Tensor, sizes: Axes, *options: Any) -> Tensor:
    return tf.image.resize(x, sizes)


# For its gradient, XLA needs the starts to be constants.
@KERNELS.register(
    "dynamic_update_slice", when=lambda x, starts, _: starts and not workarounds.may_differentiate()
)
def _dynamic_update_slice(x: Tensor, starts: Any, updates: Tensor) -> Tensor:
    stops = [start + size for start, size in zip(starts, updates.shape, strict=True)]
    return tf.raw_ops.TensorStridedSliceUpdate(
        input=x, begin=list(starts), end=stops, strides=[1] * len(stops), value=updates
    )


# XLA needs `count` to be a constant.
@KERNELS.register("bincount_1d", when=lambda ids, count: tf.executing_eagerly())
def _bincount_1d(ids: Tensor, count: Any) -> Tensor:
    return tf.raw_ops.Bincount(
        arr=tf.cast(ids, tf.int32), size=count, weights=tf.zeros(0, tf.int32)
    )


@KERNELS.register("trace", when=lambda x, *at: _is_float(x) and (len(x.shape), *at) == (2, 0, 0, 1))
def _trace(x: Tensor, *where: int) -> Tensor:
    return tf.linalg.trace(x)


@KERNELS.register("crossentropy_and_gradient")
def _crossentropy_and_gradient(labels: Tensor, logits: Tensor) -> Any:
    return tuple(tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels))


def _call_cudnn(kind: str, x: Tensor, states: Tensors, weights: Tensor) -> Tensors:
    h, c = states[0][None], states[-1][None]  # a GRU ignores the second
    outputs, *last = tf.raw_ops.CudnnRNN(
        input=tf.transpose(x, (1, 0, 2)), input_h=h, input_c=c, params=weights, rnn_mode=kind
    )
    return [tf.transpose(outputs, (1, 0, 2)), *(state[0] for state in last[: len(states)])]


def _can_call_cudnn(x: Tensor) -> bool:
    """XLA cannot compile the call, and no CPU has it."""
    if not local.engine.is_accelerated() or x.dtype not in (tf.float16, tf.float32):
        return False
    if local.in_pipeline or _compat.is_in_xla(tf.compat.v1.get_default_graph()):
        return False
    return "CPU" not in tf.identity(x).device.upper()


_CUDNN = CudnnRnn(_call_cudnn)
KERNELS.add(
    "lstm", _CUDNN.lstm, lambda *args: _can_call_cudnn(args[0]) and _CUDNN.suits_lstm(*args)
)
KERNELS.add("gru", _CUDNN.gru, lambda *args: _can_call_cudnn(args[0]) and _CUDNN.suits_gru(*args))
KERNELS.add("inverse", tf.linalg.inv)
KERNELS.add("top_k_indices", lambda x, k, is_stable: tf.math.top_k(sorting.keys(x), k).indices)
KERNELS.add("log_softmax", tf.nn.log_softmax)
KERNELS.add("softmax", nonfinite.softmax)
KERNELS.add("split_last", lambda x, widths: tf.split(x, widths, -1))
KERNELS.add("sparse_crossentropy", tf.nn.sparse_softmax_cross_entropy_with_logits)

KERNELS.add("relu", nonfinite.relu, _is_float)
KERNELS.add("relu6", nonfinite.relu6, _is_float)
KERNELS.add("roll_axis", tf.roll, _is_float)

KERNELS.add("clip", lambda x, low, high: tf.minimum(tf.maximum(x, low), high), _is_inference)
KERNELS.add("divide_no_nan", tf.math.divide_no_nan, _is_inference)
KERNELS.add("elu", lambda x, alpha: tf.nn.elu(x), lambda x, alpha: _is_inference(x) and alpha == 1)
KERNELS.add("fmod", tf.truncatemod, _is_inference)
KERNELS.add("isfinite", tf.math.is_finite, _is_inference)
KERNELS.add("leaky_relu", tf.nn.leaky_relu, _is_inference)
KERNELS.add("nextafter", tf.math.nextafter, _is_inference)
KERNELS.add("selu", tf.nn.selu, _is_inference)
KERNELS.add("softplus", tf.math.softplus, _is_inference)
KERNELS.add("softsign", tf.nn.softsign, _is_inference)
