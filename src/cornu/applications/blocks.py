"""Building blocks. Layers get Keras' names and order, on which users and weight files depend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cornu import layers
from cornu.common.settings import settings
from cornu.common.types import Config, Tensor


def channel_axis() -> int:
    """Return the channel axis of a batch of images."""
    return 1 if settings.data_format == "channels_first" else 3


def channels(x: Tensor) -> int:
    """Count a tensor's channels."""
    return int(x.shape[channel_axis()])


def concat_channels(parts: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Concatenate tensors along the channel axis."""
    return layers.Concatenate(channel_axis(), name=name)(list(parts))


def make_divisible(count: float, never_much_less: bool = True) -> int:
    """Round a channel count to a multiple of 8; with `never_much_less`, by at most 10% down."""
    result = max(8, int(count + 4) // 8 * 8)
    return result + 8 * (never_much_less and result < 0.9 * count)


def pad_for_stride_2(x: Tensor, kernel: int, name: str) -> Tensor:
    """Pad as "same" does for a stride of 2, taking unknown sizes to be even."""
    sides = x.shape[2:] if channel_axis() == 1 else x.shape[1:3]
    half = kernel // 2
    return layers.ZeroPadding2D([(half - 1 + (n or 0) % 2, half) for n in sides], name=name)(x)


def relu(name: str | None = None) -> layers.Layer:
    """Make a ReLU layer."""
    return layers.Activation("relu", name=name)


class ConvStyle(NamedTuple):
    """How a family convolves, normalises and activates."""

    norm: Config
    activation: Callable[[str | None], layers.Layer] = relu
    initializer: Any = "glorot_uniform"

    def conv(
        self, x: Tensor, filters: int, kernel: Any, strides: int, name: str | None, **more: Any
    ) -> Tensor:
        """Convolve, by default keeping the size and without a bias."""
        options = {"padding": "same", "use_bias": False, "kernel_initializer": self.initializer}
        return layers.Conv2D(filters, kernel, strides, name=name, **options | more)(x)

    def depthwise(
        self, x: Tensor, kernel: int, strides: int, name: str, pad: str | None, **more: Any
    ) -> Tensor:
        """Convolve depthwise. With a stride, a `pad` name puts the padding in its own layer."""
        padding = "valid" if strides > 1 and pad else "same"
        x = pad_for_stride_2(x, kernel, pad) if strides > 1 and pad else x
        more |= {"use_bias": False, "depthwise_initializer": self.initializer}
        return layers.DepthwiseConv2D(kernel, strides, padding, name=name, **more)(x)

    def batch_norm(self, x: Tensor, name: str | None) -> Tensor:
        """Apply batch normalisation."""
        return layers.BatchNormalization(channel_axis(), name=name, **self.norm)(x)

    def norm_act(self, x: Tensor, norm: str | None, name: str | None = None) -> Tensor:
        """Apply batch normalisation and the activation."""
        x = self.batch_norm(x, norm)
        return self.activation(name)(x)
