"""Calls the kernels of `engines/cpu` on torch's tensors and threads."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import torch

from cornu.common.registry import KernelTable
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.engines.cpu import build, operands
from cornu.engines.cpu.operands import Numbers
from cornu.engines.quantized_matrix import QuantizedMatrix
from cornu.engines.torch import _compat
from cornu.engines.torch.modes import tracing

KERNELS = KernelTable()
_STRUCTS = {"product": struct.Struct("7P8q"), "attention": struct.Struct("5P6qf0q")}
_PLAIN = (torch.Tensor, torch.nn.Parameter, _compat.FakeTensor)
Parts = Sequence[Tensor | None]  # a matrix's codes, scale, zero and groups, and the bias


def _library() -> Any:
    return build.library("openmp.cc", "-fopenmp")


def _are_plain(tensors: Parts) -> bool:
    """Tell whether the kernels may read these. Exports and torch's transforms need its own ops."""
    if torch.compiler.is_dynamo_compiling() or _compat.is_transforming():
        return False
    for t in tensors:
        if t is not None and not (type(t) in _PLAIN and t.is_cpu):
            return False
    return not (local.exporting or torch.compiler.is_exporting())


def _learns(tensors: Parts) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def _run(name: str, tensors: Parts, y: Tensor, *numbers: float) -> Tensor:
    held = [t if t is None else t.contiguous() for t in tensors]
    addresses = [0 if t is None else t.data_ptr() for t in held]
    described = _STRUCTS[name].pack(*addresses, y.data_ptr(), *numbers)
    if y.numel() and not getattr(_library(), name)(described, torch.get_num_threads()):
        raise MemoryError
    return y


def _register(name: str, schema: str, kernel: Any, shapes: Any) -> Any:
    """Make an op for traces. `custom_op` would add more time than a small product takes."""
    if not hasattr(torch.ops.cornu, name):  # else this module is being reloaded
        torch.library.define(f"cornu::{name}", f"({schema}) -> Tensor")
        torch.library.impl(f"cornu::{name}", "cpu", kernel)
        torch.library.register_fake(f"cornu::{name}", shapes)
    return getattr(torch.ops.cornu, name).default


def _empty_product(x: Tensor, parts: Parts, numbers: Numbers, backward: bool) -> Tensor:
    return x.new_empty(x.shape[0], numbers[0 if numbers[3] != backward else 1])


def _multiply(x: Tensor, parts: Parts, numbers: Numbers, backward: bool) -> Tensor:
    """Multiply float32 by the matrix, or going `backward`, by its transpose."""
    y = _empty_product(x, parts, numbers, backward)
    return _run("product", (x, *parts), y, x.shape[0], *numbers, backward)


_multiply_op = _register(
    "matmul", "Tensor x, Tensor?[] parts, int[] numbers, bool backward", _multiply, _empty_product
)


class _Product(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, numbers: Numbers, backward: bool, *parts: Tensor) -> Any:
        context.save_for_backward(*parts[:-1])
        context.numbers, context.is_backward = numbers, backward
        return _product(x, parts, numbers, backward)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        parts = (*context.saved_tensors, None)
        found = _product(grad, parts, context.numbers, not context.is_backward)
        return found, None, None, *[None] * len(parts)


def _product(x: Tensor, parts: Parts, numbers: Numbers, backward: bool = False) -> Tensor:
    if x.requires_grad and torch.is_grad_enabled():
        return _Product.apply(x, numbers, backward, *parts)
    return (_multiply_op if tracing() else _multiply)(x, parts, numbers, backward)


def _linear(x: Tensor, matrix: QuantizedMatrix, bias: Tensor | None) -> Any:
    parts = matrix.codes, matrix.scale, matrix.zero, matrix.groups, bias
    if not _are_plain((x, *parts)) or _learns(parts) or x.dtype is torch.float64:
        return NotImplemented
    if (numbers := operands.of_product(x, matrix, bias)) is None or _library() is None:
        return NotImplemented
    if x.dtype is torch.float32:
        return _product(x, parts, numbers)
    return _product(x.float(), parts, numbers).to(x.dtype)


@KERNELS.register("quantized_matmul")
def _quantized_matmul(x: Tensor, *matrix: Any) -> Any:
    return _linear(x, QuantizedMatrix(*matrix), None)


@KERNELS.register("matvec")
def _matvec(x: Tensor, matrix: Tensor, transposed: bool, bias: Tensor | None) -> Any:
    return _linear(x, QuantizedMatrix(matrix, matrix.shape, transposed), bias)


def _attend(tensors: list[Tensor], numbers: Numbers, scale: float) -> Tensor:
    return _run("attention", tensors, tensors[0].new_empty(tensors[0].shape), *numbers, scale)


_attend_op = _register(
    "attend",
    "Tensor[] tensors, int[] numbers, float scale",
    _attend,
    lambda tensors, numbers, scale: tensors[0].new_empty(tensors[0].shape),
)


@KERNELS.register("decode_attention")
def _decode_attention(*args: Any) -> Any:
    *tensors, scale, heads_first = args
    if not _are_plain(tensors) or _learns(tensors):
        return NotImplemented
    if (numbers := operands.of_attention(tensors, heads_first)) is None or _library() is None:
        return NotImplemented
    return (_attend_op if tracing() else _attend)(tensors, numbers, scale)
