"""Matrix decompositions, and determinants."""

from __future__ import annotations

from typing import Any

from cornu.common import errors
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.ops.dispatch import wide_op
from cornu.ops.linalg.common import (
    adjoint,
    check_matrices,
    check_solved,
    hermitian_part,
)


@wide_op
def cholesky(x: TensorLike, upper: bool = False) -> Tensor:
    """Factor a positive definite `x` into `l @ l.T`; give the lower triangular `l`, or `l.T`."""
    lower = check_solved(local.engine.cholesky(hermitian_part(x)), x)
    return adjoint(lower) if upper else lower


@wide_op
def eig(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Give complex eigenvalues, in no set order, and eigenvectors as columns."""
    values, vectors = local.engine.eig(check_matrices(x, square=True))
    return values, vectors


@wide_op
def eigh(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Give a symmetric or Hermitian matrix's rising eigenvalues, and eigenvectors as columns."""
    values, vectors = local.engine.eigh(hermitian_part(x))
    return OPS["real"](values), vectors


@wide_op
def lu_factor(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Give the lower and upper factor in one matrix, and the row that each step swaps in."""
    factors, pivots = local.engine.lu(check_matrices(x, square=True))
    return factors, pivots


@wide_op
def qr(x: TensorLike, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Give orthonormal columns `q` and an upper triangular `r`. "complete" makes `q` square."""
    complete = errors.one_of("mode", mode, ("reduced", "complete")) == "complete"
    q, r = local.engine.qr(check_matrices(x), complete)
    return q, r


@wide_op
def svd(x: TensorLike, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """Give `u`, the falling singular values `s`, and `vh`; without `compute_uv`, only `s`."""
    engine = local.engine
    if not compute_uv:
        return engine.singular_values(check_matrices(x))
    is_square = isinstance(x.shape[-1], int) and x.shape[-1] == check_matrices(x).shape[-2]
    return tuple(engine.svd(check_matrices(x), full_matrices and not is_square))


@wide_op
def det(x: TensorLike) -> Tensor:
    """Give the determinant."""
    return local.engine.det(check_matrices(x, square=True))


@wide_op
def slogdet(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Give the sign of the determinant, and the logarithm of its absolute value."""
    sign, size = local.engine.slogdet(check_matrices(x, square=True))
    return sign, OPS["real"](size)


@wide_op
def logdet(x: TensorLike) -> Tensor:
    """Give the logarithm of the determinant of a positive definite matrix."""
    return slogdet(x)[1]
