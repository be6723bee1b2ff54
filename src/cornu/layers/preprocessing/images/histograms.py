"""Layers that spread an image's values out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

from cornu.common import errors
from cornu.common.types import Tensor
from cornu.layers.preprocessing.images import adjustments
from cornu.layers.preprocessing.images.base import BoxOptions, ImageOptions, Transformation
from cornu.layers.preprocessing.images.colors import ColorAugmentation


class AutoContrast(ColorAugmentation):
    """Stretch each channel of each image over `value_range`, also at inference."""

    _is_random = False

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        **kwargs: Unpack[ImageOptions],
    ) -> None:
        super().__init__(value_range, **kwargs)

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        return adjustments.stretched(x)


class Equalization(ColorAugmentation):
    """Spread the values of each channel of each image evenly, also at inference.

    They are counted in so many `bins`.
    """

    _is_random = False

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        bins: int = 256,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(value_range, data_format=data_format, **kwargs)
        self.bins = errors.whole_number("bins", bins, least=2)

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        return adjustments.equalized(x, self.bins)


class ContrastLimitedAdaptiveHistogramEqualization(ColorAugmentation):
    """Equalise tile by tile, and blend between the tiles, also at inference.

    Args:
        clip_limit: How many times steeper than before the contrast may become; 0 for no limit.
        tile_grid_size: How many tiles there are, down and across.
    """

    _is_random = False

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        clip_limit: float = 4.0,
        tile_grid_size: Sequence[int] = (8, 8),
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(value_range, data_format=data_format, **kwargs)
        self.clip_limit = errors.positive("clip_limit", clip_limit, or_zero=True)
        self.tile_grid_size = errors.per_axis("tile_grid_size", tile_grid_size, 2)

    def _adjusted(self, x: Tensor, chosen: Transformation) -> Tensor:
        return adjustments.equalized_locally(x, self.clip_limit, self.tile_grid_size)
