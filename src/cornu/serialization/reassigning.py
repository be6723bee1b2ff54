"""Notices which attributes a user's code sets after construction, as in `layer.rate = 0.5`.

A config only repeats the construction, so files and backups have to keep these as well.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

from cornu.common.state import local
from cornu.serialization.builtins import is_built_in

# Loading runs these methods again, so what they assign need not be stored.
_CONSTRUCTING = frozenset(
    "__init__ __setstate__ build build_from_config compile load_assets load_own_variables".split()
)
PROPERTIES = ("dtype_policy", "learning_rate")  # any other counts by the attributes that it sets


def reassigned(obj: Any) -> Mapping[str, bool]:
    """Name the attributes that were set after construction, and tell if `build` had run by then."""
    return vars(obj).get("_reassigned", {})  # type: ignore[no-any-return]


def mark_reassigned(obj: Any, name: str) -> None:
    """Count an attribute among `reassigned`."""
    vars(obj)["_reassigned"] = {name: bool(getattr(obj, "built", True)), **reassigned(obj)}


def is_setting(obj: Any, name: str) -> bool:
    """Return whether a file may set this attribute: no method, and none of cornu's private ones."""
    if name == "built" or name.startswith("_" if is_built_in(type(obj)) else "__"):
        return False
    return name in PROPERTIES or not hasattr(getattr(type(obj), name, None), "__get__")


def note_assignment(obj: Any, name: str, value: Any) -> None:
    """Call this from `__setattr__`, before the attribute changes."""
    if local.frame is not None or local.variable_scope is not None:  # in `call`, or in a step
        return
    if not (_is_users_change(obj, sys._getframe(1)) and is_setting(obj, name)):
        return
    # What is merely hung on an object is not its setting, unless that has weights to load.
    if name in vars(obj) or hasattr(type(obj), name) or _holds_members(value):
        mark_reassigned(obj, name)


def _holds_members(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value
    held = items if isinstance(value, (dict, list, tuple)) else [value]
    return any(hasattr(type(item), "_tracked_as") for item in held)


def _is_users_change(obj: Any, frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code.co_name == "__setattr__":
        frame = frame.f_back
    if frame is None or frame.f_globals.get("__name__", "").startswith("cornu."):
        return False
    while frame is not None:
        if frame.f_code.co_name in _CONSTRUCTING and frame.f_locals.get("self") is obj:
            return False
        frame = frame.f_back
    return True
