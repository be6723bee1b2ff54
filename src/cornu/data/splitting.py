"""Splits a dataset in two, such as a training and a test set."""

from __future__ import annotations

from typing import Any

import numpy as np

from cornu import tree
from cornu.common import errors
from cornu.core.symbolic import KerasTensor
from cornu.data.dataset import ENDLESS, Dataset, as_element
from cornu.data.feed import is_a, is_dataset
from cornu.engines import registry
from cornu.engines.base import Array
from cornu.random.seeds import fresh_seed


def _sizes(left: float | None, right: float | None, total: int) -> tuple[int, int]:
    def count(name: str, size: Any) -> int:
        if isinstance(size, (float, np.floating)):
            return round(errors.fraction(name, float(size)) * total)
        return errors.whole_number(name, size)

    if left is None and right is None:
        raise ValueError("Give `left_size`, `right_size` or both.")
    first = total - count("right_size", right) if left is None else count("left_size", left)
    second = total - first if right is None else count("right_size", right)
    if isinstance(left, float) and isinstance(right, float) and left + right <= 1:
        second = min(second, total - first)  # both may have been rounded up
    if min(first, second) < 1 or first + second > total:
        raise ValueError(f"{total} samples cannot be split into {first} and {second}.")
    return first, second


def _samples_of(dataset: Any) -> tuple[Any, int | None]:
    """Give the samples in a form that can be indexed, and the size of the batches they came in."""
    if hasattr(dataset, "__getitem__") and is_a(dataset, "torch.", "Dataset"):
        return dataset, None
    if not is_dataset(dataset):
        parts = (
            tuple(dataset)
            if isinstance(dataset, list) and hasattr(dataset[0], "shape")
            else dataset
        )
        return list(Dataset.from_tensor_slices(parts).as_numpy_iterator()), None
    if hasattr(dataset, "cardinality") and int(dataset.cardinality()) == ENDLESS:
        raise ValueError("The dataset never ends. `take` a part of it first.")
    size = _batch_size_of(dataset)
    return list(map(as_element, dataset if size is None else dataset.unbatch())), size


def _batch_size_of(dataset: Any) -> int | None:
    if isinstance(dataset, Dataset):
        return dataset._batch_size
    if not is_a(dataset, "tensorflow.", "DatasetV2"):
        return None
    from cornu.engines.tensorflow._compat import batch_size  # which imports TensorFlow

    return batch_size(dataset)


def split_dataset(
    dataset: Any,
    left_size: float | None = None,
    right_size: float | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    preferred_backend: str | None = None,
) -> tuple[Any, Any]:
    """Split a dataset into two that share no sample, such as a training and a test set.

    The samples are read into memory, except those of a map-style torch `Dataset`.

    Args:
        dataset: An array; a list, tuple or dict of arrays; or a dataset of cornu, TensorFlow or
            torch. One that `batch` or a loader made is split by samples and batched again.
        left_size: The size of the first part: an int counts samples, and a float is a fraction. By
            default it is what the second part leaves.
        right_size: The size of the second part, which is taken from the end; by default the rest.
        shuffle: Whether to shuffle the samples before splitting.
        seed: The seed for shuffling.
        preferred_backend: "tensorflow" or "torch" to get that library's datasets. By default their
            datasets keep their kind, and anything else gives a `utils.Dataset`.

    Returns:
        The left and the right dataset.

    Example:
        >>> train, test = cornu.utils.split_dataset(np.arange(10), left_size=0.8)
        >>> len(train), len(test)
        (8, 2)
    """
    errors.one_of("preferred_backend", preferred_backend, (None, *registry.BUILT_IN))
    kinds = {"tensorflow": "DatasetV2", "torch": "Dataset"}
    own = next((name for name, kind in kinds.items() if is_a(dataset, f"{name}.", kind)), None)
    samples, batch_size = _samples_of(dataset)
    left, right = _sizes(left_size, right_size, total := len(samples))
    order = np.arange(total)
    if shuffle:
        np.random.default_rng(fresh_seed() if seed is None else seed).shuffle(order)

    def part(rows: list[int]) -> Any:
        backend = preferred_backend or own
        if backend == "torch":
            return registry.load(backend).as_subset(samples, rows)
        result = Dataset(lambda pass_spec: (as_element(samples[at]) for at in rows), len(rows))
        result.class_names = getattr(dataset, "class_names", None)
        if backend == "tensorflow":
            elements = list(result.as_numpy_iterator())
            result = registry.load(backend).as_dataset(result, tree.map_structure(_spec, *elements))
        return result if batch_size is None else result.batch(batch_size)

    return part(order[:left].tolist()), part(order[total - right :].tolist())


def _spec(*arrays: Array) -> KerasTensor:
    sizes = [set(axis) for axis in zip(*(x.shape for x in arrays), strict=True)]
    return KerasTensor([axis.pop() if len(axis) == 1 else None for axis in sizes], arrays[0].dtype)
