"""The area under the ROC curve and under the precision-recall curve."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cornu import ops
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import shapes_differ, static_shape, to_numpy, to_tensor
from cornu.metrics.confusion import (
    COUNTS,
    ConfusionMetric,
    add_endpoints,
    check_thresholds,
    even_thresholds,
)
from cornu.metrics.counting import as_columns, weighted_pairs


class AUC(ConfusionMetric):
    """The area under the ROC curve or the precision-recall curve of a binary classifier.

    The ROC AUC is the probability that a random positive sample scores higher than a random
    negative one: 1 is perfect, and 0.5 is chance. The precision-recall AUC tells more when
    positives are rare.

    The curve is sampled at fixed thresholds, so the area is approximate, and poor if most
    predictions fall between two of them. Targets are 0 or 1, and predictions are probabilities of
    the same shape.

    Args:
        num_thresholds: The number of evenly spaced thresholds from 0 to 1; at least 2.
        curve: "ROC" for the true positive rate against the false positive rate, "PR" for
            precision against recall, or "PRGAIN" for how far those two lie above guessing.
        summation_method: How the area between two thresholds is estimated: by "interpolation", by
            the lower end ("minoring"), or by the higher end ("majoring").
        thresholds: Your own thresholds between 0 and 1, instead of `num_thresholds` even ones.
        multi_label: Whether to compute an area for each label on the last axis and average those.
            Otherwise all labels are pooled into one curve.
        num_labels: The number of labels, with `multi_label`. By default the first batch tells.
        label_weights: A weight for each label: of its area with `multi_label`, and otherwise of its
            samples.
        from_logits: Whether the predictions are logits, which then go through a sigmoid.

    Example:
        >>> float(cornu.metrics.AUC()([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9]))
        0.75
    """

    _direction = "up"

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        summation_method: str = "interpolation",
        name: str | None = None,
        dtype: Any = None,
        thresholds: Sequence[float] | None = None,
        multi_label: bool = False,
        num_labels: int | None = None,
        label_weights: TensorLike | None = None,
        from_logits: bool = False,
    ) -> None:
        super().__init__(dtype, name)
        self.curve = errors.one_of("curve", str(curve).upper(), ("ROC", "PR", "PRGAIN"))
        methods = ("interpolation", "minoring", "majoring")
        self.summation_method = errors.one_of(
            "summation_method", str(summation_method).lower(), methods
        )
        self._given = None if thresholds is None else sorted(check_thresholds(thresholds))
        if self._given is None:
            self.thresholds = even_thresholds(
                errors.whole_number("num_thresholds", num_thresholds, 2)
            )
        else:
            self.thresholds = add_endpoints(self._given)
        self.num_thresholds = len(self.thresholds)
        self.multi_label, self.num_labels, self.from_logits = multi_label, num_labels, from_logits
        self.label_weights = None
        if label_weights is not None:
            weights = to_numpy(label_weights).tolist()
            self.label_weights = [
                errors.positive("label_weights", w, or_zero=True) for w in weights
            ]
        if num_labels is not None and not multi_label:
            raise ValueError("`num_labels` has no meaning without `multi_label=True`.")
        if not multi_label:
            self._add_totals((self.num_thresholds,), *COUNTS)
        elif num_labels is not None:
            self._add_totals(
                (self.num_thresholds, errors.whole_number("num_labels", num_labels)), *COUNTS
            )

    def _option(self, name: str) -> Any:
        return self._given if name == "thresholds" else super()._option(name)

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> None:
        y_true, scores, weights = weighted_pairs(y_true, y_pred, sample_weight, self._wide_dtype)
        scores = ops.sigmoid(scores) if self.from_logits else scores
        if self.label_weights and shapes_differ(
            tuple(scores.shape)[-1:], (len(self.label_weights),)
        ):
            raise ShapeError(
                f"Metric '{self.name}' has {len(self.label_weights)} `label_weights`, but the "
                f"predictions have shape {static_shape(scores)}."
            )
        if self.multi_label:
            y_true, scores, weights = as_columns(self, y_true, scores, weights)
            if not self.variables:
                self._add_totals((self.num_thresholds, scores.shape[1]), *COUNTS)
            self._count(y_true, scores, weights)
        else:
            weights = weights * to_tensor(self.label_weights or 1, self._wide_dtype)
            self._count(*[ops.reshape(x, (-1, 1)) for x in (y_true, scores, weights)])

    def interpolate_pr_auc(self) -> Tensor:
        """Return the area under the precision-recall curve, interpolated between thresholds.

        The counts are interpolated, since precision itself does not change linearly (Davis and
        Goadrich, 2006).
        """
        tp, predicted = self.true_positives._as_tensor(), self.true_positives + self.false_positives
        tp_gain = tp[:-1] - tp[1:]
        slope = ops.divide_no_nan(tp_gain, predicted[:-1] - predicted[1:])
        growth = ops.where(predicted[1:] > 0, ops.divide_no_nan(predicted[:-1], predicted[1:]), 1)
        areas = slope * (tp_gain + (tp[1:] - slope * predicted[1:]) * ops.log(growth))
        return self._sum_areas(
            ops.divide_no_nan(areas, (tp + self.false_negatives._as_tensor())[1:])
        )

    def _gain(self, mistakes: Any) -> Tensor:
        """Rescale recall or precision so that guessing gets 0 (Flach and Kull, 2015)."""
        hits = self.true_positives._as_tensor()
        odds = ops.divide_no_nan(
            self.false_negatives + hits, self.true_negatives + self.false_positives
        )
        return ops.where(hits > 0, ops.maximum(1 - odds * ops.divide_no_nan(mistakes, hits), 0), 0)

    def _sum_areas(self, strips: Tensor) -> Tensor:
        areas = ops.sum(strips, 0)
        if self.multi_label and self.label_weights:
            weights = to_tensor(self.label_weights, self._wide_dtype)
            return ops.divide_no_nan(ops.sum(areas * weights), ops.sum(weights))
        return ops.mean(areas)

    def result(self) -> Tensor:
        if not self.variables:
            return ops.zeros((), self.dtype)
        if self.curve == "ROC":
            x, y = 1 - self._specificity(), self._recall()
        elif self.curve == "PRGAIN":
            x, y = self._gain(self.false_negatives), self._gain(self.false_positives)
        elif self.summation_method == "interpolation":
            return self.interpolate_pr_auc()
        else:
            x, y = self._recall(), self._precision()
        bound = {"minoring": ops.minimum, "majoring": ops.maximum}.get(self.summation_method)
        heights = (y[:-1] + y[1:]) / 2 if bound is None else bound(y[:-1], y[1:])
        return self._sum_areas((x[:-1] - x[1:]) * heights)
