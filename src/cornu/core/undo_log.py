"""Undoes the writes of an uncompiled step that does not get to its end."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.interrupts import Uninterrupted
from cornu.core.locking import VariableLock


class UndoLog:
    """Keeps each variable's value from before its first write in the `with` block.

    Until the block ends, other threads read those values.

    Args:
        ends_with_update: Whether the optimizer's update is the last thing that the block does.
    """

    def __init__(self, ends_with_update: bool) -> None:
        self.ends_with_update = ends_with_update
        self.checks: list[Callable[[], None]] = []  # they raise if the update must not be made
        self._before: dict[int, tuple[Any, Tensor]] = {}

    def __enter__(self) -> None:
        self._outer, local.undo_log = local.undo_log, self

    def __exit__(self, kind: object, *details: object) -> None:
        try:
            if kind is None:
                self._run_checks()
        except BaseException:
            self._close(undoes=True)
            raise
        self._close(undoes=kind is not None)

    def _run_checks(self) -> None:
        while self.checks:
            self.checks.pop(0)()

    def _close(self, undoes: bool) -> None:
        if not self._before:
            local.undo_log = self._outer
            return
        with (
            Uninterrupted(),
            VariableLock(writes={variable for variable, _ in self._before.values()}),
        ):
            local.undo_log = None
            try:
                for variable, value in self._before.values() if undoes else ():
                    variable.assign(value)
            finally:
                local.undo_log = self._outer
                self._forget()

    def note(self, variable: Any) -> None:
        """Learn that a variable is about to be written."""
        if id(variable) not in self._before:
            engine = local.engine
            value = variable._train_on(engine)
            if engine.updates_in_place:
                value = engine.copy(engine.stop_gradient(value))
            self._before[id(variable)] = variable, value
            variable._committed = variable._committed or (engine, value)

    def _forget(self) -> None:
        for variable, value in self._before.values():
            if variable._committed is not None and variable._committed[1] is value:
                variable._committed = None
        self._before.clear()

    @contextlib.contextmanager
    def finishing(self) -> Iterator[None]:
        """Make the last writes, which cannot fail, without the cost of copies."""
        self._run_checks()
        with Uninterrupted():
            local.undo_log = None
            yield
            self._forget()
