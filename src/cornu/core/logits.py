"""The logits behind a softmax or sigmoid, which travel with the probabilities that it gave.

A probability that has underflowed has neither a logarithm nor a gradient, so the cross-entropies
compute from these. `ops/log_probabilities.py` has the formulas.
"""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cornu import tree
from cornu.common import dtypes
from cornu.common.registry import COMPOSITES
from cornu.common.state import local
from cornu.common.types import Nest, Tensor
from cornu.core.attachments import attach, attached
from cornu.engines.base import Axes

_NAME = "_cornu_logits"
# A chain of `(weak reference, rest)`, newest first, which grows in constant time.
Pending = tuple["weakref.ref[Any]", "Pending"] | None


class Logits(NamedTuple):
    """Says that a tensor holds `softmax(scores, axes)`, in that order but in any shape."""

    scores: Tensor
    axes: Axes | None  # counted from the end; None for a sigmoid
    precision: str  # the coarsest dtype that the probabilities have been in
    versions: tuple[object, object] = (None, None)  # theirs and the scores'; see `Engine.version`

    def __reduce__(self) -> tuple[Any, ...]:
        # A saved tensor leaves them behind. `torch.load` accepts this class by default.
        return collections.OrderedDict, ()


def get_logits(x: Tensor) -> Logits | None:
    """Give the logits of `x`, unless it or they are known to have been changed in place."""
    logits: Logits | None = attached(x, _NAME)
    if not logits or type(x) not in local.engine.types:
        return None
    for tensor, then in zip((x, logits.scores), logits.versions, strict=True):
        if then is not None and local.engine.version(tensor) not in (then, None):
            return None
    return logits


def is_tracked(x: Tensor, logits: Logits) -> bool:
    """Tell whether `get_logits` would have noticed a change. If not, only the values can tell."""
    return None not in logits.versions and local.engine.version(x) is not None


def agrees_with_logits(x: Tensor, logits: Logits) -> Tensor | bool:
    """Tell from the values whether `x` still is what its logits give. A trace gets a tensor."""
    agree = COMPOSITES["matches_logits"](x, logits.scores, logits.axes, logits.precision)
    return bool(agree) if local.engine.has_value(agree) else agree


def verified_logits(x: Tensor) -> Logits | None:
    """Give the logits of `x`, if it is sure that they still belong to it."""
    logits = get_logits(x)
    if logits is None or is_tracked(x, logits):
        return logits
    return logits if agrees_with_logits(x, logits) is True else None


def set_logits(x: Tensor, scores: Tensor, axes: Axes | None, precision: str = "") -> Tensor:
    """Note that `x` holds `softmax(scores, axes)`, or without axes `sigmoid(scores)`. Give `x`."""
    engine = local.engine
    versions = engine.version(x), engine.version(scores)
    return _with(x, Logits(scores, axes, precision or engine.dtype(x), versions))


def pass_logits(source: Tensor, x: Tensor) -> Tensor:
    """Give `x`, a reshaped, cast or copied `source`, and let it have the logits of that."""
    if (logits := get_logits(source)) is None or x is source:
        return x
    if (dtype := local.engine.dtype(x)) not in dtypes.FLOATS:
        return x
    precision = logits.precision
    if dtypes.bits(dtype) < dtypes.bits(precision) or dtype == "bfloat16":
        precision = dtype
    own = local.engine.version(x) if is_tracked(source, logits) else None
    return _with(x, Logits(logits.scores, logits.axes, precision, (own, logits.versions[1])))


def map_logits(source: Tensor, x: Tensor, fn: Callable[[Tensor], Tensor]) -> Tensor:
    """Give `x`, which is `fn(source)` and has the same values. Its logits go through `fn` too."""
    if x is source or (logits := verified_logits(source)) is None:
        return x
    return set_logits(x, fn(logits.scores), logits.axes, logits.precision)


def _with(x: Tensor, logits: Logits) -> Tensor:
    if isinstance(x, np.generic):  # NumPy's scalars take no attachments
        x = np.asarray(x)
    if local.frame is not None and not local.engine.tracing() and not attached(x, _NAME):
        local.pending_logits = (weakref.ref(x), local.pending_logits)
    attach(x, _NAME, logits)
    return x


def stored_values(layer: object) -> Iterator[Any]:
    """Give a layer's attributes, and what its own lists and dicts hold."""
    for value in getattr(layer, "__dict__", {}).values():
        yield value
        if isinstance(value, (list, tuple, dict)):
            yield from value.values() if isinstance(value, dict) else value


def release_logits(since: Pending, outputs: Nest, layer: object = None) -> None:
    """Let go of the logits that a layer has made, unless a loss may yet get their probabilities.

    A tape holds the probabilities of gates and of attention until the backward pass, and would hold
    their logits with them.

    Args:
        since: What `local.pending_logits` was before the layer ran.
        outputs: Tensors that keep their logits, until the enclosing layer is done with them.
        layer: The tensors in its attributes keep them for good.
    """
    pending, kept = local.pending_logits, since
    if pending is not None and pending[1] is since and pending[0]() is outputs and layer is None:
        local.pending_logits = None if local.frame is None else pending  # the usual case, quickly
        return
    wanted, lasting = set(map(id, tree.flatten(outputs))), set(map(id, stored_values(layer)))
    while pending is not since and pending is not None:
        reference, pending = pending
        if (x := reference()) is None or id(x) in lasting or local.captures:
            continue
        if id(x) in wanted:
            kept = (reference, kept)
        else:
            attach(x, _NAME, None)
    local.pending_logits = None if local.frame is None else kept
