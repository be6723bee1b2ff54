"""Ops about how numbers are stored: rounding, limits, signs and bits."""

from __future__ import annotations

import math

import numpy as np

from cornu.common import dtypes
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import DTypeLike, Selector, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.ops.dispatch import float_op, op, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.tensors import resolve_dtype


@op
def round(x: TensorLike, decimals: int = 0) -> Tensor:
    """Round each element to the nearest value. Halves go to the even neighbour.

    Args:
        decimals: How many decimal places to keep. -1 rounds to tens, and -2 to hundreds.

    Example:
        >>> ops.round([0.5, 1.5, 2.6]).tolist()
        [0.0, 2.0, 3.0]
        >>> ops.round([14, 26], decimals=-1).tolist()
        [10, 30]
    """
    engine = local.engine
    dtype = engine.dtype(x)
    if dtype in dtypes.FLOATS and not decimals:
        return engine.round(x)
    return (
        engine.copy(x)
        if dtype not in dtypes.FLOATS and decimals >= 0
        else round_decimals(x, decimals)
    )


@fusable
def round_decimals(x: Tensor, decimals: int) -> Tensor:
    """Round floats to a digit other than the ones, or integers to tens or more."""
    engine, unit = local.engine, 10 ** abs(decimals)
    dtype = engine.dtype(x)
    if dtype in dtypes.FLOATS:
        wide, unit = to_tensor(x, dtypes.promote([dtype, "float32"])), float(unit)
        y = engine.round(wide * unit) / unit if decimals > 0 else engine.round(wide / unit) * unit
        return to_tensor(ew.where(ew.isinf(y), wide, y), dtype)
    wide = to_tensor(x, "int32") if dtypes.bits(dtype) < 32 else x
    quotient, remainder = ew.floor_divide(wide, unit), ew.mod(wide, unit)
    goes_up = ew.greater(ew.add(remainder, ew.mod(quotient, 2)), unit // 2)
    return to_tensor(ew.multiply(ew.add(quotient, goes_up), unit), dtype)


@op
@fusable
def trunc(x: TensorLike) -> Tensor:
    """Round each element towards zero. The dtype is kept.

    Example:
        >>> ops.trunc([-1.7, 1.7]).tolist()
        [-1.0, 1.0]
    """
    engine = local.engine
    if engine.dtype(x) not in dtypes.FLOATS:
        return engine.copy(x)
    return engine.where(ew.less(x, 0), engine.ceil(x), engine.floor(x))


def _bits_of(x: Tensor) -> Tensor:
    engine = local.engine
    return engine.bitcast(engine.stop_gradient(x), f"int{dtypes.bits(engine.dtype(x))}")


@op
@fusable
def signbit(x: TensorLike) -> Tensor:
    """Return True where the sign bit is set: for negative numbers, and for -0.0.

    Example:
        >>> ops.signbit([-1.0, -0.0, 0.0]).tolist()
        [True, True, False]
    """
    return ew.less(_bits_of(x) if local.engine.dtype(x) in dtypes.FLOATS else x, 0)


@float_op
@fusable
def copysign(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Combine the magnitude of `x1` with the sign of `x2`, elementwise.

    Example:
        >>> ops.copysign([1.0, -2.0], [-5.0, 5.0]).tolist()
        [-1.0, 2.0]
    """
    return ew.where(ew.not_equal(signbit(x1), signbit(x2)), -x1, x1)


@float_op
@fusable
def nextafter(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return the next representable float after `x1` in the direction of `x2`.

    It has no gradient, and cannot be exported to ONNX or OpenVINO.

    Example:
        >>> float(ops.nextafter(1.0, 2.0))
        1.0000001192092896
    """
    engine, bits = local.engine, _bits_of(x1)
    moved = ew.where(ew.equal(ew.less(x1, x2), signbit(x1)), ew.subtract(bits, 1), ew.add(bits, 1))
    lowest = dtypes.limits(engine.dtype(bits))[0]
    smallest = to_tensor(ew.where(signbit(x2), lowest + 1, 1), engine.dtype(bits))
    y = engine.bitcast(ew.where(ew.equal(x1, 0), smallest, moved), engine.dtype(x1))
    y = ew.where(ew.logical_or(ew.isnan(x1), ew.isnan(x2)), math.nan, y)
    return engine.stop_gradient(ew.where(ew.equal(x1, x2), x2, y))


@wide_op
def ldexp(x1: TensorLike, x2: Selector) -> Tensor:
    """Compute `x1 * 2 ** x2` elementwise, for integer exponents `x2`.

    It cannot be exported to ONNX or OpenVINO.

    Example:
        >>> ops.ldexp([3.0, 3.0], [2, -1]).tolist()
        [12.0, 1.5]
    """
    if local.engine.dtype(x2) in dtypes.INEXACT:
        raise TypeError("The exponents of `ldexp` must be integers. Cast them, or use `exp2`.")
    return scalbn(x1, to_tensor(x2, "int32"))


@fusable
def scalbn(x: Tensor, exponents: Tensor) -> Tensor:
    """Multiply by a power of two, in three steps, since the power alone may overflow."""
    dtype = local.engine.dtype(x)
    info = np.finfo(dtype)
    for _ in range(3):
        part = ew.clip(exponents, info.minexp, info.maxexp - 1)
        biased = to_tensor(part + (info.maxexp - 1), f"int{info.bits}")
        bits = ew.multiply(biased, 2**info.nmant)  # JAX's own `*` takes no number beyond 32 bits
        x, exponents = x * local.engine.bitcast(bits, dtype), exponents - part
    return x


@op
@fusable
def nan_to_num(
    x: TensorLike, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and infinities with finite numbers.

    Args:
        nan: The replacement for NaN.
        posinf: The replacement for plus infinity. None means the dtype's largest finite value.
        neginf: The replacement for minus infinity. None means its most negative finite value.

    Example:
        >>> ops.nan_to_num([1.0, np.nan, np.inf], posinf=99.0).tolist()
        [1.0, 0.0, 99.0]
    """
    if (dtype := local.engine.dtype(x)) not in dtypes.FLOATS:
        return local.engine.copy(x)
    lowest, highest = dtypes.limits(dtype)
    y = ew.where(isposinf(x), highest if posinf is None else posinf, ew.where(ew.isnan(x), nan, x))
    return ew.where(isneginf(x), lowest if neginf is None else neginf, y)


@float_op
@fusable
def isposinf(x: TensorLike) -> Tensor:
    """Return True where `x` is plus infinity.

    Example:
        >>> ops.isposinf([-np.inf, 0.0, np.inf]).tolist()
        [False, False, True]
    """
    return ew.equal(x, math.inf)


@float_op
@fusable
def isneginf(x: TensorLike) -> Tensor:
    """Return True where `x` is minus infinity.

    Example:
        >>> ops.isneginf([-np.inf, 0.0, np.inf]).tolist()
        [True, False, False]
    """
    return ew.equal(x, -math.inf)


@wide_op
@fusable
def isclose(
    x1: TensorLike, x2: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Compare elementwise within a tolerance: `|x1 - x2| <= atol + rtol * |x2|`.

    An infinity is close only to itself.

    Args:
        rtol: The tolerance relative to `|x2|`.
        atol: The absolute tolerance.
        equal_nan: Whether NaN counts as close to NaN.

    Example:
        >>> ops.isclose([1.0, 1.0], [1.000001, 1.1]).tolist()
        [True, False]
    """
    allowed = ew.add(ew.multiply(ew.absolute(x2), rtol), atol)
    gap = ew.absolute(ew.subtract(x1, x2))
    close = ew.logical_and(ew.less_equal(gap, allowed), ew.isfinite(gap))
    close = ew.logical_or(close, ew.equal(x1, x2))
    return ew.logical_or(close, ew.logical_and(ew.isnan(x1), ew.isnan(x2))) if equal_nan else close


@wide_op
def allclose(
    x1: TensorLike, x2: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Return a boolean scalar: whether `|x1 - x2| <= atol + rtol * |x2|` holds everywhere.

    Args:
        rtol: The tolerance relative to `|x2|`.
        atol: The absolute tolerance.
        equal_nan: Whether NaN counts as close to NaN.

    Example:
        >>> bool(ops.allclose([1.0, 2.0], [1.000001, 2.0]))
        True
    """
    return OPS["all"](isclose(x1, x2, rtol, atol, equal_nan))


@op
def saturate_cast(x: TensorLike, dtype: DTypeLike) -> Tensor:
    """Cast `x`, clamping values that are out of range instead of letting them overflow.

    Args:
        dtype: The dtype to cast to. For an integer dtype, fractions are dropped and NaN becomes 0.

    Example:
        >>> ops.saturate_cast([-20.0, 7.9, 300.0], "uint8").tolist()
        [0, 7, 255]
    """
    return saturate(x, resolve_dtype(dtype))


@fusable
def saturate(x: Tensor, dtype: str) -> Tensor:
    """Clamp to the range of `dtype` and cast: the fusable core of `saturate_cast`."""
    own = local.engine.dtype(x)
    if "bool" in (own, dtype) or dtype in dtypes.COMPLEXES:
        return to_tensor(x, dtype)
    low, high = dtypes.limits(dtype)
    if own in dtypes.INTEGERS and dtype in dtypes.INTEGERS:
        lowest, highest = dtypes.limits(own)
        return to_tensor(ew.clip(x, max(low, lowest), min(high, highest)), dtype)
    x = to_tensor(x, "float64" if {own, dtype} & dtypes.NARROW.keys() else "float32")
    if dtype in dtypes.FLOATS:
        return to_tensor(ew.clip(x, low, high), dtype)
    # As a float, the upper end may be rounded out of range, so it is put in after the cast.
    is_high = ew.greater_equal(x, float(high))
    inside = ew.where(ew.logical_or(is_high, ew.isnan(x)), 0, ew.maximum(x, float(low)))
    return ew.where(is_high, high, to_tensor(inside, dtype))


@op
def view(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """Reinterpret the bits of `x` as another dtype, without converting the values.

    It cannot be exported to ONNX or OpenVINO. To convert values, use `cast`.

    Args:
        dtype: The dtype to read the bits as; None keeps that of `x`. If it has another width, the
            last axis grows or shrinks to hold the same bytes.

    Example:
        >>> hex(int(ops.view(ops.array(1.0), "int32")))
        '0x3f800000'
    """
    engine = local.engine
    own = engine.dtype(x)
    wanted = own if dtype is None else resolve_dtype(dtype)
    old_bits, new_bits = dtypes.bits(own), dtypes.bits(wanted)
    last = x.shape[-1] if len(x.shape) else None
    if old_bits != new_bits and (
        not len(x.shape) or (isinstance(last, int) and last * old_bits % new_bits)
    ):
        raise ShapeError(
            f"The last axis of {own}{list(x.shape)} holds no whole number of {wanted}."
        )
    if wanted == own:
        return x
    x = engine.cast(x, "uint8") if own == "bool" else x
    return to_tensor(engine.bitcast(x, "uint8" if wanted == "bool" else wanted), wanted)
