"""MobileNet V3: the blocks of V2, with squeeze-and-excitation and searched sizes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    NETWORK_NAME,
    Network,
    Weights,
    variant,
)
from cornu.applications.blocks import ConvStyle, channels, make_divisible
from cornu.applications.imagenet_utils import decode_predictions, leave_unscaled
from cornu.applications.mobilenet import published_size
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["MobileNetV3Large", "MobileNetV3Small", "decode_predictions", "preprocess_input"]

preprocess_input = leave_unscaled
_PLAIN = ConvStyle({"momentum": 0.999}, lambda name: layers.ReLU(name=name))
_HARD = _PLAIN._replace(activation=lambda name: layers.Activation("hard_silu", name=name))
# Each block's expanded width (at alpha=1), width, kernel and stride, and then its flags:
# "g" for a squeeze-and-excitation gate, "h" for hard swish.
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


def _squeeze_excite(x: Tensor, reduced: int, name: str) -> Tensor:
    y = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_avg_pool")(x)
    y = _PLAIN.conv(y, reduced, 1, 1, f"{name}_conv", use_bias=True)
    y = layers.ReLU(name=f"{name}_relu")(y)
    y = _PLAIN.conv(y, channels(x), 1, 1, f"{name}_conv_1", use_bias=True)
    return layers.Multiply(name=f"{name}_mul")([x, layers.ReLU(6.0)(y + 3.0) * (1 / 6)])


def _body(blocks: Sequence[Any], x: Tensor, arguments: Config) -> Tensor:
    is_full = not arguments["minimalistic"]
    outer, before = _HARD if is_full else _PLAIN, 16
    x = layers.Rescaling(1 / 127.5, -1.0)(x) if arguments["include_preprocessing"] else x
    x = outer.norm_act(outer.conv(x, 16, 3, 2, "conv"), "conv_bn")
    for at, (inner, width, kernel, strides, flags) in enumerate(blocks):
        name, y = f"expanded_conv_{at}".removesuffix("_0"), x
        style, inner, before = (
            outer if "h" in flags else _PLAIN,
            inner / before * channels(x),
            width,
        )
        if at:
            y = style.conv(y, make_divisible(inner), 1, 1, f"{name}_expand")
            y = style.norm_act(y, f"{name}_expand_bn")
        kernel = kernel if is_full else 3
        y = style.depthwise(y, kernel, strides, f"{name}_depthwise", f"{name}_depthwise_pad")
        y = style.norm_act(y, f"{name}_depthwise_bn")
        if is_full and "g" in flags:
            y = _squeeze_excite(y, make_divisible(channels(y) / 4), f"{name}_squeeze_excite")
        y = style.conv(y, make_divisible(width * arguments["alpha"]), 1, 1, f"{name}_project")
        y = style.batch_norm(y, f"{name}_project_bn")
        fits = strides == 1 and channels(x) == channels(y)
        x = layers.Add(name=f"{name}_add")([x, y]) if fits else y
    return outer.norm_act(
        outer.conv(x, make_divisible(6 * channels(x)), 1, 1, "conv_1"), "conv_1_bn"
    )


def _top(width: int, x: Tensor, arguments: Config) -> Tensor:
    style = _PLAIN if arguments["minimalistic"] else _HARD
    x = layers.GlobalAveragePooling2D(keepdims=True)(x)
    x = style.conv(
        x, make_divisible(width * max(arguments["alpha"], 1)), 1, 1, "conv_2", use_bias=True
    )
    x = style.activation(None)(x)
    x = layers.Dropout(arguments["dropout_rate"])(x) if arguments["dropout_rate"] else x
    x = layers.Flatten()(style.conv(x, arguments["classes"], 1, 1, "logits", use_bias=True))
    return layers.Activation(arguments["classifier_activation"], name="predictions")(x)


def _network(title: str, blocks: Sequence[Any], last_width: int) -> Network:
    body, top = functools.partial(_body, blocks), functools.partial(_top, last_width)
    return Network(title, body, top, size=None)


def _mobilenet_v3(
    network: Network,
    /,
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
    name: str = NETWORK_NAME,
) -> Model:
    """Build a MobileNetV3 image classifier or backbone.

    MobileNetV3 (Howard et al., 2019) is a small network for phones. It adds squeeze-and-excitation
    and hard swish to MobileNetV2's blocks, with sizes found by architecture search. Pass RGB images
    from 0 to 255 as they are: the model normalises them itself.

    | Network | Parameters | Image size |
    | --- | --- | --- |
    | MobileNetV3Small | 2.6 million | 224 |
    | MobileNetV3Large | 5.5 million | 224 |

    Args:
        input_shape: The shape of one image, at least 32 x 32. By default the model takes any size.
            Pretrained weights need 3 channels.
        alpha: The width multiplier, which scales the number of channels. Pretrained weights exist
            for 0.75 and 1, and with `minimalistic` only for 1.
        minimalistic: Whether to leave out squeeze-and-excitation, hard swish and 5 x 5 kernels,
            which some accelerators run slowly.
        include_top: Whether to end in the classifier. Pass False to get a backbone that outputs a
            feature map, for fine-tuning or feature extraction.
        weights: "imagenet" for pretrained weights, which are downloaded once to `~/.keras/models`;
            the path of a weights file; or None for random weights.
        input_tensor: A symbolic tensor to build on in place of a new `Input`. The layers before it
            become part of the model and keep their weights.
        classes: The number of classes. The pretrained classifier has 1000.
        pooling: Without the classifier, "avg" or "max" pools the feature map to one vector per
            image. None returns the feature map.
        dropout_rate: The dropout rate before the classifier.
        classifier_activation: The last activation; None gives logits. The pretrained classifier
            takes only "softmax" or None.
        include_preprocessing: Whether the model scales pixels from 0 to 255 itself. With False,
            pass values from -1 to 1.
        name: The model's name.

    Returns:
        A functional `Model`, not yet compiled.

    Example:
        ```python
        backbone = cornu.applications.MobileNetV3Small(include_top=False, pooling="avg")
        images = np.zeros((1, 224, 224, 3))
        features = backbone.predict(images)
        ```
    """
    arguments, key = dict(locals()), network.key + " minimalistic" * minimalistic
    published_size(arguments, key, (1.0,) if minimalistic else (0.75, 1.0), ())
    return network._replace(key=f"{key} {float(alpha)}").build(arguments)


MobileNetV3Small = variant(
    _mobilenet_v3, _network("MobileNetV3Small", _SMALL, 1024), "MobileNetV3Small"
)
MobileNetV3Large = variant(
    _mobilenet_v3, _network("MobileNetV3Large", _LARGE, 1280), "MobileNetV3Large"
)
