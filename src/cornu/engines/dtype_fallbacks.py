"""Lets primitives take the dtypes that their engine has no kernel for, by way of a wider one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cornu.common.types import Tensor
from cornu.engines import unsigned
from cornu.engines.base import Engine

_POSITIONS = frozenset({"argmax", "argmin", "argsort", "searchsorted"})


def add_dtype_fallbacks(
    engine: Engine, native: dict[str, Any], fallbacks: dict[tuple[str, str], str]
) -> None:
    """Wrap primitives so that they cast unsupported dtypes to a wider one, and the result back.

    Args:
        engine: The engine whose primitives are replaced.
        native: Its dtype objects, by name.
        fallbacks: Maps (the unsupported dtypes, the one to use) to the primitives concerned.
            Several names are one string, with spaces.
    """
    routes: dict[str, dict[Any, str]] = {}
    for (unsupported, wider), names in fallbacks.items():
        for name in names.split():
            routes.setdefault(name, {}).update({native[d]: wider for d in unsupported.split()})
    for name, route in routes.items():
        setattr(engine, name, _with_fallback(engine, name, route))


def _has(x: Any, dtype: Any) -> bool:
    return bool(hasattr(x, "dtype") and x.dtype == dtype)


def _with_fallback(engine: Engine, name: str, route: dict[Any, str]) -> Callable[..., Tensor]:
    primitive, at = getattr(engine, name), int(name in ("einsum", "where"))

    def apply(*args: Any) -> Tensor:
        if (own := args[at].dtype) not in route:
            return primitive(*args)
        wider = route[own]
        moved = [engine.cast(x, wider) if _has(x, own) else x for x in args]
        is_unsigned = name in unsigned.RULES and engine.dtype(args[at]) == "uint64"
        y = unsigned.RULES[name](engine, primitive, *moved) if is_unsigned else primitive(*moved)
        is_value = name not in _POSITIONS and engine.dtype(y) == wider
        return engine.cast(y, engine.dtype(args[at])) if is_value else y

    return apply
