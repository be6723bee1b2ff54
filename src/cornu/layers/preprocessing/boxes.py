"""Bounding boxes: their formats and movements. The last axis holds four numbers."""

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


def corners_of(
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


def boxes_of(corners: Tensors, name: str, height: Any = None, width: Any = None) -> Tensor:
    """Undo `corners_of`."""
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


def clipped(corners: Tensors, height: Any, width: Any) -> Tensors:
    """Cut off what lies outside an image."""
    limits = [ops.cast(size, ops.dtype(corners[0])) for size in (width, height)] * 2
    return [ops.minimum(ops.maximum(x, 0), end) for x, end in zip(corners, limits, strict=True)]


def labels_of(corners: Tensors, labels: Tensor) -> Tensor:
    """Give boxes that have no area the label -1."""
    labels = ops.convert_to_tensor(labels)
    labels = ops.cast(labels, "int32") if ops.dtype(labels).startswith("u") else labels
    is_there = ops.logical_and(corners[2] > corners[0], corners[3] > corners[1])
    is_there = is_there[..., None] if len(labels.shape) > len(is_there.shape) else is_there
    return ops.where(is_there, labels, -1)


def around(xs: Tensor, ys: Tensor) -> Tensors:
    """Give the corners of the boxes that just hold the points along the last axis."""
    return [ops.min(xs, -1), ops.min(ys, -1), ops.max(xs, -1), ops.max(ys, -1)]


def outline(corners: Tensors) -> tuple[Tensor, Tensor]:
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
    """Write boxes, or a dict with "boxes", in another format.

    A format names its four numbers: "xyxy", "yxyx", "xywh", "center_xywh" or "center_yxhw". All but
    the last have a form with "rel_", in shares of the image's `height` and `width`.

    >>> ops.convert_to_numpy(convert_format([[1, 2, 5, 8]], "xyxy", "center_xywh"))
    array([[3., 5., 4., 6.]], dtype=float32)
    """
    if isinstance(boxes, Mapping):
        return {
            **boxes,
            "boxes": convert_format(boxes["boxes"], source, target, height, width, dtype),
        }
    if all(checked_format(name).startswith("rel_") for name in (source, target)):
        height = width = 1
    wide = dtypes.promote([dtypes.standardize_dtype(dtype), "float32"])
    corners = corners_of(boxes, source, height, width, wide)
    return ops.cast(boxes_of(corners, target, height, width), dtype)


@also_in_pipelines
def clip_to_image_size(
    bounding_boxes: Mapping[str, Any],
    height: Any = None,
    width: Any = None,
    bounding_box_format: str = "xyxy",
) -> dict[str, Any]:
    """Cut a dict's "boxes" to the image. Those that are left with no area get -1 in "labels"."""
    if checked_format(bounding_box_format).startswith("rel_"):
        height = width = 1
    elif height is None or width is None:
        raise ValueError("Clipping needs the image's `height` and `width`.")
    corners = corners_of(bounding_boxes["boxes"], bounding_box_format, height, width)
    corners = clipped(corners, height, width)
    result = {**bounding_boxes, "boxes": boxes_of(corners, bounding_box_format, height, width)}
    return (
        result | {"labels": labels_of(corners, result["labels"])} if "labels" in result else result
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
    """Give the boxes for a window of their image, cut to it."""
    corners = corners_of(boxes, _absolute(bounding_box_format))
    corners = _shifted(corners, ops.negative(top), ops.negative(left))
    return boxes_of(clipped(corners, height, width), bounding_box_format)


@also_in_pipelines
def pad(
    boxes: TensorLike,
    top: Any,
    left: Any,
    height: Any = None,
    width: Any = None,
    bounding_box_format: str = "xyxy",
) -> Tensor:
    """Give the boxes for their image with margins added. A relative format needs the sizes."""
    corners = _shifted(corners_of(boxes, bounding_box_format, height, width), top, left)
    return boxes_of(corners, bounding_box_format, height, width)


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
    """Shift, turn, scale and shear boxes, and give the upright boxes around the results.

    Angles are in degrees; shifts and the centre, by default 0.5, in shares of the image's size.
    Each is one number, or one for each image.
    """
    xs, ys = outline(corners_of(boxes, bounding_box_format, height, width))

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
    return boxes_of(around(xs, ys), bounding_box_format, height, width)
