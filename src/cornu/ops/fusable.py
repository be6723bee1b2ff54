"""Composites that an engine may compile as one kernel, or replace with one of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cornu.common.registry import COMPOSITES, Dispatch, number_positions, register
from cornu.common.state import local
from cornu.core.conversion import to_tensor
from cornu.core.devices import fetched

F = TypeVar("F", bound=Callable[..., Any])


def fusable(composite: F) -> F:
    """Register, under its own name, a pure function that never looks at its tensors' values."""
    name, code = composite.__name__, composite.__code__
    names = code.co_varnames[: code.co_argcount]
    count, tail = len(names), composite.__defaults__ or ()
    defaults = dict(zip(names[::-1], tail[::-1], strict=False))
    numbers = number_positions(composite)
    register(COMPOSITES, name, composite)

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
        kernel = engine.fused.get(name)
        for at in numbers:
            if not (args[at] is None or isinstance(args[at], (int, float, str))):
                # A tensor or variable in place of a number, which native functions do not take.
                args, kernel = (*args[:at], to_tensor(args[at]), *args[at + 1 :]), None
        try:
            result = NotImplemented if kernel is None else kernel(*args)
            if local.dispatches is not None:
                local.dispatches.append(Dispatch(name, result is not NotImplemented))
            return engine.as_one(composite, args) if result is NotImplemented else result
        except Exception:  # layers call kernels directly, with weights that may lie elsewhere
            if not engine.needs_fetching or (moved := fetched(args)) is args:
                raise
        return dispatch(*moved)

    return cast(F, dispatch)
