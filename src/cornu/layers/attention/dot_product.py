"""Attention with a single head and no projections."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from cornu import ops, random
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import Tensor
from cornu.core.conversion import shapes_differ
from cornu.layers.base.state import LayerOptions
from cornu.layers.base.weighted import WeightedLayer
from cornu.layers.core.masking import uniform_where_fully_masked, where_unmasked
from cornu.ops import composites
from cornu.ops.masks import intersect
from cornu.random import SeedGenerator


class Attention(WeightedLayer):
    """Dot-product attention with one head and no projections (Luong et al., 2015).

    It computes `softmax(query @ key.T) @ value`: each query gets an average of the values, weighted
    by how well it matches their keys. The scores are not divided by the square root of the size.
    For a transformer, use `MultiHeadAttention`.

    Args:
        use_scale: Whether to learn a scalar, `scale`, that multiplies the dot products, or with
            "concat" the sums inside the `tanh`.
        score_mode: "dot" scores by the dot product, and "concat" by a learned multiple of
            `sum(tanh(query + key))`.
        dropout: The fraction of the attention weights that is dropped while training.
        seed: Makes the dropout repeatable.

    Call arguments:
        inputs: A list `[query, value]` or `[query, value, key]`. By default the values are also the
            keys.
        mask: A list of padding masks in the same order, each `(batch, positions)` or None. By
            default they come with the inputs. Masked keys and values get no weight. A masked query
            gives zeros, as does one that has no key left.
        training: Whether to apply dropout.
        return_attention_scores: Whether to return `(output, weights)`.
        use_causal_mask: Whether a query attends only to its own and earlier positions.

    Shapes:
        The query is `(batch, queries, features)`, the key `(batch, keys, features)` and the value
        `(batch, keys, value_features)`. The output is `(batch, queries, value_features)`, and the
        attention weights are `(batch, queries, keys)`.

    Example:

        A query that matches all keys equally gets the mean of the values:

        >>> query, value = np.zeros((1, 1, 2)), np.array([[[1.0, 2.0], [3.0, 4.0]]])
        >>> cornu.layers.Attention()([query, value]).tolist()
        [[[2.0, 3.0]]]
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

    def _check_shapes(self, shapes: Any) -> int | None:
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
        self._check_shapes(input_shape)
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
        query_mask, *key_masks = (m if m is None else ops.cast(m, "bool") for m in mask or [None])
        key_masks = key_masks[:1] if self._keras_rules.ignores_key_mask else key_masks
        masks = [ops.expand_dims(m, -2) for m in key_masks if m is not None]
        if use_causal_mask:
            masks.append(ops.tri(ops.shape(query)[-2], ops.shape(key)[-2], dtype="bool"))
        attention_mask = intersect(*masks)
        scores = self._scores(query, key)
        if attention_mask is not None and self._keras_rules.even_attention:
            scores, attention_mask = uniform_where_fully_masked(scores, attention_mask, -1)
        weights = composites.softmax_where(attention_mask, scores, ops.softmax)
        if training and self.dropout:
            weights = random.dropout(weights, self.dropout, seed=self.seed_generator)
        y = self._to_compute_dtype(where_unmasked(ops.matmul(weights, value), query_mask, 0))
        return (y, self._to_compute_dtype(weights)) if return_attention_scores else y

    def compute_mask(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor | None:
        return None if mask is None or mask[0] is None else ops.cast(mask[0], "bool")


def _pair_sums(query: Tensor, key: Tensor) -> Tensor:
    return ops.expand_dims(query, -2) + ops.expand_dims(key, -3)


class AdditiveAttention(Attention):
    """Additive attention with one head and no projections (Bahdanau et al., 2015).

    A query scores each key by `sum(scale * tanh(query + key))`, and gets the average of the values
    under the softmax of those scores. It needs memory for `queries * keys * features` numbers in
    each sample.

    Args:
        use_scale: Whether to learn `scale`, which has one weight for each feature.
        dropout: The fraction of the attention weights that is dropped while training.
        seed: Makes the dropout repeatable.

    Call arguments:
        inputs: A list `[query, value]` or `[query, value, key]`. By default the values are also the
            keys.
        mask: A list of padding masks in the same order, each `(batch, positions)` or None. By
            default they come with the inputs. Masked keys and values get no weight. A masked query
            gives zeros, as does one that has no key left.
        training: Whether to apply dropout.
        return_attention_scores: Whether to return `(output, weights)`.
        use_causal_mask: Whether a query attends only to its own and earlier positions.

    Shapes:
        The query is `(batch, queries, features)`, the key `(batch, keys, features)` and the value
        `(batch, keys, value_features)`. The output is `(batch, queries, value_features)`, and the
        attention weights are `(batch, queries, keys)`.

    Example:
        >>> query, value = cornu.Input((4, 8)), cornu.Input((10, 8))
        >>> cornu.layers.AdditiveAttention()([query, value]).shape
        (None, 4, 8)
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
        features = self._check_shapes(input_shape)
        self.scale = self._weight("scale", (features,)) if self.use_scale else None

    def _scores(self, query: Tensor, key: Tensor) -> Tensor:
        return ops.sum(self._scaled(ops.tanh(_pair_sums(query, key))), -1)
