"""Random numbers made by NumPy, for initial weights and shuffling: the same on every engine."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cornu.core.conversion import to_numpy
from cornu.engines.base import Array
from cornu.random.seeds import Seed, draw_seed

# Each block of a flattened array has a stream of its own, so any part can be made without the rest.
BLOCK = 1 << 16
Sampler = Callable[["np.random.Generator", int], Array]  # quoted, as `np.random` loads on first use


def host_seed(seed: Seed) -> tuple[int, ...]:
    """Return the numbers that a `seed` argument stands for."""
    if isinstance(seed, (int, np.integer)):
        return int(seed) % 2**32, 0
    return tuple(int(part) % 2**32 for part in to_numpy(draw_seed(seed)))


def sample_range(sampler: Sampler, key: tuple[int, ...], start: int, stop: int) -> Array:
    """Return the values from `start` to `stop` of the endless sequence that `key` selects.

    `sampler(generator, n)` must give the same first values whatever `n` is.
    """
    values = np.empty(stop - start, sampler(np.random.default_rng(0), 0).dtype)
    for first in range(start - start % BLOCK, stop, BLOCK):
        block = sampler(np.random.default_rng([*key, first // BLOCK]), min(BLOCK, stop - first))
        skipped = max(start - first, 0)
        values[first + skipped - start :][: len(block) - skipped] = block[skipped:]
    return values


def uniform(generator: np.random.Generator, count: int) -> Array:
    """Sample from [0, 1)."""
    return generator.random(count, np.float32)


def normal(generator: np.random.Generator, count: int) -> Array:
    """Sample the standard normal distribution."""
    return generator.standard_normal(count, np.float32)


def truncated_normal(generator: np.random.Generator, count: int) -> Array:
    """Sample the standard normal distribution between -2 and 2."""
    kept = np.empty(0, np.float32)
    while len(kept) < count:
        more = normal(generator, count - len(kept) + count // 16)
        kept = np.concatenate([kept, more[np.abs(more) < 2]])
    return kept[:count]
