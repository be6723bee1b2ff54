"""Computing in float32 what would overflow half precision on the way to a result that fits it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cornu.common import dtypes
from cornu.common.state import local
from cornu.common.types import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def upcast(x: Tensor | None) -> Tensor:
    """Return half-precision `x` in float32, and anything else as it is."""
    if x is None or local.engine.dtype(x) not in dtypes.HALVES:
        return x
    return local.engine.cast(x, "float32")


def in_float32(kernel: F) -> F:
    """Have a kernel take a half-precision first argument in float32, and round its result."""

    @functools.wraps(kernel)
    def wrapper(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        engine = local.engine
        if (dtype := engine.dtype(x)) not in dtypes.HALVES:
            return kernel(x, *args, **kwargs)
        return engine.cast(kernel(engine.cast(x, "float32"), *args, **kwargs), dtype)

    return cast(F, wrapper)
