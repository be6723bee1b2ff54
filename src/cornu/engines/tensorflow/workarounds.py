"""Stand-ins for the kernels of TensorFlow that lack a case, or differ from the other engines'."""

from __future__ import annotations

import tensorflow as tf

from cornu.common.types import Tensor
from cornu.engines.base import Axes, Binary
from cornu.engines.tensorflow import _compat

# Kernels that are missing, or in half precision round too early.
DTYPE_FALLBACKS = {
    ("bool", "int8"): "add less less_equal max maximum min minimum multiply",
    ("bool int8 int16 uint8 uint16", "int32"): "einsum matmul",
    ("uint16", "int32"): "broadcast_to",
    ("uint32 uint64", "int64"): "einsum matmul",
    ("uint8 uint16 uint32 uint64", "int64"): "power",
    ("float16 bfloat16", "float32"): "average_pool cumprod cumsum erfinv floor_divide mean prod "
    "segment sum",
}


def may_differentiate() -> bool:
    """Tell whether a tape is open or a graph is being built."""
    return _compat.could_possibly_record() or not tf.executing_eagerly()


def layout(x: Tensor) -> str:
    """Name channels-last: left to the default, the eager gradients of 3D windows fail."""
    return ("NWC", "NHWC", "NDHWC")[len(x.shape) - 3]


def loses_nan(y: Tensor) -> bool:
    """Tell whether `y` is for XLA, whose maximum and minimum may pass over NaN in TensorFlow."""
    is_traced = tf.is_symbolic_tensor(y) and y.dtype.is_floating
    return bool(is_traced and _compat.is_in_xla(y.graph))


def splitting_ties(pick: Binary) -> Binary:
    """At a tie, TensorFlow gives the whole gradient to the first operand; the others halve it."""

    def with_split_ties(a: Tensor, b: Tensor) -> Tensor:
        if a.dtype.is_floating and may_differentiate():
            y = 0.5 * pick(a, b) + 0.5 * pick(b, a)
            return tf.where((a != a) | (b != b), a + b, y) if loses_nan(y) else y
        return pick(a, b)

    return with_split_ties


def cumprod(x: Tensor, axis: int) -> Tensor:
    """Give running products. TensorFlow's own gradient is zero at a zero."""
    if not (x.dtype.is_floating and may_differentiate()):
        return tf.math.cumprod(x, axis)
    is_zero, one = tf.equal(x, 0), tf.ones((), x.dtype)
    zeros = tf.cumsum(tf.cast(is_zero, tf.int32), axis)
    first = tf.cumsum(tf.where(is_zero & (zeros == 1), x, 0), axis)
    factor = tf.where(zeros == 0, one, tf.where(zeros == 1, first, 0))
    return tf.math.cumprod(tf.where(is_zero, one, x), axis) * factor


def _is_within(count: Tensor) -> Tensor:
    return (count >= 0) & (count < 8 * count.dtype.size)


def left_shift(x: Tensor, count: Tensor) -> Tensor:
    """Shift. The kernels would limit `count` to the dtype's width less one."""
    return tf.bitwise.left_shift(x, count) * tf.cast(_is_within(count), x.dtype)


def right_shift(x: Tensor, count: Tensor) -> Tensor:
    """Shift, until only the sign is left."""
    sign = tf.cast(-tf.cast(x < 0, tf.int8), x.dtype)
    return tf.where(_is_within(count), tf.bitwise.right_shift(x, count), sign)


def bitcast(x: Tensor, dtype: str) -> Tensor:
    """Reinterpret bits. Where NumPy stretches the last axis, TensorFlow adds or drops one."""
    ours, theirs = x.dtype.size, tf.as_dtype(dtype).size
    if ours == theirs:
        return tf.bitcast(tf.stop_gradient(x), dtype)
    *leading, last = (tf.shape(x)[i] if n is None else n for i, n in enumerate(x.shape))
    sizes = [*leading, last * ours // theirs]
    x = tf.reshape(x, [*sizes, theirs // ours]) if theirs > ours else x
    return tf.reshape(tf.bitcast(tf.stop_gradient(x), dtype), sizes)


def einsum(equation: str, *xs: Tensor) -> Tensor:
    """Drop the axes of size 1 that have to broadcast, which the kernel would refuse."""
    inputs, output = equation.split("->")
    terms, labelled = inputs.split(","), []
    for term, x in zip(terms, xs, strict=True):
        labels = term.replace("...", "." * (len(x.shape) - len(term) + 3))
        labelled.append(list(zip(labels, x.shape, strict=False)))
    long = {label for pairs in labelled for label, size in pairs if size != 1} - {"."}
    operands = list(xs)
    for i, pairs in enumerate(labelled):
        for axis, (label, size) in reversed(list(enumerate(pairs))):
            if size == 1 and label in long:
                operands[i], terms[i] = (
                    tf.squeeze(operands[i], axis),
                    terms[i].replace(label, "", 1),
                )
    return tf.einsum(f"{','.join(terms)}->{output}", *operands)


def dilated(kernel: Tensor, dilation: Axes) -> Tensor:
    """Put zeros between a kernel's weights."""
    for axis, gap in enumerate(dilation):
        parts = tf.unstack(kernel, axis=axis)
        spaced = [x for part in parts for x in (part, *[tf.zeros_like(part)] * (gap - 1))]
        kernel = tf.stack(spaced[: len(spaced) - gap + 1], axis)
    return kernel


def depthwise(x: Tensor, kernel: Tensor, stride: int, padding: str, dilation: Axes) -> Tensor:
    """Convolve with one group for each channel, over one or two axes."""
    if len(dilation) == 1:
        return depthwise(x[:, None], kernel[None], stride, padding, (1, *dilation))[:, 0]
    kernel = tf.reshape(kernel, (*kernel.shape[:2], x.shape[-1], -1))
    return tf.nn.depthwise_conv2d(x, kernel, (1, stride, stride, 1), padding, "NHWC", dilation)
