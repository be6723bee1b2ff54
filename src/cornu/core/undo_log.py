"""Undoes the writes of an uncompiled step that does not get to its end."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Set
from typing import Any

from cornu.common.state import local, scoped
from cornu.common.types import Tensor
from cornu.core.call_stack import outside_traces
from cornu.core.interrupts import Uninterrupted
from cornu.core.locking import VariableLock

_FEWEST_BYTES = 1 << 20  # less is copied faster than it is watched


class UndoLog:
    """Keeps each variable's value from before its first write in the `with` block.

    Until the block ends, other threads read those values.

    Args:
        ends_with_update: Whether the optimizer's update is the last thing that the block does.
        needed_at_once: The optimizers whose update was used in the same step, which `postpone`
            turns down. The log adds to it.
    """

    def __init__(self, ends_with_update: bool, needed_at_once: set[Any]) -> None:
        self.ends_with_update, self._needed_at_once = ends_with_update, needed_at_once
        self._postponed: tuple[Any, Set[Any], Callable[[], None]] | None = None
        self._watch: Any = None
        self.checks: list[Callable[[], None]] = []  # they raise if the update must not be made
        self._before: dict[int, tuple[Any, Tensor]] = {}

    def __enter__(self) -> None:
        self._outer, local.undo_log, self._engine = local.undo_log, self, local.engine

    def __exit__(self, kind: object, *details: object) -> None:
        try:
            if self._watch is not None:
                self._watch.__exit__(None, None, None)
            if kind is None and self._postponed is not None:
                update, self._postponed = self._postponed[2], None
                with self.finishing():
                    update()
            elif kind is None:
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

    def postpone(
        self, optimizer: Any, variables: Set[Any], grads: list[Tensor], update: Callable[[], None]
    ) -> bool:
        """Put off an update that cannot fail until the block ends, where it needs no copies.

        It is made earlier, with copies, as soon as anything uses its variables or gradients.

        Returns:
            Whether it has been put off.
        """
        self.catch_up()
        if optimizer in self._needed_at_once or sum(v.nbytes for v in variables) < _FEWEST_BYTES:
            return False
        if self._watch is not None:
            return False
        storage = [variable._storage[1] for variable in variables]
        if (watch := local.engine.watch([*storage, *grads], self.catch_up)) is None:
            return False
        watch.__enter__()
        self._watch, self._postponed = watch, (optimizer, variables, update)
        return True

    def catch_up(self) -> None:
        """Make the update that has been put off, if any."""
        if self._postponed is not None:
            (optimizer, _, update), self._postponed = self._postponed, None
            self._needed_at_once.add(optimizer)
            with scoped(engine=self._engine), outside_traces(), scoped(undo_log=self):
                update()

    def note(self, variable: Any) -> None:
        """Learn that a variable is about to be written."""
        if self._postponed is not None and variable in self._postponed[1]:
            self.catch_up()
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
