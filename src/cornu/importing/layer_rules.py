"""The operators that call an imported model's layers, and the fused attention."""

from __future__ import annotations

import math
from typing import Any

from cornu import ops
from cornu.common.types import Tensor
from cornu.importing import indexing, windows
from cornu.importing.rules import Namespace, find

rule = Namespace("cornu")


def _layer(context: Any, name: str) -> Any:
    return context.model._description.layers[name]


@rule("dense")
def _dense(x: Tensor, *, layer: str, context: Any, **options: Any) -> Tensor:
    call = _layer(context, layer)
    return call(x, **options) if len(x.shape) > 1 else call(x[None], **options)[0]


@rule("layer_norm")
def _layer_norm(x: Tensor, *, layer: str, context: Any) -> Tensor:
    return _dense(x, layer=layer, context=context)


@rule("embedding")
def _embedding(
    ids: Tensor, *, layer: str, context: Any, wraps: bool = False, padding: int = -1
) -> Tensor:
    """The row `padding` gets no gradient."""
    table = _layer(context, layer)
    y = table(indexing.wrapped(ids, table.input_dim) if wraps else ids)
    return y if padding < 0 else ops.where((ids == padding)[..., None], ops.stop_gradient(y), y)


@rule("conv")
def _conv(x: Tensor, *, layer: str, pads: Any, context: Any) -> Tensor:
    return _layer(context, layer)(windows.padded(x, pads))


@rule("batch_norm")
def _batch_norm(
    x: Tensor, *, layer: str, context: Any, training: bool | None = None, unbiased: bool = False
) -> Tensor:
    """With `unbiased`, the moving variance follows that of a sample, as in torch."""
    norm = _layer(context, layer)
    training = context.training if training is None else training
    if not (unbiased and training and norm.trainable):
        return norm(x, training=training)
    kept = norm.moving_variance * norm.momentum
    y, sizes = norm(x, training=True), ops.shape(x)
    count = ops.cast(sizes[0] * math.prod(sizes[2:]), "float32")
    norm.moving_variance.assign(
        kept + (norm.moving_variance - kept) * count / ops.maximum(count - 1, 1)
    )
    return y


@rule("tied_head")
def _tied_head(x: Tensor, bias: Tensor, *, layer: str, context: Any) -> Tensor:
    y = _dense(x, layer=layer, context=context, reverse=True)
    return y if bias is None else ops.add(y, bias)


@rule("rms_norm")
def _rms_norm(x: Tensor, *, epsilon: float) -> Tensor:
    return ops.rms_normalization(x, epsilon=epsilon)


@rule("attention")
def _attention(
    query: Tensor,
    columns: Tensor,
    value: Tensor,
    bias: Tensor,
    hidden: Tensor = None,
    blind: Tensor = None,
    *,
    scale: float,
    softmax: str,
    axis: int,
) -> Tensor:
    """Compute `softmax(query @ columns * scale + bias) @ value`, fused unless it broadcasts.

    Keys that are `hidden` get no weight, and queries that are `blind` give zeros.
    """
    is_fusable = all(
        len(x.shape) == 4 and x.shape[:2] == query.shape[:2] for x in (query, columns, value)
    )
    if is_fusable and all(_fits(x, query, columns) for x in (bias, hidden, blind)):
        q, k, v = ops.swapaxes(query, 1, 2), ops.moveaxis(columns, 3, 1), ops.swapaxes(value, 1, 2)
        seen = None if hidden is None else ops.logical_not(hidden)
        if blind is not None and bias is not None:  # whose gradient would be NaN otherwise
            bias = ops.where(blind, 0, bias)
        y = ops.swapaxes(ops.dot_product_attention(q, k, v, bias, seen, scale), 1, 2)
    else:
        scores = ops.multiply(ops.matmul(query, columns), scale)
        scores = scores if bias is None else ops.add(scores, bias)
        scores = scores if hidden is None else ops.where(hidden, -math.inf, scores)
        normalise: Any = find(softmax)
        y = ops.matmul(normalise(scores, axis), value)
    return y if blind is None else ops.where(blind, 0, y)


def _fits(bias: Tensor, query: Tensor, columns: Tensor) -> bool:
    scores, sizes = (*query.shape[:3], columns.shape[3]), () if bias is None else tuple(bias.shape)
    pairs = zip(sizes[::-1], scores[::-1], strict=False)
    return len(sizes) <= 4 and all(n == 1 or m != 1 for n, m in pairs)
