"""A batch of sparse rows inside a step, on any engine."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.conversion import to_tensor
from cornu.core.lookups import take_rows
from cornu.core.variable import Variable
from cornu.engines.operators import Operators
from cornu.ops.segments import segment_reduce


class SparseRows(Operators):
    """Stands for a matrix of float32. `Dense` uses its entries; anything else makes it dense.

    Args:
        rows: The row of each entry.
        columns: Its column.
        values: Its value.
        like: A vector with an element for each row.
        width: The number of columns.
    """

    dtype, ndim = "float32", 2
    was_made_dense = False

    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, like: Tensor, width: int):
        self.rows, self.columns, self.values = rows, columns, values
        self.count, self._shape = local.engine.shape(like)[0], (like.shape[0], width)
        self._keras_mask = self._cornu_logits = None

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._shape

    def times(self, kernel: Variable, dtype: str) -> Tensor:
        """Give the product with a matrix, summed in at least float32."""
        wide: Any = "float64" if dtype == "float64" else "float32"
        terms = (
            to_tensor(take_rows(kernel, self.columns), wide) * to_tensor(self.values, wide)[:, None]
        )
        return to_tensor(segment_reduce(terms, self.rows, self.count, "sum", False), dtype)

    def _as_tensor(self) -> Tensor:
        self.was_made_dense = True
        return ops.scatter(
            ops.stack([self.rows, self.columns], 1), self.values, (self.count, self.shape[1])
        )
