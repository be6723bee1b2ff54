"""What JSON loses: tuples, and the keys and kinds of dicts. It is noted beside a config."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from cornu.common.types import Config


def forms_in(value: Any, path: tuple[Any, ...] = ()) -> Iterator[list[Any]]:
    """Yield `[path, kind, details]` for containers that would not come back, inner first."""
    if isinstance(value, dict) and "class_name" not in value:
        for key, item in value.items():
            yield from forms_in(item, (*path, key))
        is_ordered = isinstance(value, collections.OrderedDict)
        if is_ordered or not all(isinstance(key, str) for key in value):
            yield [list(path), "ordered" if is_ordered else "dict", list(value)]
    elif isinstance(value, (list, tuple)):
        for at, item in enumerate(value):
            if isinstance(item, (dict, list, tuple)):
                yield from forms_in(item, (*path, at))
        if hasattr(value, "_fields"):
            yield [list(path), "named", [type(value).__name__, *value._fields]]
        elif isinstance(value, tuple):
            yield [list(path), "tuple", None]


def with_forms(config: Config, forms: Sequence[Sequence[Any]]) -> Config:
    """Undo what JSON did, on a copy. What has been edited away since is passed over."""
    for path, kind, details in forms:
        with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
            config = _changed(config, path, kind, details)
    return config


def _changed(value: Any, path: Sequence[Any], kind: str, details: Any) -> Any:
    if path:
        value, key = copy.copy(value), path[0]
        if isinstance(value, dict) and key not in value:
            (key,) = json.loads(json.dumps({key: 0}))
        value[key] = _changed(value[key], path[1:], kind, details)
        return value
    if kind in ("dict", "ordered"):
        make = dict if kind == "dict" else collections.OrderedDict
        spelled = json.loads(json.dumps(dict.fromkeys(details)))
        keys = dict(zip(spelled, details, strict=True))
        return make((keys.get(key, key), item) for key, item in value.items())
    if not isinstance(value, list):
        return value
    return _named(*details)(*value) if kind == "named" else tuple(value)


@functools.lru_cache(64)
def _named(name: str, *fields: str) -> Any:
    """The class itself cannot be imported, so this is one with the same fields."""
    return collections.namedtuple(name, fields)
