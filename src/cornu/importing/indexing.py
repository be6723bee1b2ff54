"""Gathers and scatters by position, which torch and ONNX share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cornu import ops
from cornu.common import dtypes
from cornu.common.types import Tensor
from cornu.ops.sizes import along


def wrapped(indices: Tensor, size: Any) -> Tensor:
    """Let negative indices count from the end."""
    indices = ops.cast(indices, "int32")
    return ops.where(indices < 0, indices + size, indices)


def sliced(x: Tensor, axis: int, start: Any, stop: Any, step: int = 1) -> Tensor:
    """Slice one axis. A bound beyond 32 bits means none."""

    def bound(n: Any, is_start: bool) -> Any:
        if not isinstance(n, int) or abs(n) < 2**31 - 1:
            return n
        is_open = (n < 0) == (is_start == (step > 0))
        return None if is_open else (2**31 - 2) * (1 if n > 0 else -1)

    key = slice(bound(start, True), bound(stop, False), None if step == 1 else step)
    return ops.get_item(x, (*[slice(None)] * (axis % len(x.shape)), key))


def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Like `take_along_axis`, but on the other axes `indices` may be shorter than `x`."""
    axis %= len(x.shape)
    for at, (size, wanted) in enumerate(zip(ops.shape(x), ops.shape(indices), strict=True)):
        if at != axis and (size == wanted) is not True:
            x = sliced(x, at, None, wanted)
    return ops.take_along_axis(x, indices, axis)


def scatter_at(x: Tensor, places: Sequence[Tensor], updates: Tensor, reduction: Any) -> Tensor:
    """Write at an index for each leading axis. `reduction` is `scatter_update`'s, or "mean"."""
    if reduction == "mean":
        total, count = (
            scatter_at(a, places, b, "add") for a, b in ((x, updates), (ops.ones_like(x), 1))
        )
        return total / count if ops.dtype(x) in dtypes.FLOATS else total // count
    sizes, flat = ops.shape(x), ops.zeros((), "int32")
    for at, size in zip(places, sizes, strict=False):
        flat = flat * size + wrapped(at, size)
    rest = sizes[len(places) :]
    updates = ops.broadcast_to(ops.cast(updates, ops.dtype(x)), (*ops.shape(flat), *rest))
    rows, count = (
        ops.reshape(x, (math.prod(sizes[: len(places)]), *rest)),
        math.prod(ops.shape(flat)),
    )
    pair = ops.reshape(flat, (count, 1)), ops.reshape(updates, (count, *rest))
    return ops.reshape(ops.scatter_update(rows, *pair, reduction), sizes)


def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: Any
) -> Tensor:
    """Undo `gather_elements`."""
    rank = len(x.shape)
    places = [along(ops.arange(n), at, rank) for at, n in enumerate(ops.shape(indices))]
    places[axis] = indices
    return scatter_at(x, places, updates, reduction)


def top_k(x: Tensor, k: Any, axis: int, largest: Any) -> tuple[Tensor, Tensor]:
    """Give the best values along an axis, and where they are. The first of equals comes first."""
    last = ops.moveaxis(x, axis, -1)
    indices = ops.top_k(last, k)[1] if largest else ops.argsort(last)[..., :k]
    indices = ops.moveaxis(indices, -1, axis)
    return ops.take_along_axis(x, indices, axis), indices


def divide_towards_zero(a: Tensor, b: Tensor) -> Tensor:
    """Divide integers as C does."""
    is_rounded_down = ops.not_equal(ops.mod(a, b), 0) & ops.not_equal(
        ops.less(a, 0), ops.less(b, 0)
    )
    return ops.add(ops.floor_divide(a, b), is_rounded_down)
