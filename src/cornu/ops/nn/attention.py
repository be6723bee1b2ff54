"""Scaled dot-product attention."""

from __future__ import annotations

from cornu.common.errors import ShapeError
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Selector, Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.ops import composites
from cornu.ops.dispatch import float_op
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy.diagonals import tri
from cornu.ops.numpy.stacking import repeat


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
        flash_attention: Whether to use the backend's fused kernel where it can be used. True never
            raises an error, unlike in Keras. None follows the global setting.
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
    if is_grouped:
        key, value = (repeat(x, heads // groups, 2) for x in (key, value))
    mask = None if mask is None else to_tensor(mask, "bool")
    if is_causal:
        causal_mask = tri(engine.shape(query)[1], engine.shape(key)[1], dtype="bool")
        mask = causal_mask if mask is None else ew.logical_and(mask, causal_mask)
    if mask is not None:
        mask = mask[(None,) * (4 - len(mask.shape))] if len(mask.shape) < 4 else mask
    scale = ew.rsqrt(engine.shape(query)[3]) if scale is None and shapes[0][3] is None else scale
    if scale is not None and not isinstance(scale, (int, float)):
        query, scale = query * to_tensor(scale, engine.dtype(query)), 1.0
    scale = shapes[0][3] ** -0.5 if scale is None else float(scale)
    is_fused = settings.flash_attention if flash_attention is None else flash_attention
    if is_fused and bias is None and attn_logits_soft_cap is None:
        return composites.attention(query, key, value, mask, scale)
    bias = None if bias is None else to_tensor(bias, engine.dtype(query))
    weights = composites.attention_weights(query, key, mask, scale, bias, attn_logits_soft_cap)
    return engine.einsum("bhqk,bkhd->bqhd", weights, value)
