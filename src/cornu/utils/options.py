"""`Config`, for the settings of a user's program."""

from __future__ import annotations

import json
from collections.abc import Iterator, MutableMapping
from typing import Any

from cornu import serialization


class Config(MutableMapping[str, Any]):
    """A dict of your program's settings, whose entries are also attributes and can be frozen.

    Args:
        **kwargs: The initial entries.

    Example:
        >>> config = cornu.utils.Config(learning_rate=0.1)
        >>> config.epochs = 3
        >>> config.to_json()
        '{"learning_rate": 0.1, "epochs": 3}'
    """

    _entries: dict[str, Any]
    frozen = False

    def __init__(self, **kwargs: Any) -> None:
        vars(self).update(_entries=kwargs)

    def freeze(self) -> None:
        """Make every later change raise a `ValueError`, until `unfreeze` is called."""
        vars(self)["frozen"] = True

    def unfreeze(self) -> None:
        """Allow changes again."""
        vars(self)["frozen"] = False

    def as_dict(self) -> dict[str, Any]:
        """Copy the entries into a plain dict."""
        return dict(self._entries)

    def to_json(self) -> str:
        """Return the entries as a JSON string."""
        return json.dumps(serialization.serialize(self._entries))

    def get(self, keyname: str, value: Any = None) -> Any:
        """Return the entry named `keyname`, or `value` if there is none."""
        return self._entries.get(keyname, value)

    def _changeable(self) -> dict[str, Any]:
        if self.frozen:
            raise ValueError("This Config is frozen. Call `unfreeze` before you change it.")
        return self._entries

    def __getitem__(self, name: str) -> Any:
        return self._entries[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._changeable()[name] = value

    def __delitem__(self, name: str) -> None:
        del self._changeable()[name]

    def __getattr__(self, name: str) -> Any:
        if name not in (entries := vars(self).get("_entries", {})):
            raise AttributeError(f"This Config has no {name!r}, only {list(entries)}.")
        return entries[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"Config({self._entries})"
