"""Padding masks."""

from __future__ import annotations

from typing import Unpack

from cornu import ops
from cornu.common import dtypes
from cornu.common.types import Axis, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions


def where_unmasked(x: Tensor, mask: Tensor | None, other: TensorLike) -> Tensor:
    """Give `x` where a mask for its first axes is true, and `other` elsewhere."""
    if mask is None:
        return x
    return ops.where(ops.expand_dims(mask, tuple(range(len(mask.shape), len(x.shape)))), x, other)


def uniform_where_fully_masked(scores: Tensor, mask: Tensor, axis: Axis) -> tuple[Tensor, Tensor]:
    """Give scores and a mask under which a softmax that keeps no position weighs all evenly."""
    mask = ops.broadcast_to(mask, ops.shape(scores))
    is_fully_masked = ops.logical_not(ops.any(mask, axis, keepdims=True))
    return ops.where(is_fully_masked, 0, scores), ops.logical_or(mask, is_fully_masked)


class Masking(Layer):
    """Mark the time steps that are padding, so that later layers skip them.

    A step is padding if all its features equal `mask_value`. It is set to zero, and the output
    carries a mask. Recurrent and attention layers, `BatchNormalization`, `GlobalAveragePooling1D`,
    losses and metrics leave masked steps out, so a padded batch gives what its samples give alone.
    A layer that cannot pass the mask on, such as a convolution, warns.

    Args:
        mask_value: The value that sequences are padded with. It may be NaN.

    Shapes:
        `(batch, steps, features)` in and out. The mask has the shape `(batch, steps)`.

    Example:
        >>> padded = np.array([[[2.0], [4.0], [-1.0]]])
        >>> cornu.layers.GlobalAveragePooling1D()(cornu.layers.Masking(-1.0)(padded)).tolist()
        [[3.0]]
    """

    _has_no_weights = True

    _rounds_last = True

    def __init__(self, mask_value: float = 0.0, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.mask_value = mask_value

    def call(self, inputs: Tensor) -> Tensor:
        return where_unmasked(inputs, self.compute_mask(inputs), 0)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        value = to_tensor(self.mask_value)
        if ops.dtype(inputs) in dtypes.FLOATS:  # it is rounded as the inputs were
            value = ops.cast(value, ops.dtype(inputs))
        is_blank = ops.logical_or(
            ops.equal(inputs, value), ops.logical_and(ops.isnan(inputs), ops.isnan(value))
        )
        return ops.logical_not(ops.all(is_blank, -1))
