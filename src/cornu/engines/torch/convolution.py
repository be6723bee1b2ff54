"""Convolution and pooling. The permutes are views, so torch runs its channels-last kernels."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.nn import functional

from cornu.common.types import Tensor
from cornu.engines.base import Axes, same_padding
from cornu.engines.torch.modes import tracing

_CONV = (torch.conv1d, torch.conv2d, torch.conv3d)
_CONV_TRANSPOSE = (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)
_MAX = (functional.max_pool1d, functional.max_pool2d, functional.max_pool3d)
_AVERAGE = (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)


def _pad(x: Tensor, pads: Any, value: float) -> Tensor:
    widths = [width for pair in pads[::-1] for width in pair]
    return functional.pad(x, [0, 0, *widths], value=value) if any(widths) else x


def conv(
    x: Tensor, kernel: Tensor, strides: Axes, padding: str, dilation: Axes, bias: Tensor = None
) -> Tensor:
    """Convolve, and add `bias` in the same pass."""
    rank = len(strides)
    margin = [0] * rank
    if padding == "same":
        pads = same_padding(x.shape[1:-1], kernel.shape[:-2], strides, dilation)
        margin = [before for before, _ in pads]  # torch pads both ends alike
        x = _pad(x, [(0, after - before) for before, after in pads], 0)
    # With few channels, oneDNN's gradient of a strided pointwise convolution writes out of bounds.
    if x.is_cpu and max(strides) > 1 and max(kernel.shape[:-2]) == 1:
        x = x[(slice(None), *[slice(None, None, step) for step in strides])]
        strides = (1,) * rank
    weight = kernel.permute(rank + 1, *range(rank + 1)).contiguous().movedim(-1, 1)
    groups = x.shape[-1] // kernel.shape[-2]
    y = _CONV[rank - 1](x.movedim(-1, 1), weight, bias, strides, margin, dilation, groups)
    return y.movedim(1, -1)


def conv_transpose_valid(x: Tensor, kernel: Tensor, strides: Axes, dilation: Axes) -> Tensor:
    """Compute the transposed convolution, with nothing cropped."""
    rank = len(strides)
    weight = kernel.permute(rank + 1, *range(rank + 1)).contiguous().movedim(-1, 1)
    y = _CONV_TRANSPOSE[rank - 1](x.movedim(-1, 1), weight, None, strides, 0, 0, 1, dilation)
    return y.movedim(1, -1)


def _tiled_max(x: Tensor, window: Axes) -> Tensor:
    """Pool by comparisons, which Inductor can fuse. The usual gradient is a scatter."""
    for axis, width in reversed(list(enumerate(window, 1))):  # so that the first of equals wins
        count = x.shape[axis] // width
        x, *others = (
            x.narrow(axis, 0, count * width).unflatten(axis, (count, width)).unbind(axis + 1)
        )
        for other in others:
            x = torch.where((other > x) | (other != other), other, x)
    return x


def max_pool(x: Tensor, window: Axes, strides: Axes, padding: str) -> Tensor:
    """Take each window's maximum."""
    if padding == "same":
        x = _pad(x, same_padding(x.shape[1:-1], window, strides), -torch.inf)
    if window == strides and math.prod(window) <= 9 and tracing():
        return _tiled_max(x, window)
    return _MAX[len(window) - 1](x.movedim(-1, 1), window, strides).movedim(1, -1)


def average_pool(x: Tensor, window: Axes, strides: Axes, padding: str) -> Tensor:
    """Average each window over the part of it that lies inside `x`."""
    if len(window) == 3 and x.element_size() == 2:  # the CPU has no half-precision kernel
        return average_pool(x.float(), window, strides, padding).to(x.dtype)
    if padding == "valid":
        return _AVERAGE[len(window) - 1](x.movedim(-1, 1), window, strides).movedim(1, -1)
    pads = same_padding(x.shape[1:-1], window, strides)
    inside = x.new_ones((1, *x.shape[1:-1], 1))
    total, coverage = (
        average_pool(_pad(y, pads, 0), window, strides, "valid") for y in (x, inside)
    )
    return total / coverage
