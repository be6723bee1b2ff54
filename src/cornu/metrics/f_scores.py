"""Harmonic means of precision and recall."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.common import errors
from cornu.common.types import Tensor, TensorLike
from cornu.metrics.confusion import Confusion
from cornu.metrics.counting import as_columns, weighted_pairs


class FBetaScore(Confusion):
    """A harmonic mean of precision and recall, for targets of 0 or 1 with classes on the last axis.

    Args:
        average: None gives a score for each class. "micro" pools their counts, "macro" averages
            their scores, and "weighted" does so by how often each is the target.
        beta: How many times as much recall counts as precision.
        threshold: What a positive prediction is above. By default each sample's highest is
            positive, or with a single column those above 0.5.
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
        hits, extra, missed = (
            ops.sum(v) if self.average == "micro" else v._as_tensor() for v in counts
        )
        found = hits * (1 + self.beta**2)
        scores = ops.divide_no_nan(found, found + missed * self.beta**2 + extra)
        if self.average == "weighted":
            return ops.divide_no_nan(ops.sum(scores * (hits + missed)), ops.sum(hits + missed))
        return ops.mean(scores) if self.average else scores


class F1Score(FBetaScore):
    """The harmonic mean of precision and recall. See `FBetaScore` for the arguments."""

    def __init__(
        self,
        average: str | None = None,
        threshold: float | None = None,
        name: str = "f1_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(average, 1.0, threshold, name, dtype)
