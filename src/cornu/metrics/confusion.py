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
from cornu.metrics.counting import split_at, weighted_pairs
from cornu.serialization import limits

Thresholds = float | Sequence[float] | None
COUNTS = ("true_positives", "false_positives", "true_negatives", "false_negatives")


def listed_thresholds(thresholds: Thresholds, default: float = 0.5) -> list[float]:
    """Check one threshold, or several."""
    if thresholds is None:
        return [default]
    if not (given := np.ravel(thresholds).tolist()):
        raise ValueError("`thresholds` is empty. Give at least one, or None.")
    return [errors.fraction("thresholds", threshold) for threshold in given]


def with_ends(inner: Iterable[float]) -> list[float]:
    """Add a threshold that every probability is above, and one that none is."""
    return [-settings.epsilon, *inner, 1 + settings.epsilon]


def evenly_spaced(count: int) -> list[float]:
    """Give `count` thresholds from 0 to 1."""
    limits.require_count(count, "thresholds")
    return with_ends(i / (count - 1) for i in range(1, count - 1)) if count > 1 else [0.5]


class Confusion(Metric):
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
        """Take in a batch of targets and predictions of one shape."""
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
        is_yes = ops.not_equal(y_true, 0)
        sides = {
            ("true_positives", "false_negatives"): is_yes,
            ("false_positives", "true_negatives"): ops.logical_not(is_yes),
        }
        for names, side in sides.items():
            if kept := {name: vars(self)[name] for name in names if name in vars(self)}:
                sums = split_at(self.thresholds, scores, ops.where(side, weights, 0))
                for name, variable in kept.items():
                    blocks = ops.reshape(sums[names.index(name)], (-1, *variable.shape))
                    self._accumulate(name, blocks)

    def _precision(self) -> Tensor:
        return ops.divide_no_nan(self.true_positives, self.true_positives + self.false_positives)

    def _recall(self) -> Tensor:
        return ops.divide_no_nan(self.true_positives, self.true_positives + self.false_negatives)

    def _specificity(self) -> Tensor:
        return ops.divide_no_nan(self.true_negatives, self.true_negatives + self.false_positives)


class _AtThresholds(Confusion):
    def _start(self, thresholds: Thresholds, *counts: str) -> None:
        self._given = thresholds
        # With `top_k` alone, it is enough to be among the best.
        self.thresholds = listed_thresholds(thresholds, 0.5 if self.top_k is None else -math.inf)
        self._add_totals((len(self.thresholds),), *counts)

    def _option(self, name: str) -> Any:
        return self._given if name == "thresholds" else super()._option(name)

    def _each(self, values: Tensor) -> Tensor:
        return values[0] if len(self.thresholds) == 1 else values


class _Count(_AtThresholds):
    _counted: str
    _rounds_result = False

    def __init__(
        self, thresholds: Thresholds = None, name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(dtype, name)
        self._direction = "up" if self._counted.startswith("true") else "down"
        self._start(thresholds, self._counted)

    def result(self) -> Tensor:
        return self._each(ops.copy(getattr(self, self._counted)))


class TruePositives(_Count):
    """How many positive targets are predicted, at each of `thresholds`; by default 0.5."""

    _counted = "true_positives"


class FalsePositives(_Count):
    """How many negative targets are predicted to be positive. See `TruePositives`."""

    _counted = "false_positives"


class TrueNegatives(_Count):
    """How many negative targets are predicted. See `TruePositives`."""

    _counted = "true_negatives"


class FalseNegatives(_Count):
    """How many positive targets are missed. See `TruePositives`."""

    _counted = "false_negatives"


def _class_id(class_id: int | None) -> int | None:
    return class_id if class_id is None else errors.whole_number("class_id", class_id, least=0)


class _Rate(_AtThresholds):
    _direction = "up"
    _mistakes: str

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
        self._start(thresholds, "true_positives", self._mistakes)


class Precision(_Rate):
    """The share of positive predictions that are right.

    Args:
        thresholds: One, by default 0.5, or a list, which gives a result for each.
        top_k: Only so many of a sample's highest scores can be positive.
        class_id: The one position on the last axis that counts.

    >>> float(Precision()([1, 0, 1, 1], [0.9, 0.8, 0.1, 0.2]))
    0.5
    """

    _mistakes = "false_positives"

    def result(self) -> Tensor:
        return self._each(self._precision())


class Recall(_Rate):
    """The share of positive targets that are found. See `Precision` for the arguments."""

    _mistakes = "false_negatives"

    def result(self) -> Tensor:
        return self._each(self._recall())


class _Best(Confusion):
    _direction = "up"

    def __init__(
        self, num_thresholds: int, class_id: int | None, name: str | None, dtype: Any
    ) -> None:
        super().__init__(dtype, name)
        self.num_thresholds = errors.whole_number("num_thresholds", num_thresholds)
        self.thresholds, self.class_id = evenly_spaced(num_thresholds), _class_id(class_id)
        self._add_totals((num_thresholds,), *COUNTS)

    def _best(self, wanted: Tensor, other: Tensor, least: float) -> Tensor:
        return ops.max(ops.where(other >= least, wanted, 0))


class PrecisionAtRecall(_Best):
    """The best precision among the thresholds whose recall is at least the one given."""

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
        return self._best(self._precision(), self._recall(), self.recall)


class RecallAtPrecision(_Best):
    """The best recall among the thresholds whose precision is at least the one given."""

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
        return self._best(self._recall(), self._precision(), self.precision)


class SensitivityAtSpecificity(_Best):
    """The best sensitivity among the thresholds whose specificity is at least the one given."""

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
        return self._best(self._recall(), self._specificity(), self.specificity)


class SpecificityAtSensitivity(_Best):
    """The best specificity among the thresholds whose sensitivity is at least the one given."""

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
        return self._best(self._specificity(), self._recall(), self.sensitivity)
