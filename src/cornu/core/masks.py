"""Masks, which travel with the tensor that they belong to."""

from __future__ import annotations

import weakref

from cornu.types import Tensor

# For tensors that take no attributes: NumPy arrays and JAX's tracers.
_side_table: dict[int, Tensor] = {}


def get_mask(x: Tensor) -> Tensor | None:
    """Give the mask of `x`, or None."""
    mask = getattr(x, "_keras_mask", None)
    return _side_table.get(id(x)) if mask is None and _side_table else mask


def set_mask(x: Tensor, mask: Tensor | None) -> None:
    """Attach a mask to `x`, for as long as `x` lives."""
    if mask is None and get_mask(x) is None:
        return
    try:
        x._keras_mask = mask
    except AttributeError:
        if id(x) not in _side_table:
            weakref.finalize(x, _side_table.pop, id(x), None)
        _side_table[id(x)] = mask
