"""Max and average pooling over one, two or three spatial axes."""

from __future__ import annotations

import math

from cornu.common import errors
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.engines.base import Axes, Pooling
from cornu.ops.dispatch import float_op, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.nn.convolution import Window, channels_last, check_fit, spatial_rank
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.sizes import positions


def _pool(
    pool: Pooling, x: Tensor, size: Window, strides: Window | None, padding: str, layout: str | None
) -> Tensor:
    window = errors.per_axis("pool_size", size, spatial_rank(x))
    steps = window if strides is None else errors.per_axis("strides", strides, len(window))

    def apply(x: Tensor) -> Tensor:
        check_fit(tuple(x.shape)[1:-1], window, padding.lower())
        return pool(x, window, steps, padding.lower())

    return channels_last(apply, x, layout)


@float_op
def max_pool(
    inputs: TensorLike,
    pool_size: Window,
    strides: Window | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """Downsample by taking the maximum of each window, for each channel.

    Args:
        inputs: A batch of shape `(batch, *spatial, channels)`, with 1 to 3 spatial axes. With
            "channels_first" it is `(batch, channels, *spatial)`.
        pool_size: The window size: one integer, or one per spatial axis.
        strides: The step between windows. None means `pool_size`.
        padding: "valid" adds no padding. "same" pads the input so that each spatial size becomes
            `ceil(size / stride)`.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> x = ops.reshape([1.0, 3.0, 2.0, 8.0], (1, 4, 1))
        >>> ops.max_pool(x, 2).tolist()
        [[[3.0], [8.0]]]
    """
    return _pool(local.engine.max_pool, inputs, pool_size, strides, padding, data_format)


@wide_op
def average_pool(
    inputs: TensorLike,
    pool_size: Window,
    strides: Window | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """Downsample by taking the mean of each window, for each channel.

    Padding does not count towards the mean.

    Args:
        inputs: A batch of shape `(batch, *spatial, channels)`, with 1 to 3 spatial axes. With
            "channels_first" it is `(batch, channels, *spatial)`.
        pool_size: The window size: one integer, or one per spatial axis.
        strides: The step between windows. None means `pool_size`.
        padding: "valid" adds no padding. "same" pads the input so that each spatial size becomes
            `ceil(size / stride)`.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> x = ops.reshape([1.0, 3.0, 2.0, 8.0], (1, 4, 1))
        >>> ops.average_pool(x, 2).tolist()
        [[[2.0], [5.0]]]
    """
    return _pool(local.engine.average_pool, inputs, pool_size, strides, padding, data_format)


@fusable
def adaptive_pool(x: Tensor, sizes: Axes, is_max: bool) -> Tensor:
    """Pool a channels-last `x` to these spatial sizes, one axis after the other."""
    engine = local.engine
    for axis, count in enumerate(sizes, 1):
        shape = engine.shape(x)
        size = shape[axis]
        if isinstance(size, int) and size % count == 0:
            bins = engine.reshape(x, (*shape[:axis], count, size // count, *shape[axis + 1 :]))
            x = (reductions.max if is_max else reductions.mean)(bins, axis + 1)
            continue
        starts = ew.floor_divide(ew.multiply(positions(count), size), count)[:, None]
        stops = -ew.floor_divide(ew.multiply(-1 - positions(count), size), count)[:, None]
        indices = starts + positions(size // count + 2)
        ones = (None,) * (len(shape) - axis - 1)
        bins = engine.take(x, ew.minimum(indices, stops - 1), axis)
        bins = ew.where(ew.less(indices, stops)[(..., *ones)], bins, -math.inf if is_max else 0)
        if is_max:
            x = reductions.max(bins, axis + 1)
        else:
            x = ew.divide(reductions.sum(bins, axis + 1), (stops - starts)[(..., 0, *ones)])
    return x


def _adaptive(x: Tensor, output_size: Window, data_format: str | None, is_max: bool) -> Tensor:
    sizes = errors.per_axis("output_size", output_size, spatial_rank(x))
    return channels_last(lambda x: adaptive_pool(x, sizes, is_max), x, data_format)


@wide_op
def adaptive_average_pool(
    inputs: TensorLike, output_size: Window, data_format: str | None = None
) -> Tensor:
    """Average-pool to a given output size, whatever the size of the input.

    Output `i` of `n` covers the inputs from `floor(i * size / n)` up to `ceil((i + 1) * size / n)`,
    so windows overlap if `n` does not divide the size.

    Args:
        inputs: A batch of shape `(batch, *spatial, channels)`, with 1 to 3 spatial axes. With
            "channels_first" it is `(batch, channels, *spatial)`.
        output_size: The spatial size of the result: one integer, or one per spatial axis.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> tuple(ops.adaptive_average_pool(ops.ones((1, 7, 10, 3)), 2).shape)
        (1, 2, 2, 3)
    """
    return _adaptive(inputs, output_size, data_format, False)


@float_op
def adaptive_max_pool(
    inputs: TensorLike, output_size: Window, data_format: str | None = None
) -> Tensor:
    """Max-pool to a given output size, whatever the size of the input.

    Output `i` of `n` covers the inputs from `floor(i * size / n)` up to `ceil((i + 1) * size / n)`,
    so windows overlap if `n` does not divide the size.

    Args:
        inputs: A batch of shape `(batch, *spatial, channels)`, with 1 to 3 spatial axes. With
            "channels_first" it is `(batch, channels, *spatial)`.
        output_size: The spatial size of the result: one integer, or one per spatial axis.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> tuple(ops.adaptive_max_pool(ops.ones((1, 7, 10, 3)), (2, 4)).shape)
        (1, 2, 4, 3)
    """
    return _adaptive(inputs, output_size, data_format, True)
