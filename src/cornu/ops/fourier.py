"""Fourier transforms. Complex values go in and out as pairs `(real, imaginary)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.ops.dispatch import one_axis, op, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.nn.patches import frames, overlap_add
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy.complex_numbers import from_parts
from cornu.ops.numpy.manipulation import swapaxes
from cornu.ops.numpy.padding import pad
from cornu.ops.sizes import broadcast_batch, is_known, max_size, pad_axis, span

Pair = tuple[Tensor, Tensor]
_COSINE_WINDOWS = {"hann": 0.5, "hamming": 0.54}


def _to_complex(x: Sequence[Tensor], rank: int = 1) -> Tensor:
    if len(x) != 2 or shapes_differ(tuple(x[0].shape), tuple(x[1].shape)) or len(x[0].shape) < rank:
        raise ShapeError(
            f"Expected a real and an imaginary part of one shape with at least {rank} axes, but "
            f"got the shapes {[tuple(part.shape) for part in x]}."
        )
    return from_parts(*x)


def _parts(z: Tensor) -> Pair:
    return local.engine.real(z), local.engine.imag(z)


def _fit_length(x: Tensor, length: Any) -> Tensor:
    """Cut the last axis to `length`, or fill it up with zeros."""
    engine, axis = local.engine, one_axis(-1, len(x.shape))
    *batch, size = engine.shape(x)
    if size is length or (isinstance(size, int) and is_known(length, size)):
        return x
    return engine.reshape(
        span(pad_axis(x, axis, 0, max_size(length - size, 0)), axis, 0, length), (*batch, length)
    )


def _along_two_axes(transform: Callable[[Tensor], Tensor], x: Sequence[Tensor]) -> Pair:
    return _parts(swapaxes(transform(swapaxes(transform(_to_complex(x, 2)), -1, -2)), -1, -2))


@wide_op
@fusable
def fft(x: Sequence[TensorLike]) -> Pair:
    """Transform along the last axis."""
    return _parts(local.engine.fft(_to_complex(x)))


@wide_op
@fusable
def fft2(x: Sequence[TensorLike]) -> Pair:
    """Transform along the last two axes."""
    return _along_two_axes(local.engine.fft, x)


@wide_op
@fusable
def ifft2(x: Sequence[TensorLike]) -> Pair:
    """Undo `fft2`."""
    return _along_two_axes(local.engine.ifft, x)


@wide_op
@fusable
def rfft(x: TensorLike, fft_length: int | None = None) -> Pair:
    """Transform `fft_length` real values on the last axis, giving `fft_length // 2 + 1` terms.

    The axis is cut, or filled up with zeros, to that length; by default it is taken as it is.
    """
    one_axis(-1, len(x.shape))
    if fft_length is not None:
        x = _fit_length(x, errors.whole_number("fft_length", fft_length))
    return _parts(local.engine.rfft(x))


@wide_op
@fusable
def irfft(x: Sequence[TensorLike], fft_length: int | None = None) -> Tensor:
    """Undo `rfft`. Without `fft_length`, the length is taken to have been even."""
    engine, z = local.engine, _to_complex(x)
    if fft_length is None and not is_known(z.shape[-1], 1):
        return engine.irfft(z, 2 * engine.shape(z)[-1] - 2)
    length = errors.whole_number("fft_length", fft_length)
    return engine.irfft(_fit_length(z, length // 2 + 1), length)


@op
def extract_sequences(x: TensorLike, sequence_length: int, sequence_stride: int) -> Tensor:
    """Cut the last axis into frames that may overlap, giving (..., frames, sequence_length)."""
    length = errors.whole_number("sequence_length", sequence_length)
    stride = errors.whole_number("sequence_stride", sequence_stride)
    return frames(x, one_axis(-1, len(x.shape)), length, stride, 1)


def _padded_window(window: Any, length: int, fft_length: int, dtype: str) -> Tensor:
    """Give the window in the middle of `fft_length` values."""
    if errors.whole_number("fft_length", fft_length) < errors.whole_number(
        "sequence_length", length
    ):
        raise ValueError(
            f"`fft_length`, {fft_length}, must be at least `sequence_length`, {length}."
        )
    if window is None or isinstance(window, str):
        level = (
            1
            if window is None
            else _COSINE_WINDOWS[errors.one_of("window", window, _COSINE_WINDOWS)]
        )
        window = level - (1 - level) * np.cos(2 * np.pi * np.arange(length) / length)
    window, spare = to_tensor(window, dtype), fft_length - length
    if tuple(window.shape) != (length,):
        raise ShapeError(f"The window must have {length} values, not shape {tuple(window.shape)}.")
    return pad_axis(window, 0, spare // 2, spare - spare // 2)


@wide_op
@fusable
def stft(
    x: TensorLike,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = "hann",
    center: bool = True,
) -> Pair:
    """Apply `rfft` to frames of the last axis, giving (..., frames, fft_length // 2 + 1).

    Args:
        x: The signal.
        sequence_length: The length of the window.
        sequence_stride: The distance from one frame to the next.
        fft_length: The length of a frame, in whose middle the window lies.
        window: "hann", "hamming", a vector, or None for a flat one.
        center: Whether the signal is mirrored at its ends, so that frame 0 is centred on its start.
    """
    taper = _padded_window(window, sequence_length, fft_length, local.engine.dtype(x))
    if center:
        x = pad(x, [(0, 0)] * (len(x.shape) - 1) + [(fft_length // 2,) * 2], "reflect")
    return rfft(extract_sequences(x, fft_length, sequence_stride) * taper)


@wide_op
@fusable
def istft(
    x: Sequence[TensorLike],
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> Tensor:
    """Undo `stft`, given its arguments. `length` cuts the signal, or fills it up with zeros."""
    engine, axis = local.engine, len(_to_complex(x, 2).shape) - 2
    taper = _padded_window(window, sequence_length, fft_length, engine.dtype(x[0]))
    stride, pieces = errors.whole_number("sequence_stride", sequence_stride), irfft(x, fft_length)
    count = engine.shape(pieces)[axis]
    size = (count - 1) * stride + fft_length
    weights = overlap_add(broadcast_batch(taper * taper, (count,), 1), 0, size, stride, 1)
    signal = ew.divide(
        overlap_add(pieces * taper, axis, size, stride, 1),
        ew.where(ew.less(weights, 1e-10), 1, weights),
    )
    margin = fft_length // 2 if center else 0
    if length is None:
        return span(signal, axis, margin, -margin or None)
    return _fit_length(span(signal, axis, margin), errors.whole_number("length", length))
