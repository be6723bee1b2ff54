"""Resizes one image on the host, as `tf.image.resize` does without antialiasing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu.engines.base import Array
from cornu.ops.image.resizing import window_for
from cornu.types import Sizes


def _lanczos(radius: int) -> tuple[float, Callable[[Array], Array]]:
    return radius, lambda gap: np.sinc(gap) * np.sinc(gap / radius)


def _spline(b: float, c: float) -> tuple[float, Callable[[Array], Array]]:
    """Mitchell and Netravali's family of cubics."""
    near = [12 - 9 * b - 6 * c, 12 * b + 6 * c - 18, 0, 6 - 2 * b]
    far = [-b - 6 * c, 6 * b + 30 * c, -12 * b - 48 * c, 8 * b + 24 * c]
    return 2, lambda gap: np.where(gap < 1, np.polyval(near, gap), np.polyval(far, gap))


# How far each reaches, and its weight at a distance.
_KERNELS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "bilinear": (1, lambda gap: 1 - gap),
    "bicubic": _spline(0, 1 / 2),
    "mitchellcubic": _spline(1 / 3, 1 / 3),
    "gaussian": (1.5, lambda gap: np.exp(-2 * gap**2)),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}
INTERPOLATIONS = ("nearest", "area", *_KERNELS)


@functools.lru_cache(2048)
def _weights(old: int, start: int, length: int, new: int, method: str) -> Any:
    """Give the sparse matrix that takes a window of an axis to a new length. Zeros lie outside."""
    import scipy.sparse  # slow to import

    scale = length / new
    centres = (np.arange(new)[:, None] + 0.5) * scale
    if method == "nearest":
        # In float32, so that a centre on a pixel's edge falls the way that it does in TensorFlow.
        places = np.floor((np.arange(new, dtype="float32")[:, None] + 0.5) * np.float32(scale))
        weights = np.ones((new, 1))
    elif method == "area":
        places = np.floor(centres - scale / 2) + np.arange(math.ceil(scale) + 1)
        weights = np.minimum(places + 1, centres + scale / 2) - np.maximum(
            places, centres - scale / 2
        )
        weights = np.maximum(weights, 0)
    else:
        reach, kernel = _KERNELS[method]
        places = np.floor(centres - reach + 0.5) + np.arange(math.ceil(2 * reach))
        gaps = np.abs(places + 0.5 - centres)
        weights = kernel(gaps) * (gaps < reach)
    weights = weights * ((places >= 0) & (places < length))
    weights = (
        weights / weights.sum(1, keepdims=True) * ((places >= -start) & (places < old - start))
    )
    rows, taps = np.nonzero(weights)
    entries = weights[rows, taps].astype("float32"), (rows, places[rows, taps].astype(int) + start)
    return scipy.sparse.csr_array(entries, (new, old))


def resized(
    image: Array, size: Sizes, method: str, crops: bool = False, pads: bool = False
) -> Array:
    """Bring an array of (height, width, channels) to a size, in float32."""
    height, width, channels = image.shape
    if (height, width) == tuple(size) and method not in ("gaussian", "mitchellcubic"):
        return image.astype("float32")
    down, across = (
        _weights(old, *window, new, method)
        for old, window, new in zip(
            (height, width), window_for((height, width), size, crops, pads), size, strict=True
        )
    )
    rows = down @ image.reshape(height, -1).astype("float32")
    columns = np.ascontiguousarray(rows.reshape(-1, width, channels).transpose(1, 2, 0))
    return (across @ columns.reshape(width, -1)).reshape(size[1], channels, -1).transpose(2, 0, 1)  # type: ignore[no-any-return]
