"""How often predictions are right. The functions give 1 or 0 for each sample."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.common import errors
from cornu.common.types import Config, Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.losses.base import as_labels, at_least_float32, comparable, misfit, takes_labels
from cornu.metrics.reductions import MeanMetricWrapper


def _matches(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    return ops.cast(ops.equal(*comparable(y_true, y_pred)), None)


def binary_accuracy(y_true: TensorLike, y_pred: TensorLike, threshold: float = 0.5) -> Tensor:
    """Compare targets of 0 or 1 with whether the prediction is above `threshold`."""
    y_pred = ops.cast(y_pred, at_least_float32(ops.dtype(y_pred)))  # or the threshold is rounded
    return _matches(y_true, ops.greater(y_pred, threshold))


def _hot_class(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    y_true, y_pred = to_tensor(y_true), to_tensor(y_pred)
    if shapes_differ(tuple(y_true.shape), tuple(y_pred.shape)):
        raise misfit(
            y_true, y_pred, 'For integer labels, use the metric with "sparse" in its name.'
        )
    return ops.argmax(y_true, -1)


def categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compare one-hot targets with the class that scores highest."""
    return _matches(_hot_class(y_true, y_pred), ops.argmax(y_pred, -1))


@takes_labels
def sparse_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compare integer labels with the class that scores highest."""
    y_pred = to_tensor(y_pred)
    return _matches(as_labels(y_true, y_pred), ops.argmax(y_pred, -1))


@takes_labels
def sparse_top_k_categorical_accuracy(
    y_true: TensorLike, y_pred: TensorLike, k: int = 5, from_sorted_ids: bool = False
) -> Tensor:
    """Tell whether each integer label is among the `k` classes that score highest.

    With `from_sorted_ids`, the predictions are no scores but the best classes, best first.
    """
    y_pred = to_tensor(y_pred)
    labels = as_labels(y_true, y_pred)
    if from_sorted_ids:
        return ops.max(_matches(ops.expand_dims(labels, -1), y_pred[..., :k]), -1)
    rows = ops.reshape(y_pred, (-1, ops.shape(y_pred)[-1]))
    found = ops.in_top_k(ops.cast(ops.reshape(labels, (-1,)), "int32"), rows, k)
    return ops.cast(ops.reshape(found, ops.shape(labels)), None)


def top_k_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike, k: int = 5) -> Tensor:
    """Tell whether each one-hot target is among the `k` classes that score highest."""
    return sparse_top_k_categorical_accuracy(_hot_class(y_true, y_pred), y_pred, k)


class Accuracy(MeanMetricWrapper):
    """The share of predictions that equal their target."""

    def __init__(self, name: str = "accuracy", dtype: Any = None) -> None:
        super().__init__(_matches, name, dtype)


class BinaryAccuracy(MeanMetricWrapper):
    """The share of predictions on the right side of `threshold`."""

    def __init__(
        self, name: str = "binary_accuracy", dtype: Any = None, threshold: float = 0.5
    ) -> None:
        super().__init__(binary_accuracy, name, dtype, threshold=threshold)


class CategoricalAccuracy(MeanMetricWrapper):
    """The share of samples whose highest score is for the one-hot target."""

    def __init__(self, name: str = "categorical_accuracy", dtype: Any = None) -> None:
        super().__init__(categorical_accuracy, name, dtype)


class SparseCategoricalAccuracy(MeanMetricWrapper):
    """The share of samples whose highest score is for the integer label."""

    def __init__(self, name: str = "sparse_categorical_accuracy", dtype: Any = None) -> None:
        super().__init__(sparse_categorical_accuracy, name, dtype)


class TopKCategoricalAccuracy(MeanMetricWrapper):
    """The share of samples whose one-hot target is among the `k` highest scores."""

    def __init__(
        self, k: int = 5, name: str = "top_k_categorical_accuracy", dtype: Any = None
    ) -> None:
        super().__init__(top_k_categorical_accuracy, name, dtype, k=errors.whole_number("k", k))


class SparseTopKCategoricalAccuracy(MeanMetricWrapper):
    """The share of samples whose label is among the `k` highest scores, or the first `k` ids."""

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
