"""Puts a layer's name into the errors that its arguments cause."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cornu.core.shape_inference import is_ours


def name_the_layer(error: Exception, layer: Any, name: str | None) -> None:
    """Make the message of one of cornu's own errors start with the layer, unless it names that."""
    is_model = hasattr(type(layer), "layers")  # whose layers speak for themselves
    if is_model or not isinstance(error, (ValueError, TypeError)) or not is_ours(error):
        return
    # A layer takes over the errors of those that it makes for itself, such as its cell.
    reason = vars(error).setdefault("_cornu_reason", str(error))
    if f"'{name}'" not in reason:
        kind = type(layer).__name__
        error.args = (f"Layer '{name}' ({kind}): {reason}" if name else f"{kind}: {reason}",)


def naming_the_layer(init: Callable[..., None]) -> Callable[..., None]:
    """Wrap a layer's constructor."""

    @functools.wraps(init)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            init(self, *args, **kwargs)
        except Exception as error:
            name_the_layer(error, self, vars(self).get("name") or kwargs.get("name"))
            raise

    return wrapper
