"""Elementwise arithmetic, comparisons and logic. Binary ops broadcast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cornu.common import dtypes
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Selector, Tensor, TensorLike
from cornu.core.conversion import is_known_to_hold, to_tensor
from cornu.ops.dispatch import float_op, numeric_op, op, promoted_op
from cornu.ops.fusable import fusable


@float_op
def cos(x: TensorLike) -> Tensor:
    """Compute the cosine of each element, given in radians.

    Example:
        >>> y = ops.cos([0.0, 1.0, np.pi])
        >>> ops.convert_to_numpy(y).round(2)
        array([ 1.  ,  0.54, -1.  ], dtype=float32)
    """
    return local.engine.cos(x)


@float_op
def sin(x: TensorLike) -> Tensor:
    """Compute the sine of each element, given in radians.

    Example:
        >>> y = ops.sin([0.0, 1.0, np.pi / 2])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 0.84, 1.  ], dtype=float32)
    """
    return local.engine.sin(x)


@float_op
def tanh(x: TensorLike) -> Tensor:
    """Compute the hyperbolic tangent, which squashes each element into (-1, 1).

    Example:
        >>> y = ops.tanh([-1.0, 0.0, 3.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.76,  0.  ,  1.  ], dtype=float32)
    """
    return local.engine.tanh(x)


@float_op
def exp(x: TensorLike) -> Tensor:
    """Compute the exponential `e ** x` of each element.

    Example:
        >>> y = ops.exp([0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([1.  , 2.72], dtype=float32)
    """
    return local.engine.exp(x)


@float_op
def expm1(x: TensorLike) -> Tensor:
    """Compute `exp(x) - 1`, without the loss of precision that the formula has near zero.

    Example:
        >>> y = ops.expm1([0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 1.72], dtype=float32)
    """
    return local.engine.expm1(x)


@float_op
def log(x: TensorLike) -> Tensor:
    """Compute the natural logarithm. Zero gives minus infinity, and negative numbers give NaN.

    Example:
        >>> y = ops.log([1.0, 10.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0. , 2.3], dtype=float32)
    """
    return local.engine.log(x)


@float_op
def log1p(x: TensorLike) -> Tensor:
    """Compute `log(1 + x)`, without the loss of precision that the formula has near zero.

    Example:
        >>> y = ops.log1p([0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 0.69], dtype=float32)
    """
    return local.engine.log1p(x)


@float_op
def sqrt(x: TensorLike) -> Tensor:
    """Compute the square root of each element. Negative real numbers give NaN.

    Example:
        >>> ops.sqrt([4, 9]).tolist()
        [2.0, 3.0]
    """
    return local.engine.sqrt(x)


@float_op
def rsqrt(x: TensorLike) -> Tensor:
    """Compute the reciprocal square root, `1 / sqrt(x)`, of each element.

    Example:
        >>> ops.rsqrt([4.0, 16.0]).tolist()
        [0.5, 0.25]
    """
    return local.engine.rsqrt(x)


@float_op
def erf(x: TensorLike) -> Tensor:
    """Compute the error function: `2 / sqrt(pi)` times the integral of `exp(-t * t)` up to `x`.

    The integral starts at zero, so the result lies between -1 and 1.

    Example:
        >>> y = ops.erf([-1.0, 0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.84,  0.  ,  0.84], dtype=float32)
    """
    return local.engine.erf(x)


@float_op
def erfinv(x: TensorLike) -> Tensor:
    """Compute the inverse of the error function `erf`, for `x` from -1 to 1.

    Example:
        >>> y = ops.erfinv([0.0, 0.5])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 0.48], dtype=float32)
    """
    return local.engine.erfinv(x)


@float_op
def floor(x: TensorLike) -> Tensor:
    """Round each element down. The result is floating point, even for integers.

    Example:
        >>> ops.floor([-1.5, 1.5]).tolist()
        [-2.0, 1.0]
    """
    return local.engine.floor(x)


@float_op
def ceil(x: TensorLike) -> Tensor:
    """Round each element up. The result is floating point, even for integers.

    Example:
        >>> ops.ceil([-1.5, 1.5]).tolist()
        [-1.0, 2.0]
    """
    return local.engine.ceil(x)


@op
def absolute(x: TensorLike) -> Tensor:
    """Compute the absolute value of each element. `abs` is the same op.

    For complex numbers this is the magnitude. The gradient at zero is zero.

    Example:
        >>> ops.absolute([-2, 3]).tolist()
        [2, 3]
    """
    return x if local.engine.dtype(x).startswith(("bool", "uint")) else local.engine.abs(x)


@numeric_op
def negative(x: TensorLike) -> Tensor:
    """Negate each element: `-x`.

    Example:
        >>> ops.negative([-2, 3]).tolist()
        [2, -3]
    """
    return local.engine.negative(x)


@numeric_op
def sign(x: TensorLike) -> Tensor:
    """Return -1 for negative elements, 0 for zeros and 1 for positive elements.

    Example:
        >>> ops.sign([-5, 0, 3]).tolist()
        [-1, 0, 1]
    """
    return local.engine.sign(x)


@numeric_op
def square(x: TensorLike) -> Tensor:
    """Square each element: `x * x`.

    Example:
        >>> ops.square([-2, 3]).tolist()
        [4, 9]
    """
    return local.engine.multiply(x, x)


def _in_any_part(test: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    engine = local.engine
    if x.dtype in engine.floats or engine.dtype(x) in dtypes.FLOATS:
        return test(x)
    return engine.logical_or(test(engine.real(x)), test(engine.imag(x)))


@float_op
def isnan(x: TensorLike) -> Tensor:
    """Return True where `x` is NaN (not a number).

    Example:
        >>> ops.isnan([1.0, np.nan, np.inf]).tolist()
        [False, True, False]
    """
    return _in_any_part(local.engine.isnan, x)


@float_op
def isinf(x: TensorLike) -> Tensor:
    """Return True where `x` is plus or minus infinity.

    Example:
        >>> ops.isinf([1.0, np.nan, -np.inf]).tolist()
        [False, False, True]
    """
    return _in_any_part(local.engine.isinf, x)


@float_op
@fusable
def isfinite(x: TensorLike) -> Tensor:
    """Return True where `x` is neither infinite nor NaN.

    Example:
        >>> ops.isfinite([1.0, np.nan, np.inf]).tolist()
        [True, False, False]
    """
    return logical_not(logical_or(isinf(x), isnan(x)))


@promoted_op
def add(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 + x2` elementwise, with broadcasting.

    Example:
        >>> ops.add([[1], [2]], [10, 20]).tolist()
        [[11, 21], [12, 22]]
    """
    return local.engine.add(x1, x2)


@numeric_op
def subtract(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 - x2` elementwise, with broadcasting.

    Example:
        >>> ops.subtract([5, 7], 2).tolist()
        [3, 5]
    """
    return local.engine.subtract(x1, x2)


@promoted_op
def multiply(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 * x2` elementwise, with broadcasting. For the matrix product, use `matmul`.

    Example:
        >>> ops.multiply([1, 2], [3, 4]).tolist()
        [3, 8]
    """
    return local.engine.multiply(x1, x2)


@numeric_op
def floor_divide(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 // x2` elementwise, with broadcasting: the quotient, rounded down.

    Dividing integers by zero raises an error on torch and TensorFlow, and gives an arbitrary number
    on JAX and NumPy.

    Example:
        >>> ops.floor_divide([7, -7], 2).tolist()
        [3, -4]
    """
    return local.engine.floor_divide(x1, x2)


@numeric_op
def mod(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute the remainder `x1 % x2` elementwise, with broadcasting.

    As in Python, it has the sign of `x2`. With `fmod` it has the sign of `x1`.

    Example:
        >>> ops.mod([7, -7], 3).tolist()
        [1, 2]
    """
    return local.engine.mod(x1, x2)


@numeric_op
def power(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 ** x2` elementwise, with broadcasting.

    Raises:
        ValueError: If an integer is raised to a negative integer; use `float_power` for that.
            Compiled code does not check this.

    Example:
        >>> ops.power([2, 3], 2).tolist()
        [4, 9]
    """
    engine = local.engine
    is_integer = x1.dtype not in engine.floats and engine.dtype(x1).startswith("int")
    if is_integer and is_known_to_hold(lambda x: OPS["any"](less(x, 0)), x2):
        raise ValueError("Integers have no negative powers. Use `float_power`.")
    return engine.power(x1, x2)


@promoted_op
def maximum(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return the larger of `x1` and `x2` elementwise, with broadcasting.

    NaN propagates; `fmax` ignores it. To reduce one tensor, use `max`.

    Example:
        >>> ops.maximum([1, 5], 3).tolist()
        [3, 5]
    """
    return local.engine.maximum(x1, x2)


@promoted_op
def minimum(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return the smaller of `x1` and `x2` elementwise, with broadcasting.

    NaN propagates; `fmin` ignores it. To reduce one tensor, use `min`.

    Example:
        >>> ops.minimum([1, 5], 3).tolist()
        [1, 3]
    """
    return local.engine.minimum(x1, x2)


@promoted_op
def equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compare `x1 == x2` elementwise, with broadcasting. For floats, see also `isclose`.

    Example:
        >>> ops.equal([1, 2, 3], 2).tolist()
        [False, True, False]
    """
    return local.engine.equal(x1, x2)


@promoted_op
def not_equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compare `x1 != x2` elementwise, with broadcasting.

    Example:
        >>> ops.not_equal([1, 2, 3], 2).tolist()
        [True, False, True]
    """
    return local.engine.not_equal(x1, x2)


@promoted_op
def less(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compare `x1 < x2` elementwise, with broadcasting.

    Example:
        >>> ops.less([1, 2, 3], 2).tolist()
        [True, False, False]
    """
    return local.engine.less(x1, x2)


@promoted_op
def less_equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compare `x1 <= x2` elementwise, with broadcasting.

    Example:
        >>> ops.less_equal([1, 2, 3], 2).tolist()
        [True, True, False]
    """
    return local.engine.less_equal(x1, x2)


@promoted_op
def greater(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compare `x1 > x2` elementwise, with broadcasting.

    Example:
        >>> ops.greater([1, 2, 3], 2).tolist()
        [False, False, True]
    """
    return local.engine.less(x2, x1)


@promoted_op
def greater_equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compare `x1 >= x2` elementwise, with broadcasting.

    Example:
        >>> ops.greater_equal([1, 2, 3], 2).tolist()
        [False, True, True]
    """
    return local.engine.less_equal(x2, x1)


@float_op
def divide(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 / x2` elementwise, with broadcasting. `true_divide` is the same op.

    Integers give floats. To keep integers, use `floor_divide`.

    Example:
        >>> ops.divide([1, 3], 2).tolist()
        [0.5, 1.5]
    """
    return local.engine.divide(x1, x2)


@float_op
@fusable
def divide_no_nan(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 / x2` elementwise, but return zero wherever `x2` is zero.

    The gradient there is zero too. Use it for a mean over a count that may be zero.

    Example:
        >>> ops.divide_no_nan([1.0, 1.0], [2.0, 0.0]).tolist()
        [0.5, 0.0]
    """
    by_zero = equal(x2, 0)
    return where(by_zero, 0, divide(x1, where(by_zero, 1, x2)))


@op
def logical_not(x: TensorLike) -> Tensor:
    """Return True where `x` is False or zero.

    Example:
        >>> ops.logical_not([True, False]).tolist()
        [False, True]
    """
    return local.engine.logical_not(to_tensor(x, "bool"))


@op
def logical_and(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return True where both `x1` and `x2` are true. Any number but zero counts as true.

    Example:
        >>> ops.logical_and([True, True, False], [True, False, False]).tolist()
        [True, False, False]
    """
    return local.engine.logical_and(to_tensor(x1, "bool"), to_tensor(x2, "bool"))


@op
def logical_or(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return True where `x1` or `x2` is true. Any number but zero counts as true.

    Example:
        >>> ops.logical_or([True, True, False], [True, False, False]).tolist()
        [True, True, False]
    """
    return local.engine.logical_or(to_tensor(x1, "bool"), to_tensor(x2, "bool"))


@op
def logical_xor(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return True where exactly one of `x1` and `x2` is true, or not zero.

    Example:
        >>> ops.logical_xor([True, True, False], [True, False, False]).tolist()
        [False, True, False]
    """
    return local.engine.not_equal(to_tensor(x1, "bool"), to_tensor(x2, "bool"))


@promoted_op
def where(condition: Selector, x1: TensorLike | None = None, x2: TensorLike | None = None) -> Any:
    """Choose elementwise between two tensors, with broadcasting.

    Without `x1` and `x2`, this is `nonzero(condition)`.

    Args:
        condition: A boolean tensor.
        x1: The values where `condition` is True.
        x2: The values where it is False.

    Example:
        >>> ops.where([True, False, True], [1, 2, 3], 0).tolist()
        [1, 0, 3]
    """
    if x1 is None or x2 is None:
        if x1 is not x2:
            raise ValueError("Give `where` both `x1` and `x2`, or neither.")
        return OPS["nonzero"](condition)
    return local.engine.where(to_tensor(condition, "bool"), x1, x2)


@promoted_op
@fusable
def clip(x: TensorLike, x_min: TensorLike, x_max: TensorLike) -> Tensor:
    """Clamp each element to a range.

    The gradient passes to `x` inside the range, including at its ends.

    Args:
        x_min: The lower bound: a number, or a tensor that broadcasts against `x`.
        x_max: The upper bound. It wins where the bounds cross.

    Example:
        >>> ops.clip([-5, 1, 9], 0, 3).tolist()
        [0, 1, 3]
    """
    engine = local.engine
    raised = engine.where(engine.less(x, x_min), x_min, x)
    return engine.where(engine.less(x_max, raised), x_max, raised)


@promoted_op
def select(
    condlist: Sequence[Any], choicelist: Sequence[TensorLike], default: TensorLike = 0
) -> Tensor:
    """Choose elementwise among several tensors, like a chain of `if` and `elif`.

    Args:
        condlist: A list of boolean tensors. At each position, the first true one decides.
        choicelist: A list with the values for each condition.
        default: The value where no condition is true.

    Example:
        >>> x = ops.arange(5)
        >>> ops.select([x < 2, x > 3], [x, x * 10], default=-1).tolist()
        [0, 1, -1, -1, 40]
    """
    if not len(choicelist) or len(condlist) != len(choicelist):
        raise ValueError(f"There are {len(condlist)} conditions for {len(choicelist)} choices.")
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = where(condition, choice, default)
    return default


@float_op
def reciprocal(x: TensorLike) -> Tensor:
    """Compute `1 / x` for each element. Integers give floats.

    Example:
        >>> ops.reciprocal([2, 4]).tolist()
        [0.5, 0.25]
    """
    return divide(1, x)


@float_op
def fabs(x: TensorLike) -> Tensor:
    """Compute the absolute value of each element, as a float even for integers.

    Example:
        >>> ops.fabs([-2, 3]).tolist()
        [2.0, 3.0]
    """
    return absolute(x)


@float_op
def float_power(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `x1 ** x2` in floating point, so that integers may have negative powers.

    Example:
        >>> ops.float_power([2, 4], -1).tolist()
        [0.5, 0.25]
    """
    return power(x1, x2)


@promoted_op
@fusable
def fmax(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return the larger of `x1` and `x2` elementwise. If one is NaN, return the other.

    Example:
        >>> ops.fmax([1.0, np.nan], [2.0, 3.0]).tolist()
        [2.0, 3.0]
    """
    return maximum(where(isnan(x1), x2, x1), where(isnan(x2), x1, x2))


@promoted_op
@fusable
def fmin(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return the smaller of `x1` and `x2` elementwise. If one is NaN, return the other.

    Example:
        >>> ops.fmin([1.0, np.nan], [2.0, 3.0]).tolist()
        [1.0, 3.0]
    """
    return minimum(where(isnan(x1), x2, x1), where(isnan(x2), x1, x2))


@numeric_op
@fusable
def fmod(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute the remainder of `x1 / x2` with the sign of `x1`, as C does.

    With `mod` it has the sign of `x2`.

    Example:
        >>> ops.fmod([7, -7], 3).tolist()
        [1, -1]
    """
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
    """Compute the step function: 0 where `x1 < 0`, 1 where `x1 > 0`, and `x2` where `x1 == 0`.

    Example:
        >>> ops.heaviside([-2.0, 0.0, 3.0], 0.5).tolist()
        [0.0, 0.5, 1.0]
    """
    return where(equal(x1, 0), x2, where(less(x1, 0), 0, sign(x1)))
