"""Combines boolean masks, any of which may be missing."""

from __future__ import annotations

import functools

from cornu.common.types import Tensor
from cornu.ops.numpy.elementwise import logical_and


def intersect(*masks: Tensor | None) -> Tensor | None:
    """Give the mask that is true where all of those given are, or None if none is given."""
    given = [mask for mask in masks if mask is not None]
    return functools.reduce(logical_and, given) if given else None
