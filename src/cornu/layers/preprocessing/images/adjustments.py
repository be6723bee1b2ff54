"""Colour adjustments of channels-last batches in [0, 1], with an amount for each image."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu import ops
from cornu.common.types import Tensor
from cornu.core.conversion import to_tensor
from cornu.layers.preprocessing.encoding import encode_indices
from cornu.layers.preprocessing.images.base import per_image
from cornu.ops.numpy.padding import fold_indices
from cornu.ops.sizes import along, flat, positions, span

_LEVELS = 255
_SLACK = 1e-3  # of a level, so that rounding in scaling never drops a value into the bin below


def adjust_brightness(x: Tensor, amount: Tensor) -> Tensor:
    """Add the amount."""
    return x + per_image(amount)


def adjust_contrast(x: Tensor, amount: Tensor) -> Tensor:
    """Move away from each channel's mean, by that share of the distance."""
    return x + (x - ops.mean(x, (1, 2), True)) * per_image(amount)


def blend_with_grayscale(x: Tensor, amount: Tensor) -> Tensor:
    """Move that share of the way to grey."""
    return x + (ops.image.rgb_to_grayscale(x, "channels_last") - x) * per_image(amount)


def in_hsv(x: Tensor, turn: Any, gain: Any) -> Tensor:
    """Turn the hue by a share of the circle, and multiply the saturation."""
    hsv = ops.image.rgb_to_hsv(ops.clip(x, 0, 1), "channels_last")
    parts = [ops.mod(hsv[..., :1] + turn, 1), ops.minimum(hsv[..., 1:2] * gain, 1), hsv[..., 2:]]
    return ops.image.hsv_to_rgb(ops.concatenate(parts, -1), "channels_last")


def adjust_hue(x: Tensor, amount: Tensor) -> Tensor:
    """Rotate the hue; by half the circle for an amount of 1."""
    return in_hsv(x, per_image(amount) / 2, 1)


def saturation_gain(amount: Tensor) -> Tensor:
    """Give the factor that an amount of `adjust_saturation` stands for."""
    return amount / ops.maximum(1 - amount, 1e-6)


def adjust_saturation(x: Tensor, amount: Tensor) -> Tensor:
    """Make grey with 0, change nothing with 0.5, and saturate fully with 1."""
    return in_hsv(x, 0, per_image(saturation_gain(amount)))


def _convolve_axis(x: Tensor, weights: Sequence[Any], axis: int) -> Tensor:
    """Convolve along one axis. The edge is repeated, or it would darken."""
    size, reach = ops.shape(x)[axis], len(weights) // 2
    padded = ops.take(x, fold_indices(positions(size + 2 * reach) - reach, size, "nearest"), axis)
    return sum(span(padded, axis, at, at + size) * weight for at, weight in enumerate(weights))


def adjust_sharpness(x: Tensor, amount: Tensor) -> Tensor:
    """Blur with 0, change nothing with 0.5, and sharpen with 1."""
    soft = (_convolve_axis(_convolve_axis(x, [1] * 3, 1), [1] * 3, 2) + 4 * x) / 13
    return soft + (x - soft) * per_image(2 * amount)


def gaussian_blur(x: Tensor, sigma: Tensor, widths: Sequence[int]) -> Tensor:
    """Blur with a Gaussian."""
    for axis, width in enumerate(widths, 1):
        offsets = to_tensor(np.arange(width) - width // 2, "float32")
        kernel = ops.softmax(-0.5 * ops.square(offsets / ops.maximum(sigma, 1e-3)[:, None]))
        x = _convolve_axis(x, [per_image(kernel[:, at]) for at in range(width)], axis)
    return x


def posterize(x: Tensor, bits: Tensor) -> Tensor:
    """Keep that many of a byte's upper bits."""
    step = per_image(ops.round(ops.exp2(8 - bits)))
    return ops.floor((x * _LEVELS + _SLACK) / step) * step / _LEVELS


def solarize(x: Tensor, threshold: Tensor) -> Tensor:
    """Invert what reaches the threshold."""
    return ops.where(x < per_image(threshold), x, 1 - x)


def auto_contrast(x: Tensor) -> Tensor:
    """Stretch each channel of each image to span [0, 1], unless it is constant."""
    low, high = ops.min(x, (1, 2), True), ops.max(x, (1, 2), True)
    return ops.where(high > low, ops.divide_no_nan(x - low, high - low), x)


def _levels(x: Tensor, bins: int) -> Tensor:
    return ops.cast(ops.clip(x, 0, 1) * (bins - 1) + _SLACK, "int32")


def equalize(x: Tensor, bins: int = _LEVELS + 1) -> Tensor:
    """Equalise the histogram of each channel of each image, unless it is constant."""
    levels = ops.swapaxes(flat(_levels(x, bins), 1, 3), 1, 2)
    below = ops.take_along_axis(
        ops.cumsum(encode_indices(levels, "count", bins, "float32"), -1), levels, -1
    )
    below = ops.reshape(ops.swapaxes(below, 1, 2), ops.shape(x))
    low, high = ops.min(below, (1, 2), True), ops.max(below, (1, 2), True)
    ranks = ops.round(ops.divide_no_nan((below - low) * _LEVELS, high - low)) / _LEVELS
    return ops.where(high > low, ops.cast(ranks, ops.dtype(x)), x)


def clahe(x: Tensor, limit: float, grid: Sequence[int]) -> Tensor:
    """Equalise each tile, with no level more than `limit` times as full as the mean, and blend."""
    bins, (count, *size, channels) = _LEVELS + 1, ops.shape(x)
    sides = [(length + tiles - 1) // tiles for length, tiles in zip(size, grid, strict=True)]
    padded = levels = _levels(x, bins)
    for at in (0, 1):
        padded = ops.take(
            padded, fold_indices(positions(sides[at] * grid[at]), size[at], "reflect"), at + 1
        )
    tiles = ops.reshape(padded, (count, grid[0], sides[0], grid[1], sides[1], channels))
    counts = encode_indices(
        flat(ops.transpose(tiles, (0, 1, 3, 5, 2, 4)), 4), "count", bins, "float32"
    )
    shares = counts / ops.sum(counts, -1, True)
    if limit > 0:
        kept = ops.minimum(shares, limit / bins)
        shares = kept + ops.mean(shares - kept, -1, True)
    above_black = ops.cumsum(shares, -1) - shares[..., :1]
    tables, neighbours = flat(ops.divide_no_nan(above_black, above_black[..., -1:])), []
    for at in (0, 1):
        place = ops.divide(along(positions(size[at]), at + 1, 4), sides[at]) - 0.5
        first, share = ops.cast(ops.floor(place), "int32"), place - ops.floor(place)
        neighbours.append(
            [(ops.maximum(first, 0), 1 - share), (ops.minimum(first + 1, grid[at] - 1), share)]
        )
    image, channel = per_image(positions(count)), along(positions(channels), 3, 4)
    return sum(
        ops.take(
            tables,
            (((image * grid[0] + row) * grid[1] + column) * channels + channel) * bins + levels,
        )
        * (down * across)
        for (row, down), (column, across) in itertools.product(*neighbours)
    )
