"""Masks, which travel with the tensor that they belong to."""

from __future__ import annotations

from cornu.common.types import Tensor
from cornu.core.attachments import attach, attached

MASK = "_keras_mask"  # the attribute that Keras' programs look for


def get_mask(x: Tensor) -> Tensor | None:
    """Give the mask of `x`, or None."""
    return attached(x, MASK)


def set_mask(x: Tensor, mask: Tensor | None) -> None:
    """Attach a mask to `x`, for as long as `x` lives."""
    if mask is not None or get_mask(x) is not None:
        attach(x, MASK, mask)
