"""Notices the variables, layers and metrics that are put in an object's attributes."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

from cornu import tree
from cornu.common.settings import settings

_watchers: weakref.WeakKeyDictionary[Any, Callable[[], None]] = weakref.WeakKeyDictionary()


class Tracking:
    """Keeps what is assigned to its attributes, also inside containers, in order of arrival.

    An object is tracked if its class has a `_tracked_as` attribute, which names its kind.
    """

    _members: dict[int, Any]
    _pinned: set[int]  # members that no attribute needs to hold
    _revision = 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls, *args, **kwargs)
        vars(self).update(_members={}, _pinned=set())
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        replaced = vars(self).get(name)
        super().__setattr__(name, self._adopt(value))
        if replaced is not None and any(True for _ in members_in(replaced)):
            self._prune()

    def __delattr__(self, name: str) -> None:
        self._pinned.difference_update(map(id, members_in(vars(self).get(name))))
        super().__delattr__(name)
        self._prune()

    def _adopt(self, value: Any, copies: dict[int, Any] | None = None) -> Any:
        """Track what `value` holds, and give it in a form that reports later changes.

        `copies` has those forms by the id of their originals, since a container may hold itself.
        """
        kind = type(value)
        if hasattr(kind, "_tracked_as"):
            if id(value) not in self._members and value is not self:
                self._members[id(value)] = value
                self._changed(value)
            return value
        if kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_make")):
            items = [self._adopt(item, copies) for item in value]
            return kind._make(items) if hasattr(kind, "_make") else tuple(items)
        if isinstance(value, _Reporting) and value._owner() is self:
            return value
        if kind not in _WRAPPERS:
            return self._adopt_other(value)
        copies = copies or {}
        if id(value) not in copies:
            container = copies[id(value)] = _WRAPPERS[kind]()
            if isinstance(value, dict):
                container.update({key: self._adopt(item, copies) for key, item in value.items()})
            else:
                fill = container.extend if isinstance(value, list) else container.update
                fill([self._adopt(item, copies) for item in value])
            container._owner = weakref.ref(self)
        return copies[id(value)]

    def _adopt_other(self, value: Any) -> Any:
        for member in members_in(value):  # containers that cannot report changes
            self._adopt(member)
        return value

    def _pin(self, member: Any) -> None:
        self._pinned.add(id(self._adopt(member)))

    def _prune(self) -> None:
        held = {id(m) for k, v in vars(self).items() if k not in BOOKKEEPING for m in members_in(v)}
        for key in self._members.keys() - held - self._pinned:
            del self._members[key]
            self._changed(None)

    def _changed(self, arrival: Any) -> None:
        vars(self)["_revision"] = self._revision + 1
        settings.revision += 1
        if arrival is not None and _watchers and self in _watchers:
            _watchers[self]()

    def _watch(self, callback: Callable[[], None]) -> None:
        """Have a function called whenever a member has arrived."""
        _watchers[self] = callback

    def _of_kind(self, kind: str) -> list[Any]:
        return [member for member in self._members.values() if member._tracked_as == kind]

    def __getstate__(self) -> dict[str, Any]:
        # Members are keyed by id, and copies have new ones. Copied containers need a new owner.
        members = [(member, key in self._pinned) for key, member in self._members.items()]
        owned = [name for name, value in vars(self).items() if _reports(value)]
        return {**vars(self), "_members": (members, owned), "_pinned": None, "_cache": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        members, owned = state["_members"]
        vars(self).update(state, _members={id(member): member for member, _ in members})
        vars(self)["_pinned"] = {id(member) for member, pinned in members if pinned}
        for name in owned:
            vars(self)[name] = self._adopt(state[name])


def _reports(value: Any) -> bool:
    return isinstance(value, _Reporting) or (isinstance(value, tuple) and any(map(_reports, value)))


BOOKKEEPING = frozenset(
    (
        "_members",
        "_pinned",
        "_arguments",
        "_cache",
        "_inbound_nodes",
        "_first_values",
        "_fixed_weights",
        "_compile_arguments",
        "_positions",
        "_trainable_variables",
        "_undecayed",
    )
)
_CONTAINERS = (list, tuple, set, frozenset, collections.deque)


def members_in(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """Yield the trackable objects in a value or in the containers that it consists of."""
    if hasattr(type(value), "_tracked_as"):
        yield value
    elif isinstance(value, (dict, *_CONTAINERS)):
        seen = seen or set()
        if id(value) not in seen:  # it may hold itself
            seen.add(id(value))
            for item in value.values() if isinstance(value, dict) else value:
                yield from members_in(item, seen)


class _Reporting:
    """A container that tells its owner when it changes. Copies of it are plain containers."""

    _plain: Any
    _owner: Callable[[], Tracking | None] = staticmethod(lambda: None)

    def _adopt(self, value: Any) -> Any:
        owner = self._owner()
        return value if owner is None else owner._adopt(value)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # Lists and dicts are made empty and filled afterwards, since they may hold themselves.
        if isinstance(self, dict):
            return self._plain, (), None, None, iter(self.items())
        if isinstance(self, list):
            return list, (), None, iter(self)
        return self._plain, (self._plain(self),)


def _pruning(method: Any) -> Any:
    def change(self: _Reporting, *args: Any, **kwargs: Any) -> Any:
        had_members = any(True for _ in members_in(self))
        result = method(self, *args, **kwargs)
        if had_members and (owner := self._owner()) is not None:
            owner._prune()
        return result

    return change


class TrackedList(_Reporting, list[Any]):
    """What a list becomes when it is assigned to an attribute of a layer."""

    _plain = list

    def append(self, item: Any) -> None:
        super().append(self._adopt(item))

    def insert(self, index: Any, item: Any) -> None:
        super().insert(index, self._adopt(item))

    def extend(self, items: Any) -> None:
        super().extend([self._adopt(item) for item in items])

    def __iadd__(self, items: Any) -> Any:  # type: ignore[misc]
        self.extend(items)
        return self

    @_pruning
    def __setitem__(self, index: Any, item: Any) -> None:
        super().__setitem__(index, self._adopt(list(item) if isinstance(index, slice) else item))

    pop, remove, clear, __delitem__ = map(
        _pruning, (list.pop, list.remove, list.clear, list.__delitem__)
    )


class _TrackedMapping(_Reporting, dict[Any, Any]):
    def __setitem__(self, key: Any, item: Any) -> None:
        replaced = self.get(key)
        super().__setitem__(key, self._adopt(item))
        if any(True for _ in members_in(replaced)) and (owner := self._owner()) is not None:
            owner._prune()

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, item in dict(*args, **kwargs).items():
            self[key] = item

    def __ior__(self, other: Any) -> Any:  # type: ignore[misc]
        self.update(other)
        return self

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]


class TrackedDict(_TrackedMapping):
    """What a dict becomes when it is assigned to an attribute of a layer."""

    _plain = dict
    pop, popitem, clear, __delitem__ = map(
        _pruning, (dict.pop, dict.popitem, dict.clear, dict.__delitem__)
    )


class TrackedOrderedDict(_TrackedMapping, collections.OrderedDict[Any, Any]):
    """What an `OrderedDict` becomes when it is assigned to an attribute of a layer."""

    _plain = collections.OrderedDict
    pop, popitem, clear, __delitem__ = map(
        _pruning, (_plain.pop, _plain.popitem, _plain.clear, _plain.__delitem__)
    )


class TrackedSet(_Reporting, set[Any]):
    """What a set becomes when it is assigned to an attribute of a layer."""

    _plain = set

    def add(self, item: Any) -> None:
        super().add(self._adopt(item))

    def update(self, *groups: Any) -> None:
        super().update([self._adopt(item) for group in groups for item in group])

    pop, remove, discard, clear = map(_pruning, (set.pop, set.remove, set.discard, set.clear))


_WRAPPERS: dict[type, Any] = {
    kind: wrapper
    for wrapper in (TrackedList, TrackedDict, TrackedOrderedDict, TrackedSet)
    for kind in (wrapper, wrapper._plain)
}
for _wrapper in (TrackedList, TrackedDict, TrackedOrderedDict):
    tree.register_stand_in(_wrapper, _wrapper._plain, keeps_type=True)
tree.register_container(TrackedSet, lambda x: (list(x), None), lambda _, items: TrackedSet(items))
