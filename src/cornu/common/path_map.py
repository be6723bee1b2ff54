"""Tables that are looked up by the path of a layer or a variable."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

T = TypeVar("T")


class PathMap(MutableMapping[str, T]):
    """A path gets the value of an equal key, or of the one that matches it as a whole pattern."""

    def __init__(self, entries: Mapping[str, Any] | None) -> None:
        self._entries: dict[str, T] = {}
        self.update(entries or {})

    def _default(self) -> T:
        """Give the value for paths that no key matches."""
        raise NotImplementedError

    def _checked(self, value: Any) -> T:
        """Turn what a user gave into a value."""
        raise NotImplementedError

    def __getitem__(self, key: str) -> T:
        if key in self._entries:
            return self._entries[key]
        found = [pattern for pattern in self._entries if re.fullmatch(pattern, key)]
        if len(found) > 1:
            raise ValueError(f"The patterns {found} all match '{key}'. Let only one of them match.")
        return self._entries[found[0]] if found else self._default()

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self._entries:
            raise ValueError(f"There is an entry for {key!r} already. Delete it first.")
        try:
            re.compile(key)
        except (re.error, TypeError) as error:
            raise ValueError(f"The key {key!r} is no regular expression: {error}.") from None
        self._entries[key] = self._checked(value)

    def __delitem__(self, key: str) -> None:
        del self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __bool__(self) -> bool:
        return True  # even an empty one has its default
