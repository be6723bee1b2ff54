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
    """Compute the differences between neighbours: `a[i + 1] - a[i]`.

    Args:
        a: The tensor. For booleans, the result is True where the value changes.
        n: How many times to take differences. Each time shortens the axis by one.
        axis: The axis to work along.

    Example:
        >>> ops.diff([1, 4, 9, 16]).tolist()
        [3, 5, 7]
    """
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
    """Integrate sampled values with the trapezoidal rule.

    Args:
        y: The values of the function.
        x: Where they were sampled: a vector, or a tensor that broadcasts against `y`.
        dx: The spacing of the samples, used if `x` is None.
        axis: The axis to integrate over.

    Example:
        >>> float(ops.trapezoid([0.0, 1.0, 2.0], dx=0.5))
        1.0
    """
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
    """Cross-correlate two vectors: slide `x2` along `x1`, and sum the products at each offset.

    The result is floating point, and a complex `x2` is conjugated.

    Args:
        mode: Which offsets to keep. "valid" keeps those at which one vector lies within the other,
            "same" as many as the longer vector has elements, and "full" all with any overlap.

    Example:
        >>> ops.correlate([1, 2, 3, 4], [1, 1]).tolist()
        [3.0, 5.0, 7.0]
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
    """Build a Vandermonde matrix, whose rows hold the powers of each element of a vector.

    Args:
        N: The number of columns, for the powers 0 to `N - 1`. None means `len(x)`.
        increasing: Whether the powers go up from left to right, instead of down.

    Example:
        >>> ops.vander([2, 3], N=3).tolist()
        [[4, 2, 1], [9, 3, 1]]
    """
    if len(x.shape) != 1:
        raise ShapeError(f"Expected a vector, but got shape {tuple(x.shape)}.")
    engine = local.engine
    count = engine.shape(x)[0] if N is None else errors.whole_number("N", N, least=0)
    powers = engine.cumprod(ew.where(ew.equal(positions(count), 0), 1, x[:, None]), 1)
    return powers if increasing else engine.flip(powers, (1,))
