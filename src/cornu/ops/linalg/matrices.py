"""Linear algebra on the last two axes. The others are a batch."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Axis, Tensor, TensorLike
from cornu.core.conversion import shapes_differ
from cornu.engines.base import Axes
from cornu.ops.diagnosis import no_factors
from cornu.ops.dispatch import many_axes, numeric_op, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.complex_numbers import conj
from cornu.ops.numpy.diagonals import eye
from cornu.ops.numpy.manipulation import expand_dims, moveaxis, swapaxes
from cornu.ops.sizes import broadcast_batch, common_sizes, max_size


def _matrices(x: Tensor, square: bool = False) -> Tensor:
    shape = tuple(x.shape)
    if len(shape) < 2 or (square and shapes_differ(shape[-2:-1], shape[-1:])):
        raise ShapeError(f"Expected {'square ' * square}matrices, but got shape {shape}.")
    return x


def _adjoint(x: Tensor) -> Tensor:
    return conj(swapaxes(x, -1, -2))


def _hermitian(x: Tensor) -> Tensor:
    """Engines differ on which triangle they read, and in its gradient."""
    return (_matrices(x, square=True) + _adjoint(x)) * 0.5


def _identity_like(x: Tensor) -> Tensor:
    *batch, _, size = local.engine.shape(x)
    return broadcast_batch(eye(size, dtype=local.engine.dtype(x)), batch, 2)


def _sound(result: Tensor, *inputs: Tensor) -> Tensor:
    """Where some engines raise, others give NaN or infinity. Raise on all, if values are known."""

    def is_finite(x: Tensor) -> Any:
        return reductions.all(ew.isfinite(x))

    if local.engine.has_value(result) and not is_finite(result) and all(map(is_finite, inputs)):
        raise no_factors()
    return result


def _precision(x: Tensor) -> float:
    return float(np.finfo(local.engine.dtype(x)).eps)


@wide_op
def cholesky(x: TensorLike, upper: bool = False) -> Tensor:
    """Factor a positive definite `x` into `l @ l.T`; give the lower triangular `l`, or `l.T`."""
    lower = _sound(local.engine.cholesky(_hermitian(x)), x)
    return _adjoint(lower) if upper else lower


@wide_op
def cholesky_inverse(x: TensorLike, upper: bool = False) -> Tensor:
    """Invert a matrix, given the factor that `cholesky` made of it."""
    lower = _adjoint(_matrices(x, square=True)) if upper else _matrices(x, square=True)
    inverted = solve_triangular(lower, _identity_like(x), lower=True)
    return local.engine.matmul(_adjoint(inverted), inverted)


@wide_op
def det(x: TensorLike) -> Tensor:
    """Give the determinant."""
    return local.engine.det(_matrices(x, square=True))


@wide_op
def slogdet(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Give the sign of the determinant, and the logarithm of its absolute value."""
    sign, size = local.engine.slogdet(_matrices(x, square=True))
    return sign, OPS["real"](size)


@wide_op
def logdet(x: TensorLike) -> Tensor:
    """Give the logarithm of the determinant of a positive definite matrix."""
    return slogdet(x)[1]


@wide_op
def eig(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Give complex eigenvalues, in no set order, and eigenvectors as columns."""
    values, vectors = local.engine.eig(_matrices(x, square=True))
    return values, vectors


@wide_op
def eigh(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Give a symmetric or Hermitian matrix's rising eigenvalues, and eigenvectors as columns."""
    values, vectors = local.engine.eigh(_hermitian(x))
    return OPS["real"](values), vectors


@fusable
def inverse(x: Tensor) -> Tensor:
    """Invert square matrices."""
    return local.engine.solve(x, _identity_like(x))


@wide_op
def inv(x: TensorLike) -> Tensor:
    """Give the inverse."""
    return _sound(inverse(_matrices(x, square=True)), x)


@wide_op
def lu_factor(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Give the lower and upper factor in one matrix, and the row that each step swaps in."""
    factors, pivots = local.engine.lu(_matrices(x, square=True))
    return factors, pivots


@wide_op
def qr(x: TensorLike, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Give orthonormal columns `q` and an upper triangular `r`. "complete" makes `q` square."""
    complete = errors.one_of("mode", mode, ("reduced", "complete")) == "complete"
    q, r = local.engine.qr(_matrices(x), complete)
    return q, r


@wide_op
def svd(x: TensorLike, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """Give `u`, the falling singular values `s`, and `vh`; without `compute_uv`, only `s`."""
    engine = local.engine
    if not compute_uv:
        return engine.singular_values(_matrices(x))
    is_square = isinstance(x.shape[-1], int) and x.shape[-1] == _matrices(x).shape[-2]
    return tuple(engine.svd(_matrices(x), full_matrices and not is_square))


def _solved(solver: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    engine = local.engine
    is_vector = len(b.shape) in (1, len(_matrices(a, square=True).shape) - 1)
    columns = _matrices(b[..., None] if is_vector else b)
    batch = common_sizes(engine.shape(a)[:-2], engine.shape(columns)[:-2])
    x = _sound(solver(broadcast_batch(a, batch, 2), broadcast_batch(columns, batch, 2)), a, b)
    return x[..., 0] if is_vector else x


@wide_op
def solve(a: TensorLike, b: TensorLike) -> Tensor:
    """Give the `x` with `a @ x == b`. A `b` with one axis fewer than `a` holds vectors."""
    return _solved(local.engine.solve, a, b)


@wide_op
def solve_triangular(a: TensorLike, b: TensorLike, lower: bool = False) -> Tensor:
    """Like `solve`, reading only the upper triangle of `a`, or the lower."""
    return _solved(lambda a, b: local.engine.solve_triangular(a, b, lower), a, b)


def _longer_side(x: Tensor) -> Any:
    return max_size(*local.engine.shape(_matrices(x))[-2:])


@wide_op
@fusable
def pinv(x: TensorLike, rcond: float | None = None) -> Tensor:
    """Give the pseudoinverse. Singular values up to `rcond` times the largest count as zero."""
    engine = local.engine
    u, values, vh = engine.svd(_matrices(x), False)
    share = ew.multiply(10 * _precision(x), _longer_side(x)) if rcond is None else rcond
    counts = ew.greater(values, ew.multiply(values[..., :1], share))
    inverted = ew.where(counts, ew.reciprocal(ew.where(counts, values, 1)), 0)
    return engine.matmul(ew.multiply(_adjoint(vh), inverted[..., None, :]), _adjoint(u))


@wide_op
@fusable
def lstsq(a: TensorLike, b: TensorLike, rcond: float | None = None) -> Tensor:
    """Give the shortest `x` that brings `a @ x` closest to `b`. `rcond` is as in `pinv`."""
    if len(a.shape) != 2 or len(b.shape) not in (1, 2):
        raise ShapeError(
            f"Expected (m, n) and (m,) or (m, k), not {tuple(a.shape)}, {tuple(b.shape)}."
        )
    if rcond is None or (isinstance(rcond, (int, float)) and rcond < 0):
        rcond = ew.multiply(_precision(a), _longer_side(a) if rcond is None else 1)
    return OPS["matmul"](pinv(a, rcond), b)


@wide_op
@fusable
def matrix_rank(x: TensorLike, tol: float | None = None) -> Tensor:
    """Count, as int32, the singular values above `tol`; by default, above rounding errors."""
    values = local.engine.singular_values(_matrices(x))
    if tol is None:
        tol = ew.multiply(values[..., :1], ew.multiply(_precision(x), _longer_side(x)))
    return reductions.sum(ew.greater(values, tol), -1)


@numeric_op
def matrix_power(x: TensorLike, n: int) -> Tensor:
    """Multiply `n` copies of a square matrix, or of its inverse if `n` is negative."""
    engine, count = local.engine, abs(operator.index(n))
    factor, result = inv(x) if n < 0 else _matrices(x, square=True), None
    while count:
        if count % 2:
            result = factor if result is None else engine.matmul(result, factor)
        count //= 2
        factor = engine.matmul(factor, factor) if count else factor
    return engine.copy(_identity_like(x)) if result is None else result


@fusable
def vector_norm(x: Tensor, order: float, axes: Axes, keepdims: bool) -> Tensor:
    """Give the norm of all values along `axes`."""
    if order == 2:
        return reductions.root(reductions.sum(reductions.squared_size(x), axes, keepdims))
    sizes = ew.absolute(x)
    if math.isinf(order):
        return (reductions.max if order > 0 else reductions.min)(sizes, axes, keepdims)
    if order in (0, 1):
        return reductions.sum(sizes if order else ew.sign(sizes), axes, keepdims)
    return reductions.root(reductions.sum(reductions.root(sizes, order), axes, keepdims), 1 / order)


@wide_op
@fusable
def norm(
    x: TensorLike, ord: float | str | None = None, axis: Axis = None, keepdims: bool = False
) -> Tensor:
    """Give a norm of vectors along one axis, or of matrices on two. The gradient at zero is zero.

    By default it is the Euclidean one, of all values. For vectors, `ord` is any number; for
    matrices "fro", "nuc", or plus or minus 1, 2 or infinity, as in `numpy.linalg.norm`.
    """
    axes = many_axes(axis, len(x.shape))
    if ord is None and (axis is None or len(axes) in (1, 2)):
        return vector_norm(x, 2, axes, keepdims)
    if len(axes) == 1 and isinstance(ord, (int, float)):
        return vector_norm(x, ord, axes, keepdims)
    if len(axes) != 2 or ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"There is no norm with ord={ord!r} over {len(axes)} axes.")
    if ord == "fro":
        return vector_norm(x, 2, axes, keepdims)
    matrices = moveaxis(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        parts = local.engine.singular_values(matrices)
    else:
        parts = reductions.sum(ew.absolute(matrices), -2 if ord in (1, -1) else -1)
    pick = reductions.sum if isinstance(ord, str) else reductions.max if ord > 0 else reductions.min
    return expand_dims(pick(parts, -1), axes) if keepdims else pick(parts, -1)
