"""Layers that add noise while training."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

from cornu import errors
from cornu.layers.base import Layer
from cornu.layers.state import LayerOptions
from cornu.random import SeedGenerator, dropout
from cornu.types import Tensor


class Dropout(Layer):
    """While training, zero a share `rate` of the inputs, and scale the others up to make up for it.

    Args:
        noise_shape: The shape of the random choice, which is broadcast. `(None, 1, None)` drops
            the same features at every step of a sequence.
        seed: Where its own sequence of random choices starts.
    """

    supports_masking = True

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.rate, self.noise_shape, self.seed = errors.fraction("rate", rate), noise_shape, seed
        self.seed_generator = SeedGenerator(seed) if rate else None
        self.built = True

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        if training and self.rate:
            return dropout(inputs, self.rate, self.noise_shape, self.seed_generator)
        return inputs
