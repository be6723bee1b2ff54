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


@rule("attention")
def _attention(
    query: Tensor,
    columns: Tensor,
    value: Tensor,
    bias: Tensor,
    scale: float,
    softmax: str,
    axis: int,
) -> Tensor:
    """Compute `softmax(query @ columns * scale + bias) @ value`, fused unless it broadcasts."""
    tensors = query, columns, value
    outer = {tuple(x.shape[:2]) for x in tensors}
    if len(outer) > 1 or any(len(x.shape) != 4 for x in tensors) or not _fits(bias, query, columns):
        scores = ops.multiply(ops.matmul(query, columns), scale)
        normalise: Any = find(softmax)
        return ops.matmul(normalise(scores if bias is None else ops.add(scores, bias), axis), value)
    q, k, v = ops.swapaxes(query, 1, 2), ops.moveaxis(columns, 3, 1), ops.swapaxes(value, 1, 2)
    return ops.swapaxes(ops.dot_product_attention(q, k, v, bias, scale=scale), 1, 2)


def _fits(bias: Tensor, query: Tensor, columns: Tensor) -> bool:
    scores, sizes = (*query.shape[:3], columns.shape[3]), () if bias is None else tuple(bias.shape)
    pairs = zip(sizes[::-1], scores[::-1], strict=False)
    return len(sizes) <= 4 and all(n == 1 or m != 1 for n, m in pairs)
