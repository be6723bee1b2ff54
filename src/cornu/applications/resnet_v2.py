"""ResNet V2, the pre-activation ResNet."""

from __future__ import annotations

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    NETWORK_NAME,
    Network,
    Weights,
    variant,
)
from cornu.applications.imagenet_utils import decode_predictions, to_unit_range
from cornu.applications.resnet import STYLE, blocks, stem
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["ResNet50V2", "ResNet101V2", "ResNet152V2", "decode_predictions", "preprocess_input"]

preprocess_input = to_unit_range


def _network(depth: int) -> Network:
    def body(x: Tensor, arguments: Config) -> Tensor:
        x = stem(x, is_active=False)
        for name, width, is_first, is_last in blocks(depth):
            strides = 2 if is_last and width < 512 else 1
            y = STYLE.norm_act(x, f"{name}_preact_bn", f"{name}_preact_relu")
            if is_first:
                x = layers.Conv2D(4 * width, 1, name=f"{name}_0_conv")(y)
            elif strides > 1:
                x = layers.MaxPooling2D(1, strides)(x)
            y = STYLE.conv(y, width, 1, 1, f"{name}_1_conv", padding="valid")
            y = STYLE.norm_act(y, f"{name}_1_bn", f"{name}_1_relu")
            y = layers.ZeroPadding2D(1, name=f"{name}_2_pad")(y)
            y = STYLE.conv(y, width, 3, strides, f"{name}_2_conv", padding="valid")
            y = STYLE.norm_act(y, f"{name}_2_bn", f"{name}_2_relu")
            y = layers.Conv2D(4 * width, 1, name=f"{name}_3_conv")(y)
            x = layers.Add(name=f"{name}_out")([x, y])
        return STYLE.norm_act(x, "post_bn", "post_relu")

    return Network(f"ResNet{depth}V2", body)


def _resnet_v2(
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
    """Build a ResNetV2 image classifier or backbone.

    ResNetV2 (He et al., 2016) is the pre-activation ResNet: batch normalisation and ReLU come
    before each convolution. The number in the name is its depth in layers. Pass RGB images from 0
    to 255 through `resnet_v2.preprocess_input` first, which scales them to the range -1 to 1.

    | Network | Parameters | Image size |
    | --- | --- | --- |
    | ResNet50V2 | 25.6 million | 224 |
    | ResNet101V2 | 44.7 million | 224 |
    | ResNet152V2 | 60.4 million | 224 |

    Args:
        include_top: Whether to end in the classifier. Pass False to get a backbone that outputs a
            feature map, for fine-tuning or feature extraction.
        weights: "imagenet" for pretrained weights, which are downloaded once to `~/.keras/models`;
            the path of a weights file; or None for random weights.
        input_tensor: A symbolic tensor to build on in place of a new `Input`. The layers before it
            become part of the model and keep their weights.
        input_shape: The shape of one image, at least 32 x 32. The default is `(224, 224, 3)` with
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
        backbone = cornu.applications.ResNet50V2(include_top=False, pooling="avg")
        images = np.zeros((1, 224, 224, 3))
        features = backbone.predict(cornu.applications.resnet_v2.preprocess_input(images))
        ```
    """
    return network.build(locals())


ResNet50V2 = variant(_resnet_v2, _network(50), "resnet50v2")
ResNet101V2 = variant(_resnet_v2, _network(101), "resnet101v2")
ResNet152V2 = variant(_resnet_v2, _network(152), "resnet152v2")
