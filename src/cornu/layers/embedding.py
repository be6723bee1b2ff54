"""Lookup of vectors by index."""

from __future__ import annotations

from typing import Unpack

from cornu import errors, ops
from cornu.constraints import ConstraintLike
from cornu.initializers.base import InitializerLike
from cornu.layers.state import LayerOptions
from cornu.layers.weighted import WeightedLayer
from cornu.regularizers import RegularizerLike
from cornu.types import Shape, Tensor, TensorLike


class Embedding(WeightedLayer):
    """Replace each index below `input_dim` by a learned vector of size `output_dim`.

    Args:
        mask_zero: Whether index 0 is padding, which later layers are told to skip.
        weights: The table to start from.

    >>> Embedding(1000, 16)(cornu.Input((None,), dtype="int32")).shape
    (None, None, 16)
    """

    _unsaved = ("weights",)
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
        return self._floats(ops.take(self.embeddings, inputs, axis=0))

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return ops.not_equal(inputs, 0) if self.mask_zero else None
