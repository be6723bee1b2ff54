"""NASNet-A: two kinds of cell that a search has found, each fed by the two before it."""

from __future__ import annotations

import functools
from typing import Any, Protocol

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import Network, Weights, classifier, documented
from cornu.applications.blocks import Style, channels, joined, padded_for_halving, relu
from cornu.applications.imagenet_utils import decode_predictions, preparation
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["NASNetLarge", "NASNetMobile", "decode_predictions", "preprocess_input"]

preprocess_input = preparation("tf")
_STYLE = Style({"momentum": 0.9997}, initializer="he_normal")


def _projected(x: Tensor, filters: int, conv: str, norm: str) -> Tensor:
    return _STYLE.normed(_STYLE.conv(relu()(x), filters, 1, 1, conv), norm)


def _separable(x: Tensor, filters: int, kernel: int, strides: int, name: str) -> Tensor:
    for at, step in ((1, strides), (2, 1)):
        x, label = relu()(x), f"separable_conv_{at}"
        x = padded_for_halving(x, kernel, f"{label}_pad_{name}") if step > 1 else x
        padding = "valid" if step > 1 else "same"
        x = layers.SeparableConv2D(
            filters, kernel, step, padding, use_bias=False, name=f"{label}_{name}"
        )(x)
        x = _STYLE.normed(x, f"{label}_bn_{name}")
    return x


def _fitted(older: Tensor, is_larger: bool, filters: int, name: str) -> Tensor:
    """Give the older input the newer one's size, and the cell's width."""
    if is_larger:
        x, halves = relu(f"adjust_relu_1_{name}")(older), []
        for at in (1, 2):
            if at == 2:  # the second half sees the pixels that the first passes over
                x = layers.Cropping2D([(1, 0)] * 2)(layers.ZeroPadding2D([(0, 1)] * 2)(x))
            y = layers.AveragePooling2D(1, 2, name=f"adjust_avg_pool_{at}_{name}")(x)
            halves.append(_STYLE.conv(y, filters // 2, 1, 1, f"adjust_conv_{at}_{name}"))
        return _STYLE.normed(joined(halves), f"adjust_bn_{name}")
    if channels(older) == filters:
        return older
    return _projected(older, filters, f"adjust_conv_projection_{name}", f"adjust_bn_{name}")


def _normal(x: Tensor, older: Tensor, filters: int, name: str) -> Tensor:
    def conv(x: Tensor, kernel: int, side: str) -> Tensor:
        return _separable(x, filters, kernel, 1, f"normal_{side}_{name}")

    def pool(x: Tensor, side: str) -> Tensor:
        return layers.AveragePooling2D(3, 1, "same", name=f"normal_{side}_{name}")(x)

    x = _projected(x, filters, f"normal_conv_1_{name}", f"normal_bn_1_{name}")
    pairs = [
        [conv(x, 5, "left1"), conv(older, 3, "right1")],
        [conv(older, 5, "left2"), conv(older, 3, "right2")],
        [pool(x, "left3"), older],
        [pool(older, "left4"), pool(older, "right4")],
        [conv(x, 3, "left5"), x],
    ]
    sums = [layers.Add(name=f"normal_add_{at}_{name}")(pair) for at, pair in enumerate(pairs, 1)]
    return joined([older, *sums], f"normal_concat_{name}")


def _reduction(x: Tensor, older: Tensor, filters: int, name: str) -> Tensor:
    def conv(x: Tensor, kernel: int, side: str, strides: int = 2) -> Tensor:
        return _separable(x, filters, kernel, strides, f"reduction_{side}_{name}")

    def pool(kind: Any, side: str) -> Tensor:
        return kind(3, 2, name=f"reduction_{side}_{name}")(padded)

    def add(label: str, *pair: Tensor) -> Tensor:
        return layers.Add(name=f"reduction_add{label}_{name}" if label else None)(list(pair))

    x = _projected(x, filters, f"reduction_conv_1_{name}", f"reduction_bn_1_{name}")
    padded = padded_for_halving(x, 3, f"reduction_pad_1_{name}")
    first = add("_1", conv(x, 5, "left1"), conv(older, 7, "right1"))
    second = add("_2", pool(layers.MaxPooling2D, "left2"), conv(older, 7, "right2"))
    sums = [
        add("3", pool(layers.AveragePooling2D, "left3"), conv(older, 5, "right3")),
        add(
            "", second, layers.AveragePooling2D(3, 1, "same", name=f"reduction_left4_{name}")(first)
        ),
        add("4", conv(first, 3, "left4", 1), pool(layers.MaxPooling2D, "right5")),
    ]
    return joined([second, *sums], f"reduction_concat_{name}")


def _body(stem: int, filters: int, count: int, skips: bool, x: Tensor, asked: Config) -> Tensor:
    cells = [(_reduction, filters // 4, "stem_1"), (_reduction, filters // 2, "stem_2")]
    for stage in range(3):
        cells += [(_reduction, filters << stage, f"reduce_{stage * count}")] * (stage > 0)
        start = stage * count + (stage > 0)
        cells += [(_normal, filters << stage, str(start + at)) for at in range(count)]
    x = _STYLE.normed(_STYLE.conv(x, stem, 3, 2, "stem_conv1", padding="valid"), "stem_bn1")
    older, is_larger = x, False
    for cell, width, name in cells:
        fitted = older if older is x else _fitted(older, is_larger, width, name)
        older = older if skips and name.startswith("reduce") else x
        x, is_larger = cell(x, fitted, width, name), cell is _reduction
    return relu()(x)


class _Maker(Protocol):
    def __call__(
        self,
        input_shape: Shape | None = ...,
        include_top: bool = ...,
        weights: Weights = ...,
        input_tensor: KerasTensor | None = ...,
        pooling: str | None = ...,
        classes: int = ...,
        classifier_activation: ActivationLike = ...,
        name: str = ...,
    ) -> Model: ...


def _nasnet(kind: str, size: int, *plan: Any) -> _Maker:
    body, top = functools.partial(_body, *plan), functools.partial(classifier, pool=None)
    network = Network(f"NASNet{kind}", body, top, size, names_pools=False, has_fixed_size=True)

    def make(
        input_shape: Shape | None = None,
        include_top: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: ActivationLike = "softmax",
        name: str = f"nasnet_{kind.lower()}",
    ) -> Model:
        return network.build(locals())

    return documented(make, network.key, "Zoph et al. (2017)")


NASNetMobile = _nasnet("Mobile", 224, 32, 44, 4, False)
NASNetLarge = _nasnet("Large", 331, 96, 168, 6, True)
