"""The two layers that only the published networks have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

from cornu import initializers, layers
from cornu.common.types import Shape, Tensor
from cornu.layers.base.state import LayerOptions

__all__ = ["CustomScaleLayer", "LayerScale"]


class LayerScale(layers.Layer):
    """Multiply each of `projection_dim` channels by a weight that starts at `init_values`."""

    def __init__(
        self, init_values: float, projection_dim: int, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.init_values, self.projection_dim = init_values, projection_dim

    def build(self, input_shape: Shape) -> None:
        start = initializers.Constant(self.init_values)
        self.gamma = self.add_weight((self.projection_dim,), start, name="gamma")

    def call(self, inputs: Tensor) -> Tensor:
        return inputs * self.gamma._as_tensor()


class CustomScaleLayer(layers.Layer):
    """Add `scale` times the second input to the first."""

    def __init__(self, scale: float, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.scale = scale

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return inputs[0] + inputs[1] * self.scale
