"""Which keys a query sees: a mask, and the structure that kernels take in place of one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.ops.fusable import fusable
from cornu.ops.masks import intersect
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.sizes import along, is_known, pad_axis, positions


def split_masks(masks: Sequence[Tensor]) -> tuple[Tensor | None, Tensor | None]:
    """Combine the masks that hide whole queries, in the layout of the output, and the others.

    Kept apart, the masks for padded queries and for padded keys both stay vectors.
    """
    by_query = [local.engine.transpose(m, (0, 2, 1, 3)) for m in masks if is_known(m.shape[3], 1)]
    by_key = [mask for mask in masks if not is_known(mask.shape[3], 1)]
    return intersect(*by_query), intersect(*by_key)


def visible(
    mask: Tensor | None, causal: bool, window: int | None, queries: Tensor, keys: Tensor
) -> Tensor | None:
    """Fold the structure into `mask`, for queries and keys at positions that broadcast."""
    if not (causal or window):
        return mask
    seen = ew.less_equal(keys, queries) if causal else ew.less(keys, queries + window)
    seen = ew.logical_and(seen, ew.greater(keys, queries - window)) if window else seen
    return intersect(mask, seen)


def dense_mask(
    mask: Tensor | None, causal: bool, window: int | None, queries: Any, keys: Any
) -> Tensor | None:
    """Give a mask that broadcasts to `(batch, heads, queries, keys)`, for these two lengths."""
    if not (causal or window):
        return mask
    at = along(positions(queries), 2, 4), along(positions(keys), 3, 4)
    return visible(mask, causal, window, *at)


@fusable
def has_keys(mask: Tensor, causal: bool, window: int | None, queries: Any) -> Tensor:
    """Tell which queries see any key, in the layout `(batch, queries, heads, 1)` of the output."""
    engine = local.engine
    keys = engine.shape(mask)[3]
    if not ((causal or window) and is_known(mask.shape[2], 1)):
        found = reductions.any(dense_mask(mask, causal, window, queries, keys), 3)
    else:  # counting needs no row of the mask for each query
        counts = pad_axis(engine.cumsum(engine.cast(mask[:, :, 0], "int32"), 2), 2, 1, 0)
        at = positions(queries)
        first, end = at - (window - 1) if window else at * 0, at + (1 if causal else window)
        found = ew.less(*(engine.take(counts, ew.clip(i, 0, keys), 2) for i in (first, end)))
    return engine.transpose(found, (0, 2, 1))[..., None]


def sees_any_key(
    masks: Sequence[Tensor], causal: bool, window: int | None, queries: Any, keys: Any
) -> Tensor:
    """Like `has_keys`, for any number of masks that all apply."""
    engine = local.engine
    by_query, by_key = split_masks(masks)
    by_key = engine.full((1, 1, 1, keys), True, "bool") if by_key is None else by_key
    return intersect(has_keys(by_key, causal, window, queries), by_query)
