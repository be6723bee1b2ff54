"""Augmentations that move pixels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self, Unpack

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
    checked_range,
    checked_value_range,
    per_image,
)
from cornu.layers.preprocessing.images.sampling import Sampler
from cornu.ops.image.warping import FILL_MODES, sample_pixels
from cornu.ops.sizes import along, min_size, positions

_FLIPS = {"horizontal": (2,), "vertical": (1,), "horizontal_and_vertical": (1, 2)}


class RandomFlip(ImageLayer):
    """Mirror each image with a probability of one half, while training.

    Args:
        mode: "horizontal" swaps left and right, and "vertical" top and bottom.
            "horizontal_and_vertical" decides on each of the two separately.
        seed: Makes the layer's random draws repeatable.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        **kwargs: Also `bounding_box_format`, such as "xyxy", which is needed for boxes.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats. The dict's "segmentation_masks" and "bounding_boxes"
            (a dict of "boxes" and "labels") move with them, and boxes that leave the image get the
            label -1.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> layer = cornu.layers.RandomFlip("horizontal", bounding_box_format="xyxy")
        >>> boxes = {"boxes": np.array([[[1, 2, 7, 5]]]), "labels": np.array([[3]])}
        >>> sample = layer({"images": np.zeros((1, 8, 8, 3)), "bounding_boxes": boxes})
        >>> sample["bounding_boxes"]["boxes"].tolist()  # this box is its own mirror image
        [[[1.0, 2.0, 7.0, 5.0]]]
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

    def _draw(self, sampler: Sampler) -> Transformation:
        names = ("flips", "second_flips")[: len(_FLIPS[self.mode])]
        return {name: per_image(sampler.bernoulli(0, 1)) for name in names}

    def _flips(self, params: Transformation) -> Iterable[tuple[int, Tensor]]:
        """Keras has one entry for both axes, and so only ever turns an image by half a circle."""
        both = params["flips"], params.get("second_flips", params["flips"])
        return zip(_FLIPS[self.mode], both, strict=False)

    def _images(self, x: Tensor, params: Transformation) -> Tensor:
        for axis, flips in self._flips(params):
            x = ops.where(per_image(flips), ops.flip(x, axis), x)
        return x

    _masks = _images

    def _boxes(
        self, corners: Tensors, labels: Tensor, params: Transformation
    ) -> tuple[Tensors, Tensor]:
        result = list(corners)
        for axis, flips in self._flips(params):
            size, near, far = ops.cast(params["size"][axis - 1], "float32"), 2 - axis, 4 - axis
            result[near] = ops.where(per_image(flips, 2), size - corners[far], corners[near])
            result[far] = ops.where(per_image(flips, 2), size - corners[near], corners[far])
        return result, labels


class Warping(ImageLayer):
    """The base of layers that resample images by a projective transform."""

    _moves_boxes = True
    fill_mode, fill_value = "reflect", 0.0

    def _set_interpolation(self, interpolation: str, fill_mode: str, fill_value: float) -> None:
        self.interpolation = errors.one_of("interpolation", interpolation, ("nearest", "bilinear"))
        self.fill_mode = errors.one_of("fill_mode", fill_mode, FILL_MODES)
        self.fill_value = fill_value

    def _matrix(self, params: Transformation) -> Any:
        return params["matrix"]

    def _warp(self, x: Tensor, params: Transformation, interpolation: str, fill: float) -> Tensor:
        return affine.warp(x, self._matrix(params), interpolation, self.fill_mode, fill)

    def _images(self, x: Tensor, params: Transformation) -> Tensor:
        return self._warp(x, params, self.interpolation, self.fill_value)

    def _masks(self, x: Tensor, params: Transformation) -> Tensor:
        return self._warp(x, params, "nearest", 0)

    def _transform_points(
        self, xs: Tensor, ys: Tensor, params: Transformation
    ) -> tuple[Tensor, Tensor]:
        return affine.transform_points(xs, ys, self._matrix(params))

    def _boxes(
        self, corners: Tensors, labels: Tensor, params: Transformation
    ) -> tuple[Tensors, Tensor]:
        new = boxes.enclosing_boxes(*self._transform_points(*boxes.corner_points(corners), params))
        if self._selection in params:
            pairs = zip(new, corners, strict=True)
            new = [ops.where(per_image(params[self._selection], 2), x, old) for x, old in pairs]
        return new, labels


class RandomRotation(Warping):
    """Rotate each image about its centre by a random angle, while training.

    The images keep their size. A box becomes the upright box around its rotated corners.

    Args:
        factor: The range of the angle in full turns, so 0.1 is 36 degrees. Positive is
            anticlockwise. One number `f` means `(-f, f)`.
        fill_mode: What fills the area from outside the image: "reflect" or "mirror" for its mirror
            image, "wrap" for its other side, "nearest" for its edge, or "constant".
        interpolation: How pixels are resampled: "bilinear" or "nearest".
        seed: Makes the layer's random draws repeatable.
        fill_value: The value for "constant". Segmentation masks get zeros instead.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        **kwargs: Also `bounding_box_format`, such as "xyxy", which is needed for boxes.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats. The dict's "segmentation_masks" and "bounding_boxes"
            (a dict of "boxes" and "labels") move with them, and boxes that leave the image get the
            label -1.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> image = np.array([[1, 2], [3, 4]])[..., None]
        >>> layer = cornu.layers.RandomRotation((0.25, 0.25), interpolation="nearest")
        >>> layer(image)[..., 0].tolist()
        [[2.0, 4.0], [1.0, 3.0]]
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
        self.factor = checked_range("factor", factor, -1, 1, mirrored=True)
        self._set_interpolation(interpolation, fill_mode, fill_value)

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        options = {k: v for k, v in config.items() if k != "value_range"}  # idle in early Keras 3
        return super().from_config(options, custom_objects)

    def _draw(self, sampler: Sampler) -> Transformation:
        turns = sampler.uniform(*self.factor)
        return {
            "angle": turns * 360,
            "rotation_matrix": affine.as_rows(affine.rotation(turns, sampler.size)),
            "image_height": sampler.size[0],
            "image_width": sampler.size[1],
            "batch_size": sampler.count,
        }

    def _matrix(self, params: Transformation) -> Any:
        return [*ops.unstack(params["rotation_matrix"], 8, 1)[:6], 0, 0, 1]


class RandomTranslation(Warping):
    """Shift each image by a random distance, while training. It keeps its size.

    Args:
        height_factor: The range of the vertical shift, as a fraction of the height. Positive is
            downwards. One number `f` means `(-f, f)`.
        width_factor: The range of the horizontal shift, as a fraction of the width. Positive is to
            the right.
        fill_mode: What fills the area from outside the image: "reflect" or "mirror" for its mirror
            image, "wrap" for its other side, "nearest" for its edge, or "constant".
        interpolation: How pixels are resampled: "bilinear" or "nearest".
        seed: Makes the layer's random draws repeatable.
        fill_value: The value for "constant". Segmentation masks get zeros instead.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        **kwargs: Also `bounding_box_format`, such as "xyxy", which is needed for boxes.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats. The dict's "segmentation_masks" and "bounding_boxes"
            (a dict of "boxes" and "labels") move with them, and boxes that leave the image get the
            label -1.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> image = np.array([[1, 2, 3, 4]])[..., None]
        >>> layer = cornu.layers.RandomTranslation(0, (0.25, 0.25), fill_mode="constant")
        >>> layer(image)[..., 0].tolist()
        [[0.0, 1.0, 2.0, 3.0]]
    """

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
        self.height_factor = checked_range("height_factor", height_factor, -1, 1, mirrored=True)
        self.width_factor = checked_range("width_factor", width_factor, -1, 1, mirrored=True)
        self._set_interpolation(interpolation, fill_mode, fill_value)

    def _draw(self, sampler: Sampler) -> Transformation:
        pairs = zip((self.height_factor, self.width_factor), sampler.size, strict=True)
        shifts = [sampler.uniform(*ends) * ops.cast(size, "float32") for ends, size in pairs]
        return {"translations": ops.stack(shifts[::-1], 1)}

    def _matrix(self, params: Transformation) -> Any:
        return affine.translation(*ops.unstack(params["translations"], 2, 1)[::-1], (1, 1))  # type: ignore[call-arg]


class RandomZoom(Warping):
    """Zoom each image in or out about its centre by a random factor, while training.

    The images keep their size.

    Args:
        height_factor: The range of the vertical zoom, within -1 to 1. Positive zooms out: 0.2 shows
            20% more, and -0.2 shows 20% less. One number `f` means `(-f, f)`.
        width_factor: The range of the horizontal zoom. By default it is the same as the vertical
            one, which keeps the aspect ratio.
        fill_mode: What fills the area from outside the image: "reflect" or "mirror" for its mirror
            image, "wrap" for its other side, "nearest" for its edge, or "constant".
        interpolation: How pixels are resampled: "bilinear" or "nearest".
        seed: Makes the layer's random draws repeatable.
        fill_value: The value for "constant". Segmentation masks get zeros instead.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        **kwargs: Also `bounding_box_format`, such as "xyxy", which is needed for boxes.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats. The dict's "segmentation_masks" and "bounding_boxes"
            (a dict of "boxes" and "labels") move with them, and boxes that leave the image get the
            label -1.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> image = np.array([[0, 4, 8]])[..., None]
        >>> cornu.layers.RandomZoom((-0.5, -0.5))(image)[..., 0].tolist()
        [[2.0, 4.0, 6.0]]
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
        self.height_factor = checked_range("height_factor", height_factor, -1, 1, mirrored=True)
        self.width_factor = (
            None
            if width_factor is None
            else checked_range("width_factor", width_factor, -1, 1, True)
        )
        self._set_interpolation(interpolation, fill_mode, fill_value)

    def _draw(self, sampler: Sampler) -> Transformation:
        down = sampler.uniform(*self.height_factor)
        across = down if self.width_factor is None else sampler.uniform(*self.width_factor)
        scales = (per_image(ops.maximum(1 + x, 1e-3), 2) for x in (down, across))
        return dict(zip(("height_zoom", "width_zoom"), scales, strict=True))

    def _matrix(self, params: Transformation) -> Any:
        return affine.zoom(params["height_zoom"][:, 0], params["width_zoom"][:, 0], params["size"])


class RandomShear(Warping):
    """Slant each image by a random amount, while training.

    The images keep their size, and the top left corner stays in place. Each direction is random.

    Args:
        x_factor: The range, within 0 to 1, of how many pixels a row slides sideways for each row
            above it. One number `f` means `(0, f)`.
        y_factor: The range of how far a column slides up or down, likewise.
        interpolation: How pixels are resampled: "bilinear" or "nearest".
        fill_mode: What fills the area from outside the image: "reflect" or "mirror" for its mirror
            image, "wrap" for its other side, "nearest" for its edge, or "constant".
        fill_value: The value for "constant". Segmentation masks get zeros instead.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        seed: Makes the layer's random draws repeatable.
        **kwargs: Also `bounding_box_format`, such as "xyxy", which is needed for boxes.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats. The dict's "segmentation_masks" and "bounding_boxes"
            (a dict of "boxes" and "labels") move with them, and boxes that leave the image get the
            label -1.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> tuple(cornu.layers.RandomShear(x_factor=0.2)(np.zeros((2, 8, 8, 3))).shape)
        (2, 8, 8, 3)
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
            checked_range("x_factor", x_factor),
            checked_range("y_factor", y_factor),
        )
        self._set_interpolation(interpolation, fill_mode, fill_value)

    def _draw(self, sampler: Sampler) -> Transformation:
        slopes = sampler.signed(*self.y_factor), sampler.signed(*self.x_factor)
        return {"shear_factor": ops.stack(slopes[::-1], 1)}

    def _matrix(self, params: Transformation) -> Any:
        return affine.shear(params["shear_factor"][:, 1], params["shear_factor"][:, 0])


class RandomPerspective(Warping):
    """Distort a random share of the images as if seen from an angle, while training.

    Each corner is moved at random, and the image keeps its size. The strength differs from that in
    Keras.

    Args:
        factor: The range, within 0 to 1, that the probability of changing an image is drawn from.
            One number `f` means `(0, f)`, so 1 changes half of the images; `(1, 1)` changes all.
        scale: The strength, from 0 to 1. At 1, a corner moves by up to a quarter of the image's
            size.
        interpolation: How pixels are resampled: "bilinear" or "nearest".
        fill_value: What fills the area from outside the image. Segmentation masks get zeros
            instead.
        seed: Makes the layer's random draws repeatable.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        **kwargs: Also `bounding_box_format`, such as "xyxy", which is needed for boxes.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats. The dict's "segmentation_masks" and "bounding_boxes"
            (a dict of "boxes" and "labels") move with them, and boxes that leave the image get the
            label -1.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> tuple(cornu.layers.RandomPerspective(scale=0.5)(np.zeros((2, 8, 8, 3))).shape)
        (2, 8, 8, 3)
    """

    _selection = "apply_perspective"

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
        self.factor, self.scale = checked_range("factor", factor), errors.fraction("scale", scale)
        self._set_interpolation(interpolation, "constant", fill_value)

    def _draw(self, sampler: Sampler) -> Transformation:
        reach = self.scale / 4
        points = sampler.uniform(-reach, reach, 8) + to_tensor([0, 1, 1, 0, 0, 0, 1, 1], "float32")
        xs, ys = ([points[:, start + at] for at in range(4)] for start in (0, 4))
        matrix = affine.perspective(xs, ys, sampler.size)
        return {"matrix": matrix, self._selection: sampler.bernoulli(*self.factor)}


class RandomElasticTransform(Warping):
    """Warp a random share of the images smoothly, as if on rubber, while training.

    Pixels are moved by a smooth random field, which suits handwriting and medical images (Simard et
    al., 2003). The strength differs from that in Keras.

    Args:
        factor: The range, within 0 to 1, that the probability of changing an image is drawn from.
            One number `f` means `(0, f)`, so 1 changes half of the images; `(1, 1)` changes all.
        scale: The range of the strength, within 0 to 1. At 1, pixels move by about 3% of the
            image's shorter side. One number `f` means `(0, f)`.
        interpolation: How pixels are resampled: "bilinear" or "nearest".
        fill_mode: What fills the area from outside the image: "reflect" or "mirror" for its mirror
            image, "wrap" for its other side, "nearest" for its edge, or "constant".
        fill_value: The value for "constant". Segmentation masks get zeros instead.
        value_range: The lowest and the highest pixel value of the inputs, such as `(0, 1)` after
            rescaling. The outputs are clipped to it.
        seed: Makes the layer's random draws repeatable.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        **kwargs: Also `bounding_box_format`, such as "xyxy", which is needed for boxes.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats. The dict's "segmentation_masks" and "bounding_boxes"
            (a dict of "boxes" and "labels") move with them, and boxes that leave the image get the
            label -1.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> tuple(cornu.layers.RandomElasticTransform()(np.zeros((2, 16, 16, 3))).shape)
        (2, 16, 16, 3)
    """

    _selection = "apply_transform"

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
        self.factor, self.scale = checked_range("factor", factor), checked_range("scale", scale)
        self.value_range = checked_value_range(value_range)
        self._set_interpolation(interpolation, fill_mode, fill_value)

    def _draw(self, sampler: Sampler) -> Transformation:
        shape = (sampler.count, self._KNOTS, self._KNOTS, 2)
        reach = sampler.uniform(*self.scale) * 0.033 * ops.cast(min_size(*sampler.size), "float32")
        knots = random.normal(shape, dtype="float32", seed=sampler.seed()) * per_image(reach)
        shifts = ops.image.resize(knots, sampler.size, "bicubic", data_format="channels_last")
        return {"shifts": shifts, self._selection: sampler.bernoulli(*self.factor)}

    def _warp(self, x: Tensor, params: Transformation, interpolation: str, fill: float) -> Tensor:
        grid = [along(positions(size), at + 1, 3) for at, size in enumerate(params["size"])]
        sources = [ops.add(place, params["shifts"][..., at]) for at, place in enumerate(grid)]
        return sample_pixels(x, sources, int(interpolation == "bilinear"), self.fill_mode, fill)

    def _images(self, x: Tensor, params: Transformation) -> Tensor:
        return ops.clip(super()._images(x, params), *self.value_range)

    def _transform_points(
        self, xs: Tensor, ys: Tensor, params: Transformation
    ) -> tuple[Tensor, Tensor]:
        # Sides bend too, so their middles are followed as well.
        xs, ys = (ops.concatenate([p, (p + ops.roll(p, 1, -1)) / 2], -1) for p in (xs, ys))
        x, y = xs, ys
        for _ in range(3):  # the shifts are known by where pixels end up, so that is approached
            shifts = sample_pixels(params["shifts"], [y - 0.5, x - 0.5], 1, "nearest", 0)
            x, y = xs - shifts[..., 1], ys - shifts[..., 0]
        return x, y
