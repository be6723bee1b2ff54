"""Traces a function into a program, finding on the way every variable that it touches."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

from cornu.common.attributes import Reads
from cornu.common.errors import BackendError
from cornu.common.settings import settings
from cornu.common.state import local, scoped
from cornu.common.types import Nest, Tensor
from cornu.core.interrupts import Uninterrupted
from cornu.core.locking import VariableLock
from cornu.core.packing import Layout, pack
from cornu.core.retracing import Retrace, until_complete
from cornu.core.storage import StepVariables
from cornu.core.variable import Variable
from cornu.core.variable_scope import VariableScope
from cornu.engines.base import GO_AHEAD, Axes, Engine, Program, Tensors
from cornu.engines.base.compiler import UntraceableLoopError
from cornu.transforms.index_checks import IndexChecks
from cornu.transforms.replay import NotRecordableError, compile_recording

_MOST_ATTEMPTS = 5


class VariablesMovedError(Exception):
    """Another thread has taken a trace's variables since `is_current`. Nothing has run."""


class _ArgumentScope(VariableScope):
    """For engines whose programs take variables as arguments and return their new values."""

    notes_reads = True

    def __init__(self, values: dict[int, Tensor]) -> None:
        super().__init__(values)
        self.touched: dict[int, Variable] = {}
        self.checks = IndexChecks(self)

    def read(self, variable: Variable) -> Tensor:
        return (
            local.engine.full((2,), 0, "int32")
            if variable._carries_index_status
            else self._read(variable)
        )

    def write(self, variable: Variable, value: Tensor) -> None:
        if not variable._carries_index_status:
            self._write(variable, value)
        elif local.engine.trace_of() is self._scope:
            self.checks.merge(value)

    def _read(self, variable: Variable) -> Tensor:
        if variable._detached:
            return variable._stored()
        self.touched[id(variable)] = variable
        if id(variable) not in self.values:  # any value will do: this trace will be done again
            return local.engine.full(variable.shape, 0, variable.dtype)
        return self.values[id(variable)]

    def _write(self, variable: Variable, value: Tensor) -> None:
        self.touched[id(variable)] = variable
        super().write(variable, value)


class CapturingScope(_ArgumentScope):
    """For engines whose programs refer to the variables' storage itself.

    Args:
        values: Replicas of the variables that are to stay with other engines.
        takes_all: Whether to move even those variables to this engine that are only read.
    """

    def __init__(self, values: dict[int, Tensor], takes_all: bool = True) -> None:
        super().__init__(values)
        self._takes_all = takes_all
        self.captured: dict[Variable, Tensor] = {}
        self.updated: set[Variable] = set()
        self.replicated: dict[Variable, None] = {}

    @property
    def writes_through(self) -> bool:  # type: ignore[override]
        return self.checks.status is None

    def _read(self, variable: Variable) -> Tensor:
        engine = local.engine
        with VariableLock((variable,)):
            if self._takes_all or variable._move_if_due(engine) or engine.is_taping():
                return variable._in_own_dtype(self._capture(variable))
        self.replicated[variable] = None
        return super()._read(variable)

    def _capture(self, variable: Variable) -> Tensor:
        self.touched[id(variable)] = variable
        self.captured[variable] = storage = variable._storage_on(local.engine)
        return storage

    def handle(self, variable: Variable) -> Tensor:
        self.updated.add(variable)
        return self._capture(variable)

    def _write(self, variable: Variable, value: Tensor) -> None:
        storage = self.handle(variable)
        old = variable._in_own_dtype(storage)
        local.engine.assign(storage, self.checks.unless_failed(value, old))


class Trace:
    """A compiled function, with the variables that it needs and the conditions it holds under.

    Args:
        fn: The function.
        layout: How its arguments are made from `inputs`.
        inputs: Example tensors.
        expected: Variables that it probably touches. Missing one costs another trace.
        logits: Whether its results take their logits along.
        options: For `Engine.compile`.
    """

    def __init__(
        self,
        fn: Callable[..., Nest],
        layout: Layout,
        inputs: Tensors,
        expected: Iterable[Variable],
        logits: bool,
        records: bool = False,
        **options: Any,
    ) -> None:
        self.engine: Engine = local.engine
        self._fn, self._layout, self._logits = fn, layout, logits
        self._trains = options["donate"]
        self.variables = list(dict.fromkeys(expected)) if self.engine.threads_state else []

        def compile_once() -> Program:
            with VariableLock(self.variables):
                state = self._state()
            record = functools.partial(compile_recording, self.engine, self._step, state, inputs)
            if records:
                return record(self.engine.compiles_steps(options["optimize"]), self._trains)
            try:
                return self.engine.compile(self._step, state, inputs, **options)
            except UntraceableLoopError:
                with contextlib.suppress(NotRecordableError):
                    return record(True, self._trains)
                raise

        self.program = until_complete(compile_once, self, self._refuse_endless_variables)
        self._calls_python = getattr(self.program, "calls_python", bool)
        is_interruptible = getattr(self.program, "is_interruptible", False)
        self._signals = contextlib.nullcontext if is_interruptible else Uninterrupted
        self._fingerprint, self._revision = self._take_fingerprint(), settings.revision

    def _refuse_endless_variables(self, attempts: int) -> None:
        if attempts == _MOST_ATTEMPTS:
            raise BackendError(
                f"The function makes new variables each time it runs, such as "
                f"'{self.variables[-1].path}'. Make them once, outside it or on its first call."
            )

    def _step(self, state: Tensors, inputs: Tensors) -> tuple[dict[int, Tensor], Tensors]:
        engine = local.engine if local.engine.concrete is self.engine else self.engine
        positions = {id(variable): at for at, variable in enumerate(self.variables)}
        values = dict(zip(positions, state, strict=True))
        layers: dict[int, Any] = {}
        self.reads = Reads()
        with scoped(engine=engine, watched=layers, index_checks=None):
            scope = (
                _ArgumentScope(values)
                if engine.threads_state
                else CapturingScope(values, self._trains)
            )
            local.index_checks = self._checks = checks = scope.checks
            with self.reads.recording(), scope:
                args, kwargs = self._layout.unpack(inputs)
                outputs, self._result = pack(self._fn(*args, **kwargs), logits=self._logits)
                if not engine.threads_state:
                    outputs = [engine.copy(y) for y in outputs]
            self._watched = [*layers.values(), *scope.touched.values()]
            self._note_variables(scope)
            self._written = sorted(scope.written.values(), key=lambda v: positions[id(v)])
            updates = {positions[id(v)]: values[id(v)] for v in self._written}
            if not self.engine.skips_steps:
                updates = {at: checks.unless_failed(x, state[at]) for at, x in updates.items()}
            elif updates and checks.status is not None:
                updates[GO_AHEAD] = checks.passed()
        # No two variables, and no variable and result, may end up in one buffer.
        if not engine.updates_in_place:
            updates = {at: engine.copy(x) for at, x in updates.items()}
        held = {id(x) for x in state}
        outputs = [engine.copy(y) if id(y) in held else y for y in outputs]
        return updates, [*outputs, *checks.finish()]

    def _note_variables(self, scope: _ArgumentScope) -> None:
        """Learn what a trace has used, and have it done again if it lacked an argument."""
        given = set(self.variables)
        self._captured: dict[Variable, Tensor] = {}
        if isinstance(scope, CapturingScope):
            self._captured, self._updated = scope.captured, StepVariables(scope.updated)
            if not scope.replicated.keys() == given - scope.captured.keys() == given:
                self.variables = [v for v in scope.replicated if v not in scope.captured]
                raise Retrace(self)
        else:
            self._updated = StepVariables(scope.written.values())
            if new := [variable for variable in scope.touched.values() if variable not in given]:
                self.variables += new
                raise Retrace(self)
        self._used = [*self.variables, *self._captured]

    def _state(self) -> Tensors:
        engine = self.engine
        return [
            held[1] if (held := variable._storage)[0] is engine else variable._argument_for(engine)
            for variable in self.variables
        ]

    def _take_fingerprint(self) -> object:
        return settings.fingerprint(), [item._fingerprint() for item in self._watched]

    def is_current(self) -> bool:
        """Tell whether layers, settings and captured variables are as when it was traced."""
        if self.reads.changed():
            return False
        if self._revision != settings.revision:
            if self._take_fingerprint() != self._fingerprint:
                return False
            self._revision = settings.revision
        return self.engine.threads_state or self._updated.is_taken() or self._captures_rightly()

    def _belongs_here(self, variable: Variable) -> bool:
        is_ours = self._trains or variable in self._updated.variables
        return is_ours or variable._storage[0] is self.engine or variable._must_move_to(self.engine)

    def _captures_rightly(self) -> bool:
        engine = self.engine

        def storage_of(variable: Variable) -> Tensor:
            owner, storage, _ = variable._storage
            return storage if owner is engine else variable._released.get(engine)

        return not any(map(self._belongs_here, self.variables)) and all(
            self._belongs_here(v) and storage_of(v) is storage
            for v, storage in self._captured.items()
        )

    def __call__(self, inputs: Tensors) -> Nest:
        engine, thread = self.engine, local.thread
        # In between, the old values may be gone.
        with self._signals(), VariableLock(self._used, self._updated.variables, self._calls_python):
            if not self._updated.is_taken():
                if not all(map(self._belongs_here, self._captured)):
                    raise VariablesMovedError
                for variable in self._captured:
                    variable._storage_on(engine)
                self._updated.take(self._trains and engine.donates)
                self._are_here = all(v._storage[0] is engine for v in self.variables)
            state = [v._storage[1] for v in self.variables] if self._are_here else self._state()
            try:
                updated, outputs = self.program(state, inputs)
            except Exception as error:
                self._checks.explain(error)
                raise
            for variable, storage in zip(self._written, updated, strict=False):
                variable._storage = (engine, storage, thread)
        if self._checks.has_status:
            self._checks.report(outputs[-1])
        return self._result.unpack(outputs)


def varying_axes(shapes: Iterable[tuple[Any, ...]]) -> list[Axes]:
    """Given the inputs' shapes for several calls, list for each input the axes that changed."""
    return [
        tuple(axis for axis, sizes in enumerate(zip(*seen, strict=True)) if len(set(sizes)) > 1)
        for seen in zip(*shapes, strict=True)
    ]
