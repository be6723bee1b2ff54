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
    """Solve the linear system `a @ x = b` for `x`. It is more accurate than using `inv(a)`.

    Args:
        a: Square matrices, of shape `(..., n, n)`.
        b: Right-hand sides, of shape `(..., n, k)`. If `b` has one axis, or one fewer than `a`, it
            holds vectors, `(..., n)`.

    Raises:
        ValueError: If a matrix is singular. Compiled JAX returns NaN or infinity instead.

    Example:
        >>> y = ops.solve([[2.0, 1.0], [1.0, 3.0]], [4.0, 7.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([1., 2.], dtype=float32)
    """
    return _solve_with(local.engine.solve, a, b)


@wide_op
def solve_triangular(a: TensorLike, b: TensorLike, lower: bool = False) -> Tensor:
    """Solve `a @ x = b` for a triangular `a`, by substitution, which is faster than `solve`.

    Args:
        a: Square matrices, of shape `(..., n, n)`. Only one triangle is read.
        b: Right-hand sides, of shape `(..., n, k)`. If `b` has one axis, or one fewer than `a`, it
            holds vectors, `(..., n)`.
        lower: Whether to read the lower triangle of `a`, instead of the upper.

    Example:
        >>> ops.solve_triangular([[2.0, 1.0], [0.0, 4.0]], [4.0, 8.0]).tolist()
        [1.0, 2.0]
    """
    return _solve_with(lambda a, b: local.engine.solve_triangular(a, b, lower), a, b)


@fusable
def inverse(x: Tensor) -> Tensor:
    """Invert square matrices."""
    return local.engine.solve(x, identity_like(x))


@wide_op
def inv(x: TensorLike) -> Tensor:
    """Invert square matrices. To multiply by an inverse, prefer `solve`.

    Args:
        x: Square matrices, of shape `(..., n, n)`.

    Raises:
        ValueError: If a matrix is singular. Compiled JAX returns NaN or infinity instead.

    Example:
        >>> ops.inv([[2.0, 0.0], [0.0, 4.0]]).tolist()
        [[0.5, 0.0], [0.0, 0.25]]
    """
    return check_solved(inverse(check_matrices(x, square=True)), x)


@wide_op
def cholesky_inverse(x: TensorLike, upper: bool = False) -> Tensor:
    """Invert a positive definite matrix, given its Cholesky factor.

    Args:
        x: The triangular factor from `cholesky`, of shape `(..., n, n)`.
        upper: Whether it is the upper factor, instead of the lower.

    Example:
        >>> ops.cholesky_inverse(ops.cholesky([[4.0, 0.0], [0.0, 1.0]])).tolist()
        [[0.25, 0.0], [0.0, 1.0]]
    """
    lower = adjoint(check_matrices(x, square=True)) if upper else check_matrices(x, square=True)
    inverted = solve_triangular(lower, identity_like(x), lower=True)
    return local.engine.matmul(adjoint(inverted), inverted)


@numeric_op
def matrix_power(x: TensorLike, n: int) -> Tensor:
    """Raise square matrices to an integer power, by repeated matrix products.

    Args:
        x: Square matrices, of shape `(..., n, n)`.
        n: The exponent. Zero gives the identity, and a negative one powers of the inverse.

    Example:
        >>> ops.matrix_power([[1, 1], [1, 0]], 5).tolist()
        [[8, 5], [5, 3]]
    """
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
    """Compute the Moore-Penrose pseudoinverse, which singular and non-square matrices also have.

    Args:
        x: Matrices, of shape `(..., m, n)`.
        rcond: Singular values up to `rcond` times the largest count as zero. None means
            `10 * max(m, n)` times the machine epsilon of the dtype.

    Returns:
        Matrices of shape `(..., n, m)`.

    Example:
        >>> y = ops.pinv([[1.0], [1.0]])
        >>> ops.convert_to_numpy(y).round(2)
        array([[0.5, 0.5]], dtype=float32)
    """
    engine = local.engine
    u, values, vh = engine.svd(check_matrices(x), False)
    cutoff = ew.multiply(10 * _machine_epsilon(x), _longer_side(x)) if rcond is None else rcond
    is_kept = ew.greater(values, ew.multiply(values[..., :1], cutoff))
    inverted = ew.where(is_kept, ew.reciprocal(ew.where(is_kept, values, 1)), 0)
    return engine.matmul(ew.multiply(adjoint(vh), inverted[..., None, :]), adjoint(u))


@wide_op
@fusable
def lstsq(a: TensorLike, b: TensorLike, rcond: float | None = None) -> Tensor:
    """Find the `x` that minimises `norm(a @ x - b)`: the least-squares solution.

    If there are several, it is the one with the smallest norm.

    Args:
        a: A matrix of shape `(m, n)`. Batches are not supported.
        b: The targets, of shape `(m,)` or `(m, k)`.
        rcond: Singular values of `a` up to `rcond` times the largest count as zero. None means
            `max(m, n)` times the machine epsilon, and a negative number the epsilon itself.

    Returns:
        Only the solution, of shape `(n,)` or `(n, k)`.

    Example:
        >>> y = ops.lstsq([[0.0, 1.0], [1.0, 1.0], [2.0, 1.0]], [1.0, 3.0, 5.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([2., 1.], dtype=float32)
    """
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
    """Compute the rank of matrices, as int32, by counting their singular values above `tol`.

    Args:
        x: Matrices, of shape `(..., m, n)`.
        tol: The threshold. None means the largest singular value times `max(m, n)` times the
            machine epsilon of the dtype.

    Example:
        >>> int(ops.matrix_rank([[1.0, 2.0], [2.0, 4.0]]))
        1
    """
    values = local.engine.singular_values(check_matrices(x))
    if tol is None:
        tol = ew.multiply(values[..., :1], ew.multiply(_machine_epsilon(x), _longer_side(x)))
    return reductions.sum(ew.greater(values, tol), -1)
