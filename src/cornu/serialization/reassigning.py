"""Notices which attributes a user's code sets after construction, as in `layer.rate = 0.5`.

A config only repeats the construction, so files and backups have to keep these as well.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from cornu.state import local

# Loading runs these methods again, so what they assign need not be stored.
_CONSTRUCTING = frozenset(
    "__init__ __setstate__ build build_from_config compile load_assets load_own_variables".split()
)
PROPERTIES = ("dtype_policy", "learning_rate")  # any other counts by the attributes that it sets


def reassigned(obj: Any) -> frozenset[str]:
    """Name the attributes of `obj` that were set after construction."""
    return vars(obj).get("_reassigned", frozenset())  # type: ignore[no-any-return]


def mark_reassigned(obj: Any, name: str) -> None:
    """Count an attribute among `reassigned`."""
    vars(obj)["_reassigned"] = reassigned(obj) | {name}


def is_setting(obj: Any, name: str) -> bool:
    """Tell whether `obj` has such an attribute, or a default for it. Methods do not count."""
    if name == "built" or name.startswith("__"):
        return False
    if hasattr(type(obj), name):
        return name in PROPERTIES or not hasattr(getattr(type(obj), name), "__get__")
    return name in vars(obj)


def note_assignment(obj: Any, name: str) -> None:
    """Call this from `__setattr__`, before the attribute changes."""
    if local.frame is not None or local.overlay is not None:  # in `call`, or in a step
        return
    if is_setting(obj, name) and _is_users_change(obj, sys._getframe(1)):
        mark_reassigned(obj, name)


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
