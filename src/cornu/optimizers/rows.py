"""The gradient of a table, as only the rows that have one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cornu import ops
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.ops.segments import segment_reduce


class RowGradient(NamedTuple):
    """Compilers need fixed sizes, so there is an entry for each lookup, also for repeated ids."""

    sums: Tensor  # one for each distinct id, then zeros: it has the norm of the whole gradient
    ids: Tensor  # in order
    places: Tensor  # of each id's sum


def row_gradient(lookups: Sequence[tuple[Tensor, ...]]) -> RowGradient:
    """Add up the gradients of equal ids. Each lookup has ids, and the gradient of their rows."""
    engine = local.engine
    ids = ops.concatenate([ops.reshape(ids, (-1,)) for ids, _ in lookups])
    grads = ops.concatenate([ops.reshape(grad, (-1, grad.shape[-1])) for _, grad in lookups])
    ids = engine.take(ids, order := ops.argsort(ids), 0)
    before = ops.concatenate([ids[:1], ids[:-1]])
    places = ops.cumsum(ops.cast(ops.not_equal(ids, before), "int32"))
    count = engine.shape(ids)[0]
    return RowGradient(
        segment_reduce(engine.take(grads, order, 0), places, count, "sum", True), ids, places
    )
