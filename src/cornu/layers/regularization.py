"""Layers that add noise while training, or a penalty."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

from cornu import ops, random, regularizers
from cornu.common import errors
from cornu.common.types import Config, Tensor
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import CommonOptions, LayerOptions
from cornu.ops.nn.convolution import chosen_format
from cornu.random import SeedGenerator, dropout

_SELU_FLOOR = -1.7580993408473766  # what `selu` tends to for very negative inputs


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


class _SpatialDropout(Dropout):
    _options = ("name", "dtype")  # all that Keras' takes

    def _span(self, rank: int, data_format: str | None) -> None:
        self.data_format, self.input_spec = chosen_format(data_format), InputSpec(ndim=rank + 2)
        is_last = self.data_format == "channels_last"
        self.noise_shape = (None, *[1] * rank, None) if is_last else (None, None, *[1] * rank)


class SpatialDropout1D(_SpatialDropout):
    """`Dropout` of whole channels of a sequence."""

    def __init__(
        self,
        rate: float,
        seed: int | None = None,
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate, None, seed, name=name, dtype=dtype, **kwargs)
        self._span(1, "channels_last")


class SpatialDropout2D(_SpatialDropout):
    """`Dropout` of whole channels of an image."""

    def __init__(
        self,
        rate: float,
        data_format: str | None = None,
        seed: int | None = None,
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate, None, seed, name=name, dtype=dtype, **kwargs)
        self._span(2, data_format)


class SpatialDropout3D(_SpatialDropout):
    """`Dropout` of whole channels of a volume."""

    def __init__(
        self,
        rate: float,
        data_format: str | None = None,
        seed: int | None = None,
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate, None, seed, name=name, dtype=dtype, **kwargs)
        self._span(3, data_format)


class AlphaDropout(Dropout):
    """`Dropout` for networks with `selu`, which keeps a mean of zero and a variance of one."""

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        if not (training and self.rate):
            return inputs
        if self.rate == 1:
            return ops.zeros_like(inputs)
        kept = super().call(ops.ones_like(inputs), training) > 0
        scale = ((1 - self.rate) * (1 + self.rate * _SELU_FLOOR**2)) ** -0.5
        return (ops.where(kept, inputs, _SELU_FLOOR) - _SELU_FLOOR * self.rate) * scale


class _Gaussian(Layer):
    supports_masking = True

    def __init__(self, seed: int | None, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.seed, self.seed_generator, self.built = seed, SeedGenerator(seed), True

    def _noise(self, inputs: Tensor, mean: float, stddev: float) -> Tensor:
        return random.normal(
            ops.shape(inputs), mean, stddev, self.compute_dtype, self.seed_generator
        )


class GaussianNoise(_Gaussian):
    """While training, add normal noise with mean zero."""

    def __init__(
        self, stddev: float, seed: int | None = None, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(seed, **kwargs)
        self.stddev = errors.positive("stddev", stddev, or_zero=True)

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        return (
            ops.add(inputs, self._noise(inputs, 0, self.stddev))
            if training and self.stddev
            else inputs
        )


class GaussianDropout(_Gaussian):
    """While training, multiply by normal noise with the mean and variance of `Dropout`'s."""

    def __init__(
        self, rate: float, seed: int | None = None, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(seed, **kwargs)
        self.rate = errors.fraction("rate", rate)
        if rate == 1:
            raise ValueError("A `rate` of 1 would mean infinite noise. Choose a smaller one.")

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        if training and self.rate:
            return ops.multiply(
                inputs, self._noise(inputs, 1, math.sqrt(self.rate / (1 - self.rate)))
            )
        return inputs


class ActivityRegularization(Layer):
    """Add an L1 and an L2 penalty on the inputs, averaged over the batch, to the loss."""

    supports_masking = True

    def __init__(self, l1: float = 0.0, l2: float = 0.0, **kwargs: Unpack[CommonOptions]) -> None:
        super().__init__(**kwargs)
        self.l1, self.l2, self.built = l1, l2, True
        self.activity_regularizer = regularizers.L1L2(l1, l2)

    def call(self, inputs: Tensor) -> Tensor:
        return inputs

    def get_config(self) -> Config:
        return {k: v for k, v in super().get_config().items() if k != "activity_regularizer"}
