"""How well predictions go with their targets."""

from __future__ import annotations

from typing import Any

from cornu import losses, ops
from cornu.common import errors
from cornu.common.settings import settings
from cornu.common.types import Tensor, TensorLike
from cornu.core import replicas
from cornu.core.variable import Variable
from cornu.losses.base import comparable, wide_loss
from cornu.metrics.base import Metric
from cornu.metrics.counting import as_columns, weighted_pairs
from cornu.metrics.reductions import MeanMetricWrapper
from cornu.metrics.summation import block_sums


def _cosine(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    return -losses.cosine_similarity(y_true, y_pred, axis)


def _centred(y: Tensor, axis: int) -> Tensor:
    return ops.subtract(y, ops.mean(y, axis, keepdims=True))


@wide_loss
def pearson_correlation(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    """Give the correlation along `axis`; zero where either side is constant."""
    a, b = (_centred(y, axis) for y in comparable(y_true, y_pred))
    return _cosine(a, b, axis)


@wide_loss
def concordance_correlation(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    """Give Lin's coefficient along `axis`, which is 1 only if the two sides are equal."""
    a, b = comparable(y_true, y_pred)
    covariance = ops.mean(_centred(a, axis) * _centred(b, axis), axis)
    spread = ops.var(a, axis) + ops.var(b, axis) + ops.square(ops.mean(ops.subtract(a, b), axis))
    return 2 * covariance / (spread + settings.epsilon)


class CosineSimilarity(MeanMetricWrapper):
    """The mean cosine between vectors along `axis`."""

    def __init__(self, name: str = "cosine_similarity", dtype: Any = None, axis: int = -1) -> None:
        super().__init__(_cosine, name, dtype, axis=axis)


class PearsonCorrelation(MeanMetricWrapper):
    """The mean of each sample's correlation along `axis`."""

    def __init__(
        self, name: str = "pearson_correlation", dtype: Any = None, axis: int = -1
    ) -> None:
        super().__init__(pearson_correlation, name, dtype, axis=axis)


class ConcordanceCorrelation(MeanMetricWrapper):
    """The mean of each sample's concordance correlation along `axis`."""

    def __init__(
        self, name: str = "concordance_correlation", dtype: Any = None, axis: int = -1
    ) -> None:
        super().__init__(concordance_correlation, name, dtype, axis=axis)


class R2Score(Metric):
    """The share of the targets' variance that the predictions explain, over all samples seen.

    Args:
        class_aggregation: How the scores along the last axis combine: "uniform_average",
            "variance_weighted_average", or None to keep them apart.
        num_regressors: If above zero, the score is adjusted for that many inputs.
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
        """Take in a batch of targets and predictions, with a column for each thing predicted."""
        y, guess, weights = as_columns(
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
        shift, share = mean - self.mean._as_tensor(), ops.divide_no_nan(count, self.count + count)
        between = self.count * share * shift * shift
        self._accumulate("spread", total(weights * ops.square(y - mean)) + between)
        self._accumulate("mean", shift * share)
        self._accumulate("count", count)
        self._accumulate("residual", total(weights * ops.square(y - guess)))
        self._accumulate("num_samples", total(ops.sign(weights)))

    def result(self) -> Tensor:
        if not self.variables:
            return ops.zeros((), self.dtype)
        # Constant targets score 1 if they are met, and otherwise 0.
        is_met = ops.logical_and(ops.equal(self.residual, 0), self.count > 0)
        scores = ops.where(
            self.spread > 0, 1 - ops.divide_no_nan(self.residual, self.spread), is_met
        )
        if self.num_regressors:
            free = self.num_samples - self.num_regressors - 1
            adjusted = 1 - ops.divide_no_nan((1 - scores) * (self.num_samples - 1), free)
            scores = ops.where(free > 0, adjusted, scores)
        if self.class_aggregation is None:
            return scores
        if self.class_aggregation == "uniform_average":
            return ops.mean(scores)
        return ops.divide_no_nan(ops.sum(self.spread * scores), ops.sum(self.spread))
