"""HDF5 files: a reader that follows nothing out of the file, and a writer with checksums."""

from __future__ import annotations

import contextlib
import io
import math
import os
import struct
from collections.abc import Iterator, Mapping
from typing import IO, Any

import h5py
import numpy as np

from cornu.common import dtypes
from cornu.engines.base import Array
from cornu.io.regions import Region, checksums
from cornu.io.stored import RawArray, StoredArray, on_host, verify_checksums
from cornu.serialization import limits

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SUMS = "cornu_crc32"
_HEAP, _HEAP_HEADER = b"GCOL\x01", struct.Struct("<H6xQ")  # the format's "global heap collection"
_OPAQUE = np.dtype("V2")  # how bfloat16 is stored
# For any other, HDF5 would look for a plug-in and load it.
_FILTERS = {
    getattr(h5py.h5z, f"FILTER_{name}") for name in "DEFLATE SHUFFLE FLETCHER32 LZF".split()
}


class _HeapCheckedFile(io.RawIOBase):
    """A file for HDF5 to read, which refuses a damaged heap of strings.

    Such a heap has no checksum, and HDF5 would go round for ever at an entry of no size.
    """

    def __init__(self, region: Region) -> None:
        self._region = region

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._region.seek(offset, whence)

    def tell(self) -> int:
        return self._region.tell()

    def readinto(self, buffer: Any) -> int:
        start, count = self._region.tell(), self._region.readinto(buffer)
        if memoryview(buffer).cast("B")[: len(_HEAP)] == _HEAP:
            self._check_heap(start)
        return count

    def _check_heap(self, start: int) -> None:
        """The heap and each entry begin with 16 bytes, of which the last 8 are a size."""

        def header(at: int) -> tuple[int, ...]:
            self._region.fill(memoryview(data := bytearray(_HEAP_HEADER.size)), at)
            return _HEAP_HEADER.unpack(data)

        at, end = start + _HEAP_HEADER.size, start + header(start)[1]
        while at + _HEAP_HEADER.size <= end:
            index, size = header(at)
            # Entry 0 is the free space, whose size includes its header. Others are padded to 8.
            step = _HEAP_HEADER.size + size + -size % 8 if index else size
            if not _HEAP_HEADER.size <= step <= min(end, self._region.size) - at:
                raise ValueError("its HDF5 data is damaged, in a heap of strings")
            at += step


@contextlib.contextmanager
def reading(region: Region) -> Iterator[tuple[Any, dict[str, StoredArray]]]:
    """Open a file, and give its root and all its arrays. Nothing else of it has been read yet."""
    try:
        root = h5py.File(_HeapCheckedFile(region), "r")
    except OSError as error:
        raise ValueError(f"its HDF5 data is cut short or damaged: {error}") from None
    with root:
        arrays, declared = {}, 0
        for key in _keys(root):
            if isinstance(handle := h5py.h5o.open(root.id, key), h5py.h5d.DatasetID):
                name = key.decode()
                arrays[name], size = _array(name, handle, region)
                declared += size
        limits.require_stored(declared, region.size)
        yield root, arrays


def _keys(root: Any) -> list[bytes]:
    keys: list[bytes] = []

    def note(key: bytes, link: Any) -> str | None:
        keys.append(key)
        if link.type != h5py.h5l.TYPE_HARD:
            return f"{key.decode()} is a link to data elsewhere"
        if key.count(b"/") > 4 * limits.DEPTH:
            return f"its groups are nested more deeply than the limit of {4 * limits.DEPTH}"
        return None

    # For any other order HDF5 first sorts a group's links in a table. If the group is damaged, it
    # frees entries that it never filled, which crashes the process.
    if problem := root.id.links.visit(note, info=True, order=h5py.h5.ITER_NATIVE):
        raise ValueError(problem)
    return sorted(keys, key=lambda key: key.split(b"/"))


def _array(key: str, handle: Any, region: Region) -> tuple[StoredArray, int]:
    """Describe a dataset, and say how much memory reading it takes."""
    layout = handle.get_create_plist()
    if layout.get_external_count() or layout.get_layout() == h5py.h5d.VIRTUAL:
        raise ValueError(f"{key} points to data elsewhere")
    if not {layout.get_filter(at)[0] for at in range(layout.get_nfilters())} <= _FILTERS:
        raise ValueError(f"{key} is compressed with a plug-in. Repack the file with gzip")
    shape, stored = handle.shape, handle.dtype
    dtype = dtypes.to_numpy("bfloat16") if stored == _OPAQUE else stored
    is_number = stored.kind in "biufc" or stored == _OPAQUE
    if shape is None or not (is_number or h5py.check_string_dtype(stored)):
        raise ValueError(f"{key} holds neither numbers nor text")
    offset, sums = handle.get_offset(), _checksums(handle)
    if is_number and offset is not None and handle.get_type() == h5py.h5t.py_create(stored, True):
        array: StoredArray = RawArray(key, shape, dtype, region, offset, sums)
        return array, array.nbytes

    def read() -> Array:
        values = np.asarray(h5py.Dataset(handle)[()])
        if not is_number and sums is not None:
            verify_checksums(key, checksums(_text_as_bytes(values)), sums)
        return values.view(dtype) if stored == _OPAQUE else values

    array = StoredArray(shape, dtype, read)
    chunk = layout.get_chunk() if layout.get_layout() == h5py.h5d.CHUNKED else ()
    return array, max(array.nbytes, math.prod(chunk) * stored.itemsize)


def _text_as_bytes(strings: Array) -> Array:
    parts = [x.encode() if isinstance(x, str) else x for x in strings.reshape(-1).tolist()]
    return np.frombuffer(b"\0".join(parts) + b"\0", np.uint8)


def _checksums(handle: Any) -> list[int] | None:
    if not h5py.h5a.exists(handle, _SUMS.encode()):
        return None
    attribute = h5py.h5a.open(handle, _SUMS.encode())
    attribute.read(sums := np.empty(attribute.shape, "uint32"))
    return list(sums.reshape(-1))


class Writer:
    """Puts arrays in a file. `with_checksums` gives each the checksums that the reader tests."""

    def __init__(self, root: Any, region: Region, with_checksums: bool) -> None:
        self.root, self._region, self._with_sums = root, region, with_checksums

    def add(self, group: str, values: Mapping[str, Any], name: str | None = None) -> None:
        """Write arrays, tensors or variables into a group, which may have a `name`."""
        place = self.root.require_group(group)
        if name is not None:
            place.attrs["name"] = name
        for key, value in values.items():
            array = on_host(value)
            if array.dtype.kind in "OU":
                text = h5py.string_dtype()
                dataset = place.create_dataset(key, data=array.astype(object), dtype=text)
                array = _text_as_bytes(array)
            elif array.dtype.name == "bfloat16":
                dataset = place.create_dataset(key, data=array.view(_OPAQUE))
                dataset.attrs["dtype"] = "bfloat16"
            else:
                dataset = place.create_dataset(key, data=array)
            if self._with_sums and array.size:
                sums = np.array(checksums(array), "uint32")
                kind, space = h5py.h5t.STD_U32LE, h5py.h5s.create_simple(sums.shape)
                h5py.h5a.create(dataset.id, _SUMS.encode(), kind, space).write(sums)
            self._region.raise_failure()


@contextlib.contextmanager
def writing(file: IO[bytes], with_checksums: bool = True) -> Iterator[Writer]:
    """Write an HDF5 file at the end of `file`."""
    region = Region(file, file.seek(0, 2))
    try:
        # From this version of the format on, HDF5 has checksums on its own structures.
        with h5py.File(region, "w", libver=("v110", "v110")) as root:
            yield Writer(root, region, with_checksums)
    finally:
        region.raise_failure()
