"""torch's overrides for `ops.kernels`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from cornu.engines.base import Axes
from cornu.engines.torch import windows
from cornu.engines.torch.lstm import lstm
from cornu.state import local
from cornu.types import Tensor

_NO_LABEL = -(2**62)  # torch would pass over the label -100 in silence


def _linear(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return torch.matmul(x, kernel)
    if x.ndim == 2:
        return torch.addmm(bias, x, kernel)
    return torch.addmm(bias, x.flatten(0, -2), kernel).view(*x.shape[:-1], kernel.shape[1])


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


FUSED: dict[str, Callable[..., Any]] = {
    "attention": _attention,
    "conv_bias": windows.conv,
    "gelu": _gelu,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "log_softmax": torch.log_softmax,
    "lstm": lstm,
    "relu": torch.relu,
    "softmax": torch.softmax,
    "sparse_crossentropy": _sparse_crossentropy,
}
