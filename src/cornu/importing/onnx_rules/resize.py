"""`Resize` and `GridSample`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cornu import ops
from cornu.common import dtypes, errors
from cornu.common.types import Tensor
from cornu.engines.base import Array
from cornu.importing import resampling
from cornu.importing.rules import Namespace
from cornu.importing.values import Ints, Raw, on_host

rule = Namespace("onnx")
_CENTRED = "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"
_ROUNDING: dict[str, Any] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
}


def _sources(mode: str, size: int, count: int, scale: float, low: float, high: float) -> Array:
    """Give where in the input each of `count` outputs lies."""
    at, width = np.arange(count), size * scale
    if mode == "asymmetric":
        return at / scale
    if mode == "tf_half_pixel_for_nn":
        return (at + 0.5) / scale
    if mode in ("align_corners", "tf_crop_and_resize"):
        middle = np.full(count, (low + high) / 2 * (mode != "align_corners"))
        return (low + at * (high - low) / (count - 1) if count > 1 else middle) * (size - 1)
    if mode == "pytorch_half_pixel" and count == 1:
        return np.zeros(1)
    errors.one_of("coordinate_transformation_mode", mode, _CENTRED)
    shift = size / 2 * (1 - count / width) if mode == "half_pixel_symmetric" else 0
    return (at + 0.5) / scale - 0.5 + shift


@rule("Resize")
def _resize(
    x: Tensor,
    roi: Raw = None,
    scales: Raw = None,
    sizes: Ints = None,
    *,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    mode: str,
    nearest_mode: str,
    antialias: int = 0,
    axes: Any = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    axes, dtype = [axis % len(x.shape) for axis in axes or range(len(x.shape))], ops.dtype(x)
    old, crops = (
        [ops.shape(x)[axis] for axis in axes],
        coordinate_transformation_mode == "tf_crop_and_resize",
    )
    if sizes:
        factors = [
            1.0 if (m == n) is True else int(m) / int(n) for m, n in zip(sizes, old, strict=True)
        ]
        if keep_aspect_ratio_policy != "stretch":
            factors = [(min if keep_aspect_ratio_policy == "not_larger" else max)(factors)] * len(
                axes
            )
            sizes = [int(n * factors[0] + 0.5) for n in old]
    else:
        factors = on_host(scales).tolist()
        sizes = [n if f == 1 else math.floor(int(n) * f) for n, f in zip(old, factors, strict=True)]
    ends = on_host(roi).reshape(2, -1).T.tolist() if crops else [[0, 1]] * len(axes)
    y, is_inside = (
        x if mode == "nearest" or dtype in dtypes.FLOATS else ops.cast(x, "float32"),
        True,
    )
    for axis, size, count, scale, pair in zip(axes, old, sizes, factors, ends, strict=True):
        if scale == 1 and pair == [0, 1] and "for_nn" not in coordinate_transformation_mode:
            continue
        at = _sources(coordinate_transformation_mode, int(size), int(count), scale, *pair)
        if mode == "nearest":
            y = ops.take(y, _ROUNDING[nearest_mode](at).clip(0, size - 1).astype("int32"), axis)
        else:
            cubic, stretch = (
                cubic_coeff_a if mode == "cubic" else None,
                max(1 / scale, 1) if antialias else 1,
            )
            y = resampling.interpolate(y, axis, at, cubic, stretch, exclude_outside)
        if crops:
            is_inside = is_inside & ((at >= 0) & (at <= size - 1)).reshape(
                -1, *[1] * (len(x.shape) - axis - 1)
            )
    y = y if is_inside is True else ops.where(is_inside, y, extrapolation_value)
    return y if ops.dtype(y) == dtype else ops.saturate_cast(ops.round(y), dtype)


@rule("GridSample")
def _grid_sample(
    x: Tensor, grid: Tensor, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    return resampling.grid_sample(x, grid, mode.removeprefix("bi"), padding_mode, align_corners)
