"""ConvNeXt: large depthwise kernels, in blocks shaped like a transformer's."""

from __future__ import annotations

import functools

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    NETWORK_NAME,
    Network,
    Weights,
    dense_head,
    variant,
)
from cornu.applications.blocks import channel_axis, channels
from cornu.applications.imagenet_utils import MEAN, STD, decode_predictions, leave_unscaled
from cornu.applications.scales import LayerScale
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model, Sequential

__all__ = [
    "ConvNeXtBase",
    "ConvNeXtLarge",
    "ConvNeXtSmall",
    "ConvNeXtTiny",
    "ConvNeXtXLarge",
    "decode_predictions",
    "preprocess_input",
]

preprocess_input = leave_unscaled


def _norm(name: str | None = None) -> layers.Layer:
    return layers.LayerNormalization(epsilon=1e-6, name=name)


def _block(x: Tensor, name: str) -> Tensor:
    width = channels(x)
    y = layers.Conv2D(width, 7, padding="same", groups=width, name=f"{name}_depthwise_conv")(x)
    y = layers.Dense(4 * width, name=f"{name}_pointwise_conv_1")(_norm(f"{name}_layernorm")(y))
    y = layers.Activation("gelu", name=f"{name}_gelu")(y)
    y = layers.Dense(width, name=f"{name}_pointwise_conv_2")(y)
    y = LayerScale(1e-6, width, name=f"{name}_layer_scale")(y)
    return x + layers.Activation("linear", name=f"{name}_identity")(y)


def _body(width: int, depth: int, x: Tensor, arguments: Config) -> Tensor:
    name = arguments["name"]
    if arguments["include_preprocessing"] and channels(x) == 3:
        moments = (MEAN * 255).tolist(), ((STD * 255) ** 2).tolist()
        x = layers.Normalization(-1, *moments, name=f"{name}_prestem_normalization")(x)
    stem = [layers.Conv2D(width, 4, 4, name=f"{name}_stem_conv"), _norm(f"{name}_stem_layernorm")]
    x = Sequential(stem, name=f"{name}_stem")(x)
    for stage, count in enumerate((3, 3, depth, 3)):
        for at in range(count):
            x = _block(x, f"{name}_stage_{stage}_block_{at}")
        if stage < 3:
            label = f"{name}_downsampling"
            downsample = layers.Conv2D(2 * channels(x), 2, 2, name=f"{label}_conv_{stage}")
            x = Sequential(
                [_norm(f"{label}_layernorm_{stage}"), downsample], name=f"{label}_block_{stage}"
            )(x)
    return x


def _top(x: Tensor, arguments: Config) -> Tensor:
    name = f"{arguments['name']}_head"
    x = _norm(f"{name}_layernorm")(layers.GlobalAveragePooling2D(name=f"{name}_gap")(x))
    return dense_head(x, arguments, f"{name}_dense")


def _network(size: str, width: int, depth: int = 27) -> Network:
    body = functools.partial(_body, width, depth)
    return Network(f"ConvNeXt{size}", body, _top, names_pools=False, finish=lambda x: _norm()(x))


def _convnext(
    network: Network,
    /,
    include_top: bool = True,
    include_preprocessing: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    input_shape: Shape | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: ActivationLike = "softmax",
    name: str = NETWORK_NAME,
) -> Model:
    """Build a ConvNeXt image classifier or backbone.

    ConvNeXt (Liu et al., 2022) is a convolutional network with the design of a vision transformer:
    7 x 7 depthwise convolutions, layer normalisation and GELU. It needs the image data format
    "channels_last". Pass RGB images from 0 to 255 as they are: the model normalises them itself.

    | Network | Parameters | Image size |
    | --- | --- | --- |
    | ConvNeXtTiny | 28.6 million | 224 |
    | ConvNeXtSmall | 50.2 million | 224 |
    | ConvNeXtBase | 88.6 million | 224 |
    | ConvNeXtLarge | 197.8 million | 224 |
    | ConvNeXtXLarge | 350.2 million | 224 |

    Args:
        include_top: Whether to end in the classifier. Pass False to get a backbone that outputs a
            feature map, for fine-tuning or feature extraction.
        include_preprocessing: Whether the model normalises pixels from 0 to 255 itself. With False,
            pass images that are already normalised.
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
        backbone = cornu.applications.ConvNeXtTiny(include_top=False, pooling="avg")
        images = np.zeros((1, 224, 224, 3))
        features = backbone.predict(images)
        ```
    """
    if channel_axis() == 1:
        raise ValueError('ConvNeXt needs `config.set_image_data_format("channels_last")`.')
    return network.build(locals())


ConvNeXtTiny = variant(_convnext, _network("Tiny", 96, 9), "convnext_tiny")
ConvNeXtSmall = variant(_convnext, _network("Small", 96), "convnext_small")
ConvNeXtBase = variant(_convnext, _network("Base", 128), "convnext_base")
ConvNeXtLarge = variant(_convnext, _network("Large", 192), "convnext_large")
ConvNeXtXLarge = variant(_convnext, _network("XLarge", 256), "convnext_xlarge")
