"""Matrix decompositions, and determinants."""

from __future__ import annotations

from typing import Any

import numpy as np

from cornu.common import errors
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.ops.dispatch import wide_op
from cornu.ops.linalg.common import (
    adjoint,
    check_matrices,
    check_solved,
    hermitian_part,
)
from cornu.ops.sizes import positions


@wide_op
def cholesky(x: TensorLike, upper: bool = False) -> Tensor:
    """Factor a positive definite matrix as `L @ L.T`, with `L` lower triangular.

    Args:
        x: Symmetric or Hermitian matrices, of shape `(..., n, n)`.
        upper: Whether to return the upper triangular factor, the conjugate transpose of `L`.

    Raises:
        ValueError: If a matrix is not positive definite. Compiled JAX returns NaN instead.

    Example:
        >>> ops.cholesky([[4.0, 2.0], [2.0, 10.0]]).tolist()
        [[2.0, 0.0], [1.0, 3.0]]
    """
    lower = check_solved(local.engine.cholesky(hermitian_part(x)), x)
    return adjoint(lower) if upper else lower


@wide_op
def eig(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Compute the eigenvalues and eigenvectors of square matrices.

    For symmetric ones, prefer `eigh`. The order of the values and the signs of the vectors depend
    on the backend. On NumPy the vectors have no gradient.

    Args:
        x: Square matrices, of shape `(..., n, n)`.

    Returns:
        A pair of complex tensors: the eigenvalues, `(..., n)`, and the eigenvectors as the columns
        of `(..., n, n)`.

    Example:
        >>> values, vectors = ops.eig([[1.0, 5.0], [0.0, 2.0]])
        >>> ops.sort(ops.real(values)).tolist()
        [1.0, 2.0]
    """
    values, vectors = local.engine.eig(check_matrices(x, square=True))
    return values, vectors


@wide_op
def eigh(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Compute the eigenvalues and eigenvectors of symmetric or Hermitian matrices.

    Args:
        x: Matrices of shape `(..., n, n)`. Each is first averaged with its conjugate transpose.

    Returns:
        A pair of the real eigenvalues in ascending order, `(..., n)`, and the orthonormal
        eigenvectors as the columns of `(..., n, n)`. Their signs depend on the backend.

    Example:
        >>> values, vectors = ops.eigh([[2.0, 1.0], [1.0, 2.0]])
        >>> ops.convert_to_numpy(values).round(2)
        array([1., 3.], dtype=float32)
    """
    values, vectors = local.engine.eigh(hermitian_part(x))
    return OPS["real"](values), vectors


@wide_op
def lu_factor(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Compute the LU decomposition of matrices, with partial pivoting.

    A singular matrix raises an error only on TensorFlow.

    Args:
        x: Matrices of shape `(..., m, n)`.

    Returns:
        A pair `(lu, pivots)`. `lu` holds `U` on and above the diagonal, and `L` below it, without
        its diagonal of ones. Step `i` swapped row `i` with row `pivots[i]`.

    Example:
        >>> lu, pivots = ops.lu_factor([[1.0, 3.0], [2.0, 4.0]])
        >>> lu.tolist(), pivots.tolist()
        ([[2.0, 4.0], [0.5, 1.0]], [1, 1])
    """
    m, n = check_matrices(x).shape[-2:]
    if not (isinstance(m, int) and isinstance(n, int)) or m == n:
        factors, pivots = local.engine.lu(x)
        return factors, pivots
    if m < n:  # the further columns only undergo the steps
        size = *local.engine.shape(x)[:-2], n - m, n
        rest = OPS["broadcast_to"](to_tensor(np.eye(n - m, n, m), local.engine.dtype(x)), size)
        factors, pivots = local.engine.lu(local.engine.concatenate([x, rest], len(x.shape) - 2))
        return factors[..., :m, :], pivots[..., :m]
    return _tall_lu(x, m, n)


def _tall_lu(x: Tensor, m: int, n: int) -> tuple[Tensor, Tensor]:
    """Eliminate column by column: columns added to make it square would swap further rows."""
    rows, columns, pivots = positions(m)[:, None], positions(n), []
    for k in range(n):
        best = OPS["argmax"](abs(x[..., k:, k : k + 1]), -2, True) + k
        is_best, is_own, is_below = (
            OPS[op](rows, at) for op, at in (("equal", best), ("equal", k), ("greater", k))
        )
        top = OPS["take_along_axis"](x, best, -2)
        x = OPS["where"](is_own, top, OPS["where"](is_best, x[..., k : k + 1, :], x))
        shares = OPS["divide_no_nan"](x[..., k : k + 1], top[..., k : k + 1])
        reduced = OPS["where"](columns > k, x - shares * top, OPS["where"](columns < k, x, shares))
        x = OPS["where"](is_below, reduced, x)
        pivots.append(best[..., 0, 0])
    return x, OPS["stack"](pivots, -1)


@wide_op
def qr(x: TensorLike, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Factor matrices as `q @ r`, where `q` has orthonormal columns and `r` is upper triangular.

    The signs depend on the backend.

    Args:
        x: Matrices, of shape `(..., m, n)`.
        mode: "reduced" gives the shapes `(..., m, k)` and `(..., k, n)`, where `k = min(m, n)`.
            "complete" gives `(..., m, m)` and `(..., m, n)`; its extra columns have no gradient on
            NumPy.

    Example:
        >>> q, r = ops.qr(ops.eye(4, 2))
        >>> tuple(q.shape), tuple(r.shape)
        ((4, 2), (2, 2))
    """
    complete = errors.one_of("mode", mode, ("reduced", "complete")) == "complete"
    q, r = local.engine.qr(check_matrices(x), complete)
    return q, r


@wide_op
def svd(x: TensorLike, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """Compute the singular value decomposition, `u @ diag(s) @ vh`.

    The signs of the singular vectors depend on the backend.

    Args:
        x: Matrices, of shape `(..., m, n)`.
        full_matrices: Whether `u` and `vh` are square. Otherwise they have the shapes `(..., m, k)`
            and `(..., k, n)`, where `k = min(m, n)`. The extra vectors have no gradient on NumPy.
        compute_uv: Whether to compute the singular vectors too.

    Returns:
        The tuple `(u, s, vh)`, or without `compute_uv` only `s`. The singular values `s` are in
        descending order.

    Example:
        >>> u, s, vh = ops.svd([[3.0, 0.0], [0.0, -4.0]])
        >>> s.tolist()
        [4.0, 3.0]
    """
    engine = local.engine
    if not compute_uv:
        return engine.singular_values(check_matrices(x))
    is_square = isinstance(x.shape[-1], int) and x.shape[-1] == check_matrices(x).shape[-2]
    return tuple(engine.svd(check_matrices(x), full_matrices and not is_square))


@wide_op
def det(x: TensorLike) -> Tensor:
    """Compute the determinant. For large matrices it may overflow, which `slogdet` avoids.

    Args:
        x: Square matrices, of shape `(..., n, n)`.

    Example:
        >>> round(float(ops.det([[1.0, 2.0], [3.0, 4.0]])), 3)
        -2.0
    """
    return local.engine.det(check_matrices(x, square=True))


@wide_op
def slogdet(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Compute the sign of the determinant, and the logarithm of its absolute value.

    Args:
        x: Square matrices, of shape `(..., n, n)`.

    Returns:
        A pair `(sign, log_abs_det)`. A singular matrix gives 0 and minus infinity.

    Example:
        >>> sign, log_abs_det = ops.slogdet([[1.0, 2.0], [3.0, 4.0]])
        >>> float(sign), round(float(log_abs_det), 3)
        (-1.0, 0.693)
    """
    sign, size = local.engine.slogdet(check_matrices(x, square=True))
    return sign, OPS["real"](size)


@wide_op
def logdet(x: TensorLike) -> Tensor:
    """Compute the logarithm of the determinant of positive definite matrices.

    Args:
        x: Matrices of shape `(..., n, n)`. A negative determinant gives the logarithm of its
            absolute value.

    Example:
        >>> round(float(ops.logdet([[2.0, 0.0], [0.0, 5.0]])), 3)
        2.303
    """
    return slogdet(x)[1]
