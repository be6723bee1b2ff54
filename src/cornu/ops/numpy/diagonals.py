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
    """Give the number of the diagonal that each place of a matrix lies on."""
    rows, columns = as_sizes((rows, rows if columns is None else columns))
    for name, size in (("N", rows), ("M", columns)):
        if isinstance(size, (int, float)):
            errors.whole_number(name, size, least=0)
    return positions(columns) - positions(rows)[:, None]


def eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None) -> Tensor:  # noqa: N803
    """Make `N` rows of `M` values, by default as many, with ones on a diagonal."""
    return to_tensor(ew.equal(_offsets(N, M), k), resolve_dtype(dtype))


def identity(n: int, dtype: DTypeLike = None) -> Tensor:
    """Make the identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None) -> Tensor:  # noqa: N803
    """Make `N` rows of `M` values, by default as many, with ones on and below a diagonal."""
    return to_tensor(ew.less_equal(_offsets(N, M), k), resolve_dtype(dtype))


def _triangle(x: Tensor, test: Callable[..., Tensor], k: int) -> Tensor:
    engine, _ = local.engine, one_axis(0, len(x.shape))
    *_, rows, columns = engine.shape(x) * 2  # a vector stands for each row of a square
    return engine.where(test(_offsets(rows, columns), k), x, engine.number(0, engine.dtype(x)))


@op
@fusable
def tril(x: TensorLike, k: int = 0) -> Tensor:
    """Zero what lies above a diagonal of the last two axes."""
    return _triangle(x, ew.less_equal, k)


@op
@fusable
def triu(x: TensorLike, k: int = 0) -> Tensor:
    """Zero what lies below a diagonal of the last two axes."""
    return _triangle(x, ew.greater_equal, k)


@op
@fusable
def diagonal(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Read a diagonal of the matrices on two axes, and put it on a new last axis."""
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
    """Add up what `diagonal` gives."""
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1)


@op
@fusable
def diagflat(x: TensorLike, k: int = 0) -> Tensor:
    """Make a square matrix with all values of `x` on a diagonal."""
    engine, row = local.engine, pad_axis(flat(x), 0, max(k, 0), max(-k, 0))
    on_diagonal = ew.equal(_offsets(engine.shape(row)[0], None), k)
    return engine.where(on_diagonal, row, engine.number(0, engine.dtype(x)))


@op
def diag(x: TensorLike, k: int = 0) -> Tensor:
    """Read a diagonal of a matrix, or make a matrix with a vector on that diagonal."""
    if len(x.shape) not in (1, 2):
        raise ShapeError(f"`diag` takes a vector or a matrix, not shape {tuple(x.shape)}.")
    return diagflat(x, k) if len(x.shape) == 1 else diagonal(x, k)
