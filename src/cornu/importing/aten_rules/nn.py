"""The operators of `torch.nn`'s modules."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu import ops, random
from cornu.common.types import Tensor
from cornu.engines.attention import Attention
from cornu.importing import resampling, windows
from cornu.importing.recurrence import recur
from cornu.importing.rules import Namespace
from cornu.importing.windows import Pooling, per_channel
from cornu.ops.nn.attention import attend
from cornu.random.seeds import draw_seed

rule = Namespace("aten")


def _each_rank(pattern: str) -> dict[str, int]:
    return {pattern.format(rank): rank for rank in (1, 2, 3)}


def _per_axis(values: list[int], rank: int) -> list[int]:
    return values * rank if len(values) == 1 else values


def _affine(y: Tensor, gamma: Any, beta: Any) -> Tensor:
    y = y if gamma is None else ops.multiply(y, gamma)
    return y if beta is None else ops.add(y, beta)


@rule("linear")
def _linear(x: Tensor, kernel: Tensor, bias: Any) -> Tensor:
    return _affine(ops.matmul(x, ops.transpose(kernel)), None, bias)


@rule("embedding")
def _embedding(
    table: Tensor, ids: Tensor, padding: int, scales_gradient: bool, is_sparse: bool
) -> Tensor:
    y = ops.take(table, ids, 0)
    still = ops.stop_gradient(y)
    if scales_gradient:
        counts = ops.segment_sum(ops.ones(ops.size(ids)), ops.reshape(ids, (-1,)), table.shape[0])
        y = still + (y - still) / ops.take(counts, ids)[..., None]
    return y if padding < 0 else ops.where((ids == padding)[..., None], still, y)


@rule("_embedding_bag _embedding_bag_forward_only")
def _bags(table: Tensor, ids: Tensor, starts: Tensor, *options: Any) -> tuple[Tensor]:
    scales_gradient, mode, is_sparse, factors, has_end, padding = options
    count, rows = (
        ops.shape(starts)[0] - has_end,
        _embedding(table, ids, -1, scales_gradient, is_sparse),
    )
    bags = (
        ops.searchsorted(starts, ops.arange(ops.shape(ids)[0], dtype=ops.dtype(starts)), "right")
        - 1
    )
    bags = ops.where(ids == padding, count, bags)  # which no segment has
    sizes = ops.segment_sum(ops.ones_like(rows[:, :1]), bags, count)
    if mode == 2:
        return (ops.where(sizes > 0, ops.segment_max(rows, bags, count), 0),)
    total = ops.segment_sum(rows if factors is None else rows * factors[:, None], bags, count)
    return (total / ops.maximum(sizes, 1) if mode else total,)


@rule("_trilinear")
def _trilinear(*args: Any) -> Tensor:
    """Multiply three tensors, each of which lacks some axes, and sum over some."""
    letters = "abcdefgh"[: len(args[0].shape) + len(args[3])]
    *terms, result = (
        "".join(k for at, k in enumerate(letters) if at not in axes) for axes in args[3:7]
    )
    return ops.einsum(f"{','.join(terms)}->{result}", *args[:3])


@rule("rrelu_with_noise_functional")
def _rrelu(
    x: Tensor, noise: Tensor, low: float, high: float, training: bool, *rest: Any, context: Any
) -> Any:
    seed = context.model.seed_generator
    slopes = (
        random.uniform(ops.shape(x), low, high, ops.dtype(x), seed)
        if training
        else (low + high) / 2
    )
    return x * (factors := ops.where(x > 0, 1, slopes)), factors


@rule("convolution")
def _convolution(x: Tensor, kernel: Tensor, bias: Any, *options: Any) -> Tensor:
    strides, padding, dilation, transposed, extra, groups = options
    strides, padding, dilation, extra = (
        _per_axis(v, len(x.shape) - 2) for v in (strides, padding, dilation, extra)
    )
    if not transposed:
        return windows.conv(x, kernel, bias, strides, [(n, n) for n in padding], dilation)
    pads = [(n, n - more) for n, more in zip(padding, extra, strict=True)]
    return windows.conv_transpose(x, kernel, bias, strides, pads, dilation, groups)


def _pooling(
    rank: int, x: Tensor, window: Any, strides: Any, pads: Any, dilation: Any, ceil_mode: Any
) -> Pooling:
    window, strides, pads, dilation = (
        _per_axis(v, rank) for v in (window, strides or window, pads, dilation)
    )
    return Pooling(x, window, strides, [(n, n) for n in pads], dilation, ceil_mode)


def _max_with_indices(rank: int, *args: Any) -> tuple[Tensor, Tensor]:
    return (pooling := _pooling(rank, *args)).max(), pooling.argmax()


def _average(rank: int, x: Tensor, window: Any, strides: Any, pads: Any, *options: Any) -> Tensor:
    ceil_mode, counts_padding, divisor = (*options, None)[:3]
    pooling = _pooling(rank, x, window, strides, pads, [1], ceil_mode)
    return pooling.mean(counts_padding) if divisor is None else pooling.sum() / divisor


def _bins(size: int, count: int) -> Any:
    """Tell for each output of an adaptive pooling which inputs it covers."""
    at, places = np.arange(count)[:, None], np.arange(size)
    return (places >= at * size // count) & (places < -(-(at + 1) * size // count))


def _adaptive_mean(x: Tensor, counts: list[int]) -> Tensor:
    for axis, count in enumerate(counts, len(x.shape) - len(counts)):
        if count == 1:
            x = ops.mean(x, axis, True)
        else:
            covered = _bins(int(ops.shape(x)[axis]), count)
            shares = ops.convert_to_tensor(
                (covered / covered.sum(1, keepdims=True)).T, ops.dtype(x)
            )
            x = ops.moveaxis(ops.matmul(ops.moveaxis(x, axis, -1), shares), -1, axis)
    return x


def _adaptive_max(x: Tensor, counts: list[int]) -> tuple[Tensor, Tensor]:
    sizes = ops.shape(x)[-len(counts) :]
    places = ops.broadcast_to(ops.reshape(ops.arange(math.prod(sizes)), sizes), ops.shape(x))
    for axis, count in reversed(list(enumerate(counts, -len(counts)))):
        x, places = (ops.moveaxis(y, axis, -1) for y in (x, places))
        best = ops.argmax(ops.where(_bins(int(x.shape[-1]), count), x[..., None, :], -math.inf), -1)
        x, places = (ops.moveaxis(ops.take_along_axis(y, best, -1), -1, axis) for y in (x, places))
    return x, places


for _rank in (1, 2, 3):
    rule(f"max_pool{_rank}d", lambda *args, _rank=_rank: _pooling(_rank, *args).max())
    rule(f"max_pool{_rank}d_with_indices", functools.partial(_max_with_indices, _rank))
    rule(f"avg_pool{_rank}d", functools.partial(_average, _rank))
    rule(f"adaptive_avg_pool{_rank}d _adaptive_avg_pool{_rank}d", _adaptive_mean)
    rule(f"adaptive_max_pool{_rank}d", _adaptive_max)


@rule("layer_norm")
def _layer_norm(
    x: Tensor, shape: Any, gamma: Any, beta: Any, epsilon: float, cudnn: bool
) -> Tensor:
    return ops.layer_normalization(x, gamma, beta, list(range(-len(shape), 0)), epsilon)


@rule("rms_norm")
def _rms_norm(x: Tensor, shape: Any, gamma: Any, epsilon: float | None) -> Tensor:
    usual = float(np.finfo("float64" if ops.dtype(x) == "float64" else "float32").eps)
    y = ops.rms_normalization(
        x, None, list(range(-len(shape), 0)), usual if epsilon is None else epsilon
    )
    return _affine(y, gamma, None)


def _by_channel(y: Tensor, gamma: Any, beta: Any) -> Tensor:
    return _affine(y, *(w if w is None else per_channel(w, y) for w in (gamma, beta)))


@rule("group_norm")
def _group_norm(
    x: Tensor, groups: int, gamma: Any, beta: Any, epsilon: float, cudnn: bool
) -> Tensor:
    grouped = ops.reshape(x, (ops.shape(x)[0], groups, -1))
    return _by_channel(
        ops.reshape(ops.layer_normalization(grouped, epsilon=epsilon), ops.shape(x)), gamma, beta
    )


@rule("_native_batch_norm_legit_functional")
def _batch_norm(x: Tensor, gamma: Any, beta: Any, mean: Any, variance: Any, *options: Any) -> Any:
    training, momentum, epsilon = options
    used = ops.moments(x, (0, *range(2, len(x.shape)))) if training else (mean, variance)
    if training and mean is not None:
        count = ops.cast(ops.size(x) // ops.size(mean), ops.dtype(mean))
        mean = mean + (ops.stop_gradient(used[0]) - mean) * momentum
        variance = (
            variance + (ops.stop_gradient(used[1]) * count / (count - 1) - variance) * momentum
        )
    return (
        ops.batch_normalization(x, used[0], used[1], 1, beta, gamma, epsilon),
        None,
        None,
        mean,
        variance,
    )


rule("_native_batch_norm_legit_no_training", lambda *args: _batch_norm(*args[:5], False, *args[5:]))
rule(
    "_native_batch_norm_legit.no_stats", lambda *args: _batch_norm(*args[:3], None, None, *args[3:])
)


@rule("scaled_dot_product_attention")
def _attention(*args: Any, scale: float | None, enable_gqa: bool, context: Any) -> Tensor:
    """Heads are grouped whenever the keys have fewer, which torch allows only with `enable_gqa`."""
    *tensors, mask, dropout, is_causal = args
    shape = ops.shape(tensors[0])
    outer = shape[:-3]

    def four_axes(x: Tensor) -> Tensor:
        x = x[(None,) * (max(len(shape), 4) - len(x.shape))]
        return (
            x
            if len(x.shape) == 4
            else ops.reshape(
                ops.broadcast_to(x, (*outer, *ops.shape(x)[-3:])), (-1, *ops.shape(x)[-3:])
            )
        )

    dtype = ops.dtype(tensors[2])
    query, key, value = (ops.swapaxes(four_axes(ops.cast(x, dtype)), 1, 2) for x in tensors)
    masks, bias = [], None
    if mask is not None and ops.dtype(mask) == "bool":
        masks = [four_axes(mask)]
    elif mask is not None:  # a query for which all is minus infinity gets zeros
        masks = [four_axes(mask != -math.inf)]
        bias = ops.where(masks[0], four_axes(ops.cast(mask, dtype)), 0)
    seed = draw_seed(context.model.seed_generator) if dropout else None
    scale = int(shape[-1]) ** -0.5 if scale is None else scale
    call = Attention(query, key, value, None, float(scale), is_causal, None, dropout, seed, bias)
    return ops.reshape(ops.swapaxes(attend(call, masks), 1, 2), (*shape[:-1], value.shape[-1]))


def _upsampling(mode: str, antialias: bool = False) -> Callable[..., Tensor]:
    def apply(x: Tensor, counts: Any, *rest: Any) -> Tensor:
        aligns, *scales = (False, *rest) if mode.startswith("nearest") else rest
        scales = (
            scales[0]
            if isinstance(scales[0], list)
            else [None] * (len(x.shape) - 2)
            if scales[0] is None
            else scales
        )
        for axis, scale in enumerate(scales, 2):
            if mode == "nearest" and not counts and scale == int(scale):  # for any size
                x = ops.repeat(x, int(scale), axis)
                continue
            size = int(ops.shape(x)[axis])
            count = int(counts[axis - 2]) if counts else math.floor(size * scale)
            step, at = (
                np.float32(1 / scale if scale else size / count),
                np.arange(count, dtype="float32"),
            )
            if mode.startswith("nearest"):
                sources = np.floor((at + 0.5 * (mode != "nearest")) * step).clip(0, size - 1)
                x = ops.take(x, sources.astype("int32"), axis)
                continue
            step = np.float32((size - 1) / max(count - 1, 1)) if aligns else step
            sources = at * step if aligns and not antialias else (at + 0.5) * step - 0.5
            cubic = None if mode == "linear" else -0.5 if antialias else -0.75
            x = resampling.interpolate(
                x, axis, sources, cubic, max(float(step), 1) if antialias else 1, antialias
            )
        return x

    return apply


rule(" ".join(_each_rank("upsample_nearest{}d")), _upsampling("nearest"))
rule(" ".join(_each_rank("_upsample_nearest_exact{}d")), _upsampling("nearest-exact"))
rule("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", _upsampling("linear"))
rule("upsample_bicubic2d", _upsampling("cubic"))
rule("_upsample_bilinear2d_aa", _upsampling("linear", True))
rule("_upsample_bicubic2d_aa", _upsampling("cubic", True))


@rule("grid_sampler_2d grid_sampler_3d")
def _grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    words = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding]
    return resampling.grid_sample(x, grid, *words, align_corners)


@rule("col2im")
def _fold(x: Tensor, size: Any, window: Any, dilation: Any, padding: Any, strides: Any) -> Tensor:
    return ops.fold(
        x, *(tuple(_per_axis(v, 2)) for v in (size, window, dilation, padding, strides))
    )


def _lstm(x: Tensor, past: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    i, f, candidate, o = ops.split(x + past, 4, 1)
    c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(candidate)
    return [ops.sigmoid(o) * ops.tanh(c), c]


def _gru(x: Tensor, past: Tensor, h: Tensor) -> list[Tensor]:
    xs, hs = ops.split(x, 3, 1), ops.split(past, 3, 1)
    reset, update = (ops.sigmoid(xs[at] + hs[at]) for at in (0, 1))
    return [(1 - update) * ops.tanh(xs[2] + reset * hs[2]) + update * h]


def _recurrent(cell: Callable[..., list[Tensor]]) -> Callable[..., Any]:
    def step(kernel: Tensor, bias: Any, projection: Any, x: Tensor, *state: Tensor) -> list[Tensor]:
        h, *rest = cell(x, _linear(state[0], kernel, bias), *state)
        return [_linear(h, projection[0], None) if projection else h, *rest]

    def apply(x: Tensor, start: Any, weights: list[Tensor], *options: Any, context: Any) -> Any:
        has_bias, depth, dropout, training, is_bidirectional, batch_first = options
        x, sides, lasts = ops.swapaxes(x, 0, 1) if batch_first else x, 1 + is_bidirectional, []
        start, each = start if isinstance(start, list) else [start], len(weights) // (depth * sides)
        for level in range(depth):
            if level and dropout and training:
                x = random.dropout(x, dropout, seed=context.model.seed_generator)
            ys = []
            for at in range(level * sides, (level + 1) * sides):
                kernel, recurrent, *rest = weights[at * each : (at + 1) * each]
                before, after, *projection = rest if has_bias else [None, None, *rest]
                own = functools.partial(step, recurrent, after, projection)
                y, last = recur(
                    own, _linear(x, kernel, before), [s[at] for s in start], bool(at % sides)
                )
                ys.append(y)
                lasts.append(last)
            x = ops.concatenate(ys, 2)
        return ops.swapaxes(x, 0, 1) if batch_first else x, *map(
            ops.stack, zip(*lasts, strict=True)
        )

    return apply


rule("gru.input", _recurrent(_gru))
rule("lstm.input", _recurrent(_lstm))
rule("rnn_relu.input", _recurrent(lambda x, past, h: [ops.relu(x + past)]))
rule("rnn_tanh.input", _recurrent(lambda x, past, h: [ops.tanh(x + past)]))
