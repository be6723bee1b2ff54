"""Refuses indices that are out of range, without making each step wait for its device.

A compiled program cannot raise. It records the first bad index, keeps every variable as it was if
there is one, and returns the status. Training reads the statuses some steps later.
"""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cornu.common import dtypes
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.call_stack import current_path, outside_traces
from cornu.core.conversion import to_tensor
from cornu.core.variable import Variable
from cornu.core.variable_scope import VariableScope

_LARGEST = 2**31 - 128  # that both int32 and float32 have
_WIDE = ("int32", "int64", "uint64", "float64")  # these are compared as they are
_STEPS_AHEAD = 32  # a step that far back has finished, so reading its status waits for nothing


class _Table(NamedTuple):
    layer: str
    size: int

    def error(self, index: Any, consequence: str = "") -> IndexError:
        if abs(index) == _LARGEST:  # a status has room for no more
            index = f"{index} or beyond"
        return IndexError(
            f"Layer '{self.layer}' got the index {index}, which is out of range: `input_dim` is "
            f"{self.size}, for indices from 0 to {self.size - 1}. Raise `input_dim`, or renumber "
            f"the indices. {consequence}".rstrip()
        )

    def check(self, indices: Any) -> None:
        if not _are_inside(indices, self.size):
            raise self.error(indices[~((indices > -1) & (indices < self.size))][0])


def _are_inside(indices: Any, size: int) -> bool:
    if not indices.size:
        return True
    # For a batch, `min` and `max` take several times as long.
    return bool(indices.item(indices.argmin()) > -1 and indices.item(indices.argmax()) < size)


def checked_indices(indices: Tensor, size: int) -> Tensor:
    """Give the current layer's `indices` for a table of `size` rows, and refuse those outside it.

    Where the error has to come later, they are replaced by some that no kernel trips over.
    """
    engine, checks, undo_log = local.engine, local.index_checks, local.undo_log
    if type(indices) not in engine.types and not engine.abstract:
        return indices  # sparse or ragged
    if engine.abstract or not engine.has_value(indices):
        is_noted = checks is not None and checks.engine is engine
        return checks.add(_Table(current_path(), size), indices) if is_noted else indices
    if undo_log is None or not undo_log.ends_with_update or engine.is_on_host(indices):
        if not _are_inside(values := engine.to_numpy(engine.stop_gradient(indices)), size):
            _Table(current_path(), size).check(values)
        return indices
    # By the time of the update the device is busy with this step, and has long sent the verdict.
    table = _Table(current_path(), size)
    sanitized, bad_index = _sanitize(indices, size)
    verdict = engine.start_download(bad_index)
    undo_log.checks.append(lambda: table.check(verdict()))
    return sanitized


def _sanitize(indices: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Give the indices with 0 for each bad one, and one of those as an int32; 0 if none."""
    if (dtype := local.engine.dtype(indices)) not in _WIDE:
        indices = OPS["cast"](indices, "float32" if dtype in dtypes.FLOATS else "int32")
    is_right, least = OPS["less"](indices, size), 0
    if dtype != "uint64":
        is_right, least = OPS["logical_and"](OPS["greater"](indices, -1), is_right), -_LARGEST
    bad_indices = OPS["where"](is_right, 0, indices)
    if dtype in dtypes.FLOATS:
        bad_indices = OPS["nan_to_num"](bad_indices, -1)
    elif dtype == "uint32":  # which OpenVINO cannot compare; the high ones have become negative
        bad_indices = OPS["where"](OPS["less"](bad_indices, 0), _LARGEST, bad_indices)
    bad_indices = OPS["cast"](OPS["clip"](bad_indices, least, _LARGEST), "int32")
    low, high = OPS["min"](bad_indices, initial=0), OPS["max"](bad_indices, initial=0)
    return OPS["where"](is_right, indices, 0), OPS["where"](OPS["less"](low, 0), low, high)


def _is_clean(status: Tensor) -> Tensor:
    return OPS["equal"](OPS["get_item"](status, 1), 0)


def _first(status: Tensor, later: Tensor) -> Tensor:
    return OPS["where"](_is_clean(status), later, status)


class IndexChecks:
    """The checks in one trace. A status is two int32: which check, and a bad index or 0."""

    def __init__(self, root: VariableScope | None) -> None:
        self.engine, self._root, self._trace = local.engine, root, local.engine.trace_of()
        self._tables: list[_Table] = []
        self.status: Tensor | None = None
        self.carrier: Variable | None = None  # takes statuses out of branches and loops

    def add(self, table: _Table, indices: Tensor) -> Tensor:
        """Do the work of `checked_indices`."""
        if table not in self._tables:
            self._tables.append(table)
        number, (sanitized, bad_index) = self._tables.index(table), _sanitize(indices, table.size)
        asserted = self.engine.asserting(sanitized, bad_index, f"index check {number}")
        if asserted is not None:
            return asserted
        scope, is_sealed = local.variable_scope, False
        while scope is not None and scope is not self._root:
            is_sealed = is_sealed or scope.is_sealed
            scope = scope.outer
        if scope is None:  # a backward pass repeats what has been checked
            return sanitized
        status = OPS["stack"]([to_tensor(number, "int32"), bad_index])
        if not is_sealed and self.engine.trace_of(status) is self._trace:
            self.merge(status)
            return sanitized
        if self.carrier is None:
            with outside_traces():
                self.carrier = Variable(np.zeros(2, "int32"), trainable=False, name="index_check")
                self.carrier._carries_index_status = True
        self.carrier.assign(_first(self.carrier._uncast(), status))
        # A native transform drops the status. Then JAX's NaN says more than a row that exists.
        return sanitized if self.engine.concrete.updates_in_place else indices

    def merge(self, status: Tensor) -> None:
        """Keep a status, unless an earlier one has found something."""
        self.status = status if self.status is None else _first(self.status, status)

    def unless_failed(self, new: Tensor, old: Tensor) -> Tensor:
        """Give a variable's new value, or its old one if a check so far has failed."""
        return new if self.status is None else OPS["where"](self.passed(), new, old)

    def passed(self) -> Tensor:
        """Tell whether all checks so far have passed."""
        return _is_clean(self.status)

    def finish(self) -> list[Tensor]:
        """Give what the program has to return, and let go of the trace's tensors."""
        statuses = [] if self.status is None else [self.status]
        self.has_status, self.status, self._root, self._trace = bool(statuses), None, None, None
        return statuses

    def report(self, status: Tensor) -> None:
        """Raise for a program's status, now or by way of the open `PendingChecks`."""
        if (pending := local.pending_checks) is None or local.undo_log is not None:
            self._read(status)
        else:
            pending.add(
                functools.partial(self._read, status, self._skipped(pending.steps_per_call))
            )

    def _skipped(self, steps: int) -> str:
        if steps == 1:
            return "Its step was skipped."
        # A program that updates its variables as it goes keeps the earlier steps.
        which = "all" if self.engine.threads_state else "the later ones"
        return (
            f"Its step was skipped, and so were {which} of the {steps} steps that "
            "`steps_per_execution` had put in one compiled call."
        )

    def _read(self, status: Tensor, consequence: str = "") -> None:
        number, bad_index = self.engine.concrete.to_numpy(status)
        if bad_index:
            raise self._tables[number].error(bad_index, consequence)

    def explain(self, error: Exception) -> None:
        """Raise the `IndexError` behind an engine's error, if `Engine.asserting` has caused it."""
        if found := re.search(r"\[index check (\d+)\] \[(-?\d+)\]", str(error)):
            raise self._tables[int(found[1])].error(int(found[2])) from None


class PendingChecks:
    """The statuses of an epoch's steps that have not been read yet."""

    def __init__(self) -> None:
        self._reads: collections.deque[Callable[[], None]] = collections.deque()
        self.steps_per_call = 1  # of the program that is about to run

    def add(self, read: Callable[[], None]) -> None:
        """Put off reading a status."""
        self._reads.append(read)

    def settle(self, waits: bool = True) -> None:
        """Read the statuses; without `waits`, only those of steps that have surely finished."""
        while len(self._reads) > (0 if waits else _STEPS_AHEAD):
            self._reads.popleft()()
