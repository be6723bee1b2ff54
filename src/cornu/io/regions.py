"""A stretch of an open file, as a file of its own that several threads can read."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, TypeVar

import numpy as np

T = TypeVar("T")
BLOCK = 16 << 20  # large arrays are read, and have their checksums, in pieces of this size
_STRIDE = 1 << 19  # small enough to be still in the processor's cache when it is summed
_START_WRITING = 2  # SYNC_FILE_RANGE_WRITE


def by_block(work: Callable[[int, int], T], size: int) -> list[T]:
    """Return `work(start, stop)` for each block of `size` bytes, on several threads."""
    spans = [(at, min(at + BLOCK, size)) for at in range(0, size, BLOCK)]
    if len(spans) < 2:
        return [work(*span) for span in spans]
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        return list(pool.map(work, *zip(*spans, strict=True)))


def bytes_of(array: Any) -> memoryview:
    """Return the memory of a contiguous array."""
    return memoryview(array.reshape(-1).view(np.uint8))


def checksums(array: Any) -> list[int]:
    """Return the CRC-32 of each block of a contiguous array."""
    data = bytes_of(array)
    return by_block(lambda start, stop: zlib.crc32(data[start:stop]), len(data))


def _gf2_multiply(a: int, b: int) -> int:
    """Multiply two polynomials over GF(2) modulo CRC-32's, whose bits run backwards."""
    product = 0
    for bit in range(31, -1, -1):
        product ^= b * (a >> bit & 1)
        b = b >> 1 ^ 0xEDB88320 * (b & 1)
    return product


def _shift_crc(checksum: int, size: int) -> int:
    """Return what a checksum adds to that of `size` bytes after it: its product with x^(8 size)."""
    power = 1 << 23  # x^8
    while size and checksum:
        checksum = _gf2_multiply(checksum, power) if size & 1 else checksum
        power, size = _gf2_multiply(power, power), size >> 1
    return checksum


class Region(io.RawIOBase):
    """The bytes of `file` from `start` on: `size` of them, or all.

    HDF5 cannot recover from a failed write, so such an error waits for `raise_failure`.
    """

    def __init__(self, file: IO[bytes], start: int = 0, size: int | None = None) -> None:
        available = file.seek(0, os.SEEK_END) - start
        if start < 0 or (size or 0) > available:
            raise ValueError("it ends too early")
        self._file, self._start, self._at = file, start, 0
        self.size = available if size is None else size
        self._lock = threading.Lock()
        self._failure: BaseException | None = None

    def fill(self, buffer: memoryview, offset: int) -> None:
        """Read as much as `buffer` holds."""
        while buffer:
            if hasattr(os, "preadv"):
                count = os.preadv(self._file.fileno(), [buffer], self._start + offset)
            else:
                with self._lock:
                    self._file.seek(self._start + offset)
                    count = self._file.readinto(buffer)  # type: ignore[attr-defined]
            if not count:
                raise ValueError("it ends too early")
            buffer, offset = buffer[count:], offset + count

    def crc32(self, start: int, stop: int, into: memoryview | None = None) -> int:
        """Return the checksum of some bytes, and leave them in `into`."""
        scratch, total = memoryview(bytearray(min(_STRIDE, stop - start) if into is None else 0)), 0
        for at in range(0, stop - start, _STRIDE):
            count = min(_STRIDE, stop - start - at)
            piece = scratch[:count] if into is None else into[at : at + count]
            self.fill(piece, start + at)
            total = zlib.crc32(piece, total)
        return total

    def whole_crc32(self) -> int:
        """Return the checksum of all bytes, from those of the blocks."""
        total = 0
        for part, size in by_block(lambda a, b: (self.crc32(a, b), b - a), self.size):
            total = _shift_crc(total, size) ^ part
        return total

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        count = max(0, min(len(view), self.size - self._at))
        view[count:] = bytes(len(view) - count)  # HDF5 would take what happens to be there
        if self._failure is None:
            self._file.flush()
            self.fill(view[:count], self._at)
        self._at += count
        return count

    def write(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        with self._deferring_failure():
            if self._failure is None:
                self._file.seek(self._start + self._at)
                for at in range(0, len(view), BLOCK):
                    if self._file.write(view[at : at + BLOCK]) >= _STRIDE:
                        self._start_writing(self._start + self._at + at)
        self._at += len(view)
        self.size = max(self.size, self._at)
        return len(view)

    def _start_writing(self, offset: int) -> None:
        """Let the disk work meanwhile, so that the sync at the end has little left to do."""
        if sys.platform == "linux" and (
            begin := getattr(ctypes.CDLL(None), "sync_file_range", None)
        ):
            begin(self._file.fileno(), *map(ctypes.c_int64, (offset, BLOCK)), _START_WRITING)

    def truncate(self, size: int | None = None) -> int:
        self.size = self._at if size is None else size
        with self._deferring_failure():
            self._file.truncate(self._start + self.size)
        return self.size

    @contextlib.contextmanager
    def _deferring_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyboardInterrupt) as error:
            self._failure = self._failure or error

    def raise_failure(self) -> None:
        """Raise what a write has met with, if anything."""
        if self._failure is not None:
            raise self._failure

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self.size)[whence]
        return self._at

    def tell(self) -> int:
        return self._at
