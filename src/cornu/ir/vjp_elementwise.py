"""VJP (vector-Jacobian product) rules for the elementwise primitives.

A primitive has one rule for each argument. `rule(e, g, y, *args)` gives that argument's gradient,
from the result `y` and its gradient `g`. Rules compute with the engine `e`, so they can be
differentiated again. Complex gradients are not conjugated here.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from cornu.common import dtypes
from cornu.common.types import Tensor

Rule = Callable[..., Tensor]
_TWO_BY_ROOT_PI: float = 2 / math.sqrt(math.pi)


def zero(e: Any, like: Tensor) -> Tensor:
    """Give a scalar zero of a tensor's dtype."""
    return e.number(0, e.dtype(like))


def unless(e: Any, test: Tensor, x: Tensor, value: float = 0) -> Tensor:
    """Give `x`, and `value` where `test` holds."""
    return e.where(test, e.number(value, e.dtype(x)), x)


def is_zero(e: Any, x: Tensor) -> Tensor:
    """Test for zeros."""
    return e.equal(x, zero(e, x))


def conjugate(e: Any, z: Tensor) -> Tensor:
    """Give the complex conjugate, which for a real tensor is itself."""
    return e.complex(e.real(z), -e.imag(z)) if e.dtype(z) in dtypes.COMPLEXES else z


def _abs(e: Any, g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    if e.dtype(x) not in dtypes.COMPLEXES:
        return g * e.sign(x)
    return conjugate(e, x) * (g / unless(e, is_zero(e, y), y, 1))


def _larger(e: Any, g: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """At a tie, each operand gets half of the gradient."""
    return e.where(e.equal(a, b), g * 0.5, unless(e, e.less(a, b), g))


def _by_exponent(e: Any, g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return g * unless(e, is_zero(e, a), y) * e.log(unless(e, is_zero(e, a), a, 1))


def _gamma_density(e: Any, a: Tensor, x: Tensor) -> Tensor:
    return e.exp((a - 1) * e.log(x) - x - e.lgamma(a))


def _gammainc_by_shape(e: Any, a: Tensor, x: Tensor) -> Tensor:
    """There is no closed form. In 64 bits, a central difference has more digits than 32 need."""
    wide, x = e.cast(a, "float64"), e.cast(x, "float64")
    step = 1e-5 * e.minimum(wide, e.sqrt(wide))
    return e.cast(
        (e.gammainc(wide + step, x) - e.gammainc(wide - step, x)) / (2 * step), e.dtype(a)
    )


def _same(e: Any, g: Tensor, *_: Any) -> Tensor:
    return g


def _negated(e: Any, g: Tensor, *_: Any) -> Tensor:
    return -g


_UNARY: dict[str, Any] = {
    "abs": _abs,
    "arccos": lambda e, g, y, x: -g * e.rsqrt(1 - x * x),
    "arccosh": lambda e, g, y, x: g * e.rsqrt(x * x - 1),
    "arcsin": lambda e, g, y, x: g * e.rsqrt(1 - x * x),
    "arcsinh": lambda e, g, y, x: g * e.rsqrt(x * x + 1),
    "arctan": lambda e, g, y, x: g / (1 + x * x),
    "arctanh": lambda e, g, y, x: g / (1 - x * x),
    "broadcast_to": _same,
    "cast": _same,
    "copy": _same,
    "cos": lambda e, g, y, x: -g * e.sin(x),
    "cosh": lambda e, g, y, x: g * e.sinh(x),
    "digamma": lambda e, g, y, x: g * e.trigamma(x),
    "erf": lambda e, g, y, x: g * e.exp(-x * x) * _TWO_BY_ROOT_PI,
    "erfc": lambda e, g, y, x: -g * e.exp(-x * x) * _TWO_BY_ROOT_PI,
    "erfinv": lambda e, g, y, x: g * e.exp(y * y) / _TWO_BY_ROOT_PI,
    "exp": lambda e, g, y, x: g * y,
    "expm1": lambda e, g, y, x: g * e.exp(x),
    "i0": lambda e, g, y, x: g * e.i1(x),
    "i1": lambda e, g, y, x: g * (e.i0(x) - unless(e, is_zero(e, x), y / x, 0.5)),
    "imag": lambda e, g, y, x: e.complex(zero(e, g), -g),
    "lgamma": lambda e, g, y, x: g * e.digamma(x),
    "log": lambda e, g, y, x: g / x,
    "log1p": lambda e, g, y, x: g / (1 + x),
    "negative": _negated,
    "real": _same,
    "relu": lambda e, g, y, x: e.gate(g, y),
    "rsqrt": lambda e, g, y, x: g * y * y * y * -0.5,
    "sigmoid": lambda e, g, y, x: g * y * (1 - y),
    "sin": lambda e, g, y, x: g * e.cos(x),
    "sinh": lambda e, g, y, x: g * e.cosh(x),
    "sqrt": lambda e, g, y, x: g * 0.5 / y,
    "tan": lambda e, g, y, x: g * (1 + y * y),
    "tanh": lambda e, g, y, x: g * (1 - y * y),
}
# What they give is summed down to the argument's shape, and cast to its dtype. None means zero.
RULES: dict[str, tuple[Rule | None, ...]] = {
    **{name: (rule,) for name, rule in _UNARY.items()},
    "add": (_same, _same),
    "arctan2": (
        lambda e, g, y, a, b: g * b / (a * a + b * b),
        lambda e, g, y, a, b: -g * a / (a * a + b * b),
    ),
    "complex": (lambda e, g, *_: e.real(g), lambda e, g, *_: -e.imag(g)),
    "divide": (lambda e, g, y, a, b: g / b, lambda e, g, y, a, b: -g * y / b),
    "gamma": (
        None,
        lambda e, g, y, _, a: -g * _gammainc_by_shape(e, a, y) / _gamma_density(e, a, y),
    ),
    "gammainc": (
        lambda e, g, y, a, x: g * _gammainc_by_shape(e, a, x),
        lambda e, g, y, a, x: g * _gamma_density(e, a, x),
    ),
    "gate": (lambda e, g, y, x, opened: e.gate(g, opened), None),
    "maximum": (
        lambda e, g, y, a, b: _larger(e, g, a, b),
        lambda e, g, y, a, b: _larger(e, g, b, a),
    ),
    "minimum": (
        lambda e, g, y, a, b: _larger(e, g, b, a),
        lambda e, g, y, a, b: _larger(e, g, a, b),
    ),
    "mod": (_same, lambda e, g, y, a, b: -g * e.floor_divide(a, b)),
    "multiply": (lambda e, g, y, a, b: g * b, lambda e, g, y, a, b: g * a),
    "power": (
        lambda e, g, y, a, b: g * b * e.power(a, unless(e, is_zero(e, b), b - 1, 1)),
        _by_exponent,
    ),
    "subtract": (_same, _negated),
    "where": (
        None,
        lambda e, g, y, test, a, b: e.where(test, g, zero(e, g)),
        lambda e, g, y, test, a, b: unless(e, test, g),
    ),
}
