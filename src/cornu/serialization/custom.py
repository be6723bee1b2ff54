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
    """Make your own classes and functions known by name within a `with` block, for loading.

    Scopes can be nested, and hold for the current thread only.

    Args:
        custom_objects: The classes and functions, by the names that configs use for them.

    Example:
        >>> with cornu.saving.custom_object_scope({"double": lambda x: 2 * x}):
        ...     cornu.activations.get("double")(3)
        6
    """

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
    """Return whether safe mode is off."""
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
    """Make a decorator that registers a class or function, so that saved models can name it.

    A model that uses it then loads without `custom_objects`, once the module that defines it has
    been imported. A class needs a `get_config` method, which layers inherit.

    Args:
        package: A prefix that keeps your names apart from others'. Files store `package>name`.
        name: The name to save it under; by default its own.

    Example:
        >>> @cornu.saving.register_keras_serializable("my_project")
        ... def cube(x):
        ...     return x**3
        >>> cornu.saving.get_registered_name(cube)
        'my_project>cube'
    """

    def register(obj: Any) -> Any:
        if isinstance(obj, type) and not hasattr(obj, "get_config"):
            raise ValueError(f"{obj.__name__} needs a `get_config` method to be saved.")
        key = f"{package}>{name or obj.__name__}"
        _registered[key], _names[obj] = obj, key
        return obj

    return register


def get_custom_objects() -> dict[str, Any]:
    """Return the global dict of registered classes and functions, by name.

    It is the registry itself, so adding or removing entries changes what can be loaded.
    """
    return _registered


def get_registered_name(obj: Any) -> str:
    """Return the name that a class or function is saved under.

    Args:
        obj: The class or function. Its name is `package>name` if it is registered, and otherwise
            its `__name__`.

    Example:
        >>> cornu.saving.get_registered_name(cornu.layers.Dense)
        'Dense'
    """
    return _names.get(obj) or str(obj.__name__)


def registered_function(name: str) -> Any:
    """Give the function that is registered under this name in some package, if just one is."""
    found = {fn for key, fn in _registered.items() if key.endswith(f">{name}")}
    return found.pop() if len(found) == 1 else None


def get_registered_object(
    name: str,
    custom_objects: Mapping[str, Any] | None = None,
    module_objects: Mapping[str, Any] | None = None,
) -> Any:
    """Return the custom class or function with a name, or None if there is none.

    Open custom object scopes are searched first, and then the registry.

    Args:
        name: The name, such as "my_project>Block".
        custom_objects: A dict to search after those.
        module_objects: A dict to search last.

    Example:
        >>> cornu.saving.get_registered_object("negate", {"negate": np.negative})
        <ufunc 'negative'>
    """
    for table in (_scopes.objects, _registered, custom_objects or {}, module_objects or {}):
        if name in table:
            return table[name]
    return None
