"""Losses for real-valued targets. The functions average over the last axis."""

from __future__ import annotations

import math
from typing import Any

from cornu import ops
from cornu.common import errors
from cornu.common.settings import settings
from cornu.common.types import Tensor, TensorLike
from cornu.losses.base import LossFunctionWrapper, broadcastable, upcasts_half


@upcasts_half
def mean_squared_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compute each sample's mean squared error, `mean((y_pred - y_true) ** 2)`.

    Args:
        y_true: The targets, of shape `(batch, ..., features)`.
        y_pred: The predictions, of the same shape.

    Returns:
        The loss of each sample: the inputs' shape without the last axis.

    Example:
        >>> float(cornu.losses.mean_squared_error([[1.0, 2.0]], [[2.0, 5.0]])[0])
        5.0
    """
    return ops.mean(ops.square(ops.subtract(*broadcastable(y_true, y_pred))), -1)


@upcasts_half
def mean_absolute_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compute each sample's mean absolute error, `mean(abs(y_pred - y_true))`.

    Args:
        y_true: The targets, of shape `(batch, ..., features)`.
        y_pred: The predictions, of the same shape.

    Returns:
        The loss of each sample: the inputs' shape without the last axis.

    Example:
        >>> float(cornu.losses.mean_absolute_error([[1.0, 2.0]], [[2.0, 5.0]])[0])
        2.0
    """
    return ops.mean(ops.absolute(ops.subtract(*broadcastable(y_true, y_pred))), -1)


@upcasts_half
def mean_absolute_percentage_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compute each sample's mean absolute error, in percent of the targets.

    The loss is `100 * mean(abs(y_pred - y_true) / abs(y_true))`. The divisor is at least
    `config.epsilon()`, so targets near zero give very large values.

    Args:
        y_true: The targets, of shape `(batch, ..., features)`.
        y_pred: The predictions, of the same shape.

    Returns:
        The loss of each sample: the inputs' shape without the last axis.

    Example:
        >>> float(cornu.losses.mean_absolute_percentage_error([[4.0]], [[5.0]])[0])
        25.0
    """
    y_true, y_pred = broadcastable(y_true, y_pred)
    size = ops.maximum(ops.absolute(y_true), settings.epsilon)
    return 100 * ops.mean(ops.absolute(ops.subtract(y_true, y_pred)) / size, -1)


@upcasts_half
def mean_squared_logarithmic_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compute each sample's mean squared logarithmic error.

    The loss is `mean((log(1 + y_pred) - log(1 + y_true)) ** 2)`. It measures relative error, for
    positive targets that span orders of magnitude. Values below `config.epsilon()`, negative ones
    included, are raised to it.

    Args:
        y_true: The targets, of shape `(batch, ..., features)`.
        y_pred: The predictions, of the same shape.

    Returns:
        The loss of each sample: the inputs' shape without the last axis.

    Example:
        >>> round(float(cornu.losses.mean_squared_logarithmic_error([[9.0]], [[19.0]])[0]), 3)
        0.48
    """
    return mean_squared_error(
        *(ops.log1p(ops.maximum(y, settings.epsilon)) for y in (y_true, y_pred))
    )


@upcasts_half
def huber(y_true: TensorLike, y_pred: TensorLike, delta: float = 1.0) -> Tensor:
    """Compute each sample's Huber loss: quadratic for small errors, and linear for large ones.

    An error `e` costs `e ** 2 / 2` if `abs(e) <= delta`, and otherwise
    `delta * (abs(e) - delta / 2)` (Huber, 1964). The costs are averaged over the last axis.
    Outliers weigh less than in the squared error.

    Args:
        y_true: The targets, of shape `(batch, ..., features)`.
        y_pred: The predictions, of the same shape.
        delta: The size of error at which the loss turns from quadratic to linear.

    Returns:
        The loss of each sample: the inputs' shape without the last axis.

    Example:
        >>> [float(value) for value in cornu.losses.huber([[0.0], [0.0]], [[0.5], [3.0]])]
        [0.125, 2.5]
    """
    error = ops.absolute(ops.subtract(*broadcastable(y_true, y_pred)))
    clipped = ops.minimum(error, delta)
    return ops.mean(clipped * (error - 0.5 * clipped), -1)


@upcasts_half
def log_cosh(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compute each sample's log-cosh loss, `mean(log(cosh(y_pred - y_true)))`.

    It is about `e ** 2 / 2` for a small error `e`, and `abs(e) - log(2)` for a large one, so
    outliers weigh less than in the squared error.

    Args:
        y_true: The targets, of shape `(batch, ..., features)`.
        y_pred: The predictions, of the same shape.

    Returns:
        The loss of each sample: the inputs' shape without the last axis.

    Example:
        >>> round(float(cornu.losses.log_cosh([[0.0]], [[1.0]])[0]), 3)
        0.434
    """
    error = ops.subtract(*broadcastable(y_true, y_pred))
    return ops.mean(ops.logaddexp(error, -error) - math.log(2), -1)


@upcasts_half
def poisson(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compute each sample's Poisson loss, `mean(y_pred - y_true * log(y_pred))`.

    This is the negative log-likelihood of a Poisson distribution, without the term that depends
    only on the targets. Targets are counts, and predictions are positive rates, not their
    logarithms.

    Args:
        y_true: The targets, of shape `(batch, ..., features)`.
        y_pred: The predictions, of the same shape.

    Returns:
        The loss of each sample: the inputs' shape without the last axis.

    Example:
        >>> round(float(cornu.losses.poisson([[3.0]], [[2.0]])[0]), 3)
        -0.079
    """
    y_true, y_pred = broadcastable(y_true, y_pred)
    return ops.mean(y_pred - ops.multiply(y_true, ops.log(y_pred + settings.epsilon)), -1)


class MeanSquaredError(LossFunctionWrapper):
    """The mean squared error (MSE, or L2 loss), the usual loss for regression.

    A sample's loss is `mean((y_pred - y_true) ** 2)` over the last axis. The prediction that
    minimises it is the mean of the targets.

    Args:
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> float(cornu.losses.MeanSquaredError()([[1.0, 2.0]], [[2.0, 5.0]]))
        5.0
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "mean_squared_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(mean_squared_error, reduction, name, dtype)


class MeanAbsoluteError(LossFunctionWrapper):
    """The mean absolute error (MAE, or L1 loss), for regression with outliers.

    A sample's loss is `mean(abs(y_pred - y_true))` over the last axis. The prediction that
    minimises it is the median of the targets.

    Args:
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> float(cornu.losses.MeanAbsoluteError()([[1.0, 2.0]], [[2.0, 5.0]]))
        2.0
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "mean_absolute_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(mean_absolute_error, reduction, name, dtype)


class MeanAbsolutePercentageError(LossFunctionWrapper):
    """The mean absolute error in percent of the targets (MAPE).

    A sample's loss is `100 * mean(abs(y_pred - y_true) / abs(y_true))` over the last axis. The
    divisor is at least `config.epsilon()`, so targets near zero give very large values.

    Args:
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> float(cornu.losses.MeanAbsolutePercentageError()([[4.0]], [[5.0]]))
        25.0
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "mean_absolute_percentage_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(mean_absolute_percentage_error, reduction, name, dtype)


class MeanSquaredLogarithmicError(LossFunctionWrapper):
    """The mean squared logarithmic error (MSLE).

    A sample's loss is `mean((log(1 + y_pred) - log(1 + y_true)) ** 2)` over the last axis. It
    measures relative error, for positive targets that span orders of magnitude. Values below
    `config.epsilon()`, negative ones included, are raised to it.

    Args:
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> round(float(cornu.losses.MeanSquaredLogarithmicError()([[9.0]], [[19.0]])), 3)
        0.48
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "mean_squared_logarithmic_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(mean_squared_logarithmic_error, reduction, name, dtype)


class Huber(LossFunctionWrapper):
    """The Huber loss for regression: quadratic for small errors, and linear for large ones.

    An error `e` costs `e ** 2 / 2` if `abs(e) <= delta`, and otherwise
    `delta * (abs(e) - delta / 2)` (Huber, 1964). The costs are averaged over the last axis.
    Outliers weigh less than in the squared error.

    Args:
        delta: The size of error at which the loss turns from quadratic to linear.
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> float(cornu.losses.Huber(delta=1.0)([[0.0]], [[3.0]]))
        2.5
    """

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
    """The log-cosh loss for regression, a smooth relative of the Huber loss.

    A sample's loss is `mean(log(cosh(y_pred - y_true)))` over the last axis. It is about
    `e ** 2 / 2` for a small error `e`, and `abs(e) - log(2)` for a large one, so outliers weigh
    less than in the squared error.

    Args:
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> round(float(cornu.losses.LogCosh()([[0.0]], [[1.0]])), 3)
        0.434
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "log_cosh",
        dtype: Any = None,
    ) -> None:
        super().__init__(log_cosh, reduction, name, dtype)


class Poisson(LossFunctionWrapper):
    """The Poisson loss, for predicting counts.

    A sample's loss is `mean(y_pred - y_true * log(y_pred))` over the last axis. This is the
    negative log-likelihood of a Poisson distribution, without the term that depends only on the
    targets. Targets are counts, and predictions are positive rates, not their logarithms.

    Args:
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> round(float(cornu.losses.Poisson()([[3.0]], [[2.0]])), 3)
        -0.079
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "poisson",
        dtype: Any = None,
    ) -> None:
        super().__init__(poisson, reduction, name, dtype)
