"""torch's own functions as overrides, for calls that need no gradient.

Their gradients at kinks and extremes are not always those that the composites give on every engine.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from cornu.engines.torch.modes import tracing
from cornu.types import Tensor

UNSIGNED = frozenset({torch.bool, torch.uint16, torch.uint32, torch.uint64})  # few kernels exist


def _forward(fn: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*args: Any) -> Any:
        if args[0].dtype in UNSIGNED or not args[0].numel():
            return NotImplemented
        if torch.is_grad_enabled():
            for x in args:
                if getattr(x, "requires_grad", False):
                    return NotImplemented
        return fn(*args)

    return apply


def _floats(fn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *rest: fn(x, *rest) if x.is_floating_point() else NotImplemented


def _of_rank(least: int, fn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *rest: fn(x, *rest) if x.ndim >= least else NotImplemented


def _largest(x: Tensor, k: int, is_stable: bool) -> Any:
    if not is_stable:
        return torch.topk(x, k).indices.int()
    if tracing() or k >= x.shape[-1]:
        return NotImplemented
    values, best = torch.topk(x, k + 1)  # the order of equal values is left to chance
    return best[..., :k].int() if (values[..., :-1] > values[..., 1:]).all() else NotImplemented


def _reduction(fn: Callable[..., Tensor], **options: Any) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
        if not x.is_floating_point() or not x.ndim or axis in ((), []):
            return NotImplemented
        return fn(x, tuple(range(x.ndim)) if axis is None else axis, keepdim=keepdims, **options)

    return reduce


def _clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    if (
        low.ndim == high.ndim == 0 and low.is_cpu and not tracing()
    ):  # the kernel for numbers is faster
        with contextlib.suppress(RuntimeError):  # under `vmap` they are no numbers
            return torch.clamp(x, low.item(), high.item())
    return torch.clamp(x, low, high)


def _middle(lower: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    """torch gives the lower of two middle values."""

    def median(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
        return lower(x) / 2 - lower(-x) / 2 if axis is None and not keepdims else NotImplemented

    return median


def _distances(x: Tensor, y: Tensor) -> Tensor:
    return torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist")


_OWN: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(torch, name)
        for name in (
            "copysign exp2 fmax fmin fmod gcd hypot isfinite isneginf isposinf log10 log2 "
            "logaddexp logaddexp2 nextafter signbit sinc trunc"
        ).split()
    },
    "bitwise_invert": torch.bitwise_not,
    "cdist": _floats(_distances),
    "celu": functional.celu,
    "angle": torch.angle,
    "clip": _clip,
    "count_nonzero": lambda x, axis: (
        torch.count_nonzero(x).int() if axis is None else NotImplemented
    ),
    "dot": lambda a, b: torch.dot(a, b) if a.ndim == b.ndim == 1 else NotImplemented,
    "median": _middle(torch.median),
    "nanmedian": _middle(torch.nanmedian),
    "scaled": torch.ldexp,
    "tally": lambda ids, count: (
        NotImplemented if tracing() else torch.bincount(ids, minlength=count).int()
    ),
    "vdot": lambda a, b: torch.vdot(a.reshape(-1), b.reshape(-1)),
    "vector_norm": lambda x, *rest: (
        torch.linalg.vector_norm(x, *rest) if rest[1] else NotImplemented
    ),
    "conj": torch.conj_physical,
    "divide_no_nan": lambda a, b: torch.div(a, b).masked_fill_(b == 0, 0),
    "fold": _floats(_of_rank(3, functional.fold)),
    "hard_shrink": functional.hardshrink,
    "hard_silu": functional.hardswish,
    "inverse": torch.linalg.inv,
    "isin": lambda x, among, unique, invert: torch.isin(
        x, among, assume_unique=unique, invert=invert
    ),
    "largest": _largest,
    "leaky_relu": functional.leaky_relu,
    "log_sigmoid": functional.logsigmoid,
    "nan_to_num": _floats(torch.nan_to_num),
    "nansum": _reduction(torch.nansum),
    "selu": functional.selu,
    "soft_shrink": functional.softshrink,
    "softplus": lambda x: functional.softplus(x, threshold=40),
    "sort_last": lambda x: torch.sort(x).values,
    "threshold": functional.threshold,
    "tril": _of_rank(2, torch.tril),
    "triu": _of_rank(2, torch.triu),
    "unfold": _floats(_of_rank(4, functional.unfold)),
}
FUSED = {name: _forward(fn) for name, fn in _OWN.items()}
