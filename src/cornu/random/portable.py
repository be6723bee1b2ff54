"""Random numbers from integer arithmetic alone, so that every engine gives the same ones."""

from __future__ import annotations

import math

from cornu.state import local
from cornu.types import Sizes, Tensor

# The finaliser of MurmurHash3 (public domain): shifts, and multipliers as signed 32-bit integers.
_ROUNDS = ((16, 0x85EBCA6B - 2**32), (13, 0xC2B2AE35 - 2**32))


def _constant(value: int) -> Tensor:
    return local.engine.scalar(value, "int32")


def _shifted(x: Tensor, bits: int) -> Tensor:
    """Shift right, filling with zeros: not every engine has unsigned integers."""
    engine = local.engine
    return engine.bitwise_and(
        engine.right_shift(x, _constant(bits)), _constant(2 ** (32 - bits) - 1)
    )


def _scramble(x: Tensor) -> Tensor:
    engine = local.engine
    for bits, multiplier in _ROUNDS:
        x = engine.multiply(engine.bitwise_xor(x, _shifted(x, bits)), _constant(multiplier))
    return engine.bitwise_xor(x, _shifted(x, 16))


def uniform(seed: Tensor, sizes: Sizes, dtype: str) -> Tensor:
    """Hash each position with the seed into 23 bits, which give a number strictly inside (0, 1)."""
    engine = local.engine
    mixed = _scramble(engine.add(seed, _constant(0x3C6EF372)))
    key, counter = engine.index(mixed, (slice(0, 1),)), engine.index(mixed, (slice(1, 2),))
    first = _scramble(engine.add(_scramble(key), counter))
    second = _scramble(engine.bitwise_xor(first, key))
    positions = engine.arange(0, math.prod(sizes), 1, "int32")
    bits = _scramble(engine.add(_scramble(engine.bitwise_xor(positions, first)), second))
    return engine.reshape((engine.cast(_shifted(bits, 9), dtype) + 0.5) * 2.0**-23, sizes)


def normal(seed: Tensor, sizes: Sizes, dtype: str) -> Tensor:
    """Map `uniform` through the inverse of the normal distribution function."""
    return math.sqrt(2) * local.engine.erfinv(2 * uniform(seed, sizes, dtype) - 1)
