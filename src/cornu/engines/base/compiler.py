"""Tracing, compiling and control flow. An engine that implements `compile` has `cornu.jit`.

To trace a function is to call it on tensors without values, and record what it computes. An
engine that only runs eagerly sets `compiles = False`, and keeps every default here.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, ClassVar, Protocol

from cornu.common.errors import BackendError
from cornu.common.types import Tensor
from cornu.engines.base.autodiff import Autodiff
from cornu.engines.base.tensors import Axes, Spec, Tensors

# A function to compile. It takes the variables' values and the inputs. It gives the new values of
# the variables that it writes, by their position, and the outputs.
Step = Callable[[Tensors, Tensors], tuple[dict[int, Tensor], Tensors]]
# With `skips_steps`, the key of an extra entry among those new values: a scalar bool. If it is
# false, the program leaves all variables as they were, and its last output says why.
GO_AHEAD = -1
# Takes the carry and one slice of each input; gives the new carry and one slice of each output.
ScanBody = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]


class UntraceableLoopError(Exception):
    """The engine's traces cannot hold a `while_loop`. cornu then compiles the loop's body alone."""


class Program(Protocol):
    """A compiled `Step`.

    One that can call back into Python also has a method `calls_python()`, which says if it does.
    One that holds signals back by itself while it writes has `is_interruptible = True`.
    """

    def __call__(self, state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        """Give the written variables' new storage (none if updated in place), and the outputs."""

    def accepts(self, inputs: Tensors) -> bool:
        """Tell whether the program also runs on these inputs, whose shapes are new to it."""


class Compiler(Autodiff):
    """Compilation, queries about the trace in progress, and loops and branches inside one."""

    compiles: ClassVar[bool] = True  # it implements `compile`
    threads_state: ClassVar[bool] = True  # programs take variables as arguments, not by capture
    donates: ClassVar[bool] = False  # programs can reuse the buffers of variables that they write
    skips_steps: ClassVar[bool] = False  # programs obey `GO_AHEAD`
    replays: ClassVar[bool] = False  # generation gains from `transforms/replay.py`
    prefers_products_apart: ClassVar[bool] = False  # joining kernels for one product is no gain
    frees_axes: ClassVar[bool] = False  # it has dynamic shapes: one program serves many sizes
    frees_axes_at_once: ClassVar[bool] = False  # use them from the first call on
    free_axes_round_otherwise: ClassVar[bool] = False  # they may round unlike static shapes

    def compile(
        self,
        step: Step,
        state: Tensors,
        inputs: Tensors,
        free_axes: list[Axes],
        optimize: bool | str,
        donate: bool,
    ) -> Program:
        """Trace `step` exactly once, before returning, and compile it.

        Args:
            step: The function to compile.
            state: The storage of the variables that it uses.
            inputs: Examples of the inputs.
            free_axes: For each input, the axes whose size should be dynamic.
            optimize: Whether to use the optimising compiler, where that is optional, or "auto".
            donate: Whether the old values of written variables may be destroyed.
        """
        raise BackendError(f"The {self.name} backend has no compiler.")

    def compiles_steps(self, jit_compile: bool | str) -> bool:
        """Tell whether `fit`, `evaluate` and `predict` compile, given `Model.compile`'s option."""
        return self.compiles and jit_compile is not False

    def evaluate_shapes(self, fn: Callable[[Tensors], Tensors], specs: list[Spec]) -> list[Spec]:
        """Give the shapes and dtypes of what `fn` returns for inputs with these.

        This is the shape inference for layers that call the library directly. The default runs
        `fn` on zeros.
        """
        outputs = fn([self.full(shape, 0, dtype) for shape, dtype in specs])
        return [(tuple(y.shape), self.dtype(y)) for y in outputs]

    # The trace in progress.

    def tracing(self) -> bool:
        """Tell whether this thread is inside one of the engine's traces."""
        return False

    def traces_bytecode(self) -> bool:
        """Tell whether the trace interprets Python in place of running it, and can take no lock."""
        return False

    def outside_trace(self) -> contextlib.AbstractContextManager[Any]:
        """Give a context manager that suspends tracing, so that ops compute real values."""
        return contextlib.nullcontext()

    def trace_id(self) -> object:
        """Identify the innermost trace whose tensors must not leak out; None if there is none."""
        return None

    def trace_of(self, x: Tensor = None) -> object:
        """Identify the trace, graph or `vmap` that `x` belongs to; without `x`, the innermost."""
        return None

    def has_value(self, x: Tensor) -> bool:
        """Tell whether `x` has a concrete value, so that Python can branch on it."""
        return not self.tracing()

    def peek(self, x: Tensor) -> Any:
        """Give a scalar as a Python number; None if it has no value, or is on an accelerator."""
        return self.to_numpy(x).item() if self.has_value(x) and self.is_on_host(x) else None

    def needs_values(self, error: Exception) -> bool:
        """Tell whether `error` may have been raised only because traced tensors have no values."""
        return False

    def asserting(self, x: Tensor, stray: Tensor, label: str) -> Tensor | None:
        """Give `x`, with a run-time assertion that `stray` is zero attached to it.

        The program's error has to contain "[label] [stray]". Give None if programs cannot assert.
        """
        return None

    def once_computed(self, xs: Tensors) -> contextlib.AbstractContextManager[Any]:
        """Give a context manager whose writes to variables are not made if computing `xs` fails."""
        return contextlib.nullcontext()

    # Control flow, on flat lists of tensors.

    def stages_loops(self) -> bool:
        """Tell whether loops trace their body once, instead of calling it in each iteration."""
        return False

    def cond(self, pred: Tensor, yes: Callable[[], Tensors], no: Callable[[], Tensors]) -> Tensors:
        """Give the results of `yes` or of `no`, by a traced predicate. The default runs both."""
        return [self.where(pred, a, b) for a, b in zip(yes(), no(), strict=True)]

    def scan(
        self, body: ScanBody, carry: Tensors, xs: Tensors, length: Any, reverse: bool, unroll: int
    ) -> tuple[Tensors, Tensors]:
        """Loop over the first axis of `xs`, and give the last carry and the stacked outputs.

        Args:
            body: One iteration.
            carry: The state that the first iteration gets.
            xs: The tensors to slice. There may be none.
            length: The number of iterations, which may be symbolic in a trace.
            reverse: Whether to start from the end. The outputs keep the order of `xs`.
            unroll: How many iterations a compiler should put in one pass of its loop.
        """
        columns, rows = [self.unstack(x) for x in xs], []
        for at in reversed(range(length)) if reverse else range(length):
            carry, ys = body(carry, [column[at] for column in columns])
            rows.append(ys)
        ordered = rows[::-1] if reverse else rows
        return carry, [self.stack(list(ys), 0) for ys in zip(*ordered, strict=True)]

    def while_loop(
        self, test: Callable[[Tensors], Tensor], body: Callable[[Tensors], Tensors], carry: Tensors
    ) -> Tensors:
        """Replace `carry` by `body(carry)` for as long as `test(carry)` holds, and give it."""
        while test(carry):
            carry = body(carry)
        return carry

    def vmap(self, fn: Callable[[Tensors], Tensors], xs: Tensors) -> Tensors | None:
        """Vectorise `fn` over the first axis of `xs`, or give None to have cornu loop."""
        return None
