"""Turns samples that are loaded by number into a dataset: ours, TensorFlow's or Grain's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from cornu import tree
from cornu.common import errors, lazy
from cornu.common.settings import settings
from cornu.common.types import Nest
from cornu.core.host_values import is_text
from cornu.core.symbolic import KerasTensor
from cornu.data.dataset import Dataset, PassSpec, cpu_count, parallel_map
from cornu.data.deferred import DeferredBatch, DeferredElement
from cornu.engines import registry
from cornu.engines.base import Array

Format = Literal["tf", "grain"] | None


class Samples(NamedTuple):
    """Numbered samples."""

    count: int  # type: ignore[assignment]
    load: Callable[[Array], Nest]  # gives a batch for some numbers
    specs: Nest  # a `KerasTensor` for each part of one sample
    seed: int | None  # for each pass's order; None is that of the numbers
    is_slow: bool = True  # loading is worth several threads

    def one(self, number: int) -> Nest:
        """Load a single sample."""
        return tree.map_structure(lambda x: x[0, ...], self.load(np.array([number])))

    def order(self, pass_spec: PassSpec) -> Array:
        """Return the numbers in the order of a pass."""
        if self.seed is None:
            return np.arange(self.count)
        number = 0 if pass_spec.keeps_order else pass_spec.number
        return np.random.default_rng([self.seed, number]).permutation(self.count)


def check_format(format: Format, batch_size: int | None) -> None:
    """Refuse bad arguments before any work is done."""
    errors.one_of("format", format, (None, "tf", "grain"))
    if batch_size is not None:
        errors.whole_number("batch_size", batch_size)


def _as_cornu_dataset(samples: Samples, size: int | None) -> Dataset:
    def read(pass_spec: PassSpec) -> Iterator[Nest]:
        order = samples.order(pass_spec)
        if size is None:
            if pass_spec.defers:
                return (DeferredElement(functools.partial(samples.one, at)) for at in order)
            return parallel_map(samples.one, iter(order), threads, samples.is_slow, pass_spec)
        groups = (order[at : at + size] for at in range(0, samples.count, size))
        if pass_spec.defers:
            return (DeferredBatch(len(group), functools.partial(load, group)) for group in groups)
        return parallel_map(samples.load, groups, threads, samples.is_slow, pass_spec)

    def load(numbers: Array, rows: slice) -> Nest:
        return samples.load(numbers[rows])

    threads = cpu_count() if samples.is_slow else 1
    dataset = Dataset(read, math.ceil(samples.count / (size or 1)))
    dataset._batch_size, dataset._threads = size, threads
    if size is None:
        dataset._defers = DeferredElement
    elif all(None not in x.shape for x in tree.flatten(samples.specs)):  # else padded together
        dataset._defers = DeferredBatch
    return dataset


def _text_as_list(x: Array) -> Any:
    return x.tolist() if is_text(x) else x


def _as_grain_dataset(samples: Samples, size: int | None) -> Any:
    grain = lazy.optional("grain", "grain", 'format="grain"')
    order = samples.order(PassSpec(0))
    if size is None:
        found = grain.MapDataset.source(order).map(samples.one)
    else:
        found = grain.MapDataset.source(np.split(order, range(size, len(order), size)))
        found = found.map(samples.load)
    found = found.map(functools.partial(tree.map_structure, _text_as_list))
    return found.to_iter_dataset(grain.ReadOptions(cpu_count(), 2 * cpu_count()))


def as_dataset(samples: Samples, size: int | None, format: Format, ragged: bool = False) -> Any:
    """Return the samples in batches of some size, or with None one by one."""
    if format is None and settings.dataset_format is None:
        return _as_cornu_dataset(samples, size)
    if format == "grain":
        return _as_grain_dataset(samples, size)
    engine, specs = registry.load("tensorflow"), samples.specs
    if size is None or ragged:
        single = engine.as_dataset(_as_cornu_dataset(samples, None), specs)
        return single if size is None else single.ragged_batch(size)
    batched = tree.map_structure(lambda x: KerasTensor((None, *x.shape), x.dtype), specs)
    return engine.as_dataset(_as_cornu_dataset(samples, size), batched)
