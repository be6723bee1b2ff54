"""Augmentations that put other images, or noise, into an image."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from cornu import ops, random
from cornu.common import dtypes, errors
from cornu.common.types import Tensor
from cornu.core.conversion import to_tensor
from cornu.engines.base import Tensors
from cornu.layers.base.state import LayerOptions
from cornu.layers.preprocessing.images.base import (
    BoxOptions,
    Factor,
    ImageLayer,
    Transformation,
    box_mask,
    checked_range,
    checked_value_range,
    per_image,
)
from cornu.layers.preprocessing.images.sampling import Sampler
from cornu.ops.sizes import along, flat, positions


class _Mixing(ImageLayer):
    """Mixes each image with others of the batch."""

    _moves_boxes = True

    def _sources(self, params: Transformation) -> Tensors:
        """Give for each part which images of the batch it comes from."""
        order = params["permutation_order"]
        return [positions(ops.shape(order)[0]), order]

    def _shares(self, params: Transformation) -> Tensors:
        """Give each part's weight in the labels."""
        return [params["mix_weight"], 1 - params["mix_weight"]]

    def _blend(self, x: Tensor, params: Transformation) -> Tensor:
        x = ops.cast(x, dtypes.inexact(ops.dtype(x)))
        pairs = zip(self._sources(params), self._shares(params), strict=True)
        parts = [ops.take(x, source, 0) * per_image(share, len(x.shape)) for source, share in pairs]
        return ops.cast(sum(parts), ops.dtype(x))

    def _labels(self, labels: Tensor, params: Transformation) -> Tensor:
        if ops.ndim(labels) < 2 and ops.dtype(labels) in dtypes.INTEGERS:
            raise ValueError(
                f"Layer '{self.name}' blends labels, which numbers of classes do not allow. "
                "Pass one-hot labels, or floats."
            )
        return self._blend(labels, params)

    def _place_boxes(self, at: int, corners: Tensors, params: Transformation) -> Tensors:
        """Move the boxes of one of the sources."""
        return corners

    def _boxes(
        self, corners: Tensors, labels: Tensor, params: Transformation
    ) -> tuple[Tensors, Tensor]:
        groups = [
            [
                *self._place_boxes(at, [ops.take(x, source, 0) for x in corners], params),
                ops.take(labels, source, 0),
            ]
            for at, source in enumerate(self._sources(params))
        ]
        *corners, labels = (ops.concatenate(list(parts), 1) for parts in zip(*groups, strict=True))
        return corners, labels


class MixUp(_Mixing):
    """Blend each image and its label with another of the batch (Zhang et al., 2018).

    Both become `w * own + (1 - w) * other`, which regularises a classifier. An image gets the boxes
    of both. Segmentation masks are blended too, so they should be one-hot.

    Args:
        alpha: The weight `w` is drawn from `Beta(alpha, alpha)`. Small values keep most images
            close to one of the two, and 1 makes `w` uniform.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        seed: Makes the layer's random draws repeatable.
        **kwargs: Also `bounding_box_format`, such as "xyxy", which is needed for boxes.

    Call arguments:
        data: A dict with a batch of "images" and their "labels", which must be one-hot or floats.
            It may also have "segmentation_masks" and "bounding_boxes". Since it changes the labels,
            use the layer in the input pipeline, after batching.
        training: Whether to augment; by default True.

    Example:
        >>> batch = {"images": np.zeros((4, 8, 8, 3)), "labels": np.eye(4)}
        >>> labels = cornu.layers.MixUp()(batch)["labels"]
        >>> ops.round(ops.sum(labels, axis=1), 3).tolist()
        [1.0, 1.0, 1.0, 1.0]
    """

    def __init__(
        self,
        alpha: float = 0.2,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.alpha = errors.positive("alpha", alpha)

    def _draw(self, sampler: Sampler) -> Transformation:
        return {"mix_weight": sampler.beta(self.alpha), "permutation_order": sampler.permutation()}

    _images = _masks = _Mixing._blend


class CutMix(_Mixing):
    """Paste a patch from another image of the batch into each image (Yun et al., 2019).

    The labels are blended in proportion to the areas. Boxes that the patch hides get the label -1,
    and those inside the patch are added.

    Args:
        factor: The range, within 0 to 1, that one `alpha` for the batch is drawn from. A patch's
            share of the area follows `Beta(alpha, alpha)`. One number `f` means `(0, f)`.
        seed: Makes the layer's random draws repeatable.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        **kwargs: Also `bounding_box_format`, such as "xyxy", which is needed for boxes.

    Call arguments:
        data: A dict with a batch of "images" and their "labels", which must be one-hot or floats.
            It may also have "segmentation_masks" and "bounding_boxes". Since it changes the labels,
            use the layer in the input pipeline, after batching.
        training: Whether to augment; by default True.

    Example:
        >>> batch = {"images": np.zeros((4, 8, 8, 3)), "labels": np.eye(4)}
        >>> labels = cornu.layers.CutMix()(batch)["labels"]
        >>> ops.round(ops.sum(labels, axis=1), 3).tolist()
        [1.0, 1.0, 1.0, 1.0]
    """

    def __init__(
        self,
        factor: Factor = 1.0,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.factor = checked_range("factor", factor)

    def _draw(self, sampler: Sampler) -> Transformation:
        side = ops.sqrt(sampler.beta(random.uniform((), *self.factor, "float32", sampler.seed())))
        left, top, right, bottom = patch = sampler.patch(side, side)
        share = (right - left) * (bottom - top) / ops.cast(math.prod(sampler.size), "float32")
        inside = box_mask(patch, *sampler.size)
        return {
            "batch_masks": inside if self.channel_axis == -1 else ops.moveaxis(inside, 3, 1),
            "mix_weight": per_image(1 - share),
            "patch": patch,
            "permutation_order": sampler.permutation(),
        }

    def _images(self, x: Tensor, params: Transformation) -> Tensor:
        inside = ops.moveaxis(params["batch_masks"], self.channel_axis, 3)[..., :1]
        return ops.where(inside, ops.take(x, params["permutation_order"], 0), x)

    _masks = _images

    def _place_boxes(self, at: int, corners: Tensors, params: Transformation) -> Tensors:
        patch = [per_image(x, 2) for x in params["patch"]]
        cut = [
            ops.minimum(ops.maximum(x, patch[k % 2]), patch[k % 2 + 2])
            for k, x in enumerate(corners)
        ]
        if at:
            return cut
        is_hidden = functools.reduce(ops.logical_and, map(ops.equal, cut, corners))
        return [ops.where(is_hidden, 0, x) for x in corners]


class Mosaic(_Mixing):
    """Tile parts of each image and of three others of the batch around a random point.

    It is common in object detection (Bochkovskiy et al., 2020). The parts are not resized, and the
    result has the input's size. It gets the boxes of all four, and labels are blended in proportion
    to the areas.

    Args:
        offset: The range of the point's position, as a fraction of the height and of the width. One
            number `f` means `(0, f)`.
        seed: Makes the layer's random draws repeatable.
        bounding_box_format: The format of the boxes, such as "xyxy". It is needed only for boxes.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Call arguments:
        data: A dict with a batch of "images" and their "labels", which must be one-hot or floats.
            It may also have "segmentation_masks" and "bounding_boxes". Since it changes the labels,
            use the layer in the input pipeline, after batching.
        training: Whether to augment; by default True.

    Example:
        >>> batch = {"images": np.zeros((4, 8, 8, 3)), "labels": np.eye(4)}
        >>> tuple(cornu.layers.Mosaic()(batch)["images"].shape)
        (4, 8, 8, 3)
    """

    def __init__(
        self,
        offset: Factor = (0.25, 0.75),
        seed: int | None = None,
        bounding_box_format: str | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(seed, data_format, bounding_box_format, **kwargs)
        self.offset = checked_range("offset", offset)

    def _draw(self, sampler: Sampler) -> Transformation:
        sizes = [ops.cast(size, "float32") for size in sampler.size]
        point = [ops.round(sampler.uniform(*self.offset) * size) for size in sizes]
        down, across = ((x / size, 1 - x / size) for x, size in zip(point, sizes, strict=True))
        return {
            "sources": [positions(sampler.count), *[sampler.permutation() for _ in range(3)]],
            "shares": [y * x for y in down for x in across],
            "point": point,
        }

    def _sources(self, params: Transformation) -> Any:
        return params["sources"]

    def _shares(self, params: Transformation) -> Any:
        return params["shares"]

    def _images(self, x: Tensor, params: Transformation) -> Tensor:
        height, width = params["size"]
        ys, xs = (
            along(positions(size), at + 1, 3) - per_image(ops.cast(params["point"][at], "int32"), 3)
            for at, size in enumerate((height, width))
        )
        a, b, c, d = (per_image(source, 3) for source in params["sources"])
        image = ops.where(ys < 0, ops.where(xs < 0, a, b), ops.where(xs < 0, c, d))
        rows = (image * height + ops.mod(ys, height)) * width + ops.mod(xs, width)
        return ops.take(flat(x, 0, 3), rows, 0)

    _masks = _images

    def _place_boxes(self, at: int, corners: Tensors, params: Transformation) -> Tensors:
        down, across = (
            per_image(x, 2) - ops.cast(size, "float32") * (1 - is_after)
            for x, size, is_after in zip(
                params["point"], params["size"], divmod(at, 2), strict=True
            )
        )
        return [x + shift for x, shift in zip(corners, [across, down] * 2, strict=True)]


class RandomErasing(ImageLayer):
    """Paint over a random rectangle of some of the images, while training.

    This teaches a model to cope with occlusion (Zhong et al., 2020). Labels, boxes and segmentation
    masks stay as they are.

    Args:
        factor: The range, within 0 to 1, that the probability of changing an image is drawn from.
            One number `f` means `(0, f)`, so 1 changes half of the images; `(1, 1)` changes all.
        scale: The range of the rectangle's share of the image's area. One number `f` means
            `(0, f)`.
        fill_value: A number, or one for each channel. By default the rectangle is filled with
            noise.
        value_range: The lowest and the highest pixel value, between which the noise lies.
        seed: Makes the layer's random draws repeatable.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats of the same shape.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> layer = cornu.layers.RandomErasing((1, 1), scale=(0.25, 0.25), fill_value=0)
        >>> y = layer(np.ones((100, 100, 1)))
        >>> round(float(ops.mean(y)), 2)
        0.75
    """

    _selection = "apply_erasing"

    def __init__(
        self,
        factor: Factor = 1.0,
        scale: Factor = (0.02, 0.33),
        fill_value: float | Sequence[float] | None = None,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.factor, self.scale = checked_range("factor", factor), checked_range("scale", scale)
        self.fill_value, self.value_range = fill_value, checked_value_range(value_range)

    def _draw(self, sampler: Sampler) -> Transformation:
        area = sampler.uniform(*self.scale)
        down = ops.clip(ops.sqrt(area) * ops.exp(sampler.uniform(-0.5, 0.5)), area, 1)
        patch = sampler.patch(down, ops.divide_no_nan(area, down))
        return {
            "patch": patch,
            "noise": sampler.seed(),
            self._selection: sampler.bernoulli(*self.factor),
        }

    def _images(self, x: Tensor, params: Transformation) -> Tensor:
        (low, high), dtype = self.value_range, ops.dtype(x)
        if self.fill_value is None:
            noise = random.normal(
                ops.shape(x), (low + high) / 2, (high - low) / 4, dtype, params["noise"]
            )
            fill = ops.clip(noise, low, high)
        else:
            fill = to_tensor(np.array(self.fill_value), dtype)
        return ops.where(box_mask(params["patch"], *params["size"]), fill, x)
