"""Sums that keep counting where float32 stops: at 2 ** 24, adding one changes nothing.

JAX may have no wider type. So a long batch is summed in blocks, each of which is exact for whole
numbers, and a running total keeps what rounding took from it in a remainder (Kahan, 1965).
"""

from __future__ import annotations

import math
from typing import Any

from cornu import ops
from cornu.common import dtypes
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.core.variable import Variable
from cornu.ops.fusable import fusable
from cornu.ops.sizes import pad_axis

_BLOCK = 4096
_SMALL = 2**20


def _is_one_block(rows: Any, size: int = _BLOCK) -> bool:
    return isinstance(rows, int) and rows <= size


def block_sums(x: Tensor) -> Tensor:
    """Sum the rows of `x` in blocks. The first axis of the result has one sum for each."""
    rows, *rest = ops.shape(x)
    if _is_one_block(rows):
        return ops.sum(x, 0, keepdims=True)
    blocks = rows // _BLOCK + 1
    padded = pad_axis(x, 0, 0, blocks * _BLOCK - rows)
    return ops.sum(ops.reshape(padded, (blocks, _BLOCK, *rest)), 1)


def total_of(x: Tensor) -> Tensor:
    """Sum all of `x` for `accumulate`: to a scalar, or to a vector with the sums of blocks."""
    return ops.sum(x) if _is_one_block(math.prod(ops.shape(x))) else block_sums(ops.ravel(x))


def block_histograms(cells: Tensor, weights: Tensor, count: int) -> Tensor:
    """Sum a vector of weights by their `count` cells, which gives the shape (blocks, count)."""
    rows, size = ops.shape(cells)[0], min(max(_BLOCK, count), 2**24)
    if _is_one_block(rows, size):
        return ops.expand_dims(ops.segment_sum(weights, cells, count), 0)
    blocks = rows // size + 1
    cells = ops.arange(rows, dtype="int32") // size * count + cells
    return ops.reshape(ops.segment_sum(weights, cells, blocks * count), (blocks, count))


def accumulate(total: Variable, remainder: Variable, amount: TensorLike) -> None:
    """Add `amount` to `total`. With one more axis, it holds the sums of blocks."""
    engine, amount = local.engine, to_tensor(amount, total.dtype)
    rank, is_float = len(amount.shape), total.dtype in dtypes.FLOATS
    if rank > len(total.shape) and (_is_one_block(amount.shape[0], 1) or not is_float):
        amount, rank = ops.sum(amount, 0), rank - 1
    if not is_float:
        total.assign_add(amount)
        return
    if local.variable_scope is None and local.replica is None and not (rank or total.shape):
        # Run eagerly, the remainder costs a dozen kernels, and a small count has none.
        new = engine.add(total._stored(), amount)
        if (number := engine.peek(new)) is not None and abs(number) < _SMALL:
            total.assign(new)
            return
    # Replicas' changes add up, so only one of them may move the remainder into the total.
    carries = local.replica is None or not local.replica.index or total.aggregation != "sum"
    new, left = _compensated_add(total._uncast(), remainder._uncast(), amount, carries)
    total.assign(new)
    remainder.assign(left)


@fusable
def _compensated_add(
    total: Tensor, remainder: Tensor, amount: Tensor, carries: bool
) -> tuple[Tensor, Tensor]:
    engine = local.engine
    if len(amount.shape) > len(total.shape):
        coarse = ops.round(ops.where(ops.isfinite(amount), amount, 0) / _BLOCK) * _BLOCK
        total, error = _two_sum(total, ops.sum(coarse, 0))  # these add up without rounding
        amount = ops.sum(amount - coarse, 0) + ops.where(ops.isfinite(total), error, 0)
    if carries:
        # The remainder is stale if a subclass has reset the total, and NaN if that is infinite.
        is_valid = engine.less(engine.abs(remainder), engine.abs(total))
        amount = engine.where(is_valid, engine.add(amount, remainder), amount)
    new = engine.add(total, amount)
    lost = engine.subtract(amount, engine.subtract(new, total))
    return new, lost if carries else engine.add(remainder, lost)


def _two_sum(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Give the rounded sum, and exactly what it lacks."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)
