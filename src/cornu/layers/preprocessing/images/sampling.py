"""Where an augmentation's random numbers come from."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from cornu import ops, random
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.conversion import to_tensor
from cornu.core.pipelines import fresh_entropy, is_worker
from cornu.engines.base import Array, Tensors
from cornu.ops.sizes import positions
from cornu.random.seeds import Seed, SeedGenerator, draw_seed

_counting = threading.Lock()


class PipelineSeeds:
    """Seeds for calls from input pipelines, which must leave the model's variables alone."""

    def __init__(self, generator: SeedGenerator) -> None:
        self._key, self._count = int(generator.state.numpy()[0]) % 2**32, 0

    def _pair(self) -> Array:
        with _counting:
            self._count = count = self._count + 1
        sequence = np.random.SeedSequence([self._key, *fresh_entropy(count)])
        return sequence.generate_state(2).view("int32")

    def next(self) -> Tensor | None:
        """Give a seed; None if this call is not from a pipeline."""
        engine = local.engine
        if local.variable_scope is not None:
            return None
        if engine.can_call_host and engine.tracing() and (local.in_pipeline or engine.in_dataset()):
            return engine.call_host(self._pair, [], (2,), "int32")
        return to_tensor(self._pair()) if local.in_pipeline or is_worker() else None


class Sampler:
    """The random numbers of one call, for a batch of images of some size."""

    def __init__(self, seed: Seed, count: Any, size: tuple[Any, Any]) -> None:
        self._seed, self._used = draw_seed(seed), 0
        self.count, self.size = count, size

    def seed(self) -> Tensor:
        """Give a seed that no other draw has."""
        self._used += 1
        return ops.add(self._seed, np.array([self._used * 1_000_003, 0], "int32"))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, *more: Any) -> Tensor:
        """Draw a number for each image, or an array with `more` axes."""
        return random.uniform((self.count, *more), low, high, "float32", self.seed())

    def signed(self, low: float, high: float, *more: int) -> Tensor:
        """Like `uniform`, with a random sign."""
        size = self.uniform(low, high, *more)
        return size * ops.where(self.uniform(0.0, 1.0, *more) < 0.5, -1.0, 1.0)

    def bernoulli(self, low: float, high: float) -> Tensor:
        """Choose images, each with a probability that is drawn from a range."""
        return self.uniform() < (low + high) / 2

    def beta(self, alpha: Any) -> Tensor:
        """Draw from a symmetric beta distribution."""
        alpha = ops.maximum(ops.cast(alpha, "float32"), 1e-3)
        return random.beta((self.count,), alpha, alpha, "float32", self.seed())

    def permutation(self) -> Tensor:
        """Draw a permutation of the batch."""
        return random.shuffle(positions(self.count), seed=self.seed())

    def patch(self, down: Tensor, across: Tensor) -> Tensors:
        """Place a box of whole pixels in each image. Its sides are shares of the image's."""
        ends = []
        for share, size in zip((across, down), self.size[::-1], strict=True):
            whole = ops.cast(size, "float32")
            side = ops.round(ops.clip(share, 0, 1) * whole)
            start = ops.minimum(ops.floor(self.uniform() * (whole - side + 1)), whole - side)
            ends.append((start, start + side))
        return [ends[0][0], ends[1][0], ends[0][1], ends[1][1]]
