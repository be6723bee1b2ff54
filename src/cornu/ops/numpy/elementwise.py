"""Elementwise arithmetic, comparisons and logic. Binary ops broadcast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cornu.common import dtypes
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Selector, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.ops.dispatch import float_op, numeric_op, op, promoted_op
from cornu.ops.fusable import fusable


@float_op
def cos(x: TensorLike) -> Tensor:
    """Compute the cosine of `x`, in radians."""
    return local.engine.cos(x)


@float_op
def sin(x: TensorLike) -> Tensor:
    """Compute the sine of `x`, in radians."""
    return local.engine.sin(x)


@float_op
def tanh(x: TensorLike) -> Tensor:
    """Compute the hyperbolic tangent."""
    return local.engine.tanh(x)


@float_op
def exp(x: TensorLike) -> Tensor:
    """Compute `e ** x`."""
    return local.engine.exp(x)


@float_op
def expm1(x: TensorLike) -> Tensor:
    """Compute `exp(x) - 1`, accurately near zero."""
    return local.engine.expm1(x)


@float_op
def log(x: TensorLike) -> Tensor:
    """Compute the natural logarithm."""
    return local.engine.log(x)


@float_op
def log1p(x: TensorLike) -> Tensor:
    """Compute `log(1 + x)`, accurately near zero."""
    return local.engine.log1p(x)


@float_op
def sqrt(x: TensorLike) -> Tensor:
    """Compute the square root."""
    return local.engine.sqrt(x)


@float_op
def rsqrt(x: TensorLike) -> Tensor:
    """Compute `1 / sqrt(x)`."""
    return local.engine.rsqrt(x)


@float_op
def erf(x: TensorLike) -> Tensor:
    """Compute the Gauss error function."""
    return local.engine.erf(x)


@float_op
def erfinv(x: TensorLike) -> Tensor:
    """Invert `erf`, for `x` from -1 to 1."""
    return local.engine.erfinv(x)


@float_op
def floor(x: TensorLike) -> Tensor:
    """Round down, giving floats."""
    return local.engine.floor(x)


@float_op
def ceil(x: TensorLike) -> Tensor:
    """Round up, giving floats."""
    return local.engine.ceil(x)


@op
def absolute(x: TensorLike) -> Tensor:
    """Compute `|x|`. The gradient at zero is zero."""
    return x if local.engine.dtype(x).startswith(("bool", "uint")) else local.engine.abs(x)


@numeric_op
def negative(x: TensorLike) -> Tensor:
    """Compute `-x`."""
    return local.engine.negative(x)


@numeric_op
def sign(x: TensorLike) -> Tensor:
    """Give -1, 0 or 1 by the sign of `x`."""
    return local.engine.sign(x)


@numeric_op
def square(x: TensorLike) -> Tensor:
    """Compute `x * x`."""
    return local.engine.multiply(x, x)


def _in_any_part(test: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    engine = local.engine
    if x.dtype in engine.floats or engine.dtype(x) in dtypes.FLOATS:
        return test(x)
    return engine.logical_or(test(engine.real(x)), test(engine.imag(x)))


@float_op
def isnan(x: TensorLike) -> Tensor:
    """Tell where `x` is NaN."""
    return _in_any_part(local.engine.isnan, x)


@float_op
def isinf(x: TensorLike) -> Tensor:
    """Tell where `x` is infinite."""
    return _in_any_part(local.engine.isinf, x)


@float_op
@fusable
def isfinite(x: TensorLike) -> Tensor:
    """Tell where `x` is neither infinite nor NaN."""
    return logical_not(logical_or(isinf(x), isnan(x)))


@promoted_op
def add(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 + x2`."""
    return local.engine.add(x1, x2)


@numeric_op
def subtract(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 - x2`."""
    return local.engine.subtract(x1, x2)


@promoted_op
def multiply(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 * x2`."""
    return local.engine.multiply(x1, x2)


@numeric_op
def floor_divide(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 / x2`, rounded down."""
    return local.engine.floor_divide(x1, x2)


@numeric_op
def mod(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute the remainder of `floor_divide`, which has the sign of `x2`."""
    return local.engine.mod(x1, x2)


@numeric_op
def power(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 ** x2`."""
    engine = local.engine
    is_integer = x1.dtype not in engine.floats and engine.dtype(x1).startswith("int")
    if is_integer and engine.has_value(x2) and OPS["any"](less(x2, 0)):
        raise ValueError("Integers have no negative powers. Use `float_power`.")
    return engine.power(x1, x2)


@promoted_op
def maximum(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Take the larger of each pair."""
    return local.engine.maximum(x1, x2)


@promoted_op
def minimum(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Take the smaller of each pair."""
    return local.engine.minimum(x1, x2)


@promoted_op
def equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Tell where `x1 == x2`."""
    return local.engine.equal(x1, x2)


@promoted_op
def not_equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Tell where `x1 != x2`."""
    return local.engine.not_equal(x1, x2)


@promoted_op
def less(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Tell where `x1 < x2`."""
    return local.engine.less(x1, x2)


@promoted_op
def less_equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Tell where `x1 <= x2`."""
    return local.engine.less_equal(x1, x2)


@promoted_op
def greater(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Tell where `x1 > x2`."""
    return local.engine.less(x2, x1)


@promoted_op
def greater_equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Tell where `x1 >= x2`."""
    return local.engine.less_equal(x2, x1)


@float_op
def divide(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 / x2`."""
    return local.engine.divide(x1, x2)


@float_op
@fusable
def divide_no_nan(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 / x2`, and zero where `x2` is zero."""
    by_zero = equal(x2, 0)
    return where(by_zero, 0, divide(x1, where(by_zero, 1, x2)))


@op
def logical_not(x: TensorLike) -> Tensor:
    """Tell where `x` is false or zero."""
    return local.engine.logical_not(to_tensor(x, "bool"))


@op
def logical_and(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Tell where both are true."""
    return local.engine.logical_and(to_tensor(x1, "bool"), to_tensor(x2, "bool"))


@op
def logical_or(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Tell where at least one is true."""
    return local.engine.logical_or(to_tensor(x1, "bool"), to_tensor(x2, "bool"))


@op
def logical_xor(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Tell where exactly one is true."""
    return local.engine.not_equal(to_tensor(x1, "bool"), to_tensor(x2, "bool"))


@promoted_op
def where(condition: Selector, x1: TensorLike | None = None, x2: TensorLike | None = None) -> Any:
    """Take `x1` where `condition` holds, and `x2` elsewhere. With neither, this is `nonzero`."""
    if x1 is None or x2 is None:
        if x1 is not x2:
            raise ValueError("Give `where` both `x1` and `x2`, or neither.")
        return OPS["nonzero"](condition)
    return local.engine.where(to_tensor(condition, "bool"), x1, x2)


@promoted_op
@fusable
def clip(x: TensorLike, x_min: TensorLike, x_max: TensorLike) -> Tensor:
    """Limit `x` to a range. At its ends, the gradient still goes to `x`."""
    engine = local.engine
    raised = engine.where(engine.less(x, x_min), x_min, x)
    return engine.where(engine.less(x_max, raised), x_max, raised)


@promoted_op
def select(
    condlist: Sequence[Any], choicelist: Sequence[TensorLike], default: TensorLike = 0
) -> Tensor:
    """Take each value from the first choice whose condition holds, or else from `default`."""
    if not len(choicelist) or len(condlist) != len(choicelist):
        raise ValueError(f"There are {len(condlist)} conditions for {len(choicelist)} choices.")
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = where(condition, choice, default)
    return default


@float_op
def reciprocal(x: TensorLike) -> Tensor:
    """Compute `1 / x`."""
    return divide(1, x)


@float_op
def fabs(x: TensorLike) -> Tensor:
    """Compute `|x|`, giving floats."""
    return absolute(x)


@float_op
def float_power(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 ** x2`, giving floats."""
    return power(x1, x2)


@promoted_op
@fusable
def fmax(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Take the larger of each pair, passing over NaN."""
    return maximum(where(isnan(x1), x2, x1), where(isnan(x2), x1, x2))


@promoted_op
@fusable
def fmin(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Take the smaller of each pair, passing over NaN."""
    return minimum(where(isnan(x1), x2, x1), where(isnan(x2), x1, x2))


@numeric_op
@fusable
def fmod(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute the remainder of a division that rounds towards zero, which has the sign of `x1`."""
    is_negative = less(x1, 0)
    if local.engine.dtype(x1) in dtypes.INTEGERS:  # the lowest has no opposite
        remainder = mod(x1, x2)
        has_wrong_sign = logical_and(not_equal(remainder, 0), logical_xor(is_negative, less(x2, 0)))
        return where(has_wrong_sign, subtract(remainder, x2), remainder)
    remainder = mod(where(is_negative, negative(x1), x1), absolute(x2))
    return where(is_negative, negative(remainder), remainder)


@float_op
@fusable
def heaviside(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Give 0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    return where(equal(x1, 0), x2, where(less(x1, 0), 0, sign(x1)))
