"""Attention on torch: `scaled_dot_product_attention`, wherever that has a fused back end."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch.nn import functional

from cornu.common.registry import COMPOSITES
from cornu.common.settings import settings
from cornu.common.types import Tensor
from cornu.engines.attention import Attention
from cornu.engines.torch import _compat, opaque
from cornu.engines.torch.modes import tracing
from cornu.engines.torch.random import global_generator_from


def attention(*args: Any) -> Any:
    """Compute the composite `attention`, or give `NotImplemented`."""
    call = Attention(*args)
    query, mask, causal, dropout = call.query, call.mask, call.causal, call.dropout
    fits = call.window is call.bias is call.cap is None
    fits = fits and not (dropout and settings.portable_random)
    is_plain = fits and not dropout and not (causal and mask is not None)  # for every back end
    if tracing() and not is_plain:  # only at run time is there a seed, and a choice of back end
        if not (opaque.is_possible() and (call.is_long or not query.is_cpu)):
            return NotImplemented
        result = (*query.shape[:3], call.value.shape[3]), query.dtype
        return opaque.call("attention", args, [result])[0]
    if not fits or dropout == 1:
        return NotImplemented
    q, k, v = _by_head(query, call.key, call.value, mask)
    options: dict[str, Any] = {"attn_mask": mask, "dropout_p": float(dropout), "is_causal": causal}
    options |= {"scale": call.scale, "enable_gqa": bool(q.shape[1] != k.shape[1])}
    is_small = is_plain and not call.is_long
    if not (tracing() or is_small or _compat.fuses_attention(q, k, v, **options)):
        return NotImplemented  # its fallback would make the whole matrix of scores
    with global_generator_from(call.seed, q.device) if dropout else contextlib.nullcontext():
        y = functional.scaled_dot_product_attention(q, k, v, **options).transpose(1, 2)
    if mask is None:
        return y
    # Back ends differ on a query that sees no key.
    return torch.where(COMPOSITES["has_keys"](mask, causal, None, query.shape[1]), y, 0)


def _by_head(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> list[Tensor]:
    """Put the heads before the positions, in a form that the fused back ends take."""
    heads, groups = query.shape[2], key.shape[2]
    # On a GPU, the one back end for float32 and for masks knows no grouped heads.
    if heads != groups and query.is_cuda and (mask is not None or query.element_size() > 2):
        key, value = (x.repeat_interleave(heads // groups, 2) for x in (key, value))
    return [
        (x if x.stride(3) == 1 else x.contiguous()).transpose(1, 2) for x in (query, key, value)
    ]
