"""MobileNet: depthwise and pointwise convolutions in turn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import Network, Weights, documented
from cornu.applications.blocks import Style, channel_axis
from cornu.applications.imagenet_utils import decode_predictions, preparation
from cornu.common import errors
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["MobileNet", "decode_predictions", "preprocess_input"]

preprocess_input = preparation("tf")
STYLE = Style({}, lambda name: layers.ReLU(6.0, name=name))
_WIDTHS = (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)


def published_size(
    asked: Config, title: str, alphas: Sequence[float], sizes: Sequence[int]
) -> tuple[Any, int]:
    """Give the height of the images, and the size of those whose weights suit them."""
    errors.positive("alpha", asked["alpha"])
    tensor, usual = asked["input_tensor"], 224 if asked["include_top"] else None
    shape = tensor.shape[1:] if isinstance(tensor, KerasTensor) else asked["input_shape"]
    sides = [usual] * 2 if shape is None else list(shape[1:] if channel_axis() == 1 else shape[:2])
    if asked["weights"] == "imagenet" and asked["alpha"] not in alphas:
        raise ValueError(f"{title} has published weights only for an `alpha` among {alphas}.")
    return sides[0], next((size for size in sizes if sides == [size] * 2), 224)


def _body(x: Tensor, asked: Config) -> Tensor:
    def active(x: Tensor, name: str) -> Tensor:
        return STYLE.active(x, f"{name}_bn", f"{name}_relu")

    alpha, more = asked["alpha"], {"depth_multiplier": asked["depth_multiplier"]}
    x = active(STYLE.conv(x, int(32 * alpha), 3, 2, "conv1"), "conv1")
    for at, width in enumerate(_WIDTHS, 1):
        strides = 2 if at in (2, 4, 6, 12) else 1
        if strides > 1:  # whatever the size, unlike in the later MobileNets
            x = layers.ZeroPadding2D([(0, 1)] * 2, name=f"conv_pad_{at}")(x)
        padding, name = "valid" if strides > 1 else "same", f"conv_dw_{at}"
        x = active(
            layers.DepthwiseConv2D(3, strides, padding, use_bias=False, name=name, **more)(x), name
        )
        x = active(STYLE.conv(x, int(width * alpha), 1, 1, f"conv_pw_{at}"), f"conv_pw_{at}")
    return x


def _top(x: Tensor, asked: Config) -> Tensor:
    x = layers.GlobalAveragePooling2D(keepdims=True)(x)
    x = layers.Dropout(asked["dropout"], name="dropout")(x)
    x = STYLE.conv(x, asked["classes"], 1, 1, "conv_preds", use_bias=True)
    x = layers.Reshape((asked["classes"],), name="reshape_2")(x)
    return layers.Activation(asked["classifier_activation"], name="predictions")(x)


def _make(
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
    asked = dict(locals())
    height, size = published_size(asked, "MobileNet", (0.25, 0.5, 0.75, 1.0), (128, 160, 192))
    if weights == "imagenet" and depth_multiplier != 1:
        raise ValueError("MobileNet has published weights only for depth_multiplier=1.")
    asked["name"] = name or f"mobilenet_{alpha:.2f}_{height}"
    digits = "1_0" if alpha == 1 else f"{alpha * 10:.1f}".replace(".", "_")
    file = f"mobilenet/mobilenet_{digits}_{size}_tf{'' if include_top else '_no_top'}.h5"
    return Network("MobileNet", _body, _top, size, names_pools=False).build(asked, file)


MobileNet = documented(_make, "MobileNet", "Howard et al. (2017)")
