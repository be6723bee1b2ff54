"""Derives `get_config` and `from_config` from a class's constructor."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

from cornu.common.attributes import Watched
from cornu.common.types import Config
from cornu.serialization.builtins import is_built_in
from cornu.serialization.codec import deserialize, serialize
from cornu.serialization.forms import forms_in, with_forms
from cornu.serialization.reassigning import note_assignment

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@functools.cache
def parameters(fn: Callable[..., Any]) -> tuple[tuple[str, ...], bool]:
    """Name a method's parameters after `self`, and tell whether it takes `**kwargs`."""
    found = list(inspect.signature(fn).parameters.values())[1:]
    takes_any = any(p.kind is p.VAR_KEYWORD for p in found)
    return tuple(p.name for p in found if p.kind in _BY_NAME), takes_any


def by_name(method: Callable[..., Any], args: tuple[Any, ...], kwargs: Config) -> Config:
    """Return the arguments of a call to `method` as keywords."""
    names, _ = parameters(method)
    if len(args) > len(names):
        raise TypeError(
            f"The `*args` of {method.__qualname__} cannot be saved by name. Give the method "
            "named parameters, or write the config yourself."
        )
    return {**dict(zip(names, args, strict=False)), **kwargs}


def without_self(arguments: Config) -> Config:
    """Return a constructor's named arguments, from its `locals()`."""
    return {k: v for k, v in arguments.items() if k not in ("self", "kwargs", "__class__")}


class Configurable(Watched):
    """Gives `get_config` and `from_config` to a class.

    A built-in class keeps each constructor argument in the attribute of the same name, and is
    described by those. A user's class is described by the arguments that it was called with.
    """

    _options: ClassVar[tuple[str, ...]] = ()  # saved besides the constructor's named parameters
    _unsaved: ClassVar[tuple[str, ...]] = ()
    _arguments: tuple[tuple[Any, ...], Config]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        if not is_built_in(cls):
            vars(self)["_arguments"] = (args, kwargs)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        note_assignment(self, name, value)
        super().__setattr__(name, value)

    def _option(self, name: str) -> Any:
        return getattr(self, name)

    def get_config(self) -> Config:
        """Return the constructor arguments that would make this object again, in JSON's types."""
        cls = type(self)
        names, takes_any = parameters(cls.__init__)
        if is_built_in(cls) or is_built_in(cls.__init__) or not is_built_in(cls.get_config):
            # A user's own `get_config` adds their arguments to those of the built-in base.
            base: Any = next(base for base in cls.__mro__ if is_built_in(base))
            wanted = [*self._options, *parameters(base.__init__)[0]]
            config = {name: self._option(name) for name in wanted if name not in self._unsaved}
        else:
            config = by_name(cls.__init__, *self._arguments)
            config |= {n: self._option(n) for n in self._options if takes_any or n in names}
        return {name: _plain(value) for name, value in config.items()}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Make an object with the settings in `config`, which is what `get_config` gave."""
        if is_built_in(cls):
            # Some versions of Keras write options that are switched off and unknown to others.
            known = {n for b in cls.__mro__[:-1] for n in parameters(b.__init__)[0]}  # type: ignore[misc]
            known.update(cls._options)
            config = {
                k: v for k, v in config.items() if k in known or not (v is None or v is False)
            }
        return cls(**deserialize(config))


def _plain(value: Any) -> Any:
    if inspect.isfunction(value) and value.__module__.startswith("cornu.activations"):
        return value.__name__
    return with_forms({"": serialize(value)}, list(forms_in({"": value})))[""]
