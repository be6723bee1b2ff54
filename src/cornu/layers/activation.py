"""Activation functions as layers."""

from __future__ import annotations

from typing import Unpack

from cornu import activations
from cornu.activations import ActivationLike
from cornu.layers.base import Layer
from cornu.layers.state import LayerOptions
from cornu.types import Tensor


class Activation(Layer):
    """Apply an activation function, given by name or as a callable."""

    supports_masking = True

    def __init__(self, activation: ActivationLike, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.activation, self.built = activations.get(activation), True

    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(inputs)
