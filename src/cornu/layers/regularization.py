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

_SELU_SATURATION = -1.7580993408473766  # what `selu` tends to for very negative inputs


def _check_noise_shape(shape: Any) -> None:
    sizes = list(shape) if hasattr(shape, "__iter__") else [0]
    if not all(n is None or (hasattr(n, "__index__") and n > 0) for n in sizes):
        raise errors.ArgumentError(
            f"`noise_shape` must be a tuple of positive integers and None, but is {shape!r}."
        )


class Dropout(Layer):
    """Set a random fraction of the inputs to zero while training, to reduce overfitting.

    The other values are multiplied by `1 / (1 - rate)`, so the expected value does not change
    (Srivastava et al., 2014). Freezing the layer does not switch it off.

    Args:
        rate: The probability, from 0 to 1, that a value is dropped.
        noise_shape: The shape of the dropout mask, which is broadcast to the input. None stands for
            the input's size, so `(None, 1, None)` drops the same features at every step of a
            sequence.
        seed: Makes the layer's random draws repeatable.

    Call arguments:
        inputs: A tensor of floats. The output has its shape.
        training: Whether to add the noise; otherwise the inputs are returned as they are. `fit`
            sets it.

    Example:
        >>> layer, x = cornu.layers.Dropout(0.5), np.ones((1, 100))
        >>> sorted(set(layer(x, training=True)[0].tolist()))
        [0.0, 2.0]
        >>> set(layer(x)[0].tolist())
        {1.0}
    """

    _has_no_weights = True

    supports_masking = True

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        if noise_shape is not None:
            _check_noise_shape(noise_shape)
        self.rate, self.noise_shape, self.seed = errors.fraction("rate", rate), noise_shape, seed
        self.seed_generator = SeedGenerator(seed) if rate else None

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        if training and self.rate:
            return dropout(inputs, self.rate, self.noise_shape, self.seed_generator)
        return inputs


class _SpatialDropout(Dropout):
    _options = ("name", "dtype")  # all that Keras' takes

    def _set_noise_shape(self, rank: int, data_format: str | None) -> None:
        self.data_format, self.input_spec = chosen_format(data_format), InputSpec(ndim=rank + 2)
        is_last = self.data_format == "channels_last"
        self.noise_shape = (None, *[1] * rank, None) if is_last else (None, None, *[1] * rank)


class SpatialDropout1D(_SpatialDropout):
    """Drop whole channels of a sequence while training.

    Neighbouring positions of a feature map are strongly correlated, so dropping single values
    regularises little (Tompson et al., 2015). The channels that are kept are multiplied by
    `1 / (1 - rate)`.

    Args:
        rate: The probability, from 0 to 1, that a channel of a sample is dropped.
        seed: Makes the layer's random draws repeatable.

    Call arguments:
        inputs: A tensor `(batch, steps, channels)`. The output has its shape.
        training: Whether to drop channels; otherwise the inputs are returned as they are.

    Example:
        >>> x = np.ones((1, 3, 100))
        >>> y = cornu.layers.SpatialDropout1D(0.5)(x, training=True)
        >>> sorted(set(ops.mean(y, axis=(0, 1)).tolist()))  # all of a channel, or none
        [0.0, 2.0]
    """

    def __init__(
        self,
        rate: float,
        seed: int | None = None,
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate, None, seed, name=name, dtype=dtype, **kwargs)
        self._set_noise_shape(1, "channels_last")


class SpatialDropout2D(_SpatialDropout):
    """Drop whole channels of an image while training.

    Neighbouring positions of a feature map are strongly correlated, so dropping single values
    regularises little (Tompson et al., 2015). The channels that are kept are multiplied by
    `1 / (1 - rate)`.

    Args:
        rate: The probability, from 0 to 1, that a channel of a sample is dropped.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        seed: Makes the layer's random draws repeatable.

    Call arguments:
        inputs: A tensor `(batch, height, width, channels)`. The output has its shape.
        training: Whether to drop channels; otherwise the inputs are returned as they are.

    Example:
        >>> x = np.ones((1, 3, 3, 100))
        >>> y = cornu.layers.SpatialDropout2D(0.5)(x, training=True)
        >>> sorted(set(ops.mean(y, axis=(0, 1, 2)).tolist()))  # all of a channel, or none
        [0.0, 2.0]
    """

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
        self._set_noise_shape(2, data_format)


class SpatialDropout3D(_SpatialDropout):
    """Drop whole channels of a volume while training.

    Neighbouring positions of a feature map are strongly correlated, so dropping single values
    regularises little (Tompson et al., 2015). The channels that are kept are multiplied by
    `1 / (1 - rate)`.

    Args:
        rate: The probability, from 0 to 1, that a channel of a sample is dropped.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        seed: Makes the layer's random draws repeatable.

    Call arguments:
        inputs: A tensor `(batch, depth, height, width, channels)`. The output has its shape.
        training: Whether to drop channels; otherwise the inputs are returned as they are.

    Example:
        >>> x = np.ones((1, 3, 3, 3, 100))
        >>> y = cornu.layers.SpatialDropout3D(0.5)(x, training=True)
        >>> sorted(set(ops.mean(y, axis=(0, 1, 2, 3)).tolist()))  # all of a channel, or none
        [0.0, 2.0]
    """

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
        self._set_noise_shape(3, data_format)


class AlphaDropout(Dropout):
    """Dropout for self-normalising networks, which use the "selu" activation.

    Dropped values are set to SELU's negative limit instead of zero. The result is then scaled and
    shifted, so that inputs with mean 0 and variance 1 keep both (Klambauer et al., 2017).

    Args:
        rate: The probability, from 0 to 1, that a value is dropped.
        noise_shape: The shape of the dropout mask, which is broadcast to the input. None stands for
            the input's size.
        seed: Makes the layer's random draws repeatable.

    Call arguments:
        inputs: A tensor of floats. The output has its shape.
        training: Whether to add the noise; otherwise the inputs are returned as they are. `fit`
            sets it.

    Example:
        >>> x = cornu.random.normal((100, 100))
        >>> round(float(ops.std(cornu.layers.AlphaDropout(0.2)(x, training=True))), 1)
        1.0
    """

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        if not (training and self.rate):
            return inputs
        if self.rate == 1:
            return ops.zeros_like(inputs)
        kept = super().call(ops.ones_like(inputs), training) > 0
        scale = ((1 - self.rate) * (1 + self.rate * _SELU_SATURATION**2)) ** -0.5
        return (ops.where(kept, inputs, _SELU_SATURATION) - _SELU_SATURATION * self.rate) * scale


class _Gaussian(Layer):
    _has_no_weights = True
    supports_masking = True

    def __init__(self, seed: int | None, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.seed, self.seed_generator = seed, SeedGenerator(seed)

    def _noise(self, inputs: Tensor, mean: float, stddev: float) -> Tensor:
        return random.normal(
            ops.shape(inputs), mean, stddev, self.compute_dtype, self.seed_generator
        )


class GaussianNoise(_Gaussian):
    """Add normally distributed noise with mean zero while training.

    It is a simple data augmentation for real-valued inputs.

    Args:
        stddev: The standard deviation of the noise.
        seed: Makes the layer's random draws repeatable.

    Call arguments:
        inputs: A tensor of floats. The output has its shape.
        training: Whether to add the noise; otherwise the inputs are returned as they are. `fit`
            sets it.

    Example:
        >>> y = cornu.layers.GaussianNoise(0.5)(np.zeros((100, 100)), training=True)
        >>> round(float(ops.std(y)), 1)
        0.5
    """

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
    """Multiply by normally distributed noise with mean one while training.

    The noise has the standard deviation `sqrt(rate / (1 - rate))`, which is that of dropout at the
    same rate (Srivastava et al., 2014).

    Args:
        rate: The equivalent dropout rate, from 0 up to but not including 1.
        seed: Makes the layer's random draws repeatable.

    Call arguments:
        inputs: A tensor of floats. The output has its shape.
        training: Whether to add the noise; otherwise the inputs are returned as they are. `fit`
            sets it.

    Example:
        >>> y = cornu.layers.GaussianDropout(0.2)(np.ones((100, 100)), training=True)
        >>> round(float(ops.mean(y)), 1), round(float(ops.std(y)), 1)
        (1.0, 0.5)
    """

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
    """Add a penalty on the inputs to the loss, and return them unchanged.

    The penalty is `l1 * sum(abs(x)) + l2 * sum(x**2)`, divided by the batch size.

    Args:
        l1: The weight of the L1 term, which favours sparse activations.
        l2: The weight of the L2 term, which favours small activations.

    Example:
        >>> layer = cornu.layers.ActivityRegularization(l1=0.5)
        >>> y = layer(np.array([[1.0, -3.0]]))
        >>> float(layer.losses[0])
        2.0
    """

    _has_no_weights = True

    supports_masking = True

    def __init__(self, l1: float = 0.0, l2: float = 0.0, **kwargs: Unpack[CommonOptions]) -> None:
        super().__init__(**kwargs)
        self.l1, self.l2 = l1, l2
        self.activity_regularizer = regularizers.L1L2(l1, l2)

    def call(self, inputs: Tensor) -> Tensor:
        return inputs

    def get_config(self) -> Config:
        return {k: v for k, v in super().get_config().items() if k != "activity_regularizer"}
