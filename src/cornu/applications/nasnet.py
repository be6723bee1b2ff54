"""NASNet-A: normal and reduction cells, each fed by the two before it."""

from __future__ import annotations

import functools
from typing import Any

from cornu import layers
from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    NETWORK_NAME,
    Network,
    Weights,
    classifier,
    variant,
)
from cornu.applications.blocks import ConvStyle, channels, concat_channels, pad_for_stride_2, relu
from cornu.applications.imagenet_utils import decode_predictions, to_unit_range
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["NASNetLarge", "NASNetMobile", "decode_predictions", "preprocess_input"]

preprocess_input = to_unit_range
_STYLE = ConvStyle({"momentum": 0.9997}, initializer="he_normal")


def _project(x: Tensor, filters: int, conv: str, norm: str) -> Tensor:
    return _STYLE.batch_norm(_STYLE.conv(relu()(x), filters, 1, 1, conv), norm)


def _separable(x: Tensor, filters: int, kernel: int, strides: int, name: str) -> Tensor:
    for at, step in ((1, strides), (2, 1)):
        x, label = relu()(x), f"separable_conv_{at}"
        x = pad_for_stride_2(x, kernel, f"{label}_pad_{name}") if step > 1 else x
        padding = "valid" if step > 1 else "same"
        x = layers.SeparableConv2D(
            filters, kernel, step, padding, use_bias=False, name=f"{label}_{name}"
        )(x)
        x = _STYLE.batch_norm(x, f"{label}_bn_{name}")
    return x


def _adjust(previous: Tensor, is_larger: bool, filters: int, name: str) -> Tensor:
    """Bring the previous cell's output to the current size and the cell's width."""
    if is_larger:
        x, halves = relu(f"adjust_relu_1_{name}")(previous), []
        for at in (1, 2):
            if at == 2:  # the second half sees the pixels that the first passes over
                x = layers.Cropping2D([(1, 0)] * 2)(layers.ZeroPadding2D([(0, 1)] * 2)(x))
            y = layers.AveragePooling2D(1, 2, name=f"adjust_avg_pool_{at}_{name}")(x)
            halves.append(_STYLE.conv(y, filters // 2, 1, 1, f"adjust_conv_{at}_{name}"))
        return _STYLE.batch_norm(concat_channels(halves), f"adjust_bn_{name}")
    if channels(previous) == filters:
        return previous
    return _project(previous, filters, f"adjust_conv_projection_{name}", f"adjust_bn_{name}")


def _normal(x: Tensor, previous: Tensor, filters: int, name: str) -> Tensor:
    def conv(x: Tensor, kernel: int, side: str) -> Tensor:
        return _separable(x, filters, kernel, 1, f"normal_{side}_{name}")

    def pool(x: Tensor, side: str) -> Tensor:
        return layers.AveragePooling2D(3, 1, "same", name=f"normal_{side}_{name}")(x)

    x = _project(x, filters, f"normal_conv_1_{name}", f"normal_bn_1_{name}")
    pairs = [
        [conv(x, 5, "left1"), conv(previous, 3, "right1")],
        [conv(previous, 5, "left2"), conv(previous, 3, "right2")],
        [pool(x, "left3"), previous],
        [pool(previous, "left4"), pool(previous, "right4")],
        [conv(x, 3, "left5"), x],
    ]
    sums = [layers.Add(name=f"normal_add_{at}_{name}")(pair) for at, pair in enumerate(pairs, 1)]
    return concat_channels([previous, *sums], f"normal_concat_{name}")


def _reduction(x: Tensor, previous: Tensor, filters: int, name: str) -> Tensor:
    def conv(x: Tensor, kernel: int, side: str, strides: int = 2) -> Tensor:
        return _separable(x, filters, kernel, strides, f"reduction_{side}_{name}")

    def pool(kind: Any, side: str) -> Tensor:
        return kind(3, 2, name=f"reduction_{side}_{name}")(padded)

    def add(label: str, *pair: Tensor) -> Tensor:
        return layers.Add(name=f"reduction_add{label}_{name}" if label else None)(list(pair))

    x = _project(x, filters, f"reduction_conv_1_{name}", f"reduction_bn_1_{name}")
    padded = pad_for_stride_2(x, 3, f"reduction_pad_1_{name}")
    first = add("_1", conv(x, 5, "left1"), conv(previous, 7, "right1"))
    second = add("_2", pool(layers.MaxPooling2D, "left2"), conv(previous, 7, "right2"))
    sums = [
        add("3", pool(layers.AveragePooling2D, "left3"), conv(previous, 5, "right3")),
        add(
            "", second, layers.AveragePooling2D(3, 1, "same", name=f"reduction_left4_{name}")(first)
        ),
        add("4", conv(first, 3, "left4", 1), pool(layers.MaxPooling2D, "right5")),
    ]
    return concat_channels([second, *sums], f"reduction_concat_{name}")


def _body(stem: int, filters: int, count: int, skips: bool, x: Tensor, arguments: Config) -> Tensor:
    cells = [(_reduction, filters // 4, "stem_1"), (_reduction, filters // 2, "stem_2")]
    for stage in range(3):
        cells += [(_reduction, filters << stage, f"reduce_{stage * count}")] * (stage > 0)
        start = stage * count + (stage > 0)
        cells += [(_normal, filters << stage, str(start + at)) for at in range(count)]
    x = _STYLE.batch_norm(_STYLE.conv(x, stem, 3, 2, "stem_conv1", padding="valid"), "stem_bn1")
    previous, is_larger = x, False
    for cell, width, name in cells:
        fitted = previous if previous is x else _adjust(previous, is_larger, width, name)
        previous = previous if skips and name.startswith("reduce") else x
        x, is_larger = cell(x, fitted, width, name), cell is _reduction
    return relu()(x)


def _network(kind: str, size: int, *plan: Any) -> Network:
    body, top = functools.partial(_body, *plan), functools.partial(classifier, pool=None)
    return Network(f"NASNet{kind}", body, top, size, names_pools=False, has_fixed_size=True)


def _nasnet(
    network: Network,
    /,
    input_shape: Shape | None = None,
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: ActivationLike = "softmax",
    name: str = NETWORK_NAME,
) -> Model:
    """Build a NASNet-A image classifier or backbone.

    NASNet (Zoph et al., 2017) repeats a normal cell and a reduction cell that were found by neural
    architecture search. Pass RGB images from 0 to 255 through `nasnet.preprocess_input` first,
    which scales them to the range -1 to 1.

    | Network | Parameters | Image size |
    | --- | --- | --- |
    | NASNetMobile | 5.3 million | 224 |
    | NASNetLarge | 88.9 million | 331 |

    Args:
        input_shape: The shape of one image, at least 32 x 32. The default is the image size in the
            table, also without the classifier. Pretrained weights need 3 channels, and their
            classifier needs the default size.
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
        name: The model's name.

    Returns:
        A functional `Model`, not yet compiled.

    Example:
        ```python
        backbone = cornu.applications.NASNetMobile(include_top=False, pooling="avg")
        images = np.zeros((1, 224, 224, 3))
        features = backbone.predict(cornu.applications.nasnet.preprocess_input(images))
        ```
    """
    return network.build(locals())


NASNetMobile = variant(_nasnet, _network("Mobile", 224, 32, 44, 4, False), "nasnet_mobile")
NASNetLarge = variant(_nasnet, _network("Large", 331, 96, 168, 6, True), "nasnet_large")
