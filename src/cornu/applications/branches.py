"""The notation for Inception's blocks.

A branch is its steps, with spaces between them, and `|` parts branches. A step is "max", "avg",
or a number of filters. That is followed by a kernel, as in ":3" or ":1x7", unless it is 1.
"v" at the end means no padding, and "/2" a stride as well.
"""

from __future__ import annotations

import re

from cornu import layers
from cornu.applications.blocks import ConvStyle, concat_channels
from cornu.common.types import Tensor

STYLE = ConvStyle({"scale": False})
STEM = "32:3/2 32:3v 64:3 max 80v 192:3v max"


def branch(x: Tensor, steps: str) -> Tensor:
    """Apply the steps of one branch."""
    for step in steps.split():
        if step == "max":
            x = layers.MaxPooling2D(3, 2)(x)
        elif step == "avg":
            x = layers.AveragePooling2D(3, 1, "same")(x)
        else:
            filters, *sides = map(int, re.findall(r"\d+", step.removesuffix("/2")))
            strides = 2 if step.endswith("/2") else 1
            padding = "valid" if step.endswith(("/2", "v")) else "same"
            kernel = (sides * 2)[:2] or 1
            x = STYLE.norm_act(STYLE.conv(x, filters, kernel, strides, None, padding=padding), None)
    return x


def mixed(x: Tensor, branches: str, name: str | None) -> Tensor:
    """Apply several branches, and join their channels."""
    return concat_channels([branch(x, steps) for steps in branches.split("|")], name)
