"""Traces a function into a program, finding on the way every variable that it touches."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from cornu.core.interrupts import Uninterrupted
from cornu.core.overlay import Overlay
from cornu.core.packing import Layout, pack
from cornu.core.variable import Variable
from cornu.engines.base import Axes, Engine, Tensors
from cornu.errors import BackendError
from cornu.state import local, scoped, settings
from cornu.types import Nest, Tensor

_MOST_ATTEMPTS = 5


class _MoreVariablesError(Exception):
    """The function touched variables that were no inputs of the trace."""


class _Threading(Overlay):
    """For engines whose programs take variables as arguments and return their new values."""

    def __init__(self, values: dict[int, Tensor]) -> None:
        super().__init__(values)
        self.touched: dict[int, Variable] = {}

    def read(self, variable: Variable) -> Tensor:
        if variable._detached:
            return variable._stored()
        self.touched[id(variable)] = variable
        if id(variable) not in self.values:  # any value will do: this trace will be done again
            return local.engine.full(variable.shape, 0, variable.dtype)
        return self.values[id(variable)]

    def write(self, variable: Variable, value: Tensor) -> None:
        self.touched[id(variable)] = variable
        super().write(variable, value)


class Observing(_Threading):
    """For engines whose programs refer to the variables' storage itself."""

    writes_through = True

    def read(self, variable: Variable) -> Tensor:
        self.touched[id(variable)] = variable
        return variable._placed(local.engine)

    def write(self, variable: Variable, value: Tensor) -> None:
        local.engine.assign(self.read(variable), value)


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
        **options: Any,
    ) -> None:
        self.engine: Engine = local.engine
        self._fn, self._layout, self._logits = fn, layout, logits
        self.variables = list(dict.fromkeys(expected)) if self.engine.threads_state else []
        for _ in range(_MOST_ATTEMPTS):
            try:
                self.program = self.engine.compile(self._step, self._storage(), inputs, **options)
            except _MoreVariablesError:
                continue
            self._fingerprint, self._revision = self._take_fingerprint(), settings.revision
            return
        raise BackendError(
            f"The function makes new variables each time it runs, such as "
            f"'{self.variables[-1].path}'. Make them once, outside it or on its first call."
        )

    def _step(self, state: Tensors, inputs: Tensors) -> tuple[dict[int, Tensor], Tensors]:
        engine = local.engine if local.engine.concrete is self.engine else self.engine
        positions = {id(variable): at for at, variable in enumerate(self.variables)}
        values = dict(zip(positions, state, strict=False))
        overlay = _Threading(values) if engine.threads_state else Observing({})
        layers: dict[int, Any] = {}
        with scoped(engine=engine, watched=layers), overlay:
            args, kwargs = self._layout.unpack(inputs)
            outputs, self._result = pack(self._fn(*args, **kwargs), logits=self._logits)
            if not engine.threads_state:
                outputs = [engine.copy(y) for y in outputs]
        self._watched = [*layers.values(), *overlay.touched.values()]
        new = [variable for key, variable in overlay.touched.items() if key not in positions]
        self.variables += new
        if new and engine.threads_state:
            raise _MoreVariablesError
        self._written = sorted(overlay.written.values(), key=lambda v: positions[id(v)])
        # No two variables, and no variable and result, may end up in one buffer.
        updates = {positions[id(v)]: engine.copy(values[id(v)]) for v in self._written}
        held = {id(x) for x in state}
        return updates, [engine.copy(y) if id(y) in held else y for y in outputs]

    def _storage(self) -> Tensors:
        engine = self.engine
        return [
            home[1] if (home := variable._home)[0] is engine else variable._placed(engine)
            for variable in self.variables
        ]

    def _take_fingerprint(self) -> object:
        return settings.fingerprint(), [item._fingerprint() for item in self._watched]

    def is_current(self) -> bool:
        """Tell whether `trainable`, policies and settings are as they were when it was traced."""
        if self._revision != settings.revision:
            if self._take_fingerprint() != self._fingerprint:
                return False
            self._revision = settings.revision
        return True

    def __call__(self, inputs: Tensors) -> Nest:
        engine = self.engine
        with Uninterrupted():  # in between, the old values may be gone
            updated, outputs = self.program(self._storage(), inputs)
            for variable, storage in zip(self._written, updated, strict=False):
                variable._home = (engine, storage)
        return self._result.unpack(outputs)


def varying_axes(shapes: Iterable[tuple[Any, ...]]) -> list[Axes]:
    """Given the inputs' shapes for several calls, list for each input the axes that changed."""
    return [
        tuple(axis for axis, sizes in enumerate(zip(*seen, strict=True)) if len(set(sizes)) > 1)
        for seen in zip(*shapes, strict=True)
    ]
