"""Lets primitives take the dtypes that their engine has no kernel for, by way of a wider one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cornu.common.types import Tensor
from cornu.engines import unsigned
from cornu.engines.base import Engine

_POSITIONS = frozenset({"argmax", "argmin", "argsort", "searchsorted"})


def add_dtype_fallbacks(
    engine: Engine, native: dict[str, Any], gaps: dict[tuple[str, str], str]
) -> None:
    """Wrap primitives. `gaps` maps (the lacking dtypes, the one to use) to primitives' names."""
    routes: dict[str, dict[Any, str]] = {}
    for (lacking, instead), names in gaps.items():
        for name in names.split():
            routes.setdefault(name, {}).update({native[d]: instead for d in lacking.split()})
    for name, route in routes.items():
        setattr(engine, name, _detour(engine, name, route))


def _has(x: Any, dtype: Any) -> bool:
    return bool(hasattr(x, "dtype") and x.dtype == dtype)


def _detour(engine: Engine, name: str, route: dict[Any, str]) -> Callable[..., Tensor]:
    primitive, at = getattr(engine, name), int(name in ("einsum", "where"))

    def apply(*args: Any) -> Tensor:
        if (own := args[at].dtype) not in route:
            return primitive(*args)
        instead = route[own]
        moved = [engine.cast(x, instead) if _has(x, own) else x for x in args]
        is_unsigned = name in unsigned.RULES and engine.dtype(args[at]) == "uint64"
        y = unsigned.RULES[name](engine, primitive, *moved) if is_unsigned else primitive(*moved)
        is_value = name not in _POSITIONS and engine.dtype(y) == instead
        return engine.cast(y, engine.dtype(args[at])) if is_value else y

    return apply
