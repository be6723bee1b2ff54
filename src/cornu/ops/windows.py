"""Convolution and pooling over one, two or three spatial axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cornu import errors
from cornu.engines.base import Axes, Pooling
from cornu.errors import ShapeError
from cornu.ops import kernels
from cornu.ops.arranging import moveaxis
from cornu.ops.dispatch import float_op
from cornu.state import DATA_FORMATS, local, settings
from cornu.types import Tensor, TensorLike

Window = int | Sequence[int]


def chosen_format(data_format: str | None) -> str:
    """Check a `data_format` argument; None is `config.image_data_format()`."""
    return errors.one_of("data_format", data_format or settings.data_format, DATA_FORMATS)


def channels_last(fn: Callable[[Tensor], Tensor], x: Tensor, data_format: str | None) -> Tensor:
    """Apply a channels-last function to `x`, in whichever format that is."""
    if chosen_format(data_format) == "channels_last":
        return fn(x)
    return moveaxis(fn(moveaxis(x, 1, -1)), -1, 1)


def _spatial_rank(x: Tensor) -> int:
    if not 3 <= len(x.shape) <= 5:
        raise ShapeError(
            f"Expected a batch axis, 1 to 3 spatial axes and channels, but got {tuple(x.shape)}."
        )
    return len(x.shape) - 2


def _check_fit(x: Tensor, reach: Sequence[int], padding: str) -> None:
    sizes = tuple(x.shape)[1:-1]
    if errors.one_of("padding", padding, ("valid", "same")) == "valid" and any(
        isinstance(size, int) and size < width for size, width in zip(sizes, reach, strict=True)
    ):
        raise ShapeError(
            f"A window of {tuple(reach)} does not fit into spatial sizes {sizes}. Use "
            "padding='same', a smaller window or a larger input."
        )


def convolve(
    x: Tensor, kernel: Tensor, strides: Axes, padding: str, dilation: Axes, bias: Tensor | None
) -> Tensor:
    """Check the shapes, then convolve a channels-last `x` and add `bias`."""
    *window, depth, filters = kernel.shape
    channels = x.shape[-1]
    if len(window) != len(strides) or channels % depth or filters % (channels // depth):
        raise ShapeError(
            f"A kernel of shape {tuple(kernel.shape)} does not suit channels-last inputs of shape "
            f"{tuple(x.shape)}. It needs the shape (*window, channels / groups, filters)."
        )
    _check_fit(x, [(k - 1) * d + 1 for k, d in zip(window, dilation, strict=True)], padding)
    return kernels.conv_bias(x, kernel, strides, padding, dilation, bias)


def check_steps(strides: Axes, dilation: Axes) -> None:
    """Refuse the combination that not every engine has."""
    if max(strides) > 1 and max(dilation) > 1:
        raise ValueError(f"Use strides {strides} or dilation {dilation}, but not both above 1.")


@float_op
def conv(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: Window = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Window = 1,
) -> Tensor:
    """Slide a kernel of shape `(*window, channels / groups, filters)` over `inputs`."""
    rank = _spatial_rank(inputs)
    steps = errors.per_axis("strides", strides, rank)
    gaps = errors.per_axis("dilation_rate", dilation_rate, rank)
    check_steps(steps, gaps)
    return channels_last(
        lambda x: convolve(x, kernel, steps, padding.lower(), gaps, None), inputs, data_format
    )


def _pool(
    pool: Pooling, x: Tensor, size: Window, strides: Window | None, padding: str, layout: str | None
) -> Tensor:
    window = errors.per_axis("pool_size", size, _spatial_rank(x))
    steps = window if strides is None else errors.per_axis("strides", strides, len(window))

    def apply(x: Tensor) -> Tensor:
        _check_fit(x, window, padding.lower())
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
    """Take the maximum of each window. `strides` defaults to `pool_size`."""
    return _pool(local.engine.max_pool, inputs, pool_size, strides, padding, data_format)


@float_op
def average_pool(
    inputs: TensorLike,
    pool_size: Window,
    strides: Window | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """Average each window, not counting padding. `strides` defaults to `pool_size`."""
    return _pool(local.engine.average_pool, inputs, pool_size, strides, padding, data_format)
