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
    """Stretch each channel of each image linearly, so that it spans `value_range`.

    A channel with only one value stays as it is.

    It takes an image `(height, width, channels)`, a batch of them, or a dict with those under
    "images", and gives floats of the same shape. It acts in training and at inference alike.

    Args:
        value_range: The lowest and the highest pixel value of the inputs, such as `(0, 1)` after
            rescaling. The outputs are clipped to it.

    Example:
        >>> image = np.array([[[100], [200]]])
        >>> cornu.layers.AutoContrast()(image).tolist()
        [[[0.0], [255.0]]]
    """

    _is_random = False

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        **kwargs: Unpack[ImageOptions],
    ) -> None:
        super().__init__(value_range, **kwargs)

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        return adjustments.auto_contrast(x)


class Equalization(ColorAugmentation):
    """Equalise the histogram of each channel of each image.

    Values are replaced by their ranks, spread evenly over `value_range`, which brings out detail in
    images of low contrast. Each image has its own histogram. A channel with only one value stays as
    it is.

    It takes an image `(height, width, channels)`, a batch of them, or a dict with those under
    "images", and gives floats of the same shape. It acts in training and at inference alike.

    Args:
        value_range: The lowest and the highest pixel value of the inputs, such as `(0, 1)` after
            rescaling. The outputs are clipped to it.
        bins: The number of bins of the histogram.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Example:
        >>> image = np.array([[[10], [11], [12], [200]]])
        >>> ops.round(cornu.layers.Equalization()(image)).tolist()
        [[[0.0], [85.0], [170.0], [255.0]]]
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

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        return adjustments.equalize(x, self.bins)


class ContrastLimitedAdaptiveHistogramEqualization(ColorAugmentation):
    """Equalise the histograms of an image's tiles, and blend between the tiles (CLAHE).

    This raises local contrast, as is common for medical images, while a limit keeps noise in flat
    regions from being amplified (Zuiderveld, 1994). Channels are treated separately.

    It takes an image `(height, width, channels)`, a batch of them, or a dict with those under
    "images", and gives floats of the same shape. It acts in training and at inference alike.

    Args:
        value_range: The lowest and the highest pixel value of the inputs, such as `(0, 1)` after
            rescaling. The outputs are clipped to it.
        clip_limit: A histogram's bins are cut at this multiple of their mean height, and the excess
            is shared out. Higher values give more contrast; 0 means no limit.
        tile_grid_size: The number of tiles down and across.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Example:
        >>> clahe = cornu.layers.ContrastLimitedAdaptiveHistogramEqualization
        >>> tuple(clahe(tile_grid_size=(2, 2))(np.zeros((1, 8, 8, 1))).shape)
        (1, 8, 8, 1)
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

    def _adjust(self, x: Tensor, params: Transformation) -> Tensor:
        return adjustments.clahe(x, self.clip_limit, self.tile_grid_size)
