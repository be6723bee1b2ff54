"""Lookup of vectors by index."""

from __future__ import annotations

from typing import Any, ClassVar, Unpack

from cornu import activations, ops
from cornu.common import dtypes, errors
from cornu.common.obsolete import ignoring
from cornu.common.state import local
from cornu.common.types import Config, DTypeLike, Shape, Tensor, TensorLike
from cornu.constraints import ConstraintLike
from cornu.core.lookups import take_rows
from cornu.core.variable import Variable
from cornu.initializers.base import InitializerLike
from cornu.layers.base.quantizable import Quantizable
from cornu.layers.base.state import LayerOptions
from cornu.ops.composites import soft_cap
from cornu.ops.nn.linear_crossentropy import Projection
from cornu.quantizers import QuantizationConfig
from cornu.quantizers.contraction import ContractionSpec
from cornu.regularizers import RegularizerLike
from cornu.transforms.index_checks import checked_indices


class Embedding(Quantizable):
    """Look up a learned vector for each integer index.

    This is the usual first layer for tokens or categories. It equals a `Dense` layer without bias
    on one-hot inputs, but only reads the rows that it needs.

    Args:
        input_dim: The size of the vocabulary, which is the largest index plus one.
        output_dim: The size of each vector.
        embeddings_initializer: How the table's first values are drawn: an initializer or its name.
        embeddings_regularizer: A penalty on the table that is added to the loss, such as "l2".
        embeddings_constraint: A function applied to the table after each update.
        mask_zero: Whether index 0 is padding. The output then carries a padding mask, and recurrent
            layers, attention, losses and metrics skip those steps. Index 0 can then not be a word.
        weights: A table to start from, such as pretrained word vectors.
        lora_rank: If given, the weight matrix is frozen and a low-rank update (LoRA) of this rank
            is trained instead, as after `enable_lora`.
        lora_alpha: The LoRA update is scaled by `lora_alpha / lora_rank`. By default that is 1.
        quantization_config: The settings that `quantize` uses by default, and that a quantised
            `dtype` such as "int8_from_float32" follows.
        lazy_updates: Whether `fit` updates only the rows that a batch looks up, so that a step's
            time does not grow with the table. Other rows then get no momentum or weight decay.
            Plain `SGD` and `Adagrad` do that anyway, since it changes nothing for them. It needs
            one device, the usual `train_step`, a float32 table that nothing else reads or
            constrains, and `Adam`, `AdamW`, `Adamax`, `Adadelta`, `Ftrl`, `Lion`, `RMSprop` or one
            of those two, without loss-scale wrapper, accumulation or moving averages.

    Shapes:
        Indices `(batch, ...)` to `(batch, ..., output_dim)`. The weight `embeddings` has the shape
        `(input_dim, output_dim)`.

    Raises:
        IndexError: If an index is negative or not below `input_dim`. That step changes no weight.
            `fit` does not wait for a compiled step, so there the error comes a little later.

    Example:
        >>> table = np.array([[0.0, 0.0], [1.0, 2.0], [3.0, 4.0]])
        >>> cornu.layers.Embedding(3, 2, weights=table)(np.array([[2, 1]])).tolist()
        [[[3.0, 4.0], [1.0, 2.0]]]
    """

    _unsaved = ("weights",)
    _lora_target = "embeddings"
    _weight_orders: ClassVar = {
        None: "embeddings",
        "int8": "embeddings embeddings_scale",
        "int4": "embeddings embeddings_scale embeddings_zero g_idx",
    }
    mask_zero: bool
    lazy_updates: bool

    @ignoring("input_length", "For a fixed length, start the model with an `Input`.")
    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: InitializerLike = "uniform",
        embeddings_regularizer: RegularizerLike = None,
        embeddings_constraint: ConstraintLike = None,
        mask_zero: bool = False,
        weights: TensorLike | None = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        quantization_config: QuantizationConfig | None = None,
        *,
        lazy_updates: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(
            {name: value for name, value in locals().items() if name != "weights"}
        )
        self.input_dim = errors.whole_number("input_dim", input_dim)
        self.output_dim = errors.whole_number("output_dim", output_dim)
        self.autocast = False  # half precision would round indices that come as floats
        self.supports_masking = mask_zero
        if weights is not None:
            self.build()
            is_listed = (
                isinstance(weights, list) and len(weights) == 1 and ops.ndim(weights[0]) == 2
            )
            self.set_weights(weights if is_listed else [weights])

    def get_config(self) -> Config:
        config = {key: x for key, x in super().get_config().items() if key != "lazy_updates"}
        return config | {"lazy_updates": True} if self.lazy_updates else config  # Keras lacks it

    def build(self, input_shape: Shape | None = None) -> None:
        self.embeddings = self._weight("embeddings", (self.input_dim, self.output_dim))

    def call(self, inputs: Tensor) -> Tensor:
        indices = checked_indices(inputs, self.input_dim)
        # Sparse and ragged ones are unchecked. Not `scoped`, which `torch.compile` cannot trace.
        local.trusts_indices = type(indices) in local.engine.types
        try:
            return self._look_up(indices)
        finally:
            local.trusts_indices = False

    def _look_up(self, inputs: Tensor) -> Tensor:
        def rows(table: Variable) -> Tensor:
            return take_rows(table, inputs)

        if not self._schemes:
            return self._to_compute_dtype(self._apply_kernel(rows))
        y = self._schemes["embeddings"][0].rows(self._values("embeddings"), inputs)
        return self._to_compute_dtype(
            y + self._apply_lora_factors(rows) if self.lora_enabled else y
        )

    def _contractions(self) -> dict[str, ContractionSpec]:
        return {"embeddings": ContractionSpec("...d,vd->...v", self._kernel_shape(), group_axis=1)}

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return ops.not_equal(inputs, 0) if self.mask_zero else None


class ReversibleEmbedding(Embedding):
    """An embedding that can also project vectors back to logits over its vocabulary.

    A language model calls it on token indices at the start, and with `reverse=True` on hidden
    states at the end. By default both directions share one table (weight tying; Press and Wolf,
    2017).

    Args:
        input_dim: The size of the vocabulary, which is the largest index plus one.
        output_dim: The size of each vector.
        tie_weights: Whether the logits use the transposed embedding table, or a table of their own.
        embeddings_initializer: How the table's first values are drawn: an initializer or its name.
        embeddings_regularizer: A penalty on the table that is added to the loss, such as "l2".
        embeddings_constraint: A function applied to the table after each update.
        mask_zero: Whether index 0 is padding. The output then carries a padding mask, and recurrent
            layers, attention, losses and metrics skip those steps. Index 0 can then not be a word.
        reverse_dtype: The dtype in which the logits are computed; by default `compute_dtype`.
        logit_soft_cap: If given, the logits become `cap * tanh(logits / cap)`, which bounds them.
        **kwargs: Also `weights`, `lora_rank`, `lora_alpha` and `quantization_config`, which give a
            starting table, LoRA and quantisation settings.

    Call arguments:
        inputs: Indices, or vectors if `reverse` is set.
        reverse: Whether to compute logits.

    Shapes:
        `(batch, ...)` to `(batch, ..., output_dim)`; in reverse, that to `(batch, ..., input_dim)`.
        The weights are `embeddings`, `(input_dim, output_dim)`, and if they are not tied
        `reverse_embeddings`, `(output_dim, input_dim)`.

    Example:
        >>> layer = cornu.layers.ReversibleEmbedding(1000, 16)
        >>> hidden = layer(cornu.Input((5,), dtype="int32"))
        >>> layer(hidden, reverse=True).shape
        (None, 5, 1000)
    """

    _options = (*Embedding._options, "lora_rank", "lora_alpha", "quantization_config")
    tie_weights: bool
    embeddings_initializer: Any

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        tie_weights: bool = True,
        embeddings_initializer: InitializerLike = "uniform",
        embeddings_regularizer: RegularizerLike = None,
        embeddings_constraint: ConstraintLike = None,
        mask_zero: bool = False,
        reverse_dtype: DTypeLike = None,
        logit_soft_cap: float | None = None,
        **kwargs: Any,
    ) -> None:
        table = embeddings_initializer, embeddings_regularizer, embeddings_constraint
        vars(self)["tie_weights"] = tie_weights  # `weights` makes the base class build at once
        super().__init__(input_dim, output_dim, *table, mask_zero, **kwargs)
        self.reverse_dtype = reverse_dtype and dtypes.standardize_dtype(reverse_dtype)
        self.logit_soft_cap = (
            None if logit_soft_cap is None else errors.positive("logit_soft_cap", logit_soft_cap)
        )
        self.supports_masking = True

    def build(self, input_shape: Shape | None = None) -> None:
        super().build(input_shape)
        if not self.tie_weights:
            self._add_reverse()

    def _add_reverse(self) -> None:
        shape, start = (self.output_dim, self.input_dim), self.embeddings_initializer
        self.reverse_embeddings = self._weight("reverse_embeddings", shape, initializer=start)

    def _tie(self, tie_weights: bool) -> None:
        """Follow a file. The configs of some of KerasHub's backbones leave this setting out."""
        if self.tie_weights != tie_weights and not (self._schemes or self.lora_enabled):
            self.tie_weights = tie_weights
            if tie_weights:
                del self.reverse_embeddings
            else:
                self._add_reverse()

    def call(self, inputs: Tensor, reverse: bool = False) -> Tensor:
        if not reverse:
            return super().call(inputs)
        dtype = self.reverse_dtype or self.compute_dtype
        x, cap = ops.cast(inputs, dtype), self.logit_soft_cap
        if self._schemes:
            name = "embeddings" if self.tie_weights else "reverse_embeddings"
            return soft_cap(self._quantized_product(x, name), cap)
        table = ops.transpose(self.embeddings) if self.tie_weights else self.reverse_embeddings
        projection = Projection(x, ops.cast(table, dtype), None, cap)
        if local.deferral is not None:
            later = local.deferral.offer(self, projection, activations.linear)
            if later is not None:
                return later
        return projection.logits()

    def _contractions(self) -> dict[str, ContractionSpec]:
        reverse = ContractionSpec("...d,dv->...v", (self.output_dim, self.input_dim), pack_axis=0)
        return super()._contractions() | (
            {} if self.tie_weights else {"reverse_embeddings": reverse}
        )

    @property
    def variable_serialization_spec(self) -> dict[str | None, list[str]]:
        spec = super().variable_serialization_spec
        for names in () if self.tie_weights else spec.values():
            names += [f"reverse_{name}" for name in names if name != "g_idx"]
        return spec

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        # Vectors that come back keep the mask that their indices were given.
        is_reverse = ops.dtype(inputs) in dtypes.FLOATS and inputs.shape[-1] == self.output_dim
        return mask if is_reverse else super().compute_mask(inputs)
