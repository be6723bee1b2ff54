"""Focal losses: cross-entropies in which easy samples count less."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cornu import ops
from cornu.common.errors import ShapeError
from cornu.common.settings import settings
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.core.masks import set_mask
from cornu.losses.base import (
    LossFunctionWrapper,
    as_labels,
    match_ranks,
    takes_labels,
    target_shape_error,
    upcasts_half,
)
from cornu.losses.crossentropy import smooth_labels
from cornu.ops.log_probabilities import binary_log_probabilities, log_probabilities, log_sigmoids
from cornu.serialization.configurable import without_self


def _focal_factor(p_wrong: Tensor, gamma: float) -> Tensor:
    # For a `gamma` below 1 the gradient is infinite at zero.
    return ops.power(ops.maximum(p_wrong, settings.epsilon), gamma)


@upcasts_half
def binary_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Compute each sample's focal loss for binary or multi-label classification.

    For the probability `p` given to the true answer, the cross-entropy is multiplied by
    `(1 - p) ** gamma` (Lin et al., 2017). Easy samples then count less, which helps when one class
    is rare. If the predictions come from a softmax or sigmoid, it is computed from the logits
    behind them, so a confident mistake keeps its gradient. Other probabilities are clipped to
    `config.epsilon()` from 0 and 1.

    Args:
        y_true: The targets, from 0 to 1.
        y_pred: The predicted probabilities or logits, of the same shape.
        apply_class_balancing: Whether to weight positive targets by `alpha`, and negative ones by
            `1 - alpha`.
        alpha: The weight of the positive class. It is used only with `apply_class_balancing`.
        gamma: How strongly easy samples are discounted. At 0 they are not.
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        label_smoothing: How far to move the targets towards 0.5, from 0 (not at all) to 1.
        axis: The axis that each sample's loss is averaged over.

    Returns:
        The loss of each sample: the shape of `y_pred` without `axis`.

    Example:
        >>> loss = cornu.losses.binary_focal_crossentropy([[1.0], [1.0]], [[0.9], [0.1]])
        >>> [round(float(value), 3) for value in loss]
        [0.001, 1.865]
    """
    y_true, y_pred = match_ranks(y_true, y_pred)
    targets = smooth_labels(ops.cast(y_true, ops.dtype(y_pred)), label_smoothing, 2)
    if shapes_differ(tuple(y_true.shape), tuple(y_pred.shape)):
        raise target_shape_error(y_true, y_pred, "Give one target for each prediction.")
    log_p, log_not_p = log_sigmoids(y_pred) if from_logits else binary_log_probabilities(y_pred)
    p_wrong = targets * ops.exp(log_not_p) + (1 - targets) * ops.exp(log_p)
    values = ((targets - 1) * log_not_p - targets * log_p) * _focal_factor(p_wrong, gamma)
    if apply_class_balancing:
        values = values * (targets * alpha + (1 - targets) * (1 - alpha))
    return ops.mean(values, axis)


@upcasts_half
def categorical_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    alpha: float | Sequence[float] = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Compute each sample's focal loss for classification with one-hot targets.

    For the probability `p` of the true class, the loss is `-alpha * (1 - p) ** gamma * log(p)` (Lin
    et al., 2017). Easy samples then count less, which helps when classes are imbalanced. If the
    predictions come from a softmax or sigmoid, it is computed from the logits behind them, so a
    confident mistake keeps its gradient. Other probabilities are clipped to `config.epsilon()` from
    0 and 1.

    Args:
        y_true: One-hot targets, or any distribution over the classes.
        y_pred: The predicted probabilities or logits, of the same shape.
        alpha: One weight for all classes, or a list with a weight for each.
        gamma: How strongly easy samples are discounted. At 0 they are not.
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        label_smoothing: The fraction of the uniform distribution, from 0 to 1, to mix into the
            targets. It discourages overconfidence.
        axis: The axis of the classes.

    Returns:
        The loss of each sample: the shape of `y_pred` without `axis`.

    Example:
        >>> loss = cornu.losses.categorical_focal_crossentropy([[0.0, 1.0]], [[0.5, 0.5]])
        >>> round(float(loss[0]), 3)
        0.043
    """
    y_true, y_pred = to_tensor(y_true), to_tensor(y_pred)
    if shapes_differ(tuple(y_true.shape), tuple(y_pred.shape)):
        raise target_shape_error(
            y_true, y_pred, "For integer labels, use the sparse form of the loss."
        )
    log_probs = ops.log_softmax(y_pred, axis) if from_logits else log_probabilities(y_pred, axis)
    y_true, log_probs = ops.moveaxis(y_true, axis, -1), ops.moveaxis(log_probs, axis, -1)
    weights = to_tensor(alpha, ops.dtype(log_probs))
    if len(weights.shape) and shapes_differ(tuple(weights.shape), tuple(log_probs.shape)[-1:]):
        raise ShapeError(
            f"`alpha` has shape {tuple(weights.shape)}, but there are "
            f"{log_probs.shape[-1]} classes."
        )
    targets = smooth_labels(y_true, label_smoothing, ops.shape(log_probs)[-1])
    return -ops.sum(
        ops.multiply(targets, log_probs) * weights * _focal_factor(-ops.expm1(log_probs), gamma), -1
    )


@takes_labels
@upcasts_half
def sparse_categorical_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    alpha: float | Sequence[float] = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
) -> Tensor:
    """Compute each sample's focal loss for classification with integer labels.

    For the probability `p` of the true class, the loss is `-alpha * (1 - p) ** gamma * log(p)` (Lin
    et al., 2017). Easy samples then count less, which helps when classes are imbalanced. If the
    predictions come from a softmax or sigmoid, it is computed from the logits behind them, so a
    confident mistake keeps its gradient. Other probabilities are clipped to `config.epsilon()` from
    0 and 1.

    Args:
        y_true: Integer labels, in the shape of `y_pred` without the axis of classes (or with size 1
            there).
        y_pred: The predicted probabilities or logits of each class.
        alpha: One weight for all classes, or a list with a weight for each.
        gamma: How strongly easy samples are discounted. At 0 they are not.
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        ignore_class: A label to leave out, such as that of padding. Its losses are zero, and
            masked. Any other label outside the classes gives NaN.
        axis: The axis of the classes.

    Returns:
        The loss of each sample: the shape of `y_pred` without `axis`.

    Example:
        >>> loss = cornu.losses.sparse_categorical_focal_crossentropy([1], [[0.5, 0.5]])
        >>> round(float(loss[0]), 3)
        0.043
    """
    y_pred = to_tensor(y_pred)
    labels, classes = ops.cast(as_labels(y_true, y_pred, axis), "int32"), ops.shape(y_pred)[axis]
    targets = ops.one_hot(labels, classes, axis, ops.dtype(y_pred))
    values = categorical_focal_crossentropy(targets, y_pred, alpha, gamma, from_logits, axis=axis)
    values = ops.where(ops.logical_and(labels >= 0, labels < classes), values, math.nan)
    if ignore_class is not None:
        mask = ops.not_equal(labels, ignore_class)
        values = ops.where(mask, values, 0)
        set_mask(values, mask)
    return values


class BinaryFocalCrossentropy(LossFunctionWrapper):
    """The focal loss for binary and multi-label classification.

    For the probability `p` given to the true answer, the cross-entropy is multiplied by
    `(1 - p) ** gamma` (Lin et al., 2017). Easy samples then count less, which helps when one class
    is rare. If the predictions come from a softmax or sigmoid, it is computed from the logits
    behind them, so a confident mistake keeps its gradient. Other probabilities are clipped to
    `config.epsilon()` from 0 and 1.

    Args:
        apply_class_balancing: Whether to weight positive targets by `alpha`, and negative ones by
            `1 - alpha`.
        alpha: The weight of the positive class. It is used only with `apply_class_balancing`.
        gamma: How strongly easy samples are discounted. At 0 they are not.
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        label_smoothing: How far to move the targets towards 0.5, from 0 (not at all) to 1.
        axis: The axis that each sample's loss is averaged over.
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> loss = cornu.losses.BinaryFocalCrossentropy(gamma=2.0)
        >>> round(float(loss([[1.0]], [[0.5]])), 3)  # a quarter of the cross-entropy
        0.173
    """

    def __init__(
        self,
        apply_class_balancing: bool = False,
        alpha: float = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "binary_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(binary_focal_crossentropy, **without_self(locals()))


class CategoricalFocalCrossentropy(LossFunctionWrapper):
    """The focal loss for classification with one-hot targets.

    For the probability `p` of the true class, the loss is `-alpha * (1 - p) ** gamma * log(p)` (Lin
    et al., 2017). Easy samples then count less, which helps when classes are imbalanced. If the
    predictions come from a softmax or sigmoid, it is computed from the logits behind them, so a
    confident mistake keeps its gradient. Other probabilities are clipped to `config.epsilon()` from
    0 and 1.

    Args:
        alpha: One weight for all classes, or a list with a weight for each.
        gamma: How strongly easy samples are discounted. At 0 they are not.
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        label_smoothing: The fraction of the uniform distribution, from 0 to 1, to mix into the
            targets. It discourages overconfidence.
        axis: The axis of the classes.
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> loss = cornu.losses.CategoricalFocalCrossentropy(alpha=[0.25, 1.0])
        >>> round(float(loss([[0.0, 1.0]], [[0.5, 0.5]])), 3)
        0.173
    """

    def __init__(
        self,
        alpha: float | Sequence[float] = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "categorical_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(categorical_focal_crossentropy, **without_self(locals()))


class SparseCategoricalFocalCrossentropy(LossFunctionWrapper):
    """The focal loss for classification with integer labels.

    For the probability `p` of the true class, the loss is `-alpha * (1 - p) ** gamma * log(p)` (Lin
    et al., 2017). Easy samples then count less, which helps when classes are imbalanced. If the
    predictions come from a softmax or sigmoid, it is computed from the logits behind them, so a
    confident mistake keeps its gradient. Other probabilities are clipped to `config.epsilon()` from
    0 and 1.

    Args:
        alpha: One weight for all classes, or a list with a weight for each.
        gamma: How strongly easy samples are discounted. At 0 they are not.
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        ignore_class: A label to leave out, such as that of padding. Any other label outside the
            classes gives NaN, and `fit` refuses it.
        axis: The axis of the classes.
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> loss = cornu.losses.SparseCategoricalFocalCrossentropy(alpha=[0.25, 1.0])
        >>> round(float(loss([1], [[0.5, 0.5]])), 3)
        0.173
    """

    def __init__(
        self,
        alpha: float | Sequence[float] = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "sparse_categorical_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(sparse_categorical_focal_crossentropy, **without_self(locals()))
