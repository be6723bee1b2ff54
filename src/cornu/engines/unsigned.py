"""Primitives on uint64 where there is only int64: the ones for which the highest bit matters.

Each takes the engine, its primitive, and arguments whose bits have been put into int64. Sums and
products need nothing, since they wrap around alike.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cornu.common.types import Tensor
from cornu.engines.base import Binary, Engine

_LOWEST = -(2**63)
Primitive = Callable[..., Tensor]


def _number(e: Engine, value: int) -> Tensor:
    return e.number(value, "int64")


def _flipped(e: Engine, x: Tensor) -> Tensor:
    """Flip the highest bit, which turns the unsigned order into the signed one, and back."""
    return e.add(x, _number(e, _LOWEST))


def _ordering(count: int, gives_values: bool) -> Primitive:
    def apply(e: Engine, primitive: Primitive, *args: Any) -> Tensor:
        y = primitive(*[_flipped(e, x) for x in args[:count]], *args[count:])
        return _flipped(e, y) if gives_values else y

    return apply


def _segment(e: Engine, primitive: Primitive, *args: Any) -> Tensor:
    is_ordered = args[3] in ("max", "min")
    return _ordering(1, True)(e, primitive, *args) if is_ordered else primitive(*args)


def _is_high(e: Engine, x: Tensor) -> Tensor:
    return e.less(x, _number(e, 0))


def _halved(e: Engine, x: Tensor) -> Tensor:
    half = e.floor_divide(x, _number(e, 2))
    return e.where(_is_high(e, x), _flipped(e, half), half)


def _floor_divide(e: Engine, _: Binary, x: Tensor, y: Tensor) -> Tensor:
    """Twice the quotient of half of `x` is right, or too small by one."""
    half = e.where(_is_high(e, y), _number(e, 0), e.floor_divide(_halved(e, x), y))
    rest = e.subtract(x, e.multiply(quotient := e.add(half, half), y))
    return e.add(quotient, e.cast(e.less_equal(_flipped(e, y), _flipped(e, rest)), "int64"))


def _right_shift(e: Engine, shift: Binary, x: Tensor, count: Tensor) -> Tensor:
    rest = shift(_halved(e, x), e.subtract(count, _number(e, 1)))
    return e.where(e.equal(count, _number(e, 0)), x, rest)


def _power(e: Engine, power: Binary, x: Tensor, y: Tensor) -> Tensor:
    """In 64 bits, high powers repeat after 2^62."""
    period = _number(e, 2**62)
    return power(x, e.where(_is_high(e, y), e.add(e.mod(y, period), period), y))


RULES: dict[str, Primitive] = {
    **dict.fromkeys(("argmax", "argmin", "argsort"), _ordering(1, False)),
    **dict.fromkeys(("less", "less_equal", "searchsorted"), _ordering(2, False)),
    **dict.fromkeys(("max", "min"), _ordering(1, True)),
    **dict.fromkeys(("maximum", "minimum"), _ordering(2, True)),
    "floor_divide": _floor_divide,
    "mod": lambda e, mod, x, y: e.subtract(x, e.multiply(_floor_divide(e, mod, x, y), y)),
    "power": _power,
    "right_shift": _right_shift,
    "segment": _segment,
    "sign": lambda e, _, x: e.cast(e.not_equal(x, _number(e, 0)), "int64"),
}
