"""Lookup of vectors by index."""

from __future__ import annotations

from typing import Any, ClassVar, Unpack

from cornu import ops
from cornu.common import dtypes, errors
from cornu.common.state import local
from cornu.common.types import DTypeLike, Shape, Tensor, TensorLike
from cornu.constraints import ConstraintLike
from cornu.core.conversion import to_tensor
from cornu.initializers.base import InitializerLike
from cornu.layers.base.quantizable import Quantizable
from cornu.layers.base.state import LayerOptions
from cornu.quantizers import QuantizationConfig
from cornu.quantizers.contraction import ContractionSpec
from cornu.regularizers import RegularizerLike
from cornu.transforms.index_checks import checked_indices


class Embedding(Quantizable):
    """Replace each index below `input_dim` by a learned vector of size `output_dim`.

    Any other index, negative ones too, raises an `IndexError` and changes no weight. `fit` does
    not wait for a compiled step, so it skips that step and raises a little later.

    Args:
        mask_zero: Whether index 0 is padding, which later layers are told to skip.
        weights: The table to start from.
        lora_rank: See `enable_lora`, also for `lora_alpha`.
        quantization_config: See `Dense`.

    >>> Embedding(1000, 16)(cornu.Input((None,), dtype="int32")).shape
    (None, None, 16)
    """

    _unsaved = ("weights",)
    _adapted = "embeddings"
    _orders: ClassVar = {
        None: "embeddings",
        "int8": "embeddings embeddings_scale",
        "int4": "embeddings embeddings_scale embeddings_zero g_idx",
    }
    mask_zero: bool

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
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._keep({name: value for name, value in locals().items() if name != "weights"})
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
        def rows(table: TensorLike) -> Tensor:
            return ops.take(to_tensor(table), inputs, 0)

        if not self._schemes:
            return self._floats(self._through_kernel(rows))
        y = self._schemes["embeddings"][0].rows(self._values("embeddings"), inputs)
        return self._floats(y + self._through_factors(rows) if self.lora_enabled else y)

    def _geometries(self) -> dict[str, ContractionSpec]:
        return {"embeddings": ContractionSpec("...d,vd->...v", self._kernel_shape(), group_axis=1)}

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return ops.not_equal(inputs, 0) if self.mask_zero else None


class ReversibleEmbedding(Embedding):
    """An `Embedding` that, called with `reverse=True`, scores vectors against all its indices.

    Args:
        tie_weights: Whether the scores come from the same table, or from one of their own.
        reverse_dtype: What the scores are computed in; by default `compute_dtype`.
        logit_soft_cap: Squashes the scores to within this of zero, with `tanh`.

    >>> layer = ReversibleEmbedding(1000, 16)
    >>> layer(layer(cornu.Input((5,), dtype="int32")), reverse=True).shape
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
            shape = (self.output_dim, self.input_dim)
            self.reverse_embeddings = self._weight(
                "reverse_embeddings", shape, initializer=self.embeddings_initializer
            )

    def call(self, inputs: Tensor, reverse: bool = False) -> Tensor:
        if not reverse:
            return super().call(inputs)
        dtype = self.reverse_dtype or self.compute_dtype
        x, cap = ops.cast(inputs, dtype), self.logit_soft_cap
        if self._schemes:
            name = "embeddings" if self.tie_weights else "reverse_embeddings"
            scores = self._quantized_product(x, name)
        else:
            table = ops.transpose(self.embeddings) if self.tie_weights else self.reverse_embeddings
            scores = ops.matmul(x, ops.cast(table, dtype))
        return scores if cap is None else ops.tanh(scores / cap) * cap

    def _geometries(self) -> dict[str, ContractionSpec]:
        reverse = ContractionSpec("...d,dv->...v", (self.output_dim, self.input_dim), pack_axis=0)
        return super()._geometries() | ({} if self.tie_weights else {"reverse_embeddings": reverse})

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
