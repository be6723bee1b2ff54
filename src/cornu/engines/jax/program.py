"""Compiled steps on JAX: state goes in as arguments and comes back as results."""

from __future__ import annotations

import jax

from cornu.engines.base import Step, Tensors


class JaxProgram:
    """A `jax.jit` function that can reuse the buffers of the variables it writes."""

    def __init__(self, step: Step, state: Tensors, inputs: Tensors, donate: bool) -> None:
        # What to donate is known only after tracing, so the trace is replayed under the real jit.
        traced, (updates, _) = jax.make_jaxpr(step, return_shape=True)(state, inputs)
        count = len(updates)

        def replay(*arguments: jax.Array) -> tuple[Tensors, Tensors]:
            results = jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *arguments)
            return results[:count], results[count:]

        self._run = jax.jit(replay, donate_argnums=tuple(updates) if donate else ())

    def __call__(self, state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        return self._run(*state, *inputs)  # type: ignore[no-any-return]

    def accepts(self, inputs: Tensors) -> bool:
        """JAX compiles for exact sizes."""
        return False
