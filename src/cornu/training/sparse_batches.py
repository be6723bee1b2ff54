"""Takes SciPy's sparse matrices into a step as arrays of their entries."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cornu import tree
from cornu.common.state import local
from cornu.common.types import Nest
from cornu.core.variable_scope import VariableScope
from cornu.data.batches import is_sparse_matrix
from cornu.engines.base import Array
from cornu.layers.core.sparse_rows import SparseRows

_FEWEST_VALUES = 1 << 16
_GAIN = 32  # a dense product takes about so many values in the time of one entry


class _Entries(NamedTuple):
    """The arguments of `SparseRows`."""

    rows: Array
    columns: Array
    values: Array
    like: Array
    width: int


class SparseBatch(NamedTuple):
    """A batch with the entries of its sparse matrices."""

    data: Nest

    def opened(self) -> Nest:
        """Inside the step, give the batch for the model."""
        return tree.traverse(lambda x: SparseRows(*x) if type(x) is _Entries else None, self.data)


def _is_worth_it(matrix: Any) -> bool:
    return bool(math.prod(matrix.shape) >= max(_FEWEST_VALUES, _GAIN * matrix.nnz))


def _entries(matrix: Any) -> _Entries:
    count, width = matrix.shape
    # Compilers meet few sizes. The padding repeats a position, so that it touches no other row.
    found, spare = matrix.tocoo(), (0, (1 << (matrix.nnz - 1).bit_length()) - matrix.nnz)
    mode: Any = "edge" if matrix.nnz else "constant"
    rows, columns = (np.pad(x.astype("int32"), spare, mode) for x in (found.row, found.col))
    return _Entries(
        rows,
        columns,
        np.pad(found.data.astype("float32"), spare),
        np.zeros(count, "float32"),
        width,
    )


def with_entries(batch: Nest, may_stay: Callable[[SparseBatch], bool]) -> Nest:
    """Give a batch without SciPy's matrices. They become dense unless they `may_stay` sparse."""
    leaves, spec = tree.flatten_with_spec(batch)
    if not any(type(x) is not np.ndarray and is_sparse_matrix(x) for x in leaves):
        return batch
    if any(is_sparse_matrix(x) and _is_worth_it(x) for x in leaves):
        kept = [
            x if not is_sparse_matrix(x) else _entries(x) if _is_worth_it(x) else x.toarray()
            for x in leaves
        ]
        found = SparseBatch(spec.unflatten(kept))
        if may_stay(found):
            return found
    return spec.unflatten([x.toarray() if is_sparse_matrix(x) else x for x in leaves])


def only_dense_reads(call: Callable[[Nest], Any], batch: SparseBatch) -> bool:
    """Run a user's `call` without effects, and tell whether it needs no dense form of the batch."""
    data = batch.opened()
    try:
        with local.engine.no_gradients(), VariableScope():
            outputs = call(data)
    except Exception:  # as from an engine's own code; the real step reports any other fault
        return False
    is_returned = any(type(y) is SparseRows for y in tree.flatten(outputs))
    return not is_returned and not any(
        type(x) is SparseRows and x.was_made_dense for x in tree.flatten(data)
    )
