"""Logarithms of probabilities: exact where `core/logits.py` knows their logits, else clipped."""

from __future__ import annotations

import math
from collections.abc import Callable

from cornu import tree
from cornu.common import dtypes
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Nest, Tensor
from cornu.core.conversion import static_shape, to_tensor
from cornu.core.logits import (
    Logits,
    agrees_with_logits,
    get_logits,
    is_tracked,
    set_logits,
    verified_logits,
)
from cornu.engines.base import Axes
from cornu.ops import composites
from cornu.ops.dispatch import one_axis
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions

MASKED_LOGIT = -1e30  # the logit of a masked class. Unlike minus infinity, it makes no NaN
# How far probabilities may be from a second computation of them: relatively, and absolutely.
_TOLERANCES = {
    "bfloat16": (3e-2, 1e-30),
    "float16": (4e-3, 1e-4),
    "float32": (3e-5, 1e-30),
    "float64": (1e-12, 1e-30),
}


def log_probabilities(p: Tensor, axis: int) -> Tensor:
    """Return `log(p / sum(p, axis))`."""
    axis = one_axis(axis, len(p.shape))

    def exact(logits: Logits) -> Tensor:
        logs = _logs(p, logits)
        is_normalized = logits.axes == (axis - len(p.shape),) and _lines_up(p, logits)
        return _floor_masked(logs if is_normalized else composites.log_softmax(logs, axis))

    return _exact_or_clipped(p, exact, lambda: ew.log(_clip(p / reductions.sum(p, axis, True))))


def softmax_logits(p: Tensor) -> Tensor | None:
    """Return the logits of `p`, if it surely is just their softmax along the last axis."""
    logits = get_logits(p)
    if logits is None or logits.axes != (-1,) or not is_tracked(p, logits):
        return None
    is_plain = static_shape(logits.scores) == (shape := static_shape(p)) and None not in shape
    return _upcast_scores(p, logits.scores) if is_plain else None


def log_probability(p: Tensor, least: float) -> Tensor:
    """Return `log(p)`. Without logits, `p` is clipped to the range from `least` to 1."""
    return _exact_or_clipped(
        p,
        lambda logits: _floor_masked(_logs(p, logits), least),
        lambda: ew.log(ew.clip(p, least, 1.0)),
    )


def binary_log_probabilities(p: Tensor) -> tuple[Tensor, Tensor]:
    """Return `log(p)` and `log(1 - p)`."""

    def exact(logits: Logits) -> tuple[Tensor, Tensor]:
        log_p, log_not_p = log_sigmoids(_log_odds(p, logits))
        return _floor_masked(log_p), _floor_masked(log_not_p)

    def clipped() -> tuple[Tensor, Tensor]:
        inside = _clip(p)
        return ew.log(inside), ew.log1p(-inside)

    return _exact_or_clipped(p, exact, clipped)  # type: ignore[no-any-return]


def transpose_logits(p: Tensor, y: Tensor, order: Axes) -> Tensor:
    """Return `y`, which is `p` with its axes in that `order`, and let it have the logits of `p`."""
    if (logits := verified_logits(p)) is None or y is p:
        return y
    engine, rank = local.engine, len(order)
    if logits.axes is not None and _lines_up(p, logits):
        scores = _shaped_like(p, logits.scores)
        axes = tuple(sorted(order.index(axis % rank) - rank for axis in logits.axes))
    else:
        scores, axes = _log_odds(p, logits), None
    return set_logits(y, engine.transpose(scores, order), axes, logits.precision)


def nudge_logits(p: Tensor, y: Tensor, nudge: Tensor) -> Tensor:
    """Return `y`, which is `p` plus a `nudge` of zeros, with logits that follow the nudge too."""
    if (logits := verified_logits(p)) is None:
        return y
    odds = _log_odds(p, logits)
    derivative = local.engine.stop_gradient(ew.exp(ew.add(*log_sigmoids(odds))))  # p * (1 - p)
    least = 2e-5 if local.engine.dtype(p) == "float16" else 1e-30  # keeps the gradient in range
    shift = ew.divide(nudge, ew.maximum(derivative, least))
    return set_logits(y, odds + shift, None, logits.precision)


def _exact_or_clipped(
    p: Tensor, exact: Callable[[Logits], Nest], clipped: Callable[[], Nest]
) -> Nest:
    if (logits := get_logits(p)) is None:
        return clipped()
    agree = is_tracked(p, logits) or agrees_with_logits(p, logits)
    if isinstance(agree, bool):
        return exact(logits) if agree else clipped()
    return tree.map_structure(lambda a, b: ew.where(agree, a, b), exact(logits), clipped())


@fusable
def matches_logits(p: Tensor, scores: Tensor, axes: Axes | None, precision: str) -> Tensor:
    """Tell whether `p` is the softmax or sigmoid of `scores`, up to rounding in `precision`."""
    engine, scores = local.engine, _upcast_scores(p, scores)
    if axes is None:
        expected = engine.sigmoid(scores)
    else:
        expected = ew.where(_is_masked(scores), 0, ew.exp(_log_softmax(scores, axes)))
    expected = _shaped_like(p, expected)
    relative, absolute = _TOLERANCES[precision]
    distance = ew.absolute(ew.subtract(p, expected))
    return reductions.all(ew.less_equal(distance, expected * relative + absolute))


def _lines_up(p: Tensor, logits: Logits) -> bool:
    """Tell whether no reshape has touched the axes of a softmax."""
    first = min(logits.axes or (0,))
    sizes = static_shape(p)[first:]
    return None not in sizes and sizes == static_shape(logits.scores)[first:]


def _upcast_scores(p: Tensor, scores: Tensor) -> Tensor:
    dtype = local.engine.dtype
    if dtype(p) == dtype(scores) == "float32":
        return scores
    return to_tensor(scores, dtypes.promote([dtype(p), dtype(scores), "float32"]))


def _shaped_like(p: Tensor, x: Tensor) -> Tensor:
    if None not in (sizes := static_shape(p)) and sizes == static_shape(x):
        return x
    return local.engine.reshape(x, local.engine.shape(p))


def _logs(p: Tensor, logits: Logits) -> Tensor:
    scores = _upcast_scores(p, logits.scores)
    logs = log_sigmoids(scores)[0] if logits.axes is None else _log_softmax(scores, logits.axes)
    return _shaped_like(p, logs)


def _log_odds(p: Tensor, logits: Logits) -> Tensor:
    """Return `log(p / (1 - p))`: the logits that a sigmoid would turn into `p`."""
    scores = _upcast_scores(p, logits.scores)
    return _shaped_like(p, scores if logits.axes is None else _softmax_odds(scores, logits.axes))


def _log_softmax(scores: Tensor, axes: Axes) -> Tensor:
    if len(axes) == 1:
        return composites.log_softmax(scores, axes[0] % len(scores.shape))
    return scores - reductions.logsumexp(scores, axes, True)


@fusable
def _softmax_odds(scores: Tensor, axes: Axes) -> Tensor:
    logs = _log_softmax(scores, axes)
    # For the one class that may lead by far, `1 - p` cancels. It is the sum of the others.
    leads = ew.greater(logs, math.log(0.75))
    others = ew.where(leads, MASKED_LOGIT, logs)
    rest = reductions.logsumexp(others, axes, True)
    return logs - ew.where(leads, rest, ew.log1p(-ew.exp(others)))


@fusable
def log_sigmoids(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return `log(sigmoid(x))` and `log(sigmoid(-x))`."""
    positive, negated = ew.greater(x, 0), -x
    lower = ew.where(positive, negated, x)
    high = -ew.log1p(ew.exp(lower))
    low = high + lower
    return ew.where(positive, high, low), ew.where(positive, low, high)


def _is_masked(logs: Tensor) -> Tensor:
    return ew.less(logs, MASKED_LOGIT / 2)


def _floor_masked(logs: Tensor, least: float | None = None) -> Tensor:
    """A class that was ruled out has nothing to learn, and costs what a clipped zero does."""
    return ew.where(_is_masked(logs), math.log(least or settings.epsilon), logs)


def _clip(p: Tensor) -> Tensor:
    return ew.clip(p, settings.epsilon, 1 - settings.epsilon)
