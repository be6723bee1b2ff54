"""Elementwise primitives and activations in ONNX. A rule takes the builder and the arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu.common import dtypes
from cornu.onnx.builder import Builder, Value

Rule = Callable[..., Any]


def direct(kind: str) -> Rule:
    """Make the rule for what ONNX has as it is."""
    return lambda b, *xs: b.op(kind, *xs)


def is_float(x: Value) -> bool:
    """Tell floats from integers and booleans."""
    return x.dtype in dtypes.FLOATS


def _on_floats(kind: str) -> Rule:
    return lambda b, x: b.op(kind, x) if is_float(x) else x


def _extreme(kind: str) -> Rule:
    def rule(b: Builder, x: Value, y: Value) -> Value:
        result = b.op(kind, x, y)
        for z in (x, y):  # what becomes of NaN is left to the runtime
            if is_float(z) and (z.array is None or np.isnan(z.array).any()):
                result = b.Where(b.is_nan(z), z, result)
        return result

    return rule


def _is_negative(b: Builder, x: Value) -> Value:
    return (x < 0) | (1 / x < 0)


def _power(b: Builder, x: Value, y: Value) -> Value:
    """Square and multiply integers, which Pow would round. Only 0, 1 and -1 have higher powers."""
    if is_float(x):
        return b.Pow(x, y)
    two, result = b.constant(2, y.dtype), b.constant(1, x.dtype)
    if y.array is not None and not y.rank:
        for bit in f"{int(y.array):b}":
            result = result * result * x if bit == "1" else result * result
        return result + x * 0  # for the shape
    y = b.Min(y, 62 + b.mod(y, two))
    for _ in range(6):
        result, x, y = b.Where(y - y / 2 * 2 > 0, result * x, result), x * x, y / 2
    return result


def _log1p(b: Builder, x: Value) -> Value:
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5 - x / 6)))))
    return b.Where(b.Abs(x) < (0.003 if x.dtype == "float64" else 0.08), series, b.Log(1 + x))


def arctan2(b: Builder, y: Value, x: Value) -> Value:
    """Give the angle of the point (x, y)."""
    up, right = b.Abs(y), b.Abs(x)
    slope = b.Where(b.Equal(up, right), b.Sign(up), up / right)
    angle = b.Where(_is_negative(b, x), math.pi - b.Atan(slope), b.Atan(slope))
    return b.Where(_is_negative(b, y), -angle, angle)


def _erfinv(b: Builder, x: Value) -> Value:
    """Newton's method, from the first terms of the series in the logarithm of `1 - x * x`."""
    w = -_log1p(b, -x * x)
    y = b.Sign(x) * b.Sqrt(w - 0.5 * _log1p(b, w * (2 - math.pi / 2) * (1 + w * 0.1)))
    for _ in range(3):
        y = y - (b.Erf(y) - x) * b.Exp(y * y) * (math.sqrt(math.pi) / 2)
    return b.Where(b.Equal(b.Abs(x), 1), x * math.inf, y)


def _lgamma(b: Builder, x: Value) -> Value:
    """Stirling's series, four steps further on for small arguments, and reflected below zero."""
    z = b.Where(x < 0, 1 - x, x)
    steps, z = b.Where(z < 4, z * (z + 1) * (z + 2) * (z + 3), 1), b.Where(z < 4, z + 4, z)
    tail = (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * z * z)) / (z * z)) / (z * z)) / z
    y = (z - 0.5) * (b.Log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + tail - b.Log(steps)
    return b.Where(x < 0, -b.Log(b.Abs(b.Sin((x - b.Round(x)) * math.pi)) / math.pi) - y, y)


def _i0(b: Builder, x: Value) -> Value:
    """The mean of `exp(x cos t)` over half a circle, for which few points are exact."""
    cosines = b.constant(np.cos((np.arange(64) + 0.5) * math.pi / 64), x.dtype)
    return b.reduce("Mean", b.Exp(b.grow(x, -1) * cosines), [-1])


def _power_of_two(b: Builder, count: Value) -> Value:
    width = dtypes.bits(count.dtype)
    table = np.append(np.left_shift(1, np.arange(width, dtype=count.dtype)), 0)
    return b.Gather(b.constant(table, count.dtype), b.Where(count < 0, width, b.Min(count, width)))


def _right_shift(b: Builder, x: Value, count: Value) -> Value:
    most = dtypes.bits(x.dtype) - 2  # the next power is negative
    y = b.floor_divide(x, _power_of_two(b, b.Max(b.Min(count, most), 0)))
    return b.Where((count > most) | (count < 0), -b.cast(x < 0, x.dtype), y)


def _gelu(b: Builder, x: Value, approximate: bool) -> Value | None:
    return b.Gelu(x, approximate="tanh" if approximate else "none") if b.has("Gelu") else None


def _with_alpha(kind: str) -> Rule:
    return lambda b, x, alpha: (
        None if isinstance(alpha, Value) else b.op(kind, x, alpha=float(alpha))
    )


_DIRECT = (
    "abs:Abs add:Add arccos:Acos arccosh:Acosh arcsin:Asin arcsinh:Asinh arctan:Atan arctanh:Atanh "
    "bitwise_and:BitwiseAnd bitwise_or:BitwiseOr bitwise_xor:BitwiseXor cos:Cos cosh:Cosh "
    "divide:Div equal:Equal erf:Erf exp:Exp less:Less less_equal:LessOrEqual log:Log "
    "logical_and:And logical_not:Not logical_or:Or multiply:Mul negative:Neg "
    "sigmoid:Sigmoid sign:Sign sin:Sin sinh:Sinh sqrt:Sqrt subtract:Sub tan:Tan tanh:Tanh "
    "where:Where fused.selu:Selu fused.softplus:Softplus fused.softsign:Softsign"
)
# A rule for a composite may give None, which leaves it to the primitives inside.
RULES: dict[str, Rule] = {
    **{pair.split(":")[0]: direct(pair.split(":")[1]) for pair in _DIRECT.split()},
    **{name: _on_floats(name.title()) for name in ("ceil", "floor", "round")},
    "fused.elu": _with_alpha("Elu"),
    "fused.hard_sigmoid": lambda b, x: b.HardSigmoid(x, alpha=1 / 6, beta=0.5),
    "fused.leaky_relu": _with_alpha("LeakyRelu"),
    "fused.relu6": lambda b, x: b.Clip(x, 0, 6) if is_float(x) else None,
    "arctan2": arctan2,
    "erfc": lambda b, x: 1 - b.Erf(x),
    "erfinv": _erfinv,
    "expm1": lambda b, x: b.Tanh(x * 0.5) * (b.Exp(x) + 1),
    "fused.signbit": lambda b, x: _is_negative(b, x) if is_float(x) else None,
    "floor_divide": Builder.floor_divide,
    "i0": _i0,
    "imag": lambda b, x: b.expand(b.constant(0, x.dtype), x.sizes),
    "isinf": lambda b, x: b.Equal(b.Abs(x), math.inf) if is_float(x) else b.is_nan(x),
    "isnan": Builder.is_nan,
    "fused.gelu": _gelu,
    "fused.relu": lambda b, x: b.Relu(x) if is_float(x) else None,
    "left_shift": lambda b, x, count: x * _power_of_two(b, count),
    "lgamma": _lgamma,
    "log1p": _log1p,
    "maximum": _extreme("Max"),
    "minimum": _extreme("Min"),
    "mod": Builder.mod,
    "not_equal": lambda b, x, y: ~b.Equal(x, y),
    "power": _power,
    "real": lambda b, x: x,
    "right_shift": _right_shift,
    "rsqrt": lambda b, x: b.Reciprocal(b.Sqrt(x)),
}
