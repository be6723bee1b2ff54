"""Convolutions, as matrix products of windows, and pooling. Images are channels-last."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cornu.common.types import Sizes
from cornu.engines.base import Array, Axes, same_padding


def widened(x: Array) -> Array:
    """Other engines accumulate half precision in float32, and BLAS has no half kernels."""
    return x.astype(np.float32) if x.dtype.itemsize == 2 and x.dtype.kind not in "iu" else x


def _margins(sizes: Sizes, window: Axes, strides: Axes, padding: str, dilation: Axes) -> Any:
    pads = same_padding(sizes[1:-1], window, strides, dilation) if padding == "same" else None
    return [(0, 0), *(pads or [(0, 0)] * len(window)), (0, 0)]


def _view(x: Array, window: Axes, strides: Axes, dilation: Axes, writeable: bool = False) -> Array:
    """View `x` as (batch, *positions, channels, *window)."""
    reach = tuple((width - 1) * gap + 1 for width, gap in zip(window, dilation, strict=True))
    view = sliding_window_view(x, reach, tuple(range(1, x.ndim - 1)), writeable=writeable)
    return view[tuple(slice(None, None, step) for step in (1, *strides, 1, *dilation))]


def _windows(
    x: Array, window: Axes, strides: Axes, padding: str, fill: Any, dilation: Axes | None = None
) -> Array:
    dilation = dilation or (1,) * len(window)
    if padding == "same":
        x = np.pad(x, _margins(x.shape, window, strides, padding, dilation), constant_values=fill)
    return _view(x, window, strides, dilation)


def _grouped(x: Array, groups: int) -> Array:
    """View `x` as (groups, all its other axes in one, channels of a group)."""
    return x.reshape(math.prod(x.shape[:-1]), groups, x.shape[-1] // groups).swapaxes(0, 1)


def _patches(view: Array, groups: int) -> Array:
    """Copy windows into (groups, positions, a window's values in the kernel's order)."""
    rank = (view.ndim - 2) // 2
    places, (channels, *window) = view.shape[: rank + 1], view.shape[rank + 1 :]
    parts = view.reshape(*places, groups, channels // groups, *window)
    ordered = np.moveaxis(parts, (rank + 1, rank + 2), (0, -1))
    return ordered.reshape(groups, math.prod(places), math.prod(window) * channels // groups)


def conv(x: Array, kernel: Array, strides: Axes, padding: str, dilation: Axes) -> Array:
    """See `Engine.conv`."""
    window, groups = kernel.shape[:-2], x.shape[-1] // kernel.shape[-2]
    view = _windows(widened(x), window, strides, padding, 0, dilation)
    y: Any
    if groups > 1 and kernel.shape[-2] == 1:  # depthwise: too many groups for a product each
        weights = widened(kernel).reshape(*window, groups, -1)
        y = sum(view[(..., *at, None)] * weights[at] for at in np.ndindex(*window))
    else:
        y = (_patches(view, groups) @ _grouped(widened(kernel), groups)).swapaxes(0, 1)
    return np.asarray(y.reshape(*view.shape[: x.ndim - 1], kernel.shape[-1]), x.dtype)


def conv_by_kernel(
    x: Array, g: Array, shape: Axes, strides: Axes, padding: str, dilation: Axes
) -> Array:
    """Give the gradient of a kernel of `shape`, from `g`, that of the output."""
    groups = x.shape[-1] // shape[-2]
    patches = _patches(_windows(widened(x), shape[:-2], strides, padding, 0, dilation), groups)
    found = patches.swapaxes(1, 2) @ _grouped(widened(g), groups)
    return np.asarray(found.swapaxes(0, 1).reshape(shape), x.dtype)


def conv_by_input(
    g: Array, kernel: Array, shape: Axes, strides: Axes, padding: str, dilation: Axes
) -> Array:
    """Give the gradient of an input of `shape`, from `g`, that of the output."""
    window, groups = kernel.shape[:-2], shape[-1] // kernel.shape[-2]
    margins = _margins(shape, window, strides, padding, dilation)
    rows = _grouped(widened(g), groups)
    total = np.zeros([size + sum(m) for size, m in zip(shape, margins, strict=True)], rows.dtype)
    view = _view(total, window, strides, dilation, writeable=True)
    for at in np.ndindex(*window):
        part = rows @ _grouped(widened(kernel[at]), groups).swapaxes(1, 2)
        view[(..., *at)] += part.swapaxes(0, 1).reshape(*g.shape[:-1], shape[-1])
    inner = tuple(
        slice(before, before + size) for size, (before, _) in zip(shape, margins, strict=True)
    )
    return total[inner].astype(g.dtype, copy=False)


def _fold(combine: Any, view: Array, window: Axes) -> Any:
    # One pass per offset is many times faster than reducing over short strided axes.
    return functools.reduce(combine, (view[(..., *offset)] for offset in np.ndindex(*window)))


def max_pool(x: Array, window: Axes, strides: Axes, padding: str) -> Any:
    """See `Engine.max_pool`."""
    return _fold(np.maximum, _windows(x, window, strides, padding, -np.inf), window)


def average_pool(x: Array, window: Axes, strides: Axes, padding: str) -> Any:
    """See `Engine.average_pool`."""
    total, count = (
        _fold(np.add, _windows(widened(part), window, strides, padding, 0), window)
        for part in (x, np.ones((1, *x.shape[1:-1], 1), x.dtype))
    )
    return (total / count).astype(x.dtype, copy=False)
