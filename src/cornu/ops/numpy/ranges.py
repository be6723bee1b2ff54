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
    """Give both ends in the float dtype to compute in, and the dtype of the result."""
    engine = local.engine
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
    """Give `num` even steps along a new first axis, and their length."""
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
    """Go from `start` to `stop`, which may be tensors, in `num` evenly spaced values along `axis`.

    Without `endpoint`, `stop` is left out. With `retstep`, the spacing is a second result.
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
    """Raise `base` to the powers that `linspace` gives."""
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
    """Like `linspace`, with equal ratios in place of equal steps. The ends must have one sign."""
    start, stop, name = _ends(start, stop, dtype)
    ratio = ew.divide(stop, start)
    fractions, _ = linspace_steps(
        OPS["zeros_like"](ratio), OPS["ones_like"](ratio), _count(num), endpoint
    )
    values = ew.where(ew.equal(fractions, 1), stop, start * ew.power(ratio, fractions))
    return _cast_and_move(values, axis, name)


def _window(length: Any, shape: Callable[[Tensor], Tensor]) -> Tensor:
    """Sample a function of the place from -1 to 1."""
    count = _count(as_sizes(length)[0])
    doubled = ew.subtract(positions(count) * 2, count - 1)
    wide = to_tensor(doubled, dtypes.promote([resolve_dtype(None), "float32"]))
    return to_tensor(shape(ew.divide(wide, max_size(count - 1, 1))), resolve_dtype(None))


def bartlett(x: int) -> Tensor:
    """Make a triangular window of length `x`."""
    return _window(x, lambda t: 1 - ew.absolute(t))


def blackman(x: int) -> Tensor:
    """Make a Blackman window of length `x`."""
    return _window(x, lambda t: 0.42 + 0.5 * ew.cos(math.pi * t) + 0.08 * ew.cos(2 * math.pi * t))


def hamming(x: int) -> Tensor:
    """Make a Hamming window of length `x`."""
    return _window(x, lambda t: 0.54 + 0.46 * ew.cos(math.pi * t))


def hanning(x: int) -> Tensor:
    """Make a Hann window of length `x`."""
    return _window(x, lambda t: 0.5 + 0.5 * ew.cos(math.pi * t))


def kaiser(x: int, beta: float) -> Tensor:
    """Make a Kaiser window of length `x`, which a larger `beta` makes narrower."""
    return _window(x, lambda t: ew.divide(i0(ew.multiply(ew.sqrt(1 - t * t), beta)), i0(beta)))
