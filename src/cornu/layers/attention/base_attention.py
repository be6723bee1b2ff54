"""What multi-head and grouped-query attention share."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import Any

from cornu import initializers, ops
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Config, Nest, Shape, Tensor
from cornu.core.conversion import shapes_differ
from cornu.core.masks import get_mask, set_mask
from cornu.engines.attention import Attention
from cornu.layers.attention.projections import project_together
from cornu.layers.base.calling import can_bypass
from cornu.layers.base.weighted import WeightedLayer
from cornu.layers.core.dense import EinsumDense
from cornu.layers.regularization import Dropout
from cornu.ops.dispatch import many_axes
from cornu.ops.masks import intersect
from cornu.ops.nn.attention import attend, attention_weights, repeat_heads
from cornu.ops.nn.attention_masks import dense_mask, sees_any_key
from cornu.ops.sizes import is_known
from cornu.random.seeds import draw_seed
from cornu.serialization.builtins import is_built_in

_SHARED_OPTIONS = (
    "kernel_regularizer",
    "bias_regularizer",
    "activity_regularizer",
    "kernel_constraint",
    "bias_constraint",
)


class BaseAttention(WeightedLayer):
    """What multi-head and grouped-query attention share: projections, masks and scoring."""

    supports_masking = True
    _unsaved = ("flash_attention",)  # it is about the machine, not the model
    num_heads: int
    key_dim: int
    value_dim: int
    dropout: float
    use_bias: bool
    use_gate: bool
    seed: int | None
    sliding_window: int | None
    flash_attention: bool | None
    attention_axes: int | Sequence[int] | None = None
    output_shape: Any = None
    _heads_per_key = 1

    def _store_arguments(self, arguments: Config) -> None:
        super()._store_arguments(arguments)
        errors.fraction("dropout", self.dropout)
        if self.sliding_window is not None:
            errors.whole_number("sliding_window", self.sliding_window)

    def _projection_options(self) -> Config:
        options = {option: getattr(self, option) for option in _SHARED_OPTIONS}
        for kind in ("kernel_initializer", "bias_initializer"):
            given = getattr(self, kind)  # a copy, or all projections would start equal
            options[kind] = given.clone() if isinstance(given, initializers.Initializer) else given
        return options | {"dtype": self.dtype_policy, "trainable": self.trainable}

    def _projection(
        self, name: str, shape: Shape, summed: int, sizes: Sequence[Any], **more: Any
    ) -> EinsumDense:
        """Make a layer that maps the last `summed` axes of `shape` to `sizes`."""
        letters, kept = string.ascii_lowercase, len(shape) - summed
        new = letters[len(shape) : len(shape) + len(sizes)]
        layer = EinsumDense(
            f"{letters[: len(shape)]},{letters[kept : len(shape)]}{new}->{letters[:kept]}{new}",
            (*[None] * (kept - 1), *sizes),
            bias_axes=new if self.use_bias else None,
            name=name,
            **self._projection_options(),
            **more,
        )
        layer.supports_masking = True  # it leaves the positions as they are
        layer.build(shape)
        return layer

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None) -> None:
        key_shape = key_shape or value_shape
        if len(query_shape) < 3 or not len(query_shape) == len(value_shape) == len(key_shape):
            raise ShapeError(
                f"Layer '{self.name}' ({type(self).__name__}) needs inputs of shape (batch, "
                f"*positions, features), but got {query_shape}, {value_shape} and {key_shape}."
            )
        if shapes_differ(key_shape[:-1], value_shape[:-1]):
            raise ShapeError(
                f"It needs a value for each key, but got {value_shape} and {key_shape}."
            )
        heads, groups = self.num_heads, self.num_heads // self._heads_per_key
        self._query_dense = self._projection("query", query_shape, 1, (heads, self.key_dim))
        self._key_dense = self._projection("key", key_shape, 1, (groups, self.key_dim))
        if self.use_gate:
            sizes = (heads, self.value_dim)
            self._gate_dense = self._projection("gate", query_shape, 1, sizes, activation="sigmoid")
        self._value_dense = self._projection("value", value_shape, 1, (groups, self.value_dim))
        self._build_attention(len(query_shape) + 1)
        context_shape = (*query_shape[:-1], heads, self.value_dim)
        features = self.output_shape or query_shape[-1:]
        self._output_dense = self._projection("attention_output", context_shape, 2, features)

    # Subclasses written for Keras call and override this and `_compute_attention`.
    def _build_attention(self, rank: int) -> None:
        """Prepare for projected tensors of this rank."""
        axes = range(1, rank - 2) if self.attention_axes is None else self.attention_axes
        self._axes = many_axes(axes, rank - 1)
        if not set(self._axes) <= set(range(1, rank - 2)):
            raise ValueError(
                f"`attention_axes` {axes} must lie between the batch and the features."
            )
        if self.sliding_window and len(self._axes) > 1:
            raise ValueError("A `sliding_window` needs a single attention axis.")
        self._dropout_layer = Dropout(self.dropout, seed=self.seed, dtype=self.dtype_policy)

    def call(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
    ) -> Any:
        if self._keras_rules.strips_masks(self):
            query_mask = get_mask(query)
            for x in (query, value, key):
                set_mask(x, None)
        q, k, v = self._project(query, value if key is None else key, value)
        batch_rank = len(query.shape) - 1 - len(self._axes)
        masks = self._masks(query_mask, (value_mask, key_mask), attention_mask, batch_rank)
        if use_causal_mask and len(self._axes) > 1:
            raise ValueError("A causal mask needs a single attention axis.")
        causal, window = bool(use_causal_mask), self.sliding_window
        is_own, cache = is_built_in(self._compute_attention), local.cache
        is_simple = is_own and causal and attention_mask is None and not return_attention_scores
        if cache is not None and is_simple and len(q.shape) == 4 and cache._is_along_text(q, k):
            with cache._vouching():
                kept = intersect(value_mask, key_mask)
                k, v, seen = cache._keys_so_far(k, v, kept, window)
                masks = [*self._masks(query_mask, (), None, batch_rank), seen]
                y, weights = self._attend(q, k, v, masks, False, None, False, False)
        elif is_own:
            y, weights = self._attend(
                q, k, v, masks, causal, window, training, return_attention_scores
            )
        else:  # an override expects one mask for everything, and a key for each head
            k, v = (repeat_heads(x, self.num_heads) for x in (k, v))
            if causal or window:
                lengths = (ops.shape(x)[self._axes[0]] for x in (q, k))
                band = dense_mask(None, causal, window, *lengths)
                masks.append(self._per_head(ops.squeeze(band, (0, 1)), batch_rank))
            mask = intersect(*masks)
            y, weights = self._overridden(q, k, v, mask, training, return_attention_scores)
        y = self._output_dense(y * self._gate_dense(query) if self.use_gate else y)
        return (y, weights) if return_attention_scores else y

    def _overridden(self, *args: Any) -> Any:
        return self._compute_attention(*args)

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        layers = self._query_dense, self._key_dense, self._value_dense
        if key is value is query:
            return project_together(layers, query)
        if key is value:
            return [layers[0](query), *project_together(layers[1:], key)]
        return [layer(x) for layer, x in zip(layers, (query, key, value), strict=True)]

    def _compute_attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None = None,
        training: bool | None = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Give each head's result for projected tensors, and the weights if they are asked for."""
        batch_rank = len(query.shape) - 2 - len(self._axes)
        masks = [] if attention_mask is None else [self._per_head(attention_mask, batch_rank)]
        return self._attend(
            query, key, value, masks, use_causal_mask, None, training, return_attention_scores
        )

    def _attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        masks: list[Tensor],
        causal: bool,
        window: int | None,
        training: bool | None,
        wants_weights: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Like `_compute_attention`, with the masks still apart."""
        if wants_weights and self.flash_attention:
            raise ValueError(f"Layer '{self.name}' has `flash_attention`, which makes no scores.")
        # The kernels know one batch axis and one position axis, so the others are folded in.
        last = tuple(range(-2 - len(self._axes), -2))
        is_plain = len(q.shape) == 4
        if not is_plain:
            q, k, v = (ops.moveaxis(x, self._axes, last) for x in (q, k, v))
        batch, queries, keys = (
            ops.shape(q)[: last[0]],
            ops.shape(q)[last[0] : -2],
            ops.shape(k)[last[0] : -2],
        )
        if not is_plain:
            q, k, v = (ops.reshape(x, (math.prod(batch), -1, *x.shape[-2:])) for x in (q, k, v))
        masks = [self._fold(mask, batch, queries, keys) for mask in masks]
        is_keras_fused, rules = is_plain and not (self.dropout or wants_weights), self._keras_rules
        is_even = rules.even_fused_attention if is_keras_fused else rules.even_softmax
        is_even = is_even and bool(masks or window)  # a query that sees no key gets the mean of all
        is_fused = (
            settings.flash_attention if self.flash_attention is None else self.flash_attention
        )
        drops = training and self.dropout
        if wants_weights or not is_fused or (drops and (is_even or not self._has_own_dropout())):
            y, weights = self._by_weights(q, k, v, masks, causal, window, training, is_even)
        else:
            rate = self._dropout_layer.rate if drops else 0.0
            seed = draw_seed(self._dropout_layer.seed_generator) if rate else None
            call = Attention(q, k, v, None, self.key_dim**-0.5, causal, window, rate, seed)
            y = attend(call, masks)
            if is_even:
                seen = sees_any_key(masks, causal, window, ops.shape(q)[1], ops.shape(k)[1])
                y = ops.where(seen, y, repeat_heads(ops.mean(v, 1, keepdims=True), self.num_heads))
        if not is_plain:
            y = ops.moveaxis(ops.reshape(y, (*batch, *queries, *y.shape[-2:])), last, self._axes)
        if wants_weights:
            return y, ops.reshape(weights, (*batch, self.num_heads, *queries, *keys))
        return y, None

    def _has_own_dropout(self) -> bool:
        return type(self._dropout_layer) is Dropout and can_bypass(self._dropout_layer)

    def _by_weights(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        masks: list[Tensor],
        causal: bool,
        window: int | None,
        training: bool | None,
        is_even: bool,
    ) -> tuple[Tensor, Tensor]:
        """Attend by way of the whole matrix of weights, and give that too."""
        k, v = (repeat_heads(x, self.num_heads) for x in (k, v))
        mask = dense_mask(intersect(*masks), causal, window, ops.shape(q)[1], ops.shape(k)[1])
        if is_even:
            seen = ops.any(mask, -1, keepdims=True)  # a zero query scores keys equally
            q = ops.where(ops.swapaxes(seen, 1, 2), q, 0)
            mask = ops.logical_or(mask, ops.logical_not(seen))
        weights = attention_weights(q, k, mask, self.key_dim**-0.5)
        dropped = self._dropout_layer(weights, training=training)
        return ops.einsum("bhqk,bkhd->bqhd", dropped, v), weights

    def _masks(self, query: Any, keys: Sequence[Any], given: Any, batch_rank: int) -> list[Tensor]:
        """Give masks that broadcast to (*batch, heads, *queries, *keys)."""
        count, masks = len(self._axes), []
        for mask, new in [
            (query, range(-count, 0)),
            *[(m, range(-2 * count, -count)) for m in keys],
        ]:
            if mask is not None:
                mask = ops.moveaxis(ops.cast(mask, "bool"), self._axes, range(-count, 0))
                masks.append(ops.expand_dims(mask, (batch_rank, *new)))
        return masks if given is None else [*masks, self._per_head(given, batch_rank)]

    def _per_head(self, mask: Tensor, batch_rank: int) -> Tensor:
        mask, count = ops.cast(mask, "bool"), len(self._axes)
        while len(mask.shape) < batch_rank + 1 + 2 * count:
            mask = ops.expand_dims(mask, -2 * count - 1)
        return mask

    def _fold(
        self, mask: Tensor, batch: Sequence[Any], queries: Sequence[Any], keys: Sequence[Any]
    ) -> Tensor:
        if len(batch) == len(queries) == 1:
            return mask
        # Axes along which the mask does not vary stay 1, so a padding mask stays small.
        given, sizes = iter(ops.shape(mask)), []
        for whole in (batch, (self.num_heads,), queries, keys):
            own = [next(given) for _ in whole]
            sizes.append(own if all(is_known(n, 1) for n in own) else whole)
        full = ops.broadcast_to(mask, [n for part in sizes for n in part])
        return ops.reshape(full, list(map(math.prod, sizes)))

    def _penalise(self, outputs: Nest) -> None:
        """The projections apply `activity_regularizer`."""
