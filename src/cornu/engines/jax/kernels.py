"""JAX's overrides for `ops.kernels`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax

FUSED: dict[str, Callable[..., Any]] = {
    "relu": jax.nn.relu,
    "softmax": jax.nn.softmax,
    "log_softmax": jax.nn.log_softmax,
}
