"""Products with a large matrix on the CPU, through cornu's own kernels."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.engines.cpu import build, matmul
from cornu.engines.quantized_matrix import QuantizedMatrix
from cornu.engines.torch import _compat
from cornu.engines.torch.modes import tracing

_PRODUCT = struct.Struct("7P8q")
_PLAIN = (torch.Tensor, torch.nn.Parameter, _compat.FakeTensor)
Parts = Sequence[Tensor | None]  # the codes, scale, zero, groups and bias


def _library() -> Any:
    return build.library("openmp.cc", "-fopenmp")


def _multiply(x: Tensor, parts: Parts, numbers: Sequence[int], backward: bool) -> Tensor:
    """Multiply float32 by the matrix, or going `backward`, by its transpose."""
    y = _result_like(x, parts, numbers, backward)
    tensors = [t if t is None else t.contiguous() for t in (x, *parts, y)]
    addresses = [0 if t is None else t.data_ptr() for t in tensors]
    described = _PRODUCT.pack(*addresses, x.shape[0], *numbers, backward)
    if y.numel() and not _library().product(described, torch.get_num_threads()):
        raise MemoryError
    return y


def _result_like(x: Tensor, parts: Parts, numbers: Sequence[int], backward: bool) -> Tensor:
    return x.new_empty(x.shape[0], numbers[0 if numbers[3] != backward else 1])


# `custom_op` would add Python to each call that takes longer than a small product.
torch.library.define(
    "cornu::matmul", "(Tensor x, Tensor?[] parts, int[] numbers, bool backward) -> Tensor"
)
torch.library.impl("cornu::matmul", "cpu", _multiply)
torch.library.register_fake("cornu::matmul", _result_like)


class _Product(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, numbers: Any, backward: bool, *parts: Tensor) -> Tensor:
        context.save_for_backward(*parts)
        context.numbers, context.is_backward = numbers, backward
        return _product(x.detach(), parts, numbers, backward)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        parts = context.saved_tensors
        found = _product(grad, parts, context.numbers, not context.is_backward)
        return found, None, None, *[None] * len(parts)


def _product(x: Tensor, parts: Parts, numbers: Sequence[int], backward: bool = False) -> Tensor:
    if x.requires_grad and torch.is_grad_enabled():
        return _Product.apply(x, numbers, backward, *parts)
    return (torch.ops.cornu.matmul if tracing() else _multiply)(x, parts, numbers, backward)


def _run(x: Tensor, matrix: QuantizedMatrix, bias: Tensor | None) -> Any:
    # Exported files and torch's own transforms must hold only torch's ops.
    if torch.compiler.is_dynamo_compiling() or torch.compiler.is_exporting() or local.exporting:
        return NotImplemented
    if _compat.is_transforming() or x.dtype is torch.float64:
        return NotImplemented
    parts, learns = [matrix.codes, matrix.scale, matrix.zero, matrix.groups, bias], False
    for t in (x, *parts):
        if t is not None:
            if type(t) not in _PLAIN or not t.is_cpu:
                return NotImplemented
            learns |= t is not x and t.requires_grad
    if learns and torch.is_grad_enabled():
        return NotImplemented
    if (numbers := matmul.describe(local.engine, x, matrix)) is None or _library() is None:
        return NotImplemented
    if x.dtype is torch.float32:
        return _product(x, parts, numbers)
    return _product(x.float(), parts, numbers).to(x.dtype)


def quantized_matmul(x: Tensor, *matrix: Any) -> Any:
    """Compute the composite of this name, or give `NotImplemented`."""
    return _run(x, QuantizedMatrix(*matrix), None)


def matvec(x: Tensor, matrix: Tensor, transposed: bool, bias: Tensor | None) -> Any:
    """Compute the composite of this name, or give `NotImplemented`."""
    if x.requires_grad and torch.is_grad_enabled():
        return NotImplemented
    return _run(x, QuantizedMatrix(matrix, matrix.shape, transposed), bias)
