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
    """Fill a `Conv1D` kernel of shape (frame length, 1, frequencies) with windowed waves.

    Args:
        side: Whether the convolution gives the "real" or the "imag" part of the transform.
        window: A name from `scipy.signal.windows`, the window's values, or None.
        scaling: "density" divides the window by its L2 norm, "spectrum" by its L1 norm.
        periodic: Whether a named window is periodic, and not symmetric.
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
