"""Inception V3: convolutions of several sizes side by side."""

from __future__ import annotations

from cornu.activations import ActivationLike
from cornu.applications.assembly import (
    Network,
    Weights,
)
from cornu.applications.blocks import concat_channels
from cornu.applications.branches import STEM, branch, mixed
from cornu.applications.imagenet_utils import decode_predictions, to_unit_range
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.models import Model

__all__ = ["InceptionV3", "decode_predictions", "preprocess_input"]

preprocess_input = to_unit_range
_BLOCKS = [
    *[f"64 | 48 64:5 | 64 96:3 96:3 | avg {n}" for n in (32, 64, 64)],
    "384:3/2 | 64 96:3 96:3/2 | max",
    *[
        f"192 | {n} {n}:1x7 192:7x1 | {n} {n}:7x1 {n}:1x7 {n}:7x1 192:1x7 | avg 192"
        for n in (128, 160, 160, 192)
    ],
    "192 320:3/2 | 192 192:1x7 192:7x1 192:3/2 | max",
]
_FORK = "384:1x3 | 384:3x1"


def _body(x: Tensor, arguments: Config) -> Tensor:
    x = branch(x, STEM)
    for at, branches in enumerate(_BLOCKS):
        x = mixed(x, branches, f"mixed{at}")
    for at in range(2):
        parts = [
            branch(x, "320"),
            mixed(branch(x, "384"), _FORK, f"mixed9_{at}"),
            mixed(branch(x, "448 384:3"), _FORK, None),
            branch(x, "avg 192"),
        ]
        x = concat_channels(parts, f"mixed{9 + at}")
    return x


_NETWORK = Network("InceptionV3", _body, size=299, min_size=75, names_pools=False)


def InceptionV3(  # noqa: N802
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    input_shape: Shape | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: ActivationLike = "softmax",
    name: str = "inception_v3",
) -> Model:
    """Build an Inception V3 image classifier or backbone.

    Inception V3 (Szegedy et al., 2015) runs convolutions of several kernel sizes in parallel, and
    concatenates their outputs. Pass RGB images from 0 to 255 through
    `inception_v3.preprocess_input` first, which scales them to the range -1 to 1. It has 23.9
    million parameters by default.

    Args:
        include_top: Whether to end in the classifier. Pass False to get a backbone that outputs a
            feature map, for fine-tuning or feature extraction.
        weights: "imagenet" for pretrained weights, which are downloaded once to `~/.keras/models`;
            the path of a weights file; or None for random weights.
        input_tensor: A symbolic tensor to build on in place of a new `Input`. The layers before it
            become part of the model and keep their weights.
        input_shape: The shape of one image, at least 75 x 75. The default is `(299, 299, 3)` with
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
        backbone = cornu.applications.InceptionV3(include_top=False, pooling="avg")
        images = np.zeros((1, 299, 299, 3))
        features = backbone.predict(cornu.applications.inception_v3.preprocess_input(images))
        ```
    """
    return _NETWORK.build(locals())
