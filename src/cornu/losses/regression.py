"""Losses for real-valued targets. The functions average over the last axis."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.losses.base import LossFunctionWrapper, comparable
from cornu.types import Tensor, TensorLike


def mean_squared_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Average `(y_pred - y_true) ** 2`."""
    return ops.mean(ops.square(ops.subtract(*comparable(y_true, y_pred))), -1)


def mean_absolute_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Average `|y_pred - y_true|`."""
    return ops.mean(ops.absolute(ops.subtract(*comparable(y_true, y_pred))), -1)


class MeanSquaredError(LossFunctionWrapper):
    """The mean of the squared errors."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "mean_squared_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(mean_squared_error, reduction, name, dtype)


class MeanAbsoluteError(LossFunctionWrapper):
    """The mean of the absolute errors."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "mean_absolute_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(mean_absolute_error, reduction, name, dtype)
