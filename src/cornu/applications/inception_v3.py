"""Inception V3: convolutions of several sizes side by side."""

from __future__ import annotations

from cornu.applications.assembly import Network, application
from cornu.applications.blocks import joined
from cornu.applications.branches import STEM, branch, mixed
from cornu.applications.imagenet_utils import decode_predictions, preparation
from cornu.common.types import Config, Tensor

__all__ = ["InceptionV3", "decode_predictions", "preprocess_input"]

preprocess_input = preparation("tf")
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


def _body(x: Tensor, asked: Config) -> Tensor:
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
        x = joined(parts, f"mixed{9 + at}")
    return x


_NETWORK = Network("InceptionV3", _body, size=299, least=75, names_pools=False)
InceptionV3 = application(_NETWORK, "inception_v3", "Szegedy et al. (2015)")
