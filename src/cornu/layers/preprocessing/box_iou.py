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
from cornu.layers.preprocessing.boxes import boxes_of, corners_of


def _in_pixels(boxes: TensorLike, name: str, image_shape: Sequence[Any] | None) -> Tensors:
    return corners_of(boxes, name, *(() if image_shape is None else image_shape[:2]))


def _overlap(a: Tensors, b: Tensors) -> Tensor:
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
    """Give the intersection over union of all pairs: (..., M, 4) and (..., N, 4) give (..., M, N).

    With `use_masking`, a box of only negative numbers is padding, whose pairs get `mask_val`.
    Relative formats need `image_shape`, which starts with the height and width.
    """
    a, b = (_in_pixels(x, bounding_box_format, image_shape) for x in (boxes1, boxes2))
    if not {len(a[0].shape), len(b[0].shape)} <= {1, 2}:
        raise ShapeError("Boxes need the shape (boxes, 4) or (batch, boxes, 4).")
    shares = _overlap([x[..., :, None] for x in a], [x[..., None, :] for x in b])
    if not use_masking:
        return shares
    first, second = (ops.max(x, -1) < 0 for x in (boxes1, boxes2))
    return ops.where(ops.logical_or(first[..., :, None], second[..., None, :]), mask_val, shares)


@also_in_pipelines
def compute_ciou(
    boxes1: TensorLike,
    boxes2: TensorLike,
    bounding_box_format: str,
    image_shape: Sequence[Any] | None = None,
) -> Tensor:
    """Give the complete IoU of corresponding boxes, which also counts distance and proportions."""
    a, b = (_in_pixels(x, bounding_box_format, image_shape) for x in (boxes1, boxes2))
    tiny, shares = settings.epsilon, _overlap(a, b)
    gap = sum(ops.square(a[at] + a[at + 2] - b[at] - b[at + 2]) / 4 for at in (0, 1))
    span = sum(
        ops.square(ops.maximum(a[at + 2], b[at + 2]) - ops.minimum(a[at], b[at])) for at in (0, 1)
    )
    slopes = [ops.arctan((x[2] - x[0]) / (x[3] - x[1] + tiny)) for x in (a, b)]
    unlike = 4 / math.pi**2 * ops.square(slopes[0] - slopes[1])
    return shares - gap / (span + tiny) - unlike * unlike / (unlike - shares + 1 + tiny)


def _centred(boxes: TensorLike, name: str, target: str, shape: Any) -> tuple[Tensor, Tensor]:
    errors.one_of("encoding_format", target, ("center_xywh", "center_yxhw"))
    centred = boxes_of(_in_pixels(boxes, name, shape), target)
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
    """Give the centres' offsets in anchor sizes, and the sizes' log ratios, over `variance`."""
    start, unit = _centred(anchors, anchor_format, encoding_format, image_shape)
    centre, size = _centred(boxes, box_format, encoding_format, image_shape)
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
    """Undo `encode_box_to_deltas`. Anchors and deltas may be dicts with the same keys."""
    if isinstance(anchors, Mapping):
        rest = anchor_format, box_format, encoded_format, variance, image_shape
        return {
            key: decode_deltas_to_boxes(x, boxes_delta[key], *rest) for key, x in anchors.items()
        }
    start, unit = _centred(anchors, anchor_format, encoded_format, image_shape)
    deltas = ops.cast(boxes_delta, "float32") * _variances(variance)
    centred = ops.concatenate([start + deltas[..., :2] * unit, ops.exp(deltas[..., 2:]) * unit], -1)
    sizes = () if image_shape is None else image_shape[:2]
    return boxes_of(corners_of(centred, encoded_format), box_format, *sizes)
