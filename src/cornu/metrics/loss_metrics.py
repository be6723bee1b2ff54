"""Losses as metrics: their mean over all samples seen."""

from __future__ import annotations

from typing import Any

from cornu import losses, ops
from cornu.common.types import Tensor
from cornu.metrics.reductions import MeanMetricWrapper
from cornu.serialization.configurable import without_self


class MeanSquaredError(MeanMetricWrapper):
    """The mean squared error over all samples seen: `mean((y_pred - y_true) ** 2)`.

    Example:
        >>> float(cornu.metrics.MeanSquaredError()([[1.0, 2.0]], [[2.0, 5.0]]))
        5.0
    """

    def __init__(self, name: str = "mean_squared_error", dtype: Any = None) -> None:
        super().__init__(losses.mean_squared_error, name, dtype)


class MeanAbsoluteError(MeanMetricWrapper):
    """The mean absolute error over all samples seen: `mean(abs(y_pred - y_true))`.

    Example:
        >>> float(cornu.metrics.MeanAbsoluteError()([[1.0, 2.0]], [[2.0, 5.0]]))
        2.0
    """

    def __init__(self, name: str = "mean_absolute_error", dtype: Any = None) -> None:
        super().__init__(losses.mean_absolute_error, name, dtype)


class RootMeanSquaredError(MeanMetricWrapper):
    """The root mean squared error (RMSE): `sqrt(mean((y_pred - y_true) ** 2))`.

    It is in the units of the targets. The root is taken of the mean over all samples seen, so the
    result does not depend on the batch size.

    Example:
        >>> round(float(cornu.metrics.RootMeanSquaredError()([[1.0, 2.0]], [[2.0, 5.0]])), 3)
        2.236
    """

    def __init__(self, name: str = "root_mean_squared_error", dtype: Any = None) -> None:
        super().__init__(losses.mean_squared_error, name, dtype)

    def result(self) -> Tensor:
        return ops.sqrt(self._mean())


class MeanAbsolutePercentageError(MeanMetricWrapper):
    """The mean absolute error over all samples seen, in percent of the targets.

    It is `100 * mean(abs(y_pred - y_true) / abs(y_true))`. The divisor is at least
    `config.epsilon()`.

    Example:
        >>> float(cornu.metrics.MeanAbsolutePercentageError()([[4.0]], [[5.0]]))
        25.0
    """

    def __init__(self, name: str = "mean_absolute_percentage_error", dtype: Any = None) -> None:
        super().__init__(losses.mean_absolute_percentage_error, name, dtype)


class MeanSquaredLogarithmicError(MeanMetricWrapper):
    """The mean squared logarithmic error over all samples seen.

    It is `mean((log(1 + y_pred) - log(1 + y_true)) ** 2)`. Values below `config.epsilon()` are
    raised to it.

    Example:
        >>> round(float(cornu.metrics.MeanSquaredLogarithmicError()([[9.0]], [[19.0]])), 3)
        0.48
    """

    def __init__(self, name: str = "mean_squared_logarithmic_error", dtype: Any = None) -> None:
        super().__init__(losses.mean_squared_logarithmic_error, name, dtype)


class LogCoshError(MeanMetricWrapper):
    """The log-cosh error over all samples seen: `mean(log(cosh(y_pred - y_true)))`.

    Example:
        >>> round(float(cornu.metrics.LogCoshError()([[0.0]], [[1.0]])), 3)
        0.434
    """

    def __init__(self, name: str = "logcosh", dtype: Any = None) -> None:
        super().__init__(losses.log_cosh, name, dtype)


class Poisson(MeanMetricWrapper):
    """The Poisson loss over all samples seen: `mean(y_pred - y_true * log(y_pred))`.

    Targets are counts, and predictions are positive rates.

    Example:
        >>> round(float(cornu.metrics.Poisson()([[3.0]], [[2.0]])), 3)
        -0.079
    """

    def __init__(self, name: str = "poisson", dtype: Any = None) -> None:
        super().__init__(losses.poisson, name, dtype)


class KLDivergence(MeanMetricWrapper):
    """The mean Kullback-Leibler divergence between target and predicted probabilities.

    A sample's value is `sum(y_true * log(y_true / y_pred))` over the last axis. Like the loss, it
    is computed from the logits behind a softmax or sigmoid. Other probabilities are clipped by
    `config.epsilon()`.

    Example:
        >>> round(float(cornu.metrics.KLDivergence()([[0.5, 0.5]], [[0.9, 0.1]])), 3)
        0.511
    """

    def __init__(self, name: str = "kl_divergence", dtype: Any = None) -> None:
        super().__init__(losses.kl_divergence, name, dtype)


class Hinge(MeanMetricWrapper):
    """The hinge loss over all samples seen: `mean(max(1 - y_true * y_pred, 0))`.

    Targets are -1 or 1. A batch whose targets are all 0 or 1 is converted to that.

    Example:
        >>> float(cornu.metrics.Hinge()([[1.0], [-1.0]], [[0.5], [-2.0]]))
        0.25
    """

    def __init__(self, name: str = "hinge", dtype: Any = None) -> None:
        super().__init__(losses.hinge, name, dtype)


class SquaredHinge(MeanMetricWrapper):
    """The squared hinge loss over all samples seen: `mean(max(1 - y_true * y_pred, 0) ** 2)`.

    Targets are -1 or 1. A batch whose targets are all 0 or 1 is converted to that.

    Example:
        >>> float(cornu.metrics.SquaredHinge()([[1.0], [-1.0]], [[0.5], [-2.0]]))
        0.125
    """

    def __init__(self, name: str = "squared_hinge", dtype: Any = None) -> None:
        super().__init__(losses.squared_hinge, name, dtype)


class CategoricalHinge(MeanMetricWrapper):
    """The mean multi-class hinge loss, for one-hot targets and raw scores.

    A sample's value is `max(1 + max((1 - y_true) * y_pred) - sum(y_true * y_pred), 0)`.

    Example:
        >>> float(cornu.metrics.CategoricalHinge()([[0.0, 1.0]], [[1.0, 1.5]]))
        0.5
    """

    def __init__(self, name: str = "categorical_hinge", dtype: Any = None) -> None:
        super().__init__(losses.categorical_hinge, name, dtype)


class BinaryCrossentropy(MeanMetricWrapper):
    """The mean cross-entropy (log loss) of binary or multi-label predictions.

    For the predicted probability `p`, it is `-mean(y_true * log(p) + (1 - y_true) * log(1 - p))`.
    Like the loss, it is computed from the logits behind a softmax or sigmoid. Other probabilities
    are clipped by `config.epsilon()`.

    Args:
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        label_smoothing: How far to move the targets towards 0.5, from 0 (not at all) to 1.

    Example:
        >>> round(float(cornu.metrics.BinaryCrossentropy()([[1.0], [0.0]], [[0.9], [0.2]])), 3)
        0.164
    """

    def __init__(
        self,
        name: str = "binary_crossentropy",
        dtype: Any = None,
        from_logits: bool = False,
        label_smoothing: float = 0,
    ) -> None:
        super().__init__(losses.binary_crossentropy, **without_self(locals()))


class CategoricalCrossentropy(MeanMetricWrapper):
    """The mean cross-entropy of class predictions, for one-hot targets.

    For the predicted probabilities `p`, a sample's value is `-sum(y_true * log(p))`. Like the loss,
    it is computed from the logits behind a softmax or sigmoid. Other probabilities are clipped by
    `config.epsilon()`.

    Args:
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        label_smoothing: The fraction of the uniform distribution, from 0 to 1, to mix into the
            targets.
        axis: The axis of the classes.

    Example:
        >>> metric = cornu.metrics.CategoricalCrossentropy()
        >>> round(float(metric([[0.0, 1.0, 0.0]], [[0.1, 0.8, 0.1]])), 3)
        0.223
    """

    def __init__(
        self,
        name: str = "categorical_crossentropy",
        dtype: Any = None,
        from_logits: bool = False,
        label_smoothing: float = 0,
        axis: int = -1,
    ) -> None:
        super().__init__(losses.categorical_crossentropy, **without_self(locals()))


class SparseCategoricalCrossentropy(MeanMetricWrapper):
    """The mean cross-entropy of class predictions, for integer labels.

    For the predicted probabilities `p`, a sample's value is `-log(p[y_true])`. The exponential of
    the result is the perplexity. Like the loss, it is computed from the logits behind a softmax or
    sigmoid. Other probabilities are clipped by `config.epsilon()`.

    Args:
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        ignore_class: A label to leave out, such as that of padding.
        axis: The axis of the classes.

    Example:
        >>> round(float(cornu.metrics.SparseCategoricalCrossentropy()([1], [[0.1, 0.8, 0.1]])), 3)
        0.223
    """

    def __init__(
        self,
        name: str = "sparse_categorical_crossentropy",
        dtype: Any = None,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
    ) -> None:
        super().__init__(losses.sparse_categorical_crossentropy, **without_self(locals()))
