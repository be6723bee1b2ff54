"""ResNet: bottleneck blocks with residual connections."""

from __future__ import annotations

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    NETWORK_NAME,
    Network,
    Weights,
    variant,
)
from cornu.applications.blocks import ConvStyle, relu
from cornu.applications.imagenet_utils import decode_predictions, to_centred_bgr
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["ResNet50", "ResNet101", "ResNet152", "decode_predictions", "preprocess_input"]

preprocess_input = to_centred_bgr
STYLE = ConvStyle({"epsilon": 1.001e-5})
_DEPTHS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def stem(x: Tensor, is_active: bool = True, dense: bool = False) -> Tensor:
    """Shrink the image to a quarter. DenseNet does it too, with other names and no bias."""
    x = layers.ZeroPadding2D(3, name=None if dense else "conv1_pad")(x)
    x = layers.Conv2D(64, 7, 2, use_bias=not dense, name="conv1_conv")(x)
    x = STYLE.norm_act(x, "conv1_bn", "conv1_relu") if is_active else x
    x = layers.ZeroPadding2D(1, name=None if dense else "pool1_pad")(x)
    return layers.MaxPooling2D(3, 2, name="pool1" if dense else "pool1_pool")(x)


def blocks(depth: int) -> list[tuple[str, int, bool, bool]]:
    """Return each block's name and width, and whether it is the first and the last of its stage."""
    return [
        (f"conv{stage + 2}_block{at + 1}", 64 << stage, at == 0, at == count - 1)
        for stage, count in enumerate(_DEPTHS[depth])
        for at in range(count)
    ]


def _network(depth: int) -> Network:
    def conv_norm(x: Tensor, filters: int, kernel: int, strides: int, name: str) -> Tensor:
        padding = "same" if kernel > 1 else "valid"
        x = layers.Conv2D(filters, kernel, strides, padding, name=f"{name}_conv")(x)
        return STYLE.batch_norm(x, f"{name}_bn")

    def body(x: Tensor, arguments: Config) -> Tensor:
        x = stem(x)
        for name, width, is_first, _ in blocks(depth):
            strides = 2 if is_first and width > 64 else 1
            shortcut = conv_norm(x, 4 * width, 1, strides, f"{name}_0") if is_first else x
            x = relu(f"{name}_1_relu")(conv_norm(x, width, 1, strides, f"{name}_1"))
            x = relu(f"{name}_2_relu")(conv_norm(x, width, 3, 1, f"{name}_2"))
            x = layers.Add(name=f"{name}_add")(
                [shortcut, conv_norm(x, 4 * width, 1, 1, f"{name}_3")]
            )
            x = relu(f"{name}_out")(x)
        return x

    return Network(f"ResNet{depth}", body)


def _resnet(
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
    """Build a ResNet image classifier or backbone.

    ResNet (He et al., 2015) stacks bottleneck blocks with residual connections, which make very
    deep networks trainable. The number in the name is its depth in layers. Pass RGB images from 0
    to 255 through `resnet.preprocess_input` first, which converts them to BGR and centres each
    channel.

    | Network | Parameters | Image size |
    | --- | --- | --- |
    | ResNet50 | 25.6 million | 224 |
    | ResNet101 | 44.7 million | 224 |
    | ResNet152 | 60.4 million | 224 |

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
        backbone = cornu.applications.ResNet50(include_top=False, pooling="avg")
        images = np.zeros((1, 224, 224, 3))
        features = backbone.predict(cornu.applications.resnet.preprocess_input(images))
        ```
    """
    return network.build(locals())


ResNet50 = variant(_resnet, _network(50), "resnet50")
ResNet101 = variant(_resnet, _network(101), "resnet101")
ResNet152 = variant(_resnet, _network(152), "resnet152")
