"""Compiles inference by way of a recording, which cornu simplifies before the engine sees it.

That takes milliseconds and needs no compiler. On torch it leaves out the Python of layers and ops,
and is the way to a `while_loop` in a compiled function.
"""

from __future__ import annotations

from typing import Any

from cornu.common.errors import BackendError
from cornu.common.garbage import collecting_rarely
from cornu.common.state import scoped
from cornu.core.interrupts import Uninterrupted
from cornu.engines.base import GO_AHEAD, Engine, Program, Step, Tensors
from cornu.ir.graph import all_nodes, has_loop
from cornu.ir.in_place import OVERWRITE, update_in_place
from cornu.ir.interpreter import Function, Interpreter
from cornu.ir.recorder import Block, Recorder, UnsupportedOpError
from cornu.ir.simplify import Simplifier
from cornu.ir.tracer import Tracer


class NotRecordableError(BackendError):
    """A function needs values, gradients or the engine's own tensors, so it has no recording."""


class _Recording:
    """A step's graph, whose outputs are the new values of the `written` variables and its own."""

    def __init__(self, engine: Engine, step: Step, state: Tensors, inputs: Tensors) -> None:
        self.engine, self.written = engine, list[int]()

        def run(xs: Tensors) -> Tensors:
            updates, outputs = step(xs[: len(state)], xs[len(state) :])
            self.written += updates
            return [*updates.values(), *outputs]

        tracers = [Tracer(x.shape, engine.dtype(x)) for x in (*state, *inputs)]
        with scoped(engine=(recorder := Recorder(engine))):
            block = recorder.block(run, tracers)
        _check(block)
        self.constants = recorder.constants
        self.block = Simplifier(engine, self.constants).block(block)
        if OVERWRITE.removeprefix("fused.") in engine.fused:
            self.block = update_in_place(self.block)
        if Interpreter(engine, self.constants).free(self.block):
            raise UnsupportedOpError("It uses a tensor from outside.")
        # A kernel may have written these already, so there is no old value to go back to.
        caches = {n.outputs[0] for n in self.block.nodes if n.op == "fused.write_positions"}
        pairs = zip(self.written, self.block.outputs, strict=False)
        self._caches = {at for at, y in pairs if y in caches}

    def run(self, function: Function, state: Tensors, inputs: Tensors) -> Any:
        """Call the block's function as a `Step`, none of whose results shares memory."""
        engine, results = self.engine, function(*state, *inputs)
        updates = dict(zip(self.written, results, strict=False))
        go_ahead = updates.pop(GO_AHEAD, None)
        for at in updates.keys() - self._caches:
            x = updates[at]
            updates[at] = (
                engine.copy(x) if go_ahead is None else engine.where(go_ahead, x, state[at])
            )
        return updates, list(map(engine.copy, results[len(self.written) :]))


def _check(block: Block) -> None:
    for node in all_nodes(block):
        if node.op == "gradient" or any(None in y.shape for y in node.outputs):
            raise UnsupportedOpError(f"{node.place} needs gradients, or has sizes that vary.")
        _check(Block([], node.body or [], []))


class _Replay:
    """A `Program` that runs a recording op by op, and then updates the variables in place."""

    is_interruptible = True

    def __init__(self, recording: _Recording, compiles_loops: bool) -> None:
        self._recording, self._engine = recording, recording.engine
        interpreter = Interpreter(self._engine, recording.constants, compiles_loops)
        self._function = interpreter.function(recording.block)

    def __call__(self, state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        with self._engine.no_gradients():
            updates, outputs = self._recording.run(self._function, state, inputs)
            with Uninterrupted():
                for at, value in updates.items():
                    if value is not state[at]:
                        self._engine.assign(state[at], value)
        return [], outputs

    def accepts(self, inputs: Tensors) -> bool:
        return False


@collecting_rarely()
def compile_recording(
    engine: Engine, step: Step, state: Tensors, inputs: Tensors, compiles: bool, donate: bool
) -> Program:
    """Like `Engine.compile`, for exact sizes. Without `compiles`, the engine's compiler rests."""
    try:
        recording = _Recording(engine, step, state, inputs)
    except Exception as error:
        raise NotRecordableError(str(error)) from error
    if not compiles or (has_loop(recording.block) and not engine.stages_loops()):
        return _Replay(recording, compiles)

    def simplified(state: Tensors, inputs: Tensors) -> Any:
        function = Interpreter(engine, recording.constants).function(recording.block)
        return recording.run(function, state, inputs)

    return engine.compile(simplified, state, inputs, [()] * len(inputs), True, donate)
