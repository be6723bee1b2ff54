"""Gradient clipping."""

from __future__ import annotations

import functools

from cornu import ops
from cornu.engines.base import Tensors


def by_value(grads: Tensors, limit: float) -> Tensors:
    """Limit each number to the range from `-limit` to `limit`."""
    return [ops.clip(grad, -limit, limit) for grad in grads]


def by_global_norm(grads: Tensors, limit: float) -> Tensors:
    """Scale all gradients alike, so that their joint norm is at most `limit`."""
    # In float16, the square of anything above 256 is infinite.
    wide = [ops.cast(g, "float32") if ops.dtype(g).endswith("16") else g for g in grads]
    norm = ops.sqrt(functools.reduce(ops.add, [ops.sum(ops.square(grad)) for grad in wide]))
    scale = ops.divide(limit, ops.maximum(norm, limit))
    return [grad * ops.cast(scale, ops.dtype(grad)) for grad in grads]


def by_norm(grads: Tensors, limit: float) -> Tensors:
    """Scale each gradient, so that its own norm is at most `limit`."""
    return [by_global_norm([grad], limit)[0] for grad in grads]
