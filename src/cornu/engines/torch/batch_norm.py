"""torch's fused batch normalisation, which keeps only its input for the backward pass."""

from __future__ import annotations

from typing import Any

import torch

from cornu.common.types import Tensor
from cornu.engines.torch import _compat


def has_kernel(x: Tensor, axis: int, gamma: Any, beta: Any, epsilon: float, *given: Tensor) -> bool:
    """Tell whether the functions below can take these arguments of their composites."""
    is_same = all(w is None or w.dtype is _wide(x) for w in (gamma, beta, *given))
    is_plain = x.ndim > 1 and x.numel() > 0 and epsilon > 0 and not _compat.functorch_level()
    return bool(is_same and is_plain and not any(w.requires_grad for w in given))


def _wide(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _normalize(x: Tensor, axis: int, gamma: Any, beta: Any, epsilon: float, *given: Tensor) -> Any:
    # Its weight tells the kernel in which dtype to keep the statistics.
    gamma = x.new_ones(x.shape[axis], dtype=_wide(x)) if gamma is None else gamma
    y, *statistics = torch.native_batch_norm(
        x.movedim(axis, 1), gamma, beta, *(given or (None, None)), not given, 0.0, epsilon
    )
    return y.movedim(1, axis), *statistics


def training(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the composite `batch_norm_training`."""
    y, mean, inverse_stddev = _normalize(*args)
    return y, mean.detach(), (inverse_stddev.detach() ** -2 - args[4]).clamp_min(0)


def inference(*args: Any) -> Tensor:
    """Compute the composite `batch_norm_inference`."""
    # The backward pass reads the statistics, which may have been updated in place by then.
    kept = [w.clone() for w in args[5:]] if torch.is_grad_enabled() else args[5:]
    return _normalize(*args[:5], *kept)[0]
