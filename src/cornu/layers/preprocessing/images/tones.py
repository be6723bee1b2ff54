"""Augmentations that invert values or reduce their number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

from cornu import ops
from cornu.common import errors
from cornu.common.types import Tensor
from cornu.layers.preprocessing.images import adjustments
from cornu.layers.preprocessing.images.base import (
    BoxOptions,
    Factor,
    ImageOptions,
    Transformation,
    checked_range,
    per_image,
)
from cornu.layers.preprocessing.images.colors import ColorAugmentation
from cornu.layers.preprocessing.images.sampling import Sampler


class RandomPosterization(ColorAugmentation):
    """Reduce each image to fewer levels of colour, while training.

    Each value is treated as a byte, of which only the highest bits are kept.

    Args:
        factor: The number of bits to keep, from 1 to 8, or a range to draw it from.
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
        >>> ops.round(cornu.layers.RandomPosterization(2)(image)).tolist()
        [[[64.0], [192.0]]]
    """

    def __init__(
        self,
        factor: int | Sequence[int],
        value_range: Sequence[float] = (0, 255),
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, data_format=data_format, **kwargs)
        self.factor = tuple(
            map(int, checked_range("factor", errors.per_axis("factor", factor, 2), 1, 8))
        )

    def _draw(self, sampler: Sampler) -> Transformation:
        low, high = self.factor
        return {"shift_factor": 8 - ops.minimum(ops.floor(sampler.uniform(low, high + 1)), high)}

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        return adjustments.posterize(x, 8 - ops.cast(params["shift_factor"], "float32"))


class RandomInvert(ColorAugmentation):
    """Turn a random share of the images into their negatives, while training.

    Args:
        factor: The range, within 0 to 1, that the probability of changing an image is drawn from.
            One number `f` means `(0, f)`, so 1 changes half of the images; `(1, 1)` changes all.
        value_range: The lowest and the highest pixel value of the inputs, such as `(0, 1)` after
            rescaling. The outputs are clipped to it.
        seed: Makes the layer's random draws repeatable.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats of the same shape.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> image = np.array([[[100], [200]]])
        >>> ops.round(cornu.layers.RandomInvert((1, 1))(image)).tolist()
        [[[155.0], [55.0]]]
    """

    _selection = "apply_inversion"

    def __init__(
        self,
        factor: Factor = 1.0,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, data_format=data_format, **kwargs)
        self.factor = checked_range("factor", factor)

    def _draw(self, sampler: Sampler) -> Transformation:
        return {self._selection: sampler.bernoulli(*self.factor)}

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        return 1 - x


class Solarization(ColorAugmentation):
    """Invert the pixel values that reach a random threshold, while training.

    Args:
        addition_factor: The range of an amount that is added first, as a fraction of `value_range`.
            One number `f` means `(0, f)`.
        threshold_factor: The range of the threshold, as a fraction of `value_range`. One number `f`
            means `(0, f)`. At the default of 0, every value is inverted.
        value_range: The lowest and the highest pixel value of the inputs, such as `(0, 1)` after
            rescaling. The outputs are clipped to it.
        seed: Makes the layer's random draws repeatable.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats of the same shape.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> image = np.array([[[100], [200]]])
        >>> ops.round(cornu.layers.Solarization(threshold_factor=(0.5, 0.5))(image)).tolist()
        [[[100.0], [55.0]]]
    """

    def __init__(
        self,
        addition_factor: Factor = 0.0,
        threshold_factor: Factor = 0.0,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **kwargs: Unpack[ImageOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, **kwargs)
        self.addition_factor = checked_range("addition_factor", addition_factor)
        self.threshold_factor = checked_range("threshold_factor", threshold_factor)

    def _draw(self, sampler: Sampler) -> Transformation:
        return {
            "additions": per_image(sampler.uniform(*self.addition_factor) * self._span),
            "thresholds": per_image(sampler.uniform(*self.threshold_factor) * self._span),
        }

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        x = ops.clip(adjustments.adjust_brightness(x, params["additions"] / self._span), 0, 1)
        return adjustments.solarize(x, params["thresholds"] / self._span)
