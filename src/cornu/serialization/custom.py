"""Users' own classes and functions, under the names that files know them by."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from cornu.common.settings import settings

T = TypeVar("T")


class _Scopes(threading.local):
    objects: Mapping[str, Any] = {}
    trusted = False


if "_registered" not in globals():  # a reload must not forget users' registrations
    _registered: dict[str, Any] = {}
    _names: dict[Any, str] = {}
    _scopes = _Scopes()


class CustomObjectScope:
    """Makes classes and functions known by name, for configs read inside the `with` block."""

    def __init__(self, custom_objects: Mapping[str, Any] | None) -> None:
        self.custom_objects = custom_objects or {}

    def __enter__(self) -> Self:
        self._before = _scopes.objects
        _scopes.objects = {**self._before, **self.custom_objects}
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.objects = self._before


@contextmanager
def trusting(trusted: bool) -> Iterator[None]:
    """Within this block, configs may run code of their own if this or an outer block allows it."""
    before = _scopes.trusted
    _scopes.trusted = before or trusted
    try:
        yield
    finally:
        _scopes.trusted = before


def is_trusted() -> bool:
    """Tell whether safe mode is off."""
    return _scopes.trusted or settings.unsafe_deserialization


def require_trust(what: str) -> None:
    """Refuse to go on in safe mode."""
    if not is_trusted():
        raise ValueError(
            f"The config holds {what}, and loading that could run any code. If you trust its "
            "source, pass safe_mode=False."
        )


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[T], T]:
    """Make a decorator that lets files name a class or function, as `package>name`."""

    def register(obj: Any) -> Any:
        if isinstance(obj, type) and not hasattr(obj, "get_config"):
            raise ValueError(f"{obj.__name__} needs a `get_config` method to be saved.")
        key = f"{package}>{name or obj.__name__}"
        _registered[key], _names[obj] = obj, key
        return obj

    return register


def get_custom_objects() -> dict[str, Any]:
    """Give the live table of registered objects."""
    return _registered


def get_registered_name(obj: Any) -> str:
    """Give the name under which a class or function is saved."""
    return _names.get(obj) or str(obj.__name__)


def get_registered_object(
    name: str,
    custom_objects: Mapping[str, Any] | None = None,
    module_objects: Mapping[str, Any] | None = None,
) -> Any:
    """Look a name up in open scopes, the registry, and then the given tables; else give None."""
    for table in (_scopes.objects, _registered, custom_objects or {}, module_objects or {}):
        if name in table:
            return table[name]
    return None
