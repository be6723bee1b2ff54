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


def _mels(hertz: Any) -> Any:
    return 1127 * np.log1p(np.asarray(hertz) / 700)


def _kept_window(window: Any) -> Any:
    return window if window is None or isinstance(window, str) else to_numpy(window).tolist()


class MelSpectrogram(Preprocessing):
    """Turn signals of shape (..., samples) into (..., num_mel_bins, frames).

    Args:
        fft_length: The length of a frame.
        sequence_stride: The distance from one frame to the next.
        sequence_length: The length of the window in a frame; by default `fft_length`.
        window: "hann", "hamming", its values, or None.
        sampling_rate: In hertz.
        num_mel_bins: How many bands there are, from `min_freq` to `max_freq`.
        max_freq: By default half of `sampling_rate`.
        power_to_db: Whether to give decibels relative to `ref_power`, of at least `min_power`.
        top_db: How far below its signal's peak a value may lie.
        mag_exp: The exponent of the magnitudes: 2 for power.

    >>> tuple(MelSpectrogram(64, 32, num_mel_bins=8)(np.zeros((2, 320))).shape)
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
        self.window, self.sampling_rate = _kept_window(window), sampling_rate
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
        """Give each frequency's weight in each band: triangles, spaced by HTK's mel scale."""
        places = _mels(np.linspace(0, sampling_rate / 2, num_spectrogram_bins))[:, None]
        edges = np.linspace(_mels(lower_edge_hertz), _mels(upper_edge_hertz), num_mel_bins + 2)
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
    """Apply the short-time Fourier transform to each channel, as a convolution that can be trained.

    It takes (batch, samples, channels), and gives (batch, frames, channels * frequencies).

    Args:
        mode: "log" for the magnitude's logarithm, "magnitude", "psd", "real", "imag", "angle", or
            "stft" for each channel's real and then its imaginary parts.
        frame_length: The length of the window.
        frame_step: The distance between frames; by default half of that.
        fft_length: By default the next power of two. There are `fft_length // 2 + 1` frequencies.
        window: See `initializers.STFT`, also for `periodic` and `scaling`.
        padding: "valid" or "same".
        expand_dims: Whether to give images: (batch, frames, frequencies, channels).
        data_format: With "channels_first", channels come before the other axes.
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
        self.window, self.periodic, self.scaling = _kept_window(window), periodic, scaling
        STFT("real", self.window, scaling, periodic)  # refuses bad ones now
        self.padding = errors.one_of("padding", padding, ("valid", "same"))
        self.expand_dims, self.data_format = expand_dims, chosen_format(data_format)
        self.input_spec = InputSpec(ndim=3)

    def build(self, input_shape: Shape) -> None:
        shape = (self.frame_length, 1, self.fft_length // 2 + 1)
        for side in [self.mode] if self.mode in ("real", "imag") else ["real", "imag"]:
            waves = STFT(side, self.window, self.scaling, self.periodic)
            name = f"{side}_kernel"
            setattr(self, name, self.add_weight(shape, waves, autocast=False, name=name))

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
