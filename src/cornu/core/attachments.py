"""Attributes for tensors, also for those that take none: NumPy's arrays and JAX's tracers."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from cornu.common.types import Tensor

_closed_types: set[type] = set()
_side_table: dict[int, dict[str, Any]] = {}  # by the tensor's id


def attached(x: Tensor, name: str) -> Any:
    """Give what is attached to `x` under `name`, or None."""
    if type(x) not in _closed_types:
        return getattr(x, name, None)
    found = _side_table.get(id(x))
    return found and found.get(name)


def attach(x: Tensor, name: str, value: Any) -> None:
    """Attach `value` to `x`, for as long as `x` lives."""
    try:
        setattr(x, name, value)
    except AttributeError:
        if id(x) not in _side_table:
            forget = functools.partial(_side_table.pop, id(x))
            # A weak reference calls back only while it is kept.
            _side_table.setdefault(id(x), {"": weakref.ref(x, forget)})
            _closed_types.add(type(x))
        _side_table[id(x)][name] = value
