"""Draws on batches of images."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cornu import ops
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.settings import DATA_FORMATS, settings
from cornu.common.types import TensorLike
from cornu.engines.base import Array
from cornu.layers.preprocessing.boxes import convert_format

Color = Sequence[int]


def _channel_axis(data_format: str | None) -> int:
    chosen = errors.one_of("data_format", data_format or settings.data_format, DATA_FORMATS)
    return 1 if chosen == "channels_first" else -1


def as_pixels(
    images: TensorLike, data_format: str | None, value_range: Sequence[float] = (0, 255)
) -> Array:
    """Return a new batch of RGB bytes, channels last."""
    x, axis, (low, high) = ops.convert_to_numpy(images), _channel_axis(data_format), value_range
    if x.ndim != 4 or x.shape[axis] not in (1, 3, 4):
        raise ShapeError(
            f"Expected a batch of images with 1, 3 or 4 channels on axis {axis}, but got shape "
            f"{x.shape}. Add a batch axis, or set `data_format`."
        )
    x = (np.moveaxis(x, axis, -1).astype("float32") - low) * (255 / (high - low))
    x = np.rint(np.nan_to_num(x)).clip(0, 255).astype("uint8")
    return x.repeat(3, -1) if x.shape[-1] == 1 else np.ascontiguousarray(x[..., :3])


def draw_bounding_boxes(
    images: TensorLike,
    bounding_boxes: Mapping[str, Any],
    bounding_box_format: str,
    class_mapping: Mapping[int, str] | None = None,
    color: Color = (128, 128, 128),
    line_thickness: int = 2,
    text_thickness: int = 1,
    font_scale: float = 1.0,
    data_format: str | None = None,
) -> Array:
    """Draw bounding boxes, and optionally their class names, on a batch of images.

    Args:
        images: A batch of images from 0 to 255, with 1, 3 or 4 channels.
        bounding_boxes: A dict with "boxes" of shape `(batch, boxes, 4)`, "labels" of shape
            `(batch, boxes)`, and optionally "confidences". Boxes with a negative label are padding.
        bounding_box_format: How the four numbers describe a box, such as "xyxy" or "rel_xywh".
        class_mapping: The name to write for each label. By default no text is written.
        color: The boxes' colour, as RGB from 0 to 255.
        line_thickness: The width of the outlines in pixels.
        text_thickness: The weight of the text; above 1 it is bolder.
        font_scale: The size of the text, where 1 is 16 pixels.
        data_format: "channels_last" or "channels_first"; by default `config.image_data_format()`.

    Returns:
        A new uint8 array of RGB images.

    Example:
        >>> boxes = {"boxes": np.array([[[1, 1, 6, 6]]]), "labels": np.array([[0]])}
        >>> drawn = cornu.visualization.draw_bounding_boxes(np.zeros((1, 8, 8, 3)), boxes, "xyxy")
        >>> drawn[0, 3, :, 0].tolist()
        [0, 128, 128, 0, 0, 128, 128, 0]
    """
    from PIL import Image, ImageDraw, ImageFont

    if not isinstance(bounding_boxes, Mapping):
        raise TypeError(f"`bounding_boxes` must be a dict, not a {type(bounding_boxes).__name__}.")
    if missing := {"boxes", "labels"} - set(bounding_boxes):
        raise ValueError(f"`bounding_boxes` lacks {sorted(missing)}.")
    pixels, found = as_pixels(images, data_format), bounding_boxes
    if not len(found["boxes"]) == len(found["labels"]) == len(pixels):
        raise ShapeError(f"There are {len(pixels)} images, but boxes for {len(found['boxes'])}.")
    (height, width), ink = pixels.shape[1:3], tuple(map(int, color))
    font = ImageFont.load_default(16 * errors.positive("font_scale", font_scale))
    text_options: dict[str, Any] = {"font": font, "stroke_width": max(text_thickness - 1, 0) / 2}
    for at, image in enumerate(pixels):
        draw = ImageDraw.Draw(picture := Image.fromarray(image))
        boxes = ops.reshape(found["boxes"][at], (-1, 4))
        boxes = ops.convert_to_numpy(
            convert_format(boxes, bounding_box_format, "xyxy", height, width)
        )
        for i, label in enumerate(ops.convert_to_numpy(found["labels"][at]).astype(int).ravel()):
            if label < 0 or not np.isfinite(boxes[i]).all():
                continue
            corners = np.sort(np.rint(boxes[i]).reshape(2, 2), 0).clip(-1e6, 1e6).ravel().tolist()
            draw.rectangle(corners, outline=ink, width=line_thickness)
            if class_mapping is not None:
                text = str(class_mapping.get(label, label))
                if found.get("confidences") is not None:
                    text += f" {float(found['confidences'][at][i]):.2f}"
                *_, wide, tall = np.add(draw.textbbox((0, 0), text, **text_options), 3).tolist()
                left, top = max(min(corners[0], width - wide), 0), max(corners[1] - tall, 0)
                draw.rectangle((left, top, left + wide, top + tall), ink)
                is_light = np.dot(ink[:3], (0.3, 0.6, 0.1)) > 130
                draw.text((left + 2, top), text, "black" if is_light else "white", **text_options)
        image[...] = picture
    return np.moveaxis(pixels, -1, _channel_axis(data_format))


def _default_color(index: int) -> Color:
    # Steps of the golden ratio keep any number of hues apart.
    return [round(255 * x) for x in colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.75, 0.95)]


def as_masks(masks: TensorLike, shape: tuple[int, ...], data_format: str | None) -> Array:
    """Return classes of the `shape` (batch, height, width)."""
    classes, axis = ops.convert_to_numpy(masks), _channel_axis(data_format)
    if classes.dtype.kind not in "biu":
        raise TypeError(f"Masks hold classes as integers, not {classes.dtype}. Take the `argmax`.")
    for extra in (axis, -1):
        classes = (
            classes.squeeze(extra) if classes.ndim == 4 and classes.shape[extra] == 1 else classes
        )
    if classes.shape != shape:
        raise ShapeError(f"Masks for these images have shape {shape}, not {classes.shape}.")
    return classes.astype(int)


def draw_segmentation_masks(
    images: TensorLike,
    segmentation_masks: TensorLike,
    num_classes: int | None = None,
    color_mapping: Mapping[int, Color] | None = None,
    alpha: float = 0.8,
    blend: bool = True,
    ignore_index: int = -1,
    data_format: str | None = None,
) -> Array:
    """Overlay segmentation masks on a batch of images, with one colour per class.

    Args:
        images: A batch of images from 0 to 255, with 1, 3 or 4 channels.
        segmentation_masks: Integer classes of shape `(batch, height, width)`, optionally with a
            channel axis of size 1.
        num_classes: If given, a class beyond it raises a `ValueError`.
        color_mapping: An RGB colour for each class. Classes without one get a default colour.
        alpha: The opacity of the colours, from 0 to 1.
        blend: Whether to blend the colours with the image. With False they are opaque.
        ignore_index: The class that is not drawn.
        data_format: "channels_last" or "channels_first"; by default `config.image_data_format()`.

    Returns:
        A new uint8 array of RGB images.

    Example:
        >>> images, masks = np.zeros((1, 1, 2, 3)), np.array([[[0, -1]]])
        >>> red = {0: (255, 0, 0)}
        >>> cornu.visualization.draw_segmentation_masks(images, masks, color_mapping=red).tolist()
        [[[[204, 0, 0], [0, 0, 0]]]]
    """
    pixels, alpha = as_pixels(images, data_format), errors.fraction("alpha", alpha) if blend else 1
    masks = as_masks(segmentation_masks, pixels.shape[:3], data_format)
    drawn = masks != ignore_index
    classes, positions = np.unique(masks[drawn], return_inverse=True)
    if wrong := [
        int(c) for c in classes if c < 0 or (num_classes is not None and c >= num_classes)
    ]:
        raise ValueError(f"The masks hold {wrong}. Check `num_classes` and `ignore_index`.")
    colors = [(color_mapping or {}).get(c, _default_color(c)) for c in classes.tolist()]
    covered = np.reshape(colors, (-1, 3))[positions] * float(alpha) + pixels[drawn] * (1.0 - alpha)
    pixels[drawn] = np.rint(covered)
    return np.moveaxis(pixels, -1, _channel_axis(data_format))
