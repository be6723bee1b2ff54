"""Augmentations that blur or sharpen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Unpack

from cornu.common import errors
from cornu.common.types import Tensor
from cornu.layers.preprocessing.images import adjustments
from cornu.layers.preprocessing.images.base import (
    BoxOptions,
    Factor,
    Transformation,
    checked_range,
)
from cornu.layers.preprocessing.images.colors import ColorAugmentation, unit_range
from cornu.layers.preprocessing.images.sampling import Sampler
from cornu.serialization.limits import require_count


class RandomSharpness(ColorAugmentation):
    """Blur or sharpen each image by a random amount, while training.

    Pixels at the edge are repeated outwards, so the edge does not darken.

    Args:
        factor: The range of the amount: 0 blurs, 0.5 leaves the image, and 1 sharpens it. One
            number `f` means `(0, f)`.
        value_range: The lowest and the highest pixel value of the inputs, such as `(0, 1)` after
            rescaling. The outputs are clipped to it.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        seed: Makes the layer's random draws repeatable.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats of the same shape.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> image = np.array([[[100], [200]]])
        >>> ops.round(cornu.layers.RandomSharpness((1, 1))(image)).tolist()
        [[[77.0], [223.0]]]
    """

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, data_format=data_format, **kwargs)
        self.factor = unit_range("factor", factor)

    def _draw(self, sampler: Sampler) -> Transformation:
        return {"factor": sampler.uniform(*self.factor)}

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        return adjustments.adjust_sharpness(x, params["factor"])


class RandomGaussianBlur(ColorAugmentation):
    """Blur a random share of the images with a Gaussian kernel, while training.

    Pixels at the edge are repeated outwards, so the edge does not darken.

    Args:
        factor: The range, within 0 to 1, that the probability of changing an image is drawn from.
            One number `f` means `(0, f)`, so 1 changes half of the images; `(1, 1)` changes all.
        kernel_size: The kernel's size in pixels: one odd number, or one for the height and one for
            the width.
        sigma: The range of the Gaussian's standard deviation, in pixels. One number `f` means
            `(0, f)`.
        value_range: The lowest and the highest pixel value of the inputs, such as `(0, 1)` after
            rescaling. The outputs are clipped to it.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        seed: Makes the layer's random draws repeatable.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats of the same shape.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> image = np.array([[[100], [200]]])
        >>> ops.round(cornu.layers.RandomGaussianBlur((1, 1), sigma=(1, 1))(image)).tolist()
        [[[127.0], [173.0]]]
    """

    _selection = "should_apply_blur"

    def __init__(
        self,
        factor: Factor = 1.0,
        kernel_size: int | Sequence[int] = 3,
        sigma: Factor = 1.0,
        value_range: Sequence[float] = (0, 255),
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, data_format=data_format, **kwargs)
        self.factor, self.sigma = (
            checked_range("factor", factor),
            checked_range("sigma", sigma, 0, math.inf),
        )
        self.kernel_size = errors.per_axis("kernel_size", kernel_size, 2)
        require_count(max(self.kernel_size), "pixels in a kernel", 1000)
        if not all(size % 2 for size in self.kernel_size):
            raise ValueError(f"`kernel_size` must be odd, but is {kernel_size}.")

    def _draw(self, sampler: Sampler) -> Transformation:
        return {
            "sigma": sampler.uniform(*self.sigma),
            self._selection: sampler.bernoulli(*self.factor),
        }

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        return adjustments.gaussian_blur(x, params["sigma"], self.kernel_size)
