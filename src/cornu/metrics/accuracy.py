"""How often predictions are right. The functions give 1 or 0 for each sample."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.losses.base import as_labels, comparable, misfit
from cornu.metrics.reductions import MeanMetricWrapper
from cornu.types import Tensor, TensorLike


def _matches(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    return ops.cast(ops.equal(*comparable(y_true, y_pred)), None)


def binary_accuracy(y_true: TensorLike, y_pred: TensorLike, threshold: float = 0.5) -> Tensor:
    """Compare targets of 0 or 1 with whether the prediction is above `threshold`."""
    return _matches(y_true, ops.greater(y_pred, threshold))


def categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compare one-hot targets with the class that scores highest."""
    y_true, y_pred = to_tensor(y_true), to_tensor(y_pred)
    if shapes_differ(tuple(y_true.shape), tuple(y_pred.shape)):
        raise misfit(y_true, y_pred, "For integer labels, use sparse_categorical_accuracy.")
    return _matches(ops.argmax(y_true, -1), ops.argmax(y_pred, -1))


def sparse_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compare integer labels with the class that scores highest."""
    y_pred = to_tensor(y_pred)
    return _matches(as_labels(y_true, y_pred), ops.argmax(y_pred, -1))


vars(sparse_categorical_accuracy)["takes_labels"] = True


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
