"""torch's fused kernels, which override composites with and without gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from cornu.engines.base import Axes
from cornu.engines.torch import windows
from cornu.engines.torch.lstm import lstm
from cornu.engines.torch.modes import tracing
from cornu.engines.torch.recurrent import has_kernel, run_layer
from cornu.engines.torch.shortcuts import UNSIGNED
from cornu.state import local
from cornu.types import Tensor

_NO_LABEL = -(2**62)  # torch would pass over the label -100 in silence
# Without these instructions, torch multiplies bytes in a plain loop.
_HAS_VNNI = torch.cpu._is_vnni_supported()


def _linear(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return torch.matmul(x, kernel)
    if x.ndim == 2:
        return torch.addmm(bias, x, kernel)
    return torch.addmm(bias, x.flatten(0, -2), kernel).view(*x.shape[:-1], kernel.shape[1])


def _integer_linear(x: Tensor, codes: Tensor) -> Tensor:
    is_plain = x.is_cpu and type(codes) in (torch.Tensor, torch.nn.Parameter) and not tracing()
    if not (is_plain and _HAS_VNNI) or x.requires_grad or local.gradient_depth:
        return NotImplemented
    return torch._int_mm(x.to(torch.int8), codes).to(x.dtype)


def _gelu(x: Tensor, approximate: bool) -> Tensor:
    return functional.gelu(x, approximate="tanh" if approximate else "none")


def _sparse_crossentropy(labels: Tensor, logits: Tensor) -> Tensor:
    if labels.ndim != 1:
        rows = logits.reshape(-1, logits.shape[-1])
        return _sparse_crossentropy(labels.reshape(-1), rows).view(labels.shape)
    return functional.cross_entropy(logits, labels.long(), reduction="none", ignore_index=_NO_LABEL)


def _layer_norm(x: Tensor, axes: Axes, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
    sizes = x.shape[axes[0] :]
    if len(axes) != len(sizes) or any(p is not None and p.shape != sizes for p in (gamma, beta)):
        return NotImplemented
    return torch.layer_norm(x, sizes, gamma, beta, epsilon)


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    if local.gradient_depth > 1:  # the kernel has no second derivative
        return NotImplemented
    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    return functional.scaled_dot_product_attention(q, k, v, mask, scale=scale).transpose(1, 2)


def _gru(
    x: Tensor, h: Tensor, kernel: Tensor, recurrent: Tensor, bias: Tensor, *options: Any
) -> Any:
    mask, noise, reset_after, *activations = options
    is_plain = reset_after and all(option is None for option in (mask, noise, *activations))
    if not is_plain or tracing() or local.gradient_depth > 1 or not has_kernel(x):
        return NotImplemented

    def reordered(weight: Tensor) -> Tensor:  # torch has the reset gate first
        keep, reset, candidate = weight.chunk(3)
        return torch.cat([reset, keep, candidate])

    weights = list(map(reordered, (kernel.t(), recurrent.t(), *(() if bias is None else bias))))
    outputs, h = run_layer(torch.gru, x, h[None].contiguous(), weights)
    return outputs, h[0]


def _ctc(labels: Tensor, logits: Tensor, sizes: Tensor, lengths: Tensor, blank: int) -> Tensor:
    if tracing() or local.gradient_depth > 1:
        return NotImplemented
    pair, logs = (lengths.long(), sizes.long()), torch.log_softmax(logits, 2)
    return functional.ctc_loss(logs.transpose(0, 1), labels.long(), *pair, blank, "none", True)


def _overwrite(x: Tensor, starts: Any, updates: Tensor) -> Tensor:
    if any(torch.is_tensor(start) for start in starts):
        return NotImplemented
    result = x.clone()
    result[tuple(slice(i, i + n) for i, n in zip(starts, updates.shape, strict=True))] = updates
    return result


def _sample(x: Tensor, sizes: Axes, method: str, antialias: bool) -> Tensor:
    if method != "bilinear" and not (method == "bicubic" and antialias):
        return NotImplemented
    planes = x.permute(0, 3, 1, 2)
    return functional.interpolate(planes, sizes, mode=method, antialias=antialias).permute(
        0, 2, 3, 1
    )


def _signed(fn: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *rest: fn(x, *rest) if x.dtype not in UNSIGNED else NotImplemented


FUSED: dict[str, Callable[..., Any]] = {
    "attention": _attention,
    "conv_bias": windows.conv,
    "ctc": _ctc,
    "diagonal": lambda x, *where: torch.diagonal(x, *where) if x.ndim > 1 else NotImplemented,
    "elu": functional.elu,
    "gelu": _gelu,
    "hard_sigmoid": functional.hardsigmoid,
    "hard_tanh": functional.hardtanh,
    "integer_linear": _integer_linear,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "log_softmax": torch.log_softmax,
    "gru": _gru,
    "lstm": lstm,
    "overwrite": _overwrite,
    "relu": _signed(torch.relu),
    "relu6": lambda x: functional.relu6(x) if x.is_floating_point() else NotImplemented,
    "resample": _sample,
    "silu": functional.silu,
    "softmax": torch.softmax,
    "sparse_crossentropy": _sparse_crossentropy,
    "spread": windows.spread,
}
