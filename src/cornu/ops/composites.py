"""The fusable composites that layers call directly.

They take tensors of the active engine, already of one dtype, and axes that are not negative.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.conversion import to_tensor
from cornu.engines.base import Axes
from cornu.ops.fusable import fusable
from cornu.ops.half_precision import in_float32, upcast
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.sizes import is_known, positions, span


@fusable
def linear(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `x @ kernel + bias` on the last axis of `x`."""
    engine = local.engine
    if len(x.shape) == 2:
        y = engine.matmul(x, kernel)
    else:
        *leading, width = engine.shape(x)
        rows = engine.reshape(x, (math.prod(leading), width))
        y = engine.reshape(engine.matmul(rows, kernel), (*leading, kernel.shape[1]))
    return y if bias is None else engine.add(y, bias)


@fusable
def matvec(x: Tensor, matrix: Tensor, transposed: bool, bias: Tensor | None) -> Tensor:
    """Compute `linear` for a matrix `x` of few rows, where reading `matrix` takes all the time."""
    return linear(x, local.engine.transpose(matrix, (1, 0)) if transposed else matrix, bias)


@fusable
def split_last(x: Tensor, widths: Axes) -> list[Tensor]:
    """Cut the last axis into parts of these widths. A kernel's gradient joins them in one copy."""
    bounds = itertools.pairwise(itertools.accumulate(widths, initial=0))
    return [span(x, len(x.shape) - 1, *pair) for pair in bounds]


@fusable
def integer_linear(x: Tensor, codes: Tensor) -> Tensor:
    """Multiply a matrix of floats that all have values of int8 by one of int8."""
    return local.engine.matmul(x, local.engine.cast(codes, local.engine.dtype(x)))


@fusable
def conv_bias(
    x: Tensor, kernel: Tensor, strides: Axes, padding: str, dilation: Axes, bias: Tensor | None
) -> Tensor:
    """Convolve a channels-last `x`, and add `bias`."""
    y = local.engine.conv(x, kernel, strides, padding, dilation)
    return y if bias is None else local.engine.add(y, bias)


@fusable
def relu(x: Tensor) -> Tensor:
    """Compute `max(x, 0)`, with no gradient at zero."""
    zero = local.engine.number(0, local.engine.dtype(x))
    return ew.where(ew.less_equal(x, zero), zero, x)


@fusable
def gelu(x: Tensor, approximate: bool) -> Tensor:
    """Weight `x` by the normal distribution function, or its tanh approximation."""
    if approximate:
        return x * (0.5 + 0.5 * ew.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x * 0.5 * (ew.erf(x * math.sqrt(0.5)) + 1)  # the form that converters know as GELU


@in_float32
@fusable
def log_softmax(x: Tensor, axis: int) -> Tensor:
    """Compute the logarithm of `softmax`."""
    shifted = x - local.engine.stop_gradient(reductions.max(x, axis, True))
    return shifted - ew.log(reductions.sum(ew.exp(shifted), axis, True))


@in_float32
@fusable
def softmax(x: Tensor, axis: int) -> Tensor:
    """Turn scores into probabilities along `axis`."""
    weights = ew.exp(x - local.engine.stop_gradient(reductions.max(x, axis, True)))
    return weights / reductions.sum(weights, axis, True)


@fusable
def sparse_crossentropy(labels: Tensor, logits: Tensor) -> Tensor:
    """Return minus the log-probability of each label; classes are on the last axis."""
    engine, axis = local.engine, len(labels.shape)
    column = engine.reshape(labels, (*engine.shape(labels), 1))
    picked = engine.take_along_axis(log_softmax(logits, axis), column, axis)
    return -engine.reshape(picked, engine.shape(labels))


@fusable
def layer_norm(
    x: Tensor, axes: Axes, gamma: Tensor | None, beta: Tensor | None, epsilon: float
) -> Tensor:
    """Standardise along sorted `axes`, whose sizes are the shape of `gamma` and `beta`."""
    engine = local.engine
    param_shape = [size if i in axes else 1 for i, size in enumerate(engine.shape(x))]
    centred = x - reductions.mean(x, axes, True)
    y = centred * ew.rsqrt(reductions.mean(centred * centred, axes, True) + epsilon)
    y = y if gamma is None else y * engine.reshape(gamma, param_shape)
    return y if beta is None else y + engine.reshape(beta, param_shape)


@fusable
def write_positions(table: Tensor, x: Tensor, at: Tensor) -> Tensor:
    """Put `x[row, i]` at `table[row, :, at[row, i]]`. A kernel may write to `table` itself."""
    engine = local.engine
    hits = ew.equal(positions(engine.shape(table)[2])[None, :, None], at[:, None])
    new = engine.transpose(x, (0, 2, 1, 3))
    if not is_known(x.shape[1], 1):
        sources = engine.argmax(engine.cast(hits, "int32"), 2)[:, None, :, None]
        new = engine.take_along_axis(new, engine.broadcast_to(sources, engine.shape(table)), 2)
    return engine.where(reductions.any(hits, 2)[:, None, :, None], new, table)


def soft_cap(x: Tensor, cap: float | None) -> Tensor:
    """Squash `x` into `(-cap, cap)`, if there is a cap."""
    return x if cap is None else ew.multiply(ew.tanh(ew.divide(x, cap)), cap)


def softmax_where(
    mask: Tensor | None, scores: Tensor, normalise: Callable[[Tensor], Tensor]
) -> Tensor:
    """Apply a softmax to the scores that `mask` keeps. The others get zero, even if all do."""
    if mask is None:
        return normalise(scores)
    # In float16 no number lies safely below every score.
    weights = ew.where(mask, normalise(ew.where(mask, upcast(scores), -1e30)), 0)
    return to_tensor(weights, local.engine.dtype(scores))


def upcast_float16(x: Tensor) -> Tensor:
    """Return float16 queries or keys in float32, since their products leave its range early."""
    return upcast(x) if local.engine.dtype(x) == "float16" else x
