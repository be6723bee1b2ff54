"""Convolution, pooling, normalisation, softmax, dropout and random numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from cornu import ops, random
from cornu.common.types import Tensor
from cornu.importing import indexing, windows
from cornu.importing.rules import Namespace
from cornu.importing.values import Ints, Number, cast, usable
from cornu.importing.windows import Pooling, per_channel
from cornu.ops.half_precision import upcast
from cornu.ops.sizes import max_size

rule = Namespace("onnx")


def _halves(total: Any, auto_pad: str) -> tuple[Any, Any]:
    pair = total // 2, total - total // 2
    return pair if auto_pad == "SAME_UPPER" else pair[::-1]


def geometry(
    sizes: Any,
    window: Any,
    auto_pad: str = "NOTSET",
    pads: Any = None,
    strides: Any = None,
    dilations: Any = None,
) -> tuple[Any, Any, Any]:
    """Give the strides, the pads by axis, and the dilation."""
    rank = len(window)
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    if not auto_pad.startswith("SAME"):
        return strides, list(zip(pads[:rank], pads[rank:], strict=True)), dilations
    totals = [
        (k - 1) * rate if step == 1 else max_size((k - 1) * rate - (size - 1) % step, 0)
        for size, k, step, rate in zip(sizes, window, strides, dilations, strict=True)
    ]
    return strides, [_halves(total, auto_pad) for total in totals], dilations


@rule("Conv")
def conv(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor = None,
    *,
    group: int,
    kernel_shape: Any = None,
    **rest: Any,
) -> Tensor:
    """`group` and `kernel_shape` repeat what the kernel's shape says."""
    return windows.conv(x, kernel, bias, *geometry(ops.shape(x)[2:], kernel.shape[2:], **rest))


@rule("ConvTranspose")
def _conv_transpose(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    **rest: Any,
) -> Tensor:
    sizes, window = ops.shape(x)[2:], kernel.shape[2:]
    strides, pads, dilation = geometry(sizes, window, **rest)
    for axis, extra in enumerate(output_padding or [0] * len(window)):
        if output_shape or auto_pad.startswith("SAME"):
            total = (window[axis] - 1) * dilation[axis] + 1 + extra - strides[axis]
            if output_shape:
                total += sizes[axis] * strides[axis] - output_shape[axis - len(window)]
            pads[axis] = _halves(total, auto_pad) if total > 0 else (0, total)
        pads[axis] = pads[axis][0], pads[axis][1] - extra
    return windows.conv_transpose(x, kernel, bias, strides, pads, dilation, group)


def _pooling(x: Tensor, kernel_shape: Any, ceil_mode: int = 0, **rest: Any) -> Pooling:
    is_explicit = rest["auto_pad"] == "NOTSET"
    layout = geometry(ops.shape(x)[2:], kernel_shape, **rest)
    return Pooling(x, kernel_shape, *layout, ceil_mode and is_explicit)


rule(
    "AveragePool", lambda x, count_include_pad, **rest: _pooling(x, **rest).mean(count_include_pad)
)
rule("LpPool", lambda x, p, **rest: _pooling(ops.abs(x) ** p, **rest).sum() ** (1 / p))


@rule("MaxPool")
def _max_pool(x: Tensor, storage_order: int, outputs: int, **rest: Any) -> Any:
    pooling = _pooling(x, **rest)
    if outputs == 1:
        return pooling.max()
    at, (batch, channels, *sizes) = pooling.argmax(), ops.shape(x)
    if storage_order:
        places = ops.transpose(ops.reshape(ops.arange(math.prod(sizes)), sizes[::-1]))
        at = ops.take(places, at)
    planes = ops.reshape(ops.arange(batch * channels), (batch, channels, *[1] * len(sizes)))
    return pooling.max(), cast(ops.add(at, planes * math.prod(sizes)), "int64")


@rule("MaxUnpool")
def _unpool(x: Tensor, at: Tensor, shape: Ints = None, *, kernel_shape: Any, **rest: Any) -> Tensor:
    strides, pads, _ = geometry(None, kernel_shape, **rest)
    sizes = list(ops.shape(x))
    for axis, (k, step, pair) in enumerate(zip(kernel_shape, strides, pads, strict=True), 2):
        sizes[axis] = (sizes[axis] - 1) * step + k - sum(pair)
    blank = ops.zeros(math.prod(shape or sizes), ops.dtype(x))
    return ops.reshape(indexing.scatter_at(blank, [at], x, None), shape or sizes)


@rule("Col2Im")
def _fold(x: Tensor, image: Ints, block: Ints, **rest: Any) -> Tensor:
    strides, pads, dilation = geometry(None, block, **rest)
    sizes = [size + sum(pair) for size, pair in zip(image, pads, strict=True)]
    places = ops.reshape(ops.arange(math.prod(sizes)), sizes)
    taps = Pooling(places, block, strides, [(0, 0)] * len(block), dilation, 0).taps(places)
    rows = ops.reshape(x, (-1, math.prod(block) * ops.shape(x)[2]))
    y = ops.segment_sum(ops.transpose(rows), ops.ravel(ops.moveaxis(taps, -1, 0)), math.prod(sizes))
    y = ops.reshape(ops.transpose(y), (ops.shape(x)[0], -1, *sizes))
    return windows.padded(y, [(-before, -after) for before, after in pads])


def _space(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, len(x.shape)))


rule("GlobalAveragePool", lambda x: ops.mean(x, _space(x), True))
rule("GlobalLpPool", lambda x, p: ops.sum(ops.abs(x) ** p, _space(x), True) ** (1 / p))
rule("GlobalMaxPool", lambda x: ops.max(x, _space(x), True))


@rule("BatchNormalization")
def _batch_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *moving: Tensor,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
) -> Any:
    if not training_mode:
        return ops.batch_normalization(x, *moving, 1, beta, gamma, epsilon)  # type: ignore[call-arg]
    mean, variance = moments = ops.moments(x, (0, *_space(x)))
    new = [old * momentum + now * (1 - momentum) for old, now in zip(moving, moments, strict=True)]
    return ops.batch_normalization(x, mean, variance, 1, beta, gamma, epsilon), *new


@rule("InstanceNormalization")
def _instance_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
    mean, variance = ops.moments(x, _space(x), True)
    return (x - mean) * ops.rsqrt(variance + epsilon) * per_channel(gamma, x) + per_channel(beta, x)


@rule("LRN")
def _local_response(x: Tensor, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    squares = ops.square(ops.moveaxis(upcast(x), 1, -1))
    mean = Pooling(squares, [size], [1], [((size - 1) // 2, size // 2)], [1], 0).mean(True)
    return ops.cast(upcast(x) / (bias + alpha * ops.moveaxis(mean, -1, 1)) ** beta, ops.dtype(x))


@rule("LpNormalization")
def _normalize(x: Tensor, axis: int, p: int) -> Tensor:
    return ops.divide_no_nan(x, ops.sum(ops.abs(x) ** p, axis, True) ** (1 / p))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return ops.one_hot(ops.argmax(x, axis), x.shape[axis], axis, ops.dtype(x))


def _on_last_axes(fn: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Before version 13, all axes from `axis` on count as one."""

    def apply(x: Tensor, axis: int) -> Tensor:
        sizes = ops.shape(x)
        return ops.reshape(fn(ops.reshape(x, (*sizes[:axis], math.prod(sizes[axis:]))), -1), sizes)

    return apply


for _name, _fn in {
    "Hardmax": _hardmax,
    "LogSoftmax": ops.log_softmax,
    "Softmax": ops.softmax,
}.items():
    rule(_name, _fn)
    rule(f"{_name}.11", _on_last_axes(_fn))


@rule("Dropout")
def _dropout(x: Tensor, ratio: Number = None, always: Number = None, *, context: Any) -> Any:
    """A graph for inference keeps the ratio, so `training` can switch it on again."""
    ratio = 0.5 if ratio is None else ratio
    if not (ratio and (always or context.training)):
        return x, ops.ones(ops.shape(x), "bool")
    kept = random.uniform(ops.shape(x), seed=context.model.seed_generator) >= ratio
    return ops.where(kept, x / (1 - ratio), 0), kept


def _sampling(draw: Callable[..., Tensor], *names: str) -> tuple[Any, Any]:
    def sample(*, shape: Any, dtype: str, context: Any, **options: float) -> Tensor:
        return draw(shape, *map(options.get, names), usable(dtype), context.model.seed_generator)

    def like(x: Tensor, *, context: Any, dtype: str | None = None, **options: float) -> Tensor:
        return sample(shape=ops.shape(x), dtype=dtype or ops.dtype(x), context=context, **options)

    return sample, like


for _name, _pair in {
    "Normal": _sampling(random.normal, "mean", "scale"),
    "Uniform": _sampling(random.uniform, "low", "high"),
}.items():
    rule(f"Random{_name}", _pair[0])
    rule(f"Random{_name}Like", _pair[1])


@rule("Multinomial")
def _multinomial(logits: Tensor, *, dtype: str, sample_size: int, context: Any) -> Tensor:
    return random.categorical(logits, sample_size, usable(dtype), context.model.seed_generator)


@rule("LayerNormalization")
def _layer_norm(x: Tensor, gamma: Tensor, beta: Tensor = None, *, axis: int, epsilon: float) -> Any:
    wide = upcast(x)
    mean, variance = ops.moments(wide, tuple(range(axis % len(x.shape), len(x.shape))), True)
    factor = ops.rsqrt(variance + epsilon)
    y = ops.multiply(ops.cast((wide - mean) * factor, ops.dtype(x)), gamma)
    return y if beta is None else ops.add(y, beta), mean, factor
