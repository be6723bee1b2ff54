"""Harmonic means of precision and recall."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.common import errors
from cornu.common.types import Tensor, TensorLike
from cornu.metrics.confusion import ConfusionMetric
from cornu.metrics.counting import as_columns, weighted_pairs


class FBetaScore(ConfusionMetric):
    """The F-beta score, a weighted harmonic mean of precision and recall.

    It is `(1 + beta ** 2) * precision * recall / (beta ** 2 * precision + recall)`, from 0 to 1.
    Targets are 0 or 1, with the classes on the last axis, so integer labels must be one-hot
    encoded. Predictions have the same shape.

    Args:
        average: How the classes are combined. None gives a score for each, "micro" pools their
            counts, "macro" averages their scores, and "weighted" weights that average by how often
            each class is the target.
        beta: How many times as important recall is as precision.
        threshold: A prediction above this is positive. By default each sample's highest score is;
            or with a single column, and unlike in Keras, the scores above 0.5.

    Example:
        >>> metric = cornu.metrics.FBetaScore(average="micro", beta=2.0)
        >>> round(float(metric([[1], [1], [0]], [[0.9], [0.2], [0.1]])), 3)
        0.556
    """

    _direction = "up"

    def __init__(
        self,
        average: str | None = None,
        beta: float = 1.0,
        threshold: float | None = None,
        name: str = "fbeta_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype, name)
        self.average = errors.one_of("average", average, (None, "micro", "macro", "weighted"))
        self.beta = float(errors.positive("beta", beta))
        self.threshold = threshold if threshold is None else errors.fraction("threshold", threshold)
        self.thresholds = [0.5 if threshold is None else threshold]

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> None:
        y_true, scores, weights = as_columns(
            self, *weighted_pairs(y_true, y_pred, sample_weight, self._wide_dtype)
        )
        if not self.variables:
            self._add_totals(
                scores.shape[1:], "true_positives", "false_positives", "false_negatives"
            )
        if self.threshold is None and scores.shape[1] > 1:
            scores = ops.one_hot(ops.argmax(scores, -1), scores.shape[1], dtype=self._wide_dtype)
        self._count(y_true, scores, weights)

    def result(self) -> Tensor:
        if not self.variables:
            return ops.zeros((), self.dtype)
        counts = self.true_positives, self.false_positives, self.false_negatives
        tp, fp, fn = (ops.sum(v) if self.average == "micro" else v._as_tensor() for v in counts)
        weighted_tp = tp * (1 + self.beta**2)
        scores = ops.divide_no_nan(weighted_tp, weighted_tp + fn * self.beta**2 + fp)
        if self.average == "weighted":
            return ops.divide_no_nan(ops.sum(scores * (tp + fn)), ops.sum(tp + fn))
        return ops.mean(scores) if self.average else scores


class F1Score(FBetaScore):
    """The F1 score, the harmonic mean of precision and recall.

    It is `2 * precision * recall / (precision + recall)`, from 0 to 1. Targets are 0 or 1, with the
    classes on the last axis, so integer labels must be one-hot encoded. Predictions have the same
    shape.

    Args:
        average: How the classes are combined. None gives a score for each, "micro" pools their
            counts, "macro" averages their scores, and "weighted" weights that average by how often
            each class is the target.
        threshold: A prediction above this is positive. By default each sample's highest score is;
            or with a single column, and unlike in Keras, the scores above 0.5.

    Example:
        >>> metric = cornu.metrics.F1Score(average="macro")
        >>> round(float(metric([[1, 0], [1, 0], [0, 1]], [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]])), 3)
        0.667
    """

    def __init__(
        self,
        average: str | None = None,
        threshold: float | None = None,
        name: str = "f1_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(average, 1.0, threshold, name, dtype)
