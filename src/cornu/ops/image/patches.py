"""Patches of images and volumes, with each patch flattened into the channels."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Sizes, Tensor, TensorLike
from cornu.core.conversion import shapes_differ
from cornu.engines.base import Axes
from cornu.ops.dispatch import op
from cornu.ops.fusable import fusable
from cornu.ops.image.formats import apply_in_float, apply_to_batch
from cornu.ops.nn.convolution import Window
from cornu.ops.nn.patches import frames, overlap_add
from cornu.ops.numpy import elementwise as ew
from cornu.ops.sizes import flat, max_size, span
from cornu.ops.tensors import full


def _steps(size: Window, strides: Window | None, padding: str, rank: int) -> tuple[Axes, Axes]:
    errors.one_of("padding", padding, ("valid", "same"))
    window = errors.per_axis("size", size, rank)
    return window, window if strides is None else errors.per_axis("strides", strides, rank)


def _rank(*sizes: Window | None) -> int:
    return 3 if any(isinstance(size, Sequence) and len(size) == 3 for size in sizes) else 2


def _margins(sizes: Sizes, window: Axes, strides: Axes, dilation: Axes, padding: str) -> list[Any]:
    """Return the padding before and after each axis, also for sizes that are not known."""
    totals = [
        max_size((width - 1) * rate - (size - 1) % stride, 0) if padding == "same" else 0
        for size, width, stride, rate in zip(sizes, window, strides, dilation, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


@op
@fusable
def extract_patches(
    images: TensorLike,
    size: Window,
    strides: Window | None = None,
    dilation_rate: Window = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """Cut images into patches and flatten each, as a vision transformer does.

    Args:
        images: One image, `(height, width, channels)`, or a batch of them. With "channels_first",
            the channels come before the height.
        size: The patch size: one integer, or a height and a width. Three sizes take volumes.
        strides: The step between patches. None means `size`, so that they do not overlap.
        dilation_rate: The spacing of the window's elements. A rate above 1 covers a wider area with
            the same number of them.
        padding: "valid" adds no padding. "same" pads the input so that each spatial size becomes
            `ceil(size / stride)`.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Returns:
        A grid with one pixel for each patch, whose channels hold the patch in the order
        `(row, column, channel)`.

    Example:
        >>> tuple(ops.image.extract_patches(ops.ones((1, 32, 32, 3)), 8).shape)
        (1, 4, 4, 192)
    """
    engine, rank = local.engine, _rank(size)
    window, steps = _steps(size, strides, padding, rank)
    dilations = errors.per_axis("dilation_rate", dilation_rate, rank)

    def apply(x: Tensor) -> Tensor:
        x = (
            engine.pad(
                x,
                [
                    (0, 0),
                    *_margins(engine.shape(x)[1:-1], window, steps, dilations, padding),
                    (0, 0),
                ],
                0,
            )
            if padding == "same"
            else x
        )
        for i in reversed(range(rank)):  # each axis in turn joins the channels
            cut = frames(x, i + 1, window[i], steps[i], dilations[i])
            x = flat(OPS["moveaxis"](cut, i + 2, -2), rank + 1)
        return x

    return apply_to_batch(apply, images, data_format, rank)


@op
def extract_patches_3d(
    volumes: TensorLike,
    size: Window,
    strides: Window | None = None,
    dilation_rate: Window = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """Cut volumes into three-dimensional patches, and flatten each.

    Args:
        volumes: One volume, `(depth, height, width, channels)`, or a batch of them. With
            "channels_first", the channels come before the depth.
        size: The patch size: one integer, or three.
        strides: The step between patches. None means `size`, so that they do not overlap.
        dilation_rate: The spacing of the window's elements. A rate above 1 covers a wider area with
            the same number of them.
        padding: "valid" adds no padding. "same" pads the input so that each spatial size becomes
            `ceil(size / stride)`.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Returns:
        A grid with one voxel for each patch, whose channels hold the patch in the order
        `(depth, row, column, channel)`.

    Example:
        >>> tuple(ops.image.extract_patches_3d(ops.ones((1, 8, 8, 8, 3)), 4).shape)
        (1, 2, 2, 2, 192)
    """
    window = errors.per_axis("size", size, 3)
    return extract_patches(volumes, window, strides, dilation_rate, padding, data_format)


@op
@fusable
def reconstruct_patches(
    patches: TensorLike,
    size: Window,
    output_size: Sequence[int] | None = None,
    strides: Window | None = None,
    padding: str = "valid",
    data_format: str | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Reassemble images or volumes from the result of `extract_patches`.

    Pixels that no patch covers are zero.

    Args:
        patches: A grid of flattened patches, or a batch of such grids.
        size: The patch size. Three sizes, here or in `output_size`, mean volumes.
        output_size: The spatial size of the result. "same" padding needs the original size. With
            "valid" it is the area that the patches cover, and may be left out.
        strides: The step between patches. None means `size`.
        padding: "valid" or "same", as given to `extract_patches`.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.
        reduction: How overlapping patches are combined: "mean" or "sum".

    Example:
        >>> patches = ops.image.extract_patches(ops.ones((1, 32, 32, 3)), 8)
        >>> tuple(ops.image.reconstruct_patches(patches, 8).shape)
        (1, 32, 32, 3)
    """
    engine, rank = local.engine, _rank(size, output_size)
    window, steps = _steps(size, strides, padding, rank)
    errors.one_of("reduction", reduction, ("mean", "sum"))
    if output_size is None and padding == "same":
        raise ValueError("With padding='same', give the original size as `output_size`.")

    def sum_patches(x: Tensor) -> Tensor:
        counts = engine.shape(x)[1:-1]
        covered = [(n - 1) * s + w for n, s, w in zip(counts, steps, window, strict=True)]
        sizes = (
            covered if output_size is None else errors.per_axis("output_size", output_size, rank)
        )
        expected = (
            [-(-n // s) for n, s in zip(sizes, steps, strict=True)] if padding == "same" else sizes
        )
        found = [
            n if isinstance(n, int) else None for n in (counts if padding == "same" else covered)
        ]
        if x.shape[-1] % math.prod(window) or (
            output_size and shapes_differ(tuple(found), tuple(expected))
        ):
            raise ShapeError(
                f"Patches of shape {tuple(patches.shape)} do not come from size {output_size} with "
                f"windows {window}, strides {steps} and {padding!r} padding."
            )
        for i, (before, after) in enumerate(_margins(sizes, window, steps, (1,) * rank, padding)):
            cut = engine.reshape(x, (*engine.shape(x)[:-1], window[i], x.shape[-1] // window[i]))
            x = overlap_add(
                OPS["moveaxis"](cut, -2, i + 2), i + 1, before + sizes[i] + after, steps[i], 1
            )
            x = span(x, i + 1, before, -after or None)
        return x

    def average_patches(x: Tensor) -> Tensor:
        ones = full((1, *engine.shape(x)[1:-1], math.prod(window)), 1, engine.dtype(x))
        return sum_patches(x) / ew.maximum(sum_patches(ones), 1)

    overlaps = reduction == "mean" and any(map(operator.lt, steps, window))
    return apply_to_batch(
        lambda x: apply_in_float(average_patches, x) if overlaps else sum_patches(x),
        patches,
        data_format,
        rank,
    )
