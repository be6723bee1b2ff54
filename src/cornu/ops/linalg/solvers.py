"""Linear systems, inverses and least squares, with the rank and powers that rest on them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.ops.dispatch import numeric_op, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.linalg.common import (
    adjoint,
    check_matrices,
    check_solved,
    identity_like,
)
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.sizes import broadcast_batch, common_sizes, max_size


def _solve_with(solver: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    engine = local.engine
    is_vector = len(b.shape) in (1, len(check_matrices(a, square=True).shape) - 1)
    columns = check_matrices(b[..., None] if is_vector else b)
    batch = common_sizes(engine.shape(a)[:-2], engine.shape(columns)[:-2])
    x = check_solved(solver(broadcast_batch(a, batch, 2), broadcast_batch(columns, batch, 2)), a, b)
    return x[..., 0] if is_vector else x


@wide_op
def solve(a: TensorLike, b: TensorLike) -> Tensor:
    """Give the `x` with `a @ x == b`. A `b` with one axis fewer than `a` holds vectors."""
    return _solve_with(local.engine.solve, a, b)


@wide_op
def solve_triangular(a: TensorLike, b: TensorLike, lower: bool = False) -> Tensor:
    """Like `solve`, reading only the upper triangle of `a`, or the lower."""
    return _solve_with(lambda a, b: local.engine.solve_triangular(a, b, lower), a, b)


@fusable
def inverse(x: Tensor) -> Tensor:
    """Invert square matrices."""
    return local.engine.solve(x, identity_like(x))


@wide_op
def inv(x: TensorLike) -> Tensor:
    """Give the inverse."""
    return check_solved(inverse(check_matrices(x, square=True)), x)


@wide_op
def cholesky_inverse(x: TensorLike, upper: bool = False) -> Tensor:
    """Invert a matrix, given the factor that `cholesky` made of it."""
    lower = adjoint(check_matrices(x, square=True)) if upper else check_matrices(x, square=True)
    inverted = solve_triangular(lower, identity_like(x), lower=True)
    return local.engine.matmul(adjoint(inverted), inverted)


@numeric_op
def matrix_power(x: TensorLike, n: int) -> Tensor:
    """Multiply `n` copies of a square matrix, or of its inverse if `n` is negative."""
    engine, count = local.engine, abs(operator.index(n))
    factor, result = inv(x) if n < 0 else check_matrices(x, square=True), None
    while count:
        if count % 2:
            result = factor if result is None else engine.matmul(result, factor)
        count //= 2
        factor = engine.matmul(factor, factor) if count else factor
    return engine.copy(identity_like(x)) if result is None else result


def _machine_epsilon(x: Tensor) -> float:
    return float(np.finfo(local.engine.dtype(x)).eps)


def _longer_side(x: Tensor) -> Any:
    return max_size(*local.engine.shape(check_matrices(x))[-2:])


@wide_op
@fusable
def pinv(x: TensorLike, rcond: float | None = None) -> Tensor:
    """Give the pseudoinverse. Singular values up to `rcond` times the largest count as zero."""
    engine = local.engine
    u, values, vh = engine.svd(check_matrices(x), False)
    cutoff = ew.multiply(10 * _machine_epsilon(x), _longer_side(x)) if rcond is None else rcond
    is_kept = ew.greater(values, ew.multiply(values[..., :1], cutoff))
    inverted = ew.where(is_kept, ew.reciprocal(ew.where(is_kept, values, 1)), 0)
    return engine.matmul(ew.multiply(adjoint(vh), inverted[..., None, :]), adjoint(u))


@wide_op
@fusable
def lstsq(a: TensorLike, b: TensorLike, rcond: float | None = None) -> Tensor:
    """Give the shortest `x` that brings `a @ x` closest to `b`. `rcond` is as in `pinv`."""
    if len(a.shape) != 2 or len(b.shape) not in (1, 2):
        raise ShapeError(
            f"Expected (m, n) and (m,) or (m, k), not {tuple(a.shape)}, {tuple(b.shape)}."
        )
    if rcond is None or (isinstance(rcond, (int, float)) and rcond < 0):
        rcond = ew.multiply(_machine_epsilon(a), _longer_side(a) if rcond is None else 1)
    return OPS["matmul"](pinv(a, rcond), b)


@wide_op
@fusable
def matrix_rank(x: TensorLike, tol: float | None = None) -> Tensor:
    """Count, as int32, the singular values above `tol`; by default, above rounding errors."""
    values = local.engine.singular_values(check_matrices(x))
    if tol is None:
        tol = ew.multiply(values[..., :1], ew.multiply(_machine_epsilon(x), _longer_side(x)))
    return reductions.sum(ew.greater(values, tol), -1)
