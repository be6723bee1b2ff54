"""EfficientNet V2, whose first stages have full convolutions."""

from __future__ import annotations

import functools
from typing import Protocol

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import Network, Weights, documented
from cornu.applications.blocks import channel_axis, channels, rounded
from cornu.applications.efficientnet import SCALES, STYLE, Stage, scaled, stack, top, unit
from cornu.applications.imagenet_utils import DEVIATION, MEAN, decode_predictions, preparation
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = [
    "EfficientNetV2B0",
    "EfficientNetV2B1",
    "EfficientNetV2B2",
    "EfficientNetV2B3",
    "EfficientNetV2L",
    "EfficientNetV2M",
    "EfficientNetV2S",
    "decode_predictions",
    "preprocess_input",
]

preprocess_input = preparation(None)
_STYLE = STYLE._replace(norm={"momentum": 0.9})
_STRIDES, _GROWTH = (1, 2, 2, 2, 1, 2, 1), (1, 4, 4, 4, 6, 6, 6)
# The images' size, the stem's width, and each stage's blocks and width.
_SIZES = {
    "B": (224, 32, (1, 2, 2, 3, 5, 8), (16, 32, 48, 96, 112, 192)),
    "S": (384, 24, (2, 4, 4, 6, 9, 15), (24, 48, 64, 128, 160, 256)),
    "M": (480, 24, (3, 5, 5, 7, 14, 18, 5), (24, 48, 80, 160, 176, 304, 512)),
    "L": (480, 32, (4, 7, 7, 10, 19, 25, 7), (32, 64, 96, 192, 224, 384, 640)),
}


class _Maker(Protocol):
    def __call__(
        self,
        include_top: bool = ...,
        weights: Weights = ...,
        input_tensor: KerasTensor | None = ...,
        input_shape: Shape | None = ...,
        pooling: str | None = ...,
        classes: int = ...,
        classifier_activation: ActivationLike = ...,
        include_preprocessing: bool = ...,
        name: str = ...,
    ) -> Model: ...


def _efficientnet(kind: str) -> _Maker:
    size, stem, counts, widths = _SIZES[kind[0]]
    width, depth, size, _ = SCALES[int(kind[1])] if kind[1:] else (1, 1, size, 0)
    rows = enumerate(zip(counts, widths, _STRIDES, _GROWTH, strict=False))
    stages = [Stage(*row, is_fused=at < 3) for at, row in rows]

    def widen(count: int) -> int:
        return rounded(count * width, never_much_less=False)

    def body(x: Tensor, asked: Config) -> Tensor:
        if asked["include_preprocessing"] and kind[0] == "B" and channels(x) == 3:
            moments = MEAN.tolist(), (DEVIATION**2).tolist()
            x = layers.Normalization(channel_axis(), *moments)(layers.Rescaling(1 / 255)(x))
        elif asked["include_preprocessing"]:
            x = layers.Rescaling(1 / 128, -1)(x)
        x = unit(_STYLE, x, widen(stem), 3, 2, "stem")
        x = stack(_STYLE, x, scaled(stages, widen, depth), sum(counts))
        return unit(_STYLE, x, widen(1280), 1, 1, "top")

    network = Network(f"EfficientNetV2{kind}", body, functools.partial(top, 0.2), size)

    def make(
        include_top: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        input_shape: Shape | None = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: ActivationLike = "softmax",
        include_preprocessing: bool = True,
        name: str = f"efficientnetv2-{kind.lower()}",
    ) -> Model:
        return network.build(locals())

    return documented(make, network.key, "Tan and Le (2021)")


EfficientNetV2B0, EfficientNetV2B1 = map(_efficientnet, ("B0", "B1"))
EfficientNetV2B2, EfficientNetV2B3 = map(_efficientnet, ("B2", "B3"))
EfficientNetV2S, EfficientNetV2M, EfficientNetV2L = map(_efficientnet, "SML")
