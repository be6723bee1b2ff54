"""Compiled steps on JAX: state goes in as arguments and comes back as results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from cornu.engines.base import GO_AHEAD, Step, Tensors
from cornu.engines.jax._compat import eval_jaxpr, has_callbacks


def _unless_skipped(traced: Any, arguments: Sequence[jax.Array], written: list[int]) -> Tensors:
    """Evaluate a step whose first result says if the `written` arguments may take new values."""
    go_ahead, *results, reason = eval_jaxpr(traced, arguments)
    old, outputs = [arguments[at] for at in written], results[len(written) :]
    if traced.effects or jax.default_backend() != "cpu":  # where a branch waits for the host
        chosen = [jnp.where(go_ahead, *pair) for pair in zip(results, old, strict=False)]
        return [*chosen, *outputs, reason]
    # Selecting would have XLA copy the optimizer's state, which can triple a step's time.
    # Of the first evaluation, it keeps only what the verdict needs.
    skipped = [*old, *map(jnp.zeros_like, outputs)]
    chosen = jax.lax.cond(go_ahead, lambda: eval_jaxpr(traced, arguments)[1:-1], lambda: skipped)
    return [*chosen, reason]


class JaxProgram:
    """A `jax.jit` function that can reuse the buffers of the variables it writes."""

    def __init__(self, step: Step, state: Tensors, inputs: Tensors, donate: bool) -> None:
        # What to donate is known only after tracing, so the trace is replayed under the real jit.
        traced, (updates, _) = jax.make_jaxpr(step, return_shape=True)(state, inputs)
        written = sorted(updates.keys() - {GO_AHEAD})

        def replay(*arguments: jax.Array) -> tuple[Tensors, Tensors]:
            if GO_AHEAD in updates:
                results = _unless_skipped(traced, arguments, written)
            else:
                results = eval_jaxpr(traced, arguments)
            return results[: len(written)], results[len(written) :]

        # If Python code in the program raised, donated values would be gone and no new ones there.
        self._may_fail = has_callbacks(traced.jaxpr)
        donated = tuple(written) if donate and not self._may_fail else ()
        self._run = jax.jit(replay, donate_argnums=donated)

    def __call__(self, state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        results = self._run(*state, *inputs)
        return jax.block_until_ready(results) if self._may_fail else results  # type: ignore[no-any-return]

    def calls_python(self) -> bool:
        """Tell whether it has callbacks."""
        return self._may_fail

    def accepts(self, inputs: Tensors) -> bool:
        """JAX compiles for exact sizes."""
        return False
