"""Takes SciPy's sparse matrices into a step as arrays of their entries."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cornu import tree
from cornu.common.types import Nest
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


def _entries(matrix: Any, may_stay: bool) -> _Entries | Array:
    count, width = matrix.shape
    if not may_stay or count * width < max(_FEWEST_VALUES, _GAIN * matrix.nnz):
        return matrix.toarray()  # type: ignore[no-any-return]
    # Compilers meet few sizes. The padding repeats a position, so that it touches no other row.
    found, spare = matrix.tocoo(), (0, (1 << (matrix.nnz - 1).bit_length()) - matrix.nnz)
    mode: Any = "edge" if matrix.nnz else "constant"
    rows, columns = (np.pad(x.astype("int32"), spare, mode) for x in (found.row, found.col))
    return _Entries(rows, columns, np.pad(found.data, spare), np.zeros(count, "float32"), width)


def with_entries(batch: Nest, may_stay: bool) -> Nest:
    """Give a batch without SciPy's matrices. They become dense unless they `may_stay` sparse."""
    leaves, spec = tree.flatten_with_spec(batch)
    if not any(type(x) is not np.ndarray and is_sparse_matrix(x) for x in leaves):
        return batch
    leaves = [_entries(x, may_stay) if is_sparse_matrix(x) else x for x in leaves]
    batch = spec.unflatten(leaves)
    return SparseBatch(batch) if _Entries in map(type, leaves) else batch
