"""Random tensors.

A draw is a function of its seed. An integer seed gives the same numbers every time, a
`SeedGenerator` gives new ones, and None uses a global generator, which `utils.set_random_seed`
seeds.

Each backend has its own generator, so a seed gives different numbers on different backends.
`config.enable_portable_random()` makes them the same everywhere, up to rounding, at some cost in
speed.
"""

from cornu.random.distributions import (
    beta,
    binomial,
    categorical,
    dropout,
    gamma,
    normal,
    randint,
    shuffle,
    truncated_normal,
    uniform,
)
from cornu.random.seeds import SeedGenerator

__all__ = [
    "SeedGenerator",
    "beta",
    "binomial",
    "categorical",
    "dropout",
    "gamma",
    "normal",
    "randint",
    "shuffle",
    "truncated_normal",
    "uniform",
]
