"""Losses that measure how alike two vectors, distributions or regions are."""

from __future__ import annotations

import math
from typing import Any

from cornu import ops
from cornu.common.settings import settings
from cornu.common.types import Axis, Tensor, TensorLike
from cornu.losses.base import LossFunctionWrapper, broadcastable, upcasts_half
from cornu.ops.log_probabilities import log_probability
from cornu.serialization.configurable import without_self


@upcasts_half
def cosine_similarity(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    """Compute the negative cosine similarity of each pair of vectors.

    The loss is `-sum(y_true * y_pred) / (norm(y_true) * norm(y_pred))`: -1 for vectors that point
    the same way, 0 for orthogonal ones, and 1 for opposite ones. A vector of zeros gives 0.

    Args:
        y_true: The targets, of shape `(batch, ..., features)`.
        y_pred: The predictions, of the same shape.
        axis: The axis along which the vectors lie.

    Returns:
        The loss of each sample: the shape of `y_pred` without `axis`.

    Example:
        >>> round(float(cornu.losses.cosine_similarity([[1.0, 0.0]], [[3.0, 4.0]])[0]), 3)
        -0.6
    """
    a, b = (ops.normalize(y, axis) for y in broadcastable(y_true, y_pred))
    return -ops.sum(a * b, axis)


@upcasts_half
def kl_divergence(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compute each sample's Kullback-Leibler divergence, `KL(y_true || y_pred)`.

    A sample's loss is `sum(y_true * log(y_true / y_pred))` over the last axis (Kullback and
    Leibler, 1951). Use it to match a distribution, such as a teacher model's. If the predictions
    come from a softmax or sigmoid, it is computed from the logits behind them, so a confident
    mistake keeps its gradient. Other probabilities are clipped to `config.epsilon()` from 0 and 1.

    Args:
        y_true: The target probabilities, with the classes on the last axis.
        y_pred: The predicted probabilities (not their logarithms), of the same shape.

    Returns:
        The loss of each sample: the inputs' shape without the last axis.

    Example:
        >>> round(float(cornu.losses.kl_divergence([[0.5, 0.5]], [[0.9, 0.1]])[0]), 3)
        0.511
    """
    y_true, y_pred = broadcastable(y_true, y_pred)
    epsilon = settings.epsilon
    p, log_probs = ops.clip(y_true, epsilon, 1.0), log_probability(y_pred, epsilon)
    # Zero targets were clipped to epsilon, and must not penalise predictions below that.
    log_probs = ops.where(p > epsilon, log_probs, ops.maximum(log_probs, math.log(epsilon)))
    return ops.sum(p * (ops.log(p) - log_probs), -1)


def _soft_counts(y_true: TensorLike, y_pred: TensorLike, axis: Axis) -> list[Tensor]:
    """Return the soft counts of true positives, false positives and false negatives."""
    y_true, y_pred = broadcastable(y_true, y_pred)
    y_true = ops.cast(y_true, ops.dtype(y_pred))
    parts = y_true * y_pred, (1 - y_true) * y_pred, y_true * (1 - y_pred)
    return [ops.sum(part, axis) for part in parts]


@upcasts_half
def dice(y_true: TensorLike, y_pred: TensorLike, axis: Axis = None) -> Tensor:
    """Compute the Dice loss of segmentation masks.

    The loss is `1 - 2 * sum(y_true * y_pred) / (sum(y_true) + sum(y_pred))` (Milletari et al.,
    2016, here without the squares). It measures overlap, so a small foreground is not drowned out
    by the background. If both masks are empty, it is 1.

    Args:
        y_true: The true masks, of 0 and 1.
        y_pred: The predicted probabilities, of the same shape.
        axis: The axes to sum over, such as `(1, 2, 3)` for a loss for each image. None pools the
            whole batch.

    Returns:
        The inputs' shape without `axis`; by default a scalar.

    Example:
        >>> round(float(cornu.losses.dice([[1.0, 1.0, 0.0]], [[1.0, 0.0, 0.0]])), 3)
        0.333
    """
    tp, fp, fn = _soft_counts(y_true, y_pred, axis)
    return 1 - 2 * tp / (2 * tp + fp + fn + settings.epsilon)


@upcasts_half
def tversky(
    y_true: TensorLike, y_pred: TensorLike, alpha: float = 0.5, beta: float = 0.5, axis: Axis = None
) -> Tensor:
    """Compute the Tversky loss of segmentation masks.

    With the soft counts of true positives, false positives and false negatives, the loss is
    `1 - TP / (TP + alpha * FP + beta * FN)` (Salehi et al., 2017). With both weights at 0.5 it is
    the Dice loss.

    Args:
        y_true: The true masks, of 0 and 1.
        y_pred: The predicted probabilities, of the same shape.
        alpha: The weight of false positives. Raise it for more precision.
        beta: The weight of false negatives. Raise it for more recall.
        axis: The axes to sum over, such as `(1, 2, 3)` for a loss for each image. None pools the
            whole batch.

    Returns:
        The inputs' shape without `axis`; by default a scalar.

    Example:
        >>> loss = cornu.losses.tversky([[1.0, 1.0]], [[1.0, 0.0]], alpha=0.3, beta=0.7)
        >>> round(float(loss), 3)
        0.412
    """
    tp, fp, fn = _soft_counts(y_true, y_pred, axis)
    return 1 - tp / (tp + alpha * fp + beta * fn + settings.epsilon)


class CosineSimilarity(LossFunctionWrapper):
    """The negative cosine similarity, for when only the direction of a vector matters.

    The loss is `-sum(y_true * y_pred) / (norm(y_true) * norm(y_pred))`: -1 for vectors that point
    the same way, 0 for orthogonal ones, and 1 for opposite ones. A vector of zeros gives 0.

    Args:
        axis: The axis along which the vectors lie.
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> round(float(cornu.losses.CosineSimilarity()([[1.0, 0.0]], [[3.0, 4.0]])), 3)
        -0.6
    """

    def __init__(
        self,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "cosine_similarity",
        dtype: Any = None,
    ) -> None:
        super().__init__(cosine_similarity, reduction, name, dtype, axis=axis)


class KLDivergence(LossFunctionWrapper):
    """The Kullback-Leibler divergence `KL(y_true || y_pred)`, between probabilities.

    A sample's loss is `sum(y_true * log(y_true / y_pred))` over the last axis (Kullback and
    Leibler, 1951). Use it to match a distribution, such as a teacher model's. If the predictions
    come from a softmax or sigmoid, it is computed from the logits behind them, so a confident
    mistake keeps its gradient. Other probabilities are clipped to `config.epsilon()` from 0 and 1.

    Args:
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> round(float(cornu.losses.KLDivergence()([[0.5, 0.5]], [[0.9, 0.1]])), 3)
        0.511
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "kl_divergence",
        dtype: Any = None,
    ) -> None:
        super().__init__(kl_divergence, reduction, name, dtype)


class Dice(LossFunctionWrapper):
    """The Dice loss for segmentation, between masks of 0 and 1 and predicted probabilities.

    The loss is `1 - 2 * sum(y_true * y_pred) / (sum(y_true) + sum(y_pred))` (Milletari et al.,
    2016, here without the squares). It measures overlap, so a small foreground is not drowned out
    by the background. If both masks are empty, it is 1.

    Args:
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.
        axis: The axes to sum over, such as `(1, 2, 3)` for a loss for each image. None pools the
            whole batch.

    Example:
        >>> round(float(cornu.losses.Dice()([[1.0, 1.0, 0.0]], [[1.0, 0.0, 0.0]])), 3)
        0.333
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "dice",
        axis: Axis = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dice, reduction, name, dtype, axis=axis)


class Tversky(LossFunctionWrapper):
    """The Tversky loss for segmentation, which trades false positives against false negatives.

    With the soft counts of true positives, false positives and false negatives, the loss is
    `1 - TP / (TP + alpha * FP + beta * FN)` (Salehi et al., 2017). With both weights at 0.5 it is
    the Dice loss. Targets are masks of 0 and 1, and predictions are probabilities.

    Args:
        alpha: The weight of false positives. Raise it for more precision.
        beta: The weight of false negatives. Raise it for more recall.
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.
        axis: The axes to sum over, such as `(1, 2, 3)` for a loss for each image. None pools the
            whole batch.

    Example:
        >>> loss = cornu.losses.Tversky(alpha=0.3, beta=0.7)
        >>> round(float(loss([[1.0, 1.0]], [[1.0, 0.0]])), 3)
        0.412
    """

    def __init__(
        self,
        alpha: float = 0.5,
        beta: float = 0.5,
        reduction: str | None = "sum_over_batch_size",
        name: str = "tversky",
        axis: Axis = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(tversky, **without_self(locals()))
