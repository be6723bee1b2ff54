"""Elementwise operators, reductions, products and transforms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cornu import ops
from cornu.common import dtypes
from cornu.common.types import Tensor
from cornu.importing import indexing, windows
from cornu.importing.rules import Namespace
from cornu.importing.values import Ints, Number, cast

rule = Namespace("onnx")

_SAME = (
    "Abs Add Ceil Cos Cosh Det Equal Erf Exp Expm1 Floor Greater IsNaN Less Log Log1p MatMul "
    "Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh Where"
)
_RENAMED = {
    **{f"A{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Not", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Not", "Or", "Xor")},
    "GreaterOrEqual": "greater_equal",
    "HardSwish": "hard_swish",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Sub": "subtract",
}
for _name, _op in ({name: name.lower() for name in _SAME.split()} | _RENAMED).items():
    rule(_name, getattr(ops, _op))

rule("Cast", lambda x, to: cast(x, to))
rule("CastLike", lambda x, like: ops.cast(x, ops.dtype(like)))
rule("Einsum", lambda *xs, equation: ops.einsum(equation.replace(" ", ""), *xs))
rule("Elu", lambda x, alpha: ops.elu(x, alpha))
rule("Gelu", lambda x, approximate: ops.gelu(x, approximate == "tanh"))
rule("HardSigmoid", lambda x, alpha, beta: ops.clip(x * alpha + beta, 0, 1))
rule("LeakyRelu", lambda x, alpha: ops.leaky_relu(x, alpha))
rule("Max", lambda *xs: functools.reduce(ops.maximum, xs))
rule("Mean", lambda *xs: functools.reduce(ops.add, xs) / len(xs))
rule("Min", lambda *xs: functools.reduce(ops.minimum, xs))
rule("PRelu", lambda x, slope: ops.where(x < 0, x * slope, x))
rule("Selu", lambda x, alpha, gamma: ops.elu(x, alpha) * gamma)
rule(
    "Shrink",
    lambda x, bias, lambd: ops.cast(
        ops.where(ops.abs(x) > lambd, x - ops.sign(x) * bias, 0), ops.dtype(x)
    ),
)
rule("Sum", lambda *xs: functools.reduce(ops.add, xs))


def _is_float(x: Tensor) -> bool:
    return ops.dtype(x) in dtypes.FLOATS


@rule("Div")
def _divide(a: Tensor, b: Tensor) -> Tensor:
    return ops.divide(a, b) if _is_float(a) else indexing.divide_towards_zero(a, b)


@rule("Mod")
def _mod(a: Tensor, b: Tensor, fmod: int) -> Tensor:
    if not _is_float(a):
        return (
            ops.subtract(a, ops.multiply(indexing.divide_towards_zero(a, b), b))
            if fmod
            else ops.mod(a, b)
        )
    y = ops.fmod(a, b) if fmod else ops.mod(a, b)
    return y if fmod else ops.where(y == 0, ops.copysign(y, b), y)


@rule("Pow")
def _power(x: Tensor, y: Tensor) -> Tensor:
    return ops.cast(ops.power(x, y if _is_float(y) else ops.cast(y, ops.dtype(x))), ops.dtype(x))


@rule("Clip")
def _clip(x: Tensor, low: Tensor = None, high: Tensor = None) -> Tensor:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


@rule("IsInf")
def _is_inf(x: Tensor, detect_negative: int, detect_positive: int) -> Tensor:
    return ops.isinf(x) & ops.where(x < 0, bool(detect_negative), bool(detect_positive))


@rule("BitShift")
def _shift(x: Tensor, by: Tensor, direction: str) -> Tensor:
    bits = dtypes.bits(ops.dtype(x))
    fits = ops.greater_equal(by, 0) & ops.less(by, bits)
    if direction == "LEFT":
        return ops.where(fits, ops.left_shift(x, ops.where(fits, by, 0)), 0)
    y = ops.right_shift(x, ops.where(fits, by, bits - 1))
    return ops.where(fits | ops.less(x, 0), y, 0)


@rule("BitCast")
def _bitcast(x: Tensor, to: str) -> Tensor:
    if "bool" in (to, ops.dtype(x)):
        return ops.cast(x, to)
    return ops.reshape(ops.view(ops.reshape(x, (-1,)), to), ops.shape(x))


@rule("Gemm")
def _gemm(
    a: Tensor, b: Tensor, c: Tensor = None, *, alpha: float, beta: float, **flags: int
) -> Tensor:
    a = ops.swapaxes(a, -1, -2) if flags["transA"] and a.shape[1:] else a
    y = ops.matmul(a, ops.transpose(b) if flags["transB"] else b)
    scaled = y if alpha == 1 else y * alpha
    scaled = scaled if c is None or not beta else scaled + (c if beta == 1 else c * beta)
    return ops.cast(scaled, ops.dtype(y))


def _extreme(reduce: Callable[..., Tensor], is_largest: bool) -> Callable[..., Tensor]:
    def apply(x: Tensor, axes: Any, keepdims: bool) -> Tensor:
        if ops.dtype(x) == "bool":
            return (ops.any if is_largest else ops.all)(x, axes, keepdims)
        start = dtypes.extreme(ops.dtype(x), not is_largest) if 0 in x.shape else None
        return reduce(x, axes, keepdims, initial=start)

    return apply


def _log_sum_exp(x: Tensor, axes: Any, keepdims: bool) -> Tensor:
    return ops.log(ops.sum(x, axes, keepdims)) if 0 in x.shape else ops.logsumexp(x, axes, keepdims)


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(
        x: Tensor, axes: Ints = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if not axes and noop_with_empty_axes:
            return ops.cast(reduce(x[..., None], (-1,), False), ops.dtype(x))
        return ops.cast(reduce(x, tuple(axes) if axes else None, bool(keepdims)), ops.dtype(x))

    return apply


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "L1": lambda x, *where: ops.sum(ops.abs(x), *where),
    "L2": lambda x, *where: ops.sqrt(ops.sum(x * x, *where)),
    "LogSum": lambda x, *where: ops.log(ops.sum(x, *where)),
    "LogSumExp": _log_sum_exp,
    "Max": _extreme(ops.max, True),
    "Mean": ops.mean,
    "Min": _extreme(ops.min, False),
    "Prod": ops.prod,
    "Sum": ops.sum,
    "SumSquare": lambda x, *where: ops.sum(x * x, *where),
}
for _name, _reduce in _REDUCTIONS.items():
    rule(f"Reduce{_name}", _reduction(_reduce))


def _position(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        at = find(ops.flip(x, axis) if select_last_index else x, axis, bool(keepdims))
        return cast(ops.shape(x)[axis] - 1 - at if select_last_index else at, "int64")

    return apply


def _running(accumulate: Callable[..., Tensor], start: int) -> Callable[..., Tensor]:
    def apply(x: Tensor, axis: Number, exclusive: int, reverse: int) -> Tensor:
        y = ops.moveaxis(ops.flip(x, axis) if reverse else x, axis, -1)
        y = windows.padded(y, [(1, -1)], start) if exclusive else y
        y = ops.moveaxis(accumulate(y, -1, ops.dtype(x)), -1, axis)
        return ops.flip(y, axis) if reverse else y

    return apply


rule("ArgMax", _position(ops.argmax))
rule("ArgMin", _position(ops.argmin))
rule("CumProd", _running(ops.cumprod, 1))
rule("CumSum", _running(ops.cumsum, 0))


@rule("TopK")
def _top_k(x: Tensor, k: Ints, axis: int, largest: int, sorted: int) -> tuple[Tensor, Tensor]:
    """They are always sorted, which is one of the orders that `sorted=0` allows."""
    best, indices = indexing.top_k(x, k[0], axis, largest)
    return best, cast(indices, "int64")


@rule("DFT")
def _dft(
    x: Tensor, length: Number = None, axis: Number = None, *, inverse: int, onesided: int
) -> Tensor:
    axis = (-2 if axis is None else axis) % len(x.shape)
    real, *rest = (ops.moveaxis(part, axis, -1) for part in ops.unstack(x, axis=-1))
    pair = real, rest[0] if rest else ops.zeros_like(real)
    if inverse and onesided:
        return ops.moveaxis(ops.irfft(pair, length), -1, axis)[..., None]
    length = length or real.shape[-1]
    real, imaginary = (windows.padded(part, [(0, length - part.shape[-1])]) for part in pair)
    real, imaginary = ops.fft((real, -imaginary if inverse else imaginary))
    parts = (real / length, -imaginary / length) if inverse else (real, imaginary)
    count = length // 2 + 1 if onesided else length
    return ops.stack([ops.moveaxis(part[..., :count], -1, axis) for part in parts], -1)


@rule("STFT")
def _stft(
    x: Tensor, step: Number, window: Tensor = None, length: Number = None, *, onesided: int
) -> Tensor:
    frames = ops.extract_sequences(ops.moveaxis(x, 2, 0), length or window.shape[0], step)
    frames = ops.moveaxis(frames if window is None else frames * window, 0, -1)
    return _dft(frames, inverse=0, onesided=onesided)
