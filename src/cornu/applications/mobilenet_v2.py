"""MobileNet V2: inverted residual blocks, which expand, convolve depthwise, and project."""

from __future__ import annotations

import functools

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    Network,
    Weights,
    classifier,
)
from cornu.applications.blocks import channels, make_divisible
from cornu.applications.imagenet_utils import decode_predictions, to_unit_range
from cornu.applications.mobilenet import STYLE, published_size
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["MobileNetV2", "decode_predictions", "preprocess_input"]

preprocess_input = to_unit_range
_STYLE = STYLE._replace(norm={"momentum": 0.999})
# Each stage's width, blocks and stride.
_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))


def _body(x: Tensor, arguments: Config) -> Tensor:
    alpha = arguments["alpha"]
    x = _STYLE.norm_act(
        _STYLE.conv(x, make_divisible(32 * alpha), 3, 2, "Conv1"), "bn_Conv1", "Conv1_relu"
    )
    blocks = [(width, 1 if at else s) for width, count, s in _STAGES for at in range(count)]
    for at, (width, strides) in enumerate(blocks):
        name, y = f"block_{at}" if at else "expanded_conv", x
        if at:
            y = _STYLE.conv(y, 6 * channels(x), 1, 1, f"{name}_expand")
            y = _STYLE.norm_act(y, f"{name}_expand_BN", f"{name}_expand_relu")
        y = _STYLE.depthwise(y, 3, strides, f"{name}_depthwise", f"{name}_pad")
        y = _STYLE.norm_act(y, f"{name}_depthwise_BN", f"{name}_depthwise_relu")
        y = _STYLE.conv(y, make_divisible(int(width * alpha)), 1, 1, f"{name}_project")
        y = _STYLE.batch_norm(y, f"{name}_project_BN")
        fits = strides == 1 and channels(x) == channels(y)
        x = layers.Add(name=f"{name}_add")([x, y]) if fits else y
    x = _STYLE.conv(x, make_divisible(1280 * max(alpha, 1)), 1, 1, "Conv_1", padding="valid")
    return _STYLE.norm_act(x, "Conv_1_bn", "out_relu")


def MobileNetV2(  # noqa: N802
    input_shape: Shape | None = None,
    alpha: float = 1.0,
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: ActivationLike = "softmax",
    name: str | None = None,
) -> Model:
    """Build a MobileNetV2 image classifier or backbone.

    MobileNetV2 (Sandler et al., 2018) is a small network for phones, made of inverted residual
    blocks with linear bottlenecks. Pass RGB images from 0 to 255 through
    `mobilenet_v2.preprocess_input` first, which scales them to the range -1 to 1. It has 3.5
    million parameters by default.

    Args:
        input_shape: The shape of one image, at least 32 x 32. The default is `(224, 224, 3)` with
            the classifier, and any size without. Pretrained weights need 3 channels. They exist for
            squares of 96, 128, 160, 192 and 224 pixels; for other sizes, a backbone gets those for
            224.
        alpha: The width multiplier, which scales the number of channels. Pretrained weights exist
            for 0.35, 0.5, 0.75, 1, 1.3 and 1.4.
        include_top: Whether to end in the classifier. Pass False to get a backbone that outputs a
            feature map, for fine-tuning or feature extraction.
        weights: "imagenet" for pretrained weights, which are downloaded once to `~/.keras/models`;
            the path of a weights file; or None for random weights.
        input_tensor: A symbolic tensor to build on in place of a new `Input`. The layers before it
            become part of the model and keep their weights.
        pooling: Without the classifier, "avg" or "max" pools the feature map to one vector per
            image. None returns the feature map.
        classes: The number of classes. The pretrained classifier has 1000.
        classifier_activation: The last activation; None gives logits. The pretrained classifier
            takes only "softmax" or None.
        name: The model's name. The default is made from `alpha` and the image height.

    Returns:
        A functional `Model`, not yet compiled.

    Example:
        ```python
        backbone = cornu.applications.MobileNetV2(include_top=False, pooling="avg")
        images = np.zeros((1, 224, 224, 3))
        features = backbone.predict(cornu.applications.mobilenet_v2.preprocess_input(images))
        ```
    """
    arguments, alphas = dict(locals()), (0.35, 0.5, 0.75, 1.0, 1.3, 1.4)
    height, size = published_size(arguments, "MobileNetV2", alphas, (96, 128, 160, 192))
    arguments["name"] = name or f"mobilenetv2_{alpha:.2f}_{height}"
    ending = f"{float(alpha)}_{size}{'' if include_top else '_no_top'}.h5"
    top = functools.partial(classifier, pool=None)
    return Network("MobileNetV2", _body, top, size, names_pools=False).build(
        arguments, f"mobilenet_v2/mobilenet_v2_weights_tf_dim_ordering_tf_kernels_{ending}"
    )
