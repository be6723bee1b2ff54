"""Augmentations that change colours and leave pixels where they are."""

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
    interval,
    span_of,
)
from cornu.layers.preprocessing.images.sampling import Draws
from cornu.serialization.limits import require_count


class ColorAugmentation(ImageLayer):
    """Changes images whose values lie in `value_range`, and keeps them in it."""

    def __init__(self, value_range: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.value_range = span_of(value_range)

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        """Change images whose values lie from 0 to 1."""
        raise NotImplementedError

    def _images(self, x: Tensor, chosen: Transformation) -> Tensor:
        low, high = self.value_range
        y = self._adjusted((x - low) / (high - low), chosen)
        return ops.cast(ops.clip(y, 0, 1) * (high - low) + low, ops.dtype(x))


def _share(argument: str, value: Factor) -> tuple[float, float]:
    """Give a range from 0 to 1. Keras' configs have one number `f` as `(-f, f)`."""
    is_mirrored = isinstance(value, (list, tuple)) and len(value) == 2 and value[0] == -value[1]
    return interval(argument, value[1] if is_mirrored else value)  # type: ignore[index]


def _contrast(argument: str, value: Factor) -> tuple[float, float]:
    """Give how far contrast may fall, and how far it may rise."""
    high = interval(argument, value, 0, math.inf)[1]
    return (value[0], value[-1]) if isinstance(value, (list, tuple)) else (high, high)


def _draw_contrast(draws: Draws, fall: float, rise: float) -> Tensor:
    return draws.uniform(-min(fall, 1), rise)


class RandomBrightness(ColorAugmentation):
    """Add a share of `value_range` from the range `factor`. One number reaches either way."""

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **kwargs: Unpack[ImageOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, **kwargs)
        self.factor = interval("factor", factor, -1, 1, mirrored=True)

    def _draw(self, draws: Draws) -> Transformation:
        return {"amount": draws.uniform(*self.factor)}

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        return adjustments.brightened(x, chosen["amount"])


class RandomContrast(ColorAugmentation):
    """Scale the distance from each channel's mean by `1 - factor[0]` to `1 + factor[1]`.

    One number stands for both.
    """

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **kwargs: Unpack[ImageOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, **kwargs)
        self.factor = _contrast("factor", factor)

    def _draw(self, draws: Draws) -> Transformation:
        return {"amount": _draw_contrast(draws, *self.factor)}

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        return adjustments.contrasted(x, chosen["amount"])


class RandomSaturation(ColorAugmentation):
    """Set the saturation from the range `factor`: 0 is grey, 0.5 as it was, and 1 full.

    Here and in similar layers, one number ends a range that starts at zero.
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
        self.factor = _share("factor", factor)

    def _draw(self, draws: Draws) -> Transformation:
        return {"amount": draws.uniform(*self.factor)}

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        return adjustments.saturated(x, chosen["amount"])


class RandomHue(ColorAugmentation):
    """Turn the hue either way, by an amount from the range `factor`. 1 is half the circle."""

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, data_format=data_format, **kwargs)
        self.factor = _share("factor", factor)

    def _draw(self, draws: Draws) -> Transformation:
        return {"amount": draws.signed(*self.factor)}

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        return adjustments.hue_turned(x, chosen["amount"])


class RandomColorDegeneration(ColorAugmentation):
    """Fade the colours by a share from the range `factor`. 1 leaves only grey."""

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, data_format=data_format, **kwargs)
        self.factor = _share("factor", factor)

    def _draw(self, draws: Draws) -> Transformation:
        return {"amount": draws.uniform(*self.factor)}

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        return adjustments.greyed(x, chosen["amount"])


class RandomSharpness(ColorAugmentation):
    """Set the sharpness from the range `factor`: 0 is blurred, 0.5 as it was, and 1 sharper."""

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, data_format=data_format, **kwargs)
        self.factor = _share("factor", factor)

    def _draw(self, draws: Draws) -> Transformation:
        return {"amount": draws.uniform(*self.factor)}

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        return adjustments.sharpened(x, chosen["amount"])


class RandomPosterization(ColorAugmentation):
    """Keep the upper `factor` bits of each value as a byte: 1 to 8, or a range of those."""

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
            map(int, interval("factor", errors.per_axis("factor", factor, 2), 1, 8))
        )

    def _draw(self, draws: Draws) -> Transformation:
        low, high = self.factor
        return {"bits": ops.minimum(ops.floor(draws.uniform(low, high + 1)), high)}

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        return adjustments.posterized(x, chosen["bits"])


class RandomInvert(ColorAugmentation):
    """Invert images, each with a chance from the range `factor`."""

    def __init__(
        self,
        factor: Factor = 1.0,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, data_format=data_format, **kwargs)
        self.factor = interval("factor", factor)

    def _draw(self, draws: Draws) -> Transformation:
        return {"chosen": draws.chance(*self.factor)}

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        return 1 - x


class Solarization(ColorAugmentation):
    """Add to the images, and invert the values that then reach a threshold.

    Both are drawn from their ranges, as shares of `value_range`.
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
        self.addition_factor = interval("addition_factor", addition_factor)
        self.threshold_factor = interval("threshold_factor", threshold_factor)

    def _draw(self, draws: Draws) -> Transformation:
        return {
            "addition": draws.uniform(*self.addition_factor),
            "threshold": draws.uniform(*self.threshold_factor),
        }

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        x = ops.clip(adjustments.brightened(x, chosen["addition"]), 0, 1)
        return adjustments.solarized(x, chosen["threshold"])


class RandomGaussianBlur(ColorAugmentation):
    """Blur images, each with a chance from the range `factor` and a deviation from `sigma`.

    `kernel_size` is one odd number, or one down and one across.
    """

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
        self.factor, self.sigma = interval("factor", factor), interval("sigma", sigma, 0, math.inf)
        self.kernel_size = errors.per_axis("kernel_size", kernel_size, 2)
        require_count(max(self.kernel_size), "pixels in a kernel", 1000)
        if not all(size % 2 for size in self.kernel_size):
            raise ValueError(f"`kernel_size` must be odd, but is {kernel_size}.")

    def _draw(self, draws: Draws) -> Transformation:
        return {"sigma": draws.uniform(*self.sigma), "chosen": draws.chance(*self.factor)}

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        return adjustments.blurred(x, chosen["sigma"], self.kernel_size)


class RandomColorJitter(ColorAugmentation):
    """Do what `RandomBrightness`, `RandomContrast`, `RandomSaturation` and `RandomHue` do, in turn.

    Each is left out if its factor is None.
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
        brightness = functools.partial(interval, low=-1, high=1, mirrored=True)
        steps: dict[str, tuple[Any, Any, Any]] = {
            "brightness_factor": (adjustments.brightened, Draws.uniform, brightness),
            "contrast_factor": (adjustments.contrasted, _draw_contrast, _contrast),
            "saturation_factor": (adjustments.saturated, Draws.uniform, _share),
            "hue_factor": (adjustments.hue_turned, Draws.signed, _share),
        }
        return [
            (adjust, draw, parse(name, getattr(self, name)))
            for name, (adjust, draw, parse) in steps.items()
            if getattr(self, name) is not None
        ]

    def _draw(self, draws: Draws) -> Transformation:
        return {"amounts": [draw(draws, *ends) for _, draw, ends in self._steps()]}

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        for (adjust, _, _), amount in zip(self._steps(), chosen["amounts"], strict=True):
            x = ops.clip(adjust(x, amount), 0, 1)
        return x


class RandomGrayscale(ImageLayer):
    """Make images grey, each with the chance `factor`. They keep their three channels."""

    def __init__(
        self,
        factor: float = 0.5,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.factor = errors.fraction("factor", factor)

    def _draw(self, draws: Draws) -> Transformation:
        return {"chosen": draws.chance(self.factor, self.factor)}

    def _images(self, x: Tensor, chosen: Transformation) -> Tensor:
        return ops.image.rgb_to_grayscale(x, "channels_last")
