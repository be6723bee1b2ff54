"""Imports that wait until they are needed."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any


def lazy_members(package: str, homes: dict[str, str]) -> Callable[[str], Any]:
    """Make a module `__getattr__`. `homes` maps a module to the names that come from it.

    Names listed under `package` itself are its submodules.
    """
    home_of = {name: home for home, names in homes.items() for name in names.split()}

    def load(name: str) -> Any:
        home = home_of.get(name)
        if home is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if home == package:
            return importlib.import_module(f"{package}.{name}")
        member = getattr(importlib.import_module(home), name)
        setattr(sys.modules[package], name, member)
        return member

    return load


@functools.cache
def if_installed(module: str) -> Any:
    """Import a library that only makes something faster, or give None."""
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def optional(module: str, extra: str, user: str) -> Any:
    """Import a library that only some need, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'{user} needs {module.partition(".")[0]}: pip install "cornu[{extra}]".'
        ) from error
