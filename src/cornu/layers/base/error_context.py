"""Puts a layer's name into the errors that its arguments cause."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cornu.common.errors import BackendError
from cornu.common.state import local
from cornu.common.types import Config
from cornu.core.call_stack import current_path
from cornu.core.shape_inference import is_ours
from cornu.layers.base.call_plan import shapes_of
from cornu.layers.base.native_code import engine_behind, wrong_engine


def prefix_layer_name(error: Exception, layer: Any, name: str | None) -> None:
    """Make the message of one of cornu's own errors start with the layer, unless it names that."""
    is_model = hasattr(type(layer), "layers")  # whose layers speak for themselves
    if is_model or not isinstance(error, (ValueError, TypeError)) or not is_ours(error):
        return
    # A layer takes over the errors of those that it makes for itself, such as its cell.
    reason = vars(error).setdefault("_cornu_reason", str(error))
    if f"'{name}'" not in reason:
        kind = type(layer).__name__
        error.args = (f"Layer '{name}' ({kind}): {reason}" if name else f"{kind}: {reason}",)


def with_layer_name_in_errors(init: Callable[..., None]) -> Callable[..., None]:
    """Wrap a layer's constructor."""

    @functools.wraps(init)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            init(self, *args, **kwargs)
        except Exception as error:
            prefix_layer_name(error, self, vars(self).get("name") or kwargs.get("name"))
            raise

    return wrapper


def add_call_note(error: Exception, layer: Any, args: tuple[Any, ...], kwargs: Config) -> None:
    """Say in which layer an error arose, and on what shapes, unless an inner layer has done so."""
    if hasattr(error, "_cornu_layer") or isinstance(error, BackendError):
        return
    if layer._is_users and not local.engine.abstract and (needed := engine_behind(error)):
        raise wrong_engine(layer, needed) from error
    vars(error)["_cornu_layer"] = layer.name
    given = {name: shapes_of(x) for name, x in layer._plan.named(args, kwargs).items()}
    shapes = [f"{name} of shape {s}" for name, s in given.items() if s is not None]
    error.add_note(
        f"In layer '{current_path()}' ({type(layer).__name__}), "
        f"called on {', '.join(shapes) or 'no tensors'}."
    )
