"""Lowers `quantized_matmul` so that the codes stay integers, in files and in OpenVINO."""

from __future__ import annotations

import dataclasses
from typing import Any

import ml_dtypes
import numpy as np

from cornu.engines.base import Array
from cornu.engines.quantized_matrix import QuantizedMatrix
from cornu.ir.tracer import Tracer
from cornu.onnx.builder import Builder, Value, element_type

# OpenVINO gives wrong results for groups of some other sizes, and for rows of int4 of some lengths.
_GROUP_SIZES, _WHOLE = (32, 64, 128, 256), 32


def _unpacked(matrix: QuantizedMatrix) -> Array:
    codes: Array = matrix.codes
    if (axis := matrix.packed_axis) is None:
        return codes
    halves = np.stack([codes << 4 >> 4, codes >> 4], axis + 1)
    whole = halves.reshape([2 * n if at == axis else n for at, n in enumerate(codes.shape)])
    return whole[: matrix.shape[0], : matrix.shape[1]]


def _as_floats(b: Builder, integers: Array, is_packed: bool) -> Value:
    """Make a constant, and a cast of it that is left to the runtime."""
    stored = b.constant(integers)
    if is_packed and b.has_int4 and not integers.shape[-1] % _WHOLE:
        kind = ml_dtypes.int4 if integers.dtype == np.int8 else ml_dtypes.uint4
        stored = b.fresh(stored.dtype, integers.shape, "codes")
        b.arrays[stored.name] = integers.astype(kind)
    return b.op("Cast", stored, dtype="float32", to=element_type("float32"))


def _int8_matmul(b: Builder, x: Value, codes: Array, factors: Array) -> Value:
    stored, scale = b.constant(codes, stem="codes"), b.constant(factors, "float32")
    if not b.quantizes_inputs:
        # Scaled afterwards, or onnxruntime joins it with the bias, and dequantises in each run.
        ones = b.constant(np.ones_like(factors), "float32")
        return b.MatMul(x, b.op("DequantizeLinear", stored, ones, dtype="float32", axis=1)) * scale
    # The inputs get 7 bits, since x86 without VNNI adds pairs of such products in 16 and saturates.
    # Unsigned codes, as in `integer_linear`, would forgo the fast kernels of the other CPUs.
    _, own, zero = b.node("DynamicQuantizeLinear", [x], ["uint8", "float32", "uint8"])
    own, zero = own * 2, b.op("BitShift", zero, b.constant(1, "uint8"), direction="RIGHT")
    rounded = b.op("QuantizeLinear", x, own, zero, dtype="uint8")
    product = b.op("MatMulInteger", rounded, stored, zero, dtype="int32")
    return b.cast(product, "float32") * (own * scale)


def integer_linear(b: Builder, y: Tracer, x: Value, codes: Value) -> Value | None:
    """Multiply bytes. They are made unsigned, since x86 without VNNI saturates on mixed signs."""
    if codes.array is None or not b.has_quantized_operators:
        return None
    zero = b.constant(128, "uint8")
    rounded = b.op("QuantizeLinear", b.cast(x, "float32"), 1, zero, dtype="uint8")
    stored = b.constant(codes.array.view("uint8") ^ 128, stem="codes")
    return b.op("MatMulInteger", rounded, stored, zero, zero, dtype="int32").sized(y.sizes)


def widened_codes(b: Builder, x: Value, dtype: str) -> Value:
    """Cast a constant of codes when the file runs, so that it stays small in the file."""
    if not b.has_quantized_operators:  # hides them from OpenVINO's kernels for compressed weights
        x = b.op("Cast", x, dtype="int32", to=element_type("int32"))
    return b.op("Cast", x, dtype=dtype, to=element_type(dtype))


def quantized_matmul(b: Builder, y: Tracer, x: Value, *fields: Any) -> Value | None:
    """Write what runtimes know as compressed weights, with a row of codes for each output."""
    if any(isinstance(f, Value) and f.array is None for f in fields) or x.dtype == "float64":
        return None
    matrix: Any = QuantizedMatrix._make(f.array if isinstance(f, Value) else f for f in fields)
    scale, zero, is_packed = matrix.scale, matrix.zero, matrix.packed_axis is not None
    codes = _unpacked(matrix) if matrix.transposed else _unpacked(matrix).T
    outputs, inputs = codes.shape
    if zero is None:
        factors = np.ones(outputs, "float32") if scale is None else 1 / scale
        if b.has_quantized_operators and not is_packed:
            return _int8_matmul(b, b.cast(x, "float32"), codes.T, factors).sized(y.sizes)
        weights = _as_floats(b, codes, is_packed) * b.constant(factors[:, None], "float32")
    else:
        scale, zero = (
            np.asarray(t if matrix.transposed else t.T)[..., None] for t in (scale, zero)
        )
        count, order = zero.shape[1], np.arange(inputs)
        groups = order // matrix.block if matrix.groups is None else matrix.groups
        size = inputs / count
        if size not in _GROUP_SIZES or not np.array_equal(groups, order // size):
            return None
        blocks = _as_floats(b, codes.reshape(outputs, count, -1), is_packed)
        weights = (blocks - b.constant(zero, "float32")) * b.constant(scale, "float32")
        weights = b.op("Reshape", weights, b.ints(codes.shape))
    product = b.MatMul(b.cast(x, "float32"), b.op("Transpose", weights, perm=[1, 0]))
    return dataclasses.replace(product, sizes=y.sizes)
