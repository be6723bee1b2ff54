"""Losses for classes.

Predictions are probabilities, or with `from_logits` raw scores. The output of a softmax or sigmoid
is scored by the logits behind it. Other probabilities are clipped to `config.epsilon()`.
`label_smoothing` mixes that share of the uniform distribution into the targets.
"""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.common import errors
from cornu.common.settings import settings
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.core.masks import set_mask
from cornu.losses.base import (
    LossFunctionWrapper,
    as_labels,
    misfit,
    same_rank,
    takes_labels,
    wide_loss,
)
from cornu.ops.log_probabilities import log_probability


def smoothed(y_true: TensorLike, share: float, classes: Any) -> Tensor:
    """Mix a `share` of the uniform distribution into the targets."""
    if not errors.fraction("label_smoothing", share):
        return y_true
    return ops.add(ops.multiply(y_true, 1 - share), ops.divide(share, classes))


@wide_loss
def binary_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Score yes-or-no predictions, and average along `axis`."""
    y_true, y_pred = same_rank(y_true, y_pred)
    targets = smoothed(y_true, label_smoothing, 2)
    return ops.mean(ops.binary_crossentropy(targets, y_pred, from_logits), axis)


@wide_loss
def categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Score predictions, with classes along `axis`, against one-hot targets."""
    targets = smoothed(y_true, label_smoothing, ops.shape(y_pred)[axis])
    return ops.categorical_crossentropy(targets, y_pred, from_logits, axis)


@takes_labels
@wide_loss
def sparse_categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Score predictions against integer labels. Labels equal to `ignore_class` are masked out."""
    if ignore_class is None and not label_smoothing:
        return ops.sparse_categorical_crossentropy(y_true, y_pred, from_logits, axis)
    y_pred = to_tensor(y_pred)
    labels = as_labels(y_true, y_pred, axis)
    if ignore_class is not None:
        counts = ops.not_equal(labels, ignore_class)
        values = sparse_categorical_crossentropy(
            ops.where(counts, labels, 0), y_pred, from_logits, None, axis, label_smoothing
        )
        values = ops.where(counts, values, 0)
        set_mask(values, counts)
        return values
    targets = ops.one_hot(labels, ops.shape(y_pred)[axis], axis, ops.dtype(y_pred))
    return categorical_crossentropy(targets, y_pred, from_logits, label_smoothing, axis)


@takes_labels
@wide_loss
def categorical_generalized_cross_entropy(
    y_true: TensorLike, y_pred: TensorLike, q: float
) -> Tensor:
    """Compute `(1 - p ** q) / q` for the probability of each integer label.

    A small `q` makes it the cross-entropy. One near 1 is hurt less by wrong labels.
    """
    y_pred = to_tensor(y_pred)
    logs = log_probability(y_pred, settings.epsilon**2)  # the slope is infinite at zero
    chosen = ops.take_along_axis(logs, ops.expand_dims(as_labels(y_true, y_pred), -1), -1)
    return -ops.expm1(q * ops.squeeze(chosen, -1)) / q


@takes_labels
@wide_loss
def ctc(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Score logits (batch, steps, classes) against unaligned labels (batch, length).

    Class 0 is the blank, and pads the end of shorter labels.
    """
    y_true, y_pred = ops.cast(y_true, "int32"), to_tensor(y_pred)
    if len(y_true.shape) != 2 or len(y_pred.shape) != 3:
        raise misfit(y_true, y_pred, "CTC takes (batch, length) and (batch, steps, classes).")
    lengths = ops.count_nonzero(y_true, -1)
    return ops.ctc_loss(y_true, y_pred, lengths, ops.zeros_like(lengths) + ops.shape(y_pred)[1])


class BinaryCrossentropy(LossFunctionWrapper):
    """The cross-entropy of yes-or-no predictions."""

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "binary_crossentropy",
        dtype: Any = None,
    ) -> None:
        options = {"from_logits": from_logits, "label_smoothing": label_smoothing, "axis": axis}
        super().__init__(binary_crossentropy, reduction, name, dtype, **options)


class CategoricalCrossentropy(LossFunctionWrapper):
    """The cross-entropy of class predictions, for one-hot targets."""

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "categorical_crossentropy",
        dtype: Any = None,
    ) -> None:
        options = {"from_logits": from_logits, "label_smoothing": label_smoothing, "axis": axis}
        super().__init__(categorical_crossentropy, reduction, name, dtype, **options)


class SparseCategoricalCrossentropy(LossFunctionWrapper):
    """The cross-entropy of class predictions, for integer labels."""

    def __init__(
        self,
        from_logits: bool = False,
        ignore_class: int | None = None,
        reduction: str | None = "sum_over_batch_size",
        axis: int = -1,
        label_smoothing: float = 0.0,
        name: str = "sparse_categorical_crossentropy",
        dtype: Any = None,
    ) -> None:
        options = {"from_logits": from_logits, "label_smoothing": label_smoothing, "axis": axis}
        fn = sparse_categorical_crossentropy
        super().__init__(fn, reduction, name, dtype, ignore_class=ignore_class, **options)


class CategoricalGeneralizedCrossEntropy(LossFunctionWrapper):
    """A loss for integer labels that may be wrong. `q` lies between 0 and 1."""

    def __init__(
        self,
        q: float = 0.5,
        reduction: str | None = "sum_over_batch_size",
        name: str = "categorical_generalized_cross_entropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(categorical_generalized_cross_entropy, reduction, name, dtype, q=q)
        errors.positive("q", errors.fraction("q", q))


class CTC(LossFunctionWrapper):
    """Connectionist temporal classification, for labels that are not aligned with the steps."""

    def __init__(
        self, reduction: str | None = "sum_over_batch_size", name: str = "ctc", dtype: Any = None
    ) -> None:
        super().__init__(ctc, reduction, name, dtype)
