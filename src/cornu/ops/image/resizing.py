"""Resizing, cropping and padding. Pixel `i` has its centre at `i + 0.5`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Selector, Sizes, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.ops.dispatch import many_axes, op
from cornu.ops.fusable import fusable
from cornu.ops.image.formats import apply_in_float, apply_to_batch
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.manipulation import moveaxis
from cornu.ops.numpy.matrix_products import tensordot
from cornu.ops.numpy.special import sinc
from cornu.ops.sizes import is_known, max_size, min_size, pad_axis, positions, span
from cornu.ops.tensors import as_sizes

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos3", "lanczos5")


def _triangle(distance: Tensor) -> Tensor:
    return ew.maximum(1 - distance, 0)


def _cubic(distance: Tensor) -> Tensor:
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return ew.where(ew.less(distance, 1), near, ew.where(ew.less(distance, 2), far, 0))


def _lanczos(radius: int) -> Callable[[Tensor], Tensor]:
    return lambda distance: ew.where(
        ew.less(distance, radius), sinc(distance) * sinc(distance / radius), 0
    )


_FILTERS = {
    **dict.fromkeys(("linear", "bilinear", "trilinear", "triangle"), _triangle),
    **dict.fromkeys(("cubic", "bicubic", "tricubic"), _cubic),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}


def _resample_axis(
    x: Tensor, axis: int, count: Any, scale: Tensor, shift: Any, method: str, antialias: bool
) -> Tensor:
    """Resample one axis, so that what lay at `p` comes to lie at `p * scale + shift`."""
    size, dtype = local.engine.shape(x)[axis], local.engine.dtype(x)
    sources = (to_tensor(positions(count), dtype) + 0.5 - shift) / scale
    distances = ew.absolute(to_tensor(positions(size), dtype)[:, None] + 0.5 - sources)
    weights = _FILTERS[method](distances * ew.minimum(scale, 1) if antialias else distances)
    weights = ew.divide_no_nan(weights, reductions.sum(weights, 0))
    weights = ew.where(ew.logical_or(ew.less(sources, 0), ew.greater(sources, size)), 0, weights)
    return moveaxis(tensordot(x, weights, (axis, 0)), -1, axis)


@fusable
def resample(x: Tensor, sizes: Sizes, method: str, antialias: bool) -> Tensor:
    """Resize a channels-last batch of floats."""
    engine = local.engine
    for axis, count in enumerate(sizes, 1):
        if not (isinstance(count, int) and is_known(x.shape[axis], count)):
            scale = ew.divide(to_tensor(count, engine.dtype(x)), engine.shape(x)[axis])
            x = _resample_axis(x, axis, count, scale, 0, method, antialias)
    return x


@fusable
def nearest(x: Tensor, sizes: Sizes) -> Tensor:
    """Resize a channels-last batch by taking the pixel that each new centre falls on."""
    for axis, count in enumerate(sizes, 1):
        centres = ew.multiply(positions(count) * 2 + 1, local.engine.shape(x)[axis])
        x = local.engine.take(x, ew.floor_divide(centres, 2 * count), axis)
    return x


def aspect_ratio_window(
    size: Sizes, target: Sizes, crops: bool, pads: bool
) -> list[tuple[Any, Any]]:
    """Return each axis' start and length of the region to resize. Padding starts below zero."""
    pairs = zip(
        size, (size[1] * target[0] // target[1], size[0] * target[1] // target[0]), strict=True
    )
    if crops:
        lengths = [(own, max_size(min_size(own, ideal), 1)) for own, ideal in pairs]
        return [((own - kept) // 2, kept) for own, kept in lengths]
    margins = [(own, max_size(ideal - own, 0) // 2 if pads else 0) for own, ideal in pairs]
    return [(-margin, own + 2 * margin) for own, margin in margins]


@op
def resize(
    images: TensorLike,
    size: Sizes,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Tensor:
    """Resize images, keeping their dtype. Integers are rounded and clipped.

    Pixel centres lie at half-integers, as with `align_corners=False` in PyTorch.

    Args:
        images: One image, `(height, width, channels)`, or a batch of them. With "channels_first",
            the channels come before the height.
        size: The new `(height, width)`.
        interpolation: "nearest", "bilinear", "bicubic", "lanczos3" or "lanczos5". Use "nearest" for
            segmentation masks.
        antialias: Whether to smooth when shrinking, which avoids aliasing. It has no effect with
            "nearest".
        crop_to_aspect_ratio: Whether to crop the centre to the new aspect ratio first, so that
            nothing is distorted.
        pad_to_aspect_ratio: Whether to pad to the new aspect ratio instead.
        fill_mode: How to fill that padding. Only "constant" is supported.
        fill_value: The value of that padding.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> tuple(ops.image.resize(ops.ones((2, 8, 8, 3)), (4, 6)).shape)
        (2, 4, 6, 3)
    """
    engine, sizes = local.engine, as_sizes(size)
    errors.one_of("interpolation", interpolation, INTERPOLATIONS)
    errors.one_of("fill_mode", fill_mode, ("constant",))
    if len(sizes) != 2 or any(isinstance(n, (int, float)) and n < 1 for n in sizes):
        raise ValueError(f"`size` must be a positive height and width, but is {size!r}.")
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError("Choose one of `crop_to_aspect_ratio` and `pad_to_aspect_ratio`.")

    def apply(x: Tensor) -> Tensor:
        window = aspect_ratio_window(
            engine.shape(x)[1:3], sizes, crop_to_aspect_ratio, pad_to_aspect_ratio
        )
        for axis, (start, length) in enumerate(window, 1):
            if crop_to_aspect_ratio:
                x = span(x, axis, start, start + length)
            elif pad_to_aspect_ratio:
                x = pad_axis(x, axis, -start, -start, fill_value)
        if interpolation == "nearest":
            return nearest(x, sizes)
        return apply_in_float(lambda x: resample(x, sizes, interpolation, antialias), x)

    return apply_to_batch(apply, images, data_format)


@op
@fusable
def scale_and_translate(
    images: TensorLike,
    output_shape: Sizes,
    scale: Selector,
    translation: Selector,
    spatial_dims: Sequence[int],
    method: str,
    antialias: bool = True,
) -> Tensor:
    """Resample a tensor so that position `p` moves to `p * scale + translation`.

    Pixel `i` has its centre at `i + 0.5`. Outputs that come from outside the input are zero.

    Args:
        images: A tensor of any rank.
        output_shape: The shape of the result, including the axes that do not change.
        scale: One zoom factor for each of `spatial_dims`.
        translation: One shift for each of `spatial_dims`, in output pixels.
        spatial_dims: The axes to resample.
        method: The interpolation: "linear", "cubic", "lanczos3" or "lanczos5".
        antialias: Whether to smooth when shrinking, which avoids aliasing.

    Example:
        >>> y = ops.image.scale_and_translate([1.0, 2.0, 3.0], (4,), [1.0], [1.0], (0,), "linear")
        >>> y.tolist()
        [0.0, 1.0, 2.0, 3.0]
    """
    sizes, axes = as_sizes(output_shape), many_axes(spatial_dims, len(images.shape))
    errors.one_of("method", method, _FILTERS)
    if len(sizes) != len(images.shape) or {tuple(scale.shape), tuple(translation.shape)} != {
        (len(axes),)
    }:
        raise ShapeError(
            f"`output_shape` needs {len(images.shape)} sizes, and `scale` and `translation` "
            f"{len(axes)} values each."
        )

    def apply(x: Tensor) -> Tensor:
        factors, shifts = (to_tensor(v, local.engine.dtype(x)) for v in (scale, translation))
        for i, axis in enumerate(axes):
            x = _resample_axis(x, axis, sizes[axis], factors[i], shifts[i], method, antialias)
        return x

    return apply_in_float(apply, images)


def _margins(size: Any, before: Any, after: Any, target: Any, sign: int) -> tuple[Any, Any]:
    """Work out both margins of an axis from two of three numbers. `sign` is -1 for cropping."""
    if [before is None, after is None, target is None].count(True) != 1:
        raise ValueError(
            "For each direction, give exactly two of both margins and the target size, not "
            f"{(before, after, target)}."
        )
    if target is not None:
        both = (target - size) * sign
        before, after = (both - after, after) if before is None else (before, both - before)
    if any(isinstance(n, int) and n < 0 for n in (before, after, size + sign * (before + after))):
        raise ValueError(f"Margins of {before} and {after} do not suit a size of {size}.")
    return before, after


def _pad_or_crop(
    images: Tensor, data_format: str | None, sign: int, *axes: Sequence[Any]
) -> Tensor:
    def apply(x: Tensor) -> Tensor:
        for axis, (before, after, target) in enumerate(axes, 1):
            sizes = list(local.engine.shape(x))
            before, after = _margins(sizes[axis], before, after, target, sign)
            x = (
                pad_axis(x, axis, before, after)
                if sign > 0
                else span(x, axis, before, sizes[axis] - after)
            )
            if target is not None:  # a trace may not have worked that out
                x = local.engine.reshape(x, [*sizes[:axis], target, *sizes[axis + 1 :]])
        return x

    return apply_to_batch(apply, images, data_format)


@op
def pad_images(
    images: TensorLike,
    top_padding: int | None = None,
    left_padding: int | None = None,
    bottom_padding: int | None = None,
    right_padding: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """Pad images with zeros.

    Give exactly two of `top_padding`, `bottom_padding` and `target_height`, and exactly two of
    `left_padding`, `right_padding` and `target_width`.

    Args:
        images: One image, `(height, width, channels)`, or a batch of them. With "channels_first",
            the channels come before the height.
        top_padding: The number of rows to add above.
        left_padding: The number of columns to add on the left.
        bottom_padding: The number of rows to add below.
        right_padding: The number of columns to add on the right.
        target_height: The height of the result.
        target_width: The width of the result.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> image = ops.ones((4, 4, 3))
        >>> tuple(ops.image.pad_images(image, 1, 1, target_height=6, target_width=8).shape)
        (6, 8, 3)
    """
    rows, columns = (
        (top_padding, bottom_padding, target_height),
        (left_padding, right_padding, target_width),
    )
    return _pad_or_crop(images, data_format, 1, rows, columns)


@op
def crop_images(
    images: TensorLike,
    top_cropping: int | None = None,
    left_cropping: int | None = None,
    bottom_cropping: int | None = None,
    right_cropping: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """Crop a rectangle out of images.

    Give exactly two of `top_cropping`, `bottom_cropping` and `target_height`, and exactly two of
    `left_cropping`, `right_cropping` and `target_width`.

    Args:
        images: One image, `(height, width, channels)`, or a batch of them. With "channels_first",
            the channels come before the height.
        top_cropping: The number of rows to remove above.
        left_cropping: The number of columns to remove on the left.
        bottom_cropping: The number of rows to remove below.
        right_cropping: The number of columns to remove on the right.
        target_height: The height of the result.
        target_width: The width of the result.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> image = ops.ones((8, 8, 3))
        >>> tuple(ops.image.crop_images(image, 1, 1, target_height=4, target_width=6).shape)
        (4, 6, 3)
    """
    rows, columns = (
        (top_cropping, bottom_cropping, target_height),
        (left_cropping, right_cropping, target_width),
    )
    return _pad_or_crop(images, data_format, -1, rows, columns)
