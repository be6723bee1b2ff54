"""torch's own functions as kernels, for calls that need no gradient.

Their gradients at kinks and extremes are not always those that the composites give on every engine.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from cornu.common.registry import KernelTable
from cornu.common.types import Tensor
from cornu.engines.torch.integer_matmul import can_multiply
from cornu.engines.torch.modes import tracing

UNSIGNED = frozenset({torch.bool, torch.uint16, torch.uint32, torch.uint64})  # few kernels exist


def _is_inference(*args: Any) -> bool:
    if args[0].dtype in UNSIGNED or not args[0].numel():
        return False
    if torch.is_grad_enabled():
        for x in args:
            if getattr(x, "requires_grad", False):
                return False
    return True


def is_float(x: Tensor, *rest: Any) -> bool:
    """Tell whether the first argument of a composite holds floats."""
    return bool(x.is_floating_point())


KERNELS = KernelTable(when=_is_inference)


def _can_rank(x: Tensor, k: int, is_stable: bool) -> bool:
    return not is_stable or (not tracing() and k < x.shape[-1])


@KERNELS.register("top_k_indices", when=_can_rank)
def _top_k_indices(x: Tensor, k: int, is_stable: bool) -> Any:
    if not is_stable:
        return torch.topk(x, k).indices.int()
    values, best = torch.topk(x, k + 1)  # the order of equal values is left to chance
    return best[..., :k].int() if (values[..., :-1] > values[..., 1:]).all() else NotImplemented


@KERNELS.register("nansum", when=lambda x, axis, _: is_float(x) and x.ndim and axis not in ((), []))
def _nansum(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return torch.nansum(x, tuple(range(x.ndim)) if axis is None else axis, keepdim=keepdims)


@KERNELS.register("clip")
def _clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    if low.ndim == high.ndim == 0 and low.is_cpu and not tracing():
        with contextlib.suppress(RuntimeError):  # under `vmap` they are no numbers
            return torch.clamp(x, low.item(), high.item())  # which is faster than with tensors
    return torch.clamp(x, low, high)


def _median(lower: Callable[[Tensor], Tensor], x: Tensor, axis: None, keepdims: bool) -> Tensor:
    return lower(x) / 2 - lower(-x) / 2  # torch gives the lower of two middle values


def _reduces_all(x: Tensor, axis: Any, keepdims: bool = False) -> bool:
    return axis is None and not keepdims


@KERNELS.register("cdist", when=is_float)
def _cdist(x: Tensor, y: Tensor) -> Tensor:
    return torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist")


@KERNELS.register("isin")
def _isin(x: Tensor, candidates: Tensor, assume_unique: bool, invert: bool) -> Tensor:
    return torch.isin(x, candidates, assume_unique=assume_unique, invert=invert)


@KERNELS.register("bincount_1d", when=lambda ids, count: not tracing())
def _bincount_1d(ids: Tensor, count: int) -> Tensor:
    return torch.bincount(ids, minlength=count).int()


_SAME = (
    "angle celu copysign exp2 fmax fmin fmod gcd hypot isfinite isneginf isposinf log10 log2 "
    "logaddexp logaddexp2 nextafter selu signbit sinc threshold trunc"
)
for _name in _SAME.split():
    KERNELS.add(_name, getattr(torch, _name))
KERNELS.add("bitwise_invert", torch.bitwise_not)
KERNELS.add("conj", torch.conj_physical)
KERNELS.add("count_nonzero", lambda x, axis: torch.count_nonzero(x).int(), _reduces_all)
KERNELS.add("divide_no_nan", lambda a, b: torch.where(b == 0, 0, torch.div(a, b)))
KERNELS.add("dot", torch.dot, lambda a, b: a.ndim == b.ndim == 1 and can_multiply(a))
KERNELS.add("fold", functional.fold, lambda x, *rest: is_float(x) and x.ndim >= 3)
KERNELS.add("hard_shrink", functional.hardshrink)
KERNELS.add("hard_silu", functional.hardswish)
KERNELS.add("inverse", torch.linalg.inv)
KERNELS.add("leaky_relu", functional.leaky_relu)
KERNELS.add("log_sigmoid", functional.logsigmoid)
KERNELS.add("median", functools.partial(_median, torch.median), _reduces_all)
KERNELS.add("nan_to_num", torch.nan_to_num, is_float)
KERNELS.add("nanmedian", functools.partial(_median, torch.nanmedian), _reduces_all)
if torch.__version__ >= "2.13":  # older ones multiply by the power, which alone may overflow
    KERNELS.add("scalbn", torch.ldexp)
KERNELS.add("soft_shrink", functional.softshrink)
KERNELS.add("softplus", lambda x: functional.softplus(x, threshold=40))
KERNELS.add("sort_last", lambda x: torch.sort(x).values)
KERNELS.add("tril", torch.tril, lambda x, k: x.ndim >= 2)
KERNELS.add("triu", torch.triu, lambda x, k: x.ndim >= 2)
KERNELS.add("unfold", functional.unfold, lambda x, *rest: is_float(x) and x.ndim >= 4)
KERNELS.add("vdot", lambda a, b: torch.vdot(a.reshape(-1), b.reshape(-1)), can_multiply)
KERNELS.add("vector_norm", torch.linalg.vector_norm, lambda x, order, axes, keepdims: axes)
