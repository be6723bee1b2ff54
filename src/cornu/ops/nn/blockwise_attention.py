"""Attention for a block of queries at a time, in memory that is linear in the length.

The backward pass computes each block's scores again. A loop needs one shape for all its blocks, so
causal attention is cut into a few bands of queries: each is a loop over only the keys that it sees.
"""

from __future__ import annotations

from typing import Any

from cornu.common.registry import COMPOSITES
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.conversion import to_tensor
from cornu.engines.attention import Attention
from cornu.engines.base import Tensors
from cornu.ops.chunks import chunk_count, map_chunks
from cornu.ops.composites import soft_cap, softmax, upcast_float16
from cornu.ops.half_precision import upcast
from cornu.ops.nn.attention_masks import visible
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.sizes import along, is_known, positions, span

_MOST_BANDS = 4  # more would skip more keys, but each takes time and memory to compile


def blockwise_attention(call: Attention, block: int) -> Tensor:
    """Compute `call`, `block` queries at a time."""
    engine, (query, key, value) = local.engine, call[:3]
    queries, keys = engine.shape(query)[1], engine.shape(key)[1]
    q, k, v = (
        engine.transpose(x, (0, 2, 1, 3))
        for x in (upcast_float16(query) * call.scale, upcast_float16(key), value)
    )
    # Those with a row for each query are cut into blocks, and all blocks share the others.
    rows = {"query": q, "at": along(positions(queries), 2, 4)}
    whole = {"key": k, "value": v, **({"seed": call.seed} if call.dropout else {})}
    for name, x in (("mask", call.mask), ("bias", call.bias)):
        if x is not None:
            is_shared = is_known(x.shape[2], 1)
            sizes = (*engine.shape(x)[:2], 1 if is_shared else queries, keys)
            (whole if is_shared else rows)[name] = engine.broadcast_to(x, sizes)

    def attend(tensors: Tensors) -> Tensor:
        named = dict(zip((*rows, *whole), tensors, strict=True))
        return _attend_block(named, call.causal, call.window, call.dropout, call.cap)

    results: Tensors = []
    # The widest goes first, so that the others fit into the memory that it frees.
    for start, stop in _bands(queries, keys, call.causal and not call.window, block)[::-1]:
        parts = {name: span(x, 2, start, stop) for name, x in rows.items()} | whole
        if stop is not None and stop < keys:
            parts = _select_keys(parts, lambda x, axis, stop=stop: span(x, axis, 0, stop))
        tensors = engine.after(list(parts.values()), results[-1:])  # one band at a time
        count = chunk_count(engine.shape(tensors[0])[2], block)
        results.append(map_chunks(attend, tensors[: len(rows)], tensors[len(rows) :], 2, count))
    return engine.transpose(engine.concatenate(results[::-1], 2), (0, 2, 1, 3))


def _bands(queries: Any, keys: Any, is_triangle: bool, block: int) -> list[tuple[int, int | None]]:
    if not (is_triangle and isinstance(queries, int) and isinstance(keys, int)):
        return [(0, None)]
    size = block * chunk_count(queries, block * _MOST_BANDS)
    return [(start, min(start + size, queries)) for start in range(0, queries, size)]


def _select_keys(tensors: dict[str, Tensor], select: Any) -> dict[str, Tensor]:
    axes = {"key": 2, "value": 2, "mask": 3, "bias": 3}
    return {name: select(x, axes[name]) if name in axes else x for name, x in tensors.items()}


def _attend_block(
    given: dict[str, Tensor], causal: bool, window: int | None, dropout: float, cap: float | None
) -> Tensor:
    engine, first = local.engine, given["at"][0, 0, 0, 0]
    batch, heads, queries, depth = engine.shape(given["query"])
    _, groups, keys, _ = engine.shape(given["key"])
    key_at = positions(keys)
    reach = queries + (window - 1) * (1 if causal else 2) if window else None
    if isinstance(reach, int) and isinstance(keys, int) and reach < keys:
        key_at, keys = positions(reach) + ew.clip(first + 1 - window, 0, keys - reach), reach
        given = _select_keys(given, lambda x, axis: engine.take(x, key_at, axis))
    # The heads that share a key head become more rows of one product.
    grouped = batch, groups, heads // groups * queries
    query = engine.reshape(given["query"], (*grouped, depth))
    scores = engine.einsum("bgqd,bgkd->bgqk", query, given["key"])
    scores = soft_cap(engine.reshape(upcast(scores), (batch, heads, queries, keys)), cap)
    scores = ew.add(scores, given["bias"]) if "bias" in given else scores
    seen = visible(given.get("mask"), causal, window, given["at"], along(key_at, 3, 4))
    weights = softmax(scores if seen is None else ew.where(seen, scores, -1e30), 3)
    weights = to_tensor(weights, engine.dtype(given["value"]))
    if dropout:
        weights = COMPOSITES["seeded_dropout"](weights, dropout, given["seed"], first)
    y = engine.einsum("bgqk,bgkd->bgqd", engine.reshape(weights, (*grouped, keys)), given["value"])
    y = engine.reshape(y, (batch, heads, queries, engine.shape(y)[3]))
    return ew.where(reductions.any(seen, 3, True), y, 0) if window or "mask" in given else y
