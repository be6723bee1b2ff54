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
    """Compute the tangent of `x`, in radians."""
    return local.engine.tan(x)


@float_op
def sinh(x: TensorLike) -> Tensor:
    """Compute the hyperbolic sine."""
    return local.engine.sinh(x)


@float_op
def cosh(x: TensorLike) -> Tensor:
    """Compute the hyperbolic cosine."""
    return local.engine.cosh(x)


@float_op
def arcsin(x: TensorLike) -> Tensor:
    """Invert `sin`, giving angles from -pi/2 to pi/2."""
    return local.engine.arcsin(x)


@float_op
def arccos(x: TensorLike) -> Tensor:
    """Invert `cos`, giving angles from 0 to pi."""
    return local.engine.arccos(x)


@float_op
def arctan(x: TensorLike) -> Tensor:
    """Invert `tan`, giving angles from -pi/2 to pi/2."""
    return local.engine.arctan(x)


@float_op
def arcsinh(x: TensorLike) -> Tensor:
    """Invert `sinh`."""
    return local.engine.arcsinh(x)


@float_op
def arccosh(x: TensorLike) -> Tensor:
    """Invert `cosh`, for `x` from 1."""
    return local.engine.arccosh(x)


@float_op
def arctanh(x: TensorLike) -> Tensor:
    """Invert `tanh`, for `x` from -1 to 1."""
    return local.engine.arctanh(x)


@wide_op
def erfc(x: TensorLike) -> Tensor:
    """Compute `1 - erf(x)`, accurately for large `x`."""
    return local.engine.erfc(x)


@wide_op
def lgamma(x: TensorLike) -> Tensor:
    """Compute the logarithm of the gamma function's absolute value."""
    return local.engine.lgamma(x)


@wide_op
def i0(x: TensorLike) -> Tensor:
    """Compute the modified Bessel function of the first kind and order zero."""
    return local.engine.i0(x)


@float_op
def arctan2(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Give the angle, from -pi to pi, of the point with `x2` across and `x1` up."""
    return local.engine.arctan2(x1, x2)


@wide_op
def gammainc(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Give the share of a gamma distribution of shape `x1` that lies below `x2`."""
    engine = local.engine
    sizes = common_sizes(engine.shape(x1), engine.shape(x2))
    return engine.gammainc(broadcast_batch(x1, sizes), broadcast_batch(x2, sizes))


@float_op
def deg2rad(x: TensorLike) -> Tensor:
    """Convert degrees to radians."""
    return ew.multiply(x, math.pi / 180)


@float_op
def rad2deg(x: TensorLike) -> Tensor:
    """Convert radians to degrees."""
    return ew.multiply(x, 180 / math.pi)


@float_op
@fusable
def exp2(x: TensorLike) -> Tensor:
    """Compute `2 ** x`."""
    return ew.power(2, x)


@wide_op
@fusable
def log2(x: TensorLike) -> Tensor:
    """Compute the logarithm to base 2."""
    return ew.log(x) / _LN2


@wide_op
@fusable
def log10(x: TensorLike) -> Tensor:
    """Compute the logarithm to base 10."""
    return ew.log(x) / math.log(10)


@wide_op
@fusable
def logaddexp(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `log(exp(x1) + exp(x2))` without overflow."""
    is_tie = ew.equal(x1, x2)  # also of infinities, whose difference would be NaN
    gap = ew.where(is_tie, 0, x1) - ew.where(is_tie, 0, x2)
    return ew.maximum(x1, x2) + ew.log1p(ew.exp(-ew.absolute(gap)))


@wide_op
@fusable
def logaddexp2(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `log2(2 ** x1 + 2 ** x2)` without overflow."""
    return logaddexp(x1 * _LN2, x2 * _LN2) / _LN2


@wide_op
@fusable
def cbrt(x: TensorLike) -> Tensor:
    """Compute the cube root. The gradient at zero is zero."""
    return ew.sign(x) * ew.power(ew.where(ew.equal(x, 0), 1, ew.absolute(x)), 1 / 3)


@wide_op
@fusable
def hypot(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute `sqrt(x1 ** 2 + x2 ** 2)` without overflow. The gradient at the origin is zero."""
    a, b = ew.absolute(x1), ew.absolute(x2)
    longer = ew.maximum(a, b)
    ratio = ew.divide_no_nan(ew.minimum(a, b), longer)
    is_infinite = ew.logical_or(ew.isinf(a), ew.isinf(b))
    return ew.where(is_infinite, math.inf, longer * ew.sqrt(1 + ratio * ratio))


@wide_op
@fusable
def sinc(x: TensorLike) -> Tensor:
    """Compute `sin(pi * x) / (pi * x)`, which is 1 at zero."""
    is_zero = ew.equal(x, 0)
    angle = ew.where(is_zero, 1, x) * math.pi
    return ew.where(is_zero, 1, ew.sin(angle) / angle)
