"""Attention with several heads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from cornu.common import errors
from cornu.common.types import Tensor
from cornu.constraints import ConstraintLike
from cornu.initializers.base import InitializerLike
from cornu.layers.attention.base_attention import BaseAttention
from cornu.layers.base.state import CommonOptions
from cornu.regularizers import RegularizerLike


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
        flash_attention: Whether to do without the matrix of all attention weights, so that memory
            grows only linearly with the length. By default `cornu.config` decides, and a call that
            returns the weights makes them. With True that is an error. This is not saved with the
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
        flash_attention: Whether to do without the matrix of all attention weights, so that memory
            grows only linearly with the length. By default `cornu.config` decides, and a call that
            returns the weights makes them. With True that is an error. This is not saved with the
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

    def _overridden(self, *args: Any) -> Any:
        q, k, v, mask, training, _ = args
        return self._compute_attention(q, k, v, attention_mask=mask, training=training)

    def _compute_attention(  # type: ignore[override]
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None = None,
        training: bool | None = None,
        use_causal_mask: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """In Keras this has another signature than that of `MultiHeadAttention`."""
        given = query, key, value, attention_mask, training
        return super()._compute_attention(*given, not self.flash_attention, use_causal_mask)
