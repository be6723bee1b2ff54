"""Scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Sequence

from cornu.common.errors import ShapeError
from cornu.common.registry import COMPOSITES
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Selector, Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.engines.attention import Attention
from cornu.ops.chunks import can_chunk
from cornu.ops.composites import soft_cap, softmax, softmax_where, upcast_float16
from cornu.ops.dispatch import float_op
from cornu.ops.fusable import fusable
from cornu.ops.nn.attention_masks import dense_mask, split_masks
from cornu.ops.nn.blockwise_attention import blockwise_attention
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy.stacking import repeat

_BLOCK = 128  # queries that are scored at a time


@float_op
def dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    bias: Selector | None = None,
    mask: Selector | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Tensor:
    """Compute scaled dot-product attention: `softmax(query @ key.T * scale + bias) @ value`.

    This is the core of a transformer (Vaswani et al., 2017), without the learned projections that
    `layers.MultiHeadAttention` adds.

    Args:
        query: Of shape `(batch, queries, heads, depth)`.
        key: Of shape `(batch, keys, key_heads, depth)`. With fewer heads than the query, this is
            grouped-query attention: `key_heads` must divide `heads`, and consecutive query heads
            share a key head.
        value: Of shape `(batch, keys, key_heads, value_depth)`.
        bias: Added to the logits. It broadcasts to `(batch, heads, queries, keys)`.
        mask: True where a query may attend to a key. It broadcasts like `bias`. A query with every
            key masked gives zeros.
        scale: The factor on the dot products. None means `1 / sqrt(depth)`.
        is_causal: Whether query `i` attends only to the keys up to `i`, counted from the start.
        flash_attention: Whether to do without the matrix of all scores, so that memory grows only
            linearly with the length. That takes the backend's fused kernel where one fits, and else
            a block of queries at a time. None follows the global setting, which is on by default.
        attn_logits_soft_cap: If given, the scaled products become `cap * tanh(products / cap)`,
            before `bias` is added.

    Returns:
        A tensor of shape `(batch, queries, heads, value_depth)`.

    Example:
        >>> query, key = ops.ones((2, 5, 4, 8)), ops.ones((2, 7, 4, 8))
        >>> tuple(ops.dot_product_attention(query, key, key).shape)
        (2, 5, 4, 8)
    """
    engine, shapes = local.engine, [tuple(x.shape) for x in (query, key, value)]
    heads, groups = (shape[2] if len(shape) == 4 else 0 for shape in shapes[:2])
    is_grouped = isinstance(heads, int) and isinstance(groups, int) and heads != groups
    is_malformed = any(len(shape) != 4 for shape in shapes) or shapes_differ(
        shapes[1][:3], shapes[2][:3]
    )
    if is_malformed or (is_grouped and heads % groups):
        raise ShapeError(
            "Query, key and value need the shape (batch, length, heads, depth), with one value for "
            f"each key, and the key's heads dividing the query's. They have {shapes}."
        )
    masks = [] if mask is None else [_with_four_axes(to_tensor(mask, "bool"))]
    scale = ew.rsqrt(engine.shape(query)[3]) if scale is None and shapes[0][3] is None else scale
    if scale is not None and not isinstance(scale, (int, float)):
        query, scale = query * to_tensor(scale, engine.dtype(query)), 1.0
    scale = shapes[0][3] ** -0.5 if scale is None else float(scale)
    is_fused = settings.flash_attention if flash_attention is None else flash_attention
    bias = None if bias is None else _with_four_axes(to_tensor(bias, engine.dtype(query)))
    call = Attention(
        query, key, value, None, scale, bool(is_causal), bias=bias, cap=attn_logits_soft_cap
    )
    cache = local.cache if is_causal and mask is bias is None else None
    if cache is not None and cache._is_along_text(query, key):
        with cache._vouching():
            key, value, seen = cache._keys_so_far(key, value, None, None)
            return attend(call._replace(key=key, value=value, causal=False), [seen], is_fused)
    return attend(call, masks, is_fused)


def _with_four_axes(x: Tensor) -> Tensor:
    return x[(None,) * (4 - len(x.shape))] if len(x.shape) < 4 else x


def _is_long(query: Tensor, key: Tensor) -> bool:
    return not any(isinstance(n, int) and n <= 2 * _BLOCK for n in (query.shape[1], key.shape[1]))


def attend(call: Attention, masks: Sequence[Tensor], is_fused: bool = True) -> Tensor:
    """Compute `call` under several masks of four axes that all apply."""
    by_query, mask = split_masks(masks)
    call = call._replace(mask=mask, is_long=_is_long(call.query, call.key))
    y = attention(*call) if is_fused else _dense_attention(call)
    return y if by_query is None else ew.where(by_query, y, 0)


@fusable
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    causal: bool = False,
    window: int | None = None,
    dropout: float = 0.0,
    seed: Tensor | None = None,
    bias: Tensor | None = None,
    cap: float | None = None,
    is_long: bool = False,
) -> Tensor:
    """Compute an `Attention`, given field by field. Only kernels need to be told `is_long`."""
    call = Attention(query, key, value, mask, scale, causal, window, dropout, seed, bias, cap)
    if _is_long(query, key) and can_chunk(*(local.engine.shape(x)[1] for x in (query, key))):
        return blockwise_attention(call, _BLOCK)
    return _dense_attention(call)


@fusable
def decode_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, heads_first: bool
) -> Tensor:
    """Compute `attention` for one query in each row, under a mask of shape `(batch, keys)`.

    With `heads_first`, keys and values have the shape `(batch, heads, keys, depth)`.
    """
    if heads_first:
        key, value = (local.engine.transpose(x, (0, 2, 1, 3)) for x in (key, value))
    return attention(query, key, value, mask[:, None, None], scale)


def _dense_attention(call: Attention) -> Tensor:
    engine, query = local.engine, call.query
    key, value = (repeat_heads(x, query.shape[2]) for x in (call.key, call.value))
    mask = call.mask
    if call.causal or call.window:
        lengths = engine.shape(query)[1], engine.shape(key)[1]
        mask = dense_mask(mask, call.causal, call.window, *lengths)
    weights = attention_weights(query, key, mask, call.scale, call.bias, call.cap)
    if call.dropout:
        weights = COMPOSITES["seeded_dropout"](weights, call.dropout, call.seed)
    return engine.einsum("bhqk,bkhd->bqhd", weights, value)


def repeat_heads(x: Tensor, heads: int | None) -> Tensor:
    """Give grouped keys or values a head for each of the query's."""
    groups = x.shape[-2]
    if isinstance(heads, int) and isinstance(groups, int) and heads != groups:
        return repeat(x, heads // groups, -2)
    return x


@fusable
def attention_weights(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None,
    scale: float,
    bias: Tensor | None = None,
    cap: float | None = None,
) -> Tensor:
    """Return weights of shape (batch, heads, queries, keys); zeros for a query that sees no key."""
    scores = local.engine.einsum(
        "bqhd,bkhd->bhqk", upcast_float16(query) * scale, upcast_float16(key)
    )
    scores = soft_cap(scores, cap)
    scores = scores if bias is None else ew.add(scores, bias)
    return to_tensor(
        softmax_where(mask, scores, lambda x: softmax(x, 3)), local.engine.dtype(query)
    )
