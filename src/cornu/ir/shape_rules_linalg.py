"""Shape rules for linear algebra and Fourier transforms."""

from __future__ import annotations

from typing import Any

from cornu.common import dtypes
from cornu.ir.dims import Dim
from cornu.ir.tracer import Tracer, agree

__all__ = [
    "det",
    "eig",
    "eigh",
    "irfft",
    "lu",
    "qr",
    "rfft",
    "singular_values",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
]


def _real(x: Tracer) -> str:
    return dtypes.PARTS.get(x.dtype, x.dtype)


def _shorter(rows: Any, columns: Any) -> Any:
    if isinstance(rows, int) and isinstance(columns, int):
        return min(rows, columns)
    return rows if rows == columns else Dim()


def det(x: Tracer) -> Tracer:
    return Tracer(x.sizes[:-2], x.dtype)


def slogdet(x: Tracer) -> tuple[Tracer, ...]:
    return det(x), Tracer(x.sizes[:-2], _real(x))


def eig(x: Tracer) -> tuple[Tracer, ...]:
    return tuple(Tracer(sizes, dtypes.as_complex(x.dtype)) for sizes in (x.sizes[:-1], x.sizes))


def eigh(x: Tracer) -> tuple[Tracer, ...]:
    return Tracer(x.sizes[:-1], _real(x)), Tracer(x.sizes, x.dtype)


def lu(x: Tracer) -> tuple[Tracer, ...]:
    return Tracer(x.sizes, x.dtype), Tracer(x.sizes[:-1], "int32")


def qr(x: Tracer, complete: bool) -> tuple[Tracer, ...]:
    *batch, rows, columns = x.sizes
    inner = rows if complete else _shorter(rows, columns)
    return Tracer([*batch, rows, inner], x.dtype), Tracer([*batch, inner, columns], x.dtype)


def singular_values(x: Tracer) -> Tracer:
    return Tracer([*x.sizes[:-2], _shorter(*x.sizes[-2:])], _real(x))


def svd(x: Tracer, full: bool) -> tuple[Tracer, ...]:
    (*batch, rows, columns), values = x.sizes, singular_values(x)
    left, right = (rows, columns) if full else (values.sizes[-1],) * 2
    return Tracer([*batch, rows, left], x.dtype), values, Tracer([*batch, right, columns], x.dtype)


def solve(a: Tracer, b: Tracer) -> Tracer:
    rows = agree([a.sizes[-1], b.sizes[-2]], "solve a system of", a.sizes, b.sizes)
    return Tracer([*b.sizes[:-2], rows, b.sizes[-1]], b.dtype)


def solve_triangular(a: Tracer, b: Tracer, lower: bool) -> Tracer:
    return solve(a, b)


def rfft(x: Tracer) -> Tracer:
    return Tracer([*x.sizes[:-1], x.sizes[-1] // 2 + 1], dtypes.as_complex(x.dtype))


def irfft(x: Tracer, length: Any) -> Tracer:
    return Tracer([*x.sizes[:-1], length], _real(x))
