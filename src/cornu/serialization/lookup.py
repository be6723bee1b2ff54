"""The `get`, `serialize` and `deserialize` that each package of building blocks offers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cornu.serialization import codec
from cornu.serialization.custom import CustomObjectScope


class Lookup:
    """Finds the members of one package by name or config.

    Args:
        package: Its name within cornu.
        kind: The class that results must have; by default they only have to be callable.
        aliases: Other names for members.
    """

    def __init__(self, package: str, kind: type | None = None, /, **aliases: str) -> None:
        self._package, self._kind, self._aliases = package, kind, aliases

    def get(self, identifier: Any) -> Any:
        """Return the object for a name, a config, a class or the object itself. None stays None."""
        found = codec.resolve(self._package, identifier, self._aliases)
        if found is None or (isinstance(found, self._kind) if self._kind else callable(found)):
            return found
        raise ValueError(
            f"{identifier!r} is none of `cornu.{self._package}`. Pass one of those, or its name."
        )

    def serialize(self, obj: Any) -> Any:
        """Describe an object in JSON's types."""
        return codec.serialize(obj)

    def deserialize(self, config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
        """Undo `serialize`."""
        with CustomObjectScope(custom_objects):
            return self.get(config)
