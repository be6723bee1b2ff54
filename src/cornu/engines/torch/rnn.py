"""What torch's fused LSTM and GRU ask of their arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from cornu.common.types import Tensor


def has_kernel(x: Tensor) -> bool:
    """Tell whether the fused kernels suit this input: in half precision, only a GPU's do."""
    return bool(x.element_size() >= 4 or x.is_cuda)


def run_layer(kernel: Callable[..., Any], x: Tensor, state: Any, weights: Sequence[Tensor]) -> Any:
    """Run one layer over `(batch, steps, features)`, with two matrices and perhaps two biases."""
    weights = _packed(weights) if x.is_cuda else [w.contiguous() for w in weights]
    return kernel(x, state, weights, len(weights) > 2, 1, 0.0, torch.is_grad_enabled(), False, True)


def _packed(weights: Sequence[Tensor]) -> list[Tensor]:
    """cuDNN reads one buffer that ends in the biases. Given less, torch copies and warns."""
    if len(weights) == 2:
        weights = [*weights, *[weights[0].new_zeros(len(weights[0]))] * 2]
    parts = torch.cat([w.reshape(-1) for w in weights]).split([w.numel() for w in weights])
    return [part.view(w.shape) for part, w in zip(parts, weights, strict=True)]
