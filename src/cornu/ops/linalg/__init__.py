"""The ops of linear algebra."""

# ruff: noqa: I001
# fmt: off
from cornu.ops.linalg.matrices import (
    cholesky, cholesky_inverse, det, eig, eigh, inv, lstsq, lu_factor, matrix_power, matrix_rank,
    norm, pinv, qr, solve, solve_triangular, svd,
)
from cornu.transforms import jvp

__all__ = [
    "cholesky", "cholesky_inverse", "det", "eig", "eigh", "inv", "jvp", "lstsq", "lu_factor",
    "matrix_power", "matrix_rank", "norm", "pinv", "qr", "solve", "solve_triangular", "svd",
]
