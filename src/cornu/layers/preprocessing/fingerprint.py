"""FarmHash's `Fingerprint64` (Pike, 2014), by which TensorFlow and Keras choose a value's bin.

The packages that have it need a compiler on most machines. Sums may exceed 64 bits here, since
only rotations, shifts and results have to be cut.
"""

from __future__ import annotations

import functools
import struct

K0, K1, K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_ALL = 2**64 - 1


def _rotated(x: int, bits: int) -> int:
    x &= _ALL
    return x >> bits | x << (64 - bits) & _ALL


def _folded(x: int) -> int:
    x &= _ALL
    return x ^ x >> 47


def _of_two(first: int, second: int, factor: int) -> int:
    return _folded((second ^ _folded((first ^ second) * factor)) * factor) * factor & _ALL


def _words(data: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // 8}Q", data)


def _short(data: bytes, size: int, factor: int) -> int:
    if size >= 8:
        head, tail = _words(data[:8] + data[-8:])
        head += K2
        mixed = _rotated(tail, 37) * factor + head, (_rotated(head, 25) + tail) * factor
        return _of_two(*mixed, factor)
    if size >= 4:
        head, tail = struct.unpack("<II", data[:4] + data[-4:])
        return _of_two(size + head * 8, tail, factor)
    if not size:
        return K2
    return _folded((data[0] + data[size // 2] * 256) * K2 ^ (size + data[-1] * 4) * K0) * K2 & _ALL


def _medium(data: bytes, size: int, factor: int) -> int:
    def mixed(a: int, b: int, c: int, d: int, key: int) -> tuple[int, int]:
        left = _rotated(a + b, 43) + _rotated(c, 30) + d
        return left, _of_two(left, a + _rotated(b + key, 18) + c, factor)

    first, second, before_last, last = _words(data[:16] + data[-16:])
    first *= K1 if size <= 32 else K2
    partial, result = mixed(first, second, last * factor, before_last * K2, K2)
    if size <= 32:
        return result
    a, b, c, d = _words(data[16:32] + data[-32:-16])
    return mixed(a * factor, b, (partial + c) * factor, (result + d) * factor, first)[1]


def _lanes(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
    start = a + words[0]
    total = start + words[1] + words[2]
    return total + words[3], _rotated(b + start + words[3], 21) + _rotated(total, 44) + start


def _long(data: bytes, size: int) -> int:
    x, y = 81 * K2 + _words(data[:8])[0], 81 * K1 + 113
    z, v, w = _folded(y * K2 + 113) * K2, (0, 0), (0, 0)
    for start in range(0, size, 64):
        factor, weight = K1, 1
        if start + 64 >= size:  # the last block may overlap the one before
            start, factor, weight = size - 64, K1 + (z & 255) * 2, 9
            grown = w[0] + (size - 1) % 64
            v, w = (v[0] + grown, v[1]), (v[0] + 2 * grown, w[1])
        words = _words(data[start : start + 64])
        x = _rotated(x + y + v[0] + words[1], 37) * factor ^ w[1] * weight
        y = _rotated(y + v[1] + words[6], 42) * factor + v[0] * weight + words[5]
        z = _rotated(z + w[0], 33) * factor
        v = _lanes(words[:4], v[1] * factor & _ALL, x + w[0])
        w = _lanes(words[4:], z + w[1] & _ALL, y + words[2])
        x, z = z, x
    left = _of_two(v[0], w[0], factor) + _folded(y) * K0 + z
    return _of_two(left, _of_two(v[1], w[1], factor) + x, factor)


@functools.lru_cache(2**16)  # the values of a category come again and again
def fingerprint64(data: bytes) -> int:
    """Give the hash, from 0 to `2**64 - 1`."""
    size = len(data)
    if size > 64:
        return _long(data, size)
    return (_short if size <= 16 else _medium)(data, size, K2 + 2 * size)
