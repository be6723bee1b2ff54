"""Random initializers.

With an integer seed or none, an instance gives the same values on every call. With a
`SeedGenerator` it gives new ones. A seed means the same on every backend.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu.common import errors
from cornu.engines.base import Array
from cornu.initializers.base import Initializer
from cornu.random import host
from cornu.random.seeds import Seed, fresh_seed

# What is left of a normal distribution's spread when it is cut at two standard deviations.
_TRUNCATED_STDDEV = math.sqrt(
    1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(math.sqrt(2))
)


class _Random(Initializer):
    def __init__(self, seed: Seed = None) -> None:
        self.seed = seed
        self._seed = fresh_seed() if seed is None else seed

    def _sample(
        self, sampler: host.Sampler, shape: Sequence[int], scale: float, shift: float
    ) -> Array:
        values = host.sample_range(sampler, host.host_seed(self._seed), 0, math.prod(shape))
        values *= scale
        values += shift
        return values.reshape(shape)


class RandomUniform(_Random):
    """Draw evenly from `minval` up to `maxval`."""

    def __init__(self, minval: float = -0.05, maxval: float = 0.05, seed: Seed = None) -> None:
        super().__init__(seed)
        self.minval, self.maxval = minval, maxval

    def _on_host(self, shape: tuple[int, ...]) -> Any:
        return self._sample(host.uniform, shape, self.maxval - self.minval, self.minval)


class RandomNormal(_Random):
    """Draw from a normal distribution."""

    _sampler = staticmethod(host.normal)

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: Seed = None) -> None:
        super().__init__(seed)
        self.mean, self.stddev = mean, stddev

    def _on_host(self, shape: tuple[int, ...]) -> Any:
        return self._sample(self._sampler, shape, self.stddev, self.mean)


class TruncatedNormal(RandomNormal):
    """Draw from a normal distribution, within two `stddev` of the mean."""

    _sampler = staticmethod(host.truncated_normal)


class VarianceScaling(_Random):
    """Draw with zero mean and variance `scale / n`, where `n` counts a unit's connections.

    Args:
        scale: A positive factor.
        mode: Which connections count: "fan_in", "fan_out", or their mean, "fan_avg".
        distribution: "truncated_normal", "untruncated_normal" or "uniform".
        seed: See the module.
        input_axes: The weight's axes that face the input.
        output_axes: Those that face the output. With neither, the weight is read as
            (*window, inputs, outputs).
    """

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: Seed = None,
        input_axes: Sequence[int] | None = None,
        output_axes: Sequence[int] | None = None,
    ) -> None:
        super().__init__(seed)
        if scale <= 0:
            raise ValueError(f"`scale` must be positive, but is {scale}.")
        distribution = "truncated_normal" if distribution == "normal" else distribution
        self.scale, self.input_axes, self.output_axes = scale, input_axes, output_axes
        self.mode = errors.one_of("mode", mode, ("fan_in", "fan_out", "fan_avg"))
        self.distribution = errors.one_of(
            "distribution", distribution, ("truncated_normal", "untruncated_normal", "uniform")
        )

    def _fans(self, shape: tuple[int, ...]) -> tuple[int, int]:
        if len(shape) < 2:
            return math.prod(shape), math.prod(shape)
        if self.input_axes is None and self.output_axes is None:
            window = math.prod(shape[:-2])  # every unit is connected over all of it
            return window * shape[-2], window * shape[-1]
        inputs = (-2,) if self.input_axes is None else self.input_axes
        outputs = (-1,) if self.output_axes is None else self.output_axes
        return math.prod(shape[a] for a in inputs), math.prod(shape[a] for a in outputs)

    def _on_host(self, shape: tuple[int, ...]) -> Any:
        fan_in, fan_out = self._fans(shape)
        count = {"fan_in": fan_in, "fan_out": fan_out}.get(self.mode, (fan_in + fan_out) / 2)
        stddev = math.sqrt(self.scale / max(count, 1))
        if self.distribution == "uniform":
            limit = math.sqrt(3) * stddev
            return self._sample(host.uniform, shape, 2 * limit, -limit)
        if self.distribution == "untruncated_normal":
            return self._sample(host.normal, shape, stddev, 0)
        return self._sample(host.truncated_normal, shape, stddev / _TRUNCATED_STDDEV, 0)


class _Preset(VarianceScaling):
    _preset: tuple[float, str, str]

    def __init__(
        self,
        seed: Seed = None,
        input_axes: Sequence[int] | None = None,
        output_axes: Sequence[int] | None = None,
    ) -> None:
        super().__init__(*self._preset, seed, input_axes, output_axes)


class GlorotUniform(_Preset):
    """Draw evenly, with variance `2 / (fan_in + fan_out)`."""

    _preset = (1.0, "fan_avg", "uniform")


class GlorotNormal(_Preset):
    """Draw from a truncated normal distribution with variance `2 / (fan_in + fan_out)`."""

    _preset = (1.0, "fan_avg", "truncated_normal")


class HeUniform(_Preset):
    """Draw evenly, with variance `2 / fan_in`."""

    _preset = (2.0, "fan_in", "uniform")


class HeNormal(_Preset):
    """Draw from a truncated normal distribution with variance `2 / fan_in`."""

    _preset = (2.0, "fan_in", "truncated_normal")


class LecunUniform(_Preset):
    """Draw evenly, with variance `1 / fan_in`."""

    _preset = (1.0, "fan_in", "uniform")


class LecunNormal(_Preset):
    """Draw from a truncated normal distribution with variance `1 / fan_in`."""

    _preset = (1.0, "fan_in", "truncated_normal")


class Orthogonal(_Random):
    """Draw a matrix with orthonormal rows or columns, times `gain`. Leading axes form the rows."""

    def __init__(self, gain: float = 1.0, seed: Seed = None) -> None:
        super().__init__(seed)
        self.gain = gain

    def _on_host(self, shape: tuple[int, ...]) -> Any:
        if len(shape) < 2:
            raise ValueError(f"An orthogonal weight needs two axes or more, but has shape {shape}.")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(self._sample(host.normal, sorted((rows, columns))[::-1], 1, 0))
        q *= self.gain * np.sign(np.diag(r))  # the signs make every such matrix equally likely
        return (q if rows >= columns else q.T).reshape(shape)
