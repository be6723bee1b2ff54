"""Correlations, the cosine similarity and the R² score."""

from __future__ import annotations

from typing import Any

from cornu import losses, ops
from cornu.common import errors
from cornu.common.settings import settings
from cornu.common.types import Tensor, TensorLike
from cornu.core import replicas
from cornu.core.variable import Variable
from cornu.losses.base import broadcastable, upcasts_half
from cornu.metrics.base import Metric
from cornu.metrics.counting import as_columns, weighted_pairs
from cornu.metrics.reductions import MeanMetricWrapper
from cornu.metrics.summation import block_sums


def _cosine(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    return -losses.cosine_similarity(y_true, y_pred, axis)


def _centre(y: Tensor, axis: int) -> Tensor:
    return ops.subtract(y, ops.mean(y, axis, keepdims=True))


@upcasts_half
def pearson_correlation(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    """Compute the Pearson correlation of targets and predictions along an axis.

    The coefficient is `cov(y_true, y_pred) / (std(y_true) * std(y_pred))`, from -1 to 1. It is 0
    where either side is constant.

    Args:
        y_true: The targets.
        y_pred: The predictions, of the same shape.
        axis: The axis to correlate along.

    Returns:
        The coefficients: the inputs' shape without `axis`.

    Example:
        >>> r = cornu.metrics.pearson_correlation([[1.0, 2.0, 3.0]], [[2.0, 4.0, 6.0]])
        >>> round(float(r[0]), 3)
        1.0
    """
    a, b = (_centre(y, axis) for y in broadcastable(y_true, y_pred))
    return _cosine(a, b, axis)


@upcasts_half
def concordance_correlation(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    """Compute the concordance correlation of targets and predictions along an axis.

    The coefficient is `2 * cov(y_true, y_pred) / (var(y_true) + var(y_pred) + bias ** 2)`, where
    `bias` is the difference of the means (Lin, 1989). Unlike Pearson's, it is 1 only if the two
    sides are equal.

    Args:
        y_true: The targets.
        y_pred: The predictions, of the same shape.
        axis: The axis to correlate along.

    Returns:
        The coefficients: the inputs' shape without `axis`.

    Example:
        >>> r = cornu.metrics.concordance_correlation([[1.0, 2.0, 3.0]], [[2.0, 4.0, 6.0]])
        >>> round(float(r[0]), 3)
        0.364
    """
    a, b = broadcastable(y_true, y_pred)
    covariance = ops.mean(_centre(a, axis) * _centre(b, axis), axis)
    spread = ops.var(a, axis) + ops.var(b, axis) + ops.square(ops.mean(ops.subtract(a, b), axis))
    return 2 * covariance / (spread + settings.epsilon)


class CosineSimilarity(MeanMetricWrapper):
    """The mean cosine similarity of target and predicted vectors.

    A sample's value is `sum(y_true * y_pred) / (norm(y_true) * norm(y_pred))`, which is 1 for
    vectors that point the same way. The loss of the same name has the opposite sign.

    Args:
        axis: The axis along which the vectors lie.

    Example:
        >>> round(float(cornu.metrics.CosineSimilarity()([[1.0, 0.0]], [[3.0, 4.0]])), 3)
        0.6
    """

    def __init__(self, name: str = "cosine_similarity", dtype: Any = None, axis: int = -1) -> None:
        super().__init__(_cosine, name, dtype, axis=axis)


class PearsonCorrelation(MeanMetricWrapper):
    """The mean Pearson correlation of targets and predictions.

    The coefficient is `cov(y_true, y_pred) / (std(y_true) * std(y_pred))`, from -1 to 1. It is 0
    where either side is constant. It is computed within each sample and then averaged, not across
    the samples of a dataset.

    Args:
        axis: The axis to correlate along.

    Example:
        >>> metric = cornu.metrics.PearsonCorrelation()
        >>> round(float(metric([[1.0, 2.0, 3.0]], [[2.0, 4.0, 6.0]])), 3)
        1.0
    """

    def __init__(
        self, name: str = "pearson_correlation", dtype: Any = None, axis: int = -1
    ) -> None:
        super().__init__(pearson_correlation, name, dtype, axis=axis)


class ConcordanceCorrelation(MeanMetricWrapper):
    """The mean concordance correlation of targets and predictions.

    The coefficient is `2 * cov(y_true, y_pred) / (var(y_true) + var(y_pred) + bias ** 2)`, where
    `bias` is the difference of the means (Lin, 1989). Unlike Pearson's, it is 1 only if the two
    sides are equal. It is computed within each sample and then averaged, not across the samples of
    a dataset.

    Args:
        axis: The axis to correlate along.

    Example:
        >>> metric = cornu.metrics.ConcordanceCorrelation()
        >>> round(float(metric([[1.0, 2.0, 3.0]], [[2.0, 4.0, 6.0]])), 3)
        0.364
    """

    def __init__(
        self, name: str = "concordance_correlation", dtype: Any = None, axis: int = -1
    ) -> None:
        super().__init__(concordance_correlation, name, dtype, axis=axis)


class R2Score(Metric):
    """The coefficient of determination: the fraction of the targets' variance that is explained.

    It is `1 - sum((y_true - y_pred) ** 2) / sum((y_true - mean(y_true)) ** 2)` over all samples
    seen. Perfect predictions score 1, always predicting the mean scores 0, and worse ones score
    below 0. Constant targets score 1 if they are predicted exactly, and otherwise 0.

    Args:
        class_aggregation: How the scores of several outputs, on the last axis, are combined:
            "uniform_average", "variance_weighted_average", or None for a score for each.
        num_regressors: The number of input features, for the adjusted R². At 0, or with too few
            samples, the score is not adjusted.

    Example:
        >>> float(cornu.metrics.R2Score()([[1.0], [2.0], [3.0]], [[1.0], [2.0], [4.0]]))
        0.5
    """

    _direction = "up"
    count: Variable
    mean: Variable
    spread: Variable
    residual: Variable
    num_samples: Variable

    def __init__(
        self,
        class_aggregation: str | None = "uniform_average",
        num_regressors: int = 0,
        name: str = "r2_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype, name)
        kinds = ("uniform_average", "variance_weighted_average", None)
        self.class_aggregation = errors.one_of("class_aggregation", class_aggregation, kinds)
        self.num_regressors = errors.whole_number("num_regressors", num_regressors, least=0)

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> None:
        """Add a batch to the running sums.

        Args:
            y_true: The targets, of shape `(batch,)` or `(batch, ..., outputs)`.
            y_pred: The predictions, of the same shape.
            sample_weight: A weight for each sample, or each time step. By default all weigh 1.
        """
        y, predicted, weights = as_columns(
            self, *weighted_pairs(y_true, y_pred, sample_weight, self._wide_dtype)
        )
        if not self.variables:
            names = ("count", "mean", "spread", "residual", "num_samples")
            self._add_totals(y.shape[1:], *names, aggregation="only_first_replica")

        def total(x: Tensor) -> Tensor:
            return replicas.all_reduce(ops.sum(block_sums(x), 0))

        # Merging deviations from the mean keeps the digits that sums of squares would cancel.
        count = total(weights)
        mean = ops.divide_no_nan(total(weights * y), count)
        shift, fraction = (
            mean - self.mean._as_tensor(),
            ops.divide_no_nan(count, self.count + count),
        )
        between = self.count * fraction * shift * shift
        self._accumulate("spread", total(weights * ops.square(y - mean)) + between)
        self._accumulate("mean", shift * fraction)
        self._accumulate("count", count)
        self._accumulate("residual", total(weights * ops.square(y - predicted)))
        self._accumulate("num_samples", total(ops.sign(weights)))

    def result(self) -> Tensor:
        if not self.variables:
            return ops.zeros((), self.dtype)
        # Constant targets score 1 if they are predicted exactly, and otherwise 0.
        is_exact = ops.logical_and(ops.equal(self.residual, 0), self.count > 0)
        scores = ops.where(
            self.spread > 0, 1 - ops.divide_no_nan(self.residual, self.spread), is_exact
        )
        if self.num_regressors:
            degrees = self.num_samples - self.num_regressors - 1
            adjusted = 1 - ops.divide_no_nan((1 - scores) * (self.num_samples - 1), degrees)
            scores = ops.where(degrees > 0, adjusted, scores)
        if self.class_aggregation is None:
            return scores
        if self.class_aggregation == "uniform_average":
            return ops.mean(scores)
        return ops.divide_no_nan(ops.sum(self.spread * scores), ops.sum(self.spread))
