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
    """Blur images with a Gaussian kernel, keeping their shape and dtype.

    The images are padded with zeros, which darkens their edges.

    Args:
        images: One image, `(height, width, channels)`, or a batch of them. With "channels_first",
            the channels come before the height.
        kernel_size: The height and width of the kernel.
        sigma: The vertical and horizontal standard deviations, in pixels.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> dot = ops.pad(ops.ones((1, 1, 1)), [(1, 1), (1, 1), (0, 0)])
        >>> y = ops.image.gaussian_blur(dot)[..., 0]
        >>> ops.convert_to_numpy(y).round(2)
        array([[0.08, 0.12, 0.08],
               [0.12, 0.2 , 0.12],
               [0.08, 0.12, 0.08]], dtype=float32)
    """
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
    """Estimate the gradients of images with 3x3 Sobel filters, for each channel.

    The images are padded with zeros.

    Args:
        images: One image, `(height, width, channels)`, or a batch of them. With "channels_first",
            the channels come before the height.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Returns:
        Floats with the shape of `images` and a new last axis of size 2, which holds the vertical
        gradient and then the horizontal one.

    Example:
        >>> tuple(ops.image.sobel_edges(ops.ones((1, 8, 8, 3))).shape)
        (1, 8, 8, 3, 2)
    """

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
    """Compute the structural similarity index (SSIM) of images, which is 1 for equal ones.

    It compares local means, variances and covariances, and follows perceived quality better than
    the squared error does (Wang et al., 2004).

    Args:
        image1: One image or a batch, at least `filter_size` high and wide.
        image2: The images to compare with, of the same shape.
        max_val: The range of the pixel values, such as 1 or 255.
        filter_size: The size of the Gaussian window for the local statistics.
        filter_sigma: Its standard deviation.
        k1: Stabilises the comparison of means, by adding `(k1 * max_val) ** 2`.
        k2: Stabilises that of variances, by adding `(k2 * max_val) ** 2`.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Returns:
        One score for each pair of images, averaged over pixels and channels.

    Example:
        >>> image = cornu.random.uniform((16, 16, 3))
        >>> round(float(ops.image.ssim(image, image)), 3)
        1.0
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
