"""MobileNet: depthwise and pointwise convolutions in turn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    Network,
    Weights,
)
from cornu.applications.blocks import ConvStyle, channel_axis
from cornu.applications.imagenet_utils import decode_predictions, to_unit_range
from cornu.common import errors
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["MobileNet", "decode_predictions", "preprocess_input"]

preprocess_input = to_unit_range
STYLE = ConvStyle({}, lambda name: layers.ReLU(6.0, name=name))
_WIDTHS = (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)


def published_size(
    arguments: Config, title: str, alphas: Sequence[float], sizes: Sequence[int]
) -> tuple[Any, int]:
    """Return the height of the images, and the size of those whose weights suit them."""
    errors.positive("alpha", arguments["alpha"])
    tensor, usual = arguments["input_tensor"], 224 if arguments["include_top"] else None
    shape = tensor.shape[1:] if isinstance(tensor, KerasTensor) else arguments["input_shape"]
    sides = [usual] * 2 if shape is None else list(shape[1:] if channel_axis() == 1 else shape[:2])
    if arguments["weights"] == "imagenet" and arguments["alpha"] not in alphas:
        raise ValueError(f"{title} has published weights only for an `alpha` among {alphas}.")
    return sides[0], next((size for size in sizes if sides == [size] * 2), 224)


def _body(x: Tensor, arguments: Config) -> Tensor:
    def norm_act(x: Tensor, name: str) -> Tensor:
        return STYLE.norm_act(x, f"{name}_bn", f"{name}_relu")

    alpha, more = arguments["alpha"], {"depth_multiplier": arguments["depth_multiplier"]}
    x = norm_act(STYLE.conv(x, int(32 * alpha), 3, 2, "conv1"), "conv1")
    for at, width in enumerate(_WIDTHS, 1):
        strides = 2 if at in (2, 4, 6, 12) else 1
        if strides > 1:  # whatever the size, unlike in the later MobileNets
            x = layers.ZeroPadding2D([(0, 1)] * 2, name=f"conv_pad_{at}")(x)
        padding, name = "valid" if strides > 1 else "same", f"conv_dw_{at}"
        x = norm_act(
            layers.DepthwiseConv2D(3, strides, padding, use_bias=False, name=name, **more)(x), name
        )
        x = norm_act(STYLE.conv(x, int(width * alpha), 1, 1, f"conv_pw_{at}"), f"conv_pw_{at}")
    return x


def _top(x: Tensor, arguments: Config) -> Tensor:
    x = layers.GlobalAveragePooling2D(keepdims=True)(x)
    x = layers.Dropout(arguments["dropout"], name="dropout")(x)
    x = STYLE.conv(x, arguments["classes"], 1, 1, "conv_preds", use_bias=True)
    x = layers.Reshape((arguments["classes"],), name="reshape_2")(x)
    return layers.Activation(arguments["classifier_activation"], name="predictions")(x)


def MobileNet(  # noqa: N802
    input_shape: Shape | None = None,
    alpha: float = 1.0,
    depth_multiplier: int = 1,
    dropout: float = 1e-3,
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: ActivationLike = "softmax",
    name: str | None = None,
) -> Model:
    """Build a MobileNet image classifier or backbone.

    MobileNet (Howard et al., 2017) is a small network for phones, made of depthwise separable
    convolutions. Pass RGB images from 0 to 255 through `mobilenet.preprocess_input` first, which
    scales them to the range -1 to 1. It has 4.3 million parameters by default.

    Args:
        input_shape: The shape of one image, at least 32 x 32. The default is `(224, 224, 3)` with
            the classifier, and any size without. Pretrained weights need 3 channels. They exist for
            squares of 128, 160, 192 and 224 pixels; for other sizes, a backbone gets those for 224.
        alpha: The width multiplier, which scales the number of channels. Pretrained weights exist
            for 0.25, 0.5, 0.75 and 1.
        depth_multiplier: How many output channels a depthwise convolution has per input channel.
            Pretrained weights need 1.
        dropout: The dropout rate before the classifier.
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
        backbone = cornu.applications.MobileNet(include_top=False, pooling="avg")
        images = np.zeros((1, 224, 224, 3))
        features = backbone.predict(cornu.applications.mobilenet.preprocess_input(images))
        ```
    """
    arguments = dict(locals())
    height, size = published_size(arguments, "MobileNet", (0.25, 0.5, 0.75, 1.0), (128, 160, 192))
    if weights == "imagenet" and depth_multiplier != 1:
        raise ValueError("MobileNet has published weights only for depth_multiplier=1.")
    arguments["name"] = name or f"mobilenet_{alpha:.2f}_{height}"
    digits = "1_0" if alpha == 1 else f"{alpha * 10:.1f}".replace(".", "_")
    file = f"mobilenet/mobilenet_{digits}_{size}_tf{'' if include_top else '_no_top'}.h5"
    return Network("MobileNet", _body, _top, size, names_pools=False).build(arguments, file)
