"""Trigonometric, logarithmic and special functions."""

from __future__ import annotations

import math

from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.ops.dispatch import float_op, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.sizes import broadcast_batch, common_sizes

_LN2 = math.log(2)


@float_op
def tan(x: TensorLike) -> Tensor:
    """Compute the tangent of each element, given in radians.

    Example:
        >>> y = ops.tan([0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 1.56], dtype=float32)
    """
    return local.engine.tan(x)


@float_op
def sinh(x: TensorLike) -> Tensor:
    """Compute the hyperbolic sine: `(exp(x) - exp(-x)) / 2`.

    Example:
        >>> y = ops.sinh([0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 1.18], dtype=float32)
    """
    return local.engine.sinh(x)


@float_op
def cosh(x: TensorLike) -> Tensor:
    """Compute the hyperbolic cosine: `(exp(x) + exp(-x)) / 2`.

    Example:
        >>> y = ops.cosh([0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([1.  , 1.54], dtype=float32)
    """
    return local.engine.cosh(x)


@float_op
def arcsin(x: TensorLike) -> Tensor:
    """Compute the inverse sine of `x` in [-1, 1], in radians from -pi/2 to pi/2.

    Example:
        >>> y = ops.arcsin([0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 1.57], dtype=float32)
    """
    return local.engine.arcsin(x)


@float_op
def arccos(x: TensorLike) -> Tensor:
    """Compute the inverse cosine of `x` in [-1, 1], in radians from 0 to pi.

    Example:
        >>> y = ops.arccos([1.0, -1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 3.14], dtype=float32)
    """
    return local.engine.arccos(x)


@float_op
def arctan(x: TensorLike) -> Tensor:
    """Compute the inverse tangent, in radians from -pi/2 to pi/2.

    Example:
        >>> y = ops.arctan([0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 0.79], dtype=float32)
    """
    return local.engine.arctan(x)


@float_op
def arcsinh(x: TensorLike) -> Tensor:
    """Compute the inverse hyperbolic sine of each element.

    Example:
        >>> y = ops.arcsinh([0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 0.88], dtype=float32)
    """
    return local.engine.arcsinh(x)


@float_op
def arccosh(x: TensorLike) -> Tensor:
    """Compute the inverse hyperbolic cosine. Elements below 1 give NaN.

    Example:
        >>> y = ops.arccosh([1.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 1.32], dtype=float32)
    """
    return local.engine.arccosh(x)


@float_op
def arctanh(x: TensorLike) -> Tensor:
    """Compute the inverse hyperbolic tangent. Elements outside [-1, 1] give NaN.

    Example:
        >>> y = ops.arctanh([0.0, 0.5])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 0.55], dtype=float32)
    """
    return local.engine.arctanh(x)


@wide_op
def erfc(x: TensorLike) -> Tensor:
    """Compute the complementary error function `1 - erf(x)`, which stays accurate for large `x`.

    Example:
        >>> y = ops.erfc([0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([1.  , 0.16], dtype=float32)
    """
    return local.engine.erfc(x)


@wide_op
def lgamma(x: TensorLike) -> Tensor:
    """Compute `log(|gamma(x)|)`. For a whole number `n`, `lgamma(n + 1)` is `log(n!)`.

    Example:
        >>> y = ops.lgamma([3.0, 5.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.69, 3.18], dtype=float32)
    """
    return local.engine.lgamma(x)


@wide_op
def i0(x: TensorLike) -> Tensor:
    """Compute the modified Bessel function of the first kind and order zero.

    Example:
        >>> y = ops.i0([0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([1.  , 1.27], dtype=float32)
    """
    return local.engine.i0(x)


@float_op
def arctan2(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute the angle of the point with y-coordinate `x1` and x-coordinate `x2`.

    This is `arctan(x1 / x2)` in the right quadrant, in radians from -pi to pi.

    Example:
        >>> y = ops.arctan2([1.0, 1.0], [1.0, -1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.79, 2.36], dtype=float32)
    """
    return local.engine.arctan2(x1, x2)


@wide_op
def gammainc(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute the regularised lower incomplete gamma function.

    This is the probability that a gamma variable with shape `x1` and scale 1 is at most `x2`. On
    torch it has no gradient with respect to `x1`. It cannot be exported to ONNX or OpenVINO.

    Example:
        >>> y = ops.gammainc(1.0, [0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 0.63], dtype=float32)
    """
    engine = local.engine
    sizes = common_sizes(engine.shape(x1), engine.shape(x2))
    return engine.gammainc(broadcast_batch(x1, sizes), broadcast_batch(x2, sizes))


@float_op
def deg2rad(x: TensorLike) -> Tensor:
    """Convert angles from degrees to radians.

    Example:
        >>> y = ops.deg2rad([90.0, 180.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([1.57, 3.14], dtype=float32)
    """
    return ew.multiply(x, math.pi / 180)


@float_op
def rad2deg(x: TensorLike) -> Tensor:
    """Convert angles from radians to degrees.

    Example:
        >>> y = ops.rad2deg([np.pi / 2, np.pi])
        >>> ops.convert_to_numpy(y).round(2)
        array([ 90., 180.], dtype=float32)
    """
    return ew.multiply(x, 180 / math.pi)


@float_op
@fusable
def exp2(x: TensorLike) -> Tensor:
    """Compute `2 ** x` for each element, in floating point.

    Example:
        >>> ops.exp2([-1, 3]).tolist()
        [0.5, 8.0]
    """
    return ew.power(2, x)


@wide_op
@fusable
def log2(x: TensorLike) -> Tensor:
    """Compute the base-2 logarithm of each element.

    Example:
        >>> y = ops.log2([1, 8])
        >>> ops.convert_to_numpy(y).round(2)
        array([0., 3.], dtype=float32)
    """
    return ew.log(x) / _LN2


@wide_op
@fusable
def log10(x: TensorLike) -> Tensor:
    """Compute the base-10 logarithm of each element.

    Example:
        >>> y = ops.log10([1, 100])
        >>> ops.convert_to_numpy(y).round(2)
        array([0., 2.], dtype=float32)
    """
    return ew.log(x) / math.log(10)


@wide_op
@fusable
def logaddexp(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `log(exp(x1) + exp(x2))` without overflow, as for adding log-probabilities.

    Example:
        >>> round(float(ops.logaddexp(1000.0, 1000.0)), 3)
        1000.693
    """
    is_tie = ew.equal(x1, x2)  # also of infinities, whose difference would be NaN
    gap = ew.where(is_tie, 0, x1) - ew.where(is_tie, 0, x2)
    return ew.maximum(x1, x2) + ew.log1p(ew.exp(-ew.absolute(gap)))


@wide_op
@fusable
def logaddexp2(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `log2(2 ** x1 + 2 ** x2)` without overflow.

    Example:
        >>> round(float(ops.logaddexp2(3.0, 3.0)), 3)
        4.0
    """
    return logaddexp(x1 * _LN2, x2 * _LN2) / _LN2


@wide_op
@fusable
def cbrt(x: TensorLike) -> Tensor:
    """Compute the real cube root, also of negative numbers. The gradient at zero is zero.

    Example:
        >>> y = ops.cbrt([-8.0, 27.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-2.,  3.], dtype=float32)
    """
    return ew.sign(x) * ew.power(ew.where(ew.equal(x, 0), 1, ew.absolute(x)), 1 / 3)


@wide_op
@fusable
def hypot(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `sqrt(x1 ** 2 + x2 ** 2)` without overflow. The gradient at the origin is zero.

    Example:
        >>> float(ops.hypot(3.0, 4.0))
        5.0
    """
    a, b = ew.absolute(x1), ew.absolute(x2)
    longer = ew.maximum(a, b)
    ratio = ew.divide_no_nan(ew.minimum(a, b), longer)
    is_infinite = ew.logical_or(ew.isinf(a), ew.isinf(b))
    return ew.where(is_infinite, math.inf, longer * ew.sqrt(1 + ratio * ratio))


@wide_op
@fusable
def sinc(x: TensorLike) -> Tensor:
    """Compute the normalised sinc function `sin(pi * x) / (pi * x)`, which is 1 at zero.

    Example:
        >>> y = ops.sinc([0.0, 0.5])
        >>> ops.convert_to_numpy(y).round(2)
        array([1.  , 0.64], dtype=float32)
    """
    is_zero = ew.equal(x, 0)
    angle = ew.where(is_zero, 1, x) * math.pi
    return ew.where(is_zero, 1, ew.sin(angle) / angle)
