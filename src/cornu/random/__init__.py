"""Random tensors. A draw is a function of its seed, and a `SeedGenerator` gives new seeds."""

from cornu.random.draws import dropout, normal, randint, truncated_normal, uniform
from cornu.random.seeds import SeedGenerator

__all__ = ["SeedGenerator", "dropout", "normal", "randint", "truncated_normal", "uniform"]
