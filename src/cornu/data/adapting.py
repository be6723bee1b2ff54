"""Iterates over any kind of data in batches, for the `adapt` of preprocessing layers."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from cornu import tree
from cornu.common import errors
from cornu.common.types import Nest
from cornu.core.conversion import to_numpy
from cornu.core.host_values import as_array
from cornu.data.arrays import release_pages
from cornu.data.batches import as_arrays, count_samples, is_sparse_matrix, is_strings
from cornu.data.data_spec import DataSpec
from cornu.data.dataset import ENDLESS
from cornu.data.feed import is_dataset
from cornu.data.py_dataset import PyDataset
from cornu.engines import registry

_VALUES_AT_ONCE = 1 << 20


def batches_of(
    data: Any, data_spec: DataSpec, batch_size: int | None = None, steps: int | None = None
) -> Iterator[Nest]:
    """Yield the inputs in `data` as arrays, without holding more than a batch of a dataset.

    Args:
        data: Arrays, lists, a table, a list of batches or a dataset. Targets are left out.
        data_spec: What the layer takes.
        batch_size: For data that is no dataset; by default many samples, or with `steps` 32.
        steps: The most batches to give.
    """
    steps = steps if steps is None else errors.whole_number("steps", steps)
    if is_dataset(data) or _is_list_of_batches(data):
        if steps is None and _is_endless(data):
            raise ValueError("The dataset never ends. Pass `steps`, or only a part of it.")
        batches = (part for element in data for part in _parts(_inputs(element), data_spec))
    else:
        size = batch_size or (steps and 32)
        batches = (b for part in _parts(data, data_spec) for b in _cut(part, size))
    is_empty = True
    for batch in itertools.islice(batches, steps):
        is_empty = False
        yield batch
    if is_empty:
        raise ValueError("There is no data to adapt to.")


def _is_list_of_batches(data: Any) -> bool:
    first = data[0] if isinstance(data, list) and data else None
    return isinstance(first, (tuple, dict)) or len(getattr(first, "shape", ())) > 0


def _is_endless(data: Any) -> bool:
    if isinstance(data, PyDataset):
        return data.num_batches is None
    if hasattr(data, "cardinality"):
        return int(data.cardinality()) == ENDLESS
    return hasattr(data, "to_iter_dataset") and len(data) == sys.maxsize


def _inputs(element: Nest) -> Nest:
    if not isinstance(element, (tuple, list)) or not element or is_strings(element):
        return element
    has_parts = isinstance(element, tuple) or any(getattr(x, "shape", ()) for x in element)
    return element[0] if has_parts else element


def _parts(data: Any, data_spec: DataSpec) -> Iterator[Nest]:
    """Yield `data` as arrays: all at once, or row by row if the rows differ in length."""
    owner = registry.owner(data)
    data = data.to_list() if owner is not None and owner.is_ragged(data) else data
    is_rows = isinstance(data, list) and all(isinstance(row, (list, tuple)) for row in data)
    if is_rows and len({len(row) for row in data}) != 1:
        yield from (as_array([row]) for row in data if row)
    else:
        yield as_arrays(data, _sliceable, data_spec._replace(raw=True))


def _sliceable(part: Any) -> Any:
    if is_sparse_matrix(part):
        return part.tocsr()
    return part if isinstance(part, np.memmap) else as_array(part)


def _cut(data: Nest, size: int | None) -> Iterator[Nest]:
    leaves = tree.flatten(data)
    if not all(x.ndim for x in leaves):
        yield data
        return
    if not leaves or not leaves[0].shape[0]:
        return
    size = size or max(_VALUES_AT_ONCE // max(sum(math.prod(x.shape[1:]) for x in leaves), 1), 1)
    for start in range(0, count_samples(data, None, None), errors.whole_number("batch_size", size)):
        yield tree.pack_sequence_as(data, [to_numpy(x[start : start + size]) for x in leaves])
        for leaf in leaves:
            release_pages(leaf)
