"""Attention with a single head and no projections."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Unpack

from cornu import ops, random
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import Tensor
from cornu.core.conversion import shapes_differ
from cornu.layers.base.state import LayerOptions
from cornu.layers.base.weighted import WeightedLayer
from cornu.layers.core.masking import even_where_blind, where_unmasked
from cornu.ops import composites
from cornu.random import SeedGenerator


class Attention(WeightedLayer):
    """Lets each query average the values, weighted by the softmax of how it scores their keys.

    Call it on `[query, value]` or `[query, value, key]`, each (batch, positions, features). `mask`
    is a list likewise: masked queries give zeros, and masked values are not seen.

    Args:
        use_scale: Whether the scores are multiplied by a learned number.
        score_mode: "dot" for the dot product, "concat" for the sum of `tanh(query + key)`.
        dropout: The share of the weights that is dropped while training.
        seed: For dropout.
    """

    _makes_masks, _rounds_last = False, True

    def __init__(
        self,
        use_scale: bool = False,
        score_mode: str = "dot",
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.use_scale, self.score_mode = (
            use_scale,
            errors.one_of("score_mode", score_mode, ("dot", "concat")),
        )
        self.dropout, self.seed = errors.fraction("dropout", dropout), seed
        self.seed_generator = SeedGenerator(seed) if dropout else None

    def _features(self, shapes: Any) -> int | None:
        """Check the inputs' shapes, and give the size of a query."""
        if len(shapes) not in (2, 3) or not all(
            isinstance(s, Sequence) and len(s) > 2 for s in shapes
        ):
            raise ShapeError(
                "It takes a list of query, value and perhaps key, each (batch, positions, "
                f"features), not {shapes}."
            )
        query, value, key = shapes[0], shapes[1], shapes[-1]
        if shapes_differ((query[-1], value[-2]), (key[-1], key[-2])):
            raise ShapeError(
                f"Keys need the queries' features and the values' positions, unlike in {shapes}."
            )
        return key[-1] or query[-1]  # type: ignore[no-any-return]

    def build(self, input_shape: Any) -> None:
        self._features(input_shape)
        self.scale = self._weight("scale", (), initializer="ones") if self.use_scale else None
        if self.score_mode == "concat":
            self.concat_score_weight = self._weight("concat_score_weight", (), initializer="ones")

    def _scaled(self, x: Tensor) -> Tensor:
        return x if self.scale is None else ops.multiply(x, self.scale)

    def _scores(self, query: Tensor, key: Tensor) -> Tensor:
        if self.score_mode == "dot":
            return ops.matmul(self._scaled(query), ops.swapaxes(key, -1, -2))
        return ops.multiply(
            self.concat_score_weight, ops.sum(ops.tanh(self._scaled(_pair_sums(query, key))), -1)
        )

    def call(
        self,
        inputs: Sequence[Tensor],
        mask: Sequence[Tensor | None] | None = None,
        training: bool | None = False,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        query, value, key = (self._widened(inputs[at]) for at in (0, 1, -1))
        if mask is not None and not (isinstance(mask, (list, tuple)) and len(mask) >= 2):
            raise ValueError(
                f"Layer '{self.name}' takes `mask` as a list: the query's, the value's."
            )
        asking, *others = (m if m is None else ops.cast(m, "bool") for m in mask or [None])
        others = others[:1] if self._keras_rules.ignores_key_mask else others
        limits = [ops.expand_dims(m, -2) for m in others if m is not None]
        if use_causal_mask:
            limits.append(ops.tri(ops.shape(query)[-2], ops.shape(key)[-2], dtype="bool"))
        seen = functools.reduce(ops.logical_and, limits) if limits else None
        scores = self._scores(query, key)
        if seen is not None and self._keras_rules.even_attention:
            scores, seen = even_where_blind(scores, seen, -1)
        weights = composites.softmax_where(seen, scores, ops.softmax)
        if training and self.dropout:
            weights = random.dropout(weights, self.dropout, seed=self.seed_generator)
        y = self._floats(where_unmasked(ops.matmul(weights, value), asking, 0))
        return (y, self._floats(weights)) if return_attention_scores else y

    def compute_mask(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor | None:
        return None if mask is None or mask[0] is None else ops.cast(mask[0], "bool")


def _pair_sums(query: Tensor, key: Tensor) -> Tensor:
    return ops.expand_dims(query, -2) + ops.expand_dims(key, -3)


class AdditiveAttention(Attention):
    """`Attention` that scores by the sum of `tanh(query + key)`, as Bahdanau et al. do.

    With `use_scale`, each feature has a learned weight in that sum.
    """

    def __init__(
        self,
        use_scale: bool = True,
        dropout: float = 0.0,
        *,
        seed: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(use_scale, dropout=dropout, seed=seed, **kwargs)

    def build(self, input_shape: Any) -> None:
        features = self._features(input_shape)
        self.scale = self._weight("scale", (features,)) if self.use_scale else None

    def _scores(self, query: Tensor, key: Tensor) -> Tensor:
        return ops.sum(self._scaled(ops.tanh(_pair_sums(query, key))), -1)
