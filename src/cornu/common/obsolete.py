"""Arguments of Keras 2 that Keras 3 takes and ignores."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def ignoring(argument: str, advice: str) -> Callable[[F], F]:
    """Let a function take a keyword that has no effect, with a warning that gives `advice`."""

    def decorate(fn: F) -> F:
        @functools.wraps(fn)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if kwargs.pop(argument, None) is not None:
                warnings.warn(f"`{argument}` is obsolete and has no effect. {advice}", stacklevel=2)
            return fn(*args, **kwargs)

        return cast(F, wrapper)

    return decorate
