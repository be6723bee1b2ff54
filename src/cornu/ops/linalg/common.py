"""What the linear algebra ops share. Matrices are on the last two axes; the others are a batch."""

from __future__ import annotations

from typing import Any

from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.conversion import shapes_differ
from cornu.ops.diagnosis import singular_matrix_error
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.complex_numbers import conj
from cornu.ops.numpy.diagonals import eye
from cornu.ops.numpy.manipulation import swapaxes
from cornu.ops.sizes import broadcast_batch


def check_matrices(x: Tensor, square: bool = False) -> Tensor:
    """Return `x`, after checking that it holds matrices, or square ones."""
    shape = tuple(x.shape)
    if len(shape) < 2 or (square and shapes_differ(shape[-2:-1], shape[-1:])):
        raise ShapeError(f"Expected {'square ' * square}matrices, but got shape {shape}.")
    return x


def adjoint(x: Tensor) -> Tensor:
    """Return the conjugate transpose."""
    return conj(swapaxes(x, -1, -2))


def hermitian_part(x: Tensor) -> Tensor:
    """Average `x` with its adjoint: engines differ on which triangle they read."""
    return (check_matrices(x, square=True) + adjoint(x)) * 0.5


def identity_like(x: Tensor) -> Tensor:
    """Return identity matrices with the shape and dtype of `x`."""
    *batch, _, size = local.engine.shape(x)
    return broadcast_batch(eye(size, dtype=local.engine.dtype(x)), batch, 2)


def check_solved(result: Tensor, *inputs: Tensor) -> Tensor:
    """Where some engines raise, others give NaN or infinity. Raise on all, if values are known."""

    def is_finite(x: Tensor) -> Any:
        return reductions.all(ew.isfinite(x))

    if local.engine.has_value(result) and not is_finite(result) and all(map(is_finite, inputs)):
        raise singular_matrix_error()
    return result
