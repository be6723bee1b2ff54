"""All that cornu uses of JAX beyond its stable API: `jax.core`, `jax.extend` and private names.

Look here first when a new JAX breaks something. `tests/engines/test_compat.py` checks each entry.
Those on hot paths are plain aliases, which cost no extra call.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.experimental
import jax.extend.core

from cornu.common.types import Tensor
from cornu.engines.base import Tensors

Tracer = jax.core.Tracer
eval_context = jax.core.eval_context  # suspends all traces
# Given `()`, it gives the innermost trace. Older versions have it in `jax.core`.
find_top_trace = getattr(jax.extend.core, "find_top_trace", None) or jax.core.find_top_trace
has_explicit_64_bits = "jax_explicit_x64_dtypes" in jax.config.values  # from 0.8 on
# A context manager, which 0.7 has in `jax.experimental`.
enable_x64 = vars(jax if hasattr(jax, "enable_x64") else jax.experimental)["enable_x64"]


def trace_of(x: Tensor = None) -> object:
    """Implement `Engine.trace_of`."""
    return find_top_trace(()) if x is None else getattr(x, "_trace", None)


def is_batching() -> bool:
    """Tell whether this thread is inside `jax.vmap`."""
    trace = find_top_trace(())
    while trace is not None and type(trace).__name__ != "BatchTrace":
        trace = getattr(trace, "parent_trace", None)
    return trace is not None


def cudnn_lstm(*args: Any) -> Any:
    """Run one layer of cuDNN's LSTM, forwards and without dropout."""
    from jax.experimental import rnn

    return rnn.lstm(*args, 1, 0.0, False)


def eval_jaxpr(traced: Any, arguments: Sequence[Tensor]) -> Tensors:
    """Evaluate what `jax.make_jaxpr` gave, on flat arguments."""
    return list(jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *arguments))


def has_callbacks(jaxpr: Any) -> bool:
    """Tell whether a jaxpr, or one nested in it, calls back into Python."""
    for equation in jaxpr.eqns:
        inner = [
            p
            for v in equation.params.values()
            for p in (v if type(v) is tuple else (v,))
            if hasattr(p, "eqns")
        ]
        if "callback" in equation.primitive.name or any(map(has_callbacks, inner)):
            return True
    return False


def allow_explicit_64_bits(allowed: bool) -> None:
    """Let arrays have a 64-bit dtype that is asked for by name, while the defaults stay at 32."""
    if has_explicit_64_bits:
        jax.config.update("jax_explicit_x64_dtypes", "allow" if allowed else "warn")
    elif allowed and not jax.config.jax_enable_x64:
        warnings.warn(
            f"jax {jax.__version__} keeps to 32 bits. Upgrade it, or set JAX_ENABLE_X64=1.",
            stacklevel=3,
        )
