"""`fingerprint64` of integers' decimal digits, in arithmetic alone, for a format without a hash."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from cornu import ops
from cornu.common.types import Tensor
from cornu.export.text_ops import word
from cornu.layers.preprocessing.fingerprint import K0, K1, K2

_MOST_DIGITS = 19


def _shifted(x: Tensor, bits: int) -> Tensor:
    return x * word(2**bits)


def _rotated(x: Tensor, bits: int) -> Tensor:
    return ops.right_shift(x, word(bits)) + _shifted(x, 64 - bits)


def _folded(x: Tensor) -> Tensor:
    return ops.bitwise_xor(x, ops.right_shift(x, word(47)))


def _of_two(first: Tensor, second: Tensor, factor: Tensor) -> Tensor:
    inner = _folded(ops.bitwise_xor(first, second) * factor)
    return _folded(ops.bitwise_xor(second, inner) * factor) * factor


def fingerprint_of_digits(x: Tensor) -> Tensor:
    """Hash int64 as they are written, with their minus sign, in 1 to 20 bytes."""
    powers = ops.convert_to_tensor(10 ** np.arange(_MOST_DIGITS, dtype="int64"), "int64")
    # All is done on the negative side, which has one number more.
    below = ops.where(x < 0, x, -x)[..., None]
    tens, signs = ops.floor_divide(below + (powers - 1), powers), ops.cast(x < 0, "int64")
    digits = ops.mod(10 - ops.mod(tens, 10), 10)
    size = ops.sum(ops.cast(tens[..., 1:] < 0, "int64"), -1) + 1 + signs

    def byte(at: Any) -> Tensor:
        place = ops.clip(size - 1 - at, 0, _MOST_DIGITS - 1)
        digit = ops.take_along_axis(digits, place[..., None], -1)[..., 0]
        return ops.cast(
            ops.where(ops.logical_and(x < 0, ops.equal(at, 0)), ord("-"), digit + ord("0")),
            "uint64",
        )

    def read(at: Any, count: int = 8) -> Tensor:
        return functools.reduce(operator.add, [_shifted(byte(at + i), 8 * i) for i in range(count)])

    length = ops.cast(size, "uint64")
    factor, head, tail = word(K2) + length + length, read(0), read(size - 8)
    tiny = (byte(0) + _shifted(byte(size // 2), 8)) * word(K2)
    tiny = ops.bitwise_xor(tiny, (length + _shifted(byte(size - 1), 2)) * word(K0))
    tiny = _folded(tiny) * word(K2)
    small = _of_two(length + _shifted(read(0, 4), 3), read(size - 4, 4), factor)
    first = head + word(K2)
    short = _of_two(
        _rotated(tail, 37) * factor + first, (_rotated(first, 25) + tail) * factor, factor
    )
    a, b, c = head * word(K1), read(8), tail * factor
    left = _rotated(a + b, 43) + _rotated(c, 30) + read(size - 16) * word(K2)
    medium = _of_two(left, a + _rotated(b + word(K2), 18) + c, factor)
    return ops.select([size < 4, size < 8, size <= 16], [tiny, small, short], medium)
