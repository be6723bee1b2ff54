"""Losses for real-valued targets. The functions average over the last axis."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.errors import ShapeError
from cornu.losses.base import LossFunctionWrapper, same_rank
from cornu.types import Tensor, TensorLike


def _errors(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    y_true, y_pred = same_rank(y_true, y_pred)
    pairs = zip(tuple(y_true.shape)[::-1], tuple(y_pred.shape)[::-1], strict=False)
    if any(a is not None and b is not None and a != b and 1 not in (a, b) for a, b in pairs):
        raise ShapeError(
            f"The targets have shape {tuple(y_true.shape)}, but the predictions "
            f"{tuple(y_pred.shape)}. Make the model's last layer match the targets."
        )
    return ops.subtract(y_pred, y_true)


def mean_squared_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Average `(y_pred - y_true) ** 2`."""
    return ops.mean(ops.square(_errors(y_true, y_pred)), -1)


def mean_absolute_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Average `|y_pred - y_true|`."""
    return ops.mean(ops.absolute(_errors(y_true, y_pred)), -1)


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
