"""Inception-ResNet V2: Inception's blocks with residual connections."""

from __future__ import annotations

from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    Network,
    Weights,
)
from cornu.applications.blocks import channels, relu
from cornu.applications.branches import STEM, STYLE, branch, mixed
from cornu.applications.imagenet_utils import decode_predictions, to_unit_range
from cornu.applications.scales import CustomScaleLayer
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["InceptionResNetV2", "decode_predictions", "preprocess_input"]

preprocess_input = to_unit_range
_ENTRIES = {
    "mixed_5b": "96 | 48 64:5 | 64 96:3 96:3 | avg 64",
    "mixed_6a": "384:3/2 | 256 256:3 384:3/2 | max",
    "mixed_7a": "256 384:3/2 | 256 288:3/2 | 256 288:3 320:3/2 | max",
}
_STAGES = [
    ("block35", 10, 0.17, "32 | 32 32:3 | 32 48:3 64:3"),
    ("block17", 20, 0.1, "192 | 128 160:1x7 192:7x1"),
    ("block8", 10, 0.2, "192 | 192 224:1x3 256:3x1"),
]


def _body(x: Tensor, arguments: Config) -> Tensor:
    x = branch(x, STEM)
    for entry, (stage, count, scale, branches) in zip(_ENTRIES, _STAGES, strict=True):
        x = mixed(x, _ENTRIES[entry], entry)
        for name in (f"{stage}_{at + 1}" for at in range(count)):
            y = mixed(x, branches, f"{name}_mixed")
            y = STYLE.conv(y, channels(x), 1, 1, f"{name}_conv", use_bias=True)
            is_last = name == "block8_10"
            x = CustomScaleLayer(1.0 if is_last else scale)([x, y])
            x = x if is_last else relu(f"{name}_ac")(x)
    return STYLE.norm_act(STYLE.conv(x, 1536, 1, 1, "conv_7b"), "conv_7b_bn", "conv_7b_ac")


_NETWORK = Network("InceptionResNetV2", _body, size=299, min_size=75, names_pools=False)


def InceptionResNetV2(  # noqa: N802
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    input_shape: Shape | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: ActivationLike = "softmax",
    name: str = "inception_resnet_v2",
) -> Model:
    """Build an Inception-ResNet V2 image classifier or backbone.

    Inception-ResNet V2 (Szegedy et al., 2016) adds residual connections around Inception's blocks
    of parallel convolutions. Pass RGB images from 0 to 255 through
    `inception_resnet_v2.preprocess_input` first, which scales them to the range -1 to 1. It has
    55.9 million parameters by default.

    Args:
        include_top: Whether to end in the classifier. Pass False to get a backbone that outputs a
            feature map, for fine-tuning or feature extraction.
        weights: "imagenet" for pretrained weights, which are downloaded once to `~/.keras/models`;
            the path of a weights file; or None for random weights.
        input_tensor: A symbolic tensor to build on in place of a new `Input`. The layers before it
            become part of the model and keep their weights.
        input_shape: The shape of one image, at least 75 x 75. The default is `(299, 299, 3)` with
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
        backbone = cornu.applications.InceptionResNetV2(include_top=False, pooling="avg")
        images = np.zeros((1, 299, 299, 3))
        features = backbone.predict(cornu.applications.inception_resnet_v2.preprocess_input(images))
        ```
    """
    return _NETWORK.build(locals())
