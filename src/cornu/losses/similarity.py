"""Losses that measure how alike two vectors, distributions or regions are."""

from __future__ import annotations

import math
from typing import Any

from cornu import ops
from cornu.common.settings import settings
from cornu.common.types import Axis, Tensor, TensorLike
from cornu.losses.base import LossFunctionWrapper, comparable, wide_loss
from cornu.ops.log_probabilities import log_probability
from cornu.serialization.configurable import without_self


@wide_loss
def cosine_similarity(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    """Give minus the cosine between vectors along `axis`: -1 if they point the same way."""
    a, b = (ops.normalize(y, axis) for y in comparable(y_true, y_pred))
    return -ops.sum(a * b, axis)


@wide_loss
def kl_divergence(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Sum `y_true * log(y_true / y_pred)` over the last axis, for probabilities."""
    y_true, y_pred = comparable(y_true, y_pred)
    least = settings.epsilon
    p, logs = ops.clip(y_true, least, 1.0), log_probability(y_pred, least)
    # Targets of zero have been raised, and must not pay for a prediction that is as sure.
    logs = ops.where(p > least, logs, ops.maximum(logs, math.log(least)))
    return ops.sum(p * (ops.log(p) - logs), -1)


def _overlap(y_true: TensorLike, y_pred: TensorLike, axis: Axis) -> list[Tensor]:
    """Give the sizes of what is in both, only in the predictions, and only in the targets."""
    y_true, y_pred = comparable(y_true, y_pred)
    y_true = ops.cast(y_true, ops.dtype(y_pred))
    parts = y_true * y_pred, (1 - y_true) * y_pred, y_true * (1 - y_pred)
    return [ops.sum(part, axis) for part in parts]


@wide_loss
def dice(y_true: TensorLike, y_pred: TensorLike, axis: Axis = None) -> Tensor:
    """Give one minus the overlap of two regions over their mean size, along `axis` or all axes."""
    both, extra, missed = _overlap(y_true, y_pred, axis)
    return 1 - 2 * both / (2 * both + extra + missed + settings.epsilon)


@wide_loss
def tversky(
    y_true: TensorLike, y_pred: TensorLike, alpha: float = 0.5, beta: float = 0.5, axis: Axis = None
) -> Tensor:
    """Like `dice`, with false positives weighted by `alpha` and false negatives by `beta`."""
    both, extra, missed = _overlap(y_true, y_pred, axis)
    return 1 - both / (both + alpha * extra + beta * missed + settings.epsilon)


class CosineSimilarity(LossFunctionWrapper):
    """Minus the cosine between targets and predictions."""

    def __init__(
        self,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "cosine_similarity",
        dtype: Any = None,
    ) -> None:
        super().__init__(cosine_similarity, reduction, name, dtype, axis=axis)


class KLDivergence(LossFunctionWrapper):
    """The Kullback-Leibler divergence of the predictions from the targets."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "kl_divergence",
        dtype: Any = None,
    ) -> None:
        super().__init__(kl_divergence, reduction, name, dtype)


class Dice(LossFunctionWrapper):
    """One minus the Dice coefficient, for segmentation."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "dice",
        axis: Axis = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dice, reduction, name, dtype, axis=axis)


class Tversky(LossFunctionWrapper):
    """`Dice` with weights for false positives (`alpha`) and false negatives (`beta`)."""

    def __init__(
        self,
        alpha: float = 0.5,
        beta: float = 0.5,
        reduction: str | None = "sum_over_batch_size",
        name: str = "tversky",
        axis: Axis = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(tversky, **without_self(locals()))
