"""Compiled steps on JAX: state goes in as arguments and comes back as results."""

from __future__ import annotations

from typing import Any

import jax

from cornu.engines.base import Step, Tensors


def _calls_back(jaxpr: Any) -> bool:
    for equation in jaxpr.eqns:
        inner = [
            p
            for v in equation.params.values()
            for p in (v if type(v) is tuple else (v,))
            if hasattr(p, "eqns")
        ]
        if "callback" in equation.primitive.name or any(map(_calls_back, inner)):
            return True
    return False


class JaxProgram:
    """A `jax.jit` function that can reuse the buffers of the variables it writes."""

    def __init__(self, step: Step, state: Tensors, inputs: Tensors, donate: bool) -> None:
        # What to donate is known only after tracing, so the trace is replayed under the real jit.
        traced, (updates, _) = jax.make_jaxpr(step, return_shape=True)(state, inputs)
        count = len(updates)

        def replay(*arguments: jax.Array) -> tuple[Tensors, Tensors]:
            results = jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *arguments)
            return results[:count], results[count:]

        # If Python code in the program raised, donated values would be gone and no new ones there.
        self._may_fail = _calls_back(traced.jaxpr)
        donated = tuple(updates) if donate and not self._may_fail else ()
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
