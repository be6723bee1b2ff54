"""Cross-entropies, per sample.

For the output of a softmax or sigmoid they are computed from its logits, so that a prediction which
is confidently wrong still has a gradient. Other probabilities are clipped to `config.epsilon()`
from 0 and 1.
"""

from __future__ import annotations

import math

from cornu.common.errors import ShapeError
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Selector, Tensor, TensorLike
from cornu.core.conversion import shapes_differ
from cornu.ops import composites
from cornu.ops.dispatch import one_axis, wide_op
from cornu.ops.log_probabilities import (
    MASKED_LOGIT,
    binary_log_probabilities,
    log_probabilities,
    log_sigmoids,
    softmax_logits,
)
from cornu.ops.nn.activations import log_softmax
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.indexing import as_indices, take_along_axis
from cornu.ops.numpy.manipulation import moveaxis, squeeze


def _check_same_shape(target: Tensor, output: Tensor, advice: str) -> None:
    if shapes_differ(tuple(target.shape), tuple(output.shape)):
        raise ShapeError(
            f"The targets have shape {tuple(target.shape)}, but the predictions "
            f"{tuple(output.shape)}. {advice}"
        )


@wide_op
def binary_crossentropy(
    target: TensorLike, output: TensorLike, from_logits: bool = False
) -> Tensor:
    """Score each probability, or logit, in `output` against a target from 0 to 1."""
    _check_same_shape(target, output, "Give one target for each prediction.")
    log_p, log_not_p = log_sigmoids(output) if from_logits else binary_log_probabilities(output)
    return (target - 1) * log_not_p - target * log_p


@wide_op
def categorical_crossentropy(
    target: TensorLike, output: TensorLike, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """Score class probabilities, or logits, against one-hot or soft targets."""
    _check_same_shape(target, output, "For integer labels, use sparse_categorical_crossentropy.")
    log_probs = log_softmax(output, axis) if from_logits else log_probabilities(output, axis)
    return -reductions.sum(target * log_probs, axis)


@wide_op
def sparse_categorical_crossentropy(
    target: Selector, output: TensorLike, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """Score class probabilities, or logits, against integer labels."""
    rank = len(output.shape)
    if len(target.shape) == rank and target.shape[one_axis(axis, rank)] == 1:
        target = squeeze(target, axis)
    if one_axis(axis, rank) != rank - 1:
        output = moveaxis(output, axis, -1)
    if shapes_differ(tuple(target.shape), tuple(output.shape)[:-1]):
        raise ShapeError(
            f"Predictions of shape {tuple(output.shape)} need labels of shape "
            f"{tuple(output.shape)[:-1]}, but got {tuple(target.shape)}. For one-hot labels, use "
            "categorical_crossentropy."
        )
    if from_logits:
        return composites.sparse_crossentropy(as_indices(target), output)
    if (scores := softmax_logits(output)) is not None:
        losses = composites.sparse_crossentropy(as_indices(target), scores)
        return ew.where(ew.greater(losses, -MASKED_LOGIT / 2), -math.log(settings.epsilon), losses)
    column = local.engine.reshape(target, (*local.engine.shape(target), 1))
    return -squeeze(take_along_axis(log_probabilities(output, -1), column, -1), -1)
