"""The operators that call an imported model's layers."""

from __future__ import annotations

import math
from typing import Any

from cornu import ops
from cornu.common.types import Tensor
from cornu.importing import indexing, windows
from cornu.importing.rules import Namespace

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
