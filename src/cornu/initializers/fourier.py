"""Kernels that make a convolution compute a short-time Fourier transform."""

from __future__ import annotations

from typing import Any

import numpy as np

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import TensorLike
from cornu.core.conversion import to_numpy
from cornu.initializers.base import Initializer


class STFT(Initializer):
    """Initialise a `Conv1D` kernel so that it computes a short-time Fourier transform.

    The kernel has the shape `(frame_length, 1, frequencies)`. Its filters are windowed waves, with
    evenly spaced frequencies from zero to the Nyquist frequency.

    Args:
        side: Whether the convolution gives the "real" or the "imag" part of the transform.
        window: The name of a window in `scipy.signal.windows`, a vector of `frame_length` weights,
            or None for no window and no scaling.
        scaling: "density" divides the window by its L2 norm, and "spectrum" by its L1 norm. None
            leaves it as it is.
        periodic: Whether a named window is periodic, instead of symmetric.

    Example:
        >>> kernel = cornu.initializers.STFT(window=None)((4, 1, 3))
        >>> kernel[:, 0, 2].tolist()
        [1.0, -1.0, 1.0, -1.0]
    """

    def __init__(
        self,
        side: str = "real",
        window: str | TensorLike | None = "hann",
        scaling: str | None = "density",
        periodic: bool = False,
    ) -> None:
        self.side = errors.one_of("side", side, ("real", "imag"))
        self.scaling = errors.one_of("scaling", scaling, ("density", "spectrum", None))
        self.window, self.periodic = window, periodic
        if isinstance(window, str):
            self._window(2)  # an unknown name fails now

    def _window(self, length: int) -> Any:
        if isinstance(self.window, str):
            import scipy.signal

            return scipy.signal.get_window(self.window, length, self.periodic)
        values = to_numpy(self.window)
        if values.shape != (length,):
            raise ShapeError(f"`window` needs {length} values, but has shape {values.shape}.")
        return values

    def _on_host(self, shape: tuple[int, ...]) -> Any:
        if len(shape) != 3 or shape[1] != 1 or shape[2] < 2:
            raise ShapeError(
                f"An STFT kernel has the shape (frame length, 1, frequencies), not {shape}."
            )
        length, _, frequencies = shape
        angles = np.outer(np.arange(length), np.linspace(0, np.pi, frequencies))
        waves = np.cos(angles) if self.side == "real" else -np.sin(angles)
        if self.window is not None:
            window = self._window(length)
            if self.scaling is not None:
                window = window / np.linalg.norm(window, 2 if self.scaling == "density" else 1)
            waves *= window[:, None]
        return waves[:, None]
