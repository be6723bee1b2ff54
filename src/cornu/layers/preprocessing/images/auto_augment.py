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
    each,
    interval,
)
from cornu.layers.preprocessing.images.colors import ColorAugmentation
from cornu.layers.preprocessing.images.geometry import Warping
from cornu.layers.preprocessing.images.sampling import Draws
from cornu.serialization.limits import require_count

_MOVES = 3  # shearing, shifting and turning
# Each takes the images, and for each a strength from -1 to 1. Those of AugMix's paper come first.
_ADJUSTMENTS: list[Callable[[Tensor, Tensor], Tensor]] = [
    lambda x, s: adjustments.posterized(x, ops.round(8 - 4 * ops.abs(s))),
    lambda x, s: adjustments.solarized(x, 1 - ops.abs(s)),
    lambda x, s: adjustments.stretched(x),
    lambda x, s: adjustments.equalized(x),
    lambda x, s: adjustments.brightened(x, s / 2),
    lambda x, s: adjustments.greyed(x, s * 0.9) if x.shape[-1] == 3 else x,
    lambda x, s: adjustments.contrasted(x, s * 0.9),
    lambda x, s: adjustments.sharpened(x, 0.5 + s * 0.45),
]
_IN_THE_PAPER = 4


def _chain(draws: Draws, length: Any, kinds: int, factor: tuple[float, float]) -> Transformation:
    """Choose `length` different augmentations for each image. All that move it make one matrix."""
    ranks = ops.argsort(ops.argsort(draws.uniform(0.0, 1.0, _MOVES + kinds), -1), -1)
    used = [ops.less(ranks[:, at], length) for at in range(_MOVES + kinds)]

    def strength(at: int) -> Tensor:
        return ops.where(used[at], draws.signed(*factor), 0)

    moves = [
        affine.shearing(strength(0) * 0.3, strength(0) * 0.3),
        affine.shifting(strength(1) * 0.3, strength(1) * 0.3, draws.size),
        affine.turning(strength(2) / 12, draws.size),
    ]
    steps = [(used[at], strength(at)) for at in range(_MOVES, _MOVES + kinds)]
    return {"matrix": functools.reduce(affine.product, moves), "steps": steps}


def _coloured(x: Tensor, chain: Transformation) -> Tensor:
    for adjust, (is_used, strength) in zip(_ADJUSTMENTS, chain["steps"], strict=False):
        x = ops.where(each(is_used), ops.clip(adjust(x, strength), 0, 1), x)
    return x


class RandAugment(ColorAugmentation, Warping):
    """Give each image `num_ops` of eleven augmentations, with strengths from the range `factor`.

    They are shearing, shifting and turning; and posterising, solarising, auto-contrast, equalising,
    and changes of brightness, colour, contrast and sharpness. At a strength of 1, an image turns by
    30 degrees, or shifts by 30% of its size.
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
        self.num_ops = errors.one_of("num_ops", num_ops, range(_MOVES + len(_ADJUSTMENTS) + 1))
        self.factor = interval("factor", factor)
        self._read_with(interpolation, "reflect", 0.0)

    def _draw(self, draws: Draws) -> Transformation:
        return _chain(draws, self.num_ops, len(_ADJUSTMENTS), self.factor)

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        return _coloured(self._warped(x, chosen, self.interpolation, 0), chosen)


class AugMix(ColorAugmentation):
    """Blend images with several augmented copies of themselves, alike for the whole batch.

    If boxes or masks come with them, the copies are not moved, so that those stay true.

    Args:
        num_chains: How many copies there are.
        chain_depth: The most of `RandAugment`'s augmentations that a copy gets.
        factor: The range of their strengths.
        alpha: The concentration of the Dirichlet and beta distributions of the shares.
        all_ops: Whether brightness, colour, contrast and sharpness may change too.
        interpolation: "nearest" or "bilinear".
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
        self.factor, self.alpha = interval("factor", factor), errors.positive("alpha", alpha)
        self.interpolation = errors.one_of("interpolation", interpolation, ("nearest", "bilinear"))
        self.all_ops = all_ops

    def _draw(self, draws: Draws) -> Transformation:
        draws.count, kinds = 1, len(_ADJUSTMENTS) if self.all_ops else _IN_THE_PAPER
        lengths = [
            ops.floor(draws.uniform(0, self.chain_depth + 1)) for _ in range(self.num_chains)
        ]
        weights = random.gamma((self.num_chains,), self.alpha, "float32", draws.seed()) + 1e-30
        return {
            "chains": [_chain(draws, length, kinds, self.factor) for length in lengths],
            "shares": weights / ops.sum(weights) * draws.beta(self.alpha),
        }

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        mixed = x
        for at, chain in enumerate(chosen["chains"]):
            version = x
            if not chosen["is_located"]:
                version = affine.warped(x, chain["matrix"], self.interpolation, "reflect", 0)
            mixed = mixed + (_coloured(version, chain) - x) * chosen["shares"][at]
        return mixed
