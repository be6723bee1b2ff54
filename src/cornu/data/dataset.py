"""`Dataset`: a light input pipeline of NumPy arrays."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from cornu import tree
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import scoped
from cornu.common.types import Nest
from cornu.core.host_values import as_array, is_text
from cornu.core.symbolic import KerasTensor
from cornu.data import file_cache
from cornu.data.deferred import DeferredBatch, DeferredElement, loaded
from cornu.data.workers import in_threads, read_ahead
from cornu.io.atomic import FilePath
from cornu.io.remote import local_path
from cornu.random.seeds import fresh_seed

ENDLESS, UNKNOWN = -1, -2  # the values of `cardinality`, as in `tf.data`
AUTOTUNE = -1


class PassSpec(NamedTuple):
    """Which pass is being read. Its elements depend on nothing else."""

    number: int
    keeps_order: bool = False  # of the first pass, so that `take` and `skip` share no sample
    on_error: str = "raise"  # or "skip" or "warn", for an element that fails to load or to map
    defers: bool = False  # whether to put off loading; only for a dataset whose `_defers` says so


class ElementArray(np.ndarray[Any, Any]):
    """An array with the `numpy` method that code written for `tf.data` calls."""

    def numpy(self) -> Any:
        """Return a plain array, or a plain scalar."""
        return self.view(np.ndarray)[()]

    def __getitem__(self, key: Any) -> Any:
        """A single number also has `numpy`."""
        part = super().__getitem__(key)
        return (
            _scalar_class(cast(Any, type(part)))(part)
            if isinstance(part, (np.number, str))
            else part
        )

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]


@functools.cache
def _scalar_class(kind: type) -> Any:
    """It stays a scalar in every way, as an index or a key, and is pickled as a plain one."""
    methods = {"numpy": lambda x: kind(x), "__reduce__": lambda x: (kind, (np.array(x).item(),))}
    return type(kind.__name__, (kind,), methods)


class _Elements(Iterator[Nest]):
    """An iterator with the `next` method that code written for `tf.data` calls."""

    def __init__(self, elements: Iterator[Nest]) -> None:
        self._elements = elements

    def __next__(self) -> Nest:
        return next(self._elements)

    next = __next__


def cpu_count() -> int:
    """Count the processors that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _count(argument: str, value: Any, auto: int) -> int:
    return auto if value == AUTOTUNE else errors.whole_number(argument, value)


def as_element(element: Nest) -> Nest:
    """Return arrays for tensors and for Python's values."""

    def visit(part: Any) -> Any:
        is_values = isinstance(part, list) and not any(
            isinstance(x, dict) or getattr(x, "shape", ()) for x in tree.flatten(part)
        )
        return as_array(part) if is_values or not (part is None or tree.is_nested(part)) else None

    return tree.traverse(visit, element)


def _call_with_element(fn: Callable[..., Any], element: Nest) -> Any:
    return fn(*element) if type(element) is tuple else fn(element)


def stack_samples(*parts: Any) -> Any:
    """Stack the samples' arrays into a batch."""
    if parts[0] is None:
        return None
    if len(shapes := {part.shape for part in parts}) > 1:
        raise ShapeError(
            f"Cannot batch samples of the shapes {sorted(shapes)}. Resize or pad them first."
        )
    return np.stack([part.astype(object) for part in parts] if is_text(parts[0]) else parts)


class Dataset:
    """An input pipeline of NumPy arrays, which works with every backend and needs no TensorFlow.

    The folder loaders, `utils.timeseries_dataset_from_array` and `utils.split_dataset` return one,
    and `Dataset.from_tensor_slices` makes one from arrays. Do not call the constructor. Each
    element is an array, or a tuple or dict of arrays. `fit` expects batches of `x`, `(x, y)` or
    `(x, y, sample_weight)`.

    As in `tf.data`, methods such as `map`, `filter`, `batch`, `shuffle`, `zip` and `cache` each
    return a new dataset, and nothing is computed until you iterate. One iteration is a pass. Its
    shuffling, and the draws of random preprocessing layers in `map`, depend only on the seeds and
    the number of the pass, so training resumes exactly from a backup.

    Args:
        read: Internal: a function that returns the iterator for one pass.
        count: Internal: the number of elements, as `cardinality` returns it.

    Attributes:
        class_names: From a folder loader, the names of the classes in the order of their labels.
        file_paths: The files that a folder loader found. Derived datasets have None.

    Example:
        >>> numbers = cornu.utils.Dataset.from_tensor_slices(np.arange(5))
        >>> [batch.tolist() for batch in numbers.map(lambda x: x * x).batch(2)]
        [[0, 1], [4, 9], [16]]
    """

    class_names: list[str] | None = None
    file_paths: list[str] | None = None
    _batch_size: int | None = None
    _defers: type | None = None  # what it can give in place of its elements
    _threads = 1  # how many are to load those

    def __init__(self, read: Callable[[PassSpec], Iterator[Nest]], count: int = UNKNOWN) -> None:
        self._read, self._count, self._passes = read, count, 0

    @staticmethod
    def from_tensor_slices(tensors: Nest) -> Dataset:
        """Make a dataset whose elements are the rows of arrays.

        Args:
            tensors: An array, or a tuple or dict of arrays with the same number of rows.
        """
        arrays = as_element(tensors)
        whole = Dataset(lambda pass_spec: iter([arrays]))
        return Dataset(whole.unbatch()._read, _rows_in(arrays))

    def _derive(self, read: Callable[[PassSpec], Iterator[Nest]], count: int) -> Dataset:
        result = Dataset(read, count)
        result.class_names, result._batch_size = self.class_names, self._batch_size
        return result

    def _passing_on(self, read: Callable[[PassSpec], Iterator[Nest]], count: int) -> Dataset:
        """Like `_derive`, for a step that does not look into the elements."""
        result = self._derive(read, count)
        result._defers, result._threads = self._defers, self._threads
        return result

    def _read_deferred(self, pass_spec: PassSpec) -> Iterator[Nest]:
        """Give the elements, for `loaded`."""
        may_defer = pass_spec.defers and self._defers is DeferredElement
        return self._read(pass_spec._replace(defers=may_defer))

    def _pass(self, number: int) -> Iterator[Nest]:
        return self._read(PassSpec(number))

    def as_numpy_iterator(self) -> Iterator[Nest]:
        """Iterate over the next pass, as plain arrays.

        The arrays of an ordinary `for` loop also have the `numpy()` method of `tf.data`'s tensors.
        """
        self._passes += 1
        return _Elements(self._pass(self._passes - 1))

    def __iter__(self) -> Iterator[Nest]:
        return map(_with_numpy, self.as_numpy_iterator())

    def cardinality(self) -> Any:
        """Return the number of elements: -1 if the dataset is infinite, and -2 if it is unknown."""
        return np.array(self._count).view(ElementArray)

    def __len__(self) -> int:
        if self._count < 0:
            reason = "never ends" if self._count == ENDLESS else "has an unknown length"
            raise TypeError(f"The dataset {reason}.")
        return self._count

    def __bool__(self) -> bool:
        return True

    @property
    def element_spec(self) -> Nest:
        """The shapes and dtypes of the first element."""
        first = next(self._pass(self._passes), None)
        return tree.map_structure(
            lambda x: KerasTensor(x.shape, x.dtype), first, none_is_leaf=False
        )

    def map(
        self,
        map_func: Callable[..., Nest],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
    ) -> Dataset:
        """Apply a function to each element, as for preprocessing or data augmentation.

        Preprocessing layers compute with NumPy here, whichever backend trains the model.

        Args:
            map_func: A function of an element, or of its parts if it is a tuple. It receives NumPy
                arrays, and may return arrays or any backend's tensors.
            num_parallel_calls: The number of threads, or -1 for one per core. The order of the
                elements is kept.
            deterministic: False allows another order, as in `tf.data`. It is kept all the same.
        """
        threads = _count("num_parallel_calls", num_parallel_calls or 1, cpu_count())
        seed = fresh_seed()

        def read(pass_spec: PassSpec) -> Iterator[Nest]:
            def apply(job: tuple[int, Nest]) -> Nest:
                element = loaded(job[1])
                with scoped(element=np.random.default_rng([seed, pass_spec.number, job[0]])):
                    return as_element(_call_with_element(map_func, element))

            jobs = enumerate(self._read_deferred(pass_spec))
            if pass_spec.defers:
                return (DeferredElement(functools.partial(apply, job)) for job in jobs)
            return parallel_map(apply, jobs, threads, False, pass_spec)

        result = self._derive(read, self._count)
        result._defers, result._threads = DeferredElement, max(threads, self._threads)
        return result

    def filter(self, predicate: Callable[..., Any]) -> Dataset:
        """Keep the elements that pass a test. The length of the result is unknown.

        Args:
            predicate: A function of an element, or of its parts if it is a tuple, that returns
                whether to keep it.
        """
        return self._derive(
            lambda pass_spec: (
                x for x in self._read(pass_spec) if _call_with_element(predicate, x)
            ),
            ENDLESS if self._count == ENDLESS else UNKNOWN,
        )

    def _slice(self, start: int, stop: int | None, count: int) -> Dataset:
        return self._passing_on(
            lambda pass_spec: itertools.islice(
                self._read(pass_spec._replace(keeps_order=True)), start, stop
            ),
            count,
        )

    def take(self, count: int) -> Dataset:
        """Keep the first `count` elements, or all of them with -1.

        A loader that shuffles its files keeps the order of its first pass under `take` and `skip`,
        so the two share no file. That does not hold for a `shuffle` before them, unless it has
        `reshuffle_each_iteration=False`.
        """
        if count == -1:
            return self._passing_on(self._read, self._count)
        count = errors.whole_number("count", count, least=0)
        known = {ENDLESS: count, UNKNOWN: UNKNOWN}.get(self._count, min(count, self._count))
        return self._slice(0, count, known)

    def skip(self, count: int) -> Dataset:
        """Leave out the first `count` elements, which are those that `take(count)` keeps."""
        count = errors.whole_number("count", count, least=0)
        return self._slice(count, None, max(self._count - count, min(self._count, 0)))

    def batch(self, batch_size: int, drop_remainder: bool = False) -> Dataset:
        """Stack consecutive elements, which must have the same shapes, along a new first axis.

        Args:
            batch_size: The number of elements per batch.
            drop_remainder: Whether to leave out a smaller last batch.
        """
        size = errors.whole_number("batch_size", batch_size)

        def read(pass_spec: PassSpec) -> Iterator[Nest]:
            elements = self._read_deferred(pass_spec)
            while len(group := list(itertools.islice(elements, size))) >= least:
                batch = DeferredBatch(len(group), functools.partial(stack, group))
                yield batch if pass_spec.defers else batch.whole()

        def stack(group: list[Nest], rows: slice) -> Nest:
            return tree.map_structure(stack_samples, *map(loaded, group[rows]))

        least = size if drop_remainder else 1
        count = self._count if self._count < 0 else (self._count + size - least) // size
        result = self._derive(read, count)
        result._batch_size, result._defers, result._threads = size, DeferredBatch, self._threads
        return result

    def unbatch(self) -> Dataset:
        """Split each element along its first axis, which undoes `batch`."""

        def read(pass_spec: PassSpec) -> Iterator[Nest]:
            for batch in self._read(pass_spec):
                leaves, spec = tree.flatten_with_spec(batch)
                for at in range(_rows_in(batch)):
                    yield spec.unflatten([x if x is None else x[at, ...] for x in leaves])

        result = self._derive(read, ENDLESS if self._count == ENDLESS else UNKNOWN)
        result._batch_size = None
        return result

    def shuffle(
        self, buffer_size: int, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> Dataset:
        """Shuffle the elements, by drawing each at random from a buffer of the next ones.

        Args:
            buffer_size: The number of elements held in memory. A negative size holds them all,
                which gives a uniform shuffle.
            seed: Fixes the order. By default it follows `utils.set_random_seed`.
            reshuffle_each_iteration: Whether each pass has a new order.
        """
        size = None if buffer_size < 0 else errors.whole_number("buffer_size", buffer_size)
        key = fresh_seed() if seed is None else errors.whole_number("seed", seed, least=0)
        if size is None and self._count == ENDLESS:
            raise ValueError("The dataset never ends. Give `shuffle` a `buffer_size`.")

        def read(pass_spec: PassSpec) -> Iterator[Nest]:
            rng = np.random.default_rng([key, pass_spec.number * reshuffle_each_iteration])
            elements = self._read(pass_spec)
            buffer = list(itertools.islice(elements, size))
            for element in elements:
                yield buffer[at := rng.integers(len(buffer))]
                buffer[at] = element
            yield from (buffer[at] for at in rng.permutation(len(buffer)))

        return self._passing_on(read, self._count)

    def repeat(self, count: int | None = None) -> Dataset:
        """Repeat the dataset `count` times, or for ever with None or -1.

        `fit` needs `steps_per_epoch` for an infinite dataset.
        """
        is_endless = count is None or count == -1
        times = None if is_endless else errors.whole_number("count", count, least=0)

        def read(pass_spec: PassSpec) -> Iterator[Nest]:
            for again in itertools.islice(itertools.count(), times):
                elements = self._read(pass_spec._replace(number=pass_spec.number * 2**32 + again))
                if not (first := list(itertools.islice(elements, 1))):
                    return
                yield from itertools.chain(first, elements)

        if times is None or self._count < 0:
            return self._passing_on(
                read, (ENDLESS if self._count else 0) if is_endless else self._count
            )
        return self._passing_on(read, self._count * times)

    @staticmethod
    def zip(*datasets: Nest) -> Dataset:
        """Make a dataset of tuples, with an element of each of several, until the shortest ends.

        Args:
            *datasets: The datasets, or one tuple or dict of them.

        Example:
            >>> numbers = cornu.utils.Dataset.from_tensor_slices([1, 2])
            >>> [int(a + b) for a, b in cornu.utils.Dataset.zip(numbers, numbers.skip(1))]
            [3]
        """
        parts, spec = tree.flatten_with_spec(datasets if datasets[1:] else datasets[0])
        counts = [part._count for part in parts if part._count != ENDLESS]

        def read(pass_spec: PassSpec) -> Iterator[Nest]:
            # To leave out an element of one would pair the later ones wrongly.
            each = (part._read(pass_spec._replace(on_error="raise")) for part in parts)
            return map(spec.unflatten, zip(*each, strict=False))

        return Dataset(read, min(counts, default=ENDLESS))

    def concatenate(self, dataset: Dataset) -> Dataset:
        """Give these elements, and then those of another `dataset`."""
        counts = self._count, dataset._count
        return self._derive(
            lambda pass_spec: (x for part in (self, dataset) for x in part._read(pass_spec)),
            ENDLESS if ENDLESS in counts else UNKNOWN if UNKNOWN in counts else sum(counts),
        )

    def enumerate(self, start: int = 0) -> Dataset:
        """Give pairs of a number, counted from `start`, and an element."""
        return self._derive(
            lambda spec: ((np.array(at), x) for at, x in enumerate(self._read(spec), start)),
            self._count,
        )

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        """Give `transformation_func(dataset)`, so that a step of your own fits into a chain."""
        return transformation_func(self)

    def ignore_errors(self, log_warning: bool = False) -> Dataset:
        """Leave out each element for which an earlier `map`, or a loader, raises an error.

        A loader with a `batch_size` loses the whole batch, so `batch` afterwards.

        Args:
            log_warning: Whether to warn of each error.
        """
        policy = "warn" if log_warning else "skip"
        return self._derive(
            lambda pass_spec: self._read(pass_spec._replace(on_error=policy)),
            ENDLESS if self._count == ENDLESS else UNKNOWN,
        )

    def reduce(self, initial_state: Nest, reduce_func: Callable[[Nest, Nest], Nest]) -> Nest:
        """Fold one pass into a value.

        Args:
            initial_state: What to start from.
            reduce_func: Gives the next state for a state and an element.

        Example:
            >>> int(cornu.utils.Dataset.from_tensor_slices([1, 2]).reduce(0, np.add))
            3
        """
        return _with_numpy(as_element(functools.reduce(reduce_func, self, initial_state)))

    def cache(self, filename: FilePath = "") -> Dataset:
        """Keep the elements after the first complete pass, and reuse them.

        Every pass then repeats the first, so shuffle and augment after `cache`.

        Args:
            filename: A file to keep them in; by default they stay in memory. Later runs read it
                too, so delete it when the data or the steps before it change.
        """
        path = filename and local_path(filename)
        kept: dict[str, list[Nest]] = {}

        def read(pass_spec: PassSpec) -> Iterator[Nest]:
            source = _lazily(
                self._read, PassSpec(0, on_error=pass_spec.on_error)
            )  # any pass may fill it
            if path:
                yield from file_cache.through(path, source)
                return
            if "all" in kept:
                yield from (tree.map_structure(_copy, element) for element in kept["all"])
                return
            seen = []
            for element in source:
                seen.append(tree.map_structure(_copy, element))
                yield element
            kept["all"] = seen

        return self._derive(read, self._count)

    def prefetch(self, buffer_size: int = AUTOTUNE) -> Dataset:
        """Load elements ahead of their use, in a background thread.

        Args:
            buffer_size: How many elements to load ahead. The default, -1, means two.
        """
        depth = _count("buffer_size", buffer_size, 2)

        def read(pass_spec: PassSpec) -> Iterator[Nest]:
            with contextlib.ExitStack() as stack:
                yield from read_ahead(self._read(pass_spec), stack, depth)

        return self._passing_on(read, self._count)

    def __repr__(self) -> str:
        count = {ENDLESS: "endless", UNKNOWN: "an unknown number of"}.get(self._count, self._count)
        return f"<Dataset of {count} elements>"


def _lazily(read: Callable[[PassSpec], Iterator[Nest]], pass_spec: PassSpec) -> Iterator[Nest]:
    yield from read(pass_spec)


def _with_numpy(element: Nest) -> Nest:
    return tree.map_structure(lambda x: x.view(ElementArray), element, none_is_leaf=False)


def _copy(x: Any) -> Any:
    """A function that changes its argument in place must not change the cache."""
    return x if x is None else x.copy()


def _rows_in(batch: Nest) -> int:
    shapes = [x.shape for x in tree.flatten(batch) if x is not None]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise ShapeError(f"Arrays of the shapes {shapes} have no first axis in common.")
    return int(shapes[0][0])


def parallel_map(
    fn: Callable[[Any], Nest], jobs: Iterator[Any], threads: int, ahead: bool, pass_spec: PassSpec
) -> Iterator[Nest]:
    """Apply a function in `threads` threads, a little ahead of the reader, and keep the order."""

    def attempt(job: Any) -> list[Nest]:
        try:
            return [fn(job)]
        except Exception as error:
            if pass_spec.on_error == "raise":
                raise
            if pass_spec.on_error == "warn":
                warnings.warn(f"An element is left out: {errors.first_line(error)}.", stacklevel=1)
            return []

    with contextlib.ExitStack() as stack:
        results: Iterator[Any] = map(attempt, jobs)
        if threads > 1 or ahead:
            tagged = ((job, None) for job in jobs)
            results = (x for x, _ in in_threads(attempt, tagged, threads, threads + 1, stack))
        yield from itertools.chain.from_iterable(results)
