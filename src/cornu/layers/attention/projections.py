"""Applies the projections of attention to one input in a single product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cornu import activations
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.masks import get_mask, set_mask
from cornu.layers.base.calling import can_bypass
from cornu.layers.core.dense import EinsumDense
from cornu.ops import composites

_FEWEST_ROWS = 256  # with fewer, joining the kernels takes longer than it saves


def project_together(layers: Sequence[Any], x: Tensor) -> list[Tensor]:
    """Give what each of these `EinsumDense` layers makes of the last axis of `x`."""
    engine, rows = local.engine, x.shape[:-1]
    is_many = all(isinstance(n, int) for n in rows) and math.prod(rows) >= _FEWEST_ROWS
    # Other runtimes, and weights that are split over devices, are better off with each alone.
    is_local = engine.differentiates and not (local.exporting or settings.distribution)
    is_faster = is_many and is_local and local.cache is None and not engine.prefers_products_apart
    if not (is_faster and all(_is_plain(layer, layers[0], x) for layer in layers)):
        return [layer(x) for layer in layers]
    kernels = [layer.kernel._as_tensor() for layer in layers]
    kernel = engine.concatenate([engine.reshape(k, (x.shape[-1], -1)) for k in kernels], 1)
    bias = None
    if layers[0].bias is not None:
        bias = engine.concatenate([engine.reshape(p.bias._as_tensor(), (-1,)) for p in layers], 0)
    y, widths = composites.linear(x, kernel, bias), [math.prod(k.shape[1:]) for k in kernels]
    parts = composites.split_last(y, tuple(widths))
    outputs = [
        engine.reshape(p, (*rows, *k.shape[1:])) for p, k in zip(parts, kernels, strict=True)
    ]
    for output in outputs:
        set_mask(output, get_mask(x))
    return outputs


def _is_plain(layer: Any, first: Any, x: Tensor) -> bool:
    if type(layer) is not EinsumDense or layer._schemes or layer.lora_enabled:
        return False
    return (
        can_bypass(layer)
        and layer.activation is activations.linear
        and layer.compute_dtype == local.engine.dtype(x) == local.autocast
        and (layer.bias is None) == (first.bias is None)
        and (layer.equation, layer.kernel.shape[0]) == (first.equation, x.shape[-1])
    )
