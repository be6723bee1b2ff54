"""Augmentations that move pixels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self, Unpack

from cornu import ops, random
from cornu.common import errors
from cornu.common.types import Config, Tensor
from cornu.core.conversion import to_tensor
from cornu.engines.base import Tensors
from cornu.layers.preprocessing import boxes
from cornu.layers.preprocessing.images import affine
from cornu.layers.preprocessing.images.base import (
    BoxOptions,
    Factor,
    ImageLayer,
    Transformation,
    each,
    interval,
    span_of,
)
from cornu.layers.preprocessing.images.sampling import Draws
from cornu.ops.image.warping import FILL_MODES, sample_pixels
from cornu.ops.sizes import along, min_size, positions

_FLIPS = {"horizontal": (2,), "vertical": (1,), "horizontal_and_vertical": (1, 2)}


class RandomFlip(ImageLayer):
    """Mirror half of the images: "horizontal" swaps left and right, "vertical" top and bottom.

    Like all image layers, it also takes a dict with boxes and masks; see `ImageLayer`.
    """

    _moves_boxes = True

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.mode = errors.one_of("mode", mode, _FLIPS)

    def _draw(self, draws: Draws) -> Transformation:
        return {"flips": {axis: draws.chance(0, 1) for axis in _FLIPS[self.mode]}}

    def _images(self, x: Tensor, chosen: Transformation) -> Tensor:
        for axis, flips in chosen["flips"].items():
            x = ops.where(each(flips), ops.flip(x, axis), x)
        return x

    _masks = _images

    def _boxes(
        self, corners: Tensors, labels: Tensor, chosen: Transformation
    ) -> tuple[Tensors, Tensor]:
        result = list(corners)
        for axis, flips in chosen["flips"].items():
            size, near, far = ops.cast(chosen["size"][axis - 1], "float32"), 2 - axis, 4 - axis
            result[near] = ops.where(each(flips, 2), size - corners[far], corners[near])
            result[far] = ops.where(each(flips, 2), size - corners[near], corners[far])
        return result, labels


class Warping(ImageLayer):
    """Reads each pixel from where the transformation's "matrix" says."""

    _moves_boxes = True
    fill_mode, fill_value = "reflect", 0.0

    def _read_with(self, interpolation: str, fill_mode: str, fill_value: float) -> None:
        self.interpolation = errors.one_of("interpolation", interpolation, ("nearest", "bilinear"))
        self.fill_mode = errors.one_of("fill_mode", fill_mode, FILL_MODES)
        self.fill_value = fill_value

    def _warped(self, x: Tensor, chosen: Transformation, interpolation: str, fill: float) -> Tensor:
        return affine.warped(x, chosen["matrix"], interpolation, self.fill_mode, fill)

    def _images(self, x: Tensor, chosen: Transformation) -> Tensor:
        return self._warped(x, chosen, self.interpolation, self.fill_value)

    def _masks(self, x: Tensor, chosen: Transformation) -> Tensor:
        return self._warped(x, chosen, "nearest", 0)

    def _moved(self, xs: Tensor, ys: Tensor, chosen: Transformation) -> tuple[Tensor, Tensor]:
        return affine.moved(xs, ys, chosen["matrix"])

    def _boxes(
        self, corners: Tensors, labels: Tensor, chosen: Transformation
    ) -> tuple[Tensors, Tensor]:
        new = boxes.around(*self._moved(*boxes.outline(corners), chosen))
        if "chosen" in chosen:
            pairs = zip(new, corners, strict=True)
            new = [ops.where(each(chosen["chosen"], 2), x, old) for x, old in pairs]
        return new, labels


class RandomRotation(Warping):
    """Turn images anticlockwise about their middle.

    Args:
        factor: The range of the angle, in whole turns. One number reaches as far either way.
        fill_mode: What lies outside the image: "reflect", "wrap", "nearest" or "constant".
        interpolation: "nearest" or "bilinear".
        fill_value: The constant. Masks are filled with zeros.
    """

    def __init__(
        self,
        factor: Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.factor = interval("factor", factor, -1, 1, mirrored=True)
        self._read_with(interpolation, fill_mode, fill_value)

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        options = {k: v for k, v in config.items() if k != "value_range"}  # idle in early Keras 3
        return super().from_config(options, custom_objects)

    def _draw(self, draws: Draws) -> Transformation:
        return {"matrix": affine.turning(draws.uniform(*self.factor), draws.size)}


class RandomTranslation(Warping):
    """Shift images down and to the right, by shares of their size. See `RandomRotation`."""

    def __init__(
        self,
        height_factor: Factor,
        width_factor: Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.height_factor = interval("height_factor", height_factor, -1, 1, mirrored=True)
        self.width_factor = interval("width_factor", width_factor, -1, 1, mirrored=True)
        self._read_with(interpolation, fill_mode, fill_value)

    def _draw(self, draws: Draws) -> Transformation:
        shifts = draws.uniform(*self.height_factor), draws.uniform(*self.width_factor)
        return {"matrix": affine.shifting(*shifts, draws.size)}


class RandomZoom(Warping):
    """Show a share more of each image, or with a negative factor less. See `RandomRotation`.

    Without a `width_factor`, the images keep their proportions.
    """

    def __init__(
        self,
        height_factor: Factor,
        width_factor: Factor | None = None,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.height_factor = interval("height_factor", height_factor, -1, 1, mirrored=True)
        self.width_factor = (
            None if width_factor is None else interval("width_factor", width_factor, -1, 1, True)
        )
        self._read_with(interpolation, fill_mode, fill_value)

    def _draw(self, draws: Draws) -> Transformation:
        down = draws.uniform(*self.height_factor)
        across = down if self.width_factor is None else draws.uniform(*self.width_factor)
        scales = (ops.maximum(1 + x, 1e-3) for x in (down, across))
        return {"matrix": affine.zooming(*scales, draws.size)}  # type: ignore[call-arg]


class RandomShear(Warping):
    """Slant images either way, with slopes from these ranges. One number ends a range from zero.

    The other arguments are those of `RandomRotation`.
    """

    def __init__(
        self,
        x_factor: Factor = 0.0,
        y_factor: Factor = 0.0,
        interpolation: str = "bilinear",
        fill_mode: str = "reflect",
        fill_value: float = 0.0,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.x_factor, self.y_factor = (
            interval("x_factor", x_factor),
            interval("y_factor", y_factor),
        )
        self._read_with(interpolation, fill_mode, fill_value)

    def _draw(self, draws: Draws) -> Transformation:
        slopes = draws.signed(*self.y_factor), draws.signed(*self.x_factor)
        return {"matrix": affine.shearing(*slopes)}


class RandomPerspective(Warping):
    """Move each image's corners apart from one another, as if it were seen at an angle.

    Args:
        factor: The range that an image's chance of this is drawn from. One number ends it.
        scale: With 1, a corner moves by up to a quarter of the image's size.
        interpolation: "nearest" or "bilinear".
        fill_value: What lies outside the image.
    """

    def __init__(
        self,
        factor: Factor = 1.0,
        scale: float = 1.0,
        interpolation: str = "bilinear",
        fill_value: float = 0.0,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.factor, self.scale = interval("factor", factor), errors.fraction("scale", scale)
        self._read_with(interpolation, "constant", fill_value)

    def _draw(self, draws: Draws) -> Transformation:
        reach = self.scale / 4
        points = draws.uniform(-reach, reach, 8) + to_tensor([0, 1, 1, 0, 0, 0, 1, 1], "float32")
        xs, ys = ([points[:, start + at] for at in range(4)] for start in (0, 4))
        matrix = affine.onto_corners(xs, ys, draws.size)
        return {"matrix": matrix, "chosen": draws.chance(*self.factor)}


class RandomElasticTransform(Warping):
    """Bend images smoothly, as if they were on rubber.

    Args:
        factor: The range that an image's chance of this is drawn from. One number ends it.
        scale: That of the strength. With 1, pixels move by about 3% of the image's size.
        value_range: The results are clipped to it.

    The other arguments are those of `RandomRotation`.
    """

    _KNOTS = 12  # along each side; the shifts between them are interpolated

    def __init__(
        self,
        factor: Factor = 1.0,
        scale: Factor = 1.0,
        interpolation: str = "bilinear",
        fill_mode: str = "reflect",
        fill_value: float = 0.0,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.factor, self.scale = interval("factor", factor), interval("scale", scale)
        self.value_range = span_of(value_range)
        self._read_with(interpolation, fill_mode, fill_value)

    def _draw(self, draws: Draws) -> Transformation:
        shape = (draws.count, self._KNOTS, self._KNOTS, 2)
        reach = draws.uniform(*self.scale) * 0.033 * ops.cast(min_size(*draws.size), "float32")
        knots = random.normal(shape, dtype="float32", seed=draws.seed()) * each(reach)
        shifts = ops.image.resize(knots, draws.size, "bicubic", data_format="channels_last")
        return {"shifts": shifts, "chosen": draws.chance(*self.factor)}

    def _warped(self, x: Tensor, chosen: Transformation, interpolation: str, fill: float) -> Tensor:
        grid = [along(positions(size), at + 1, 3) for at, size in enumerate(chosen["size"])]
        sources = [ops.add(place, chosen["shifts"][..., at]) for at, place in enumerate(grid)]
        return sample_pixels(x, sources, int(interpolation == "bilinear"), self.fill_mode, fill)

    def _images(self, x: Tensor, chosen: Transformation) -> Tensor:
        return ops.clip(super()._images(x, chosen), *self.value_range)

    def _moved(self, xs: Tensor, ys: Tensor, chosen: Transformation) -> tuple[Tensor, Tensor]:
        # Sides bend too, so their middles are followed as well.
        xs, ys = (ops.concatenate([p, (p + ops.roll(p, 1, -1)) / 2], -1) for p in (xs, ys))
        x, y = xs, ys
        for _ in range(3):  # the shifts are known by where pixels end up, so that is approached
            shifts = sample_pixels(chosen["shifts"], [y - 0.5, x - 0.5], 1, "nearest", 0)
            x, y = xs - shifts[..., 1], ys - shifts[..., 0]
        return x, y
