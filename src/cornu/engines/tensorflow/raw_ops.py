"""The commonest primitives as calls to TensorFlow's kernels themselves.

Its public functions take two or three times as long on small tensors, for dispatch and name scopes.
Those remain for ragged tensors, which only they take.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from cornu.common.types import Tensor
from cornu.engines.base import Axes
from cornu.engines.tensorflow._compat import REDUCTIONS, array_ops, math_ops, nn_ops
from cornu.engines.tensorflow.workarounds import loses_nan

Primitive = Callable[..., Tensor]


def _either(kernel: Primitive, public: Primitive) -> Primitive:
    return lambda *xs: (public if tf.RaggedTensor in map(type, xs) else kernel)(*xs)


def _joining(kernel: Primitive, public: Primitive) -> Primitive:
    def join(xs: list[Tensor], axis: int) -> Tensor:
        is_usual = len(xs) > 1 and tf.RaggedTensor not in map(type, xs)
        return (kernel if is_usual else public)(xs, axis)

    return join


def _reduction(name: str) -> Primitive:
    reduce = _either(REDUCTIONS[name], getattr(tf.math, f"reduce_{name}"))
    # A number is made into a tensor many times faster than a tuple.
    return lambda x, axes, keep: reduce(x, axes[0] if len(axes) == 1 else axes, bool(keep))


def _extreme(name: str) -> Primitive:
    reduce = _reduction(name)

    def extreme(x: Tensor, axes: Axes, keep: bool) -> Tensor:
        if not loses_nan(y := reduce(x, axes, keep)):
            return y
        return tf.where(tf.reduce_any(x != x, axes, keep), tf.cast(float("nan"), y.dtype), y)

    return extreme


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    return (math_ops.mat_mul if len(a.shape) == len(b.shape) == 2 else tf.matmul)(a, b)


def _transpose(x: Tensor, axes: Axes) -> Tensor:
    return array_ops.transpose(x, axes) if axes else tf.identity(x)


_KERNELS = {name: name for name in "exp log maximum minimum sigmoid sqrt tanh".split()}
_KERNELS |= {"add": "add_v2", "divide": "real_div", "multiply": "mul", "subtract": "sub"}
PRIMITIVES: dict[str, Any] = {
    **{n: _either(getattr(math_ops, k), getattr(tf.math, n)) for n, k in _KERNELS.items()},
    **{name: _reduction(name) for name in ("all", "any", "mean", "prod", "sum")},
    **{name: _extreme(name) for name in ("max", "min")},
    "concatenate": _joining(array_ops.concat_v2, tf.concat),
    "matmul": _either(_matmul, tf.matmul),
    "stack": _joining(array_ops.pack, tf.stack),
    "transpose": _either(_transpose, tf.transpose),
    "where": _either(math_ops.select_v2, tf.where),
}
bias_add = _either(nn_ops.bias_add, tf.nn.bias_add)
negative = _either(math_ops.neg, tf.negative)
relu = _either(nn_ops.relu, tf.nn.relu)
