"""Layers that choose among many augmentations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from cornu import ops, random
from cornu.common import errors
from cornu.common.types import Tensor
from cornu.layers.preprocessing.images import adjustments, affine
from cornu.layers.preprocessing.images.base import (
    BoxOptions,
    Factor,
    Transformation,
    checked_range,
    per_image,
)
from cornu.layers.preprocessing.images.colors import ColorAugmentation
from cornu.layers.preprocessing.images.geometry import Warping
from cornu.layers.preprocessing.images.sampling import Sampler
from cornu.serialization.limits import require_count

_GEOMETRIC_OPS = 3  # shear, translation and rotation
# Each takes the images, and for each a strength from -1 to 1. Those of AugMix's paper come first.
_ADJUSTMENTS: list[Callable[[Tensor, Tensor], Tensor]] = [
    lambda x, s: adjustments.posterize(x, ops.round(8 - 4 * ops.abs(s))),
    lambda x, s: adjustments.solarize(x, 1 - ops.abs(s)),
    lambda x, s: adjustments.auto_contrast(x),
    lambda x, s: adjustments.equalize(x),
    lambda x, s: adjustments.adjust_brightness(x, s / 2),
    lambda x, s: adjustments.blend_with_grayscale(x, s * 0.9) if x.shape[-1] == 3 else x,
    lambda x, s: adjustments.adjust_contrast(x, s * 0.9),
    lambda x, s: adjustments.adjust_sharpness(x, 0.5 + s * 0.45),
]
_AUGMIX_ADJUSTMENTS = 4


def _chain(
    sampler: Sampler, length: Any, kinds: int, factor: tuple[float, float]
) -> Transformation:
    """Choose `length` different augmentations for each image. Geometric ones share a matrix."""
    ranks = ops.argsort(ops.argsort(sampler.uniform(0.0, 1.0, _GEOMETRIC_OPS + kinds), -1), -1)
    used = [ops.less(ranks[:, at], length) for at in range(_GEOMETRIC_OPS + kinds)]
    # All at once, since each portable draw adds hundreds of ops to a compiled program.
    drawn = sampler.signed(*factor, _GEOMETRIC_OPS + kinds, 2)

    def strength(at: int, axis: int = 0) -> Tensor:
        return ops.where(used[at], drawn[:, at, axis], 0)

    moves = [
        affine.shear(strength(0) * 0.3, strength(0, 1) * 0.3),
        affine.translation(strength(1) * 0.3, strength(1, 1) * 0.3, sampler.size),
        affine.rotation(strength(2) / 12, sampler.size),
    ]
    steps = [(used[at], strength(at)) for at in range(_GEOMETRIC_OPS, _GEOMETRIC_OPS + kinds)]
    return {"matrix": functools.reduce(affine.compose, moves), "steps": steps}


def _adjust_colors(x: Tensor, chain: Transformation) -> Tensor:
    for adjust, (is_used, strength) in zip(_ADJUSTMENTS, chain["steps"], strict=False):
        x = ops.where(per_image(is_used), ops.clip(adjust(x, strength), 0, 1), x)
    return x


class RandAugment(ColorAugmentation, Warping):
    """Apply a few augmentations, chosen at random, to each image while training.

    This is a strong default for image classification, with only two settings to tune (Cubuk et al.,
    2020). There are eleven augmentations: shear, translation and rotation; and posterisation,
    solarisation, auto-contrast, equalisation, and changes of brightness, colour, contrast and
    sharpness. Their strengths differ from those in Keras.

    Args:
        value_range: The lowest and the highest pixel value of the inputs, such as `(0, 1)` after
            rescaling. The outputs are clipped to it.
        num_ops: How many different augmentations each image gets, from 0 to 11.
        factor: The range of their strength, within 0 to 1. At 1, an image is rotated by 30 degrees,
            or shifted by 30% of its size. One number `f` means `(0, f)`.
        interpolation: How pixels are resampled: "bilinear" or "nearest".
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
        >>> tuple(cornu.layers.RandAugment(num_ops=2, factor=0.3)(np.zeros((2, 8, 8, 3))).shape)
        (2, 8, 8, 3)
    """

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        num_ops: int = 2,
        factor: Factor = 0.5,
        interpolation: str = "bilinear",
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, data_format=data_format, **kwargs)
        self.num_ops = errors.one_of(
            "num_ops", num_ops, range(_GEOMETRIC_OPS + len(_ADJUSTMENTS) + 1)
        )
        self.factor = checked_range("factor", factor)
        self._set_interpolation(interpolation, "reflect", 0.0)

    def _draw(self, sampler: Sampler) -> Transformation:
        return _chain(sampler, self.num_ops, len(_ADJUSTMENTS), self.factor)

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        return _adjust_colors(self._warp(x, params, self.interpolation, 0), params)


class AugMix(ColorAugmentation):
    """Blend each image with several augmented copies of itself, while training.

    This makes a classifier more robust to corrupted images (Hendrycks et al., 2020). Each copy goes
    through a chain of shear, translation, rotation, posterisation, solarisation, auto-contrast or
    equalisation. One draw serves the whole batch, and the strengths differ from those in Keras. If
    boxes or segmentation masks come with the images, the copies are not moved, so that those stay
    right.

    Args:
        value_range: The lowest and the highest pixel value of the inputs, such as `(0, 1)` after
            rescaling. The outputs are clipped to it.
        num_chains: The number of copies.
        chain_depth: The most augmentations that one copy gets.
        factor: The range of their strength, within 0 to 1. One number `f` means `(0, f)`.
        alpha: The concentration of the Dirichlet and beta distributions that the blending weights
            come from. Higher values blend more evenly.
        all_ops: Whether brightness, colour, contrast and sharpness may change too.
        interpolation: How pixels are resampled: "bilinear" or "nearest".
        seed: Makes the layer's random draws repeatable.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats of the same shape.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> tuple(cornu.layers.AugMix()(np.zeros((2, 8, 8, 3))).shape)
        (2, 8, 8, 3)
    """

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        num_chains: int = 3,
        chain_depth: int = 3,
        factor: Factor = 0.3,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: str = "bilinear",
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, data_format=data_format, **kwargs)
        self.num_chains = errors.whole_number("num_chains", num_chains)
        require_count(num_chains, "chains of augmentations", 100)
        self.chain_depth = errors.whole_number("chain_depth", chain_depth, least=0)
        self.factor, self.alpha = checked_range("factor", factor), errors.positive("alpha", alpha)
        self.interpolation = errors.one_of("interpolation", interpolation, ("nearest", "bilinear"))
        self.all_ops = all_ops

    def _draw(self, sampler: Sampler) -> Transformation:
        sampler.count, kinds = 1, len(_ADJUSTMENTS) if self.all_ops else _AUGMIX_ADJUSTMENTS
        drawn = ops.floor(sampler.uniform(0, self.chain_depth + 1, self.num_chains))
        lengths = ops.unstack(drawn, axis=1)
        weights = random.gamma((self.num_chains,), self.alpha, "float32", sampler.seed()) + 1e-30
        return {
            "chains": [_chain(sampler, length, kinds, self.factor) for length in lengths],
            "shares": weights / ops.sum(weights) * sampler.beta(self.alpha),
        }

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        mixed = x
        for at, chain in enumerate(params["chains"]):
            version = x
            if not params["has_boxes_or_masks"]:
                version = affine.warp(x, chain["matrix"], self.interpolation, "reflect", 0)
            mixed = mixed + (_adjust_colors(version, chain) - x) * params["shares"][at]
        return mixed
