"""Attention on JAX with an NVIDIA GPU: cuDNN's flash attention."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp

from cornu.common.registry import COMPOSITES
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.engines.attention import Attention


def _largest_depth() -> int:
    """Give the largest head that cuDNN takes on the default device, or zero."""
    device = jax.config.jax_default_device or jax.local_devices()[0]
    if isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    if "cuda" not in device.client.platform_version.lower():
        return 0
    generation = int(device.compute_capability.partition(".")[0])
    return 256 if generation == 9 else 128 if generation >= 8 else 0


def suits_cudnn(*args: Any) -> bool:
    """Tell whether `attention` can take these arguments of the composite."""
    call = Attention(*args)
    query, key, value, mask = call[:4]
    # It has no second derivative, and takes its seed only as a constant.
    if local.gradient_depth > 1 or local.exporting or call.dropout:
        return False
    if call.bias is not None or call.cap is not None:
        return False
    if query.dtype not in (jnp.bfloat16, jnp.float16) or key.shape != value.shape:
        return False
    if not all(isinstance(n, int) and n > 1 for n in (query.shape[1], key.shape[1])):
        return False
    is_square = query.shape[1] == key.shape[1]
    if (call.causal and not is_square) or (call.window and not (call.causal and mask is None)):
        return False
    is_padding = mask is None or mask.shape[1:3] == (1, 1)
    return bool(is_padding and query.shape[3] % 8 == 0 and query.shape[3] <= _largest_depth())


def attention(*args: Any) -> Tensor:
    """Compute the composite `attention`. Padding at the end of the keys goes in as lengths."""
    call = Attention(*args)
    query, key, value, mask = call[:4]
    fused = functools.partial(
        jax.nn.dot_product_attention,
        scale=call.scale,
        is_causal=call.causal,
        local_window_size=(call.window - 1, 0) if call.window else None,
        implementation="cudnn",
    )
    if mask is None:
        return fused(query, key, value)
    kept = jnp.broadcast_to(mask[:, 0, 0], key.shape[:2])
    lengths = jnp.sum(kept, 1, jnp.int32)
    is_prefix = jnp.all(kept == (jnp.arange(key.shape[1]) < lengths[:, None]))
    return jax.lax.cond(
        is_prefix & jnp.all(lengths > 0),
        functools.partial(fused, key_value_seq_lengths=lengths),
        lambda *qkv: COMPOSITES["attention"](*qkv, *args[3:]),
        query,
        key,
        value,
    )
