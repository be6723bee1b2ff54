"""Seeded random draws that give the same numbers eagerly and compiled."""

from __future__ import annotations

import torch

from cornu.engines.torch.modes import tracing


def _draw(seed: torch.Tensor, sizes: list[int], dtype: torch.dtype, normal: bool) -> torch.Tensor:
    key, counter = seed.tolist()
    # The CPU generator keeps only the low 32 bits, so both halves have to reach those.
    mixed = ((key << 32) + counter) * 0x9E3779B97F4A7C15 % 2**64
    generator = torch.Generator(seed.device).manual_seed(mixed ^ (mixed >> 32))
    sample = torch.randn if normal else torch.rand
    return sample(sizes, generator=generator, dtype=dtype, device=seed.device)


# A tracer cannot read the seed, so the draw enters the graph as one opaque op.
_opaque = torch.library.custom_op("cornu::draw", _draw, mutates_args=())
_opaque.register_fake(lambda seed, sizes, dtype, normal: seed.new_empty(sizes, dtype=dtype))


def draw(seed: torch.Tensor, sizes: list[int], dtype: torch.dtype, normal: bool) -> torch.Tensor:
    """Draw from the standard normal distribution, or uniformly from [0, 1)."""
    return (_opaque if tracing() else _draw)(seed, sizes, dtype, normal)
