"""Brings tensors to the device that computes, on engines that do not do so themselves."""

from __future__ import annotations

from typing import Any

from cornu import tree
from cornu.common.state import local
from cornu.common.types import Nest
from cornu.core.logits import map_logits
from cornu.core.masks import get_mask, set_mask


def fetched(nest: Nest) -> Nest:
    """Give `nest` with its tensors and their masks on this thread's device; itself if they are."""
    engine = local.engine
    if type(nest) in engine.types:
        return _fetched(nest)
    leaves, spec = tree.flatten_with_spec(nest)
    moved = [_fetched(x) if isinstance(x, engine.tensor_class) else x for x in leaves]
    is_same = all(new is old for new, old in zip(moved, leaves, strict=True))
    return nest if is_same else spec.unflatten(moved)


def _fetched(x: Any) -> Any:
    moved = local.engine.fetch(x)
    if moved is not x and (mask := get_mask(x)) is not None:
        set_mask(moved, local.engine.fetch(mask))
    return map_logits(x, moved, local.engine.fetch)
