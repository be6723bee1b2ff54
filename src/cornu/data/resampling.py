"""Resizes one image on the host, as `tf.image.resize` does without antialiasing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu.common.lazy import if_installed
from cornu.engines.base import Array
from cornu.ops.image.resizing import aspect_ratio_window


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


def _taps(old: int, start: int, length: int, new: int, method: str) -> tuple[Array, Array]:
    """Return the places and weights that take a window of an axis to a new length.

    Each has a row for each new pixel. Outside the image lie zeros.
    """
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
    return np.clip(places + start, 0, old - 1).astype(int), weights.astype("float32")


@functools.lru_cache(512)
def _vertical_weights(*axis: Any) -> tuple[Any, Any]:
    """Return the rows that are used, and the sparse matrix that makes the new ones of those."""
    import scipy.sparse  # slow to import

    places, weights = _taps(*axis)
    used, columns = np.unique(places.ravel(), return_inverse=True)
    starts = np.arange(len(places) + 1) * places.shape[1]
    matrix = scipy.sparse.csr_array((weights.ravel(), columns, starts))
    return slice(used[0], used[-1] + 1) if used[-1] - used[0] < len(used) else used, matrix


@functools.lru_cache(512)
def _horizontal_weights(stride: int, channels: int, *axis: Any) -> list[tuple[Array, Array]]:
    """Return, tap by tap, the place in a row and the weight for each value of a new row."""
    places, weights = _taps(*axis)
    spread = places.T[..., None] * stride + np.arange(channels)
    return list(zip(spread.reshape(len(spread), -1), weights.T.repeat(channels, 1), strict=True))


def _weighted_sum(rows: Array, taps: list[tuple[Array, Array]], out: Array | None = None) -> Array:
    total: Any = None
    for places, weights in taps:
        part = rows.take(places, 1, out if total is None else None, "clip")
        part *= weights
        total = part if total is None else np.add(total, part, total)
    return total  # type: ignore[no-any-return]


def resize_into(out: Array, image: Array, method: str, crops: bool, pads: bool) -> None:
    """Fill a contiguous float32 array of (height, width, channels). Spare channels are ignored."""
    (*size, channels), (*old, stride) = out.shape, image.shape
    if old == size and method not in ("gaussian", "mitchellcubic"):
        out[:] = image[..., :channels]
        return
    if method == "bilinear" and not pads and stride == channels and (cv2 := if_installed("cv2")):
        (top, height), (left, width) = aspect_ratio_window(old, size, crops, pads)
        cv2.resize(
            image[top : top + height, left : left + width].astype("float32"), size[::-1], out
        )
        return
    vertical, horizontal = (
        (length, *window, new, method)
        for length, window, new in zip(
            old, aspect_ratio_window(old, size, crops, pads), size, strict=True
        )
    )
    (used, matrix), taps = (
        _vertical_weights(*vertical),
        _horizontal_weights(stride, channels, *horizontal),
    )
    rows, result = image.reshape(old[0], -1)[used].astype("float32"), out.reshape(size[0], -1)
    if len(rows) < size[0]:  # picking from rows is the slow part, so it gets the fewer
        result[:] = matrix @ _weighted_sum(rows, taps)
    else:
        _weighted_sum(matrix @ rows, taps, result)
