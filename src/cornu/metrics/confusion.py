"""Metrics from the counts of true and false positives and negatives.

A prediction is positive if it is above the threshold, and a target if it is not zero.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cornu import ops
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.settings import settings
from cornu.common.types import Tensor, TensorLike
from cornu.core.variable import Variable
from cornu.metrics.base import Metric
from cornu.metrics.counting import sums_at_thresholds, weighted_pairs
from cornu.serialization import limits

Thresholds = float | Sequence[float] | None
COUNTS = ("true_positives", "false_positives", "true_negatives", "false_negatives")


def check_thresholds(thresholds: Thresholds, default: float = 0.5) -> list[float]:
    """Check one threshold, or several."""
    if thresholds is None:
        return [default]
    if not (given := np.ravel(thresholds).tolist()):
        raise ValueError("`thresholds` is empty. Give at least one, or None.")
    return [errors.fraction("thresholds", threshold) for threshold in given]


def add_endpoints(inner: Iterable[float]) -> list[float]:
    """Add a threshold that every probability is above, and one that none is."""
    return [-settings.epsilon, *inner, 1 + settings.epsilon]


def even_thresholds(count: int) -> list[float]:
    """Give `count` thresholds from 0 to 1."""
    limits.require_count(count, "thresholds")
    return add_endpoints(i / (count - 1) for i in range(1, count - 1)) if count > 1 else [0.5]


class ConfusionMetric(Metric):
    """Keeps those of `COUNTS` that a subclass has made variables for, at each of `thresholds`."""

    thresholds: Sequence[float] = ()
    top_k: int | None = None
    class_id: int | None = None
    true_positives: Variable
    false_positives: Variable
    true_negatives: Variable
    false_negatives: Variable

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> None:
        """Add a batch to the counts.

        Args:
            y_true: The targets. Any value other than 0 is positive.
            y_pred: The predictions, of the same shape.
            sample_weight: A weight for each sample, or each time step. By default all weigh 1.
        """
        y_true, scores, weights = weighted_pairs(y_true, y_pred, sample_weight, self._wide_dtype)
        classes = ops.shape(scores)[-1] if len(scores.shape) else 1
        if isinstance(classes, int) and max(self.top_k or 0, (self.class_id or 0) + 1) > classes:
            raise ShapeError(
                f"Metric '{self.name}' has top_k={self.top_k} and class_id={self.class_id}, but "
                f"the predictions have only {classes} classes."
            )
        if self.top_k is not None:
            best = ops.one_hot(ops.top_k(scores, self.top_k)[1], classes, dtype="bool")
            scores = ops.where(ops.any(best, -2), scores, -math.inf)
        chosen = [
            x if self.class_id is None else x[..., self.class_id] for x in (y_true, scores, weights)
        ]
        self._count(*[ops.reshape(x, (-1, 1)) for x in chosen])

    def _count(self, y_true: Tensor, scores: Tensor, weights: Tensor) -> None:
        is_positive = ops.not_equal(y_true, 0)
        sides = {
            ("true_positives", "false_negatives"): is_positive,
            ("false_positives", "true_negatives"): ops.logical_not(is_positive),
        }
        for names, side in sides.items():
            if kept := {name: vars(self)[name] for name in names if name in vars(self)}:
                sums = sums_at_thresholds(self.thresholds, scores, ops.where(side, weights, 0))
                for name, variable in kept.items():
                    blocks = ops.reshape(sums[names.index(name)], (-1, *variable.shape))
                    self._accumulate(name, blocks)

    def _precision(self) -> Tensor:
        return ops.divide_no_nan(self.true_positives, self.true_positives + self.false_positives)

    def _recall(self) -> Tensor:
        return ops.divide_no_nan(self.true_positives, self.true_positives + self.false_negatives)

    def _specificity(self) -> Tensor:
        return ops.divide_no_nan(self.true_negatives, self.true_negatives + self.false_positives)


class _AtThresholds(ConfusionMetric):
    def _init_counts(self, thresholds: Thresholds, *counts: str) -> None:
        self._given = thresholds
        # With `top_k` alone, it is enough to be among the best.
        self.thresholds = check_thresholds(thresholds, 0.5 if self.top_k is None else -math.inf)
        self._add_totals((len(self.thresholds),), *counts)

    def _option(self, name: str) -> Any:
        return self._given if name == "thresholds" else super()._option(name)

    def _squeeze(self, values: Tensor) -> Tensor:
        return values[0] if len(self.thresholds) == 1 else values


class _Count(_AtThresholds):
    _counted: str
    _rounds_result = False

    def __init__(
        self, thresholds: Thresholds = None, name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(dtype, name)
        self._direction = "up" if self._counted.startswith("true") else "down"
        self._init_counts(thresholds, self._counted)

    def result(self) -> Tensor:
        return self._squeeze(ops.copy(getattr(self, self._counted)))


class TruePositives(_Count):
    """The weighted number of positive targets that are predicted to be positive.

    Predictions are probabilities in the shape of the targets, and any target other than 0 is
    positive.

    Args:
        thresholds: A prediction above this is positive; by default 0.5. A list of thresholds, each
            from 0 to 1, gives a result for each.

    Example:
        >>> float(cornu.metrics.TruePositives()([1, 1, 1, 0, 0], [0.9, 0.7, 0.2, 0.6, 0.1]))
        2.0
    """

    _counted = "true_positives"


class FalsePositives(_Count):
    """The weighted number of negative targets that are predicted to be positive.

    Predictions are probabilities in the shape of the targets, and any target other than 0 is
    positive.

    Args:
        thresholds: A prediction above this is positive; by default 0.5. A list of thresholds, each
            from 0 to 1, gives a result for each.

    Example:
        >>> float(cornu.metrics.FalsePositives()([1, 1, 1, 0, 0], [0.9, 0.7, 0.2, 0.6, 0.1]))
        1.0
    """

    _counted = "false_positives"


class TrueNegatives(_Count):
    """The weighted number of negative targets that are predicted to be negative.

    Predictions are probabilities in the shape of the targets, and any target other than 0 is
    positive.

    Args:
        thresholds: A prediction above this is positive; by default 0.5. A list of thresholds, each
            from 0 to 1, gives a result for each.

    Example:
        >>> float(cornu.metrics.TrueNegatives()([1, 1, 1, 0, 0], [0.9, 0.7, 0.2, 0.6, 0.1]))
        1.0
    """

    _counted = "true_negatives"


class FalseNegatives(_Count):
    """The weighted number of positive targets that are predicted to be negative.

    Predictions are probabilities in the shape of the targets, and any target other than 0 is
    positive.

    Args:
        thresholds: A prediction above this is positive; by default 0.5. A list of thresholds, each
            from 0 to 1, gives a result for each.

    Example:
        >>> float(cornu.metrics.FalseNegatives()([1, 1, 1, 0, 0], [0.9, 0.7, 0.2, 0.6, 0.1]))
        1.0
    """

    _counted = "false_negatives"


def _class_id(class_id: int | None) -> int | None:
    return class_id if class_id is None else errors.whole_number("class_id", class_id, least=0)


class _PrecisionOrRecall(_AtThresholds):
    _direction = "up"
    _error_count: str

    def __init__(
        self,
        thresholds: Thresholds = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype, name)
        self.top_k = top_k if top_k is None else errors.whole_number("top_k", top_k)
        self.class_id = _class_id(class_id)
        self._init_counts(thresholds, "true_positives", self._error_count)


class Precision(_PrecisionOrRecall):
    """The fraction of positive predictions that are right: `TP / (TP + FP)`.

    Predictions are probabilities in the shape of the targets, and any target other than 0 is
    positive. Without any positive prediction, the result is 0.

    Args:
        thresholds: A prediction above this is positive; by default 0.5. A list of thresholds, each
            from 0 to 1, gives a result for each.
        top_k: If given, only each sample's `top_k` highest scores can be positive. Without
            `thresholds`, all of those are.
        class_id: The one class, as an index into the last axis, to compute the metric for. By
            default all are pooled.

    Example:
        >>> float(cornu.metrics.Precision()([1, 0, 1, 1], [0.9, 0.8, 0.1, 0.2]))
        0.5
    """

    _error_count = "false_positives"

    def result(self) -> Tensor:
        return self._squeeze(self._precision())


class Recall(_PrecisionOrRecall):
    """The fraction of positive targets that are found: `TP / (TP + FN)`.

    It is also called sensitivity, or the true positive rate. Predictions are probabilities in the
    shape of the targets, and any target other than 0 is positive. Without any positive target, the
    result is 0.

    Args:
        thresholds: A prediction above this is positive; by default 0.5. A list of thresholds, each
            from 0 to 1, gives a result for each.
        top_k: If given, only each sample's `top_k` highest scores can be positive. Without
            `thresholds`, all of those are.
        class_id: The one class, as an index into the last axis, to compute the metric for. By
            default all are pooled.

    Example:
        >>> float(cornu.metrics.Recall()([1, 1, 1, 1, 0], [0.9, 0.8, 0.7, 0.2, 0.6]))
        0.75
    """

    _error_count = "false_negatives"

    def result(self) -> Tensor:
        return self._squeeze(self._recall())


class _AtOperatingPoint(ConfusionMetric):
    _direction = "up"

    def __init__(
        self, num_thresholds: int, class_id: int | None, name: str | None, dtype: Any
    ) -> None:
        super().__init__(dtype, name)
        self.num_thresholds = errors.whole_number("num_thresholds", num_thresholds)
        self.thresholds, self.class_id = even_thresholds(num_thresholds), _class_id(class_id)
        self._add_totals((num_thresholds,), *COUNTS)

    def _max_subject_to(self, objective: Tensor, constraint: Tensor, least: float) -> Tensor:
        return ops.max(ops.where(constraint >= least, objective, 0))


class PrecisionAtRecall(_AtOperatingPoint):
    """The best precision among the thresholds that reach a given recall.

    Precision is `TP / (TP + FP)`, and recall is `TP / (TP + FN)`. If no threshold qualifies, the
    result is 0. Predictions are probabilities in the shape of the targets, and any target other
    than 0 is positive.

    Args:
        recall: The lowest acceptable recall, from 0 to 1.
        num_thresholds: The number of evenly spaced thresholds from 0 to 1 that are tried.
        class_id: The one class, as an index into the last axis, to compute the metric for. By
            default all are pooled.

    Example:
        >>> metric = cornu.metrics.PrecisionAtRecall(0.9)
        >>> float(metric([1, 1, 1, 0, 0], [0.9, 0.7, 0.2, 0.6, 0.1]))
        0.75
    """

    def __init__(
        self,
        recall: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_thresholds, class_id, name, dtype)
        self.recall = errors.fraction("recall", recall)

    def result(self) -> Tensor:
        return self._max_subject_to(self._precision(), self._recall(), self.recall)


class RecallAtPrecision(_AtOperatingPoint):
    """The best recall among the thresholds that reach a given precision.

    Precision is `TP / (TP + FP)`, and recall is `TP / (TP + FN)`. If no threshold qualifies, the
    result is 0. Predictions are probabilities in the shape of the targets, and any target other
    than 0 is positive.

    Args:
        precision: The lowest acceptable precision, from 0 to 1.
        num_thresholds: The number of evenly spaced thresholds from 0 to 1 that are tried.
        class_id: The one class, as an index into the last axis, to compute the metric for. By
            default all are pooled.

    Example:
        >>> metric = cornu.metrics.RecallAtPrecision(0.9)
        >>> round(float(metric([1, 1, 1, 0, 0], [0.9, 0.7, 0.2, 0.6, 0.1])), 3)
        0.667
    """

    def __init__(
        self,
        precision: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_thresholds, class_id, name, dtype)
        self.precision = errors.fraction("precision", precision)

    def result(self) -> Tensor:
        return self._max_subject_to(self._recall(), self._precision(), self.precision)


class SensitivityAtSpecificity(_AtOperatingPoint):
    """The best sensitivity among the thresholds that reach a given specificity.

    Sensitivity is `TP / (TP + FN)`, and specificity is `TN / (TN + FP)`. If no threshold qualifies,
    the result is 0. Predictions are probabilities in the shape of the targets, and any target other
    than 0 is positive.

    Args:
        specificity: The lowest acceptable specificity, from 0 to 1.
        num_thresholds: The number of evenly spaced thresholds from 0 to 1 that are tried.
        class_id: The one class, as an index into the last axis, to compute the metric for. By
            default all are pooled.

    Example:
        >>> metric = cornu.metrics.SensitivityAtSpecificity(0.9)
        >>> round(float(metric([1, 1, 1, 0, 0], [0.9, 0.7, 0.2, 0.6, 0.1])), 3)
        0.667
    """

    def __init__(
        self,
        specificity: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_thresholds, class_id, name, dtype)
        self.specificity = errors.fraction("specificity", specificity)

    def result(self) -> Tensor:
        return self._max_subject_to(self._recall(), self._specificity(), self.specificity)


class SpecificityAtSensitivity(_AtOperatingPoint):
    """The best specificity among the thresholds that reach a given sensitivity.

    Sensitivity is `TP / (TP + FN)`, and specificity is `TN / (TN + FP)`. If no threshold qualifies,
    the result is 0. Predictions are probabilities in the shape of the targets, and any target other
    than 0 is positive.

    Args:
        sensitivity: The lowest acceptable sensitivity, from 0 to 1.
        num_thresholds: The number of evenly spaced thresholds from 0 to 1 that are tried.
        class_id: The one class, as an index into the last axis, to compute the metric for. By
            default all are pooled.

    Example:
        >>> metric = cornu.metrics.SpecificityAtSensitivity(0.9)
        >>> float(metric([1, 1, 1, 0, 0], [0.9, 0.7, 0.2, 0.6, 0.1]))
        0.5
    """

    def __init__(
        self,
        sensitivity: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_thresholds, class_id, name, dtype)
        self.sensitivity = errors.fraction("sensitivity", sensitivity)

    def result(self) -> Tensor:
        return self._max_subject_to(self._specificity(), self._recall(), self.sensitivity)
