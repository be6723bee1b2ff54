"""What every format is read into: arrays by path, which stay in their file until wanted."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cornu.common.types import Config
from cornu.core.conversion import to_numpy
from cornu.core.variable import Variable
from cornu.engines.base import Array
from cornu.engines.memory import aligned_bytes
from cornu.io.regions import Region, by_block, bytes_of


class StoredArray:
    """An array that is read on demand."""

    def __init__(self, shape: Sequence[int], dtype: Any, read: Callable[[], Array]) -> None:
        self.shape, self.dtype, self.read = tuple(shape), np.dtype(dtype), read
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    @classmethod
    def of(cls, array: Array) -> StoredArray:
        """Wrap one that is in memory."""
        return StoredArray(array.shape, array.dtype, array.copy)

    def staged(self) -> StoredArray:
        """Read now, for a single use later."""
        array = self.read()
        return StoredArray(self.shape, self.dtype, lambda: array)

    def read_into(self, target: Array) -> None:
        """Fill a contiguous array of the same shape."""
        target[...] = self.read()

    def check(self) -> None:
        """Raise what `read` would."""
        self.read()


class RawArray(StoredArray):
    """An array whose bytes lie one after the other, perhaps with a CRC-32 for each block."""

    def __init__(
        self, key: str, shape: Sequence[int], dtype: Any, region: Region, offset: int, sums: Any
    ) -> None:
        super().__init__(shape, dtype, self._read)
        if offset < 0 or offset + self.nbytes > region.size:
            raise ValueError(f"it ends before the end of {key}")
        self._key, self._region, self._offset, self._sums = key, region, offset, sums

    def _read(self) -> Array:
        array: Array = aligned_bytes(self.nbytes).view(self.dtype).reshape(self.shape)
        self.read_into(array)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    def read_into(self, target: Array) -> None:
        if target.dtype != self.dtype:
            super().read_into(target)
            return
        data, at = bytes_of(target), self._offset
        if self._sums is None:
            by_block(lambda a, b: self._region.fill(data[a:b], at + a), self.nbytes)
        else:
            self._verify(lambda a, b: self._region.crc32(at + a, at + b, data[a:b]))

    def check(self) -> None:
        if self._sums is not None:
            self._verify(lambda a, b: self._region.crc32(self._offset + a, self._offset + b))

    def _verify(self, checksum: Callable[[int, int], int]) -> None:
        verify_checksums(self._key, by_block(checksum, self.nbytes), self._sums)


def verify_checksums(key: str, found: Sequence[int], stored: Sequence[int]) -> None:
    """Refuse an array whose checksums are not those that were stored with it."""
    if list(found) != list(stored):
        raise ValueError(
            f"the values of {key} do not match their checksum, so the file is damaged. "
            "To change weights on purpose, use `KerasFileEditor`"
        )


@dataclasses.dataclass
class Contents:
    """All that a file holds."""

    arrays: dict[str, StoredArray] = dataclasses.field(default_factory=dict)
    config: Any = None
    metadata: Config = dataclasses.field(default_factory=dict)
    assets: dict[str, Callable[[], Any]] = dataclasses.field(default_factory=dict)  # each opens one
    # In Keras 2's layout: for each layer's name, the keys of its arrays.
    layers: dict[str, list[str]] | None = None
    optimizer: list[str] = dataclasses.field(default_factory=list)

    @property
    def nbytes(self) -> int:
        """The size of all arrays."""
        return sum(array.nbytes for array in self.arrays.values())

    def by_object(self) -> dict[str, dict[str, StoredArray]]:
        """Group the arrays by the path of their layer or optimizer."""
        groups: dict[str, dict[str, StoredArray]] = defaultdict(dict)
        for key, array in self.arrays.items():
            path, found, name = f"/{key}".rpartition("/vars/")
            if found:
                groups[f"{path}/"[1:]][name] = array
        return dict(groups)


class Store(Mapping[str, Any]):
    """One object's arrays by name, as `load_own_variables` gets them."""

    def __init__(self, arrays: Mapping[str, StoredArray]) -> None:
        self._arrays = arrays

    def __getitem__(self, key: str) -> Array:
        return self._arrays[key].read()

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


def on_host(value: Any) -> Array:
    """Return what is to be stored as a contiguous array, if possible without a copy."""
    if isinstance(value, (str, bytes)):
        return np.array(value, object)
    if isinstance(value, StoredArray):
        value = value.read()
    is_tensor = not isinstance(value, (np.ndarray, np.generic, list, tuple, int, float))
    array = (
        value._host() if isinstance(value, Variable) else to_numpy(value) if is_tensor else value
    )
    return np.asarray(array, order="C")


def as_bytes(text: str) -> Array:
    """Return text as an array of numbers, which unlike HDF5's strings gets a checksum."""
    return np.frombuffer(text.encode(), np.uint8)


def as_text(stored: StoredArray) -> bytes:
    """Undo `as_bytes`, or read a string."""
    array = stored.read()
    return array.tobytes() if array.dtype == np.uint8 else bytes(array.item())
