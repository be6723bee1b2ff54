"""Conversions between colour spaces. Hue, saturation and value all run from 0 to 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cornu.common import dtypes
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.engines.base import Tensors
from cornu.ops.dispatch import op
from cornu.ops.fusable import fusable
from cornu.ops.image.formats import apply_in_float, apply_to_batch
from cornu.ops.numpy import elementwise as ew

_LUMA = (0.2989, 0.587, 0.114)


def _channels(x: Tensor, allowed: Sequence[int] = (3,)) -> Tensors:
    if x.shape[-1] not in allowed:
        raise ShapeError(
            f"The images need 3 channels, but have {x.shape[-1]}. Check `data_format`."
        )
    return [x[..., i] for i in range(x.shape[-1])]


def _convert_floats(
    name: str, fn: Callable[..., Tensors], images: Tensor, data_format: str | None
) -> Tensor:
    if (dtype := local.engine.dtype(images)) not in dtypes.FLOATS:
        raise ValueError(f"`{name}` takes floats from 0 to 1, not {dtype}. Cast and scale them.")

    def convert(x: Tensor) -> Tensor:
        return local.engine.stack(fn(*_channels(x)), 3)

    return apply_to_batch(lambda x: apply_in_float(convert, x), images, data_format)


@op
@fusable
def rgb_to_grayscale(images: TensorLike, data_format: str | None = None) -> Tensor:
    """Convert RGB images to one channel of luma: `0.2989 * R + 0.587 * G + 0.114 * B`.

    Images with one channel stay as they are. The dtype is kept, so integers are rounded.

    Args:
        images: One image, `(height, width, channels)`, or a batch of them. With "channels_first",
            the channels come before the height.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> ops.image.rgb_to_grayscale(np.array([[[255, 0, 0]]], "uint8")).tolist()
        [[[76]]]
    """

    def brightness(x: Tensor) -> Tensor:
        if len(_channels(x, (1, 3))) == 1:
            return x
        return OPS["matmul"](x, to_tensor([[weight] for weight in _LUMA], local.engine.dtype(x)))

    return apply_to_batch(lambda x: apply_in_float(brightness, x), images, data_format)


def _to_hsv(red: Tensor, green: Tensor, blue: Tensor) -> Tensors:
    value = ew.maximum(ew.maximum(red, green), blue)
    chroma = value - ew.minimum(ew.minimum(red, green), blue)
    # A compiler may compute a channel twice and round it differently, so none need equal `value`.
    sector = ew.where(ew.less(green, blue), red - green + 4 * chroma, blue - red + 2 * chroma)
    sector = ew.where(ew.less(red, ew.maximum(green, blue)), sector, green - blue)
    hue = ew.divide_no_nan(sector, 6 * chroma)
    return [ew.where(ew.less(hue, 0), hue + 1, hue), ew.divide_no_nan(chroma, value), value]


def _to_rgb(hue: Tensor, saturation: Tensor, value: Tensor) -> Tensors:
    sectors = [ew.mod(hue * 6 + start, 6) for start in (5, 3, 1)]
    return [value * (1 - saturation * ew.clip(ew.minimum(k, 4 - k), 0, 1)) for k in sectors]


@op
@fusable
def rgb_to_hsv(images: TensorLike, data_format: str | None = None) -> Tensor:
    """Convert RGB images to hue, saturation and value. All are floats from 0 to 1.

    Args:
        images: One image, `(height, width, channels)`, or a batch of them. With "channels_first",
            the channels come before the height.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> ops.image.rgb_to_hsv([[[0.0, 1.0, 1.0]]]).tolist()
        [[[0.5, 1.0, 1.0]]]
    """
    return _convert_floats("rgb_to_hsv", _to_hsv, images, data_format)


@op
@fusable
def hsv_to_rgb(images: TensorLike, data_format: str | None = None) -> Tensor:
    """Convert images of hue, saturation and value to RGB. All are floats from 0 to 1.

    Args:
        images: One image, `(height, width, channels)`, or a batch of them. With "channels_first",
            the channels come before the height.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> ops.image.hsv_to_rgb([[[0.5, 1.0, 1.0]]]).tolist()
        [[[0.0, 1.0, 1.0]]]
    """
    return _convert_floats("hsv_to_rgb", _to_rgb, images, data_format)
