"""DenseNet: each block sees the channels of all before it."""

from __future__ import annotations

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    NETWORK_NAME,
    Network,
    Weights,
    variant,
)
from cornu.applications.blocks import channels, concat_channels
from cornu.applications.imagenet_utils import decode_predictions, standardize_channels
from cornu.applications.resnet import STYLE, stem
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["DenseNet121", "DenseNet169", "DenseNet201", "decode_predictions", "preprocess_input"]

preprocess_input = standardize_channels


def _step(x: Tensor, filters: int, kernel: int, norm: str, conv: str) -> Tensor:
    x = STYLE.norm_act(x, f"{norm}_bn", f"{norm}_relu")
    return STYLE.conv(
        x, filters, kernel, 1, f"{conv}_conv", padding="same" if kernel > 1 else "valid"
    )


def _network(title: str, *depths: int) -> Network:
    def body(x: Tensor, arguments: Config) -> Tensor:
        x = stem(x, dense=True)
        for stage, depth in enumerate(depths, 2):
            for name in (f"conv{stage}_block{at + 1}" for at in range(depth)):
                y = _step(x, 128, 1, f"{name}_0", f"{name}_1")
                x = concat_channels(
                    [x, _step(y, 32, 3, f"{name}_1", f"{name}_2")], f"{name}_concat"
                )
            if stage < 5:
                x = _step(x, channels(x) // 2, 1, f"pool{stage}", f"pool{stage}")
                x = layers.AveragePooling2D(2, 2, name=f"pool{stage}_pool")(x)
        return STYLE.norm_act(x, "bn", "relu")

    return Network(title, body)


def _densenet(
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
    """Build a DenseNet image classifier or backbone.

    In DenseNet (Huang et al., 2016), each block takes the concatenated outputs of all earlier
    blocks in its stage, so it needs few parameters for its depth. Pass RGB images from 0 to 255
    through `densenet.preprocess_input` first, which standardises each channel.

    | Network | Parameters | Image size |
    | --- | --- | --- |
    | DenseNet121 | 8.1 million | 224 |
    | DenseNet169 | 14.3 million | 224 |
    | DenseNet201 | 20.2 million | 224 |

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
        backbone = cornu.applications.DenseNet121(include_top=False, pooling="avg")
        images = np.zeros((1, 224, 224, 3))
        features = backbone.predict(cornu.applications.densenet.preprocess_input(images))
        ```
    """
    return network.build(locals())


DenseNet121 = variant(_densenet, _network("DenseNet121", 6, 12, 24, 16), "densenet121")
DenseNet169 = variant(_densenet, _network("DenseNet169", 6, 12, 32, 32), "densenet169")
DenseNet201 = variant(_densenet, _network("DenseNet201", 6, 12, 48, 32), "densenet201")
