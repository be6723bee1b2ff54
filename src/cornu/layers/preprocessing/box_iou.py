"""Compares bounding boxes: their overlaps, and their offsets from anchors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from cornu import ops
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.settings import settings
from cornu.common.types import Tensor, TensorLike
from cornu.engines.base import Tensors
from cornu.layers.base.pipelines import also_in_pipelines
from cornu.layers.preprocessing.boxes import from_corners, to_corners


def _in_pixels(boxes: TensorLike, name: str, image_shape: Sequence[Any] | None) -> Tensors:
    return to_corners(boxes, name, *(() if image_shape is None else image_shape[:2]))


def _iou(a: Tensors, b: Tensors) -> Tensor:
    across, down = (
        ops.maximum(ops.minimum(a[at + 2], b[at + 2]) - ops.maximum(a[at], b[at]), 0)
        for at in (0, 1)
    )
    areas = [(x[2] - x[0]) * (x[3] - x[1]) for x in (a, b)]
    return across * down / (areas[0] + areas[1] - across * down + settings.epsilon)


@also_in_pipelines
def compute_iou(
    boxes1: TensorLike,
    boxes2: TensorLike,
    bounding_box_format: str,
    use_masking: bool = False,
    mask_val: float = -1,
    image_shape: Sequence[Any] | None = None,
) -> Tensor:
    """Compute the intersection over union (IoU) of every pair of boxes from two sets.

    That is the area that two boxes share, divided by the area that they cover together: 0 if they
    are apart, and 1 if they are equal.

    Args:
        boxes1: Boxes of the shape `(M, 4)` or `(batch, M, 4)`.
        boxes2: Boxes of the shape `(N, 4)` or `(batch, N, 4)`.
        bounding_box_format: The boxes' format, such as "xyxy" or "center_xywh". `convert_format`
            lists them.
        use_masking: Whether a box of only negative numbers is padding.
        mask_val: The result for pairs with such a box.
        image_shape: The image's shape, starting with its height and width. Relative formats need
            it.

    Returns:
        A tensor `(M, N)`, or `(batch, M, N)` if either set has a batch axis.

    Example:
        >>> a, b = [[0, 0, 4, 4]], [[0, 0, 4, 2], [5, 5, 6, 6]]
        >>> cornu.utils.bounding_boxes.compute_iou(a, b, "xyxy").tolist()
        [[0.5, 0.0]]
    """
    a, b = (_in_pixels(x, bounding_box_format, image_shape) for x in (boxes1, boxes2))
    if not {len(a[0].shape), len(b[0].shape)} <= {1, 2}:
        raise ShapeError("Boxes need the shape (boxes, 4) or (batch, boxes, 4).")
    iou = _iou([x[..., :, None] for x in a], [x[..., None, :] for x in b])
    if not use_masking:
        return iou
    first, second = (ops.max(x, -1) < 0 for x in (boxes1, boxes2))
    return ops.where(ops.logical_or(first[..., :, None], second[..., None, :]), mask_val, iou)


@also_in_pipelines
def compute_ciou(
    boxes1: TensorLike,
    boxes2: TensorLike,
    bounding_box_format: str,
    image_shape: Sequence[Any] | None = None,
) -> Tensor:
    """Compute the complete IoU of corresponding boxes (Zheng et al., 2020).

    It is the intersection over union, less penalties for the distance between the centres and for
    different aspect ratios. Unlike the plain IoU, it has a gradient for boxes that do not overlap.

    Args:
        boxes1: Boxes of the shape `(..., 4)`.
        boxes2: Boxes whose shape broadcasts with that.
        bounding_box_format: The boxes' format, such as "xyxy" or "center_xywh". `convert_format`
            lists them.
        image_shape: The image's shape, starting with its height and width. Relative formats need
            it.

    Returns:
        One value for each pair, which is 1 for equal boxes.

    Example:
        >>> cornu.utils.bounding_boxes.compute_ciou([[0, 0, 4, 4]], [[1, 1, 3, 3]], "xyxy").tolist()
        [0.25]
    """
    a, b = (_in_pixels(x, bounding_box_format, image_shape) for x in (boxes1, boxes2))
    epsilon, iou = settings.epsilon, _iou(a, b)
    gap = sum(ops.square(a[at] + a[at + 2] - b[at] - b[at + 2]) / 4 for at in (0, 1))
    span = sum(
        ops.square(ops.maximum(a[at + 2], b[at + 2]) - ops.minimum(a[at], b[at])) for at in (0, 1)
    )
    angles = [ops.arctan((x[2] - x[0]) / (x[3] - x[1] + epsilon)) for x in (a, b)]
    aspect = 4 / math.pi**2 * ops.square(angles[0] - angles[1])
    return iou - gap / (span + epsilon) - aspect * aspect / (aspect - iou + 1 + epsilon)


def _centre_and_size(
    boxes: TensorLike, name: str, target: str, shape: Any
) -> tuple[Tensor, Tensor]:
    errors.one_of("encoding_format", target, ("center_xywh", "center_yxhw"))
    centred = from_corners(_in_pixels(boxes, name, shape), target)
    return centred[..., :2], centred[..., 2:]


def _variances(variance: TensorLike | None) -> Tensor:
    factors = ops.cast([1, 1, 1, 1] if variance is None else variance, "float32")
    if tuple(factors.shape) != (4,):
        raise ValueError(f"`variance` must be four numbers, but is {variance!r}.")
    return factors


@also_in_pipelines
def encode_box_to_deltas(
    anchors: TensorLike,
    boxes: TensorLike,
    anchor_format: str,
    box_format: str,
    encoding_format: str = "center_yxhw",
    variance: TensorLike | None = None,
    image_shape: Sequence[Any] | None = None,
) -> Tensor:
    """Express boxes as offsets from anchors, the regression targets of a detector.

    The deltas are `(centre - anchor_centre) / anchor_size` and `log(size / anchor_size)`, divided
    by `variance`.

    Args:
        anchors: The anchor boxes, `(..., 4)`.
        boxes: Boxes of the shape `(..., 4)`.
        anchor_format: The anchors' format, such as "xyxy".
        box_format: The boxes' format.
        encoding_format: The order of the deltas: "center_yxhw" or "center_xywh".
        variance: Four numbers that the deltas are divided by, such as `[0.1, 0.1, 0.2, 0.2]`.
        image_shape: The image's shape, starting with its height and width. Relative formats need
            it.

    Example:
        >>> encode = cornu.utils.bounding_boxes.encode_box_to_deltas
        >>> encode([[0, 0, 4, 4]], [[2, 0, 6, 4]], "xyxy", "xyxy").tolist()
        [[0.0, 0.5, 0.0, 0.0]]
    """
    start, unit = _centre_and_size(anchors, anchor_format, encoding_format, image_shape)
    centre, size = _centre_and_size(boxes, box_format, encoding_format, image_shape)
    unit, size = (ops.maximum(x, settings.epsilon) for x in (unit, size))
    return ops.concatenate([(centre - start) / unit, ops.log(size / unit)], -1) / _variances(
        variance
    )


@also_in_pipelines
def decode_deltas_to_boxes(
    anchors: Any,
    boxes_delta: Any,
    anchor_format: str,
    box_format: str,
    encoded_format: str = "center_yxhw",
    variance: TensorLike | None = None,
    image_shape: Sequence[Any] | None = None,
) -> Any:
    """Turn a detector's offsets from anchors into boxes. It undoes `encode_box_to_deltas`.

    Args:
        anchors: The anchor boxes, `(..., 4)`, or a dict of them, as for the levels of a feature
            pyramid.
        boxes_delta: The deltas, or a dict of them with the same keys.
        anchor_format: The anchors' format, such as "xyxy".
        box_format: The format of the boxes that are returned.
        encoded_format: The order of the deltas: "center_yxhw" or "center_xywh".
        variance: The four numbers that the deltas were divided by.
        image_shape: The image's shape, starting with its height and width. Relative formats need
            it.

    Example:
        >>> decode = cornu.utils.bounding_boxes.decode_deltas_to_boxes
        >>> decode([[0, 0, 4, 4]], [[0, 0.5, 0, 0]], "xyxy", "xyxy").tolist()
        [[2.0, 0.0, 6.0, 4.0]]
    """
    if isinstance(anchors, Mapping):
        rest = anchor_format, box_format, encoded_format, variance, image_shape
        return {
            key: decode_deltas_to_boxes(x, boxes_delta[key], *rest) for key, x in anchors.items()
        }
    start, unit = _centre_and_size(anchors, anchor_format, encoded_format, image_shape)
    deltas = ops.cast(boxes_delta, "float32") * _variances(variance)
    centred = ops.concatenate([start + deltas[..., :2] * unit, ops.exp(deltas[..., 2:]) * unit], -1)
    sizes = () if image_shape is None else image_shape[:2]
    return from_corners(to_corners(centred, encoded_format), box_format, *sizes)
