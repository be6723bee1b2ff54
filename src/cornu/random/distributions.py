"""Sampling from probability distributions, shuffling and dropout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu.common import dtypes, errors
from cornu.common.errors import ShapeError
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import DTypeLike, Sizes, Tensor, TensorLike
from cornu.core.conversion import is_known_to_hold, to_tensor
from cornu.ops.dispatch import one_axis
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.manipulation import broadcast_to
from cornu.ops.tensors import as_sizes, resolve_dtype, zeros_like
from cornu.random import portable
from cornu.random.seeds import Seed, draw_seed

_BASE = 2**15  # the product of two such digits fits int32


def _source() -> Any:
    return portable if settings.portable_random or local.portable_random else local.engine


def _sampling_dtype(kind: str, dtype: str) -> str:
    """Draw in at least 32 bits: half precision has too few values."""
    if dtype not in dtypes.FLOATS:
        raise ValueError(f"A {kind} draw needs a float dtype, not {dtype}. See also `randint`.")
    return "float32" if dtype in dtypes.HALVES else dtype


def _standard(kind: str, shape: Sizes, dtype: str, seed: Seed) -> Tensor:
    wide = _sampling_dtype(kind, dtype)
    return getattr(_source(), kind)(draw_seed(seed), as_sizes(shape), wide)


def _parameter(name: str, value: TensorLike, shape: Sizes, dtype: str, most: float) -> Tensor:
    """Give one value for each draw. Engines differ on those out of range, so those are refused."""
    x = to_tensor(value, _sampling_dtype(name, dtype))
    if is_known_to_hold(lambda x: reductions.any(ew.not_equal(x, ew.clip(x, 0, most))), x):
        raise ValueError(f"`{name}` must lie from 0 to {most}, but is {value!r}.")
    return broadcast_to(x, shape)


def uniform(
    shape: Sizes,
    minval: TensorLike = 0.0,
    maxval: TensorLike = 1.0,
    dtype: DTypeLike = None,
    seed: Seed = None,
) -> Tensor:
    """Draw floats uniformly from `minval` up to `maxval`. For integers, use `randint`.

    Args:
        shape: The shape of the result.
        minval: The lower bound: a number, or a tensor that broadcasts to `shape`.
        maxval: The upper bound, in the same form.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.
        seed: An integer gives the same result on every call, and a `SeedGenerator` a new one each
            time. None uses the global generator, which `utils.set_random_seed` seeds.

    Example:
        >>> x = cornu.random.uniform((2, 3), minval=-1, maxval=1, seed=0)
        >>> tuple(x.shape), bool(ops.all(ops.abs(x) <= 1))
        ((2, 3), True)
    """
    dtype = resolve_dtype(dtype)
    unit = _standard("uniform", shape, dtype, seed)
    plain = isinstance(minval, (int, float)) and isinstance(maxval, (int, float))
    width = maxval - minval if plain else ew.subtract(maxval, minval)
    values = to_tensor(ew.add(ew.multiply(unit, width), minval), dtype)
    if dtype not in dtypes.HALVES:
        return values
    rounded_up = ew.equal(values, to_tensor(maxval, dtype))
    return ew.where(rounded_up, to_tensor(minval, dtype), values)


def normal(
    shape: Sizes,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = None,
    seed: Seed = None,
) -> Tensor:
    """Draw from a normal (Gaussian) distribution.

    Args:
        shape: The shape of the result.
        mean: The mean: a number, or a tensor that broadcasts to `shape`.
        stddev: The standard deviation, in the same form.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.
        seed: An integer gives the same result on every call, and a `SeedGenerator` a new one each
            time. None uses the global generator, which `utils.set_random_seed` seeds.

    Example:
        >>> x = cornu.random.normal((1000,), mean=5.0, stddev=2.0, seed=0)
        >>> round(float(ops.mean(x))), round(float(ops.std(x)))
        (5, 2)
    """
    dtype = resolve_dtype(dtype)
    return to_tensor(
        ew.add(ew.multiply(_standard("normal", shape, dtype, seed), stddev), mean), dtype
    )


def truncated_normal(
    shape: Sizes,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = None,
    seed: Seed = None,
) -> Tensor:
    """Draw from a normal distribution that is cut off two standard deviations from its mean.

    Args:
        shape: The shape of the result.
        mean: The mean: a number, or a tensor that broadcasts to `shape`.
        stddev: The standard deviation before truncation. That of the result is about 0.88 times it.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.
        seed: An integer gives the same result on every call, and a `SeedGenerator` a new one each
            time. None uses the global generator, which `utils.set_random_seed` seeds.

    Example:
        >>> x = cornu.random.truncated_normal((1000,), seed=0)
        >>> bool(ops.max(ops.abs(x)) <= 2)
        True
    """
    dtype = resolve_dtype(dtype)
    inside = (2 * _standard("uniform", shape, dtype, seed) - 1) * math.erf(math.sqrt(2))
    unit = ew.clip(math.sqrt(2) * ew.erfinv(inside), -2, 2)
    return to_tensor(ew.add(ew.multiply(unit, stddev), mean), dtype)


def randint(
    shape: Sizes,
    minval: TensorLike,
    maxval: TensorLike,
    dtype: DTypeLike = "int32",
    seed: Seed = None,
) -> Tensor:
    """Draw integers uniformly from `minval` up to, but not including, `maxval`.

    Args:
        shape: The shape of the result.
        minval: The lowest value: an integer, or a tensor that broadcasts to `shape`.
        maxval: One more than the highest value, in the same form.
        dtype: An integer dtype that holds the range.
        seed: An integer gives the same result on every call, and a `SeedGenerator` a new one each
            time. None uses the global generator, which `utils.set_random_seed` seeds.

    Example:
        >>> dice = cornu.random.randint((100,), 1, 7, seed=0)
        >>> ops.unique(dice).tolist()
        [1, 2, 3, 4, 5, 6]
    """
    dtype = resolve_dtype(dtype)
    if dtype not in dtypes.INTEGERS:
        raise ValueError(f"`randint` needs an integer dtype, not {dtype}.")
    if isinstance(minval, int) and isinstance(maxval, int):
        limits = np.iinfo(dtype)
        if not limits.min <= minval < maxval <= limits.max + 1:
            raise ValueError(
                f"`minval` must be below `maxval` and the range must fit {dtype}, but they are "
                f"{minval} and {maxval}."
            )
    engine, bits = local.engine, 64 if dtype in dtypes.NARROW else 32
    work, half = f"int{bits}", 2 ** (bits - 1)  # its overflow wraps, which is undone in the end
    low, high = (
        to_tensor((end + half) % (2 * half) - half if isinstance(end, int) else end, work)
        for end in (minval, maxval)
    )

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        return ew.mod(ew.floor_divide(x, _BASE), 2 * half // _BASE), ew.mod(x, _BASE)

    # A float has too few bits, and a remainder is biased. So multiply the width by a random
    # fraction of many digits, by long multiplication, and keep the whole part.
    fractions = _standard("uniform", (bits // 15 + 1, *as_sizes(shape)), "float32", seed)
    (upper, lower), carry = halves(ew.subtract(ew.subtract(high, low), 1)), zeros_like(low)
    for digit in engine.unstack(to_tensor(fractions * _BASE, work)):
        above, below = halves(carry)
        carry = digit * upper + above + ew.floor_divide(digit * (lower + 1) + below, _BASE)
    return to_tensor(low + carry, dtype)


def gamma(shape: Sizes, alpha: TensorLike, dtype: DTypeLike = None, seed: Seed = None) -> Tensor:
    """Draw from a gamma distribution with scale 1. Multiply the result for another scale.

    It cannot be exported to ONNX or OpenVINO.

    Args:
        shape: The shape of the result.
        alpha: The positive shape parameter, which is also the mean. It broadcasts to `shape`.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.
        seed: An integer gives the same result on every call, and a `SeedGenerator` a new one each
            time. None uses the global generator, which `utils.set_random_seed` seeds.

    Example:
        >>> round(float(ops.mean(cornu.random.gamma((1000,), alpha=3.0, seed=0))))
        3
    """
    dtype = resolve_dtype(dtype)
    alphas = _parameter("alpha", alpha, shape, dtype, math.inf)
    return to_tensor(_source().gamma(draw_seed(seed), alphas), dtype)


def beta(
    shape: Sizes, alpha: TensorLike, beta: TensorLike, dtype: DTypeLike = None, seed: Seed = None
) -> Tensor:
    """Draw from a beta distribution, on [0, 1], whose mean is `alpha / (alpha + beta)`.

    It cannot be exported to ONNX or OpenVINO.

    Args:
        shape: The shape of the result.
        alpha: A positive parameter that pulls the draws towards 1. It broadcasts to `shape`.
        beta: One that pulls them towards 0.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.
        seed: An integer gives the same result on every call, and a `SeedGenerator` a new one each
            time. None uses the global generator, which `utils.set_random_seed` seeds.

    Example:
        >>> round(float(ops.mean(cornu.random.beta((1000,), alpha=8.0, beta=2.0, seed=0))), 1)
        0.8
    """
    dtype, given = resolve_dtype(dtype), {"alpha": alpha, "beta": beta}
    both = local.engine.stack(
        [_parameter(k, v, shape, dtype, math.inf) for k, v in given.items()], 0
    )
    return to_tensor(portable.beta(_source(), draw_seed(seed), both), dtype)


def binomial(
    shape: Sizes,
    counts: TensorLike,
    probabilities: TensorLike,
    dtype: DTypeLike = None,
    seed: Seed = None,
) -> Tensor:
    """Draw the number of successes in independent trials, as floats.

    It cannot be exported to ONNX or OpenVINO.

    Args:
        shape: The shape of the result.
        counts: The number of trials. It broadcasts to `shape`.
        probabilities: The probability that one trial succeeds. It broadcasts too.
        dtype: The dtype of the result. None means `config.floatx()`, usually float32.
        seed: An integer gives the same result on every call, and a `SeedGenerator` a new one each
            time. None uses the global generator, which `utils.set_random_seed` seeds.

    Example:
        >>> round(float(ops.mean(cornu.random.binomial((1000,), 10, 0.3, seed=0))))
        3
    """
    dtype = resolve_dtype(dtype)
    trials = ew.floor(_parameter("counts", counts, shape, dtype, math.inf))
    success_rates = _parameter("probabilities", probabilities, shape, dtype, 1)
    return to_tensor(_source().binomial(draw_seed(seed), trials, success_rates), dtype)


def categorical(
    logits: TensorLike, num_samples: int, dtype: DTypeLike = "int32", seed: Seed = None
) -> Tensor:
    """Draw class indices with the probabilities `softmax(logits)`, as when sampling tokens.

    Args:
        logits: Unnormalised log-probabilities, of shape `(batch, classes)`. A class with minus
            infinity is never drawn.
        num_samples: How many classes to draw for each row, with replacement.
        dtype: The dtype of the indices.
        seed: An integer gives the same result on every call, and a `SeedGenerator` a new one each
            time. None uses the global generator, which `utils.set_random_seed` seeds.

    Returns:
        Indices of shape `(batch, num_samples)`.

    Example:
        >>> cornu.random.categorical([[-np.inf, 0.0], [0.0, -np.inf]], 3, seed=0).tolist()
        [[1, 1, 1], [0, 0, 0]]
    """
    engine, x = local.engine, ew.multiply(logits, to_tensor(1, "float32"))
    if len(x.shape) != 2:
        raise ShapeError(f"`logits` must have the shape (batch, classes), not {tuple(x.shape)}.")
    totals = engine.cumsum(ew.exp(x - reductions.max(x, 1, True)), 1)
    unit = _standard("uniform", (engine.shape(x)[0], num_samples), engine.dtype(x), seed)
    # Bisect for the first total that reaches the draw, which is above zero and at most the last.
    wanted, classes = (1 - unit) * totals[:, -1:], engine.shape(x)[1]
    found = zeros_like(unit, "int32")
    for bit in reversed(range((classes - 1).bit_length() if isinstance(classes, int) else 30)):
        probe = ew.minimum(found + (2**bit - 1), classes - 1)
        found = ew.where(
            ew.less(engine.take_along_axis(totals, probe, 1), wanted), probe + 1, found
        )
    return to_tensor(found, resolve_dtype(dtype))


def shuffle(x: TensorLike, axis: int = 0, seed: Seed = None) -> Tensor:
    """Return `x` with its slices along one axis in random order.

    Args:
        axis: The axis to shuffle. Each slice moves as a whole.
        seed: An integer gives the same result on every call, and a `SeedGenerator` a new one each
            time. None uses the global generator, which `utils.set_random_seed` seeds.

    Example:
        >>> shuffled = cornu.random.shuffle(ops.arange(5), seed=0)
        >>> ops.sort(shuffled).tolist()
        [0, 1, 2, 3, 4]
    """
    engine, x = local.engine, to_tensor(x)
    axis = one_axis(axis, len(x.shape))
    # One float has too few bits to tell many slices apart, so a second breaks the ties.
    first, second = engine.unstack(
        _standard("uniform", (2, engine.shape(x)[axis]), "float32", seed)
    )
    order = engine.take(engine.argsort(first), engine.argsort(second), 0)
    return engine.take(x, order, axis)


def dropout(
    inputs: TensorLike,
    rate: float,
    noise_shape: Sequence[int | None] | None = None,
    seed: Seed = None,
) -> Tensor:
    """Set random elements to zero, and scale the rest by `1 / (1 - rate)` to keep the mean.

    It always does so. `layers.Dropout` does it only during training (Srivastava et al., 2014).

    Args:
        inputs: The tensor to drop elements from.
        rate: The probability that an element is dropped, from 0 to 1.
        noise_shape: The shape of the random mask, which is broadcast to `inputs`. A size of 1
            shares the decision along that axis, and None stands for the size in `inputs`.
        seed: An integer gives the same result on every call, and a `SeedGenerator` a new one each
            time. None uses the global generator, which `utils.set_random_seed` seeds.

    Example:
        >>> ops.unique(cornu.random.dropout(ops.ones(100), 0.5, seed=0)).tolist()
        [0.0, 2.0]
    """
    x = to_tensor(inputs)
    if errors.fraction("rate", rate) in (0, 1):
        return zeros_like(x) if rate else x
    sizes = local.engine.shape(x)
    if noise_shape is not None:
        if len(noise_shape) > len(sizes):
            raise ValueError(f"`noise_shape` {noise_shape} has more axes than {tuple(x.shape)}.")
        pairs = zip(noise_shape, sizes[len(sizes) - len(noise_shape) :], strict=True)
        sizes = tuple(size if asked is None else asked for asked, size in pairs)
    return _drop(x, rate, _standard("uniform", sizes, "float32", seed))


def _drop(x: Tensor, rate: float, uniform: Tensor) -> Tensor:
    return ew.where(ew.less(uniform, rate), 0, ew.multiply(x, 1 / (1 - rate) if rate < 1 else 0))


@fusable
def seeded_dropout(x: Tensor, rate: float, seed: Tensor, part: Tensor | None = None) -> Tensor:
    """Apply dropout by a pair of int32. Each numbered `part` of a tensor gets other draws."""
    seed = seed if part is None else portable.fold_in(seed, part)
    return _drop(x, rate, _source().uniform(seed, local.engine.shape(x), "float32"))
