"""Operators on quantised tensors."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.common.types import Tensor
from cornu.importing import windows
from cornu.importing.indexing import sliced
from cornu.importing.onnx_rules.nn import conv
from cornu.importing.rules import Namespace
from cornu.importing.values import cast
from cornu.ops.sizes import along

rule = Namespace("onnx")


def _spread(numbers: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Lay scales or zero points out for `x`: one for all, by position on an axis, or by block."""
    if block_size:
        return sliced(ops.repeat(numbers, block_size, axis), axis, None, ops.shape(x)[axis])
    if tuple(numbers.shape) in ((), (1,)):
        return ops.reshape(numbers, ())
    return along(numbers, axis % len(x.shape), len(x.shape))


def _centred(codes: Tensor, zero: Any) -> Tensor:
    return ops.cast(codes, "int32") - (0 if zero is None else ops.cast(zero, "int32"))


def _rounded(y: Tensor, zero: Tensor) -> Tensor:
    return ops.saturate_cast(ops.round(y) + ops.cast(zero, ops.dtype(y)), ops.dtype(zero))


@rule("QuantizeLinear")
def _quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Any = None,
    precision: Any = None,
) -> Tensor:
    zero = (
        ops.zeros((), output_dtype or "uint8")
        if zero is None
        else _spread(zero, x, axis, block_size)
    )
    pair = (
        cast(t, precision or ops.dtype(scale)) for t in (x, _spread(scale, x, axis, block_size))
    )
    return _rounded(ops.cast(ops.divide(*pair), "float32"), zero)


@rule("DequantizeLinear")
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Any = None,
) -> Tensor:
    centred = _centred(x, None if zero is None else _spread(zero, x, axis, block_size))
    y = ops.cast(centred, "float32") * _spread(scale, x, axis, block_size)
    return cast(y, output_dtype or ops.dtype(scale))


def _by_row(numbers: Any) -> Any:
    return numbers[:, None] if numbers is not None and len(numbers.shape) == 1 else numbers


@rule("MatMulInteger")
def _matmul(a: Tensor, b: Tensor, a_zero: Tensor = None, b_zero: Tensor = None) -> Tensor:
    return ops.matmul(_centred(a, _by_row(a_zero)), _centred(b, b_zero))


@rule("ConvInteger")
def _conv(
    x: Tensor, kernel: Tensor, zero: Tensor = None, kernel_zero: Tensor = None, **options: Any
) -> Tensor:
    """Engines convolve only floats. Each half of a code's bits keeps their sums exact."""
    codes = _centred(kernel, None if kernel_zero is None else _spread(kernel_zero, kernel, 0, 0))
    x = ops.cast(_centred(x, zero), "float32")
    high, low = (
        ops.cast(ops.round(conv(x, ops.cast(part, "float32"), **options)), "int32")
        for part in (codes // 16, codes % 16)
    )
    return high * 16 + low


@rule("QLinearMatMul")
def _quantized_matmul(*inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    factor = ops.cast(_by_row(a_scale) * b_scale / _by_row(scale), "float32")
    return _rounded(ops.cast(_matmul(a, b, a_zero, b_zero), "float32") * factor, _by_row(zero))


@rule("QLinearConv")
def _quantized_conv(*inputs: Tensor, **options: Any) -> Tensor:
    x, x_scale, x_zero, kernel, kernel_scale, kernel_zero, scale, zero, *bias = inputs
    y = _conv(x, kernel, x_zero, kernel_zero, **options)
    y = y + windows.per_channel(bias[0], y) if bias else y
    return _rounded(
        ops.cast(y, "float32") * windows.per_channel(x_scale * kernel_scale / scale, y), zero
    )
