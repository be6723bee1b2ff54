"""Unknown sizes as polynomials, so that `batch * 20 // batch` is known to be 20."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import Any, TypeAlias

Size: TypeAlias = "int | Dim"
# Maps a product of symbols (sorted, with repeats) to its coefficient.
Terms = dict[tuple[str, ...], int]

_serial = itertools.count()


class Symbol(str):
    """An unknown. Its `origin` says how a running graph finds its value.

    That is ("axis", tensor, axis), ("value", tensor) or ("quotient", a, b).
    """

    origin: tuple[Any, ...] | None = None


def _symbol(name: str, origin: tuple[Any, ...] | None) -> Terms:
    symbol = Symbol(name)
    symbol.origin = origin
    return {(symbol,): 1}


class Dim:
    """A size that is not known. Arithmetic gives an int again where the symbols cancel."""

    def __init__(self, terms: Terms | None = None, origin: tuple[Any, ...] | None = None) -> None:
        self.terms = terms or _symbol(f"n{next(_serial)}", origin)

    def bind(self, tensor: Any, axis: int) -> None:
        """Learn of a tensor that has this size, if nothing else says what it is."""
        (symbols, factor), *others = self.terms.items()
        if len(symbols) == factor == 1 and not others and isinstance(symbol := symbols[0], Symbol):
            symbol.origin = symbol.origin or ("axis", tensor, axis)

    def __add__(self, other: Any) -> Size:
        if not isinstance(other, (int, Dim)):
            return NotImplemented
        total = Counter(self.terms)
        total.update(_terms(other))
        return _size(total)

    def __mul__(self, other: Any) -> Size:
        if not isinstance(other, (int, Dim)):
            return NotImplemented
        total: Counter[tuple[str, ...]] = Counter()
        for (a, m), (b, n) in itertools.product(self.terms.items(), _terms(other).items()):
            total[tuple(sorted(a + b))] += m * n
        return _size(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Any) -> Size:
        return self + -other if isinstance(other, (int, Dim)) else NotImplemented

    def __rsub__(self, other: Any) -> Size:
        return -self + other if isinstance(other, int) else NotImplemented

    def __floordiv__(self, other: Any) -> Size:
        return _quotient(self, other) if isinstance(other, (int, Dim)) else NotImplemented

    def __rfloordiv__(self, other: Any) -> Size:
        return _quotient(other, self) if isinstance(other, int) else NotImplemented

    def __mod__(self, other: Any) -> Size:
        return self - self // other * other if isinstance(other, (int, Dim)) else NotImplemented

    def __rmod__(self, other: Any) -> Size:
        return other - other // self * self if isinstance(other, int) else NotImplemented

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        return "+".join("*".join((str(n), *symbols)) for symbols, n in sorted(self.terms.items()))


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): size}


def _size(terms: Terms) -> Size:
    terms = {symbols: n for symbols, n in terms.items() if n}
    return Dim(terms) if any(terms) else terms.get((), 0)


def _quotient(a: Size, b: Size) -> Size:
    """Divide exactly where that works; otherwise the quotient becomes a symbol of its own."""
    lead, scale = max(_terms(b).items(), key=_degree)
    quotient: Size = 0
    rest = a
    while rest != 0:
        symbols, n = max(_terms(rest).items(), key=_degree)
        if n % scale or Counter(lead) - Counter(symbols):
            return Dim(_symbol(f"(({a})//({b}))", ("quotient", a, b)))
        term = _size({tuple(sorted((Counter(symbols) - Counter(lead)).elements())): n // scale})
        quotient, rest = quotient + term, rest - term * b
    return quotient


def _degree(term: tuple[tuple[str, ...], int]) -> tuple[int, tuple[str, ...]]:
    return len(term[0]), term[0]
