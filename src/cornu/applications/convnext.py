"""ConvNeXt: large depthwise kernels, in blocks shaped like a transformer's."""

from __future__ import annotations

import functools
from typing import Protocol

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import Network, Weights, documented, scores
from cornu.applications.blocks import channel_axis, channels
from cornu.applications.imagenet_utils import DEVIATION, MEAN, decode_predictions, preparation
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

preprocess_input = preparation(None)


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


def _body(width: int, depth: int, x: Tensor, asked: Config) -> Tensor:
    name = asked["name"]
    if asked["include_preprocessing"] and channels(x) == 3:
        moments = (MEAN * 255).tolist(), ((DEVIATION * 255) ** 2).tolist()
        x = layers.Normalization(-1, *moments, name=f"{name}_prestem_normalization")(x)
    stem = [layers.Conv2D(width, 4, 4, name=f"{name}_stem_conv"), _norm(f"{name}_stem_layernorm")]
    x = Sequential(stem, name=f"{name}_stem")(x)
    for stage, count in enumerate((3, 3, depth, 3)):
        for at in range(count):
            x = _block(x, f"{name}_stage_{stage}_block_{at}")
        if stage < 3:
            label = f"{name}_downsampling"
            halving = layers.Conv2D(2 * channels(x), 2, 2, name=f"{label}_conv_{stage}")
            x = Sequential(
                [_norm(f"{label}_layernorm_{stage}"), halving], name=f"{label}_block_{stage}"
            )(x)
    return x


def _top(x: Tensor, asked: Config) -> Tensor:
    name = f"{asked['name']}_head"
    x = _norm(f"{name}_layernorm")(layers.GlobalAveragePooling2D(name=f"{name}_gap")(x))
    return scores(x, asked, f"{name}_dense")


class _Maker(Protocol):
    def __call__(
        self,
        include_top: bool = ...,
        include_preprocessing: bool = ...,
        weights: Weights = ...,
        input_tensor: KerasTensor | None = ...,
        input_shape: Shape | None = ...,
        pooling: str | None = ...,
        classes: int = ...,
        classifier_activation: ActivationLike = ...,
        name: str = ...,
    ) -> Model: ...


def _convnext(size: str, width: int, depth: int = 27) -> _Maker:
    body = functools.partial(_body, width, depth)
    network = Network(f"ConvNeXt{size}", body, _top, names_pools=False, finish=lambda x: _norm()(x))

    def make(
        include_top: bool = True,
        include_preprocessing: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        input_shape: Shape | None = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: ActivationLike = "softmax",
        name: str = f"convnext_{size.lower()}",
    ) -> Model:
        if channel_axis() == 1:
            raise ValueError('ConvNeXt needs `config.set_image_data_format("channels_last")`.')
        return network.build(locals())

    return documented(make, network.key, "Liu et al. (2022)")


ConvNeXtTiny, ConvNeXtSmall = _convnext("Tiny", 96, 9), _convnext("Small", 96)
ConvNeXtBase, ConvNeXtLarge = _convnext("Base", 128), _convnext("Large", 192)
ConvNeXtXLarge = _convnext("XLarge", 256)
