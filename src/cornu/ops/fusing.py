"""Composites that an engine may compile as one kernel, or replace with one of its own.

An override gets all arguments by position. It gives the same values and gradients as the
composite, or `NotImplemented` for a case that it leaves to it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cornu.core.conversion import to_tensor
from cornu.core.devices import fetched
from cornu.state import local

F = TypeVar("F", bound=Callable[..., Any])
COMPOSITES: dict[str, Callable[..., Any]] = {}


def fusable(composite: F) -> F:
    """Mark a pure function that never looks at its tensors' values. Overrides go by its name."""
    name, code = composite.__name__, composite.__code__
    names = code.co_varnames[: code.co_argcount]
    count, tail = len(names), composite.__defaults__ or ()
    defaults = dict(zip(names[::-1], tail[::-1], strict=False))
    numbers = [
        i for i, key in enumerate(names) if composite.__annotations__[key].startswith("float")
    ]
    COMPOSITES[name] = composite

    @functools.wraps(composite)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if len(args) == count and not kwargs:
            pass
        elif not kwargs and 0 < (missing := count - len(args)) <= len(tail):
            args += tail[-missing:]
        else:
            rest = names[len(args) :]
            if not (set(rest) - set(defaults) <= set(kwargs) <= set(rest)) or not rest:
                return composite(*args, **kwargs)  # Python says what is wrong with the call
            args += tuple([kwargs[key] if key in kwargs else defaults[key] for key in rest])
        engine = local.engine
        override = engine.fused.get(name)
        for at in numbers:
            if not (args[at] is None or isinstance(args[at], (int, float, str))):
                # A tensor or variable in place of a number, which native functions do not take.
                args, override = (*args[:at], to_tensor(args[at]), *args[at + 1 :]), None
        try:
            result = NotImplemented if override is None else override(*args)
            return engine.as_one(composite, args) if result is NotImplemented else result
        except Exception:  # layers call kernels directly, with weights that may lie elsewhere
            if not engine.needs_fetching or (moved := fetched(args)) is args:
                raise
        return dispatch(*moved)

    return cast(F, dispatch)
