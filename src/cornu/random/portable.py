"""Random numbers from integer arithmetic alone, so that every engine gives the same ones."""

from __future__ import annotations

import math
import sys
from typing import Any

from cornu.common.state import local
from cornu.common.types import Sizes, Tensor
from cornu.ops.control_flow import scan
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew

# The finaliser of MurmurHash3 (public domain): shifts, and multipliers as signed 32-bit integers.
_ROUNDS = ((16, 0x85EBCA6B - 2**32), (13, 0xC2B2AE35 - 2**32))


def _constant(value: int) -> Tensor:
    return local.engine.scalar(value, "int32")


def _logical_shift_right(x: Tensor, bits: int) -> Tensor:
    """Shift right, filling with zeros: not every engine has unsigned integers."""
    engine = local.engine
    return engine.bitwise_and(
        engine.right_shift(x, _constant(bits)), _constant(2 ** (32 - bits) - 1)
    )


def _scramble(x: Tensor) -> Tensor:
    engine = local.engine
    for bits, multiplier in _ROUNDS:
        x = engine.multiply(
            engine.bitwise_xor(x, _logical_shift_right(x, bits)), _constant(multiplier)
        )
    return engine.bitwise_xor(x, _logical_shift_right(x, 16))


def uniform(seed: Tensor, sizes: Sizes, dtype: str) -> Tensor:
    """Hash each position with the seed into 23 bits, which give a number strictly inside (0, 1)."""
    engine = local.engine
    mixed = _scramble(engine.add(seed, _constant(0x3C6EF372)))
    key, counter = engine.index(mixed, (slice(0, 1),)), engine.index(mixed, (slice(1, 2),))
    first = _scramble(engine.add(_scramble(key), counter))
    second = _scramble(engine.bitwise_xor(first, key))
    positions = engine.arange(0, math.prod(sizes), 1, "int32")
    bits = _scramble(engine.add(_scramble(engine.bitwise_xor(positions, first)), second))
    return engine.reshape(
        (engine.cast(_logical_shift_right(bits, 9), dtype) + 0.5) * 2.0**-23, sizes
    )


def normal(seed: Tensor, sizes: Sizes, dtype: str) -> Tensor:
    """Map `uniform` through the inverse of the normal distribution function."""
    return math.sqrt(2) * local.engine.erfinv(2 * uniform(seed, sizes, dtype) - 1)


@fusable
def hashed_sample(seed: Tensor, sizes: Sizes, dtype: str, is_normal: bool) -> Tensor:
    """Offer `normal` and `uniform` to an engine, whose compiler can fuse them with their use."""
    return (normal if is_normal else uniform)(seed, sizes, dtype)


def fold_in(seed: Tensor, step: Any) -> Tensor:
    """Return a seed that is independent of `seed`, for each `step`."""
    return _scramble(ew.add(_scramble(ew.add(seed, 0x2545F491)), step))


def gamma(seed: Tensor, alpha: Tensor) -> Tensor:
    """Draw by Marsaglia and Tsang's method. Each try succeeds 19 times in 20, so six are enough."""
    engine = local.engine
    sizes, dtype, is_small = engine.shape(alpha), engine.dtype(alpha), ew.less(alpha, 1)
    d = ew.where(is_small, alpha + 1, alpha) - 1 / 3
    z, u = normal(seed, (6, *sizes), dtype), uniform(fold_in(seed, 0), (7, *sizes), dtype)
    v = ew.power(1 + z * ew.rsqrt(9 * d), 3)
    bound = 0.5 * z * z + d * (1 - v + ew.log(ew.maximum(v, 1e-30)))
    result = d
    for step in range(6):
        result = ew.where(ew.less(ew.log(u[step]), bound[step]), d * v[step], result)
    return ew.where(is_small, result * ew.power(u[6], ew.divide(1, alpha)), result)


def beta(source: Any, seed: Tensor, alphas: Tensor) -> Tensor:
    """Draw from beta distributions, whose two parameters lie along the first axis.

    The gamma draws are compared as logarithms, since those for a small parameter underflow.
    """
    unit = source.uniform(fold_in(seed, 1), local.engine.shape(alphas), local.engine.dtype(alphas))
    logs = ew.log(source.gamma(seed, alphas + 1)) + ew.divide(ew.log1p(-unit), alphas)
    return local.engine.sigmoid(logs[0] - logs[1])


def binomial(seed: Tensor, counts: Tensor, probabilities: Tensor) -> Tensor:
    """Settle half of the trials in each step, by drawing the median of their uniform numbers."""
    engine = local.engine

    def halve(state: Any, step: Tensor) -> tuple[Any, None]:
        total, left, probability = state
        half, is_open = ew.ceil(left / 2), ew.greater(left, 0)
        alphas = ew.maximum(engine.stack([half, left + 1 - half], 0), 1)
        median = beta(sys.modules[__name__], fold_in(seed, step + 2), alphas)
        succeed = ew.logical_and(
            ew.logical_or(ew.less(median, probability), ew.equal(probability, 1)), is_open
        )
        rest = ew.where(
            succeed,
            ew.divide_no_nan(probability - median, 1 - median),
            ew.divide_no_nan(probability, median),
        )
        left = ew.where(succeed, left - half, ew.maximum(half - 1, 0))
        return (
            total + ew.where(succeed, half, 0),
            left,
            ew.where(ew.equal(probability, 1), 1, rest),
        ), None

    steps = 32
    if engine.has_value(counts):
        steps = int(engine.to_numpy(counts).max(initial=1)).bit_length()
    return scan(halve, (counts * 0, counts, probabilities), engine.arange(0, steps, 1, "int32"))[0][
        0
    ]
