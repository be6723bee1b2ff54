"""Diagonals and triangles. Diagonal `k` lies above the main one, or below it if negative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import DTypeLike, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.ops.dispatch import one_axis, op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.manipulation import moveaxis
from cornu.ops.sizes import flat, max_size, min_size, pad_axis, positions
from cornu.ops.tensors import as_sizes, resolve_dtype


def _offsets(rows: Any, columns: Any) -> Tensor:
    """Return `column - row`, the number of the diagonal, for each element of a matrix."""
    rows, columns = as_sizes((rows, rows if columns is None else columns))
    for name, size in (("N", rows), ("M", columns)):
        if isinstance(size, (int, float)):
            errors.whole_number(name, size, least=0)
    return positions(columns) - positions(rows)[:, None]


def eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None) -> Tensor:  # noqa: N803
    """Create a matrix with ones on one diagonal and zeros elsewhere.

    Args:
        N: The number of rows.
        M: The number of columns. None means `N`.
        k: Which diagonal: 0 is the main one, positive is above it and negative below.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.

    Example:
        >>> ops.eye(2, 3, k=1).tolist()
        [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    return to_tensor(ew.equal(_offsets(N, M), k), resolve_dtype(dtype))


def identity(n: int, dtype: DTypeLike = None) -> Tensor:
    """Create an identity matrix.

    Args:
        n: The number of rows and columns.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.

    Example:
        >>> ops.identity(2).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None) -> Tensor:  # noqa: N803
    """Create a matrix with ones on and below a diagonal, such as a causal attention mask.

    Args:
        N: The number of rows.
        M: The number of columns. None means `N`.
        k: Which diagonal: 0 is the main one, positive is above it and negative below.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.

    Example:
        >>> ops.tri(3, dtype="int32").tolist()
        [[1, 0, 0], [1, 1, 0], [1, 1, 1]]
    """
    return to_tensor(ew.less_equal(_offsets(N, M), k), resolve_dtype(dtype))


def _triangle(x: Tensor, test: Callable[..., Tensor], k: int) -> Tensor:
    engine, _ = local.engine, one_axis(0, len(x.shape))
    *_, rows, columns = engine.shape(x) * 2  # a vector stands for each row of a square
    return engine.where(test(_offsets(rows, columns), k), x, engine.number(0, engine.dtype(x)))


@op
@fusable
def tril(x: TensorLike, k: int = 0) -> Tensor:
    """Keep the lower triangle of each matrix, and set what is above diagonal `k` to zero.

    Args:
        x: Matrices, of shape `(..., m, n)`.
        k: Which diagonal: 0 is the main one, positive is above it and negative below.

    Example:
        >>> ops.tril([[1, 2], [3, 4]]).tolist()
        [[1, 0], [3, 4]]
    """
    return _triangle(x, ew.less_equal, k)


@op
@fusable
def triu(x: TensorLike, k: int = 0) -> Tensor:
    """Keep the upper triangle of each matrix, and set what is below diagonal `k` to zero.

    Args:
        x: Matrices, of shape `(..., m, n)`.
        k: Which diagonal: 0 is the main one, positive is above it and negative below.

    Example:
        >>> ops.triu([[1, 2], [3, 4]]).tolist()
        [[1, 2], [0, 4]]
    """
    return _triangle(x, ew.greater_equal, k)


@op
@fusable
def diagonal(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Extract a diagonal of the matrices on two axes.

    Args:
        offset: Which diagonal: 0 is the main one, positive is above it and negative below.
        axis1: The axis of the rows. For a batch of matrices, pass -2.
        axis2: The axis of the columns. For a batch of matrices, pass -1.

    Returns:
        `x` without those two axes, and with the diagonal as a new last axis.

    Example:
        >>> ops.diagonal([[1, 2], [3, 4]]).tolist()
        [1, 4]
    """
    engine, rank = local.engine, len(x.shape)
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    *_, rows, columns = engine.shape(x)
    down, across = max(-offset, 0), max(offset, 0)
    steps = positions(max_size(min_size(rows - down, columns - across), 0))
    indices = ew.add(ew.multiply(steps, columns + 1), down * columns + across)
    return engine.take(flat(x, rank - 2), indices, rank - 2)


@op
@fusable
def trace(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Sum a diagonal of the matrices on two axes.

    Args:
        offset: Which diagonal: 0 is the main one, positive is above it and negative below.
        axis1: The axis of the rows. For a batch of matrices, pass -2.
        axis2: The axis of the columns. For a batch of matrices, pass -1.

    Example:
        >>> int(ops.trace([[1, 2], [3, 4]]))
        5
    """
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1)


@op
@fusable
def diagflat(x: TensorLike, k: int = 0) -> Tensor:
    """Flatten `x`, and put it on a diagonal of a square matrix of zeros.

    Args:
        k: Which diagonal: 0 is the main one, positive is above it and negative below.

    Example:
        >>> ops.diagflat([[1], [2]]).tolist()
        [[1, 0], [0, 2]]
    """
    engine, row = local.engine, pad_axis(flat(x), 0, max(k, 0), max(-k, 0))
    on_diagonal = ew.equal(_offsets(engine.shape(row)[0], None), k)
    return engine.where(on_diagonal, row, engine.number(0, engine.dtype(x)))


@op
def diag(x: TensorLike, k: int = 0) -> Tensor:
    """Extract a diagonal from a matrix, or build a diagonal matrix from a vector.

    Args:
        x: A matrix or a vector.
        k: Which diagonal: 0 is the main one, positive is above it and negative below.

    Example:
        >>> ops.diag([1, 2]).tolist()
        [[1, 0], [0, 2]]
        >>> ops.diag([[1, 2], [3, 4]]).tolist()
        [1, 4]
    """
    if len(x.shape) not in (1, 2):
        raise ShapeError(f"`diag` takes a vector or a matrix, not shape {tuple(x.shape)}.")
    return diagflat(x, k) if len(x.shape) == 1 else diagonal(x, k)
