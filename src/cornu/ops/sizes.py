"""Helpers for composites, which have to work when sizes are tensors or symbols."""

from __future__ import annotations

import itertools
import math
from typing import Any

from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Sizes, Tensor
from cornu.ops.numpy import elementwise as ew


def min_size(a: Any, b: Any) -> Any:
    """Return the smaller of two sizes."""
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return local.engine.as_size(ew.minimum(a, b))


def max_size(a: Any, b: Any) -> Any:
    """Return the larger of two sizes."""
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return local.engine.as_size(ew.maximum(a, b))


def is_known(size: Any, value: int) -> bool:
    """Tell whether a size is sure to be `value`."""
    return isinstance(size, int) and size == value


def common_sizes(*shapes: Sizes) -> list[Any]:
    """Return the sizes that shapes broadcast to."""
    result = []
    for column in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        known = {size for size in column if isinstance(size, int)} - {1}
        if len(known) > 1:
            raise ShapeError(
                f"Cannot broadcast shapes {' and '.join(str(tuple(s)) for s in shapes)}."
            )
        first, *others = list(known) or [s for s in column if not isinstance(s, int)] or [1]
        for other in others:
            first = first if (first == other) is True else max_size(first, other)
        result.append(first)
    return result[::-1]


def broadcast_batch(x: Tensor, batch: Sizes, kept: int = 0) -> Tensor:
    """Broadcast all but the last `kept` axes of `x` to `batch`."""
    sizes = local.engine.shape(x)
    target = (*batch, *sizes[len(sizes) - kept :])
    is_there = len(target) == len(sizes) and all(map(is_known, target[: len(batch)], x.shape))
    return x if is_there else local.engine.broadcast_to(x, target)


def flat(x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
    """Merge the axes from `start` up to `stop`, by default all, into one."""
    sizes = local.engine.shape(x)
    stop = len(sizes) if stop is None else stop
    return local.engine.reshape(x, (*sizes[:start], math.prod(sizes[start:stop]), *sizes[stop:]))


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Lay a vector along one axis of `rank`, for broadcasting."""
    length = local.engine.shape(vector)[0]
    return local.engine.reshape(vector, [length if i == axis else 1 for i in range(rank)])


def positions(count: Any) -> Tensor:
    """Count from zero, in int32."""
    return local.engine.arange(0, count, 1, "int32")


def span(x: Tensor, axis: int, start: Any, stop: Any = None, step: int | None = None) -> Tensor:
    """Slice along one axis."""
    return local.engine.index(x, (*[slice(None)] * axis, slice(start, stop, step)))


def pad_axis(x: Tensor, axis: int, before: Any, after: Any, value: Any = 0) -> Tensor:
    """Pad one axis with a number."""
    if is_known(before, 0) and is_known(after, 0):
        return x
    widths = [(before, after) if i == axis else (0, 0) for i in range(len(x.shape))]
    return local.engine.pad(x, widths, value)
