"""How often predictions are right. The functions give 1 or 0 for each sample."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.common import errors
from cornu.common.types import Config, Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.losses.base import (
    as_labels,
    at_least_float32,
    broadcastable,
    takes_labels,
    target_shape_error,
)
from cornu.metrics.reductions import MeanMetricWrapper


def _matches(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    return ops.cast(ops.equal(*broadcastable(y_true, y_pred)), None)


def binary_accuracy(y_true: TensorLike, y_pred: TensorLike, threshold: float = 0.5) -> Tensor:
    """Tell for each binary prediction whether it is on the right side of a threshold.

    Args:
        y_true: Targets of 0 or 1.
        y_pred: Predicted probabilities of the same shape.
        threshold: A prediction above this counts as 1. Use 0 for logits.

    Returns:
        1.0 for each prediction that is right, and 0.0 for the others, in the inputs' shape.

    Example:
        >>> [float(hit) for hit in cornu.metrics.binary_accuracy([1, 0], [0.9, 0.6])]
        [1.0, 0.0]
    """
    y_pred = ops.cast(y_pred, at_least_float32(ops.dtype(y_pred)))  # or the threshold is rounded
    return _matches(y_true, ops.greater(y_pred, threshold))


def _one_hot_to_labels(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    y_true, y_pred = to_tensor(y_true), to_tensor(y_pred)
    if shapes_differ(tuple(y_true.shape), tuple(y_pred.shape)):
        raise target_shape_error(
            y_true, y_pred, 'For integer labels, use the metric with "sparse" in its name.'
        )
    return ops.argmax(y_true, -1)


def categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Tell for each sample whether its highest score is for its one-hot target.

    Args:
        y_true: One-hot targets, with the classes on the last axis.
        y_pred: Probabilities or logits of the same shape.

    Returns:
        1.0 for each sample that is right, and 0.0 for the others.

    Example:
        >>> scores = [[0.1, 0.6, 0.3], [0.5, 0.4, 0.1]]
        >>> hits = cornu.metrics.categorical_accuracy([[0, 1, 0], [0, 0, 1]], scores)
        >>> [float(hit) for hit in hits]
        [1.0, 0.0]
    """
    return _matches(_one_hot_to_labels(y_true, y_pred), ops.argmax(y_pred, -1))


@takes_labels
def sparse_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Tell for each sample whether its highest score is for its integer label.

    Args:
        y_true: Integer labels, in the shape of `y_pred` without its last axis.
        y_pred: Probabilities or logits, with the classes on the last axis.

    Returns:
        1.0 for each sample that is right, and 0.0 for the others.

    Example:
        >>> scores = [[0.1, 0.6, 0.3], [0.5, 0.4, 0.1]]
        >>> [float(hit) for hit in cornu.metrics.sparse_categorical_accuracy([1, 2], scores)]
        [1.0, 0.0]
    """
    y_pred = to_tensor(y_pred)
    return _matches(as_labels(y_true, y_pred), ops.argmax(y_pred, -1))


@takes_labels
def sparse_top_k_categorical_accuracy(
    y_true: TensorLike, y_pred: TensorLike, k: int = 5, from_sorted_ids: bool = False
) -> Tensor:
    """Tell for each sample whether its integer label is among its `k` highest scores.

    Args:
        y_true: Integer labels, in the shape of `y_pred` without its last axis.
        y_pred: Probabilities or logits, with the classes on the last axis.
        k: How many of the highest-scoring classes count as right.
        from_sorted_ids: Whether `y_pred` holds class ids, best first, instead of scores.

    Returns:
        1.0 for each sample that is right, and 0.0 for the others.

    Example:
        >>> scores = [[0.1, 0.6, 0.3], [0.5, 0.4, 0.1]]
        >>> hits = cornu.metrics.sparse_top_k_categorical_accuracy([2, 2], scores, k=2)
        >>> [float(hit) for hit in hits]
        [1.0, 0.0]
    """
    y_pred = to_tensor(y_pred)
    labels = as_labels(y_true, y_pred)
    if from_sorted_ids:
        return ops.max(_matches(ops.expand_dims(labels, -1), y_pred[..., :k]), -1)
    rows = ops.reshape(y_pred, (-1, ops.shape(y_pred)[-1]))
    found = ops.in_top_k(ops.cast(ops.reshape(labels, (-1,)), "int32"), rows, k)
    return ops.cast(ops.reshape(found, ops.shape(labels)), None)


def top_k_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike, k: int = 5) -> Tensor:
    """Tell for each sample whether its one-hot target is among its `k` highest scores.

    Args:
        y_true: One-hot targets, with the classes on the last axis.
        y_pred: Probabilities or logits of the same shape.
        k: How many of the highest-scoring classes count as right.

    Returns:
        1.0 for each sample that is right, and 0.0 for the others.

    Example:
        >>> scores = [[0.1, 0.6, 0.3], [0.5, 0.4, 0.1]]
        >>> hits = cornu.metrics.top_k_categorical_accuracy([[0, 0, 1], [0, 0, 1]], scores, k=2)
        >>> [float(hit) for hit in hits]
        [1.0, 0.0]
    """
    return sparse_top_k_categorical_accuracy(_one_hot_to_labels(y_true, y_pred), y_pred, k)


class Accuracy(MeanMetricWrapper):
    """The fraction of predictions that are exactly equal to their target.

    Predictions must be labels. For probabilities or logits, use `BinaryAccuracy`,
    `CategoricalAccuracy` or `SparseCategoricalAccuracy`, or pass the string "accuracy" to
    `model.compile`, which chooses among those three.

    Example:
        >>> float(cornu.metrics.Accuracy()([1, 2, 3, 4], [1, 2, 3, 0]))
        0.75
    """

    def __init__(self, name: str = "accuracy", dtype: Any = None) -> None:
        super().__init__(_matches, name, dtype)


class BinaryAccuracy(MeanMetricWrapper):
    """The fraction of binary predictions that are right, for targets of 0 or 1.

    Args:
        threshold: A prediction above this counts as 1. Use 0 for logits.

    Example:
        >>> float(cornu.metrics.BinaryAccuracy()([1, 0, 1, 0], [0.9, 0.6, 0.7, 0.1]))
        0.75
    """

    def __init__(
        self, name: str = "binary_accuracy", dtype: Any = None, threshold: float = 0.5
    ) -> None:
        super().__init__(binary_accuracy, name, dtype, threshold=threshold)


class CategoricalAccuracy(MeanMetricWrapper):
    """The fraction of samples whose highest score is for their one-hot target.

    Predictions are probabilities or logits, with the classes on the last axis.

    Example:
        >>> scores = [[0.1, 0.6, 0.3], [0.5, 0.4, 0.1]]
        >>> float(cornu.metrics.CategoricalAccuracy()([[0, 1, 0], [0, 0, 1]], scores))
        0.5
    """

    def __init__(self, name: str = "categorical_accuracy", dtype: Any = None) -> None:
        super().__init__(categorical_accuracy, name, dtype)


class SparseCategoricalAccuracy(MeanMetricWrapper):
    """The fraction of samples whose highest score is for their integer label.

    Predictions are probabilities or logits, with the classes on the last axis.

    Example:
        >>> scores = [[0.1, 0.6, 0.3], [0.5, 0.4, 0.1]]
        >>> float(cornu.metrics.SparseCategoricalAccuracy()([1, 2], scores))
        0.5
    """

    def __init__(self, name: str = "sparse_categorical_accuracy", dtype: Any = None) -> None:
        super().__init__(sparse_categorical_accuracy, name, dtype)


class TopKCategoricalAccuracy(MeanMetricWrapper):
    """The fraction of samples whose one-hot target is among their `k` highest scores.

    Args:
        k: How many of the highest-scoring classes count as right.

    Example:
        >>> scores = [[0.1, 0.6, 0.3], [0.5, 0.4, 0.1]]
        >>> float(cornu.metrics.TopKCategoricalAccuracy(k=2)([[0, 0, 1], [0, 0, 1]], scores))
        0.5
    """

    def __init__(
        self, k: int = 5, name: str = "top_k_categorical_accuracy", dtype: Any = None
    ) -> None:
        super().__init__(top_k_categorical_accuracy, name, dtype, k=errors.whole_number("k", k))


class SparseTopKCategoricalAccuracy(MeanMetricWrapper):
    """The fraction of samples whose integer label is among their `k` highest scores.

    Args:
        k: How many of the highest-scoring classes count as right.
        from_sorted_ids: Whether `y_pred` holds class ids, best first, instead of scores.

    Example:
        >>> scores = [[0.1, 0.6, 0.3], [0.5, 0.4, 0.1]]
        >>> float(cornu.metrics.SparseTopKCategoricalAccuracy(k=2)([2, 2], scores))
        0.5
    """

    def __init__(
        self,
        k: int = 5,
        name: str = "sparse_top_k_categorical_accuracy",
        dtype: Any = None,
        from_sorted_ids: bool = False,
    ) -> None:
        super().__init__(
            sparse_top_k_categorical_accuracy, name, dtype, k=k, from_sorted_ids=from_sorted_ids
        )
        errors.whole_number("k", k)

    def get_config(self) -> Config:
        return {k: v for k, v in super().get_config().items() if v or k != "from_sorted_ids"}
