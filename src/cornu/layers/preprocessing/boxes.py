"""Bounding boxes: their formats and transforms. The last axis holds four numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cornu import ops
from cornu.common import dtypes, errors
from cornu.common.errors import ShapeError
from cornu.common.types import DTypeLike, Tensor, TensorLike
from cornu.core.conversion import static_shape
from cornu.engines.base import Tensors
from cornu.layers.base.pipelines import also_in_pipelines

FORMATS = (
    *("xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw"),
    *("rel_xyxy", "rel_yxyx", "rel_xywh", "rel_center_xywh"),
)


def checked_format(name: str) -> str:
    """Give the name of a format in lower case."""
    return errors.one_of("bounding_box_format", str(name).lower(), FORMATS)


def _parts(boxes: TensorLike, dtype: DTypeLike = "float32") -> Tensors:
    x = ops.cast(boxes, dtype)
    if tuple(x.shape[-1:]) != (4,):
        raise ShapeError(f"Boxes need a last axis of size 4, but have shape {static_shape(x)}.")
    return [x[..., at] for at in range(4)]


def _scales(name: str, height: Any, width: Any, dtype: DTypeLike) -> tuple[Any, Any]:
    if not name.startswith("rel_"):
        return 1, 1
    if height is None or width is None:
        raise ValueError(f"The format {name!r} needs the image's height and width.")
    return ops.cast(width, dtype), ops.cast(height, dtype)


def to_corners(
    boxes: TensorLike,
    name: str,
    height: Any = None,
    width: Any = None,
    dtype: DTypeLike = "float32",
) -> Tensors:
    """Give the left, top, right and bottom of boxes, in pixels."""
    name, (a, b, c, d) = checked_format(name), _parts(boxes, dtype)
    if "yx" in name.replace("xyxy", ""):
        a, b, c, d = b, a, d, c
    if "center" in name:
        a, b = a - c / 2, b - d / 2
    if name.endswith(("wh", "hw")):
        c, d = a + c, b + d
    across, down = _scales(name, height, width, dtype)
    return [a * across, b * down, c * across, d * down]


def from_corners(corners: Tensors, name: str, height: Any = None, width: Any = None) -> Tensor:
    """Undo `to_corners`."""
    name = checked_format(name)
    across, down = _scales(name, height, width, ops.dtype(corners[0]))
    a, b, c, d = corners
    if name.startswith("rel_"):
        a, b, c, d = a / across, b / down, c / across, d / down
    if name.endswith(("wh", "hw")):
        c, d = c - a, d - b
    if "center" in name:
        a, b = a + c / 2, b + d / 2
    return ops.stack([b, a, d, c] if "yx" in name.replace("xyxy", "") else [a, b, c, d], -1)


def clip_corners(corners: Tensors, height: Any, width: Any) -> Tensors:
    """Cut off what lies outside an image."""
    limits = [ops.cast(size, ops.dtype(corners[0])) for size in (width, height)] * 2
    return [ops.minimum(ops.maximum(x, 0), end) for x, end in zip(corners, limits, strict=True)]


def mark_empty_boxes(corners: Tensors, labels: Tensor) -> Tensor:
    """Give boxes that have no area the label -1."""
    labels = ops.convert_to_tensor(labels)
    labels = ops.cast(labels, "int32") if ops.dtype(labels).startswith("u") else labels
    is_there = ops.logical_and(corners[2] > corners[0], corners[3] > corners[1])
    is_there = is_there[..., None] if len(labels.shape) > len(is_there.shape) else is_there
    return ops.where(is_there, labels, -1)


def enclosing_boxes(xs: Tensor, ys: Tensor) -> Tensors:
    """Give the corners of the boxes that just hold the points along the last axis."""
    return [ops.min(xs, -1), ops.min(ys, -1), ops.max(xs, -1), ops.max(ys, -1)]


def corner_points(corners: Tensors) -> tuple[Tensor, Tensor]:
    """Give the four corner points of each box, along a new last axis."""
    left, top, right, bottom = corners
    return ops.stack([left, right, right, left], -1), ops.stack([top, top, bottom, bottom], -1)


@also_in_pipelines
def convert_format(
    boxes: Any,
    source: str,
    target: str,
    height: Any = None,
    width: Any = None,
    dtype: DTypeLike = "float32",
) -> Any:
    """Convert bounding boxes from one format to another.

    A format spells out the four numbers of a box, in pixels, with x to the right and y downwards:

    - "xyxy" and "yxyx": the upper left corner, and then the opposite one.
    - "xywh": the upper left corner, and then the size.
    - "center_xywh" and "center_yxhw": the centre, and then the size.

    All but the last also have a relative form, such as "rel_xyxy", in fractions of the image's
    size.

    Args:
        boxes: Boxes of the shape `(..., 4)`, or a dict with those under "boxes".
        source: Their format.
        target: The format to return.
        height: The image's height in pixels. It is needed if just one format is relative.
        width: The image's width in pixels, likewise.
        dtype: The dtype of the result.

    Example:
        >>> convert = cornu.utils.bounding_boxes.convert_format
        >>> convert([[1, 2, 5, 8]], "xyxy", "center_xywh").tolist()
        [[3.0, 5.0, 4.0, 6.0]]
    """
    if isinstance(boxes, Mapping):
        return {
            **boxes,
            "boxes": convert_format(boxes["boxes"], source, target, height, width, dtype),
        }
    if all(checked_format(name).startswith("rel_") for name in (source, target)):
        height = width = 1
    wide = dtypes.promote([dtypes.standardize_dtype(dtype), "float32"])
    corners = to_corners(boxes, source, height, width, wide)
    return ops.cast(from_corners(corners, target, height, width), dtype)


@also_in_pipelines
def clip_to_image_size(
    bounding_boxes: Mapping[str, Any],
    height: Any = None,
    width: Any = None,
    bounding_box_format: str = "xyxy",
) -> dict[str, Any]:
    """Cut off the parts of boxes that lie outside the image.

    Args:
        bounding_boxes: A dict with "boxes", `(..., 4)`, and perhaps their "labels".
        height: The image's height in pixels. Relative formats do not need it.
        width: The image's width in pixels, likewise.
        bounding_box_format: The boxes' format, such as "xyxy" or "center_xywh". `convert_format`
            lists them.

    Returns:
        A new dict. Boxes that are left with no area have the label -1.

    Example:
        >>> found = {"boxes": [[2, 2, 12, 6], [11, 0, 15, 5]], "labels": [3, 4]}
        >>> clipped = cornu.utils.bounding_boxes.clip_to_image_size(found, 10, 10)
        >>> clipped["boxes"][0].tolist(), clipped["labels"].tolist()
        ([2.0, 2.0, 10.0, 6.0], [3, -1])
    """
    if checked_format(bounding_box_format).startswith("rel_"):
        height = width = 1
    elif height is None or width is None:
        raise ValueError("Clipping needs the image's `height` and `width`.")
    corners = to_corners(bounding_boxes["boxes"], bounding_box_format, height, width)
    corners = clip_corners(corners, height, width)
    result = {**bounding_boxes, "boxes": from_corners(corners, bounding_box_format, height, width)}
    return (
        result | {"labels": mark_empty_boxes(corners, result["labels"])}
        if "labels" in result
        else result
    )


def _shifted(corners: Tensors, down: TensorLike, across: TensorLike) -> Tensors:
    shifts = [ops.cast(shift, "float32") for shift in (across, down)] * 2
    return [x + shift for x, shift in zip(corners, shifts, strict=True)]


def _absolute(name: str) -> str:
    if checked_format(name).startswith("rel_"):
        raise ValueError(f"This needs boxes in pixels, not {name!r}. Use `convert_format` first.")
    return name


@also_in_pipelines
def crop(
    boxes: TensorLike,
    top: Any,
    left: Any,
    height: Any,
    width: Any,
    bounding_box_format: str = "xyxy",
) -> Tensor:
    """Move boxes into the coordinates of a crop of their image, and clip them to it.

    Args:
        boxes: Boxes of the shape `(..., 4)`.
        top: The crop's first row.
        left: The crop's first column.
        height: The crop's height.
        width: The crop's width.
        bounding_box_format: The boxes' format, such as "xyxy". It cannot be a relative one.

    Example:
        >>> crop = cornu.utils.bounding_boxes.crop
        >>> crop([[2, 2, 9, 9]], top=1, left=2, height=5, width=5).tolist()
        [[0.0, 1.0, 5.0, 5.0]]
    """
    corners = to_corners(boxes, _absolute(bounding_box_format))
    corners = _shifted(corners, ops.negative(top), ops.negative(left))
    return from_corners(clip_corners(corners, height, width), bounding_box_format)


@also_in_pipelines
def pad(
    boxes: TensorLike,
    top: Any,
    left: Any,
    height: Any = None,
    width: Any = None,
    bounding_box_format: str = "xyxy",
) -> Tensor:
    """Move boxes to match an image that has been padded.

    Args:
        boxes: Boxes of the shape `(..., 4)`.
        top: The number of rows added above the image.
        left: The number of columns added to its left.
        height: The height in pixels that a relative format refers to, for both the given boxes and
            the result.
        width: The width, likewise.
        bounding_box_format: The boxes' format, such as "xyxy" or "center_xywh". `convert_format`
            lists them.

    Example:
        >>> cornu.utils.bounding_boxes.pad([[2, 2, 4, 4]], top=1, left=10).tolist()
        [[12.0, 3.0, 14.0, 5.0]]
    """
    corners = _shifted(to_corners(boxes, bounding_box_format, height, width), top, left)
    return from_corners(corners, bounding_box_format, height, width)


@also_in_pipelines
def affine_transform(
    boxes: TensorLike,
    angle: TensorLike,
    translate_x: TensorLike,
    translate_y: TensorLike,
    scale: TensorLike,
    shear_x: TensorLike,
    shear_y: TensorLike,
    height: Any,
    width: Any,
    center_x: TensorLike | None = None,
    center_y: TensorLike | None = None,
    bounding_box_format: str = "xyxy",
) -> Tensor:
    """Translate, rotate, scale and shear boxes, and return the upright boxes around the results.

    Each of the transform's arguments is one number, or one for each image. The results are not
    clipped to the image.

    Args:
        boxes: Boxes of the shape `(batch, boxes, 4)`.
        angle: The anticlockwise rotation, in degrees.
        translate_x: The shift to the right, as a fraction of `width - 1`. It is applied first.
        translate_y: The shift downwards, as a fraction of `height - 1`.
        scale: The factor by which distances from the centre grow.
        shear_x: The horizontal shear, in degrees.
        shear_y: The vertical shear, in degrees.
        height: The image's height in pixels.
        width: The image's width in pixels.
        center_x: The point that stays fixed under rotation, scaling and shear, as a fraction of the
            width; by default 0.5.
        center_y: The same as a fraction of the height.
        bounding_box_format: The boxes' format, such as "xyxy" or "center_xywh". `convert_format`
            lists them.

    Example:
        >>> transform = cornu.utils.bounding_boxes.affine_transform
        >>> transform([[[4, 4, 6, 6]]], 0, 0, 0, 2, 0, 0, height=11, width=11).tolist()
        [[[3.0, 3.0, 7.0, 7.0]]]
    """
    xs, ys = corner_points(to_corners(boxes, bounding_box_format, height, width))

    def each(value: Any) -> Tensor:
        x = ops.cast(0.5 if value is None else value, "float32")
        return ops.reshape(x, (-1, *[1] * (len(xs.shape) - 1)))

    across, down = each(width) - 1, each(height) - 1
    middle = each(center_x) * across, each(center_y) * down
    x, y = xs - middle[0] + each(translate_x) * across, ys - middle[1] + each(translate_y) * down
    cos, sin = (f(ops.deg2rad(each(angle))) * each(scale) for f in (ops.cos, ops.sin))
    x, y = cos * x + sin * y, cos * y - sin * x
    y = y + ops.tan(ops.deg2rad(each(shear_y))) * x
    xs, ys = x + ops.tan(ops.deg2rad(each(shear_x))) * y + middle[0], y + middle[1]
    return from_corners(enclosing_boxes(xs, ys), bounding_box_format, height, width)
