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
    """Compute `-(target * log(p) + (1 - target) * log(1 - p))` for each probability `p`.

    Probabilities that come straight from a sigmoid or softmax are scored from its logits, so a
    confident mistake still has a gradient. Others are clipped to stay `config.epsilon()` away from
    0 and 1.

    Args:
        target: Labels from 0 to 1, with the shape of `output`.
        output: The predictions.
        from_logits: Whether `output` holds logits instead of probabilities.

    Returns:
        The loss of each element, with nothing reduced.

    Example:
        >>> y = ops.binary_crossentropy([1.0, 0.0], [0.9, 0.9])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.11, 2.3 ], dtype=float32)
    """
    _check_same_shape(target, output, "Give one target for each prediction.")
    log_p, log_not_p = log_sigmoids(output) if from_logits else binary_log_probabilities(output)
    return (target - 1) * log_not_p - target * log_p


@wide_op
def categorical_crossentropy(
    target: TensorLike, output: TensorLike, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """Compute the cross-entropy `-sum(target * log(p))` for one-hot or soft labels.

    Probabilities are first scaled to sum to one. Those that come straight from a softmax or sigmoid
    are scored from its logits, so a confident mistake still has a gradient. Others are clipped to
    stay `config.epsilon()` away from 0 and 1.

    Args:
        target: The true distributions, with the shape of `output`.
        output: The predictions.
        from_logits: Whether `output` holds logits instead of probabilities.
        axis: The axis of the classes, which the result does not have.

    Example:
        >>> y = ops.categorical_crossentropy([[0.0, 1.0], [1.0, 0.0]], [[0.1, 0.9], [0.1, 0.9]])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.11, 2.3 ], dtype=float32)
    """
    _check_same_shape(target, output, "For integer labels, use sparse_categorical_crossentropy.")
    log_probs = log_softmax(output, axis) if from_logits else log_probabilities(output, axis)
    return -reductions.sum(target * log_probs, axis)


@wide_op
def sparse_categorical_crossentropy(
    target: Selector, output: TensorLike, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """Compute the cross-entropy `-log(p[target])` for integer labels.

    Probabilities are first scaled to sum to one. Those that come straight from a softmax or sigmoid
    are scored from its logits, so a confident mistake still has a gradient. Others are clipped to
    stay `config.epsilon()` away from 0 and 1.

    Args:
        target: Class indices, with the shape of `output` without the class axis, or with size 1
            there.
        output: The predictions.
        from_logits: Whether `output` holds logits instead of probabilities.
        axis: The axis of the classes, which the result does not have.

    Example:
        >>> y = ops.sparse_categorical_crossentropy([1, 0], [[0.1, 0.9], [0.1, 0.9]])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.11, 2.3 ], dtype=float32)
    """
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
