"""Inception's blocks beside shortcuts."""

from __future__ import annotations

from cornu.applications.assembly import Network, application
from cornu.applications.blocks import channels, relu
from cornu.applications.branches import STEM, STYLE, branch, mixed
from cornu.applications.imagenet_utils import decode_predictions, preparation
from cornu.applications.scales import CustomScaleLayer
from cornu.common.types import Config, Tensor

__all__ = ["InceptionResNetV2", "decode_predictions", "preprocess_input"]

preprocess_input = preparation("tf")
_ENTRIES = {
    "mixed_5b": "96 | 48 64:5 | 64 96:3 96:3 | avg 64",
    "mixed_6a": "384:3/2 | 256 256:3 384:3/2 | max",
    "mixed_7a": "256 384:3/2 | 256 288:3/2 | 256 288:3 320:3/2 | max",
}
_STAGES = [
    ("block35", 10, 0.17, "32 | 32 32:3 | 32 48:3 64:3"),
    ("block17", 20, 0.1, "192 | 128 160:1x7 192:7x1"),
    ("block8", 10, 0.2, "192 | 192 224:1x3 256:3x1"),
]


def _body(x: Tensor, asked: Config) -> Tensor:
    x = branch(x, STEM)
    for entry, (stage, count, scale, branches) in zip(_ENTRIES, _STAGES, strict=True):
        x = mixed(x, _ENTRIES[entry], entry)
        for name in (f"{stage}_{at + 1}" for at in range(count)):
            y = mixed(x, branches, f"{name}_mixed")
            y = STYLE.conv(y, channels(x), 1, 1, f"{name}_conv", use_bias=True)
            is_last = name == "block8_10"
            x = CustomScaleLayer(1.0 if is_last else scale)([x, y])
            x = x if is_last else relu(f"{name}_ac")(x)
    return STYLE.active(STYLE.conv(x, 1536, 1, 1, "conv_7b"), "conv_7b_bn", "conv_7b_ac")


_NETWORK = Network("InceptionResNetV2", _body, size=299, least=75, names_pools=False)
InceptionResNetV2 = application(_NETWORK, "inception_resnet_v2", "Szegedy et al. (2016)")
