"""Xception: separable convolutions beside shortcuts."""

from __future__ import annotations

from cornu import layers
from cornu.applications.assembly import Network, application
from cornu.applications.blocks import Style, relu
from cornu.applications.imagenet_utils import decode_predictions, preparation
from cornu.common.types import Config, Tensor

__all__ = ["Xception", "decode_predictions", "preprocess_input"]

preprocess_input = preparation("tf")
_STYLE = Style({})
_WIDTHS = [(128, 128), (256, 256), (728, 728), *[(728, 728, 728)] * 8, (728, 1024)]


def _separable(x: Tensor, width: int, name: str) -> Tensor:
    x = layers.SeparableConv2D(width, 3, padding="same", use_bias=False, name=name)(x)
    return _STYLE.normed(x, f"{name}_bn")


def _body(x: Tensor, asked: Config) -> Tensor:
    for name, width, strides in (("block1_conv1", 32, 2), ("block1_conv2", 64, 1)):
        x = _STYLE.conv(x, width, 3, strides, name, padding="valid")
        x = _STYLE.active(x, f"{name}_bn", f"{name}_act")
    for block, widths in enumerate(_WIDTHS, 2):
        halves = len(widths) == 2
        shortcut = _STYLE.normed(_STYLE.conv(x, widths[-1], 1, 2, None), None) if halves else x
        for at, width in enumerate(widths, 1):
            name = f"block{block}_sepconv{at}"
            x = _separable(x if (block, at) == (2, 1) else relu(f"{name}_act")(x), width, name)
        x = layers.MaxPooling2D(3, 2, "same", name=f"block{block}_pool")(x) if halves else x
        x = layers.Add()([x, shortcut])
    for name, width in (("block14_sepconv1", 1536), ("block14_sepconv2", 2048)):
        x = relu(f"{name}_act")(_separable(x, width, name))
    return x


_NETWORK = Network("Xception", _body, size=299, least=71, names_pools=False)
Xception = application(_NETWORK, "xception", "Chollet (2016)")
