"""Attention with several heads."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Sequence
from typing import Any, Unpack

from cornu import initializers, ops
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.settings import settings
from cornu.common.types import Config, Nest, Shape, Tensor
from cornu.constraints import ConstraintLike
from cornu.core.conversion import shapes_differ
from cornu.core.masks import get_mask, set_mask
from cornu.initializers.base import InitializerLike
from cornu.layers.base.state import CommonOptions
from cornu.layers.base.weighted import WeightedLayer
from cornu.layers.core.dense import EinsumDense
from cornu.layers.regularization import Dropout
from cornu.ops import composites
from cornu.ops.dispatch import many_axes
from cornu.regularizers import RegularizerLike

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
        if self.flash_attention and self.dropout:
            raise ValueError(
                "`flash_attention` makes no weights for `dropout` to drop. Use one or the other."
            )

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
        q, k, v = (
            self._query_dense(query),
            self._key_dense(value if key is None else key),
            self._value_dense(value),
        )
        if self._heads_per_key > 1:
            k, v = (ops.repeat(x, self._heads_per_key, -2) for x in (k, v))
        batch_rank = len(query.shape) - 1 - len(self._axes)
        masks = self._masks(query_mask, (value_mask, key_mask), attention_mask, batch_rank)
        if use_causal_mask or self.sliding_window:
            band = self._causal_window_mask(
                ops.shape(q)[self._axes[0]], ops.shape(k)[self._axes[0]], use_causal_mask
            )
            masks.append(self._per_head(band, batch_rank))
        mask = functools.reduce(ops.logical_and, masks) if masks else None
        y, weights = self._compute_attention(q, k, v, mask, training, return_attention_scores)
        y = self._output_dense(y * self._gate_dense(query) if self.use_gate else y)
        return (y, weights) if return_attention_scores else y

    def _compute_attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None = None,
        training: bool | None = None,
        return_attention_scores: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Give each head's result for projected tensors, and the weights if they are asked for."""
        q, k, v = query, key, value
        # The kernels know one batch axis and one position axis, so the others are folded in.
        last = tuple(range(-2 - len(self._axes), -2))
        is_plain = len(query.shape) == 4
        if not is_plain:
            q, k, v = (ops.moveaxis(x, self._axes, last) for x in (q, k, v))
        batch, queries, keys = (
            ops.shape(q)[: last[0]],
            ops.shape(q)[last[0] : -2],
            ops.shape(k)[last[0] : -2],
        )
        if not is_plain:
            q, k, v = (ops.reshape(x, (math.prod(batch), -1, *x.shape[-2:])) for x in (q, k, v))
        mask = None
        if attention_mask is not None:
            mask = self._fold(self._per_head(attention_mask, len(batch)), batch, queries, keys)
            is_keras_fused = is_plain and not (self.dropout or return_attention_scores)
            rules = self._keras_rules
            if rules.even_fused_attention if is_keras_fused else rules.even_softmax:
                has_keys = ops.any(mask, -1, keepdims=True)  # a zero query scores keys equally
                q = ops.where(ops.swapaxes(has_keys, 1, 2), q, 0)
                mask = ops.logical_or(mask, ops.logical_not(has_keys))
        scale, weights = 1 / math.sqrt(self.key_dim), None
        if return_attention_scores and self.flash_attention:
            raise ValueError(f"Layer '{self.name}' has `flash_attention`, which makes no scores.")
        is_fused = (
            settings.flash_attention if self.flash_attention is None else self.flash_attention
        )
        if return_attention_scores or (training and self.dropout) or not is_fused:
            weights = composites.attention_weights(q, k, mask, scale)
            y = ops.einsum("bhqk,bkhd->bqhd", self._dropout_layer(weights, training=training), v)
        else:
            y = composites.attention(q, k, v, mask, scale)
        if not is_plain:
            y = ops.moveaxis(ops.reshape(y, (*batch, *queries, *y.shape[-2:])), last, self._axes)
        if return_attention_scores:
            return y, ops.reshape(weights, (*batch, self.num_heads, *queries, *keys))
        return y, None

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

    def _causal_window_mask(self, queries: Any, keys: Any, causal: bool) -> Tensor:
        if len(self._axes) > 1:
            raise ValueError("A causal mask needs a single attention axis.")
        distance = ops.expand_dims(ops.arange(queries), 1) - ops.arange(keys)
        near = (
            ops.less(ops.absolute(distance), self.sliding_window) if self.sliding_window else True
        )
        return ops.logical_and(near, ops.greater_equal(distance, 0)) if causal else near

    def _fold(
        self, mask: Tensor, batch: Sequence[Any], queries: Sequence[Any], keys: Sequence[Any]
    ) -> Tensor:
        if len(batch) == len(queries) == 1:
            return mask
        full = ops.broadcast_to(mask, (*batch, self.num_heads, *queries, *keys))
        return ops.reshape(
            full, (math.prod(batch), self.num_heads, math.prod(queries), math.prod(keys))
        )

    def _penalise(self, outputs: Nest) -> None:
        """The projections apply `activity_regularizer`."""


class MultiHeadAttention(BaseAttention):
    """Multi-head scaled dot-product attention, as in the transformer (Vaswani et al., 2017).

    Queries, keys and values are projected for each head. Each head then computes
    `softmax(q @ k.T / sqrt(key_dim)) @ v`, and the results of all heads are projected together to
    the output. The layer adds no positional encoding, residual connection or normalisation.

    Args:
        num_heads: The number of attention heads.
        key_dim: The size of the queries and keys of one head, usually the model's width divided by
            `num_heads`.
        value_dim: The size of the values of one head; by default `key_dim`.
        dropout: The fraction of the attention weights that is dropped while training.
        use_bias: Whether the projections have biases.
        output_shape: The size, or sizes, of the output's features; by default the query's.
        attention_axes: For inputs with several position axes, such as images, those to attend over.
            By default all are used. Causal masks and sliding windows need a single one.
        sliding_window: If given, a query attends only to keys fewer than this many positions away.
        flash_attention: Whether to use the backend's fused kernel where it has one, which saves
            memory. By default `cornu.config` decides, and it is passed over whenever weights are
            dropped or returned. True raises an error in those two cases. This is not saved with the
            model.
        kernel_initializer: How the kernel's first values are drawn: an initializer or its name.
        bias_initializer: How the bias's first values are drawn.
        kernel_regularizer: A penalty on the kernel that is added to the loss, such as "l2".
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output of each projection that is added to the loss.
        kernel_constraint: A function applied to the kernel after each update, such as "max_norm".
        bias_constraint: A function applied to the bias after each update.
        use_gate: Whether each head's result is multiplied by a sigmoid gate, which is computed from
            the query by another projection.
        seed: Makes the dropout repeatable.

    Call arguments:
        query: The sequence that attends.
        value: The sequence that is attended to. For self-attention, pass the query again.
        key: What the queries are matched against; by default `value`.
        query_mask: A padding mask `(batch, queries)`. By default it comes with `query`, and the
            output carries it on.
        value_mask: A padding mask `(batch, keys)`. By default it comes with `value`.
        key_mask: A padding mask `(batch, keys)`. By default it comes with `key`.
        attention_mask: Booleans that are True where a query may attend to a key, of the shape
            `(batch, queries, keys)` or `(batch, heads, queries, keys)`. Axes of size 1 are
            broadcast. All masks apply together, and a query that has no key left gets zeros before
            the output projection.
        return_attention_scores: Whether to return `(output, weights)`.
        training: Whether to apply dropout.
        use_causal_mask: Whether a query attends only to its own and earlier positions, as in a
            decoder.

    Shapes:
        The query is `(batch, queries, features)`; key and value are `(batch, keys, features)`, and
        may have other numbers of features. By default the output has the query's shape. The
        attention weights are `(batch, num_heads, queries, keys)`.
        The weights belong to the sublayers `query_dense` and `key_dense`, with kernels
        `(features, num_heads, key_dim)`; `value_dense`, `(features, num_heads, value_dim)`; and
        `output_dense`, `(num_heads, value_dim, features)`.

    Example:

        Causal self-attention:

        >>> x = cornu.Input((10, 32))
        >>> layer = cornu.layers.MultiHeadAttention(num_heads=4, key_dim=8)
        >>> layer(x, x, use_causal_mask=True).shape
        (None, 10, 32)

        Cross-attention to another sequence, with the attention weights:

        >>> context = cornu.Input((6, 16))
        >>> layer = cornu.layers.MultiHeadAttention(num_heads=4, key_dim=8)
        >>> y, weights = layer(x, context, return_attention_scores=True)
        >>> y.shape, weights.shape
        ((None, 10, 32), (None, 4, 10, 6))
    """

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        attention_axes: int | Sequence[int] | None = None,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        use_gate: bool = False,
        seed: int | None = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())
        self.num_heads = errors.whole_number("num_heads", num_heads)
        self.key_dim = errors.whole_number("key_dim", key_dim)
        self.value_dim = errors.whole_number(
            "value_dim", key_dim if value_dim is None else value_dim
        )
        self.output_shape = (output_shape,) if isinstance(output_shape, int) else output_shape

    def _finish_build(self) -> None:
        # Files name this layer's projections without the underscore.
        if "_query_dense" in vars(self):
            self.query_dense, self.key_dense = self._query_dense, self._key_dense
            self.value_dense, self.output_dense = self._value_dense, self._output_dense


class GroupedQueryAttention(BaseAttention):
    """Multi-head attention in which groups of query heads share their keys and values.

    Each head computes `softmax(q @ k.T / sqrt(head_dim)) @ v`. With fewer key and value heads,
    their projections are smaller (Ainslie et al., 2023). One such head is multi-query attention,
    and as many as there are query heads is ordinary multi-head attention.

    Args:
        head_dim: The size of each head.
        num_query_heads: The number of query heads.
        num_key_value_heads: The number of key and value heads, which must divide `num_query_heads`.
            Neighbouring query heads share one.
        dropout: The fraction of the attention weights that is dropped while training.
        use_bias: Whether the projections have biases.
        sliding_window: If given, a query attends only to keys fewer than this many positions away.
        flash_attention: Whether to use the backend's fused kernel where it has one, which saves
            memory. By default `cornu.config` decides, and it is passed over whenever weights are
            dropped or returned. True raises an error in those two cases. This is not saved with the
            model.
        kernel_initializer: How the kernel's first values are drawn: an initializer or its name.
        bias_initializer: How the bias's first values are drawn.
        kernel_regularizer: A penalty on the kernel that is added to the loss, such as "l2".
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output of each projection that is added to the loss.
            The layer's own output counts once.
        kernel_constraint: A function applied to the kernel after each update, such as "max_norm".
        bias_constraint: A function applied to the bias after each update.
        use_gate: Whether each head's result is multiplied by a sigmoid gate, which is computed from
            the query by another projection.
        seed: Makes the dropout repeatable.

    Call arguments:
        query: The sequence that attends.
        value: The sequence that is attended to. For self-attention, pass the query again.
        key: What the queries are matched against; by default `value`.
        query_mask: A padding mask `(batch, queries)`. By default it comes with `query`, and the
            output carries it on.
        value_mask: A padding mask `(batch, keys)`. By default it comes with `value`.
        key_mask: A padding mask `(batch, keys)`. By default it comes with `key`.
        attention_mask: Booleans that are True where a query may attend to a key, of the shape
            `(batch, queries, keys)` or `(batch, heads, queries, keys)`. Axes of size 1 are
            broadcast. All masks apply together, and a query that has no key left gets zeros before
            the output projection.
        return_attention_scores: Whether to return `(output, weights)`.
        training: Whether to apply dropout.
        use_causal_mask: Whether a query attends only to its own and earlier positions, as in a
            decoder.

    Shapes:
        The query and the output are `(batch, queries, features)`; key and value are
        `(batch, keys, features)`. The attention weights are
        `(batch, num_query_heads, queries, keys)`. The query's kernel is
        `(features, num_query_heads, head_dim)`, the key's and value's are
        `(features, num_key_value_heads, head_dim)`, and the output's is
        `(num_query_heads, head_dim, features)`.

    Example:
        >>> x = cornu.Input((10, 32))
        >>> layer = cornu.layers.GroupedQueryAttention(8, num_query_heads=4, num_key_value_heads=2)
        >>> layer(x, x, use_causal_mask=True).shape
        (None, 10, 32)
    """

    def __init__(
        self,
        head_dim: int,
        num_query_heads: int,
        num_key_value_heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        use_gate: bool = False,
        seed: int | None = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())
        self.key_dim = self.value_dim = errors.whole_number("head_dim", head_dim)
        self.num_heads = errors.whole_number("num_query_heads", num_query_heads)
        groups = errors.whole_number("num_key_value_heads", num_key_value_heads)
        self._heads_per_key, left = divmod(self.num_heads, groups)
        if left:
            raise ValueError(
                f"`num_key_value_heads` ({groups}) must divide `num_query_heads` "
                f"({self.num_heads})."
            )
