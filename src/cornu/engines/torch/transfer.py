"""Copies from the host to a GPU that do not wait for the GPU's work."""

from __future__ import annotations

import functools
from typing import Any

import torch

from cornu.common.types import Tensor
from cornu.engines.torch.modes import tracing

# Smaller tensors travel with the command itself. Pinned memory is kept, so larger ones go without.
_PINNED_BYTES = range(1 << 16, 1 << 29)


@functools.cache
def _upload_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)


def upload(x: Tensor, device: torch.device) -> Tensor:
    """Copy a batch to a device. Its caller may change `x` at once.

    The host runs ahead of the GPU, and the copy goes through pinned memory on a stream of its own.
    So a batch arrives while the step before it is being computed.
    """
    is_plain = type(x) is torch.Tensor and x.layout is torch.strided and not x.requires_grad
    if device.type != "cuda" or not is_plain or tracing():
        return x.to(device)
    if x.nbytes not in _PINNED_BYTES:
        return x.to(device, non_blocking=not x.is_pinned())  # CUDA stages other memory at once
    pinned = torch.empty_like(x, pin_memory=True).copy_(x)
    stream, computing = _upload_stream(device), torch.cuda.current_stream(device)
    with torch.cuda.stream(stream):
        y = pinned.to(device, non_blocking=True)
    computing.wait_stream(stream)
    y.record_stream(computing)
    return y
