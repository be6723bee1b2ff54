"""Connectionist temporal classification: labels for sequences that are not aligned."""

from __future__ import annotations

import math
from typing import Any

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Selector, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.ops import composites
from cornu.ops.control_flow import scan
from cornu.ops.dispatch import wide_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.indexing import as_indices, take_along_axis
from cornu.ops.numpy.manipulation import swapaxes
from cornu.ops.numpy.sorting import argsort, top_k
from cornu.ops.numpy.special import logaddexp
from cornu.ops.sizes import flat, pad_axis, positions, span
from cornu.ops.tensors import full

_LOG_ZERO = -1e30  # a log-probability that, unlike minus infinity, has finite gradients


def _blank(scores: Tensor, mask_index: int, *lengths: Tensor) -> int:
    if len(scores.shape) != 3 or any(len(n.shape) != 1 for n in lengths):
        raise ShapeError(
            "CTC takes scores of shape (batch, steps, classes) and lengths of shape (batch,), not "
            f"{[tuple(x.shape) for x in (scores, *lengths)]}."
        )
    classes = scores.shape[2]
    if not -classes <= mask_index < classes:
        raise ValueError(f"`mask_index` is {mask_index}, but there are only {classes} classes.")
    return int(mask_index % classes)


def _shift_right(x: Tensor, steps: int, fill: float) -> Tensor:
    """Shift axis 1 by `steps` towards its end, and put `fill` at its start."""
    sizes = local.engine.shape(x)
    return local.engine.reshape(span(pad_axis(x, 1, steps, 0, fill), 1, None, -steps), sizes)


def _time_major(scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Put the steps first, along with whether each lies within its sequence."""
    is_valid = ew.less(positions(local.engine.shape(scores)[1])[:, None], lengths)
    return swapaxes(scores, 0, 1), is_valid[..., None]


@fusable
def ctc(labels: Tensor, logits: Tensor, sizes: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Sum over all alignments, by the forward algorithm. Where there is none, any value will do."""
    engine, log_probs = local.engine, composites.log_softmax(logits, 2)
    states = pad_axis(flat(pad_axis(labels[..., None], 2, 1, 0, blank), 1), 1, 0, 1, blank)
    may_skip = ew.not_equal(
        states, _shift_right(states, 2, -1)
    )  # over the blank between two labels

    def step(paths: Tensor, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        skipping = ew.where(may_skip, _shift_right(paths, 2, _LOG_ZERO), _LOG_ZERO)
        reached = logaddexp(logaddexp(paths, _shift_right(paths, 1, _LOG_ZERO)), skipping)
        return ew.where(inputs[1], ew.maximum(reached + inputs[0], _LOG_ZERO), paths), None

    start = to_tensor(
        ew.where(ew.equal(positions(engine.shape(states)[1]), 0), 0, _LOG_ZERO),
        engine.dtype(log_probs),
    )
    scores = take_along_axis(log_probs, states[:, None], 2)
    paths, _ = scan(
        step, engine.broadcast_to(start, engine.shape(states)), _time_major(scores, lengths)
    )
    ends = [
        take_along_axis(x, 2 * sizes[:, None], 1)
        for x in (paths, _shift_right(paths, 1, _LOG_ZERO))
    ]
    return -logaddexp(*ends)[:, 0]


@wide_op
def ctc_loss(
    target: Selector,
    output: TensorLike,
    target_length: Selector,
    output_length: Selector,
    mask_index: int = 0,
) -> Tensor:
    """Compute the connectionist temporal classification (CTC) loss of each sequence.

    Use it where the labels are not aligned with the time steps, as in speech or handwriting
    recognition. The loss is minus the log-probability of the labels, summed over all alignments
    (Graves et al., 2006).

    Args:
        target: Padded integer labels, of shape `(batch, labels)`.
        output: Logits, of shape `(batch, steps, classes)`.
        target_length: The number of labels in each sequence, of shape `(batch,)`.
        output_length: The number of steps in each sequence, of shape `(batch,)`.
        mask_index: The blank class, which stands for no label.

    Returns:
        Losses of shape `(batch,)`. Labels that cannot fit into their steps give infinity, with no
        gradient.

    Example:
        >>> logits = ops.zeros((1, 2, 2))  # 3 of the 4 equally likely paths spell the label
        >>> y = ops.ctc_loss([[1]], logits, target_length=[1], output_length=[2])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.29], dtype=float32)
    """
    blank = _blank(output, mask_index, target_length, output_length)
    if len(target.shape) != 2:
        raise ShapeError(
            f"`target` must have the shape (batch, labels), not {tuple(target.shape)}."
        )
    labels, sizes, lengths = (to_tensor(x, "int32") for x in (target, target_length, output_length))
    is_valid = ew.less(positions(local.engine.shape(labels)[1]), sizes[:, None])
    labels = ew.where(is_valid, labels, blank)
    repeats = reductions.sum(
        ew.logical_and(ew.equal(labels, _shift_right(labels, 1, -1)), is_valid), 1
    )
    loss = ctc(labels, output, sizes, lengths, blank)
    return ew.where(ew.less(lengths, sizes + repeats), math.inf, loss)


@fusable
def best_path(scores: Tensor, lengths: Tensor, merge: bool, blank: int) -> tuple[Tensor, Tensor]:
    """Decode by the best class of each step."""
    is_valid = ew.less(positions(local.engine.shape(scores)[1]), lengths[:, None])
    best = ew.where(is_valid, reductions.argmax(scores, 2), blank)
    is_dropped = ew.equal(best, blank)
    if merge:
        is_dropped = ew.logical_or(is_dropped, ew.equal(best, _shift_right(best, 1, -1)))
    labels = take_along_axis(ew.where(is_dropped, -1, best), argsort(is_dropped), 1)
    return labels[None], -reductions.sum(ew.where(is_valid, reductions.max(scores, 2), 0), 1, True)


def _extend(beams: Any, log_probs: Tensor, merge: bool, blank: int) -> Any:
    """Take one step of the beam search.

    A beam is a prefix, padded with -1, and the log-probabilities of ending in a blank or a label.
    """
    prefixes, after_blank, after_label = beams
    _, width, steps = local.engine.shape(prefixes)
    classes, indices = log_probs.shape[1], positions(steps)
    sizes = reductions.sum(ew.greater_equal(prefixes, 0), 2, True)
    last = take_along_axis(prefixes, ew.maximum(sizes - 1, 0), 2)
    is_last, total = ew.equal(last, positions(classes)), logaddexp(after_blank, after_label)
    is_blank, log_probs = ew.equal(positions(classes), blank), log_probs[:, None]

    sources = ew.where(ew.logical_and(is_last, merge), after_blank[..., None], total[..., None])
    longer = sources + log_probs
    held = reductions.max(
        ew.where(ew.logical_and(is_last, merge), after_label[..., None] + log_probs, _LOG_ZERO), 2
    )
    # A beam that is another with one more label takes over that candidate.
    parents = ew.where(ew.equal(indices, sizes - 1), -1, prefixes)
    is_child = reductions.all(ew.equal(prefixes[:, :, None], parents[:, None]), 3)
    is_alive = ew.greater(total, _LOG_ZERO / 2)
    is_child = ew.logical_and(
        is_child, ew.logical_and(is_alive, ew.greater(sizes[..., 0], 0))[:, None]
    )
    offered = take_along_axis(longer, swapaxes(ew.maximum(last, 0), 1, 2), 2)
    held = logaddexp(held, reductions.max(ew.where(is_child, offered, _LOG_ZERO), 1))
    is_taken = local.engine.matmul(*(to_tensor(x, "float32") for x in (is_child, is_last)))

    # The blank's column stands for the beam staying as it is.
    labelled = ew.where(
        is_blank, held[..., None], ew.where(ew.greater(is_taken, 0), _LOG_ZERO, longer)
    )
    blanked = ew.where(is_blank, total[..., None] + log_probs, _LOG_ZERO)
    _, best = top_k(flat(logaddexp(blanked, labelled), 1), width)
    origin, label = ew.floor_divide(best, classes)[..., None], ew.mod(best, classes)[..., None]
    is_new = ew.logical_and(
        ew.equal(indices, take_along_axis(sizes, origin, 1)), ew.not_equal(label, blank)
    )
    chosen = (
        ew.maximum(take_along_axis(flat(x, 1), best, 1), _LOG_ZERO) for x in (blanked, labelled)
    )
    return ew.where(is_new, label, take_along_axis(prefixes, origin, 1)), *chosen


@fusable
def beam_search(
    scores: Tensor, lengths: Tensor, width: int, count: int, merge: bool, blank: int
) -> tuple[Tensor, Tensor]:
    """Decode by keeping the `width` likeliest label sequences at each step."""
    engine = local.engine
    (batch, steps, _), dtype = engine.shape(scores), engine.dtype(scores)

    def step(beams: Any, inputs: tuple[Tensor, Tensor]) -> tuple[Any, None]:
        log_probs, is_valid = inputs
        pairs = zip(
            (is_valid[..., None], is_valid, is_valid),
            _extend(beams, log_probs, merge, blank),
            beams,
            strict=True,
        )
        return tuple(ew.where(*choice) for choice in pairs), None

    never = full((batch, width), _LOG_ZERO, dtype)
    start = (
        full((batch, width, steps), -1, "int32"),
        ew.where(ew.equal(positions(width), 0), 0, never),
        never,
    )
    (prefixes, *ends), _ = scan(
        step, start, _time_major(composites.log_softmax(scores, 2), lengths)
    )
    totals = logaddexp(*ends)[:, :count]
    is_void = ew.less(totals, _LOG_ZERO / 2)  # there are fewer sequences than were asked for
    labels = swapaxes(ew.where(is_void[..., None], -1, prefixes[:, :count]), 0, 1)
    return labels, ew.where(is_void, -math.inf, totals)


@wide_op
def ctc_decode(
    inputs: TensorLike,
    sequence_lengths: Selector,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int = 0,
) -> tuple[Tensor, Tensor]:
    """Decode the output of a model trained with the CTC loss into label sequences.

    Args:
        inputs: Logits, of shape `(batch, steps, classes)`.
        sequence_lengths: The number of steps in each sequence, of shape `(batch,)`.
        strategy: "greedy" takes the best class at each step. "beam_search" is slower, and finds
            likelier sequences by summing over alignments.
        beam_width: How many candidates the beam search keeps.
        top_paths: How many of them it returns. The greedy strategy returns one.
        merge_repeated: Whether a class that lasts several steps gives a single label.
        mask_index: The blank class, which is dropped from the results.

    Returns:
        A pair of labels and scores. The labels have the shape `(paths, batch, steps)`, and are
        padded with -1. The scores have the shape `(batch, paths)`. They are log-probabilities, or
        for "greedy" minus the sum of the chosen logits.

    Example:
        >>> logits = ops.one_hot([[1, 1, 0, 1, 2]], 3)
        >>> labels, scores = ops.ctc_decode(logits, [5])
        >>> labels.tolist()
        [[[1, 1, 2, -1, -1]]]
    """
    blank, lengths = _blank(inputs, mask_index, sequence_lengths), as_indices(sequence_lengths)
    if errors.one_of("strategy", strategy, ("greedy", "beam_search")) == "greedy":
        return best_path(inputs, lengths, merge_repeated, blank)
    count = errors.whole_number("top_paths", top_paths)
    width = errors.whole_number("beam_width", beam_width, least=count)
    return beam_search(inputs, lengths, width, count, merge_repeated, blank)
