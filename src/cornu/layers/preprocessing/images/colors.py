"""Augmentations of brightness, contrast and colour."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from cornu import ops
from cornu.common import errors
from cornu.common.types import Tensor
from cornu.layers.preprocessing.images import adjustments
from cornu.layers.preprocessing.images.base import (
    BoxOptions,
    Factor,
    ImageLayer,
    ImageOptions,
    Transformation,
    checked_range,
    checked_value_range,
    per_image,
)
from cornu.layers.preprocessing.images.sampling import Sampler


class ColorAugmentation(ImageLayer):
    """Changes images whose values lie in `value_range`, and keeps them in it."""

    def __init__(self, value_range: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.value_range = checked_value_range(value_range)

    @property
    def _span(self) -> float:
        return self.value_range[1] - self.value_range[0]

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        """Change images whose values lie from 0 to 1."""
        raise NotImplementedError

    def _images(self, x: Tensor, params: Transformation) -> Tensor:
        low, high = self.value_range
        y = self._adjust((x - low) / (high - low), params)
        return ops.cast(ops.clip(y, 0, 1) * (high - low) + low, ops.dtype(x))


def unit_range(argument: str, value: Factor) -> tuple[float, float]:
    """Give a range from 0 to 1. Keras' configs have one number `f` as `(-f, f)`."""
    is_mirrored = isinstance(value, (list, tuple)) and len(value) == 2 and value[0] == -value[1]
    return checked_range(argument, value[1] if is_mirrored else value)  # type: ignore[index]


def _contrast_range(argument: str, value: Factor) -> tuple[float, float]:
    """Give how far contrast may fall, and how far it may rise."""
    high = checked_range(argument, value, 0, math.inf)[1]
    return (value[0], value[-1]) if isinstance(value, (list, tuple)) else (high, high)


def _draw_contrast(sampler: Sampler, fall: float, rise: float) -> Tensor:
    return sampler.uniform(-min(fall, 1), rise)


class RandomBrightness(ColorAugmentation):
    """Brighten or darken each image by a random amount, while training.

    The same amount is added to all pixels and channels of an image.

    Args:
        factor: The range of the amount, within -1 to 1, as a fraction of `value_range`. One number
            `f` means `(-f, f)`.
        value_range: The lowest and the highest pixel value of the inputs, such as `(0, 1)` after
            rescaling. The outputs are clipped to it.
        seed: Makes the layer's random draws repeatable.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats of the same shape.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> layer = cornu.layers.RandomBrightness((0.25, 0.25), value_range=(0, 1))
        >>> layer(np.array([[[0.5], [1.0]]])).tolist()
        [[[0.75], [1.0]]]
    """

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **kwargs: Unpack[ImageOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, **kwargs)
        self.factor = checked_range("factor", factor, -1, 1, mirrored=True)

    def _draw(self, sampler: Sampler) -> Transformation:
        return {"rgb_delta": per_image(sampler.uniform(*self.factor) * self._span)}

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        return adjustments.adjust_brightness(x, params["rgb_delta"] / self._span)


class RandomContrast(ColorAugmentation):
    """Change the contrast of each image by a random factor, while training.

    Each channel becomes `(x - mean) * c + mean`, with the mean of that channel in that image.

    Args:
        factor: A pair `(lower, upper)`, for which `c` is drawn from `1 - lower` to `1 + upper`, but
            not below zero. One number stands for both.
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
        >>> round(float(ops.mean(cornu.layers.RandomContrast(0.3)(image))))  # the mean stays
        150
    """

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **kwargs: Unpack[ImageOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, **kwargs)
        self.factor = _contrast_range("factor", factor)

    def _draw(self, sampler: Sampler) -> Transformation:
        return {"contrast_factor": per_image(1 + _draw_contrast(sampler, *self.factor))}

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        return adjustments.adjust_contrast(x, params["contrast_factor"] - 1)


class RandomSaturation(ColorAugmentation):
    """Change the saturation of each RGB image by a random amount, while training.

    Args:
        factor: The range of the amount: 0 makes the image grey, 0.5 leaves it, and 1 saturates it
            fully. One number `f` means `(0, f)`. For a mild change both ways, use `(0.4, 0.6)`.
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
        >>> red = np.array([[[255, 0, 0]]])
        >>> cornu.layers.RandomSaturation((0, 0))(red).tolist()
        [[[255.0, 255.0, 255.0]]]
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
        return {"factor": adjustments.saturation_gain(sampler.uniform(*self.factor))}

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        return adjustments.in_hsv(x, 0, per_image(params["factor"]))


class RandomHue(ColorAugmentation):
    """Rotate the hue of each RGB image by a random angle, while training.

    Args:
        factor: The range of the angle, within 0 to 1, where 1 is half of the colour wheel. The
            direction is random. One number `f` means `(0, f)`.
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
        >>> red = np.array([[[255, 0, 0]]])
        >>> ops.round(cornu.layers.RandomHue((1, 1))(red)).tolist()  # cyan
        [[[0.0, 255.0, 255.0]]]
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
        return {"factor": sampler.signed(*self.factor) / 2}

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        return adjustments.adjust_hue(x, params["factor"] * 2)


class RandomColorDegeneration(ColorAugmentation):
    """Fade the colours of each RGB image towards grey by a random amount, while training.

    Args:
        factor: The range of the amount: 0 leaves the image, and 1 gives its greyscale version. One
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
        >>> red = np.array([[[255, 0, 0]]])
        >>> ops.round(cornu.layers.RandomColorDegeneration((1, 1))(red)).tolist()
        [[[76.0, 76.0, 76.0]]]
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
        return {"factor": per_image(sampler.uniform(*self.factor))}

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        return adjustments.blend_with_grayscale(x, params["factor"])


class RandomColorJitter(ColorAugmentation):
    """Change brightness, contrast, saturation and hue at random, in that order, while training.

    Each of the four is left out if its factor is None. Saturation and hue need RGB images.

    Args:
        value_range: The lowest and the highest pixel value of the inputs, such as `(0, 1)` after
            rescaling. The outputs are clipped to it.
        brightness_factor: The range of what is added, within -1 to 1, as a fraction of
            `value_range`. One number `f` means `(-f, f)`.
        contrast_factor: A pair `(lower, upper)`: contrast is scaled by `1 - lower` to `1 + upper`.
            One number stands for both.
        saturation_factor: The range of the saturation: 0 is grey, 0.5 unchanged and 1 full. One
            number `f` means `(0, f)`.
        hue_factor: The range of the hue's rotation in either direction, where 1 is half of the
            colour wheel. One number `f` means `(0, f)`.
        seed: Makes the layer's random draws repeatable.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats of the same shape.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> layer = cornu.layers.RandomColorJitter(brightness_factor=0.2, hue_factor=0.1)
        >>> tuple(layer(np.zeros((2, 8, 8, 3))).shape)
        (2, 8, 8, 3)
    """

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        brightness_factor: Factor | None = None,
        contrast_factor: Factor | None = None,
        saturation_factor: Factor | None = None,
        hue_factor: Factor | None = None,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, data_format=data_format, **kwargs)
        self.brightness_factor, self.contrast_factor = brightness_factor, contrast_factor
        self.saturation_factor, self.hue_factor = saturation_factor, hue_factor
        self._steps()  # refuses bad factors

    def _steps(self) -> list[tuple[Callable[..., Tensor], Callable[..., Tensor], Any]]:
        """List how each amount is applied, how it is drawn, and from which range."""
        brightness = functools.partial(checked_range, low=-1, high=1, mirrored=True)
        steps: dict[str, tuple[Any, Any, Any]] = {
            "brightness_factor": (adjustments.adjust_brightness, Sampler.uniform, brightness),
            "contrast_factor": (adjustments.adjust_contrast, _draw_contrast, _contrast_range),
            "saturation_factor": (adjustments.adjust_saturation, Sampler.uniform, unit_range),
            "hue_factor": (adjustments.adjust_hue, Sampler.signed, unit_range),
        }
        return [
            (adjust, draw, parse(name, getattr(self, name)))
            for name, (adjust, draw, parse) in steps.items()
            if getattr(self, name) is not None
        ]

    def _draw(self, sampler: Sampler) -> Transformation:
        return {"amounts": [draw(sampler, *ends) for _, draw, ends in self._steps()]}

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        for (adjust, _, _), amount in zip(self._steps(), params["amounts"], strict=True):
            x = ops.clip(adjust(x, amount), 0, 1)
        return x


class RandomGrayscale(ImageLayer):
    """Convert a random share of RGB images to greyscale, while training.

    They keep three channels, which are then equal.

    Args:
        factor: The probability that an image is converted.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        seed: Makes the layer's random draws repeatable.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats of the same shape.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> red = np.array([[[255, 0, 0]]])
        >>> ops.round(cornu.layers.RandomGrayscale(1.0)(red)).tolist()
        [[[76.0, 76.0, 76.0]]]
    """

    def __init__(
        self,
        factor: float = 0.5,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.factor = errors.fraction("factor", factor)

    def _draw(self, sampler: Sampler) -> Transformation:
        return {"selected": sampler.bernoulli(self.factor, self.factor)}

    def _images(self, x: Tensor, params: Transformation) -> Tensor:
        return ops.image.rgb_to_grayscale(x, "channels_last")
