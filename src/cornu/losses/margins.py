"""Margin losses: the hinge losses and the circle loss."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.core.masks import set_mask
from cornu.losses.base import LossFunctionWrapper, broadcastable, target_shape_error, upcasts_half
from cornu.serialization.configurable import without_self


def _hinge_terms(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    y_true, y_pred = broadcastable(y_true, y_pred)
    y_true = ops.cast(y_true, ops.dtype(y_pred))
    is_binary = ops.all(ops.logical_or(ops.equal(y_true, 0), ops.equal(y_true, 1)))
    return ops.relu(1 - ops.where(is_binary, 2 * y_true - 1, y_true) * y_pred)


@upcasts_half
def hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compute each sample's hinge loss, `mean(max(1 - y_true * y_pred, 0))`.

    Args:
        y_true: Targets are -1 or 1. A batch whose targets are all 0 or 1 is converted to that.
        y_pred: Raw scores of the same shape, whose sign is the predicted class.

    Returns:
        The loss of each sample: the inputs' shape without the last axis.

    Example:
        >>> loss = cornu.losses.hinge([[1.0], [-1.0]], [[0.5], [-2.0]])
        >>> [float(value) for value in loss]
        [0.5, 0.0]
    """
    return ops.mean(_hinge_terms(y_true, y_pred), -1)


@upcasts_half
def squared_hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compute each sample's squared hinge loss, `mean(max(1 - y_true * y_pred, 0) ** 2)`.

    Args:
        y_true: Targets are -1 or 1. A batch whose targets are all 0 or 1 is converted to that.
        y_pred: Raw scores of the same shape, whose sign is the predicted class.

    Returns:
        The loss of each sample: the inputs' shape without the last axis.

    Example:
        >>> loss = cornu.losses.squared_hinge([[1.0], [-1.0]], [[0.5], [-2.0]])
        >>> [float(value) for value in loss]
        [0.25, 0.0]
    """
    return ops.mean(ops.square(_hinge_terms(y_true, y_pred)), -1)


@upcasts_half
def categorical_hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Compute each sample's multi-class hinge loss.

    A sample's loss is `max(1 + max((1 - y_true) * y_pred) - sum(y_true * y_pred), 0)`. It is zero
    once the true class scores at least 1, and leads every other class by at least 1.

    Args:
        y_true: One-hot targets, with the classes on the last axis.
        y_pred: Raw scores of the same shape.

    Returns:
        The loss of each sample: the inputs' shape without the last axis.

    Example:
        >>> float(cornu.losses.categorical_hinge([[0.0, 1.0]], [[1.0, 1.5]])[0])
        0.5
    """
    y_true, y_pred = broadcastable(y_true, y_pred)
    true_scores = ops.multiply(y_true, y_pred)
    return ops.relu(1 + ops.max(y_pred - true_scores, -1) - ops.sum(true_scores, -1))


@upcasts_half
def circle(
    y_true: TensorLike,
    y_pred: TensorLike,
    ref_labels: TensorLike | None = None,
    ref_embeddings: TensorLike | None = None,
    remove_diagonal: bool = True,
    gamma: float = 80,
    margin: float = 0.4,
) -> Tensor:
    """Compute each sample's circle loss, for metric learning.

    It pulls embeddings with equal labels together and pushes others apart (Sun et al., 2020). With
    the cosine similarities `p` of a sample's positive pairs and `n` of its negative pairs, its loss
    is:

        pull = gamma * relu(1 + margin - p) * (1 - margin - p)
        push = gamma * relu(n + margin) * (n - margin)
        loss = softplus(logsumexp(pull) + logsumexp(push))

    A sample that has no positive or no negative pair is masked out.

    Args:
        y_true: Integer labels of shape `(batch,)`.
        y_pred: Embeddings of unit length, of shape `(batch, features)`.
        ref_labels: The labels of the embeddings to compare with; by default `y_true`.
        ref_embeddings: The embeddings to compare with; by default `y_pred`.
        remove_diagonal: Whether sample `i` and reference `i` are left out of the positive pairs.
            Turn it off if the references are other samples.
        gamma: The scale of the similarities. A larger one concentrates on the hardest pairs.
        margin: How far a similarity may stay from its goal of 1 or 0.

    Returns:
        The losses, of shape `(batch,)`.

    Example:
        >>> embeddings = [[1.0, 0.0], [0.6, 0.8], [0.0, 1.0]]
        >>> loss = cornu.losses.circle([0, 0, 1], embeddings)
        >>> [round(float(value), 1) for value in loss]
        [0.0, 38.4, 0.0]
    """
    y_true, y_pred = to_tensor(y_true), to_tensor(y_pred)
    if len(y_pred.shape) != 2 or tuple(y_true.shape)[1:] not in ((), (1,)):
        raise target_shape_error(
            y_true, y_pred, "Give one integer label and one vector for each sample."
        )
    references = y_pred if ref_embeddings is None else ref_embeddings
    labels = y_true if ref_labels is None else ref_labels
    similarity = ops.minimum(ops.matmul(y_pred, ops.transpose(references)), 1)
    positives = ops.equal(ops.reshape(y_true, (-1, 1)), ops.reshape(labels, (1, -1)))
    negatives = ops.logical_not(positives)
    if remove_diagonal:
        rows, columns = ops.shape(positives)
        positives = ops.logical_and(
            positives, ops.not_equal(ops.arange(rows)[:, None], ops.arange(columns))
        )
    pull = ops.relu(1 + margin - similarity) * (1 - margin - similarity)
    push = ops.relu(similarity + margin) * (similarity - margin)
    total = sum(
        ops.logsumexp(ops.where(pairs, gamma * x, -1e4), -1)
        for pairs, x in ((positives, pull), (negatives, push))
    )
    mask = ops.logical_and(ops.any(positives, -1), ops.any(negatives, -1))
    values = ops.where(mask, ops.softplus(total), 0)
    set_mask(values, mask)
    return values


class Hinge(LossFunctionWrapper):
    """The hinge loss of a support vector machine, for binary classification.

    A sample's loss is `mean(max(1 - y_true * y_pred, 0))` over the last axis. Predictions are raw
    scores. Targets are -1 or 1. A batch whose targets are all 0 or 1 is converted to that.

    Args:
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> float(cornu.losses.Hinge()([[1.0], [-1.0]], [[0.5], [-2.0]]))
        0.25
    """

    def __init__(
        self, reduction: str | None = "sum_over_batch_size", name: str = "hinge", dtype: Any = None
    ) -> None:
        super().__init__(hinge, reduction, name, dtype)


class SquaredHinge(LossFunctionWrapper):
    """The squared hinge loss, a smooth maximum-margin loss for binary classification.

    A sample's loss is `mean(max(1 - y_true * y_pred, 0) ** 2)` over the last axis. Predictions are
    raw scores. Targets are -1 or 1. A batch whose targets are all 0 or 1 is converted to that.

    Args:
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> float(cornu.losses.SquaredHinge()([[1.0], [-1.0]], [[0.5], [-2.0]]))
        0.125
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "squared_hinge",
        dtype: Any = None,
    ) -> None:
        super().__init__(squared_hinge, reduction, name, dtype)


class CategoricalHinge(LossFunctionWrapper):
    """The multi-class hinge loss, for one-hot targets and raw scores.

    A sample's loss is `max(1 + max((1 - y_true) * y_pred) - sum(y_true * y_pred), 0)`. It is zero
    once the true class scores at least 1, and leads every other class by at least 1.

    Args:
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> float(cornu.losses.CategoricalHinge()([[0.0, 1.0]], [[1.0, 1.5]]))
        0.5
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "categorical_hinge",
        dtype: Any = None,
    ) -> None:
        super().__init__(categorical_hinge, reduction, name, dtype)


class Circle(LossFunctionWrapper):
    """The circle loss, for learning embeddings from class labels (metric learning).

    It pulls embeddings with equal labels together and pushes others apart (Sun et al., 2020). With
    the cosine similarities `p` of a sample's positive pairs and `n` of its negative pairs, its loss
    is:

        pull = gamma * relu(1 + margin - p) * (1 - margin - p)
        push = gamma * relu(n + margin) * (n - margin)
        loss = softplus(logsumexp(pull) + logsumexp(push))

    A sample that has no positive or no negative pair is masked out. Targets are integer labels of
    shape `(batch,)`. Predictions are embeddings of unit length, as `layers.UnitNormalization` gives
    them.

    Args:
        gamma: The scale of the similarities. A larger one concentrates on the hardest pairs.
        margin: How far a similarity may stay from its goal of 1 or 0.
        remove_diagonal: Whether a sample's pair with itself is left out.
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by their number, "mean_with_sample_weight" divides it by the sum
            of the weights, "sum" does not divide, and "none" or None keeps them all.

    Example:
        >>> embeddings = [[1.0, 0.0], [0.6, 0.8], [0.0, 1.0]]
        >>> round(float(cornu.losses.Circle()([0, 0, 1], embeddings)), 1)
        19.2
    """

    def __init__(
        self,
        gamma: float = 80.0,
        margin: float = 0.4,
        remove_diagonal: bool = True,
        reduction: str | None = "sum_over_batch_size",
        name: str = "circle",
        dtype: Any = None,
    ) -> None:
        super().__init__(circle, **without_self(locals()))
