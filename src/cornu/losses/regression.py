"""Losses for real-valued targets. The functions average over the last axis."""

from __future__ import annotations

import math
from typing import Any

from cornu import ops
from cornu.common import errors
from cornu.common.settings import settings
from cornu.common.types import Tensor, TensorLike
from cornu.losses.base import LossFunctionWrapper, comparable, wide_loss


@wide_loss
def mean_squared_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Average `(y_pred - y_true) ** 2`."""
    return ops.mean(ops.square(ops.subtract(*comparable(y_true, y_pred))), -1)


@wide_loss
def mean_absolute_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Average `|y_pred - y_true|`."""
    return ops.mean(ops.absolute(ops.subtract(*comparable(y_true, y_pred))), -1)


@wide_loss
def mean_absolute_percentage_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Average `100 * |y_pred - y_true| / |y_true|`. The divisor is at least the epsilon."""
    y_true, y_pred = comparable(y_true, y_pred)
    size = ops.maximum(ops.absolute(y_true), settings.epsilon)
    return 100 * ops.mean(ops.absolute(ops.subtract(y_true, y_pred)) / size, -1)


@wide_loss
def mean_squared_logarithmic_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Average `(log(1 + y_pred) - log(1 + y_true)) ** 2`. Negative values count as zero."""
    return mean_squared_error(
        *(ops.log1p(ops.maximum(y, settings.epsilon)) for y in (y_true, y_pred))
    )


@wide_loss
def huber(y_true: TensorLike, y_pred: TensorLike, delta: float = 1.0) -> Tensor:
    """Average half the squared error, which goes on as a straight line beyond `delta`."""
    error = ops.absolute(ops.subtract(*comparable(y_true, y_pred)))
    near = ops.minimum(error, delta)
    return ops.mean(near * (error - 0.5 * near), -1)


@wide_loss
def log_cosh(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Average `log(cosh(y_pred - y_true))`, which is a smooth `huber`."""
    error = ops.subtract(*comparable(y_true, y_pred))
    return ops.mean(ops.logaddexp(error, -error) - math.log(2), -1)


@wide_loss
def poisson(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Average `y_pred - y_true * log(y_pred)`, for counts and their predicted rates."""
    y_true, y_pred = comparable(y_true, y_pred)
    return ops.mean(y_pred - ops.multiply(y_true, ops.log(y_pred + settings.epsilon)), -1)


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


class MeanAbsolutePercentageError(LossFunctionWrapper):
    """The mean of the absolute errors, in percent of the targets."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "mean_absolute_percentage_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(mean_absolute_percentage_error, reduction, name, dtype)


class MeanSquaredLogarithmicError(LossFunctionWrapper):
    """The mean of the squared errors of `log(1 + y)`."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "mean_squared_logarithmic_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(mean_squared_logarithmic_error, reduction, name, dtype)


class Huber(LossFunctionWrapper):
    """Squared for errors up to `delta`, and linear beyond."""

    def __init__(
        self,
        delta: float = 1.0,
        reduction: str | None = "sum_over_batch_size",
        name: str = "huber_loss",
        dtype: Any = None,
    ) -> None:
        super().__init__(huber, reduction, name, dtype, delta=delta)
        errors.positive("delta", delta)


class LogCosh(LossFunctionWrapper):
    """The mean logarithm of the errors' hyperbolic cosine."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "log_cosh",
        dtype: Any = None,
    ) -> None:
        super().__init__(log_cosh, reduction, name, dtype)


class Poisson(LossFunctionWrapper):
    """Minus the log-likelihood of counts, up to a constant."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "poisson",
        dtype: Any = None,
    ) -> None:
        super().__init__(poisson, reduction, name, dtype)
