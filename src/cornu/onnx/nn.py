"""Products, convolutions, pooling and normalisation as ONNX's own operators."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from cornu.common import dtypes
from cornu.common.types import Config
from cornu.engines.base import Axes, same_padding
from cornu.ir.tracer import Tracer
from cornu.onnx.builder import Builder, Value
from cornu.onnx.elementwise import Rule
from cornu.onnx.manipulation import pad


def _linear(b: Builder, y: Tracer, x: Value, kernel: Value, bias: Value | None) -> Value:
    if bias is None:
        return b.MatMul(x, kernel)
    return (
        b.Gemm(x, kernel, bias)
        if x.rank == 2 and x.dtype in dtypes.FLOATS
        else b.MatMul(x, kernel) + bias
    )


def _einsum(b: Builder, y: Tracer, equation: str, *xs: Value) -> Value:
    """Runtimes are far better at MatMul, which any plain product of two can be."""
    *terms, result = re.split(",|->", equation)
    if len(xs) != 2 or "." in equation or any(len(set(term)) != len(term) for term in terms):
        return b.Einsum(*xs, equation=equation)
    first, second = (dict(zip(t, x.sizes, strict=True)) for t, x in zip(terms, xs, strict=True))
    batch = [k for k in result if k in first and k in second]
    left, right = ([k for k in result if k in own and k not in batch] for own in (first, second))
    contracted = [k for k in first if k not in result]
    if {*contracted} != second.keys() - {*result} or any(
        (first[k] == 1) != (second[k] == 1) for k in contracted
    ):
        return b.Einsum(*xs, equation=equation)

    def matrices(x: Value, sizes: dict[str, Any], *groups: list[str]) -> Value:
        x = b.transpose(x, [list(sizes).index(k) for group in groups for k in group])
        return b.reshape(x, [math.prod(sizes[k] for k in group) for group in groups])

    rows = [left] if batch or not left else [[k] for k in left]
    stacks = [[k] for k in batch]
    product = b.MatMul(
        matrices(xs[0], first, *stacks, *rows, contracted),
        matrices(xs[1], second, *stacks, contracted, right),
    )
    sizes, order = dict(zip(result, y.sizes, strict=True)), batch + left + right
    product = product.sized(
        [math.prod(sizes[k] for k in group) for group in (*stacks, *rows, right)]
    )
    return b.transpose(
        b.reshape(product, [sizes[k] for k in order]), [order.index(k) for k in result]
    )


def _channels_first(b: Builder, x: Value) -> Value:
    return b.transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)])


def _channels_last(b: Builder, x: Value, rank: int) -> Value:
    return b.transpose(x, [0, *range(2, rank), 1])


def _kernel(b: Builder, kernel: Value) -> Value:
    return b.transpose(kernel, [kernel.rank - 1, kernel.rank - 2, *range(kernel.rank - 2)])


def _framed(
    b: Builder, x: Value, window: Axes, strides: Axes, padding: str, dilation: Axes, fill: float
) -> tuple[Value, Config]:
    """Give a channels-first `x` and the attributes for sliding over it."""
    options: Config = {"kernel_shape": list(window), "strides": list(strides)}
    if not all(isinstance(width, int) for width in window):  # ONNX then takes the kernel's
        del options["kernel_shape"]
    sizes, x = x.sizes[1:-1], _channels_first(b, x)
    if padding == "valid":
        return x, options
    if all(isinstance(n, int) or step == 1 for n, step in zip(sizes, strides, strict=True)):
        pads = same_padding(sizes, window, strides, dilation)
        return x, options | {"pads": [pair[side] for side in (0, 1) for pair in pads]}
    if max(dilation) == 1 and all(w >= step for w, step in zip(window, strides, strict=True)):
        return x, options | {"auto_pad": "SAME_UPPER"}  # runtimes disagree in the other cases
    pads = [(0, 0), (0, 0)]
    for size, width, step, gap in zip(sizes, window, strides, dilation, strict=True):
        total = b.Max(b.ints([(width - 1) * gap - (size - 1) % step]), 0)
        pads.append((total / 2, total - total / 2))
    return pad(b, x, pads, fill), options


def _conv(
    b: Builder,
    y: Tracer,
    x: Value,
    kernel: Value,
    strides: Axes,
    padding: str,
    dilation: Axes,
    bias: Any = None,
) -> Value:
    framed, options = _framed(b, x, kernel.sizes[:-2], strides, padding, dilation, 0)
    options |= {"dilations": list(dilation), "group": x.sizes[-1] // kernel.sizes[-2]}
    return _channels_last(
        b, b.Conv(framed, _kernel(b, kernel), *[bias] * (bias is not None), **options), x.rank
    )


def _conv_transpose_valid(
    b: Builder, y: Tracer, x: Value, kernel: Value, strides: Axes, dilation: Axes
) -> Value:
    options = {"strides": list(strides), "dilations": list(dilation)}
    return _channels_last(
        b, b.ConvTranspose(_channels_first(b, x), _kernel(b, kernel), **options), x.rank
    )


def _pool(kind: str, fill: float) -> Rule:
    def rule(b: Builder, y: Tracer, x: Value, window: Axes, strides: Axes, padding: str) -> Value:
        def pooled(x: Value) -> tuple[Value, Config]:
            framed, options = _framed(b, x, window, strides, padding, (1,) * len(window), fill)
            return b.op(kind, framed, **options), options

        result, options = pooled(x)
        if kind == "AveragePool" and padding == "same" and not {"pads", "auto_pad"} & set(options):
            result = result / pooled(b.expand(b.constant(1, x.dtype), [1, *x.sizes[1:-1], 1]))[0]
        return _channels_last(b, result, x.rank)

    return rule


def _layer_norm(
    b: Builder, y: Tracer, x: Value, axes: Axes, gamma: Any, beta: Any, epsilon: Any
) -> Value | None:
    is_last = tuple(axes) == tuple(range(axes[0], x.rank))
    if not is_last or isinstance(epsilon, Value) or not b.has("LayerNormalization"):
        return None
    gamma = gamma or b.expand(b.constant(1, x.dtype), x.sizes[axes[0] :])
    return b.LayerNormalization(
        x, gamma, *[beta] * (beta is not None), axis=axes[0] - x.rank, epsilon=float(epsilon)
    )


def _batch_norm(
    b: Builder,
    y: Tracer,
    x: Value,
    mean: Value,
    variance: Value,
    axis: int,
    offset: Any,
    scale: Any,
    epsilon: Any,
) -> Value | None:
    count = x.sizes[axis]
    vectors = [v for v in (scale, offset, mean, variance) if v is not None]
    if (
        x.rank < 2
        or isinstance(epsilon, Value)
        or any(v.sizes != (count,) or v.array is None for v in vectors)
    ):
        return None
    scale, offset = (
        scale or b.constant(np.ones(count), x.dtype),
        offset or b.constant(np.zeros(count), x.dtype),
    )
    order = [at for at in range(x.rank) if at != axis % x.rank]
    order.insert(1, axis % x.rank)
    result = b.BatchNormalization(
        b.transpose(x, order), scale, offset, mean, variance, epsilon=float(epsilon)
    )
    return b.transpose(result, np.argsort(order).tolist())


RULES: dict[str, Rule] = {
    "average_pool": _pool("AveragePool", 0),
    "conv": _conv,
    "det": lambda b, y, x: b.Det(x),
    "einsum": _einsum,
    "fused.conv_bias": _conv,
    "fused.layer_norm": _layer_norm,
    "fused.linear": _linear,
    "fused.log_softmax": lambda b, y, x, axis: b.LogSoftmax(x, axis=axis),
    "fused.softmax": lambda b, y, x, axis: b.Softmax(x, axis=axis),
    "matmul": lambda b, y, x, other: b.MatMul(x, other),
    "max_pool": _pool("MaxPool", -math.inf),
    "fused.batch_normalization": _batch_norm,
    "fused.conv_transpose_valid": _conv_transpose_valid,
}
