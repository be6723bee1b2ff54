"""Evenly spaced numbers, and the windows of signal processing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu.common import dtypes, errors
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import DTypeLike, Tensor
from cornu.core.conversion import to_tensor
from cornu.ops.dispatch import raw_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy.manipulation import moveaxis
from cornu.ops.numpy.special import i0
from cornu.ops.sizes import along, max_size, positions
from cornu.ops.tensors import as_sizes, resolve_dtype


def _ends(start: Any, stop: Any, dtype: DTypeLike) -> tuple[Tensor, Tensor, str]:
    """Return both ends in the float dtype to compute in, and the dtype of the result."""
    engine = local.engine
    start, stop = (int(end) if isinstance(end, np.integer) else end for end in (start, stop))
    found = [engine.scalars.get(type(end)) or engine.dtype(to_tensor(end)) for end in (start, stop)]
    name = dtypes.inexact(dtypes.promote(found)) if dtype is None else resolve_dtype(dtype)
    work = dtypes.promote([*found, dtypes.inexact(name), "float32"])
    return to_tensor(start, work), to_tensor(stop, work), name


def _cast_and_move(values: Tensor, axis: int, dtype: str) -> Tensor:
    return to_tensor(
        moveaxis(ew.floor(values) if dtype in dtypes.INTEGERS else values, 0, axis), dtype
    )


@fusable
def linspace_steps(start: Tensor, stop: Tensor, num: Any, endpoint: bool) -> tuple[Tensor, Tensor]:
    """Return `num` even steps along a new first axis, and their length."""
    intervals = max_size(num - bool(endpoint), 1)
    step = ew.divide(stop - start, intervals)
    indices = along(positions(num), 0, len(step.shape) + 1)
    return ew.where(ew.equal(indices, intervals), stop, ew.multiply(indices, step) + start), step


def _count(num: Any) -> Any:
    if isinstance(num, (int, float, np.integer)):
        return errors.whole_number("num", num, least=0)
    return num if type(num) in local.engine.scalars else local.engine.as_size(to_tensor(num))


@raw_op
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Any:
    """Create evenly spaced values over an interval.

    Args:
        start: The first value. It may be a tensor, which gives a sequence for each element.
        stop: The end of the interval. It broadcasts against `start`.
        num: The number of values.
        endpoint: Whether the last value is included.
        retstep: Whether to return `(values, spacing)` instead of only the values.
        dtype: The dtype of the result; a float by default. Integers are rounded down.
        axis: The axis of the result that the values run along, if the ends are tensors.

    Example:
        >>> ops.linspace(0, 1, 5).tolist()
        [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    start, stop, name = _ends(start, stop, dtype)
    values, step = linspace_steps(start, stop, _count(num), endpoint)
    values = _cast_and_move(values, axis, name)
    return (values, to_tensor(step, dtypes.inexact(name))) if retstep else values


@raw_op
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Tensor:
    """Create values from `base ** start` to `base ** stop`, evenly spaced on a log scale.

    Args:
        start: The first exponent. It may be a tensor, which gives a sequence for each element.
        stop: The last exponent.
        num: The number of values.
        endpoint: Whether the last value is included.
        base: The number that is raised to the exponents.
        dtype: The dtype of the result; a float by default. Integers are rounded down.
        axis: The axis of the result that the values run along, if the ends are tensors.

    Example:
        >>> ops.logspace(0, 3, 4, base=2).tolist()
        [1.0, 2.0, 4.0, 8.0]
    """
    start, stop, name = _ends(start, stop, dtype)
    return _cast_and_move(
        ew.power(base, linspace_steps(start, stop, _count(num), endpoint)[0]), axis, name
    )


@raw_op
def geomspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Tensor:
    """Create a geometric progression, in which neighbours have a constant ratio.

    Args:
        start: The first value, which is not zero. It may be a tensor.
        stop: The end of the progression, with the same sign as `start`.
        num: The number of values.
        endpoint: Whether the last value is included.
        dtype: The dtype of the result; a float by default. Integers are rounded down.
        axis: The axis of the result that the values run along, if the ends are tensors.

    Example:
        >>> y = ops.geomspace(1, 100, 3)
        >>> ops.convert_to_numpy(y).round(2)
        array([  1.,  10., 100.], dtype=float32)
    """
    start, stop, name = _ends(start, stop, dtype)
    ratio = ew.divide(stop, start)
    fractions, _ = linspace_steps(
        OPS["zeros_like"](ratio), OPS["ones_like"](ratio), _count(num), endpoint
    )
    values = ew.where(ew.equal(fractions, 1), stop, start * ew.power(ratio, fractions))
    return _cast_and_move(values, axis, name)


def _window(length: Any, shape: Callable[[Tensor], Tensor]) -> Tensor:
    """Sample the function `shape` at `length` evenly spaced points from -1 to 1."""
    count = _count(as_sizes(length)[0])
    doubled = ew.subtract(positions(count) * 2, count - 1)
    wide = to_tensor(doubled, dtypes.promote([resolve_dtype(None), "float32"]))
    return to_tensor(shape(ew.divide(wide, max_size(count - 1, 1))), resolve_dtype(None))


def bartlett(x: int) -> Tensor:
    """Create a symmetric Bartlett window: a triangle that is zero at both ends.

    Args:
        x: The length of the window.

    Example:
        >>> ops.bartlett(5).tolist()
        [0.0, 0.5, 1.0, 0.5, 0.0]
    """
    return _window(x, lambda t: 1 - ew.absolute(t))


def blackman(x: int) -> Tensor:
    """Create a symmetric Blackman window: `0.42 - 0.5 * cos(t) + 0.08 * cos(2 * t)`.

    `t` runs from 0 to `2 * pi`.

    Args:
        x: The length of the window.

    Example:
        >>> y = ops.blackman(5)[1:4]
        >>> ops.convert_to_numpy(y).round(2)
        array([0.34, 1.  , 0.34], dtype=float32)
    """
    return _window(x, lambda t: 0.42 + 0.5 * ew.cos(math.pi * t) + 0.08 * ew.cos(2 * math.pi * t))


def hamming(x: int) -> Tensor:
    """Create a symmetric Hamming window: `0.54 - 0.46 * cos(t)`, for `t` from 0 to `2 * pi`.

    Args:
        x: The length of the window.

    Example:
        >>> y = ops.hamming(5)
        >>> ops.convert_to_numpy(y).round(2)
        array([0.08, 0.54, 1.  , 0.54, 0.08], dtype=float32)
    """
    return _window(x, lambda t: 0.54 + 0.46 * ew.cos(math.pi * t))


def hanning(x: int) -> Tensor:
    """Create a symmetric Hann window: `0.5 - 0.5 * cos(t)`, for `t` from 0 to `2 * pi`.

    Args:
        x: The length of the window.

    Example:
        >>> y = ops.hanning(5)
        >>> ops.convert_to_numpy(y).round(2)
        array([0. , 0.5, 1. , 0.5, 0. ], dtype=float32)
    """
    return _window(x, lambda t: 0.5 + 0.5 * ew.cos(math.pi * t))


def kaiser(x: int, beta: float) -> Tensor:
    """Create a Kaiser window: `i0(beta * sqrt(1 - t * t)) / i0(beta)`, for `t` from -1 to 1.

    Args:
        x: The length of the window.
        beta: The shape. Zero gives a flat window, and larger values a narrower one.

    Example:
        >>> y = ops.kaiser(5, beta=4.0)
        >>> ops.convert_to_numpy(y).round(2)
        array([0.09, 0.63, 1.  , 0.63, 0.09], dtype=float32)
    """
    return _window(x, lambda t: ew.divide(i0(ew.multiply(ew.sqrt(1 - t * t), beta)), i0(beta)))
