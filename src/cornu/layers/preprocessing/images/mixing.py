"""Augmentations that put other images, or noise, into an image."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Unpack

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
    covered,
    each,
    interval,
    span_of,
)
from cornu.layers.preprocessing.images.sampling import Draws
from cornu.ops.sizes import along, flat, positions


class _Mixing(ImageLayer):
    """Makes each image of those that "sources" lists, which have "shares" of it."""

    _moves_boxes = True

    def _blended(self, x: Tensor, chosen: Transformation) -> Tensor:
        x = ops.cast(x, dtypes.inexact(ops.dtype(x)))
        pairs = zip(chosen["sources"], chosen["shares"], strict=True)
        parts = [ops.take(x, source, 0) * each(share, len(x.shape)) for source, share in pairs]
        return ops.cast(sum(parts), ops.dtype(x))

    def _labels(self, labels: Tensor, chosen: Transformation) -> Tensor:
        if ops.ndim(labels) < 2 and ops.dtype(labels) in dtypes.INTEGERS:
            raise ValueError(
                f"Layer '{self.name}' blends labels, which numbers of classes do not allow. "
                "Pass one-hot labels, or floats."
            )
        return self._blended(labels, chosen)

    def _placed(self, at: int, corners: Tensors, chosen: Transformation) -> Tensors:
        """Move the boxes of one of the sources."""
        return corners

    def _boxes(
        self, corners: Tensors, labels: Tensor, chosen: Transformation
    ) -> tuple[Tensors, Tensor]:
        groups = [
            [
                *self._placed(at, [ops.take(x, source, 0) for x in corners], chosen),
                ops.take(labels, source, 0),
            ]
            for at, source in enumerate(chosen["sources"])
        ]
        *corners, labels = (ops.concatenate(list(parts), 1) for parts in zip(*groups, strict=True))
        return corners, labels


class MixUp(_Mixing):
    """Blend each image and its label with another of the batch, by a share from Beta(alpha, alpha).

    It gets the boxes of both. Masks are blended too, so they should be one-hot.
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

    def _draw(self, draws: Draws) -> Transformation:
        share = draws.beta(self.alpha)
        return {"sources": [positions(draws.count), draws.partners()], "shares": [share, 1 - share]}

    _images = _masks = _Mixing._blended


class CutMix(_Mixing):
    """Paste a patch of another image of the batch into each, and blend the labels by area.

    The area follows Beta(alpha, alpha), with one alpha for the batch from the range `factor`.
    Boxes that the patch hides get the label -1, and those in it are added.
    """

    def __init__(
        self,
        factor: Factor = 1.0,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.factor = interval("factor", factor)

    def _draw(self, draws: Draws) -> Transformation:
        side = ops.sqrt(draws.beta(random.uniform((), *self.factor, "float32", draws.seed())))
        left, top, right, bottom = patch = draws.patch(side, side)
        share = (right - left) * (bottom - top) / ops.cast(math.prod(draws.size), "float32")
        sources = [positions(draws.count), draws.partners()]
        return {"sources": sources, "shares": [1 - share, share], "patch": patch}

    def _images(self, x: Tensor, chosen: Transformation) -> Tensor:
        inside = covered(chosen["patch"], *chosen["size"])
        return ops.where(inside, ops.take(x, chosen["sources"][1], 0), x)

    _masks = _images

    def _placed(self, at: int, corners: Tensors, chosen: Transformation) -> Tensors:
        patch = [each(x, 2) for x in chosen["patch"]]
        cut = [
            ops.minimum(ops.maximum(x, patch[k % 2]), patch[k % 2 + 2])
            for k, x in enumerate(corners)
        ]
        if at:
            return cut
        is_hidden = functools.reduce(ops.logical_and, map(ops.equal, cut, corners))
        return [ops.where(is_hidden, 0, x) for x in corners]


class Mosaic(_Mixing):
    """Show each image and three others of the batch around a point, and blend the labels by area.

    `offset` is the range of that point's place, down and across, in shares of the size.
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
        self.offset = interval("offset", offset)

    def _draw(self, draws: Draws) -> Transformation:
        sizes = [ops.cast(size, "float32") for size in draws.size]
        point = [ops.round(draws.uniform(*self.offset) * size) for size in sizes]
        down, across = ((x / size, 1 - x / size) for x, size in zip(point, sizes, strict=True))
        return {
            "sources": [positions(draws.count), *[draws.partners() for _ in range(3)]],
            "shares": [y * x for y in down for x in across],
            "point": point,
        }

    def _images(self, x: Tensor, chosen: Transformation) -> Tensor:
        height, width = chosen["size"]
        ys, xs = (
            along(positions(size), at + 1, 3) - each(ops.cast(chosen["point"][at], "int32"), 3)
            for at, size in enumerate((height, width))
        )
        a, b, c, d = (each(source, 3) for source in chosen["sources"])
        image = ops.where(ys < 0, ops.where(xs < 0, a, b), ops.where(xs < 0, c, d))
        rows = (image * height + ops.mod(ys, height)) * width + ops.mod(xs, width)
        return ops.take(flat(x, 0, 3), rows, 0)

    _masks = _images

    def _placed(self, at: int, corners: Tensors, chosen: Transformation) -> Tensors:
        down, across = (
            each(x, 2) - ops.cast(size, "float32") * (1 - is_after)
            for x, size, is_after in zip(
                chosen["point"], chosen["size"], divmod(at, 2), strict=True
            )
        )
        return [x + shift for x, shift in zip(corners, [across, down] * 2, strict=True)]


class RandomErasing(ImageLayer):
    """Paint over a patch of each image. Labels, boxes and masks stay as they are.

    Args:
        factor: The range that an image's chance of this is drawn from. One number ends it.
        scale: That of the patch's share of the area.
        fill_value: A number, or one for each channel; by default noise.
        value_range: That of the noise.
    """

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
        self.factor, self.scale = interval("factor", factor), interval("scale", scale)
        self.fill_value, self.value_range = fill_value, span_of(value_range)

    def _draw(self, draws: Draws) -> Transformation:
        area = draws.uniform(*self.scale)
        down = ops.clip(ops.sqrt(area) * ops.exp(draws.uniform(-0.5, 0.5)), area, 1)
        patch = draws.patch(down, ops.divide_no_nan(area, down))
        return {"patch": patch, "noise": draws.seed(), "chosen": draws.chance(*self.factor)}

    def _images(self, x: Tensor, chosen: Transformation) -> Tensor:
        (low, high), dtype = self.value_range, ops.dtype(x)
        if self.fill_value is None:
            noise = random.normal(
                ops.shape(x), (low + high) / 2, (high - low) / 4, dtype, chosen["noise"]
            )
            fill = ops.clip(noise, low, high)
        else:
            fill = to_tensor(np.array(self.fill_value), dtype)
        return ops.where(covered(chosen["patch"], *chosen["size"]), fill, x)
