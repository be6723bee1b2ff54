"""Large float32 products through oneDNN, on the CPUs where torch's own are slow.

torch gives those to Intel's MKL, which leaves AVX-512 unused on AMD's processors.
"""

from __future__ import annotations

from typing import Any

import torch

from cornu.common.types import Tensor
from cornu.engines.torch import _compat
from cornu.engines.torch.modes import tracing

_IS_FASTER = _compat.mkl_lacks_avx512()
_FEWEST_PRODUCTS = 1 << 25  # a call has more overhead
_PLAIN = (torch.Tensor, torch.nn.Parameter, _compat.FakeTensor)


def suits(x: Tensor, matrix: Tensor) -> bool:
    """Tell whether `linear` is the faster way to multiply these two matrices."""
    if not _IS_FASTER or torch.compiler.is_compiling() or type(rows := x.shape[0]) is not int:
        return False
    # With few rows, rearranging the matrix for the kernel would take most of the time.
    if rows < 32 or rows * matrix.numel() < _FEWEST_PRODUCTS or not torch.backends.mkldnn.enabled:
        return False
    if _compat.functorch_level() or torch.is_autocast_enabled("cpu"):
        return False
    return all(type(t) in _PLAIN and t.is_cpu and t.dtype is torch.float32 for t in (x, matrix))


def linear(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `x @ matrix + bias` for two matrices, in whichever way is faster."""
    if not suits(x, matrix):
        return torch.mm(x, matrix) if bias is None else torch.addmm(bias, x, matrix)
    if torch.is_grad_enabled():
        return _Linear.apply(x, matrix, bias)
    return _multiply(x, matrix, bias)


def _multiply(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    return (_opaque if tracing() else _compat.onednn_linear)(x, matrix, bias)


# Inductor has a rule for oneDNN's op, but only for weights that it has packed itself.
@torch.library.custom_op("cornu::linear", mutates_args=())  # type: ignore[untyped-decorator]
def _opaque(x: torch.Tensor, matrix: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return _compat.onednn_linear(x, matrix, bias)


_opaque.register_fake(lambda x, matrix, bias: x.new_empty(x.shape[0], matrix.shape[1]))


class _Linear(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, matrix)
        context.save_for_forward(x, matrix)
        return _multiply(x, matrix, bias)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, matrix), wanted = context.saved_tensors, context.needs_input_grad
        grad = grad.contiguous()
        return (
            linear(grad, matrix.t()) if wanted[0] else None,
            transposed_product(x, grad) if wanted[1] else None,
            grad.sum(0) if wanted[2] else None,
        )

    @staticmethod
    def jvp(context: Any, dx: Tensor, dmatrix: Tensor, dbias: Tensor | None) -> Tensor:
        x, matrix = context.saved_tensors
        return linear(dx, matrix, dbias) + linear(x, dmatrix)


def transposed_product(a: Tensor, b: Tensor) -> Tensor:
    """Compute `a.T @ b`, in the way that has fewer values to transpose, which is slow."""
    (rows, m), n = a.shape, b.shape[1]
    return linear(a.t(), b) if rows * m <= (rows + m) * n else linear(b.t(), a).t()
