"""EfficientNet: one network, scaled in width, depth and resolution together."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cornu import initializers, layers
from cornu.applications.assembly import Application, Network, application, scores
from cornu.applications.blocks import Style, channel_axis, channels, padded_for_halving, rounded
from cornu.applications.imagenet_utils import DEVIATION, decode_predictions, preparation
from cornu.common.types import Config, Tensor

__all__ = [
    "EfficientNetB0",
    "EfficientNetB1",
    "EfficientNetB2",
    "EfficientNetB3",
    "EfficientNetB4",
    "EfficientNetB5",
    "EfficientNetB6",
    "EfficientNetB7",
    "decode_predictions",
    "preprocess_input",
]

preprocess_input = preparation(None)
STYLE = Style(
    {},
    lambda name: layers.Activation("silu", name=name),
    {"class_name": "VarianceScaling", "config": {"scale": 2.0, "mode": "fan_out"}},
)
# For B0 to B7: the factors for width and depth, the images' size, and the last dropout's rate.
SCALES = [
    (1.0, 1.0, 224, 0.2), (1.0, 1.1, 240, 0.2), (1.1, 1.2, 260, 0.3), (1.2, 1.4, 300, 0.3),
    (1.4, 1.8, 380, 0.4), (1.6, 2.2, 456, 0.4), (1.8, 2.6, 528, 0.5), (2.0, 3.1, 600, 0.5),
]  # fmt: skip


class Stage(NamedTuple):
    """Blocks of one kind, of which the first has the stride."""

    blocks: int
    width: int
    strides: int
    growth: int = 6
    kernel: int = 3
    is_fused: bool = False  # one full convolution widens and filters


_STAGES = [
    Stage(1, 16, 1, 1), Stage(2, 24, 2), Stage(2, 40, 2, kernel=5), Stage(3, 80, 2),
    Stage(3, 112, 1, kernel=5), Stage(4, 192, 2, kernel=5), Stage(1, 320, 1),
]  # fmt: skip


def unit(
    style: Style, x: Tensor, filters: int, kernel: int, strides: int, name: str, **more: Any
) -> Tensor:
    """Convolve, normalise and activate."""
    x = style.conv(x, filters, kernel, strides, f"{name}_conv", **more)
    return style.active(x, f"{name}_bn", f"{name}_activation")


def _gated(style: Style, x: Tensor, narrow: int, name: str) -> Tensor:
    y = layers.GlobalAveragePooling2D(name=f"{name}_squeeze")(x)
    shape = (channels(x), 1, 1) if channel_axis() == 1 else (1, 1, channels(x))
    y = layers.Reshape(shape, name=f"{name}_reshape")(y)
    y = style.conv(y, narrow, 1, 1, f"{name}_reduce", use_bias=True, activation="silu")
    y = style.conv(y, channels(x), 1, 1, f"{name}_expand", use_bias=True, activation="sigmoid")
    return layers.Multiply(name=f"{name}_excite")([x, y])


def _block(style: Style, x: Tensor, stage: Stage, strides: int, name: str) -> Tensor:
    inner, y = stage.growth * channels(x), x
    if stage.is_fused and stage.growth == 1:
        return unit(style, x, stage.width, stage.kernel, strides, f"{name}_project")
    if stage.is_fused:
        y = unit(style, x, inner, stage.kernel, strides, f"{name}_expand")
    else:
        y = unit(style, x, inner, 1, 1, f"{name}_expand") if stage.growth > 1 else x
        names = (
            (f"{name}_dwconv", f"{name}_dwconv_pad")
            if style is STYLE
            else (f"{name}_dwconv2", None)
        )
        y = style.depthwise(y, stage.kernel, strides, *names)
        y = style.active(y, f"{name}_bn", f"{name}_activation")
        y = _gated(style, y, max(1, channels(x) // 4), f"{name}_se")
    y = style.conv(y, stage.width, 1, 1, f"{name}_project_conv")
    return style.normed(y, f"{name}_project_bn")


def stack(style: Style, x: Tensor, stages: Sequence[Stage], total: int) -> Tensor:
    """Apply the stages. Training skips blocks, at a rate that reaches 0.2 after `total` of them."""
    blocks = [(n, at, stage) for n, stage in enumerate(stages, 1) for at in range(stage.blocks)]
    for position, (number, at, stage) in enumerate(blocks):
        name = f"block{number}{chr(ord('a') + at)}"
        y = _block(style, x, stage, 1 if at else stage.strides, name)
        if at or (stage.strides == 1 and channels(x) == stage.width):
            if position:
                y = layers.Dropout(0.2 * position / total, (None, 1, 1, 1), name=f"{name}_drop")(y)
            y = layers.Add(name=f"{name}_add")([y, x])
        x = y
    return x


def top(rate: float, x: Tensor, asked: Config) -> Tensor:
    """Classify, after a dropout of this `rate`."""
    x = layers.Dropout(rate, name="top_dropout")(layers.GlobalAveragePooling2D(name="avg_pool")(x))
    return scores(
        x, asked, kernel_initializer=initializers.VarianceScaling(1 / 3, "fan_out", "uniform")
    )


def scaled(stages: Sequence[Stage], widen: Callable[[int], int], depth: float) -> list[Stage]:
    """Make stages wider and deeper."""
    return [s._replace(blocks=math.ceil(s.blocks * depth), width=widen(s.width)) for s in stages]


def _efficientnet(number: int) -> Application:
    width, depth, size, rate = SCALES[number]
    stages = scaled(_STAGES, lambda n: rounded(n * width), depth)

    def body(x: Tensor, asked: Config) -> Tensor:
        x = layers.Normalization(channel_axis())(layers.Rescaling(1 / 255)(x))
        if asked["weights"] == "imagenet":  # their file has the deviation in place of the variance
            x = layers.Rescaling((DEVIATION**-0.5).tolist())(x)
        x = padded_for_halving(x, 3, "stem_conv_pad")
        x = unit(STYLE, x, rounded(32 * width), 3, 2, "stem", padding="valid")
        x = stack(STYLE, x, stages, sum(stage.blocks for stage in stages))
        return unit(STYLE, x, rounded(1280 * width), 1, 1, "top")

    network = Network(f"EfficientNetB{number}", body, functools.partial(top, rate), size)
    return application(network, f"efficientnetb{number}", "Tan and Le (2019)")


EfficientNetB0, EfficientNetB1, EfficientNetB2, EfficientNetB3 = map(_efficientnet, range(4))
EfficientNetB4, EfficientNetB5, EfficientNetB6, EfficientNetB7 = map(_efficientnet, range(4, 8))
