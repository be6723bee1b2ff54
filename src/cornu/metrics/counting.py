"""Lines predictions up with their targets and weights, and counts them at thresholds."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cornu import ops
from cornu.common.errors import ShapeError
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import shapes_differ, static_shape, to_tensor
from cornu.core.masks import get_mask
from cornu.engines.base import Tensors
from cornu.losses.base import combined_weights, convert_inputs, match_ranks, target_shape_error
from cornu.metrics.base import Metric
from cornu.metrics.summation import block_histograms, block_sums

_FEW = 8  # thresholds, up to which comparing with each is faster than sorting into buckets


def weighted_pairs(
    y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None, dtype: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Give targets, predictions and weights of one shape. Masked predictions weigh nothing."""
    mask = get_mask(y_pred)
    y_true, y_pred = match_ranks(*convert_inputs(y_true, y_pred, dtype, False))
    if shapes_differ(tuple(y_true.shape), tuple(y_pred.shape)):
        raise target_shape_error(
            y_true, y_pred, "Give one target for each prediction, one-hot for classes."
        )
    weights = combined_weights(y_pred, sample_weight, mask)
    ones = ops.ones_like(y_pred)
    return y_true, y_pred, ones if weights is None else ones * weights


def as_columns(metric: Metric, *tensors: Tensor) -> Tensors:
    """Give a row for each sample or step, and as many columns as the metric has had so far."""
    width = tensors[0].shape[-1] if len(tensors[0].shape) > 1 else 1
    if metric.variables and (known := metric.variables[0].shape[-1]) != width:
        raise ShapeError(
            f"Metric '{metric.name}' keeps {known} columns, but got predictions of shape "
            f"{static_shape(tensors[0])}. Use another instance for those."
        )
    return [ops.reshape(x, (-1, width or ops.shape(x)[-1])) for x in tensors]


def sums_at_thresholds(
    thresholds: Sequence[float], scores: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Sum the weights of the scores above each threshold, and of the others.

    Scores and weights are (rows, columns), and the sums (blocks, thresholds, columns).
    """
    dtype, count = ops.dtype(scores), len(thresholds)
    if count <= _FEW:
        limits = to_tensor(np.reshape(thresholds, (-1, 1)), dtype)
        above, weights = ops.greater(ops.expand_dims(scores, 1), limits), weights[:, None]
        return block_sums(ops.where(above, weights, 0)), block_sums(ops.where(above, 0, weights))
    order, columns = np.argsort(thresholds), scores.shape[1]
    # A score's bucket is the number of thresholds below it. NaN is above none.
    scores = ops.where(ops.isnan(scores), -math.inf, scores)
    buckets = ops.searchsorted(to_tensor(np.sort(thresholds), dtype), scores)
    cells = ops.reshape(buckets * columns + ops.arange(columns), (-1,))
    sums = block_histograms(cells, ops.reshape(weights, (-1,)), (count + 1) * columns)
    sums = ops.reshape(sums, (-1, count + 1, columns))
    places = np.argsort(order).astype("int32")
    above = ops.take(ops.cumsum(ops.flip(sums, 1), 1), count - 1 - places, 1)
    return above, ops.take(ops.cumsum(sums, 1), places, 1)
