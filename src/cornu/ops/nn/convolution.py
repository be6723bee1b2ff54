"""Convolution over one, two or three spatial axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.settings import DATA_FORMATS, settings
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.engines.base import Axes
from cornu.ops import composites
from cornu.ops.dispatch import float_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy.manipulation import moveaxis
from cornu.ops.sizes import flat, pad_axis, span

Window = int | Sequence[int]
_PADDINGS = ("valid", "same")


def chosen_format(data_format: str | None) -> str:
    """Check a `data_format` argument; None is `config.image_data_format()`."""
    return errors.one_of(
        "data_format", str(data_format or settings.data_format).lower(), DATA_FORMATS
    )


def channels_last(fn: Callable[[Tensor], Tensor], x: Tensor, data_format: str | None) -> Tensor:
    """Apply a channels-last function to `x`, in whichever format that is."""
    if chosen_format(data_format) == "channels_last":
        return fn(x)
    return moveaxis(fn(moveaxis(x, 1, -1)), -1, 1)


def spatial_rank(x: Tensor) -> int:
    """Count the spatial axes of a batch with channels, which must be 1 to 3."""
    if not 3 <= len(x.shape) <= 5:
        raise ShapeError(
            f"Expected a batch axis, 1 to 3 spatial axes and channels, but got {tuple(x.shape)}."
        )
    return len(x.shape) - 2


def check_fit(sizes: Sequence[Any], extent: Sequence[int], padding: str) -> None:
    """Refuse a window that is larger than what it slides over."""
    if errors.one_of("padding", padding, _PADDINGS) == "valid" and any(
        isinstance(size, int) and size < width for size, width in zip(sizes, extent, strict=True)
    ):
        raise ShapeError(
            f"A window of {tuple(extent)} does not fit into spatial sizes {sizes}. Use "
            "padding='same', a smaller window or a larger input."
        )


def convolve(
    x: Tensor, kernel: Tensor, strides: Axes, padding: str, dilation: Axes, bias: Tensor | None
) -> Tensor:
    """Check the shapes, then convolve a channels-last `x` and add `bias`."""
    *window, depth, filters = kernel.shape
    channels = x.shape[-1]
    if (
        len(window) != len(strides)
        or channels % depth
        or not channels
        or filters % (channels // depth)
    ):
        raise ShapeError(
            f"A kernel of shape {tuple(kernel.shape)} does not suit channels-last inputs of shape "
            f"{tuple(x.shape)}. It needs the shape (*window, channels / groups, filters)."
        )
    check_fit(
        tuple(x.shape)[1:-1],
        [(k - 1) * d + 1 for k, d in zip(window, dilation, strict=True)],
        padding,
    )
    return composites.conv_bias(x, kernel, strides, padding, dilation, bias)


def check_steps(strides: Axes, dilation: Axes) -> None:
    """Refuse the combination that Keras' layers do not take."""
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
    """Apply a 1D, 2D or 3D convolution. As usual in deep learning, the kernel is not flipped.

    Args:
        inputs: A batch of shape `(batch, *spatial, channels)`, with 1 to 3 spatial axes. With
            "channels_first" it is `(batch, channels, *spatial)`.
        kernel: Of shape `(*window, channels, filters)` in either data format. One with
            `channels / groups` input channels gives a grouped convolution.
        strides: The step between windows: one integer, or one per spatial axis.
        padding: "valid" adds no padding. "same" pads the input so that each spatial size becomes
            `ceil(size / stride)`.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.
        dilation_rate: The spacing of the window's elements. A rate above 1 covers a wider area with
            the same number of them.

    Returns:
        A batch in the same data format, with `filters` channels.

    Example:
        >>> images, kernel = ops.ones((1, 8, 8, 3)), ops.ones((3, 3, 3, 16))
        >>> tuple(ops.conv(images, kernel).shape)
        (1, 6, 6, 16)
        >>> tuple(ops.conv(images, kernel, strides=2, padding="same").shape)
        (1, 4, 4, 16)
    """
    rank = spatial_rank(inputs)
    steps = errors.per_axis("strides", strides, rank)
    dilations = errors.per_axis("dilation_rate", dilation_rate, rank)
    return channels_last(
        lambda x: convolve(x, kernel, steps, padding.lower(), dilations, None), inputs, data_format
    )


@float_op
def depthwise_conv(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: Window = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Window = 1,
) -> Tensor:
    """Convolve each channel separately with its own filters, in 1D, 2D or 3D.

    Args:
        inputs: A batch of shape `(batch, *spatial, channels)`, with 1 to 3 spatial axes. With
            "channels_first" it is `(batch, channels, *spatial)`.
        kernel: Of shape `(*window, channels, multiplier)`, for `multiplier` filters per channel.
        strides: The step between windows: one integer, or one per spatial axis.
        padding: "valid" adds no padding. "same" pads the input so that each spatial size becomes
            `ceil(size / stride)`.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.
        dilation_rate: The spacing of the window's elements. A rate above 1 covers a wider area with
            the same number of them.

    Returns:
        A batch in the same data format, with `channels * multiplier` channels.

    Example:
        >>> tuple(ops.depthwise_conv(ops.ones((1, 8, 8, 3)), ops.ones((3, 3, 3, 2))).shape)
        (1, 6, 6, 6)
    """
    channels = inputs.shape[-1 if chosen_format(data_format) == "channels_last" else 1]
    if len(kernel.shape) != spatial_rank(inputs) + 2 or kernel.shape[-2] != channels:
        raise ShapeError(
            f"A kernel of shape {tuple(kernel.shape)} does not suit inputs of shape "
            f"{tuple(inputs.shape)}. It needs the shape (*window, {channels}, multiplier)."
        )
    grouped = local.engine.reshape(kernel, (*kernel.shape[:-2], 1, channels * kernel.shape[-1]))
    return conv(inputs, grouped, strides, padding, data_format, dilation_rate)


@float_op
def separable_conv(
    inputs: TensorLike,
    depthwise_kernel: TensorLike,
    pointwise_kernel: TensorLike,
    strides: Window = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Window = 1,
) -> Tensor:
    """Apply a depthwise convolution, and then a pointwise one that mixes the channels.

    It needs far fewer weights and operations than a full convolution with the same window.

    Args:
        inputs: A batch of shape `(batch, *spatial, channels)`, with 1 to 3 spatial axes. With
            "channels_first" it is `(batch, channels, *spatial)`.
        depthwise_kernel: Of shape `(*window, channels, multiplier)`.
        pointwise_kernel: Of shape `(1, ..., 1, channels * multiplier, filters)`.
        strides: The step between windows: one integer, or one per spatial axis.
        padding: "valid" adds no padding. "same" pads the input so that each spatial size becomes
            `ceil(size / stride)`.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.
        dilation_rate: The spacing of the window's elements. A rate above 1 covers a wider area with
            the same number of them.

    Example:
        >>> depthwise, pointwise = ops.ones((3, 3, 3, 2)), ops.ones((1, 1, 6, 16))
        >>> tuple(ops.separable_conv(ops.ones((1, 8, 8, 3)), depthwise, pointwise).shape)
        (1, 6, 6, 16)
    """
    x = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(x, pointwise_kernel, data_format=data_format)


@fusable
def conv_transpose_valid(x: Tensor, kernel: Tensor, strides: Axes, dilation: Axes) -> Tensor:
    """Compute the transposed convolution of a channels-last `x`, with nothing cropped."""
    engine, rank = local.engine, len(strides)
    for axis, (stride, rate) in enumerate(zip(strides, dilation, strict=True), 1):
        spaced = flat(
            pad_axis(OPS["expand_dims"](x, axis + 1), axis + 1, 0, stride - 1), axis, axis + 2
        )
        margin = (kernel.shape[axis - 1] - 1) * rate
        x = pad_axis(span(spaced, axis, None, 1 - stride or None), axis, margin, margin)
    flipped = OPS["swapaxes"](engine.flip(kernel, tuple(range(rank))), -1, -2)
    return engine.conv(x, flipped, (1,) * rank, "valid", dilation)


def check_output_padding(extras: Axes, strides: Axes, dilation: Axes) -> None:
    """Refuse an output size that no convolution would shrink to the input's."""
    if any(e >= max(s, g) for e, s, g in zip(extras, strides, dilation, strict=True)):
        raise ValueError(f"`output_padding` {extras} must be less than the strides, {strides}.")


@float_op
def conv_transpose(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: Window = 1,
    padding: str = "valid",
    output_padding: Window | None = None,
    data_format: str | None = None,
    dilation_rate: Window = 1,
) -> Tensor:
    """Apply a transposed convolution in 1D, 2D or 3D, usually to upsample.

    Each input position adds a scaled copy of the kernel to the output. This is the gradient of
    `conv` with respect to its input, and not its inverse.

    Args:
        inputs: A batch of shape `(batch, *spatial, channels)`, with 1 to 3 spatial axes. With
            "channels_first" it is `(batch, channels, *spatial)`.
        kernel: Of shape `(*window, filters, channels)`. The last two axes are in the opposite order
            to those of `conv`.
        strides: The upsampling factor: one integer, or one per spatial axis.
        padding: With "same", each size becomes `size * stride`. With "valid", it becomes
            `size * stride + max(window - stride, 0)`, where the window includes its dilation.
        output_padding: A strided convolution maps several sizes to the same one. This picks one:
            the size becomes `(size - 1) * stride + window + output_padding`, less
            `2 * (window // 2)` for "same". It must be less than the larger of the stride and the
            dilation rate. None gives the sizes above.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.
        dilation_rate: The spacing of the window's elements. A rate above 1 covers a wider area with
            the same number of them.

    Example:
        >>> images, kernel = ops.ones((1, 4, 4, 3)), ops.ones((3, 3, 16, 3))
        >>> tuple(ops.conv_transpose(images, kernel, strides=2, padding="same").shape)
        (1, 8, 8, 16)
    """
    rank, is_same = (
        spatial_rank(inputs),
        errors.one_of("padding", padding.lower(), _PADDINGS) == "same",
    )
    steps = errors.per_axis("strides", strides, rank)
    dilations = errors.per_axis("dilation_rate", dilation_rate, rank)
    extras = (
        None
        if output_padding is None
        else errors.per_axis("output_padding", output_padding, rank, 0)
    )
    if extras:
        check_output_padding(extras, steps, dilations)

    def apply(x: Tensor) -> Tensor:
        if len(kernel.shape) != rank + 2 or kernel.shape[-1] != x.shape[-1]:
            raise ShapeError(
                f"A kernel of shape {tuple(kernel.shape)} does not suit inputs of shape "
                f"{tuple(inputs.shape)}. It needs the shape (*window, filters, {x.shape[-1]})."
            )
        y = conv_transpose_valid(x, kernel, steps, dilations)
        for i, (stride, rate) in enumerate(zip(steps, dilations, strict=True)):
            extent = (kernel.shape[i] - 1) * rate + 1
            if extras is None:
                growth = stride - extent if is_same else max(stride - extent, 0)
            else:
                growth = extras[i] - is_same * (extent - extent % 2)
            if growth < 0:
                y = span(y, i + 1, -growth // 2, growth // 2)
            y = pad_axis(y, i + 1, 0, max(growth, 0))
        return y

    return channels_last(apply, inputs, data_format)
