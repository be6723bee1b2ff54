"""Runs composites under `jax.jit`: one kernel and one compilation, not one for each primitive."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from cornu.common.settings import settings

_PLAIN = (bool, int, float, str)


def jitted(composite: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Call `composite`, compiled for the values of the arguments that are no arrays."""
    if any(type(arg).__module__.startswith("cornu") for arg in args):  # a variable is a pytree
        return composite(*args)
    leaves, form = jax.tree.flatten(args)
    arrays: list[Any] = []
    constants: list[Any] = []
    for leaf in leaves:
        is_plain = type(leaf) in _PLAIN
        if not is_plain and not isinstance(leaf, (jax.Array, np.ndarray)):
            return composite(*args)  # a function, say, which may read variables
        arrays += [] if is_plain else [leaf]
        constants.append((type(leaf), leaf) if is_plain else None)
    return _program(composite, form, tuple(constants), settings.fingerprint())(*arrays)


@functools.lru_cache(maxsize=1024)
def _program(composite: Callable[..., Any], form: Any, constants: Any, _: object) -> Any:
    def run(*arrays: jax.Array) -> Any:
        fill = iter(arrays)
        return composite(*form.unflatten([next(fill) if c is None else c[1] for c in constants]))

    run.__name__ = composite.__name__
    return jax.jit(run, inline=True)
