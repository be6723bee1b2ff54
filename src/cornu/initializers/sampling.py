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
    """Initialise with values drawn uniformly from a fixed range.

    Args:
        minval: The lower bound.
        maxval: The upper bound.
        seed: With an integer or None, an instance returns the same values on every call; None picks
            its seed at random. With a `random.SeedGenerator`, each call returns new values. A seed
            gives the same values on every backend.

    Example:
        >>> values = cornu.initializers.RandomUniform(-0.1, 0.1, seed=0)((100, 100))
        >>> round(float(ops.min(values)), 2), round(float(ops.max(values)), 2)
        (-0.1, 0.1)
    """

    def __init__(self, minval: float = -0.05, maxval: float = 0.05, seed: Seed = None) -> None:
        super().__init__(seed)
        self.minval, self.maxval = minval, maxval

    def _on_host(self, shape: tuple[int, ...]) -> Any:
        return self._sample(host.uniform, shape, self.maxval - self.minval, self.minval)


class RandomNormal(_Random):
    """Initialise with values drawn from a normal distribution.

    Args:
        mean: The mean of the distribution.
        stddev: Its standard deviation.
        seed: With an integer or None, an instance returns the same values on every call; None picks
            its seed at random. With a `random.SeedGenerator`, each call returns new values. A seed
            gives the same values on every backend.

    Example:
        >>> values = cornu.initializers.RandomNormal(stddev=0.02, seed=0)((100, 100))
        >>> round(float(ops.std(values)), 2)
        0.02
    """

    _sampler = staticmethod(host.normal)

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: Seed = None) -> None:
        super().__init__(seed)
        self.mean, self.stddev = mean, stddev

    def _on_host(self, shape: tuple[int, ...]) -> Any:
        return self._sample(self._sampler, shape, self.stddev, self.mean)


class TruncatedNormal(RandomNormal):
    """Initialise from a normal distribution, redrawing values beyond two standard deviations.

    Args:
        mean: The mean of the distribution.
        stddev: Its standard deviation before truncation. That of the values is about 0.88 times it.
        seed: With an integer or None, an instance returns the same values on every call; None picks
            its seed at random. With a `random.SeedGenerator`, each call returns new values. A seed
            gives the same values on every backend.

    Example:
        >>> values = cornu.initializers.TruncatedNormal(stddev=0.02, seed=0)((100, 100))
        >>> round(float(ops.max(values)), 2)
        0.04
    """

    _sampler = staticmethod(host.truncated_normal)


class VarianceScaling(_Random):
    """Initialise with zero mean and variance `scale / n`, where `n` depends on the weight's shape.

    This keeps activations or gradients at a similar size from layer to layer. `fan_in` is the
    number of inputs to each unit, and `fan_out` the number of outputs that each input feeds. For a
    vector, both are its length. The Glorot, He and LeCun initializers are special cases.

    Args:
        scale: A positive factor on the variance.
        mode: What `n` is: "fan_in", "fan_out", or "fan_avg" for their mean.
        distribution: "truncated_normal" (also called "normal"), "untruncated_normal" or "uniform".
            The truncated one is widened so that the variance holds after truncation.
        seed: With an integer or None, an instance returns the same values on every call; None picks
            its seed at random. With a `random.SeedGenerator`, each call returns new values. A seed
            gives the same values on every backend.
        input_axes: The axes of the weight whose sizes multiply to `fan_in`.
        output_axes: The axes whose sizes multiply to `fan_out`. If both are None, the weight is
            read as `(*window, inputs, outputs)`, and the window counts towards both.

    Example:
        >>> kernel = cornu.initializers.VarianceScaling(scale=4.0, seed=0)((100, 50))
        >>> round(float(ops.var(kernel)), 2)
        0.04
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
            "distribution",
            str(distribution).lower(),
            ("truncated_normal", "untruncated_normal", "uniform"),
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
    """Initialise uniformly within `sqrt(6 / (fan_in + fan_out))` of zero: Xavier initialisation.

    `fan_in` and `fan_out` count the weight's inputs and outputs. It balances the sizes of
    activations and gradients (Glorot and Bengio, 2010), and is the default for most kernels.

    Args:
        seed: With an integer or None, an instance returns the same values on every call; None picks
            its seed at random. With a `random.SeedGenerator`, each call returns new values. A seed
            gives the same values on every backend.
        input_axes: The axes of the weight whose sizes multiply to `fan_in`.
        output_axes: The axes whose sizes multiply to `fan_out`. If both are None, the weight is
            read as `(*window, inputs, outputs)`, and the window counts towards both.

    Example:
        >>> kernel = cornu.initializers.GlorotUniform(seed=0)((100, 50))
        >>> round(float(ops.max(kernel)), 2)
        0.2
    """

    _preset = (1.0, "fan_avg", "uniform")


class GlorotNormal(_Preset):
    """Initialise from a truncated normal distribution with variance `2 / (fan_in + fan_out)`.

    `fan_in` and `fan_out` count the weight's inputs and outputs. It is also known as Xavier
    initialisation, and balances the sizes of activations and gradients (Glorot and Bengio, 2010).

    Args:
        seed: With an integer or None, an instance returns the same values on every call; None picks
            its seed at random. With a `random.SeedGenerator`, each call returns new values. A seed
            gives the same values on every backend.
        input_axes: The axes of the weight whose sizes multiply to `fan_in`.
        output_axes: The axes whose sizes multiply to `fan_out`. If both are None, the weight is
            read as `(*window, inputs, outputs)`, and the window counts towards both.

    Example:
        >>> kernel = cornu.initializers.GlorotNormal(seed=0)((100, 100))
        >>> round(float(ops.var(kernel)), 2)
        0.01
    """

    _preset = (1.0, "fan_avg", "truncated_normal")


class HeUniform(_Preset):
    """Initialise uniformly within `sqrt(6 / fan_in)` of zero: Kaiming initialisation.

    `fan_in` is the number of inputs to each unit. Use it with ReLU, which halves the mean square of
    the signal (He et al., 2015).

    Args:
        seed: With an integer or None, an instance returns the same values on every call; None picks
            its seed at random. With a `random.SeedGenerator`, each call returns new values. A seed
            gives the same values on every backend.
        input_axes: The axes of the weight whose sizes multiply to `fan_in`.
        output_axes: The axes whose sizes multiply to `fan_out`. If both are None, the weight is
            read as `(*window, inputs, outputs)`, and the window counts towards both.

    Example:
        >>> kernel = cornu.initializers.HeUniform(seed=0)((24, 100))
        >>> round(float(ops.max(kernel)), 2)
        0.5
    """

    _preset = (2.0, "fan_in", "uniform")


class HeNormal(_Preset):
    """Initialise from a truncated normal distribution with variance `2 / fan_in`.

    `fan_in` is the number of inputs to each unit. It is also known as Kaiming initialisation. Use
    it with ReLU, which halves the mean square of the signal (He et al., 2015).

    Args:
        seed: With an integer or None, an instance returns the same values on every call; None picks
            its seed at random. With a `random.SeedGenerator`, each call returns new values. A seed
            gives the same values on every backend.
        input_axes: The axes of the weight whose sizes multiply to `fan_in`.
        output_axes: The axes whose sizes multiply to `fan_out`. If both are None, the weight is
            read as `(*window, inputs, outputs)`, and the window counts towards both.

    Example:
        >>> kernel = cornu.initializers.HeNormal(seed=0)((100, 50))
        >>> round(float(ops.var(kernel)), 2)
        0.02
    """

    _preset = (2.0, "fan_in", "truncated_normal")


class LecunUniform(_Preset):
    """Initialise uniformly within `sqrt(3 / fan_in)` of zero.

    `fan_in` is the number of inputs to each unit. A linear layer then keeps the variance of its
    input (LeCun et al., 1998).

    Args:
        seed: With an integer or None, an instance returns the same values on every call; None picks
            its seed at random. With a `random.SeedGenerator`, each call returns new values. A seed
            gives the same values on every backend.
        input_axes: The axes of the weight whose sizes multiply to `fan_in`.
        output_axes: The axes whose sizes multiply to `fan_out`. If both are None, the weight is
            read as `(*window, inputs, outputs)`, and the window counts towards both.

    Example:
        >>> kernel = cornu.initializers.LecunUniform(seed=0)((12, 100))
        >>> round(float(ops.max(kernel)), 2)
        0.5
    """

    _preset = (1.0, "fan_in", "uniform")


class LecunNormal(_Preset):
    """Initialise from a truncated normal distribution with variance `1 / fan_in`.

    `fan_in` is the number of inputs to each unit. A linear layer then keeps the variance of its
    input (LeCun et al., 1998). Use it with the "selu" activation.

    Args:
        seed: With an integer or None, an instance returns the same values on every call; None picks
            its seed at random. With a `random.SeedGenerator`, each call returns new values. A seed
            gives the same values on every backend.
        input_axes: The axes of the weight whose sizes multiply to `fan_in`.
        output_axes: The axes whose sizes multiply to `fan_out`. If both are None, the weight is
            read as `(*window, inputs, outputs)`, and the window counts towards both.

    Example:
        >>> kernel = cornu.initializers.LecunNormal(seed=0)((100, 50))
        >>> round(float(ops.var(kernel)), 2)
        0.01
    """

    _preset = (1.0, "fan_in", "truncated_normal")


class Orthogonal(_Random):
    """Initialise with a random orthogonal matrix (Saxe et al., 2014).

    Such a matrix preserves norms, which suits recurrent kernels. The columns are orthonormal, or
    the rows if there are fewer of those. In a weight with more than two axes, all but the last form
    the rows.

    Args:
        gain: A factor on the matrix.
        seed: With an integer or None, an instance returns the same values on every call; None picks
            its seed at random. With a `random.SeedGenerator`, each call returns new values. A seed
            gives the same values on every backend.

    Example:
        >>> kernel = cornu.initializers.Orthogonal(seed=0)((4, 2))
        >>> bool(ops.allclose(ops.transpose(kernel) @ kernel, ops.eye(2), atol=1e-5))
        True
    """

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
