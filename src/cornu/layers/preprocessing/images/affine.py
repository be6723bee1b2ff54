"""Projective transforms, as 3x3 matrices that map an output pixel to its input position."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from cornu import ops
from cornu.common.types import Sizes, Tensor
from cornu.engines.base import Tensors
from cornu.ops.sizes import is_known

Matrix: TypeAlias = list[Any]  # nine entries by rows, each a number or one for each image


def compose(a: Matrix, b: Matrix) -> Matrix:
    """Return the transform that applies `b`, and then `a`."""

    def entry(row: int, column: int) -> Any:
        pairs = [(a[3 * row + k], b[3 * k + column]) for k in range(3)]
        return sum(x * y for x, y in pairs if not (is_known(x, 0) or is_known(y, 0)))

    return [entry(row, column) for row in range(3) for column in range(3)]


def inverse(m: Matrix) -> Matrix:
    """Return the inverse transform."""

    def at(row: int, column: int) -> Any:
        return m[3 * (row % 3) + column % 3]

    cofactors = [
        at(c + 1, r + 1) * at(c + 2, r + 2) - at(c + 1, r + 2) * at(c + 2, r + 1)
        for r in range(3)
        for c in range(3)
    ]
    determinant = sum(m[k] * cofactors[3 * k] for k in range(3))
    return [x / determinant for x in cofactors]


def _float_size(size: Sizes) -> tuple[Tensor, Tensor]:
    return ops.cast(size[0], "float32"), ops.cast(size[1], "float32")


def _about_centre(a: Any, b: Any, c: Any, d: Any, size: Sizes) -> Matrix:
    y, x = ((length - 1) / 2 for length in _float_size(size))
    return [a, b, x - a * x - b * y, c, d, y - c * x - d * y, 0, 0, 1]


def rotation(turns: Tensor, size: Sizes) -> Matrix:
    """Rotate anticlockwise about the centre, by a fraction of a full turn."""
    cos, sin = ops.cos(turns * math.tau), ops.sin(turns * math.tau)
    return _about_centre(cos, -sin, sin, cos, size)


def zoom(down: Tensor, across: Tensor, size: Sizes) -> Matrix:
    """Zoom about the centre. Factors above one zoom out."""
    return _about_centre(across, 0, 0, down, size)


def translation(down: Tensor, across: Tensor, size: Sizes) -> Matrix:
    """Translate by fractions of the image's size."""
    height, width = _float_size(size)
    return [1, 0, -across * width, 0, 1, -down * height, 0, 0, 1]


def shear(down: Tensor, across: Tensor) -> Matrix:
    """Shear about the top left corner."""
    return [1, across, 0, down, 1, 0, 0, 0, 1]


def perspective(xs: Tensors, ys: Tensors, size: Sizes) -> Matrix:
    """Map the output's corners, clockwise from the top left, to these relative input positions."""
    (x1, x2, sx), (y1, y2, sy) = (
        (p[1] - p[2], p[3] - p[2], p[0] - p[1] + p[2] - p[3]) for p in (xs, ys)
    )
    g, h = (sx * y2 - x2 * sy) / (x1 * y2 - x2 * y1), (x1 * sy - sx * y1) / (x1 * y2 - x2 * y1)
    rows = [[p[1] * (1 + g) - p[0], p[3] * (1 + h) - p[0], p[0]] for p in (xs, ys)]
    height, width = (ops.maximum(length - 1, 1) for length in _float_size(size))
    unit = compose([*rows[0], *rows[1], g, h, 1], [1 / width, 0, 0, 0, 1 / height, 0, 0, 0, 1])
    return compose([width, 0, 0, 0, height, 0, 0, 0, 1], unit)


def as_rows(m: Matrix) -> Tensor:
    """Give the first eight entries, in a row for each image."""
    zero = sum(ops.zeros_like(entry) for entry in m if len(getattr(entry, "shape", ())))
    return ops.stack([entry + zero for entry in m[:8]], -1)


def warp(x: Tensor, m: Matrix, interpolation: str, fill_mode: str, fill: float) -> Tensor:
    """Apply a transform, whose last entry is one, to a channels-last batch."""
    return ops.image.affine_transform(
        x, as_rows(m), interpolation, fill_mode, fill, "channels_last"
    )


def transform_points(xs: Tensor, ys: Tensor, m: Matrix) -> tuple[Tensor, Tensor]:
    """Tell where points end up. Their first axis is the batch, and a pixel's middle lies at 0.5."""
    rank = len(xs.shape)
    a, b, c, d, e, f, g, h, i = (ops.reshape(x, (-1, *[1] * (rank - 1))) for x in inverse(m))
    xs, ys = xs - 0.5, ys - 0.5
    depth = ops.maximum(g * xs + h * ys + i, 1e-6)  # beyond the horizon is far away
    return (a * xs + b * ys + c) / depth + 0.5, (d * xs + e * ys + f) / depth + 0.5
