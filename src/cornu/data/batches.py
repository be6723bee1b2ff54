"""What a batch consists of, and how users' data becomes one."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cornu import tree
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Nest
from cornu.core.conversion import to_host, to_numpy
from cornu.core.declared_dtypes import Declared
from cornu.core.host_values import as_array, is_text
from cornu.data.data_spec import NUMBERS, DataSpec, from_table, is_table
from cornu.engines import registry
from cornu.engines.base import Array

_TEXT_ADVICE = " For text, start the model with TextVectorization or StringLookup."


def pack_x_y_sample_weight(x: Nest, y: Nest = None, sample_weight: Nest = None) -> Nest:
    """Combine inputs, targets and sample weights into the `data` that `train_step` takes.

    Args:
        x: The inputs.
        y: The targets, if any.
        sample_weight: The weight of each sample, if any.

    Returns:
        `x`, `(x, y)` or `(x, y, sample_weight)`. A lone tuple or list is wrapped as `(x,)`.

    Example:
        >>> cornu.utils.pack_x_y_sample_weight("inputs", "targets")
        ('inputs', 'targets')
    """
    if sample_weight is not None:
        return x, y, sample_weight
    if y is not None:
        return x, y
    return (x,) if isinstance(x, (tuple, list)) else x


def unpack_x_y_sample_weight(data: Nest) -> tuple[Nest, Nest, Nest]:
    """Split a batch into `(x, y, sample_weight)`, as at the start of a custom `train_step`.

    Args:
        data: `x`, `(x,)`, `(x, y)` or `(x, y, sample_weight)`. Missing parts become None.

    Example:
        >>> cornu.utils.unpack_x_y_sample_weight(("inputs", "targets"))
        ('inputs', 'targets', None)
    """
    parts = tuple(data) if isinstance(data, (tuple, list)) else (data,)
    if not 1 <= len(parts) <= 3:
        raise ValueError(
            f"Data comes as x, (x, y) or (x, y, sample_weight), not in {len(parts)} parts."
        )
    x, y, sample_weight = (*parts, None, None)[:3]
    return x, y, sample_weight


def is_sparse_matrix(x: Any) -> bool:
    """Return whether `x` is one of SciPy's sparse matrices or arrays."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(x))


def as_sparse_matrix(x: Any) -> Any:
    """Return SciPy's form of any library's sparse matrix, and None for anything else."""
    if is_sparse_matrix(x):
        return x
    is_jax = type(x).__module__.startswith("jax.experimental.sparse")  # which are no `jax.Array`
    if (owner := registry.load("jax") if is_jax else registry.owner(x)) is None or len(
        x.shape
    ) != 2:
        return None
    if (entries := owner.stored_entries(x)) is None or entries[1].itemsize == 2:  # SciPy has none
        return None
    import scipy.sparse

    return scipy.sparse.csr_matrix((entries[1], entries[0].T), tuple(x.shape))


def as_arrays(
    data: Nest, convert: Callable[[Any], Any] = to_numpy, data_spec: DataSpec = NUMBERS
) -> Nest:
    """Return nested data with `convert` applied to each array. A list of numbers is one array."""
    if data is None or (type(data) is np.ndarray and data.dtype.kind in "biuf"):
        return None if data is None else convert(data)

    def visit(part: Any) -> Any:
        if part is None or (tree.is_nested(part) and not _is_one_array(part, data_spec)):
            return None
        if is_table(part):
            return tree.map_structure(convert, from_table(part, data_spec))
        if data_spec.raw and isinstance(part, (str, bytes, list, tuple)):
            part = _rectangular(part)
        elif not (hasattr(part, "shape") or isinstance(part, (int, float, list))):
            raise TypeError(
                "Data must be arrays or tensors, perhaps in lists or dicts, not a "
                f"{type(part).__name__}.{_TEXT_ADVICE * isinstance(part, (str, bytes))}"
            )
        array = part if data_spec.ragged and local.engine.is_ragged(part) else convert(part)
        if isinstance(array, np.ndarray) and not data_spec.raw:
            to_host(array[:0] if array.ndim else array)  # refuses text
        return array

    if data_spec.raw and len(data_spec.names) > 1 and isinstance(data, (list, tuple)):
        return type(data)(tree.traverse(visit, part) for part in data)
    return tree.traverse(visit, data)


def _is_one_array(part: Any, data_spec: DataSpec) -> bool:
    first = part
    while isinstance(first, list) and first:
        first = first[0]
    if type(part) is tuple and data_spec.raw:  # torch's loaders collect strings in tuples
        return is_strings(part)
    if data_spec.raw and isinstance(first, (str, bytes)):
        # A missing value among strings is for the layer to refuse.
        return not any(hasattr(leaf, "shape") and leaf.shape for leaf in tree.flatten(part))
    return isinstance(first, (int, float, np.generic))


def _rectangular(part: Any) -> Array:
    array = as_array(part)
    if array.dtype == object and array.size and isinstance(array.flat[0], (list, tuple)):
        raise ShapeError('The lists of strings differ in length. Pad the shorter ones with "".')
    return array


def convert_inputs(data: Nest, data_spec: DataSpec) -> Nest:
    """Return a layer's input with arrays for Python's values and for tables. Tensors stay."""

    def convert(part: Any) -> Any:
        is_plain = isinstance(part, (int, float, np.generic))
        return np.asarray(part) if is_plain else part

    return as_arrays(data, convert, data_spec)


def _tensor_or_array(part: Any, raw: bool) -> Any:
    if (matrix := as_sparse_matrix(part)) is not None:
        return matrix
    owner = registry.owner(part)
    if (
        owner is local.engine
        and not raw
        and not (
            owner.is_ragged(part) or owner.is_sparse(part) or getattr(part, "is_sparse", False)
        )
    ):
        return part  # It stays where it is, and native code may count on its dtype.
    return to_numpy(part)


def converted(declared: Declared, part: Any) -> Any:
    """Give an array in its declared dtype. A sparse matrix stays one if the step can use that."""
    if declared.keeps_sparse and is_sparse_matrix(part) and part.ndim == 2:
        return (matrix := part.tocsr()).astype(declared.dtype_for(matrix.data))
    return declared.convert(part)


def _for_a_step(part: Any, declared: Declared, copies: bool) -> Any:
    if is_sparse_matrix(part):
        return converted(declared, part)
    if isinstance(part, np.ndarray):
        array = declared.convert(part)
        return array.copy() if copies and np.may_share_memory(array, part) else array
    if (owner := registry.owner(part)) is None:
        return part
    declared.check_tensor(part, owner)
    return owner.copy(part) if copies and owner.updates_in_place else part


def as_batch(given: Nest, copies: bool, data_spec: DataSpec = NUMBERS) -> Nest:
    """Return what a dataset has yielded as a step's `data`: arrays, or this engine's tensors.

    `copies` is for sources that may fill the same buffers again while a batch is waiting.
    """
    if given is None:
        raise ValueError("The dataset gave None in place of a batch. Yield `(x, y)`, or `x` alone.")
    convert = functools.partial(_tensor_or_array, raw=data_spec.raw)
    if type(given) not in (list, tuple) or (data_spec.raw and is_strings(given)):
        batch = as_arrays(given, convert, data_spec)
    else:
        specs = itertools.chain([data_spec], itertools.repeat(data_spec.for_targets()))
        batch = tuple(map(as_arrays, given, itertools.repeat(convert), specs))
    leaves, spec = tree.flatten_with_spec(batch)
    pairs = zip(leaves, data_spec.declared_for(batch), strict=True)
    return spec.unflatten([_for_a_step(part, declared, copies) for part, declared in pairs])


def is_strings(given: Sequence[Any]) -> bool:
    """Tell a batch of Python's strings from a batch's parts."""
    return bool(given) and all(isinstance(part, (str, bytes)) for part in given)


def count_samples(x: Nest, y: Nest, sample_weight: Nest) -> int:
    """Return the size of the first axis, which all arrays must have in common."""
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


def batch_signature(batch: Nest) -> object:
    """Return a key that is equal for batches that differ only in values and batch size."""
    leaves, spec = tree.flatten_with_spec(batch)
    return spec, *[None if a is None else tuple(a.shape[1:]) for a in leaves]


def concatenate_batches(*parts: Any) -> Any:
    """Concatenate batches of arrays. The smaller are padded at their end."""
    if not parts[0].ndim:
        raise ShapeError("`predict` joins outputs along their first axis, but one is a scalar.")
    if len(parts) > 1 and len({part.shape[1:] for part in parts}) > 1:
        sizes = np.max([part.shape[1:] for part in parts], 0)
        fill = "" if is_text(parts[0]) else 0
        widths = [[(0, 0), *[(0, n) for n in sizes - part.shape[1:]]] for part in parts]
        parts = tuple(
            np.pad(p, w, constant_values=fill) for p, w in zip(parts, widths, strict=True)
        )
    return np.concatenate(parts)
