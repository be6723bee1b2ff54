"""Tells whether torch is tracing."""

from __future__ import annotations

import torch

from cornu.engines.torch._compat import FAKE_MODE_KEY, get_dispatch_mode


def tracing() -> bool:
    """Tell whether tensors are fake: under `make_fx`, Dynamo or shape inference."""
    return torch.compiler.is_dynamo_compiling() or get_dispatch_mode(FAKE_MODE_KEY) is not None
