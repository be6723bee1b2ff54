"""Losses that want the right answer to lead by a margin."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.core.masks import set_mask
from cornu.losses.base import LossFunctionWrapper, comparable, misfit, wide_loss
from cornu.serialization.configurable import without_self


def _shortfall(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    y_true, y_pred = comparable(y_true, y_pred)
    y_true = ops.cast(y_true, ops.dtype(y_pred))
    is_binary = ops.all(ops.logical_or(ops.equal(y_true, 0), ops.equal(y_true, 1)))
    return ops.relu(1 - ops.where(is_binary, 2 * y_true - 1, y_true) * y_pred)


@wide_loss
def hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Average `max(1 - y_true * y_pred, 0)`, for targets of -1 and 1, or of 0 and 1."""
    return ops.mean(_shortfall(y_true, y_pred), -1)


@wide_loss
def squared_hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Average the squares of what `hinge` averages."""
    return ops.mean(ops.square(_shortfall(y_true, y_pred)), -1)


@wide_loss
def categorical_hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Give how far the one-hot target's score is from leading all others by 1."""
    y_true, y_pred = comparable(y_true, y_pred)
    right = ops.multiply(y_true, y_pred)
    return ops.relu(1 + ops.max(y_pred - right, -1) - ops.sum(right, -1))


@wide_loss
def circle(
    y_true: TensorLike,
    y_pred: TensorLike,
    ref_labels: TensorLike | None = None,
    ref_embeddings: TensorLike | None = None,
    remove_diagonal: bool = True,
    gamma: float = 80,
    margin: float = 0.4,
) -> Tensor:
    """Pull unit vectors with equal labels together, and push others apart (Sun et al., 2020).

    A sample that lacks a partner of either kind is masked out.

    Args:
        y_true: A label for each sample.
        y_pred: A unit vector for each sample.
        ref_labels: The labels of the vectors to compare with; by default `y_true`.
        ref_embeddings: Those vectors; by default `y_pred`.
        remove_diagonal: Whether to leave out the pair of sample i and reference i.
        gamma: Scales the similarities.
        margin: How far a similarity may stay from its goal of 1 or 0.
    """
    y_true, y_pred = to_tensor(y_true), to_tensor(y_pred)
    if len(y_pred.shape) != 2 or tuple(y_true.shape)[1:] not in ((), (1,)):
        raise misfit(y_true, y_pred, "Give one integer label and one vector for each sample.")
    others = y_pred if ref_embeddings is None else ref_embeddings
    labels = y_true if ref_labels is None else ref_labels
    similarity = ops.minimum(ops.matmul(y_pred, ops.transpose(others)), 1)
    alike = ops.equal(ops.reshape(y_true, (-1, 1)), ops.reshape(labels, (1, -1)))
    unlike = ops.logical_not(alike)
    if remove_diagonal:
        rows, columns = ops.shape(alike)
        alike = ops.logical_and(
            alike, ops.not_equal(ops.arange(rows)[:, None], ops.arange(columns))
        )
    pull = ops.relu(1 + margin - similarity) * (1 - margin - similarity)
    push = ops.relu(similarity + margin) * (similarity - margin)
    total = sum(
        ops.logsumexp(ops.where(pairs, gamma * x, -1e4), -1)
        for pairs, x in ((alike, pull), (unlike, push))
    )
    counts = ops.logical_and(ops.any(alike, -1), ops.any(unlike, -1))
    values = ops.where(counts, ops.softplus(total), 0)
    set_mask(values, counts)
    return values


class Hinge(LossFunctionWrapper):
    """The loss of a support vector machine."""

    def __init__(
        self, reduction: str | None = "sum_over_batch_size", name: str = "hinge", dtype: Any = None
    ) -> None:
        super().__init__(hinge, reduction, name, dtype)


class SquaredHinge(LossFunctionWrapper):
    """The mean of the squared hinge losses."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "squared_hinge",
        dtype: Any = None,
    ) -> None:
        super().__init__(squared_hinge, reduction, name, dtype)


class CategoricalHinge(LossFunctionWrapper):
    """The hinge loss for one-hot targets."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "categorical_hinge",
        dtype: Any = None,
    ) -> None:
        super().__init__(categorical_hinge, reduction, name, dtype)


class Circle(LossFunctionWrapper):
    """A loss for learning embeddings from labels. See `circle`."""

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
