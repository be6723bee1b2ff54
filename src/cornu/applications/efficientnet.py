"""EfficientNet: one network, scaled in width, depth and resolution together."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cornu import initializers, layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    NETWORK_NAME,
    Network,
    Weights,
    dense_head,
    variant,
)
from cornu.applications.blocks import (
    ConvStyle,
    channel_axis,
    channels,
    make_divisible,
    pad_for_stride_2,
)
from cornu.applications.imagenet_utils import STD, decode_predictions, leave_unscaled
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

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

preprocess_input = leave_unscaled
STYLE = ConvStyle(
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
    expansion: int = 6
    kernel: int = 3
    is_fused: bool = False  # one full convolution replaces the expansion and the depthwise one


_STAGES = [
    Stage(1, 16, 1, 1), Stage(2, 24, 2), Stage(2, 40, 2, kernel=5), Stage(3, 80, 2),
    Stage(3, 112, 1, kernel=5), Stage(4, 192, 2, kernel=5), Stage(1, 320, 1),
]  # fmt: skip


def conv_norm_act(
    style: ConvStyle, x: Tensor, filters: int, kernel: int, strides: int, name: str, **more: Any
) -> Tensor:
    """Convolve, normalise and activate."""
    x = style.conv(x, filters, kernel, strides, f"{name}_conv", **more)
    return style.norm_act(x, f"{name}_bn", f"{name}_activation")


def _squeeze_excite(style: ConvStyle, x: Tensor, reduced: int, name: str) -> Tensor:
    y = layers.GlobalAveragePooling2D(name=f"{name}_squeeze")(x)
    shape = (channels(x), 1, 1) if channel_axis() == 1 else (1, 1, channels(x))
    y = layers.Reshape(shape, name=f"{name}_reshape")(y)
    y = style.conv(y, reduced, 1, 1, f"{name}_reduce", use_bias=True, activation="silu")
    y = style.conv(y, channels(x), 1, 1, f"{name}_expand", use_bias=True, activation="sigmoid")
    return layers.Multiply(name=f"{name}_excite")([x, y])


def _block(style: ConvStyle, x: Tensor, stage: Stage, strides: int, name: str) -> Tensor:
    inner, y = stage.expansion * channels(x), x
    if stage.is_fused and stage.expansion == 1:
        return conv_norm_act(style, x, stage.width, stage.kernel, strides, f"{name}_project")
    if stage.is_fused:
        y = conv_norm_act(style, x, inner, stage.kernel, strides, f"{name}_expand")
    else:
        y = conv_norm_act(style, x, inner, 1, 1, f"{name}_expand") if stage.expansion > 1 else x
        names = (
            (f"{name}_dwconv", f"{name}_dwconv_pad")
            if style is STYLE
            else (f"{name}_dwconv2", None)
        )
        y = style.depthwise(y, stage.kernel, strides, *names)
        y = style.norm_act(y, f"{name}_bn", f"{name}_activation")
        y = _squeeze_excite(style, y, max(1, channels(x) // 4), f"{name}_se")
    y = style.conv(y, stage.width, 1, 1, f"{name}_project_conv")
    return style.batch_norm(y, f"{name}_project_bn")


def stack(style: ConvStyle, x: Tensor, stages: Sequence[Stage], total: int) -> Tensor:
    """Apply the stages. The stochastic depth rate grows to 0.2 over `total` blocks."""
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


def top(rate: float, x: Tensor, arguments: Config) -> Tensor:
    """Classify, after a dropout of this `rate`."""
    x = layers.Dropout(rate, name="top_dropout")(layers.GlobalAveragePooling2D(name="avg_pool")(x))
    return dense_head(
        x, arguments, kernel_initializer=initializers.VarianceScaling(1 / 3, "fan_out", "uniform")
    )


def scaled(stages: Sequence[Stage], widen: Callable[[int], int], depth: float) -> list[Stage]:
    """Make stages wider and deeper."""
    return [s._replace(blocks=math.ceil(s.blocks * depth), width=widen(s.width)) for s in stages]


def _network(number: int) -> Network:
    width, depth, size, rate = SCALES[number]
    stages = scaled(_STAGES, lambda n: make_divisible(n * width), depth)

    def body(x: Tensor, arguments: Config) -> Tensor:
        x = layers.Normalization(channel_axis())(layers.Rescaling(1 / 255)(x))
        if (
            arguments["weights"] == "imagenet"
        ):  # their file has the deviation in place of the variance
            x = layers.Rescaling((STD**-0.5).tolist())(x)
        x = pad_for_stride_2(x, 3, "stem_conv_pad")
        x = conv_norm_act(STYLE, x, make_divisible(32 * width), 3, 2, "stem", padding="valid")
        x = stack(STYLE, x, stages, sum(stage.blocks for stage in stages))
        return conv_norm_act(STYLE, x, make_divisible(1280 * width), 1, 1, "top")

    return Network(f"EfficientNetB{number}", body, functools.partial(top, rate), size)


def _efficientnet(
    network: Network,
    /,
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    input_shape: Shape | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: ActivationLike = "softmax",
    name: str = NETWORK_NAME,
) -> Model:
    """Build an EfficientNet image classifier or backbone.

    EfficientNet (Tan and Le, 2019) stacks inverted residual blocks with squeeze-and-excitation.
    From B0 to B7, its width, depth and image size grow together. Pass RGB images from 0 to 255 as
    they are: the model normalises them itself.

    | Network | Parameters | Image size |
    | --- | --- | --- |
    | EfficientNetB0 | 5.3 million | 224 |
    | EfficientNetB1 | 7.9 million | 240 |
    | EfficientNetB2 | 9.2 million | 260 |
    | EfficientNetB3 | 12.3 million | 300 |
    | EfficientNetB4 | 19.5 million | 380 |
    | EfficientNetB5 | 30.6 million | 456 |
    | EfficientNetB6 | 43.3 million | 528 |
    | EfficientNetB7 | 66.7 million | 600 |

    Args:
        include_top: Whether to end in the classifier. Pass False to get a backbone that outputs a
            feature map, for fine-tuning or feature extraction.
        weights: "imagenet" for pretrained weights, which are downloaded once to `~/.keras/models`;
            the path of a weights file; or None for random weights.
        input_tensor: A symbolic tensor to build on in place of a new `Input`. The layers before it
            become part of the model and keep their weights.
        input_shape: The shape of one image, at least 32 x 32. The default is the image size in the
            table with the classifier, and any size without. Pretrained weights need 3 channels, and
            their classifier needs the default size.
        pooling: Without the classifier, "avg" or "max" pools the feature map to one vector per
            image. None returns the feature map.
        classes: The number of classes. The pretrained classifier has 1000.
        classifier_activation: The last activation; None gives logits. The pretrained classifier
            takes only "softmax" or None.
        name: The model's name.

    Returns:
        A functional `Model`, not yet compiled.

    Example:
        ```python
        backbone = cornu.applications.EfficientNetB0(include_top=False, pooling="avg")
        images = np.zeros((1, 224, 224, 3))
        features = backbone.predict(images)
        ```
    """
    return network.build(locals())


EfficientNetB0 = variant(_efficientnet, _network(0), "efficientnetb0")
EfficientNetB1 = variant(_efficientnet, _network(1), "efficientnetb1")
EfficientNetB2 = variant(_efficientnet, _network(2), "efficientnetb2")
EfficientNetB3 = variant(_efficientnet, _network(3), "efficientnetb3")
EfficientNetB4 = variant(_efficientnet, _network(4), "efficientnetb4")
EfficientNetB5 = variant(_efficientnet, _network(5), "efficientnetb5")
EfficientNetB6 = variant(_efficientnet, _network(6), "efficientnetb6")
EfficientNetB7 = variant(_efficientnet, _network(7), "efficientnetb7")
