"""What a batch consists of, and how users' data becomes one."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu import tree
from cornu.core.conversion import (
    to_host,
    to_numpy,
)
from cornu.engines import registry
from cornu.engines.base import Array
from cornu.errors import ShapeError
from cornu.state import local
from cornu.types import Nest


def pack_x_y_sample_weight(x: Nest, y: Nest = None, sample_weight: Nest = None) -> Nest:
    """Make the `data` that a step takes, leaving out what is None at the end."""
    if sample_weight is not None:
        return x, y, sample_weight
    if y is not None:
        return x, y
    return (x,) if isinstance(x, (tuple, list)) else x


def unpack_x_y_sample_weight(data: Nest) -> tuple[Nest, Nest, Nest]:
    """Split a step's `data` into inputs, targets and sample weights, with None for missing ones."""
    parts = tuple(data) if isinstance(data, (tuple, list)) else (data,)
    if not 1 <= len(parts) <= 3:
        raise ValueError(
            f"Data comes as x, (x, y) or (x, y, sample_weight), not in {len(parts)} parts."
        )
    x, y, sample_weight = (*parts, None, None)[:3]
    return x, y, sample_weight


def is_sparse_matrix(x: Any) -> bool:
    """Tell whether `x` is one of SciPy's sparse matrices or arrays."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(x))


def _column(name: Any, series: Any) -> Array:
    if series.isna().any():
        row = series.index[series.isna().to_numpy().argmax()]
        raise ValueError(
            f"Column {name!r} has missing values, first in row {row!r}. Fill them in or drop them."
        )
    values = np.asarray(series)
    if values.dtype.kind == "O" and all(
        isinstance(v, (int, float, np.number, np.bool_)) for v in values
    ):
        values = np.array(values.tolist())
    if values.dtype.kind in "OSUMm":
        odd = next((v for v in series if not isinstance(v, (int, float, np.number))), series.dtype)
        raise ValueError(
            f"Column {name!r} holds {odd!r}, which is no number. Encode it, or drop it."
        )
    return values


def _from_pandas(part: Any) -> Array | None:
    """Give a table's numbers as a matrix, also for a single column."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(part, (pandas.DataFrame, pandas.Series)):
        return None
    columns = [(part.name, part)] if part.ndim == 1 else list(part.items())
    if not columns:
        raise ShapeError("The DataFrame has no columns.")
    return np.stack([_column(*column) for column in columns], 1)


def as_arrays(data: Nest, convert: Callable[[Any], Any] = to_numpy) -> Nest:
    """Give nested data with `convert` applied to each array. A list of numbers is one array."""
    if data is None or (type(data) is np.ndarray and data.dtype.kind in "biuf"):
        return None if data is None else convert(data)

    def visit(part: Any) -> Any:
        if tree.is_nested(part):
            first = part
            while isinstance(first, list) and first:
                first = first[0]
            if not isinstance(first, (int, float, np.generic)):
                return None
        elif part is None:
            return None
        elif not (hasattr(part, "shape") or isinstance(part, (int, float))):
            raise TypeError(
                "Data must be arrays or tensors, perhaps in lists or dicts, not a "
                f"{type(part).__name__}."
            )
        table = _from_pandas(part)
        array = convert(part if table is None else table)
        if isinstance(array, np.ndarray):
            to_host(array[:0] if array.ndim else array)  # refuses text
        return array

    return tree.traverse(visit, data)


def _for_a_step(part: Any, copies: bool) -> Any:
    owner = registry.owner(part)
    if owner is local.engine and not (
        owner.is_ragged(part) or owner.is_sparse(part) or getattr(part, "is_sparse", False)
    ):
        # It stays where it is, and native code may count on its dtype.
        return owner.copy(part) if copies and owner.updates_in_place else part
    array = to_numpy(part)
    narrow = to_host(array)
    return narrow.copy() if copies and narrow is array else narrow


def as_batch(given: Nest, copies: bool) -> Nest:
    """Give what a dataset has yielded as a step's `data`: arrays, or this engine's tensors.

    `copies` is for sources that may fill the same buffers again while a batch is waiting.
    """
    if given is None:
        raise ValueError("The dataset gave None in place of a batch. Yield `(x, y)`, or `x` alone.")
    convert = functools.partial(_for_a_step, copies=copies)
    if type(given) in (list, tuple):
        return tuple(as_arrays(part, convert) for part in given)
    return as_arrays(given, convert)


def count_samples(x: Nest, y: Nest, sample_weight: Nest) -> int:
    """Give the size of the first axis, which all arrays must have in common."""
    parts = {"x": x, "y": y, "sample_weight": sample_weight}
    shapes = {
        name: [tuple(a.shape) for a in tree.flatten(part) if a is not None]
        for name, part in parts.items()
        if part is not None
    }
    counts = {shape[:1] for group in shapes.values() for shape in group}
    if len(counts) != 1 or counts & {(), (0,)}:
        found = "; ".join(f"{name}: {', '.join(map(str, group))}" for name, group in shapes.items())
        raise ShapeError(
            "All arrays need the same number of samples, at least one, on their first axis. "
            f"Their shapes are {found}."
        )
    return int(counts.pop()[0])


def form_of(batch: Nest) -> object:
    """Give what is equal for batches that differ only in values and in the number of samples."""
    leaves, spec = tree.flatten_with_spec(batch)
    return spec, *[None if a is None else tuple(a.shape[1:]) for a in leaves]
