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
    """Compute the discrete Fourier transform along the last axis.

    Args:
        x: A pair `(real, imaginary)` of tensors with the same shape.

    Returns:
        The pair `(real, imaginary)` of the spectrum, with the shape of the input.

    Example:
        >>> real, imaginary = ops.fft((ops.ones(4), ops.zeros(4)))
        >>> real.tolist()
        [4.0, 0.0, 0.0, 0.0]
    """
    return _parts(local.engine.fft(_to_complex(x)))


@wide_op
@fusable
def fft2(x: Sequence[TensorLike]) -> Pair:
    """Compute the two-dimensional discrete Fourier transform over the last two axes.

    Args:
        x: A pair `(real, imaginary)` of tensors with the same shape.

    Returns:
        The pair `(real, imaginary)` of the spectrum, with the shape of the input.

    Example:
        >>> real, imaginary = ops.fft2((ops.ones((2, 2)), ops.zeros((2, 2))))
        >>> real.tolist()
        [[4.0, 0.0], [0.0, 0.0]]
    """
    return _along_two_axes(local.engine.fft, x)


@wide_op
@fusable
def ifft2(x: Sequence[TensorLike]) -> Pair:
    """Compute the inverse of `fft2`, over the last two axes.

    Args:
        x: A pair `(real, imaginary)` of tensors with the same shape.

    Returns:
        The pair `(real, imaginary)` of the signal, with the shape of the input.

    Example:
        >>> spectrum = ops.fft2((ops.eye(2), ops.zeros((2, 2))))
        >>> ops.ifft2(spectrum)[0].tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """
    return _along_two_axes(local.engine.ifft, x)


@wide_op
@fusable
def rfft(x: TensorLike, fft_length: int | None = None) -> Pair:
    """Compute the Fourier transform of a real signal along the last axis.

    The negative frequencies mirror the positive ones, and are left out.

    Args:
        fft_length: The signal is cropped, or padded with zeros, to this length. None keeps its own.

    Returns:
        A pair `(real, imaginary)`, each of shape `(..., fft_length // 2 + 1)`.

    Example:
        >>> real, imaginary = ops.rfft([1.0, 0.0, -1.0, 0.0])
        >>> real.tolist()
        [0.0, 2.0, 0.0]
    """
    one_axis(-1, len(x.shape))
    if fft_length is not None:
        x = _fit_length(x, errors.whole_number("fft_length", fft_length))
    return _parts(local.engine.rfft(x))


@wide_op
@fusable
def irfft(x: Sequence[TensorLike], fft_length: int | None = None) -> Tensor:
    """Compute the inverse of `rfft`, giving a real signal along the last axis.

    Args:
        x: A pair `(real, imaginary)` of tensors with the same shape.
        fft_length: The length of the signal. None means `2 * (frequencies - 1)`, so pass it to
            recover a signal of odd length.

    Example:
        >>> y = ops.irfft(ops.rfft([1.0, 2.0, 3.0]), fft_length=3)
        >>> ops.convert_to_numpy(y).round(2)
        array([1., 2., 3.], dtype=float32)
    """
    engine, z = local.engine, _to_complex(x)
    if fft_length is None and not is_known(z.shape[-1], 1):
        return engine.irfft(z, 2 * engine.shape(z)[-1] - 2)
    length = errors.whole_number("fft_length", fft_length)
    return engine.irfft(_fit_length(z, length // 2 + 1), length)


@op
def extract_sequences(x: TensorLike, sequence_length: int, sequence_stride: int) -> Tensor:
    """Slide a window along the last axis, and collect the frames that it covers.

    Args:
        sequence_length: The length of each frame.
        sequence_stride: The step between frames. An incomplete last frame is dropped.

    Returns:
        A tensor of shape `(..., frames, sequence_length)`.

    Example:
        >>> ops.extract_sequences([1, 2, 3, 4, 5, 6], 3, 2).tolist()
        [[1, 2, 3], [3, 4, 5]]
    """
    length = errors.whole_number("sequence_length", sequence_length)
    stride = errors.whole_number("sequence_stride", sequence_stride)
    return frames(x, one_axis(-1, len(x.shape)), length, stride, 1)


def _padded_window(window: Any, length: int, fft_length: int, dtype: str) -> Tensor:
    """Return the window in the middle of `fft_length` values."""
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
    """Compute the short-time Fourier transform: the spectra of windowed frames of a signal.

    Args:
        x: A real signal, with time on the last axis.
        sequence_length: The length of the window.
        sequence_stride: The hop from one frame to the next.
        fft_length: The length of a frame, at least `sequence_length`. The window is centred in it.
        window: "hann" or "hamming", both periodic; a vector of `sequence_length` weights; or None
            for a rectangular window.
        center: Whether to pad both ends of the signal by reflection, so that frame `t` is centred
            on sample `t * sequence_stride`.

    Returns:
        A pair `(real, imaginary)`, each of shape `(..., frames, fft_length // 2 + 1)`.

    Example:
        >>> real, imaginary = ops.stft(ops.ones(64), 16, 8, 16)
        >>> tuple(real.shape)
        (9, 9)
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
    """Rebuild a signal from its short-time Fourier transform, by overlap-add.

    It divides by the actual overlap of the windows, so unlike Keras it also recovers the ends of
    the signal, wherever a window gave them any weight.

    Args:
        x: A pair `(real, imaginary)`, each of shape `(..., frames, fft_length // 2 + 1)`.
        sequence_length: The length of the window that `stft` used.
        sequence_stride: The hop from one frame to the next.
        fft_length: The length of a frame.
        length: The signal is cropped, or padded with zeros, to this length. None keeps what the
            frames cover.
        window: "hann", "hamming", a vector of weights, or None, as given to `stft`.
        center: Whether `stft` padded the signal, in which case the padding is removed.

    Example:
        >>> spectrum = ops.stft([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], 4, 2, 4)
        >>> y = ops.istft(spectrum, 4, 2, 4)
        >>> ops.convert_to_numpy(y).round(2)
        array([1., 2., 3., 4., 5., 6.], dtype=float32)
    """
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
