"""Cross-entropies in which easy samples count less: by `(1 - p) ** gamma`, if `p` is the right one.

`alpha` weights the classes. See `crossentropy` for `from_logits` and `label_smoothing`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cornu import ops
from cornu.common.errors import ShapeError
from cornu.common.settings import settings
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.core.masks import set_mask
from cornu.losses.base import (
    LossFunctionWrapper,
    as_labels,
    misfit,
    same_rank,
    takes_labels,
    wide_loss,
)
from cornu.losses.crossentropy import smoothed
from cornu.ops.log_probabilities import binary_log_probabilities, log_probabilities, log_sigmoids
from cornu.serialization.configurable import without_self


def _focus(missed: Tensor, gamma: float) -> Tensor:
    # For a `gamma` below 1 the slope is infinite at zero.
    return ops.power(ops.maximum(missed, settings.epsilon), gamma)


@wide_loss
def binary_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Score yes-or-no predictions. Class balancing weights yes by `alpha`, no by `1 - alpha`."""
    y_true, y_pred = same_rank(y_true, y_pred)
    yes = smoothed(ops.cast(y_true, ops.dtype(y_pred)), label_smoothing, 2)
    if shapes_differ(tuple(y_true.shape), tuple(y_pred.shape)):
        raise misfit(y_true, y_pred, "Give one target for each prediction.")
    log_yes, log_no = log_sigmoids(y_pred) if from_logits else binary_log_probabilities(y_pred)
    missed = yes * ops.exp(log_no) + (1 - yes) * ops.exp(log_yes)
    values = ((yes - 1) * log_no - yes * log_yes) * _focus(missed, gamma)
    if apply_class_balancing:
        values = values * (yes * alpha + (1 - yes) * (1 - alpha))
    return ops.mean(values, axis)


@wide_loss
def categorical_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    alpha: float | Sequence[float] = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Score predictions against one-hot targets. `alpha` is one number, or one for each class."""
    y_true, y_pred = to_tensor(y_true), to_tensor(y_pred)
    if shapes_differ(tuple(y_true.shape), tuple(y_pred.shape)):
        raise misfit(y_true, y_pred, "For integer labels, use the sparse form of the loss.")
    logs = ops.log_softmax(y_pred, axis) if from_logits else log_probabilities(y_pred, axis)
    y_true, logs = ops.moveaxis(y_true, axis, -1), ops.moveaxis(logs, axis, -1)
    weights = to_tensor(alpha, ops.dtype(logs))
    if len(weights.shape) and shapes_differ(tuple(weights.shape), tuple(logs.shape)[-1:]):
        raise ShapeError(
            f"`alpha` has shape {tuple(weights.shape)}, but there are {logs.shape[-1]} classes."
        )
    targets = smoothed(y_true, label_smoothing, ops.shape(logs)[-1])
    return -ops.sum(ops.multiply(targets, logs) * weights * _focus(-ops.expm1(logs), gamma), -1)


@takes_labels
@wide_loss
def sparse_categorical_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    alpha: float | Sequence[float] = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
) -> Tensor:
    """Score predictions against integer labels. Those equal to `ignore_class` are masked out.

    Any other label that is no class gives NaN.
    """
    y_pred = to_tensor(y_pred)
    labels, classes = ops.cast(as_labels(y_true, y_pred, axis), "int32"), ops.shape(y_pred)[axis]
    targets = ops.one_hot(labels, classes, axis, ops.dtype(y_pred))
    values = categorical_focal_crossentropy(targets, y_pred, alpha, gamma, from_logits, axis=axis)
    values = ops.where(ops.logical_and(labels >= 0, labels < classes), values, math.nan)
    if ignore_class is not None:
        counts = ops.not_equal(labels, ignore_class)
        values = ops.where(counts, values, 0)
        set_mask(values, counts)
    return values


class BinaryFocalCrossentropy(LossFunctionWrapper):
    """The focal cross-entropy of yes-or-no predictions."""

    def __init__(
        self,
        apply_class_balancing: bool = False,
        alpha: float = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "binary_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(binary_focal_crossentropy, **without_self(locals()))


class CategoricalFocalCrossentropy(LossFunctionWrapper):
    """The focal cross-entropy of class predictions, for one-hot targets."""

    def __init__(
        self,
        alpha: float | Sequence[float] = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "categorical_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(categorical_focal_crossentropy, **without_self(locals()))


class SparseCategoricalFocalCrossentropy(LossFunctionWrapper):
    """The focal cross-entropy of class predictions, for integer labels."""

    def __init__(
        self,
        alpha: float | Sequence[float] = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "sparse_categorical_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(sparse_categorical_focal_crossentropy, **without_self(locals()))
