"""Convolution and pooling as torch and ONNX have them: channels first, with explicit padding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu import ops
from cornu.common import dtypes
from cornu.common.types import Tensor
from cornu.importing.values import cast
from cornu.ops.sizes import is_known

Pads = Sequence[Sequence[Any]]  # before and after, for each spatial axis
Steps = Sequence[int]
_FIRST = "channels_first"


def padded(x: Tensor, pads: Pads, value: Any = 0, mode: str = "constant") -> Tensor:
    """Pad the last axes. A negative width crops."""
    pads = [(0, 0)] * (len(x.shape) - len(pads)) + list(pads)
    cuts = [[-n if isinstance(n, int) and n < 0 else 0 for n in pair] for pair in pads]
    if any(map(any, cuts)):
        rest = [
            [0 if cut else n for n, cut in zip(*pair, strict=True)]
            for pair in zip(pads, cuts, strict=True)
        ]
        key = tuple(slice(before or None, -after or None) for before, after in cuts)
        return (
            padded(x, rest, value)[key] if mode == "constant" else padded(x[key], rest, mode=mode)
        )
    if all(is_known(n, 0) for pair in pads for n in pair):
        return x
    if mode == "constant":
        return ops.pad(x, pads, constant_values=value)
    for axis, (before, after) in enumerate(pads):
        if not (is_known(before, 0) and is_known(after, 0)):
            size = ops.shape(x)[axis]
            x = ops.take(x, _inside(ops.arange(-before, size + after), size, mode), axis)
    return x


def _inside(at: Tensor, size: Any, mode: str) -> Tensor:
    if mode == "reflect":
        return size - 1 - ops.abs(ops.mod(at, ops.maximum(2 * size - 2, 1)) - (size - 1))
    return ops.mod(at, size) if mode == "wrap" else ops.clip(at, 0, size - 1)


def per_channel(vector: Tensor, x: Tensor) -> Tensor:
    """Lay a vector along the channels of `x`."""
    return ops.reshape(vector, (-1, *[1] * (len(x.shape) - 2)))


def conv(
    x: Tensor, kernel: Tensor, bias: Any, strides: Steps, pads: Pads, dilation: Steps
) -> Tensor:
    """Convolve with a kernel `(outputs, inputs of a group, *window)`."""
    x, kernel = padded(x, pads), ops.transpose(kernel, (*range(2, len(kernel.shape)), 1, 0))
    if max(strides) > 1 and max(dilation) > 1:  # not every engine has both at once
        y = ops.conv(x, kernel, 1, "valid", _FIRST, dilation)
        y = y[(..., *(slice(None, None, step) for step in strides))]
    else:
        y = ops.conv(x, kernel, strides, "valid", _FIRST, dilation)
    return y if bias is None else ops.add(y, per_channel(bias, y))


def conv_transpose(
    x: Tensor, kernel: Tensor, bias: Any, strides: Steps, pads: Pads, dilation: Steps, groups: int
) -> Tensor:
    """Convolve backwards with a kernel `(inputs, outputs of a group, *window)`, and crop `pads`."""
    kernel = ops.transpose(kernel, (*range(2, len(kernel.shape)), 1, 0))
    for axis, rate in enumerate(dilation):
        if rate > 1:
            at = np.arange((kernel.shape[axis] - 1) * rate + 1)
            is_tap = (at % rate == 0).reshape(-1, *[1] * (len(kernel.shape) - axis - 1))
            kernel = ops.where(is_tap, ops.take(kernel, at // rate, axis), 0)
    pairs = zip(ops.split(x, groups, 1), ops.split(kernel, groups, -1), strict=True)
    y = ops.concatenate(
        [ops.conv_transpose(*pair, strides, "valid", 0, _FIRST) for pair in pairs], 1
    )
    y = padded(y, [(-before, -after) for before, after in pads])
    return y if bias is None else ops.add(y, per_channel(bias, y))


class Pooling:
    """The windows of a pooling. With `ceil_mode`, a last one may reach beyond the padding."""

    def __init__(
        self, x: Tensor, window: Steps, strides: Steps, pads: Pads, dilation: Steps, ceil_mode: Any
    ) -> None:
        self._x, self._window, self._strides = x, list(window), list(strides)
        self._pads, self._dilation = pads, dilation
        self._sizes, self._beyond = ops.shape(x)[-len(window) :], list[Any]()
        self._reach = [(k - 1) * d + 1 for k, d in zip(window, dilation, strict=True)]
        for size, reach, step, (before, after) in zip(
            self._sizes, self._reach, strides, pads, strict=True
        ):
            rest = (reach - size - before - after) % step if ceil_mode else 0
            # A window has to start inside the input or the padding before it.
            if not is_known(rest, 0) and reach - after < step:
                rest = rest if after + rest < reach else 0
            self._beyond.append((0, rest))

    def _padded(self, x: Tensor, inner: Any, outer: Any) -> Tensor:
        return padded(padded(x, self._pads, inner), self._beyond, outer)

    def taps(self, x: Tensor) -> Tensor:
        """Stack the values of each window along a new last axis."""
        keys = [
            [slice(at, at + 1 - reach or None, step) for at in range(0, reach, rate)]
            for reach, rate, step in zip(self._reach, self._dilation, self._strides, strict=True)
        ]
        return ops.stack([x[(..., *key)] for key in itertools.product(*keys)], -1)

    def _is_native(self, x: Tensor) -> bool:
        is_plain = max(self._dilation) == 1 and len(x.shape) == len(self._window) + 2 <= 5
        return is_plain and ops.dtype(x) in dtypes.FLOATS

    def max(self) -> Tensor:
        """Give each window's largest value."""
        x = self._padded(self._x, *[dtypes.extreme(ops.dtype(self._x), False)] * 2)
        if self._is_native(x):
            return ops.max_pool(x, self._window, self._strides, "valid", _FIRST)
        return ops.max(self.taps(x), -1)

    def argmax(self) -> Tensor:
        """Give where that lies among the spatial positions, counted row by row."""
        x = self._padded(self._x, *[dtypes.extreme(ops.dtype(self._x), False)] * 2)
        places = self._padded(ops.reshape(ops.arange(math.prod(self._sizes)), self._sizes), 0, 0)
        taps, best = self.taps(places), ops.argmax(self.taps(x), -1, keepdims=True)
        taps = ops.reshape(taps, (*[1] * (len(best.shape) - len(taps.shape)), *ops.shape(taps)))
        return cast(ops.take_along_axis(taps, best, -1)[..., 0], "int64")

    def _mean(self, x: Tensor) -> Tensor:
        if self._is_native(x):
            return ops.average_pool(x, self._window, self._strides, "valid", _FIRST)
        return ops.mean(self.taps(x), -1)

    def sum(self) -> Tensor:
        """Give each window's sum."""
        return self._mean(self._padded(self._x, 0, 0)) * math.prod(self._window)

    def mean(self, counts_padding: Any) -> Tensor:
        """Give each window's mean."""
        y = self._mean(self._padded(self._x, 0, 0))
        uncounted = self._beyond if counts_padding else [*self._beyond, *self._pads]
        if all(is_known(n, 0) for pair in uncounted for n in pair):
            return y
        ones = ops.ones(self._sizes, ops.dtype(y))
        return y / ops.mean(self.taps(self._padded(ones, int(bool(counts_padding)), 0)), -1)
