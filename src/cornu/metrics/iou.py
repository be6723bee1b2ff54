"""Intersection over union, for segmentation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cornu import ops
from cornu.common import dtypes, errors
from cornu.common.settings import settings
from cornu.common.types import Tensor, TensorLike
from cornu.core.masks import get_mask, set_mask
from cornu.core.variable import Variable
from cornu.metrics.base import Metric
from cornu.metrics.counting import weighted_pairs
from cornu.metrics.summation import block_histograms
from cornu.serialization import limits
from cornu.serialization.configurable import without_self


class IoU(Metric):
    """The intersection over union for segmentation, averaged over chosen classes.

    A class's IoU (Jaccard index) is `TP / (TP + FP + FN)` over all pixels seen. A class that occurs
    in neither targets nor predictions is left out of the mean. Counts are floats, so sample weights
    may be fractions. Targets outside the classes, such as 255 for void pixels, are passed over. A
    prediction outside them makes the result NaN.

    Args:
        num_classes: The number of classes.
        target_class_ids: The classes to average over. Give one for that class's own IoU.
        ignore_class: A target label whose pixels are left out, such as 255 for unlabelled ones.
        sparse_y_true: Whether the targets are integer labels, and not one-hot.
        sparse_y_pred: Whether the predictions are integer labels. Pass False for probabilities or
            logits.
        axis: The axis of the classes, in inputs that are not integer labels.

    Example:
        >>> metric = cornu.metrics.IoU(num_classes=2, target_class_ids=[0])
        >>> float(metric([0, 0, 1, 1], [0, 1, 1, 1]))
        0.5
    """

    _direction = "up"
    total_cm: Variable
    strays: Variable

    def __init__(
        self,
        num_classes: int,
        target_class_ids: Sequence[int],
        name: str | None = None,
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_true: bool = True,
        sparse_y_pred: bool = True,
        axis: int = -1,
    ) -> None:
        super().__init__(dtype, name)
        if self.dtype not in dtypes.FLOATS:  # as Keras writes, but weights may be fractions
            self.dtype = settings.floatx
        self.num_classes = errors.whole_number("num_classes", num_classes)
        limits.require_count(num_classes, "classes")
        self.target_class_ids = list(target_class_ids)
        if not self.target_class_ids or not set(target_class_ids) <= set(range(num_classes)):
            raise ValueError(
                f"`target_class_ids` {target_class_ids} must be some of 0 to {num_classes - 1}."
            )
        self.ignore_class, self.axis = ignore_class, axis
        self.sparse_y_true, self.sparse_y_pred = sparse_y_true, sparse_y_pred
        self._add_totals((num_classes, num_classes), "total_cm")
        self._add_totals((), "strays")

    def _predicted(self, y_pred: TensorLike) -> Tensor:
        return ops.copy(y_pred) if self.sparse_y_pred else ops.argmax(y_pred, self.axis)

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> None:
        """Add a batch to the confusion matrix.

        Args:
            y_true: The targets: integer labels, or one-hot without `sparse_y_true`.
            y_pred: The predictions: integer labels, or scores without `sparse_y_pred`.
            sample_weight: A weight for each sample, or each pixel. By default all weigh 1.
        """
        predicted = self._predicted(y_pred)
        set_mask(predicted, get_mask(y_pred))
        y_true = y_true if self.sparse_y_true else ops.argmax(y_true, self.axis)
        *pair, weights = (
            ops.reshape(x, (-1,))
            for x in weighted_pairs(y_true, predicted, sample_weight, "float32")
        )
        if self.ignore_class is not None:
            weights = ops.where(ops.equal(pair[0], self.ignore_class), 0, weights)
        count = self.num_classes
        is_void = ops.logical_or(pair[0] < 0, pair[0] >= count)  # such as 255, for an outline
        weights = ops.where(is_void, 0, weights)
        is_class = ops.logical_and(*[ops.logical_and(x >= 0, x < count) for x in pair])
        row, column = (ops.cast(x, "int32") for x in pair)
        cells = ops.where(is_class, row * count + column, count**2)
        sums = block_histograms(cells, weights, count**2 + 1)
        self._accumulate("total_cm", ops.reshape(sums[:, :-1], (-1, count, count)))
        self._accumulate("strays", sums[:, -1])

    def result(self) -> Tensor:
        intersection = ops.diagonal(self.total_cm)
        union = ops.sum(self.total_cm, 0) + ops.sum(self.total_cm, 1) - intersection
        intersection, union = (ops.take(x, self.target_class_ids) for x in (intersection, union))
        mean = ops.divide_no_nan(
            ops.sum(ops.divide_no_nan(intersection, union)), ops.sum(ops.sign(union))
        )
        return ops.where(self.strays > 0, math.nan, mean)


class MeanIoU(IoU):
    """The intersection over union for segmentation, averaged over all classes (mIoU).

    A class's IoU (Jaccard index) is `TP / (TP + FP + FN)` over all pixels seen. A class that occurs
    in neither targets nor predictions is left out of the mean. Counts are floats, so sample weights
    may be fractions. Targets outside the classes, such as 255 for void pixels, are passed over. A
    prediction outside them makes the result NaN.

    Args:
        num_classes: The number of classes.
        ignore_class: A target label whose pixels are left out, such as 255 for unlabelled ones.
        sparse_y_true: Whether the targets are integer labels, and not one-hot.
        sparse_y_pred: Whether the predictions are integer labels. Pass False for probabilities or
            logits.
        axis: The axis of the classes, in inputs that are not integer labels.

    Example:
        >>> round(float(cornu.metrics.MeanIoU(num_classes=2)([0, 0, 1, 1], [0, 1, 1, 1])), 3)
        0.583
    """

    def __init__(
        self,
        num_classes: int,
        name: str | None = None,
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_true: bool = True,
        sparse_y_pred: bool = True,
        axis: int = -1,
    ) -> None:
        super().__init__(target_class_ids=range(num_classes), **without_self(locals()))


class OneHotIoU(IoU):
    """The intersection over union for one-hot targets, averaged over chosen classes.

    A class's IoU (Jaccard index) is `TP / (TP + FP + FN)` over all pixels seen. A class that occurs
    in neither targets nor predictions is left out of the mean. Counts are floats, so sample weights
    may be fractions.

    Args:
        num_classes: The number of classes.
        target_class_ids: The classes to average over. Give one for that class's own IoU.
        ignore_class: A target class whose pixels are left out.
        sparse_y_pred: Whether the predictions are integer labels. Pass False for probabilities or
            logits.
        axis: The axis of the classes, in inputs that are not integer labels.

    Example:
        >>> metric = cornu.metrics.OneHotIoU(num_classes=2, target_class_ids=[1])
        >>> float(metric([[1, 0], [1, 0], [0, 1]], [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]]))
        0.5
    """

    def __init__(
        self,
        num_classes: int,
        target_class_ids: Sequence[int],
        name: str | None = None,
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_pred: bool = False,
        axis: int = -1,
    ) -> None:
        super().__init__(sparse_y_true=False, **without_self(locals()))


class OneHotMeanIoU(MeanIoU):
    """The intersection over union for one-hot targets, averaged over all classes.

    A class's IoU (Jaccard index) is `TP / (TP + FP + FN)` over all pixels seen. A class that occurs
    in neither targets nor predictions is left out of the mean. Counts are floats, so sample weights
    may be fractions.

    Args:
        num_classes: The number of classes.
        ignore_class: A target class whose pixels are left out.
        sparse_y_pred: Whether the predictions are integer labels. Pass False for probabilities or
            logits.
        axis: The axis of the classes, in inputs that are not integer labels.

    Example:
        >>> metric = cornu.metrics.OneHotMeanIoU(num_classes=2)
        >>> float(metric([[1, 0], [1, 0], [0, 1]], [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]]))
        0.5
    """

    def __init__(
        self,
        num_classes: int,
        name: str | None = None,
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_pred: bool = False,
        axis: int = -1,
    ) -> None:
        super().__init__(sparse_y_true=False, **without_self(locals()))


class BinaryIoU(IoU):
    """The intersection over union for binary segmentation, from targets of 0 or 1 and scores.

    A class's IoU (Jaccard index) is `TP / (TP + FP + FN)` over all pixels seen. A class that occurs
    in neither targets nor predictions is left out of the mean. Counts are floats, so sample weights
    may be fractions.

    Args:
        target_class_ids: The classes to average over: `[1]` for the foreground alone, `[0]` for the
            background, or both.
        threshold: A score of at least this predicts class 1. Use 0 for logits.

    Example:
        >>> metric = cornu.metrics.BinaryIoU(target_class_ids=[1])
        >>> round(float(metric([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.9])), 3)
        0.667
    """

    def __init__(
        self,
        target_class_ids: Sequence[int] = (0, 1),
        threshold: float = 0.5,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(2, target_class_ids, name, dtype)
        self.threshold = threshold

    def _predicted(self, y_pred: TensorLike) -> Tensor:
        return ops.greater_equal(ops.cast(y_pred, self._wide_dtype), self.threshold)
