"""MobileNet V3: the blocks of V2, with gates and sizes that a search has found."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Protocol

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import Network, Weights, documented
from cornu.applications.blocks import Style, channels, rounded
from cornu.applications.imagenet_utils import decode_predictions, preparation
from cornu.applications.mobilenet import published_size
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["MobileNetV3Large", "MobileNetV3Small", "decode_predictions", "preprocess_input"]

preprocess_input = preparation(None)
_PLAIN = Style({"momentum": 0.999}, lambda name: layers.ReLU(name=name))
_HARD = _PLAIN._replace(activation=lambda name: layers.Activation("hard_silu", name=name))
# Each block's inner width (at alpha=1), width, kernel and stride; "g": a gate; "h": hard swish.
_SMALL = [
    (16, 16, 3, 2, "g"), (72, 24, 3, 2, ""), (88, 24, 3, 1, ""), (96, 40, 5, 2, "gh"),
    *[(240, 40, 5, 1, "gh")] * 2, (120, 48, 5, 1, "gh"), (144, 48, 5, 1, "gh"),
    (288, 96, 5, 2, "gh"), *[(576, 96, 5, 1, "gh")] * 2,
]  # fmt: skip
_LARGE = [
    (16, 16, 3, 1, ""), (64, 24, 3, 2, ""), (72, 24, 3, 1, ""), (72, 40, 5, 2, "g"),
    *[(120, 40, 5, 1, "g")] * 2, (240, 80, 3, 2, "h"), (200, 80, 3, 1, "h"),
    *[(184, 80, 3, 1, "h")] * 2, (480, 112, 3, 1, "gh"), (672, 112, 3, 1, "gh"),
    (672, 160, 5, 2, "gh"), *[(960, 160, 5, 1, "gh")] * 2,
]  # fmt: skip


def _gated(x: Tensor, narrow: int, name: str) -> Tensor:
    y = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_avg_pool")(x)
    y = _PLAIN.conv(y, narrow, 1, 1, f"{name}_conv", use_bias=True)
    y = layers.ReLU(name=f"{name}_relu")(y)
    y = _PLAIN.conv(y, channels(x), 1, 1, f"{name}_conv_1", use_bias=True)
    return layers.Multiply(name=f"{name}_mul")([x, layers.ReLU(6.0)(y + 3.0) * (1 / 6)])


def _body(blocks: Sequence[Any], x: Tensor, asked: Config) -> Tensor:
    is_full = not asked["minimalistic"]
    outer, before = _HARD if is_full else _PLAIN, 16
    x = layers.Rescaling(1 / 127.5, -1.0)(x) if asked["include_preprocessing"] else x
    x = outer.active(outer.conv(x, 16, 3, 2, "conv"), "conv_bn")
    for at, (inner, width, kernel, strides, flags) in enumerate(blocks):
        name, y = f"expanded_conv_{at}".removesuffix("_0"), x
        style, inner, before = (
            outer if "h" in flags else _PLAIN,
            inner / before * channels(x),
            width,
        )
        if at:
            y = style.conv(y, rounded(inner), 1, 1, f"{name}_expand")
            y = style.active(y, f"{name}_expand_bn")
        kernel = kernel if is_full else 3
        y = style.depthwise(y, kernel, strides, f"{name}_depthwise", f"{name}_depthwise_pad")
        y = style.active(y, f"{name}_depthwise_bn")
        if is_full and "g" in flags:
            y = _gated(y, rounded(channels(y) / 4), f"{name}_squeeze_excite")
        y = style.conv(y, rounded(width * asked["alpha"]), 1, 1, f"{name}_project")
        y = style.normed(y, f"{name}_project_bn")
        fits = strides == 1 and channels(x) == channels(y)
        x = layers.Add(name=f"{name}_add")([x, y]) if fits else y
    return outer.active(outer.conv(x, rounded(6 * channels(x)), 1, 1, "conv_1"), "conv_1_bn")


def _top(width: int, x: Tensor, asked: Config) -> Tensor:
    style = _PLAIN if asked["minimalistic"] else _HARD
    x = layers.GlobalAveragePooling2D(keepdims=True)(x)
    x = style.conv(x, rounded(width * max(asked["alpha"], 1)), 1, 1, "conv_2", use_bias=True)
    x = style.activation(None)(x)
    x = layers.Dropout(asked["dropout_rate"])(x) if asked["dropout_rate"] else x
    x = layers.Flatten()(style.conv(x, asked["classes"], 1, 1, "logits", use_bias=True))
    return layers.Activation(asked["classifier_activation"], name="predictions")(x)


class _Maker(Protocol):
    def __call__(
        self,
        input_shape: Shape | None = ...,
        alpha: float = ...,
        minimalistic: bool = ...,
        include_top: bool = ...,
        weights: Weights = ...,
        input_tensor: KerasTensor | None = ...,
        classes: int = ...,
        pooling: str | None = ...,
        dropout_rate: float = ...,
        classifier_activation: ActivationLike = ...,
        include_preprocessing: bool = ...,
        name: str = ...,
    ) -> Model: ...


def _mobilenet(title: str, blocks: Sequence[Any], last_width: int) -> _Maker:
    def make(
        input_shape: Shape | None = None,
        alpha: float = 1.0,
        minimalistic: bool = False,
        include_top: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        classes: int = 1000,
        pooling: str | None = None,
        dropout_rate: float = 0.2,
        classifier_activation: ActivationLike = "softmax",
        include_preprocessing: bool = True,
        name: str = title,
    ) -> Model:
        asked, key = dict(locals()), title + " minimalistic" * minimalistic
        published_size(asked, key, (1.0,) if minimalistic else (0.75, 1.0), ())
        body, top = functools.partial(_body, blocks), functools.partial(_top, last_width)
        return Network(f"{key} {float(alpha)}", body, top, size=None).build(asked)

    return documented(make, title, "Howard et al. (2019)")


MobileNetV3Small = _mobilenet("MobileNetV3Small", _SMALL, 1024)
MobileNetV3Large = _mobilenet("MobileNetV3Large", _LARGE, 1280)
