"""Undoes the writes of an uncompiled step that does not get to its end."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from cornu.core.interrupts import Uninterrupted
from cornu.state import local
from cornu.types import Tensor


class Journal:
    """Keeps each variable's value from before its first write in the `with` block.

    Args:
        ends_with_update: Whether the optimizer's update is the last thing that the block does.
    """

    def __init__(self, ends_with_update: bool) -> None:
        self.ends_with_update = ends_with_update
        self._before: dict[int, tuple[Any, Tensor]] = {}

    def __enter__(self) -> None:
        self._outer, local.journal = local.journal, self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind is None:
            local.journal = self._outer
            return
        with Uninterrupted():
            local.journal = None
            for variable, value in self._before.values():
                variable.assign(value)
            local.journal = self._outer

    def note(self, variable: Any) -> None:
        """Learn that a variable is about to be written."""
        if id(variable) not in self._before:
            engine, value = local.engine, variable._stored()
            if engine.updates_in_place:
                value = engine.copy(engine.stop_gradient(value))
            self._before[id(variable)] = variable, value

    @contextlib.contextmanager
    def finishing(self) -> Iterator[None]:
        """Make the last writes, which cannot fail, without the cost of copies."""
        with Uninterrupted():
            local.journal = None
            yield
            self._before.clear()
