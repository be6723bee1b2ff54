"""Spectrograms."""

from __future__ import annotations

import math
from typing import Any, Unpack

import numpy as np

from cornu import ops
from cornu.common import errors
from cornu.common.settings import settings
from cornu.common.types import DTypeLike, Shape, Tensor, TensorLike
from cornu.core.conversion import to_numpy
from cornu.initializers import STFT
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.state import LayerOptions
from cornu.layers.preprocessing.base import Preprocessing
from cornu.ops.nn.convolution import chosen_format
from cornu.ops.sizes import flat
from cornu.serialization.limits import require_count


def _hertz_to_mel(hertz: Any) -> Any:
    return 1127 * np.log1p(np.asarray(hertz) / 700)


def _storable_window(window: Any) -> Any:
    return window if window is None or isinstance(window, str) else to_numpy(window).tolist()


class MelSpectrogram(Preprocessing):
    """Turn audio into a mel spectrogram, the usual input of speech and sound models.

    It takes the short-time Fourier transform, sums the power in triangular bands that are evenly
    spaced on the mel scale (HTK's), and converts that to decibels. It has no weights.

    Args:
        fft_length: The number of samples in each Fourier transform.
        sequence_stride: The number of samples from one frame to the next (the hop length).
        sequence_length: The length of the window within a frame; by default `fft_length`.
        window: "hann", "hamming", the window's values, or None for a rectangular one.
        sampling_rate: The number of samples in a second of the audio.
        num_mel_bins: The number of bands.
        min_freq: The lower edge of the lowest band, in hertz.
        max_freq: The upper edge of the highest band; by default half of `sampling_rate`.
        power_to_db: Whether to return `10 * log10(power / ref_power)` instead of the power.
        top_db: Values more than this many decibels below the peak are raised to that level. The
            peak is each signal's own; in a model from a file of Keras, it is the batch's.
        mag_exp: The exponent of the magnitudes: 2 for power, 1 for amplitude.
        min_power: The least power that the logarithm is taken of.
        ref_power: The power that counts as 0 dB.

    Shapes:
        `(..., samples)` to `(..., num_mel_bins, frames)`, where `frames` is about
        `samples / sequence_stride`.

    Example:
        >>> layer = cornu.layers.MelSpectrogram(fft_length=64, sequence_stride=32, num_mel_bins=8)
        >>> tuple(layer(np.zeros((2, 320))).shape)
        (2, 8, 11)
    """

    def __init__(
        self,
        fft_length: int = 2048,
        sequence_stride: int = 512,
        sequence_length: int | None = None,
        window: str | TensorLike | None = "hann",
        sampling_rate: int = 16000,
        num_mel_bins: int = 128,
        min_freq: float = 20.0,
        max_freq: float | None = None,
        power_to_db: bool = True,
        top_db: float = 80.0,
        mag_exp: float = 2.0,
        min_power: float = 1e-10,
        ref_power: float = 1.0,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.fft_length = errors.whole_number("fft_length", fft_length)
        self.sequence_stride = errors.whole_number("sequence_stride", sequence_stride)
        self.sequence_length = errors.whole_number("sequence_length", sequence_length or fft_length)
        self.num_mel_bins = errors.whole_number("num_mel_bins", num_mel_bins)
        require_count(fft_length * num_mel_bins, "weights of bands", 100_000_000)
        self.window, self.sampling_rate = _storable_window(window), sampling_rate
        if isinstance(window, str):
            errors.one_of("window", window, ("hann", "hamming"))
        self.min_freq, self.max_freq = min_freq, max_freq or sampling_rate // 2
        if not 0 <= self.min_freq < self.max_freq:
            raise ValueError(f"`min_freq` must lie from 0 up to `max_freq`, {self.max_freq}.")
        self.power_to_db, self.top_db, self.mag_exp = power_to_db, top_db, mag_exp
        self.min_power, self.ref_power = errors.positive("min_power", min_power), ref_power
        self.autocast, self.built = False, True  # powers overflow half precision

    def linear_to_mel_weight_matrix(
        self,
        num_mel_bins: int = 20,
        num_spectrogram_bins: int = 129,
        sampling_rate: int = 8000,
        lower_edge_hertz: float = 125.0,
        upper_edge_hertz: float = 3800.0,
        dtype: DTypeLike = "float32",
    ) -> Tensor:
        """Return the matrix that sums the bins of a spectrogram into triangular mel bands.

        Args:
            num_mel_bins: The number of bands.
            num_spectrogram_bins: The number of frequencies, which is `fft_length // 2 + 1`.
            sampling_rate: The number of samples in a second of the audio.
            lower_edge_hertz: The lower edge of the lowest band.
            upper_edge_hertz: The upper edge of the highest band.

        Returns:
            A tensor of the shape `(num_spectrogram_bins, num_mel_bins)`.
        """
        places = _hertz_to_mel(np.linspace(0, sampling_rate / 2, num_spectrogram_bins))[:, None]
        edges = np.linspace(
            _hertz_to_mel(lower_edge_hertz), _hertz_to_mel(upper_edge_hertz), num_mel_bins + 2
        )
        weights = 1 - np.abs(places - edges[1:-1]) / (edges[1] - edges[0])
        return ops.cast(np.maximum(weights, 0), dtype)

    def call(self, inputs: Tensor) -> Tensor:
        wide = self._wide_dtype
        frames = self.sequence_length, self.sequence_stride, self.fft_length
        window = np.array(self.window, wide) if isinstance(self.window, list) else self.window
        real, imag = ops.stft(ops.cast(inputs, wide), *frames, window)
        power = ops.square(real) + ops.square(imag)
        if self.mag_exp != 2:  # the floor keeps the gradient finite in silence
            power = ops.power(ops.maximum(power, 1e-30), self.mag_exp / 2)
        bands = self.num_mel_bins, self.fft_length // 2 + 1, self.sampling_rate
        weights = self.linear_to_mel_weight_matrix(*bands, self.min_freq, self.max_freq, wide)
        y = ops.swapaxes(ops.matmul(power, weights), -1, -2)
        if self.power_to_db:
            reference = math.log10(max(abs(self.ref_power), self.min_power))
            y = 10 * (ops.log10(ops.maximum(y, self.min_power)) - reference)
            peak = ops.max(y, None if self._keras_rules.peak_of_batch else (-2, -1), True)
            y = ops.maximum(y, peak - self.top_db)
        return ops.cast(y, self.compute_dtype)


class STFTSpectrogram(Preprocessing):
    """Compute the short-time Fourier transform of each channel of a signal.

    It is a convolution whose kernels start as the Fourier basis. They are trained with the model,
    unless you pass `trainable=False`.

    Args:
        mode: What to return: "log" for the logarithm of the magnitude, "magnitude", "psd" for the
            power spectral density, "real", "imag", "angle", or "stft" for each channel's real and
            then its imaginary parts.
        frame_length: The number of samples in a window.
        frame_step: The number of samples from one frame to the next; by default half of
            `frame_length`.
        fft_length: The size of the transform, at least `frame_length`; by default the next power of
            two. "psd" doubles all frequencies but the first and the last, also if this is odd.
        window: A name from `scipy.signal.windows`, the window's values, or None for a rectangular
            one.
        periodic: Whether a named window is periodic instead of symmetric.
        scaling: "density" divides the window by its L2 norm, "spectrum" by its L1 norm, and None
            leaves it.
        padding: "valid" keeps the frames inside the signal, and "same" pads it with zeros.
        expand_dims: Whether to keep the channels on an axis of their own, as `Conv2D` needs.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, samples, channels)` to `(batch, frames, channels * frequencies)`, or with
        `expand_dims` to `(batch, frames, frequencies, channels)`. There are `fft_length // 2 + 1`
        frequencies, and "stft" doubles that axis. The weights `real_kernel` and `imag_kernel` are
        `(frame_length, 1, frequencies)`.

    Example:
        >>> layer = cornu.layers.STFTSpectrogram(frame_length=16, expand_dims=True)
        >>> tuple(layer(np.zeros((2, 64, 1))).shape)
        (2, 7, 9, 1)
    """

    _rounds_last = True

    def __init__(
        self,
        mode: str = "log",
        frame_length: int = 256,
        frame_step: int | None = None,
        fft_length: int | None = None,
        window: str | TensorLike | None = "hann",
        periodic: bool = False,
        scaling: str | None = "density",
        padding: str = "valid",
        expand_dims: bool = False,
        data_format: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        modes = ("log", "magnitude", "psd", "real", "imag", "angle", "stft")
        self.mode, length = errors.one_of("mode", mode, modes), frame_length
        self.frame_length = errors.whole_number("frame_length", length, least=2)
        self.frame_step = errors.whole_number("frame_step", frame_step or length // 2)
        fft_length = fft_length or 1 << (length - 1).bit_length()
        self.fft_length = errors.whole_number("fft_length", fft_length, least=length)
        self.window, self.periodic, self.scaling = _storable_window(window), periodic, scaling
        STFT("real", self.window, scaling, periodic)  # refuses bad ones now
        self.padding = errors.one_of("padding", padding, ("valid", "same"))
        self.expand_dims, self.data_format = expand_dims, chosen_format(data_format)
        self.input_spec = InputSpec(ndim=3)

    def build(self, input_shape: Shape) -> None:
        shape = (self.frame_length, 1, self.fft_length // 2 + 1)
        for side in [self.mode] if self.mode in ("real", "imag") else ["real", "imag"]:
            name, basis = f"{side}_kernel", self._fourier_basis(side)
            setattr(self, name, self.add_weight(shape, basis, autocast=False, name=name))

    def _fourier_basis(self, side: str) -> Any:
        waves = STFT(side, self.window, self.scaling, self.periodic)
        if self.fft_length % 2 == 0:
            return waves
        # `STFT` infers an even length from the shape, so take every second wave of twice ours.
        doubled = (self.frame_length, 1, self.fft_length + 1)
        return lambda shape, dtype=None: waves(doubled, dtype=dtype)[..., ::2]

    def _spectra(self, signals: Tensor) -> Tensor:
        def part(side: str) -> Tensor:
            kernel = getattr(self, f"{side}_kernel")
            return ops.conv(signals, kernel, self.frame_step, self.padding, "channels_last")

        if self.mode in ("real", "imag"):
            return part(self.mode)
        real, imag = part("real"), part("imag")
        if self.mode == "stft":
            return ops.concatenate([real, imag], -1)
        if self.mode == "angle":
            return ops.arctan2(imag, real)
        power = ops.square(real) + ops.square(imag)
        if self.mode == "psd":  # all frequencies but the outer ones stand for two
            return power * ops.cast(np.r_[1, [2] * (self.fft_length // 2 - 1), 1], self._wide_dtype)
        power = ops.maximum(power, settings.epsilon)
        return ops.sqrt(power) if self.mode == "magnitude" else ops.log(power) / 2

    def call(self, inputs: Tensor) -> Tensor:
        is_last = self.data_format == "channels_last"
        x = ops.cast(ops.swapaxes(inputs, 1, 2) if is_last else inputs, self._wide_dtype)
        y = ops.cast(self._spectra(flat(x, 0, 2)[..., None]), self.compute_dtype)
        y = ops.reshape(y, (*ops.shape(x)[:2], *ops.shape(y)[1:]))
        if self.expand_dims:
            return ops.moveaxis(y, 1, -1) if is_last else y
        return flat(ops.swapaxes(y, 1, 2), 2) if is_last else flat(ops.swapaxes(y, 2, 3), 1, 3)
