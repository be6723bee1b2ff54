"""Blurring, edges and structural similarity."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.ops.dispatch import op, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.image.formats import apply_in_float, apply_to_batch
from cornu.ops.nn.convolution import depthwise_conv
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.sizes import along
from cornu.ops.tensors import as_sizes


def _separable(x: Tensor, down: Any, across: Any, padding: str) -> Tensor:
    """Filter each channel of a channels-last batch with two vectors."""
    engine = local.engine
    for axis, weights in enumerate((down, across)):
        kernel = along(to_tensor(weights, engine.dtype(x)), axis, 4)
        kernel = engine.broadcast_to(kernel, (*engine.shape(kernel)[:2], x.shape[-1], 1))
        x = depthwise_conv(x, kernel, 1, padding, "channels_last")
    return x


def _gaussian_kernel(width: int, sigma: Any) -> Tensor:
    offsets = to_tensor(np.arange(width) - (width - 1) / 2, "float32")
    return OPS["softmax"](-0.5 * ew.square(ew.divide(offsets, sigma)))


@op
def gaussian_blur(
    images: TensorLike,
    kernel_size: Sequence[int] = (3, 3),
    sigma: Sequence[float] = (1.0, 1.0),
    data_format: str | None = None,
) -> Tensor:
    """Blur with a Gaussian of that size and deviation down and across. Outside lie zeros."""
    given, sigmas = as_sizes(kernel_size), as_sizes(sigma)
    widths = errors.per_axis("kernel_size", given[0] if len(given) == 1 else given, 2)
    if len(sigmas) not in (1, 2) or any(isinstance(s, (int, float)) and s <= 0 for s in sigmas):
        raise ValueError(f"`sigma` must be one or two positive numbers, but is {sigma!r}.")
    gaussians = _gaussian_kernel(widths[0], sigmas[0]), _gaussian_kernel(widths[1], sigmas[-1])
    return apply_to_batch(
        lambda x: apply_in_float(lambda x: _separable(x, *gaussians, "same"), x),
        images,
        data_format,
    )


@wide_op
@fusable
def sobel_edges(images: TensorLike, data_format: str | None = None) -> Tensor:
    """Give the slopes down and across, on a new last axis. Outside lie zeros."""

    def edges(down: Any, across: Any) -> Tensor:
        return apply_to_batch(lambda x: _separable(x, down, across, "same"), images, data_format)

    derivative, smooth = (-1, 0, 1), (1, 2, 1)
    return local.engine.stack(
        [edges(derivative, smooth), edges(smooth, derivative)], len(images.shape)
    )


@wide_op
@fusable
def ssim(
    image1: TensorLike,
    image2: TensorLike,
    max_val: float = 1.0,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    data_format: str | None = None,
) -> Tensor:
    """Give the structural similarity of each pair of images: 1 if they are equal.

    Means, variances and covariances come from a Gaussian window, of `filter_size` and
    `filter_sigma`. `k1` and `k2`, as shares of the largest value `max_val`, keep ratios finite.
    """
    if shapes_differ(tuple(image1.shape), tuple(image2.shape)):
        raise ShapeError(
            f"The images' shapes differ: {tuple(image1.shape)}, {tuple(image2.shape)}."
        )
    gaussian = _gaussian_kernel(errors.whole_number("filter_size", filter_size), filter_sigma)
    mean1, mean2, squares, products = (
        apply_to_batch(lambda x: _separable(x, gaussian, gaussian, "valid"), x, data_format)
        for x in (image1, image2, image1 * image1 + image2 * image2, image1 * image2)
    )
    both, each = 2 * mean1 * mean2, mean1 * mean1 + mean2 * mean2
    c1, c2 = (k1 * max_val) ** 2, (k2 * max_val) ** 2
    scores = (both + c1) / (each + c1) * (2 * products - both + c2) / (squares - each + c2)
    return reductions.mean(scores, (-3, -2, -1))
