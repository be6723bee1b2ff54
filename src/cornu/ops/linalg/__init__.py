"""Linear algebra. Matrices are on the last two axes, and any others are a batch.

ONNX and OpenVINO have no decompositions, so the ops that need one cannot be exported. The OpenVINO
backend runs them on NumPy, with a warning.
"""

# ruff: noqa: I001
# fmt: off
from cornu.ops.linalg.decompositions import cholesky, det, eig, eigh, lu_factor, qr, svd
from cornu.ops.linalg.norms import norm
from cornu.ops.linalg.solvers import (
    cholesky_inverse, inv, lstsq, matrix_power, matrix_rank, pinv, solve, solve_triangular,
)
from cornu.transforms import jvp

__all__ = [
    "cholesky", "cholesky_inverse", "det", "eig", "eigh", "inv", "jvp", "lstsq", "lu_factor",
    "matrix_power", "matrix_rank", "norm", "pinv", "qr", "solve", "solve_triangular", "svd",
]
