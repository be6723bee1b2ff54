"""Spells ONNX's operators in a way that OpenVINO computes rightly.

Its kernels for the CPU take many integers through float32, and several make a number of NaN.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu.common import dtypes
from cornu.engines.base import Array
from cornu.onnx.builder import Builder, MissingOperatorError, Value

_MIRRORED = {"Greater": "Less", "GreaterOrEqual": "LessOrEqual"}
_LOSES_NAN = frozenset("Clip Exp HardSigmoid LeakyRelu LogSoftmax MaxPool Relu Softmax".split())
# Short of an overflow, these make finite numbers of finite ones.
_KEEPS_FINITE = frozenset(
    "Abs Add AveragePool BatchNormalization Cast Ceil Clip Concat Conv ConvTranspose Cos CumSum "
    "Einsum Elu Erf Expand Floor GRU Gather GatherElements Gelu Gemm HardSigmoid Identity LSTM "
    "LayerNormalization LeakyRelu LogSoftmax MatMul Max MaxPool Min Mul Neg Pad ReduceMax "
    "ReduceMean ReduceMin ReduceSum Relu Reshape Round Selu Sigmoid Sign Sin Slice Softmax "
    "Softplus Softsign Squeeze Sub Tanh Transpose Unsqueeze Where".split()
)


def fits_32_bits(array: Array) -> bool:
    """Tell whether OpenVINO keeps an array's integers, which it holds as int32."""
    is_wide = array.dtype.name in ("int64", "uint32", "uint64") and array.size
    return not is_wide or bool(array.min() >= -(2**31) and array.max() < 2**31)


def is_finite(array: Array) -> bool:
    """Tell whether an array has values, and none is NaN or infinite."""
    return bool(array.size and np.isfinite(array).all())


class OpenVinoBuilder(Builder):
    """Adds what keeps NaN only where there can be one, since that costs time."""

    has_quantized_operators = False

    has_int4 = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.finite: dict[str, bool] = {}  # by name
        self.is_fused = True  # OpenVINO's "snippets" may be on
        self._rectified: set[str] = set()

    def _is_finite(self, x: Value | None) -> bool:
        if x is None or x.dtype not in dtypes.FLOATS:
            return True
        if x.array is not None and x.name not in self.finite:
            self.finite[x.name] = is_finite(x.array)
        return self.finite.get(x.name, False) and x.dtype != "float16"  # which overflows early

    def node(
        self, kind: str, inputs: Sequence[Any], kinds: Sequence[str], **attributes: Any
    ) -> list[Value]:
        arrays = [x.array for x in inputs if x is not None and x.array is not None]
        if kind != "Slice" and not all(map(fits_32_bits, arrays)):
            raise MissingOperatorError("it holds integers in 32 bits, which is too few here")
        outputs = super().node(kind, inputs, kinds, **attributes)
        is_scaling = kind == "Div" and inputs[1].array is not None and inputs[1].array.all()
        if (kind in _KEEPS_FINITE or is_scaling) and attributes.get("epsilon", 1) > 0:
            is_tame = all(map(self._is_finite, inputs))
            self.finite.update({y.name: is_tame for y in outputs})
        return outputs

    def op(self, kind: str, *inputs: Any, dtype: str | None = None, **attributes: Any) -> Value:
        if kind in _MIRRORED:  # those are true of NaN
            return self.op(_MIRRORED[kind], *inputs[::-1])
        own = next((x.dtype for x in inputs[kind == "Where" :] if isinstance(x, Value)), dtype)
        if own in dtypes.INTEGERS and kind in ("Einsum", "MatMul", "Where"):
            return self._on_integers(kind, str(own), *inputs)
        if kind == "Cast" and dtype == "bool":
            return ~self.op("Equal", inputs[0], 0)
        # A softmax with two users stays out of the attention kernel that OpenVINO makes by default.
        # With a mask in or after it, that one may fail to compile, or crash the process.
        is_apart = kind == "Softmax" and self.is_fused
        if is_apart or (kind in _LOSES_NAN and not self._is_finite(inputs[0])):
            return self._keeping_nan(kind, *inputs, **attributes)
        return super().op(kind, *inputs, dtype=dtype, **attributes)

    def _on_integers(self, kind: str, dtype: str, *xs: Any) -> Value:
        if kind == "Where":  # it would be fused with a comparison of floats, and share its dtype
            yes, no = (self.scalar(x, dtype) for x in xs[1:])
            return no + self.cast(xs[0], dtype) * (yes - no)
        if kind == "Einsum":
            raise MissingOperatorError("it would round the integers to float32")
        return self.reduce("Sum", self.grow(xs[0], -1) * self.grow(xs[1], -3), [-2])

    def _keeping_nan(self, kind: str, x: Value, *rest: Any, **attributes: Any) -> Value:
        if kind == "Relu" or (kind, attributes.get("alpha")) == ("LeakyRelu", 0):
            y = self.Abs(self.Elu(x, alpha=0.0))  # both become part of the product before them
            self._rectified.add(y.name)
            return y
        y = super().op(kind, x, *rest, **attributes)
        if kind == "LeakyRelu":
            return y
        if kind in ("LogSoftmax", "Softmax"):  # they leave numbers beside a NaN
            x = self.reduce("Sum", y, [attributes["axis"]], True)
        elif kind == "MaxPool" and x.name in self._rectified:
            x = self.AveragePool(x, **attributes)
        elif kind == "MaxPool":  # which also starts from the lowest finite number
            states = self.Where(self.is_nan(x), 2, self.cast(x > -math.inf, x.dtype))
            state = super().op(kind, states, **attributes)
            return self.Where(state > 1, math.nan, self.Where(state > 0, y, -math.inf))
        return self.Where(self.Equal(x, x), y, x)

    def cast(self, x: Value, dtype: str) -> Value:
        if x.dtype != "uint32" or dtype not in dtypes.FLOATS or x.array is not None:
            return super().cast(x, dtype)
        y = super().cast(x, "float32")  # of the same bits as an int32
        return self.cast(dataclasses.replace(self.Where(y < 0, y + 2**32, y), sizes=x.sizes), dtype)

    def divide(self, x: Value, y: Value) -> Value:
        """The first quotient has 24 bits. Dividing what it leaves gives the others."""
        rough = x / y
        return rough + (x - rough * y) / y

    def pad(self, x: Value, widths: Value, value: Value) -> Value:
        if x.dtype in dtypes.FLOATS or (value.array is not None and abs(int(value.array)) < 2**24):
            return super().pad(x, widths, value)
        return self.Pad(x - value, widths) + value

    def reduces_exactly(self, kind: str, dtype: str) -> bool:
        return dtype not in dtypes.INTEGERS
