"""Seeded random sampling. On the CPU it gives the same numbers eagerly and compiled.

torch's generators take a seed on the host, and to read one from a GPU is to wait for all its work.
So a seed's tensor keeps a note of its value, and a graph for a GPU hashes the seed there instead.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

from cornu.common.registry import COMPOSITES
from cornu.engines.torch import _compat
from cornu.engines.torch.modes import tracing

_NOTE = "_cornu_seed"
_lending = threading.Lock()


def note_seed(seed: torch.Tensor, pair: list[int]) -> torch.Tensor:
    """Note the value of `seed`, which holds until that is written to. Give `seed`."""
    vars(seed)[_NOTE] = _compat.tensor_version(seed), pair
    return seed


def forget_seed(seed: torch.Tensor) -> None:
    """Drop the note of a seed's value, if it has one."""
    vars(seed).pop(_NOTE, None)


def _noted(seed: torch.Tensor) -> list[int] | None:
    version, pair = vars(seed).get(_NOTE, (None, None))
    return pair if version is not None and version == _compat.tensor_version(seed) else None


def pass_seed(source: torch.Tensor, copy: torch.Tensor) -> None:
    """Give a copy of a seed the note of its value, if it has one."""
    if not tracing() and (pair := _noted(source)) is not None:
        note_seed(copy, pair)


def read_seed(seed: torch.Tensor) -> list[int]:
    """Give the value of a seed, from its note if possible."""
    return _noted(seed) or seed.tolist()


def _as_number(seed: torch.Tensor) -> int:
    key, counter = read_seed(seed)
    # The CPU generator keeps only the low 32 bits, so both halves have to reach those.
    mixed = ((key << 32) + counter) * 0x9E3779B97F4A7C15 % 2**64
    return int(mixed ^ (mixed >> 32))


def _generator(seed: torch.Tensor) -> torch.Generator:
    return torch.Generator(seed.device).manual_seed(_as_number(seed))


@contextlib.contextmanager
def global_generator_from(seed: torch.Tensor, device: torch.device) -> Iterator[None]:
    """Seed a device's global generator for a block, for a kernel that takes no other."""
    is_gpu = device.type == "cuda"
    generator = torch.cuda.default_generators[device.index] if is_gpu else torch.default_generator
    with _lending:
        before = generator.get_state()
        generator.manual_seed(_as_number(seed))
        try:
            yield
        finally:
            generator.set_state(before)


def _sample(seed: torch.Tensor, sizes: list[int], dtype: torch.dtype, normal: bool) -> torch.Tensor:
    sample = torch.randn if normal else torch.rand
    return sample(sizes, generator=_generator(seed), dtype=dtype, device=seed.device)


def _sample_given(seed: torch.Tensor, x: torch.Tensor, probs: torch.Tensor | None) -> torch.Tensor:
    if probs is None:
        return _compat.standard_gamma(x.contiguous(), _generator(seed))
    return torch.binomial(x.contiguous(), probs.contiguous(), _generator(seed))


def _gamma_vjp(context: Any, upstream: torch.Tensor) -> tuple[Any, ...]:
    return None, upstream * _compat.standard_gamma_grad(*context.saved_tensors), None


# A tracer cannot read the seed, so sampling enters the graph as one opaque op. Exported programs
# refer to these ops by name.
_opaque = torch.library.custom_op("cornu::draw", _sample, mutates_args=())
_opaque.register_fake(lambda seed, sizes, dtype, normal: seed.new_empty(sizes, dtype=dtype))
_opaque_given = torch.library.custom_op("cornu::draw_given", _sample_given, mutates_args=())
_opaque_given.register_fake(lambda seed, x, probs: x.new_empty(x.shape))
_opaque_given.register_autograd(
    _gamma_vjp, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[1], output)
)


def sample(seed: torch.Tensor, sizes: list[int], dtype: torch.dtype, normal: bool) -> torch.Tensor:
    """Sample from the standard normal distribution, or uniformly from [0, 1)."""
    if not tracing():
        return _sample(seed, sizes, dtype, normal)
    if seed.is_cpu:
        return _opaque(seed, sizes, dtype, normal)
    return COMPOSITES["hashed_sample"](seed, sizes, str(dtype).removeprefix("torch."), normal)


def sample_given(seed: torch.Tensor, x: torch.Tensor, probs: torch.Tensor | None) -> torch.Tensor:
    """Sample binomials of `x` trials, or without `probs` gamma variates of shape `x`."""
    return (_opaque_given if tracing() else _sample_given)(seed, x, probs)
