"""Cross-entropy losses for classification.

Predictions are probabilities, or with `from_logits` raw scores. The output of a softmax or sigmoid
is scored by the logits behind it. Other probabilities are clipped to `config.epsilon()`.
`label_smoothing` mixes that fraction of the uniform distribution into the targets.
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
    match_ranks,
    takes_labels,
    target_shape_error,
    upcasts_half,
)
from cornu.ops.log_probabilities import log_probability


def smooth_labels(y_true: TensorLike, smoothing: float, classes: Any) -> Tensor:
    """Mix the fraction `smoothing` of the uniform distribution into the targets."""
    if not errors.fraction("label_smoothing", smoothing):
        return y_true
    return ops.add(ops.multiply(y_true, 1 - smoothing), ops.divide(smoothing, classes))


@upcasts_half
def binary_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Compute each sample's cross-entropy for binary or multi-label classification.

    For the predicted probability `p`, the loss is
    `-mean(y_true * log(p) + (1 - y_true) * log(1 - p))`. If the predictions come from a softmax or
    sigmoid, it is computed from the logits behind them, so a confident mistake keeps its gradient.
    Other probabilities are clipped to `config.epsilon()` from 0 and 1.

    Args:
        y_true: The targets, from 0 to 1.
        y_pred: The predicted probabilities or logits, of the same shape.
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        label_smoothing: How far to move the targets towards 0.5, from 0 (not at all) to 1.
        axis: The axis to average over.

    Returns:
        The loss of each sample: the shape of `y_pred` without `axis`.

    Example:
        >>> loss = cornu.losses.binary_crossentropy([[1.0], [0.0]], [[0.9], [0.2]])
        >>> [round(float(value), 3) for value in loss]
        [0.105, 0.223]
    """
    y_true, y_pred = match_ranks(y_true, y_pred)
    targets = smooth_labels(y_true, label_smoothing, 2)
    return ops.mean(ops.binary_crossentropy(targets, y_pred, from_logits), axis)


@upcasts_half
def categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Compute each sample's cross-entropy for classification with one-hot targets.

    For the predicted probabilities `p`, the loss is `-sum(y_true * log(p))`. If the predictions
    come from a softmax or sigmoid, it is computed from the logits behind them, so a confident
    mistake keeps its gradient. Other probabilities are clipped to `config.epsilon()` from 0 and 1.

    Args:
        y_true: One-hot targets, or any distribution over the classes.
        y_pred: The predicted probabilities or logits, of the same shape.
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        label_smoothing: The fraction of the uniform distribution, from 0 to 1, to mix into the
            targets. It discourages overconfidence.
        axis: The axis of the classes.

    Returns:
        The loss of each sample: the shape of `y_pred` without `axis`.

    Example:
        >>> loss = cornu.losses.categorical_crossentropy([[0.0, 1.0, 0.0]], [[0.1, 0.8, 0.1]])
        >>> round(float(loss[0]), 3)
        0.223
    """
    targets = smooth_labels(y_true, label_smoothing, ops.shape(y_pred)[axis])
    return ops.categorical_crossentropy(targets, y_pred, from_logits, axis)


@takes_labels
@upcasts_half
def sparse_categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Compute each sample's cross-entropy for classification with integer labels.

    For the predicted probabilities `p`, the loss is `-log(p[y_true])`. If the predictions come from
    a softmax or sigmoid, it is computed from the logits behind them, so a confident mistake keeps
    its gradient. Other probabilities are clipped to `config.epsilon()` from 0 and 1.

    Args:
        y_true: Integer labels, in the shape of `y_pred` without the axis of classes (or with size 1
            there).
        y_pred: The predicted probabilities or logits of each class.
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        ignore_class: A label to leave out, such as that of padding. Its losses are zero, and
            masked.
        axis: The axis of the classes.
        label_smoothing: The fraction of the uniform distribution, from 0 to 1, to mix into the
            targets. It discourages overconfidence.

    Returns:
        The loss of each sample: the shape of `y_pred` without `axis`.

    Example:
        >>> loss = cornu.losses.sparse_categorical_crossentropy([1], [[0.1, 0.8, 0.1]])
        >>> round(float(loss[0]), 3)
        0.223
    """
    if ignore_class is None and not label_smoothing:
        return ops.sparse_categorical_crossentropy(y_true, y_pred, from_logits, axis)
    y_pred = to_tensor(y_pred)
    labels = as_labels(y_true, y_pred, axis)
    if ignore_class is not None:
        mask = ops.not_equal(labels, ignore_class)
        values = sparse_categorical_crossentropy(
            ops.where(mask, labels, 0), y_pred, from_logits, None, axis, label_smoothing
        )
        values = ops.where(mask, values, 0)
        set_mask(values, mask)
        return values
    targets = ops.one_hot(labels, ops.shape(y_pred)[axis], axis, ops.dtype(y_pred))
    return categorical_crossentropy(targets, y_pred, from_logits, label_smoothing, axis)


@takes_labels
@upcasts_half
def categorical_generalized_cross_entropy(
    y_true: TensorLike, y_pred: TensorLike, q: float
) -> Tensor:
    """Compute each sample's generalised cross-entropy, for noisy integer labels.

    For the probability `p` of the true class, the loss is `(1 - p ** q) / q` (Zhang and Sabuncu,
    2018). Wrong labels disturb it less than they disturb the cross-entropy.

    Args:
        y_true: Integer labels, in the shape of `y_pred` without its last axis.
        y_pred: The predicted probabilities, with the classes on the last axis.
        q: A number above 0 and at most 1. Near 0 the loss becomes the cross-entropy. At 1 it is
            `1 - p`, which tolerates wrong labels best but trains more slowly.

    Returns:
        The loss of each sample, in the shape of the labels.

    Example:
        >>> loss = cornu.losses.categorical_generalized_cross_entropy([1], [[0.36, 0.64]], q=0.5)
        >>> round(float(loss[0]), 3)
        0.4
    """
    y_pred = to_tensor(y_pred)
    log_probs = log_probability(y_pred, settings.epsilon**2)  # the gradient is infinite at zero
    chosen = ops.take_along_axis(log_probs, ops.expand_dims(as_labels(y_true, y_pred), -1), -1)
    return -ops.expm1(q * ops.squeeze(chosen, -1)) / q


@takes_labels
@upcasts_half
def ctc(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compute each sequence's connectionist temporal classification (CTC) loss.

    The loss is the negative log-probability of the label sequence, summed over all its alignments
    with the time steps (Graves et al., 2006). Use it for speech or handwriting recognition, where
    you know what was said but not when. Class 0 is the blank. Labels that cannot fit into the steps
    give infinity, with no gradient.

    Args:
        y_true: Integer labels of shape `(batch, length)`. Pad shorter ones with 0 at the end.
        y_pred: Logits of shape `(batch, steps, classes)`. All steps count.

    Returns:
        The losses, of shape `(batch,)`.

    Example:
        >>> loss = cornu.losses.ctc([[1]], ops.zeros((1, 2, 2)))
        >>> round(float(ops.exp(-loss[0])), 2)  # three of the four paths spell the label
        0.75
    """
    y_true, y_pred = ops.cast(y_true, "int32"), to_tensor(y_pred)
    if len(y_true.shape) != 2 or len(y_pred.shape) != 3:
        raise target_shape_error(
            y_true, y_pred, "CTC takes (batch, length) and (batch, steps, classes)."
        )
    lengths = ops.count_nonzero(y_true, -1)
    return ops.ctc_loss(y_true, y_pred, lengths, ops.zeros_like(lengths) + ops.shape(y_pred)[1])


class BinaryCrossentropy(LossFunctionWrapper):
    """The cross-entropy loss for binary and multi-label classification.

    Targets lie between 0 and 1, and have the shape of the predictions. For the predicted
    probability `p`, a sample's loss is `-mean(y_true * log(p) + (1 - y_true) * log(1 - p))`.

    The model may end in a softmax or sigmoid. The loss is then computed from the logits behind it
    on every backend, so a confident mistake keeps its gradient, and may cost more than in Keras.
    The logits follow the probabilities through casts, reshapes, transposes, nested models and
    `cornu.jit`. After other ops, such as slicing or averaging, probabilities are clipped to
    `config.epsilon()` from 0 and 1, and have no gradient beyond that: apply the activation last, or
    use `from_logits=True`.

    Args:
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        label_smoothing: How far to move the targets towards 0.5, from 0 (not at all) to 1.
        axis: The axis that each sample's loss is averaged over.
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> loss = cornu.losses.BinaryCrossentropy()
        >>> round(float(loss([[1.0], [0.0]], [[0.9], [0.2]])), 3)
        0.164
    """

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
    """The cross-entropy loss for classification with one-hot targets.

    For the predicted probabilities `p`, a sample's loss is `-sum(y_true * log(p))`. Targets have
    the shape of the predictions. For integer labels, use `SparseCategoricalCrossentropy`.

    The model may end in a softmax or sigmoid. The loss is then computed from the logits behind it
    on every backend, so a confident mistake keeps its gradient, and may cost more than in Keras.
    The logits follow the probabilities through casts, reshapes, transposes, nested models and
    `cornu.jit`. After other ops, such as slicing or averaging, probabilities are clipped to
    `config.epsilon()` from 0 and 1, and have no gradient beyond that: apply the activation last, or
    use `from_logits=True`.

    Args:
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        label_smoothing: The fraction of the uniform distribution, from 0 to 1, to mix into the
            targets. It discourages overconfidence.
        axis: The axis of the classes.
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> loss = cornu.losses.CategoricalCrossentropy()
        >>> round(float(loss([[0.0, 1.0, 0.0]], [[0.1, 0.8, 0.1]])), 3)
        0.223
    """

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
    """The cross-entropy loss for classification with integer labels.

    This is the usual loss of classifiers and language models. For the predicted probabilities `p`,
    a sample's loss is `-log(p[y_true])`. Labels have the shape of the predictions without the axis
    of classes. `fit` refuses a label outside 0 to `classes - 1` before it changes a weight, unless
    it is `ignore_class`, or `train_step` or `compute_loss` is your own.

    The model may end in a softmax or sigmoid. The loss is then computed from the logits behind it
    on every backend, so a confident mistake keeps its gradient, and may cost more than in Keras.
    The logits follow the probabilities through casts, reshapes, transposes, nested models and
    `cornu.jit`. After other ops, such as slicing or averaging, probabilities are clipped to
    `config.epsilon()` from 0 and 1, and have no gradient beyond that: apply the activation last, or
    use `from_logits=True`.

    Args:
        from_logits: Whether `y_pred` holds logits (raw scores) instead of probabilities.
        ignore_class: A label to leave out, such as that of padding. It does not count towards the
            mean, either.
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.
        axis: The axis of the classes.
        label_smoothing: The fraction of the uniform distribution, from 0 to 1, to mix into the
            targets. It discourages overconfidence.

    Example:
        >>> loss = cornu.losses.SparseCategoricalCrossentropy(ignore_class=-1)
        >>> round(float(loss([1, -1], [[0.2, 0.8], [0.5, 0.5]])), 3)  # -log(0.8)
        0.223
    """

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
    """The generalised cross-entropy loss, for classification with noisy integer labels.

    For the probability `p` of the true class, the loss is `(1 - p ** q) / q` (Zhang and Sabuncu,
    2018). Wrong labels disturb it less than they disturb the cross-entropy. Predictions are
    probabilities, with the classes on the last axis.

    Args:
        q: A number above 0 and at most 1. Near 0 the loss becomes the cross-entropy. At 1 it is
            `1 - p`, which tolerates wrong labels best but trains more slowly.
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> loss = cornu.losses.CategoricalGeneralizedCrossEntropy(q=0.5)
        >>> round(float(loss([1], [[0.36, 0.64]])), 3)
        0.4
    """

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
    """The connectionist temporal classification loss, for sequences without an alignment.

    The loss is the negative log-probability of the label sequence, summed over all its alignments
    with the time steps (Graves et al., 2006). Use it for speech or handwriting recognition, where
    you know what was said but not when. Class 0 is the blank. Labels that cannot fit into the steps
    give infinity, with no gradient.

    Targets are integers of shape `(batch, length)`, padded with 0 at the end. Predictions are
    logits of shape `(batch, steps, classes)`.

    Args:
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> loss = cornu.losses.CTC()([[1]], ops.zeros((1, 2, 2)))
        >>> round(float(ops.exp(-loss)), 2)  # three of the four paths spell the label
        0.75
    """

    def __init__(
        self, reduction: str | None = "sum_over_batch_size", name: str = "ctc", dtype: Any = None
    ) -> None:
        super().__init__(ctc, reduction, name, dtype)
