"""The arguments of the composite `attention`, by name, for it and for engines' kernels."""

from __future__ import annotations

from typing import NamedTuple

from cornu.common.types import Tensor


class Attention(NamedTuple):
    """One attention, before it is computed. A query that sees no key gives zeros.

    Attributes:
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
        is_long: Whether the matrix of all scores may be too large to make.
    """

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    scale: float
    causal: bool = False
    window: int | None = None
    dropout: float = 0.0
    seed: Tensor | None = None
    bias: Tensor | None = None
    cap: float | None = None
    is_long: bool = False
