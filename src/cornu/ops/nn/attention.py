"""Scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Sequence

from cornu.common.errors import ShapeError
from cornu.common.registry import COMPOSITES
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Selector, Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.ops.chunks import can_chunk
from cornu.ops.composites import softmax, softmax_where, upcast_float16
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
    cap, causal = attn_logits_soft_cap, bool(is_causal)
    return attend(query, key, value, masks, scale, causal, bias=bias, cap=cap, is_fused=is_fused)


def _with_four_axes(x: Tensor) -> Tensor:
    return x[(None,) * (4 - len(x.shape))] if len(x.shape) < 4 else x


def _is_long(query: Tensor, key: Tensor) -> bool:
    return not any(isinstance(n, int) and n <= 2 * _BLOCK for n in (query.shape[1], key.shape[1]))


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    masks: Sequence[Tensor],
    scale: float,
    causal: bool = False,
    window: int | None = None,
    dropout: float = 0.0,
    seed: Tensor | None = None,
    bias: Tensor | None = None,
    cap: float | None = None,
    is_fused: bool = True,
) -> Tensor:
    """Prepare the arguments of `attention`, from several masks of four axes that all apply."""
    by_query, mask = split_masks(masks) if masks else (None, None)
    args = query, key, value, mask, scale, causal, window, dropout, seed, bias, cap
    y = attention(*args, _is_long(query, key)) if is_fused else _dense_attention(*args)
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
    """Attend. A query that sees no key gives zeros.

    Args:
        query: Of shape `(batch, queries, heads, depth)`.
        key: Of shape `(batch, keys, key_heads, depth)`.
        value: Of shape `(batch, keys, key_heads, value_depth)`.
        mask: Of shape `(batch, heads, queries, keys)`, where all but the last may be 1.
        scale: The factor on the dot products.
        causal: Whether a query sees no key after its own position.
        window: If given, a query sees only keys that are fewer than this many positions away.
        dropout: The fraction of the weights to drop.
        seed: A pair of int32, if there is dropout.
        bias: Added to the scores. It has four axes, and broadcasts.
        cap: The soft cap on the scores, before the bias.
        is_long: Tells kernels that the matrix of all scores may be too large to make.
    """
    args = query, key, value, mask, scale, causal, window, dropout, seed, bias, cap
    if _is_long(query, key) and can_chunk(*(local.engine.shape(x)[1] for x in (query, key))):
        return blockwise_attention(*args, _BLOCK)
    return _dense_attention(*args)


def _dense_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    causal: bool,
    window: int | None,
    dropout: float,
    seed: Tensor | None,
    bias: Tensor | None,
    cap: float | None,
) -> Tensor:
    engine = local.engine
    key, value = (repeat_heads(x, query.shape[2]) for x in (key, value))
    if causal or window:
        mask = dense_mask(mask, causal, window, engine.shape(query)[1], engine.shape(key)[1])
    weights = attention_weights(query, key, mask, scale, bias, cap)
    if dropout:
        weights = COMPOSITES["seeded_dropout"](weights, dropout, seed)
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
    scores = scores if cap is None else ew.multiply(ew.tanh(ew.divide(scores, cap)), cap)
    scores = scores if bias is None else ew.add(scores, bias)
    return to_tensor(
        softmax_where(mask, scores, lambda x: softmax(x, 3)), local.engine.dtype(query)
    )
