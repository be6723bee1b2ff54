"""MobileNet V2: blocks that widen, convolve each channel, and narrow again."""

from __future__ import annotations

import functools

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import Network, Weights, classifier, documented
from cornu.applications.blocks import channels, rounded
from cornu.applications.imagenet_utils import decode_predictions, preparation
from cornu.applications.mobilenet import STYLE, published_size
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["MobileNetV2", "decode_predictions", "preprocess_input"]

preprocess_input = preparation("tf")
_STYLE = STYLE._replace(norm={"momentum": 0.999})
# Each stage's width, blocks and stride.
_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))


def _body(x: Tensor, asked: Config) -> Tensor:
    alpha = asked["alpha"]
    x = _STYLE.active(_STYLE.conv(x, rounded(32 * alpha), 3, 2, "Conv1"), "bn_Conv1", "Conv1_relu")
    blocks = [(width, 1 if at else s) for width, count, s in _STAGES for at in range(count)]
    for at, (width, strides) in enumerate(blocks):
        name, y = f"block_{at}" if at else "expanded_conv", x
        if at:
            y = _STYLE.conv(y, 6 * channels(x), 1, 1, f"{name}_expand")
            y = _STYLE.active(y, f"{name}_expand_BN", f"{name}_expand_relu")
        y = _STYLE.depthwise(y, 3, strides, f"{name}_depthwise", f"{name}_pad")
        y = _STYLE.active(y, f"{name}_depthwise_BN", f"{name}_depthwise_relu")
        y = _STYLE.conv(y, rounded(int(width * alpha)), 1, 1, f"{name}_project")
        y = _STYLE.normed(y, f"{name}_project_BN")
        fits = strides == 1 and channels(x) == channels(y)
        x = layers.Add(name=f"{name}_add")([x, y]) if fits else y
    x = _STYLE.conv(x, rounded(1280 * max(alpha, 1)), 1, 1, "Conv_1", padding="valid")
    return _STYLE.active(x, "Conv_1_bn", "out_relu")


def _make(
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
    asked, alphas = dict(locals()), (0.35, 0.5, 0.75, 1.0, 1.3, 1.4)
    height, size = published_size(asked, "MobileNetV2", alphas, (96, 128, 160, 192))
    asked["name"] = name or f"mobilenetv2_{alpha:.2f}_{height}"
    ending = f"{float(alpha)}_{size}{'' if include_top else '_no_top'}.h5"
    top = functools.partial(classifier, pool=None)
    return Network("MobileNetV2", _body, top, size, names_pools=False).build(
        asked, f"mobilenet_v2/mobilenet_v2_weights_tf_dim_ordering_tf_kernels_{ending}"
    )


MobileNetV2 = documented(_make, "MobileNetV2", "Sandler et al. (2018)")
