"""Notices when an attribute that a compiled function has baked in is given another value.

Only attributes that the trace has read count, so a callback may keep its notes on a model without
causing a compilation. Reads are intercepted only while a trace is in progress.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import operator
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from cornu.common.state import local, scoped

_MISSING = object()
_PLAIN = (bool, int, float, complex, str, bytes, np.generic)
_SMALL = 1 << 16  # the bytes up to which an array is compared before each call

Key = tuple[int, str]  # an object's id, and the name of an attribute

if "_readers" not in globals():
    _readers: dict[int, weakref.WeakSet[Reads]] = {}  # by the id of an object that they keep alive
    _recording: list[Reads] = []
    _lock = threading.Lock()


class Watched:
    """An object whose attributes compiled functions follow."""

    _checked_only: ClassVar[tuple[str, ...]] = ()  # attributes whose contents change no result

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        _note_write(self, name)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        _note_write(self, name)


def _note_write(obj: Watched, name: str) -> None:
    if local.reads is not None:
        local.reads.written.add((id(obj), name))
    elif id(obj) in _readers:
        for reads in list(_readers.get(id(obj), ())):
            reads.note_edit((id(obj), name))


def _noting_reads(obj: Watched, name: str) -> Any:
    if local.reads is not None and not name.startswith("__"):
        local.reads.note_read(obj, name)
    return object.__getattribute__(obj, name)


class Reads:
    """The attributes that one trace has read, with the values that it has left them with."""

    def __init__(self) -> None:
        self.written: set[Key] = set()
        self._values: dict[Key, tuple[Watched, Any]] = {}
        self._edited: frozenset[Key] = frozenset()
        # What can change without a `__setattr__`: containers, namespaces and class attributes.
        self._polled: list[tuple[Key, Callable[[], Any], Any]] = []

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Note what this thread reads in the block."""
        with _lock:
            if not _recording:
                Watched.__getattribute__ = _noting_reads  # type: ignore[assignment]
            _recording.append(self)
        try:
            with scoped(reads=self):
                yield
        finally:
            with _lock:
                _recording.remove(self)
                if not _recording:
                    del Watched.__getattribute__
        # What the function changes itself would have it compiled again for ever.
        self._polled = [entry for entry in self._polled if _all_same(entry[1](), entry[2])]
        for key in self.written & self._values.keys():
            obj = self._values[key][0]
            self._values[key] = obj, vars(obj).get(key[1], _MISSING)

    def note_read(self, obj: Watched, name: str) -> None:
        """Learn that the trace is about to read an attribute."""
        if (key := (id(obj), name)) in self._values or key in self.written:
            return
        value = vars(obj).get(name, _MISSING)
        self._values[key] = obj, value
        if id(obj) not in _readers:
            weakref.finalize(obj, _readers.pop, id(obj), None).atexit = False
        _readers.setdefault(id(obj), weakref.WeakSet()).add(self)
        is_bookkeeping = name[0] == "_" or name in type(obj)._checked_only
        if is_bookkeeping and _is_ours(sys._getframe(2).f_globals.get("__name__", "")):
            return  # `settings.revision` follows what matters of that
        cls = type(obj)
        if value is _MISSING and not _is_ours(cls.__module__):
            if hasattr(value := getattr(cls, name, _MISSING), "__get__"):
                return
            self._poll(key, lambda: (getattr(cls, name, _MISSING),))
        self._poll_contents(key, value, set())

    def _poll(self, key: Key, look: Callable[[], Any]) -> None:
        self._polled.append((key, look, tuple(look())))

    def _poll_contents(self, key: Key, value: Any, seen: set[int]) -> None:
        if id(value) in seen:
            return
        seen.add(id(value))
        if type(value) is np.ndarray and value.nbytes <= _SMALL:
            self._poll(key, lambda: (value.tobytes(),))
        elif isinstance(value, dict):
            self._poll(key, lambda: (*value, *value.values()))
        elif isinstance(value, (list, set)):
            self._poll(key, lambda: value)
        elif _is_record(value):
            self._poll_contents(key, getattr(value, "__dict__", None), seen)
        if isinstance(value, (dict, list, tuple)):
            for item in value.values() if isinstance(value, dict) else value:
                if not isinstance(item, _PLAIN):
                    self._poll_contents(key, item, seen)

    def note_edit(self, key: Key) -> None:
        """Learn that an attribute has been set outside any trace."""
        is_own_note = key in self.written and local.frame is not None
        if key in self._values and not is_own_note:
            self._edited |= {key}

    def changed(self) -> str | None:
        """Name an attribute that is no longer what the trace has seen, if there is one."""
        for key in self._edited:
            obj, value = self._values[key]
            if not _same(vars(obj).get(key[1], _MISSING), value):
                return self._describe(key)
            if key in self.written:  # the next eager call may change it again
                self._edited -= {key}
        for key, look, seen in self._polled:
            if not _all_same(look(), seen):
                return self._describe(key)
        return None

    def _describe(self, key: Key) -> str:
        obj = self._values[key][0]
        return f"`{key[1]}` of '{vars(obj).get('name', type(obj).__name__)}'"


def _is_ours(module: str) -> bool:
    return module.startswith("cornu.")


def _is_record(value: Any) -> bool:
    is_namespace = isinstance(value, (types.SimpleNamespace, argparse.Namespace))
    return is_namespace or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    return _all_same(a, b) if isinstance(a, tuple) else isinstance(a, _PLAIN) and bool(a == b)


def _all_same(now: Any, before: tuple[Any, ...]) -> bool:
    if len(now) != len(before):
        return False
    return all(map(operator.is_, now, before)) or all(map(_same, now, before))
