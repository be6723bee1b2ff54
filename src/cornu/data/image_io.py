"""Reads and writes image files, with Pillow."""

from __future__ import annotations

import contextlib
import io
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from cornu import ops
from cornu.common import dtypes, errors
from cornu.common.errors import ShapeError
from cornu.common.lazy import if_installed
from cornu.common.types import DTypeLike, TensorLike
from cornu.core.conversion import to_numpy
from cornu.engines.base import Array
from cornu.io.atomic import FilePath, replacing
from cornu.io.urls import open_bytes
from cornu.ops.image.resizing import aspect_ratio_window
from cornu.ops.nn.convolution import chosen_format

if TYPE_CHECKING:
    from PIL.Image import Image


COLOR_MODES = {"grayscale": "L", "rgb": "RGB", "rgba": "RGBA"}
_FILTERS = ("nearest", "bilinear", "bicubic", "hamming", "box", "lanczos")
_ORIENTATION = 0x0112  # EXIF's tag


def _to_8_bits(image: Image) -> Image:
    """Pillow would clip deeper greys to 255, and not scale them."""
    from PIL import Image

    if image.mode[0] not in "IF":
        return image
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 65535:
        raise ValueError("its 32-bit values have no known range. Save it with 8 or 16 bits")
    return Image.fromarray((values >> 8).astype("uint8"))


def decode_image(
    source: FilePath | IO[bytes], color_mode: str, prepare: Callable[[Image], None] | None = None
) -> Image:
    """Decode an image, or its first frame: upright, and with 8 bits for each channel.

    `prepare` gets it when only its header has been read.
    """
    from PIL import Image, ImageOps, UnidentifiedImageError

    mode = COLOR_MODES[errors.one_of("color_mode", color_mode, COLOR_MODES)]
    is_path = isinstance(source, (str, bytes, os.PathLike))
    with open_bytes(source) if is_path else contextlib.nullcontext(source) as file:  # type: ignore[arg-type]
        try:
            image: Image.Image = Image.open(file)
            if prepare is not None:
                prepare(image)
            image.load()
            if image.getexif().get(_ORIENTATION, 1) != 1:
                image = ImageOps.exif_transpose(image)
            image = _to_8_bits(image)
            if "transparency" in image.info:
                image = image.convert("RGBA")
            return image if image.mode == mode else image.convert(mode)
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            name = os.fsdecode(source) if is_path else "The file"  # type: ignore[arg-type]
            is_unknown = isinstance(error, UnidentifiedImageError)
            reason = "its format is unknown" if is_unknown else str(error).rstrip(".")
            raise ValueError(
                f"{name} cannot be read as an image: {reason}. Mend or remove it."
            ) from error


def _plain_jpeg(cv2: Any, path: str) -> Array | None:
    """Decode a whole, upright JPEG in colour with OpenCV. All else, and errors, are Pillow's."""
    from PIL import Image

    if not path.lower().endswith((".jpg", ".jpeg")):
        return None
    with open_bytes(path) as file:
        data = file.read()
    try:
        header = Image.open(io.BytesIO(data), formats=["JPEG"])
        is_plain = header.mode == "RGB" and header.getexif().get(_ORIENTATION, 1) == 1
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    if not (is_plain and data.endswith(b"\xff\xd9")):  # OpenCV fills in what is cut off
        return None
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    return cv2.imdecode(np.frombuffer(data, "uint8"), flags)  # type: ignore[no-any-return]


def decode_pixels(path: str, color_mode: str, min_size: int | None) -> Array:
    """Give an image's bytes as (height, width, channels), perhaps with a spare channel at the end.

    A JPEG is decoded at a half, a quarter or an eighth of its size, if that leaves both sides at
    least `min_size` long. That takes far less time.
    """
    from PIL import Image

    cv2 = if_installed("cv2")
    is_usual = min_size is None and color_mode == "rgb" and hasattr(cv2, "IMREAD_COLOR_RGB")
    if is_usual and (pixels := _plain_jpeg(cv2, path)) is not None:
        return pixels
    shared: list[tuple[Any, Array]] = []

    def prepare(image: Image.Image) -> None:
        if min_size is not None:
            image.draft(None, (min_size, min_size))
        if not cv2 and image.format == "JPEG" and image.mode == "RGB" == COLOR_MODES[color_mode]:
            # Pillow keeps four bytes for a pixel. Decoding into an array saves two copies.
            array = np.empty((image.height, image.width, 4), "uint8")
            image.im = memory = Image.frombuffer("RGBX", image.size, array, "raw", "RGBX", 0, 1).im
            shared.append((memory, array))

    image = decode_image(path, color_mode, prepare)
    return shared[0][1] if shared and image.im is shared[0][0] else np.atleast_3d(np.asarray(image))


def load_img(
    path: FilePath | IO[bytes],
    color_mode: str = "rgb",
    target_size: Sequence[int] | None = None,
    interpolation: str = "nearest",
    keep_aspect_ratio: bool = False,
) -> Image:
    """Load an image file as a Pillow image, upright according to its EXIF orientation.

    Args:
        path: A file's path, or an open binary file.
        color_mode: "grayscale", "rgb" or "rgba". The image is converted to it, with 8 bits per
            channel.
        target_size: The `(height, width)` to resize to; by default the size is kept.
        interpolation: "nearest", "bilinear", "bicubic", "hamming", "box" or "lanczos".
        keep_aspect_ratio: Whether to crop the centre before resizing, so as not to distort the
            image.

    Example:
        ```python
        image = cornu.utils.load_img("cat.jpg", target_size=(224, 224))
        model.predict(cornu.utils.img_to_array(image)[None])
        ```
    """
    from PIL.Image import Resampling

    method = Resampling[errors.one_of("interpolation", interpolation, _FILTERS).upper()]
    image = decode_image(path, color_mode)
    if target_size is None:
        return image
    size = errors.per_axis("target_size", tuple(target_size[:2]), 2)
    (top, height), (left, width) = aspect_ratio_window(
        image.size[::-1], size, keep_aspect_ratio, False
    )
    return image.resize((size[1], size[0]), method, (left, top, left + width, top + height))


def img_to_array(img: Image, data_format: str | None = None, dtype: DTypeLike = None) -> Array:
    """Convert a Pillow image to a NumPy array with three axes. The values are not rescaled.

    Args:
        img: The image. A greyscale one gets a channel axis of size 1.
        data_format: "channels_last" or "channels_first"; by default `config.image_data_format()`.
        dtype: The array's dtype; by default `config.floatx()`.

    Example:
        >>> from PIL import Image
        >>> cornu.utils.img_to_array(Image.new("RGB", (5, 2))).shape
        (2, 5, 3)
    """
    array = np.array(img, dtypes.to_numpy(dtypes.standardize_dtype(dtype)))
    if array.ndim not in (2, 3):
        raise ShapeError(f"Expected one image, but got shape {array.shape}.")
    array = np.atleast_3d(array)
    return array if chosen_format(data_format) == "channels_last" else array.transpose(2, 0, 1)


def array_to_img(
    x: TensorLike, data_format: str | None = None, scale: bool = True, dtype: DTypeLike = None
) -> Image:
    """Convert an array or tensor to a Pillow image.

    Args:
        x: One image with 1, 3 or 4 channels.
        data_format: "channels_last" or "channels_first"; by default `config.image_data_format()`.
        scale: Whether to stretch the values so that the smallest is 0 and the largest 255.
        dtype: The dtype that `x` is converted to first; by default `config.floatx()`.

    Example:
        >>> cornu.utils.array_to_img(np.zeros((2, 5, 3))).size  # Pillow gives the width first
        (5, 2)
    """
    from PIL import Image

    array = to_numpy(x).astype(dtypes.to_numpy(dtypes.standardize_dtype(dtype)))
    if array.ndim == 3 and chosen_format(data_format) == "channels_first":
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4):
        raise ShapeError(f"Expected one image of 1, 3 or 4 channels, but got shape {array.shape}.")
    array = array.astype(np.result_type(array, "float32"))
    if not np.isfinite(array).all():
        raise ValueError("The image has NaN or infinite values.")
    if scale:
        array = array - array.min()
        array = array / (array.max() or 1) * 255
    is_deep = array.shape[2] == 1 and array.max() > 255
    pixels = array.astype("int32") if is_deep else array.clip(0, 255).astype("uint8")
    return Image.fromarray(pixels[..., 0] if array.shape[2] == 1 else pixels)


def save_img(
    path: FilePath | IO[bytes],
    x: TensorLike,
    data_format: str | None = None,
    file_format: str | None = None,
    scale: bool = True,
    **kwargs: Any,
) -> None:
    """Save an array or tensor as an image file. An existing file is replaced atomically.

    Args:
        path: The file's path, or an open binary file.
        x: One image with 1, 3 or 4 channels. For JPEG, the alpha channel is dropped with a warning.
        data_format: "channels_last" or "channels_first"; by default `config.image_data_format()`.
        file_format: A format such as "png"; by default the one that the path's suffix names.
        scale: Whether to stretch the values so that the smallest is 0 and the largest 255.
        **kwargs: Options for Pillow's `Image.save`, such as `quality`.

    Example:
        >>> import io
        >>> file = io.BytesIO()
        >>> cornu.utils.save_img(file, np.zeros((2, 5, 3)), file_format="png")
        >>> cornu.utils.load_img(file).size
        (5, 2)
    """
    from PIL import Image

    image, is_path = array_to_img(x, data_format, scale), isinstance(path, (str, os.PathLike))
    ending = f".{file_format}" if file_format else Path(path).suffix if is_path else ""  # type: ignore[arg-type]
    if (kind := Image.registered_extensions().get(ending.lower(), file_format)) is None:
        raise ValueError(f"Cannot tell the image format of {path}. Give a `file_format`.")
    if kind == "JPEG" and image.mode == "RGBA":
        warnings.warn("JPEG has no alpha channel, so that is left out.", stacklevel=2)
        image = image.convert("RGB")
    with replacing(path) if is_path else contextlib.nullcontext(path) as file:  # type: ignore[arg-type]
        image.save(file, kind, **kwargs)


def smart_resize(
    x: TensorLike,
    size: Sequence[int],
    interpolation: str = "bilinear",
    data_format: str = "channels_last",
) -> Any:
    """Resize images without distortion, by first cropping their centre to the new aspect ratio.

    Args:
        x: One image or a batch. A NumPy array gives an array, and a tensor gives a tensor.
        size: The new `(height, width)`.
        interpolation: A method of `ops.image.resize`, such as "bilinear" or "nearest".
        data_format: "channels_last" or "channels_first".

    Example:
        >>> cornu.preprocessing.image.smart_resize(np.zeros((6, 10, 3)), (4, 4)).shape
        (4, 4, 3)
    """
    y = ops.image.resize(x, size, interpolation, crop_to_aspect_ratio=True, data_format=data_format)
    return ops.convert_to_numpy(y) if isinstance(x, np.ndarray) else y
