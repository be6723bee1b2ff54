"""Xception: separable convolutions with residual connections."""

from __future__ import annotations

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    Network,
    Weights,
)
from cornu.applications.blocks import ConvStyle, relu
from cornu.applications.imagenet_utils import decode_predictions, to_unit_range
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["Xception", "decode_predictions", "preprocess_input"]

preprocess_input = to_unit_range
_STYLE = ConvStyle({})
_WIDTHS = [(128, 128), (256, 256), (728, 728), *[(728, 728, 728)] * 8, (728, 1024)]


def _separable(x: Tensor, width: int, name: str) -> Tensor:
    x = layers.SeparableConv2D(width, 3, padding="same", use_bias=False, name=name)(x)
    return _STYLE.batch_norm(x, f"{name}_bn")


def _body(x: Tensor, arguments: Config) -> Tensor:
    for name, width, strides in (("block1_conv1", 32, 2), ("block1_conv2", 64, 1)):
        x = _STYLE.conv(x, width, 3, strides, name, padding="valid")
        x = _STYLE.norm_act(x, f"{name}_bn", f"{name}_act")
    for block, widths in enumerate(_WIDTHS, 2):
        halves = len(widths) == 2
        shortcut = _STYLE.batch_norm(_STYLE.conv(x, widths[-1], 1, 2, None), None) if halves else x
        for at, width in enumerate(widths, 1):
            name = f"block{block}_sepconv{at}"
            x = _separable(x if (block, at) == (2, 1) else relu(f"{name}_act")(x), width, name)
        x = layers.MaxPooling2D(3, 2, "same", name=f"block{block}_pool")(x) if halves else x
        x = layers.Add()([x, shortcut])
    for name, width in (("block14_sepconv1", 1536), ("block14_sepconv2", 2048)):
        x = relu(f"{name}_act")(_separable(x, width, name))
    return x


_NETWORK = Network("Xception", _body, size=299, min_size=71, names_pools=False)


def Xception(  # noqa: N802
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    input_shape: Shape | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: ActivationLike = "softmax",
    name: str = "xception",
) -> Model:
    """Build an Xception image classifier or backbone.

    Xception (Chollet, 2016) is a stack of depthwise separable convolutions with residual
    connections. Pass RGB images from 0 to 255 through `xception.preprocess_input` first, which
    scales them to the range -1 to 1. It has 22.9 million parameters by default.

    Args:
        include_top: Whether to end in the classifier. Pass False to get a backbone that outputs a
            feature map, for fine-tuning or feature extraction.
        weights: "imagenet" for pretrained weights, which are downloaded once to `~/.keras/models`;
            the path of a weights file; or None for random weights.
        input_tensor: A symbolic tensor to build on in place of a new `Input`. The layers before it
            become part of the model and keep their weights.
        input_shape: The shape of one image, at least 71 x 71. The default is `(299, 299, 3)` with
            the classifier, and any size without. Pretrained weights need 3 channels, and their
            classifier needs the default size.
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
        backbone = cornu.applications.Xception(include_top=False, pooling="avg")
        images = np.zeros((1, 299, 299, 3))
        features = backbone.predict(cornu.applications.xception.preprocess_input(images))
        ```
    """
    return _NETWORK.build(locals())
