"""torch's overrides for `ops.kernels`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from cornu.engines.torch import windows

FUSED: dict[str, Callable[..., Any]] = {
    "relu": torch.relu,
    "softmax": torch.softmax,
    "log_softmax": torch.log_softmax,
    "conv_bias": windows.conv,
}
