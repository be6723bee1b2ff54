"""EfficientNet V2, whose first stages have full convolutions."""

from __future__ import annotations

import functools

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    NETWORK_NAME,
    Network,
    Weights,
    variant,
)
from cornu.applications.blocks import channel_axis, channels, make_divisible
from cornu.applications.efficientnet import SCALES, STYLE, Stage, conv_norm_act, scaled, stack, top
from cornu.applications.imagenet_utils import MEAN, STD, decode_predictions, leave_unscaled
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = [
    "EfficientNetV2B0",
    "EfficientNetV2B1",
    "EfficientNetV2B2",
    "EfficientNetV2B3",
    "EfficientNetV2L",
    "EfficientNetV2M",
    "EfficientNetV2S",
    "decode_predictions",
    "preprocess_input",
]

preprocess_input = leave_unscaled
_STYLE = STYLE._replace(norm={"momentum": 0.9})
_STRIDES, _EXPANSION = (1, 2, 2, 2, 1, 2, 1), (1, 4, 4, 4, 6, 6, 6)
# The images' size, the stem's width, and each stage's blocks and width.
_SIZES = {
    "B": (224, 32, (1, 2, 2, 3, 5, 8), (16, 32, 48, 96, 112, 192)),
    "S": (384, 24, (2, 4, 4, 6, 9, 15), (24, 48, 64, 128, 160, 256)),
    "M": (480, 24, (3, 5, 5, 7, 14, 18, 5), (24, 48, 80, 160, 176, 304, 512)),
    "L": (480, 32, (4, 7, 7, 10, 19, 25, 7), (32, 64, 96, 192, 224, 384, 640)),
}


def _network(kind: str) -> Network:
    size, stem, counts, widths = _SIZES[kind[0]]
    width, depth, size, _ = SCALES[int(kind[1])] if kind[1:] else (1, 1, size, 0)
    rows = enumerate(zip(counts, widths, _STRIDES, _EXPANSION, strict=False))
    stages = [Stage(*row, is_fused=at < 3) for at, row in rows]

    def widen(count: int) -> int:
        return make_divisible(count * width, never_much_less=False)

    def body(x: Tensor, arguments: Config) -> Tensor:
        if arguments["include_preprocessing"] and kind[0] == "B" and channels(x) == 3:
            moments = MEAN.tolist(), (STD**2).tolist()
            x = layers.Normalization(channel_axis(), *moments)(layers.Rescaling(1 / 255)(x))
        elif arguments["include_preprocessing"]:
            x = layers.Rescaling(1 / 128, -1)(x)
        x = conv_norm_act(_STYLE, x, widen(stem), 3, 2, "stem")
        x = stack(_STYLE, x, scaled(stages, widen, depth), sum(counts))
        return conv_norm_act(_STYLE, x, widen(1280), 1, 1, "top")

    return Network(f"EfficientNetV2{kind}", body, functools.partial(top, 0.2), size)


def _efficientnet_v2(
    network: Network,
    /,
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    input_shape: Shape | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: ActivationLike = "softmax",
    include_preprocessing: bool = True,
    name: str = NETWORK_NAME,
) -> Model:
    """Build an EfficientNetV2 image classifier or backbone.

    EfficientNetV2 (Tan and Le, 2021) replaces the depthwise convolutions in EfficientNet's early
    stages with full ones, which train faster on accelerators. Pass RGB images from 0 to 255 as they
    are: the model normalises them itself.

    | Network | Parameters | Image size |
    | --- | --- | --- |
    | EfficientNetV2B0 | 7.2 million | 224 |
    | EfficientNetV2B1 | 8.2 million | 240 |
    | EfficientNetV2B2 | 10.2 million | 260 |
    | EfficientNetV2B3 | 14.5 million | 300 |
    | EfficientNetV2S | 21.6 million | 384 |
    | EfficientNetV2M | 54.4 million | 480 |
    | EfficientNetV2L | 119.0 million | 480 |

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
        include_preprocessing: Whether the model normalises pixels from 0 to 255 itself. With False,
            pass images that are already normalised.
        name: The model's name.

    Returns:
        A functional `Model`, not yet compiled.

    Example:
        ```python
        backbone = cornu.applications.EfficientNetV2B0(include_top=False, pooling="avg")
        images = np.zeros((1, 224, 224, 3))
        features = backbone.predict(images)
        ```
    """
    return network.build(locals())


EfficientNetV2B0 = variant(_efficientnet_v2, _network("B0"), "efficientnetv2-b0")
EfficientNetV2B1 = variant(_efficientnet_v2, _network("B1"), "efficientnetv2-b1")
EfficientNetV2B2 = variant(_efficientnet_v2, _network("B2"), "efficientnetv2-b2")
EfficientNetV2B3 = variant(_efficientnet_v2, _network("B3"), "efficientnetv2-b3")
EfficientNetV2S = variant(_efficientnet_v2, _network("S"), "efficientnetv2-s")
EfficientNetV2M = variant(_efficientnet_v2, _network("M"), "efficientnetv2-m")
EfficientNetV2L = variant(_efficientnet_v2, _network("L"), "efficientnetv2-l")
