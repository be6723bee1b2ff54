"""Tells whether torch is tracing."""

from __future__ import annotations

import torch

_FAKE = torch._C._TorchDispatchModeKey.FAKE


def tracing() -> bool:
    """Tell whether tensors are fake: under `make_fx`, Dynamo or shape inference."""
    return torch.compiler.is_dynamo_compiling() or torch._C._get_dispatch_mode(_FAKE) is not None
