"""torch's kernels for composites, which serve calls with and without gradients."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.nn import functional

from cornu.common.registry import KernelTable
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.engines.base import Axes
from cornu.engines.masked_rnn import masked_gru
from cornu.engines.torch import _compat, batch_norm, convolution, onednn
from cornu.engines.torch.attention import attention
from cornu.engines.torch.crossentropy import crossentropy_in_chunks, has_no_gradient
from cornu.engines.torch.inference_kernels import UNSIGNED, is_float
from cornu.engines.torch.lstm import has_lstm_kernel, lstm
from cornu.engines.torch.modes import tracing
from cornu.engines.torch.rnn import has_kernel, run_layer

_NO_LABEL = -(2**62)  # torch would pass over the label -100 in silence

KERNELS = KernelTable()
KERNELS.add("batch_norm_inference", batch_norm.inference, when=batch_norm.has_kernel)
KERNELS.add("batch_norm_training", batch_norm.training, when=batch_norm.has_kernel)
KERNELS.add("conv_bias", convolution.conv)
KERNELS.add("crossentropy_in_chunks", crossentropy_in_chunks, when=has_no_gradient)
KERNELS.add("diagonal", torch.diagonal, when=lambda x, *where: x.ndim > 1)
KERNELS.add("elu", functional.elu)
KERNELS.add("hard_sigmoid", functional.hardsigmoid)
KERNELS.add("hard_tanh", functional.hardtanh)
KERNELS.add("log_softmax", torch.log_softmax)
KERNELS.add("lstm", lstm, when=has_lstm_kernel)
KERNELS.add("relu", torch.relu, when=lambda x: x.dtype not in UNSIGNED)
KERNELS.add("relu6", functional.relu6, when=is_float)
KERNELS.add("silu", functional.silu)
KERNELS.add("softmax", torch.softmax)
KERNELS.add("split_last", lambda x, widths: list(x.split(widths, -1)))
KERNELS.add("conv_transpose_valid", convolution.conv_transpose_valid)


def _is_first_order(*args: Any) -> bool:
    """Hold unless a second derivative is wanted, which fused kernels do not have."""
    return local.gradient_depth < 2


KERNELS.add("attention", attention, when=_is_first_order)


@KERNELS.register("write_positions")
def _write_positions(table: Tensor, x: Tensor, at: Tensor) -> Tensor:
    new = x.transpose(1, 2)
    places = at.long()[:, None, :, None].expand(new.shape)
    is_spare = not (tracing() or torch.is_grad_enabled())
    return (table.scatter_ if is_spare else table.scatter)(2, places, new)


@KERNELS.register("linear")
def _linear(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    if x.ndim == 2:
        return onednn.linear(x, kernel, bias)
    rows = x.flatten(0, -2) if x.ndim > 1 else x[None]
    return onednn.linear(rows, kernel, bias).view(*x.shape[:-1], kernel.shape[1])


def _can_multiply_bytes(x: Tensor, codes: Tensor) -> bool:
    is_plain = x.is_cpu and type(codes) in (torch.Tensor, torch.nn.Parameter) and not tracing()
    return is_plain and not (x.requires_grad or local.gradient_depth)


def _integer_linear(x: Tensor, codes: Tensor) -> Tensor:
    return _compat.int8_matmul(x.to(torch.int8), codes).to(x.dtype)


if _compat.has_vnni():  # without these instructions, torch multiplies bytes in a plain loop
    KERNELS.add("integer_linear", _integer_linear, when=_can_multiply_bytes)


@KERNELS.register("gelu")
def _gelu(x: Tensor, approximate: bool) -> Tensor:
    return functional.gelu(x, approximate="tanh" if approximate else "none")


@KERNELS.register("sparse_crossentropy")
def _sparse_crossentropy(labels: Tensor, logits: Tensor) -> Tensor:
    if labels.ndim != 1:
        rows = logits.reshape(-1, logits.shape[-1])
        return _sparse_crossentropy(labels.reshape(-1), rows).view(labels.shape)
    return functional.cross_entropy(logits, labels.long(), reduction="none", ignore_index=_NO_LABEL)


def _spans_last_axes(x: Tensor, axes: Axes, gamma: Tensor, beta: Tensor, epsilon: float) -> bool:
    sizes = x.shape[axes[0] :]
    return len(axes) == len(sizes) and all(p is None or p.shape == sizes for p in (gamma, beta))


@KERNELS.register("layer_norm", when=_spans_last_axes)
def _layer_norm(x: Tensor, axes: Axes, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
    return torch.layer_norm(x, x.shape[axes[0] :], gamma, beta, epsilon)


def _is_plain_gru(x: Tensor, *args: Any) -> bool:
    noise, reset_after, *activations = args[5:]
    is_plain = reset_after and all(option is None for option in (noise, *activations))
    return is_plain and not tracing() and _is_first_order() and has_kernel(x)


@KERNELS.register("gru", when=_is_plain_gru)
def _gru(x: Tensor, h: Tensor, kernel: Tensor, recurrent: Tensor, bias: Tensor, *rest: Any) -> Any:
    if rest[0] is not None:
        return masked_gru(_gru, x, h, kernel, recurrent, bias, *rest)

    def reordered(weight: Tensor) -> Tensor:  # torch has the reset gate first
        update, reset, candidate = weight.chunk(3)
        return torch.cat([reset, update, candidate])

    weights = list(map(reordered, (kernel.t(), recurrent.t(), *(() if bias is None else bias))))
    outputs, h = run_layer(torch.gru, x, h[None].contiguous(), weights)
    return outputs, h[0]


@KERNELS.register("ctc", when=lambda *args: not tracing() and _is_first_order())
def _ctc(labels: Tensor, logits: Tensor, sizes: Tensor, lengths: Tensor, blank: int) -> Tensor:
    pair, logs = (lengths.long(), sizes.long()), torch.log_softmax(logits, 2)
    return functional.ctc_loss(logs.transpose(0, 1), labels.long(), *pair, blank, "none", True)


@KERNELS.register("overwrite_slice")
def _overwrite_slice(x: Tensor, starts: Any, updates: Tensor, copies: bool = False) -> Any:
    known, moving = [], []
    for axis, (start, size, bound) in enumerate(zip(starts, updates.shape, x.shape, strict=True)):
        if isinstance(start, torch.Tensor):
            if _compat.functorch_level():
                return NotImplemented
            if tracing() or not start.is_cpu:
                moving.append((axis, start + torch.arange(size, device=x.device)))
                continue
            start = int(start)
        if not (type(size) is type(bound) is int and size == bound):
            known.append((axis, start, size))
    if len(moving) > 1:
        return NotImplemented
    block = result = x.clone() if copies else x
    for where in known:
        block = block.narrow(*where)
    if moving:
        block.index_copy_(*moving[0], updates)
    else:
        block.copy_(updates)
    return result


KERNELS.add("dynamic_update_slice", functools.partial(_overwrite_slice, copies=True))


def _interpolates_alike(x: Tensor, sizes: Axes, method: str, antialias: bool) -> bool:
    return method == "bilinear" or (method == "bicubic" and antialias)


@KERNELS.register("resample", when=_interpolates_alike)
def _resample(x: Tensor, sizes: Axes, method: str, antialias: bool) -> Tensor:
    resized = functional.interpolate(x.permute(0, 3, 1, 2), sizes, mode=method, antialias=antialias)
    return resized.permute(0, 2, 3, 1)
