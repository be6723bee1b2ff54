"""VGG: a plain stack of small convolutions."""

from __future__ import annotations

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    NETWORK_NAME,
    Network,
    Weights,
    dense_head,
    variant,
)
from cornu.applications.imagenet_utils import decode_predictions, to_centred_bgr
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["VGG16", "decode_predictions", "preprocess_input"]

preprocess_input = to_centred_bgr


def _top(x: Tensor, arguments: Config) -> Tensor:
    x = layers.Flatten(name="flatten")(x)
    for name in ("fc1", "fc2"):
        x = layers.Dense(4096, "relu", name=name)(x)
    return dense_head(x, arguments)


def vgg_network(title: str, depth: int) -> Network:
    """Describe the network whose last three stages have `depth` convolutions each."""

    def body(x: Tensor, arguments: Config) -> Tensor:
        for stage, width in enumerate((64, 128, 256, 512, 512), 1):
            for at in range(1, 1 + (depth if stage > 2 else 2)):
                name = f"block{stage}_conv{at}"
                x = layers.Conv2D(width, 3, padding="same", activation="relu", name=name)(x)
            x = layers.MaxPooling2D(2, 2, name=f"block{stage}_pool")(x)
        return x

    return Network(title, body, _top, names_pools=False)


def vgg(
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
    """Build a VGG image classifier or backbone.

    VGG (Simonyan and Zisserman, 2014) is a plain stack of 3 x 3 convolutions and max pooling. Most
    of its parameters are in the classifier's dense layers. Pass RGB images from 0 to 255 through
    `vgg16.preprocess_input` first, which converts them to BGR and centres each channel.

    | Network | Parameters | Image size |
    | --- | --- | --- |
    | VGG16 | 138.4 million | 224 |
    | VGG19 | 143.7 million | 224 |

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
        backbone = cornu.applications.VGG16(include_top=False, pooling="avg")
        images = np.zeros((1, 224, 224, 3))
        features = backbone.predict(cornu.applications.vgg16.preprocess_input(images))
        ```
    """
    return network.build(locals())


VGG16 = variant(vgg, vgg_network("VGG16", 3), "vgg16")
