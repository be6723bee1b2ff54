"""Default names for layers, ops, metrics and variables."""

from __future__ import annotations

import functools
import itertools
import re

_WORD_START = re.compile(r"(?<=[^_])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")
_counters: dict[str, itertools.count[int]] = {}


@functools.cache
def snake_case(name: str) -> str:
    """Spell a class name as files do: `Conv2D` is `conv2d`, `ReLU` is `re_lu`."""
    return _WORD_START.sub("_", name).lower()


def numbered(stem: str, number: int) -> str:
    """Give `dense` for number 0, `dense_1` for number 1, and so on."""
    return f"{stem}_{number}" if number else stem


def choose_name(name: str | None, class_name: str) -> str:
    """Check a given name, or make the next default one for a class."""
    if name is None:
        stem = snake_case(class_name)
        return numbered(stem, next(_counters.setdefault(stem, itertools.count())))
    if not isinstance(name, str) or "/" in name:
        raise ValueError(
            f"A name must be a string without '/', which separates paths, but got {name!r}."
        )
    return name


def reset_names() -> None:
    """Start all default names from the beginning."""
    _counters.clear()


def get_uid(prefix: str = "") -> int:
    """Return the next number of a counter, to make names unique.

    Args:
        prefix: The counter's name. Each starts at 1, and again after `backend.clear_session`.

    Example:
        >>> cornu.backend.get_uid("tower"), cornu.backend.get_uid("tower")
        (1, 2)
    """
    return next(_counters.setdefault(f"/{prefix}", itertools.count(1)))
