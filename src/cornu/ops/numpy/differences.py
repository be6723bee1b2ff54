"""Ops on values that follow one another: differences, integrals, correlations."""

from __future__ import annotations

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.ops.dispatch import numeric_op, one_axis, op, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.complex_numbers import from_parts, imag, is_complex, real
from cornu.ops.sizes import along, flat, min_size, pad_axis, positions, span


@op
@fusable
def diff(a: TensorLike, n: int = 1, axis: int = -1) -> Tensor:
    """Subtract from each value the one before it, `n` times over. Booleans give changes."""
    axis = one_axis(axis, len(a.shape))
    step = ew.not_equal if local.engine.dtype(a) == "bool" else ew.subtract
    for _ in range(errors.whole_number("n", n, least=0)):
        a = step(span(a, axis, 1), span(a, axis, None, -1))
    return a


@wide_op
@fusable
def trapezoid(
    y: TensorLike, x: TensorLike | None = None, dx: float = 1.0, axis: int = -1
) -> Tensor:
    """Integrate samples by the trapezoidal rule. They lie at `x`, or else `dx` apart."""
    rank = len(y.shape)
    axis = one_axis(axis, rank)
    ends = span(y, axis, 1), span(y, axis, None, -1)
    if x is None and isinstance(dx, (int, float)):
        return (reductions.sum(ends[0], axis) + reductions.sum(ends[1], axis)) * (dx / 2)
    if x is not None:
        dx = along(diff(x), axis, rank) if len(x.shape) == 1 else diff(x, 1, axis - rank)
    return reductions.sum(ew.multiply(ends[0] + ends[1], dx), axis - rank) / 2


@wide_op
@fusable
def correlate(x1: TensorLike, x2: TensorLike, mode: str = "valid") -> Tensor:
    """Slide the vector `x2` along the vector `x1`, and sum the products at each offset.

    `mode` keeps the offsets at which one lies within the other ("valid"), as many as the longer
    has values ("same"), or all at which they overlap ("full").
    """
    engine = local.engine
    errors.one_of("mode", mode, ("valid", "same", "full"))
    if len(x1.shape) != 1 or len(x2.shape) != 1 or 0 in (x1.shape[0], x2.shape[0]):
        raise ShapeError(f"Expected two vectors, not shapes {tuple(x1.shape)}, {tuple(x2.shape)}.")
    if is_complex(x1):
        (a, b), (c, d) = ((real(x), imag(x)) for x in (x1, x2))
        ac, ad, bc, bd = (correlate(u, v, mode) for u in (a, b) for v in (c, d))
        return from_parts(ac + bd, bc - ad)
    (length,), (width,) = engine.shape(x1), engine.shape(x2)
    shorter = min_size(length, width)
    first = last = 0 if mode == "full" else shorter - 1  # how many offsets to leave out
    if mode == "same":
        first = (shorter - 1 + min_size(width - shorter, 1)) // 2
        last = last - first
    signal = engine.reshape(pad_axis(x1, 0, width - 1 - first, width - 1 - last), (1, -1, 1))
    return flat(engine.conv(signal, engine.reshape(x2, (width, 1, 1)), (1,), "valid", (1,)))


@numeric_op
@fusable
def vander(x: TensorLike, N: int | None = None, increasing: bool = False) -> Tensor:  # noqa: N803
    """Give the first `N` powers of each value in a row, by default the highest first."""
    if len(x.shape) != 1:
        raise ShapeError(f"Expected a vector, but got shape {tuple(x.shape)}.")
    engine = local.engine
    count = engine.shape(x)[0] if N is None else errors.whole_number("N", N, least=0)
    powers = engine.cumprod(ew.where(ew.equal(positions(count), 0), 1, x[:, None]), 1)
    return powers if increasing else engine.flip(powers, (1,))
