"""Reading images between their pixels. Pixel `i` lies at `i`."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

from cornu.common import dtypes, errors
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Selector, Tensor, TensorLike
from cornu.core.conversion import is_known_to_hold, to_tensor
from cornu.engines.base import Tensors
from cornu.ops.dispatch import op
from cornu.ops.fusable import fusable
from cornu.ops.image.filters import gaussian_blur
from cornu.ops.image.formats import apply_in_float, apply_to_batch
from cornu.ops.linalg.solvers import solve
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy.padding import fold_indices
from cornu.ops.sizes import along, broadcast_batch, common_sizes, flat, pad_axis, positions
from cornu.random.distributions import normal
from cornu.random.seeds import Seed

FILL_MODES = ("constant", "nearest", "wrap", "mirror", "reflect")
_ORDERS = {"nearest": 0, "bilinear": 1}


@fusable
def sample_pixels(x: Tensor, coordinates: Tensors, order: int, mode: str, fill: Any) -> Tensor:
    """Read `x`, of shape (batch, *sizes, channels), at coordinates of shape (batch or 1, ...)."""
    engine, dtype = local.engine, local.engine.dtype(x)
    batch, *sizes, _ = engine.shape(x)
    rows, choices = flat(x, 0, len(sizes) + 1), []
    for position, size in zip(coordinates, sizes, strict=True):
        position = to_tensor(position, dtypes.promote([engine.dtype(position), "float32"]))
        low = (
            ew.floor(position)
            if order
            else ew.sign(position) * ew.floor(ew.absolute(position) + 0.5)
        )
        index, fraction = (
            to_tensor(low, "int32"),
            to_tensor(position - low, dtype) if order else None,
        )
        taps = (
            [(index, None)] if fraction is None else [(index, 1 - fraction), (index + 1, fraction)]
        )
        choices.append([(at, fold_indices(at, size, mode), weight, size) for at, weight in taps])
    terms = []
    for corner in itertools.product(*choices):
        row, inside = along(positions(batch), 0, len(coordinates[0].shape)), to_tensor(True)
        for asked, found, _, size in corner:
            row = ew.add(ew.multiply(row, size), found)
            inside = (
                ew.logical_and(inside, ew.equal(asked, found)) if mode == "constant" else inside
            )
        value = engine.take(rows, row, 0)
        value = (
            ew.where(inside[..., None], value, to_tensor(fill, dtype))
            if mode == "constant"
            else value
        )
        weights: Tensors = [weight[..., None] for _, _, weight, _ in corner if weight is not None]
        terms.append(value * functools.reduce(operator.mul, weights) if order else value)
    return functools.reduce(operator.add, terms)


def _sample(x: Tensor, coordinates: Tensors, order: int, mode: str, fill: Any) -> Tensor:
    errors.one_of("fill_mode", mode, FILL_MODES)
    if not order:
        return sample_pixels(x, coordinates, order, mode, fill)
    return apply_in_float(lambda x: sample_pixels(x, coordinates, order, mode, fill), x)


@op
def map_coordinates(
    inputs: TensorLike,
    coordinates: Selector,
    order: int,
    fill_mode: str = "constant",
    fill_value: float = 0,
) -> Tensor:
    """Sample a tensor at fractional coordinates, by interpolation.

    Args:
        inputs: A tensor of any rank. Element `i` lies at coordinate `i`.
        coordinates: Of shape `(rank, ...)`, with one slice for each axis of `inputs`. The other
            axes give the shape of the result.
        order: 0 takes the nearest element, and 1 interpolates linearly.
        fill_mode: What lies outside the input `a b c d`: "constant" (`fill_value`), "nearest"
            (`d d d`), "wrap" (`a b c`), "reflect" (`d c b`) or "mirror" (`c b a`).
        fill_value: The value outside the input, for "constant".

    Example:
        >>> ops.image.map_coordinates([10.0, 20.0, 40.0], [[0.5, 1.5]], order=1).tolist()
        [15.0, 30.0]
    """
    if len(coordinates.shape) < 2 or coordinates.shape[0] != len(inputs.shape):
        raise ShapeError(
            f"Inputs with {len(inputs.shape)} axes need coordinates of shape "
            f"({len(inputs.shape)}, ...), not {tuple(coordinates.shape)}."
        )
    points = [position[None] for position in local.engine.unstack(coordinates)]
    order = errors.one_of("order", order, (0, 1))
    return _sample(inputs[None, ..., None], points, order, fill_mode, fill_value)[0, ..., 0]


def _grid(x: Tensor) -> tuple[Tensor, Tensor]:
    _, height, width, _ = local.engine.shape(x)
    return to_tensor(along(positions(height), 1, 3), "float32"), to_tensor(
        along(positions(width), 2, 3), "float32"
    )


def _order(interpolation: str) -> int:
    return _ORDERS[errors.one_of("interpolation", interpolation, _ORDERS)]


@op
@fusable
def affine_transform(
    images: TensorLike,
    transform: Selector,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Tensor:
    """Warp images with an affine or projective transform, keeping their shape and dtype.

    Args:
        images: One image, `(height, width, channels)`, or a batch of them. With "channels_first",
            the channels come before the height.
        transform: Eight numbers `a, b, c, d, e, f, g, h`, or a row of them for each image. They map
            outputs to inputs: the pixel in column `x` and row `y` is read from
            `((a * x + b * y + c) / k, (d * x + e * y + f) / k)`, where `k = g * x + h * y + 1`. All
            eight count and get gradients, on every backend.
        interpolation: "bilinear" or "nearest".
        fill_mode: What lies outside the input `a b c d`: "constant" (`fill_value`), "nearest"
            (`d d d`), "wrap" (`a b c`), "reflect" (`d c b`) or "mirror" (`c b a`).
        fill_value: The value outside the input, for "constant".
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> image = ops.reshape([1.0, 2.0, 3.0], (1, 3, 1))
        >>> shift_left = [1, 0, 1, 0, 1, 0, 0, 0]
        >>> ops.image.affine_transform(image, shift_left)[0, :, 0].tolist()
        [2.0, 3.0, 0.0]
    """
    if len(transform.shape) not in (1, 2) or transform.shape[-1] != 8:
        raise ShapeError(
            f"`transform` needs the shape (8,) or (batch, 8), not {tuple(transform.shape)}."
        )
    rows = flat(ew.multiply(transform, to_tensor(1, "float32")), 0, len(transform.shape) - 1)
    # Not in one slice: TensorFlow's optimiser loses the new axes if `transform` has been stacked.
    a, b, c, d, e, f, g, h = (along(rows[:, i], 0, 3) for i in range(8))

    def apply(images: Tensor) -> Tensor:
        y, x = (to_tensor(position, local.engine.dtype(rows)) for position in _grid(images))
        depth = g * x + h * y + 1
        sources = [ew.divide(d * x + e * y + f, depth), ew.divide(a * x + b * y + c, depth)]
        return _sample(images, sources, _order(interpolation), fill_mode, fill_value)

    return apply_to_batch(apply, images, data_format)


def _collinear(points: Tensor) -> Tensor:
    """Tell for each of four points whether it lies on a line with the two before it."""
    a, b = (ew.subtract(OPS["roll"](points, shift, -2), points) for shift in (1, 2))
    return ew.equal(ew.multiply(a[..., 0], b[..., 1]), ew.multiply(a[..., 1], b[..., 0]))


@op
def perspective_transform(
    images: TensorLike,
    start_points: Selector,
    end_points: Selector,
    interpolation: str = "bilinear",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Tensor:
    """Warp images so that four given points move to four others.

    The shape and dtype are kept. It cannot be exported to ONNX or OpenVINO.

    Args:
        images: One image, `(height, width, channels)`, or a batch of them. With "channels_first",
            the channels come before the height.
        start_points: Four points `(x, y)` in pixels, of shape `(4, 2)` or `(batch, 4, 2)`. No three
            may lie on a line.
        end_points: Where they move to, in the same form.
        interpolation: "bilinear" or "nearest".
        fill_value: The value of pixels that come from outside the image.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> image = ops.reshape([1.0, 2.0, 3.0], (1, 3, 1))
        >>> square = ops.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        >>> shifted = ops.add(square, [1, 0])
        >>> y = ops.image.perspective_transform(image, square, shifted)[0, :, 0]
        >>> ops.convert_to_numpy(y).round(2)
        array([0., 1., 2.], dtype=float32)
    """
    engine = local.engine
    for points in (start_points, end_points):
        if len(points.shape) not in (2, 3) or tuple(points.shape)[-2:] != (4, 2):
            raise ShapeError(
                f"Points need the shape (4, 2) or (batch, 4, 2), not {tuple(points.shape)}."
            )
    batch = common_sizes(engine.shape(start_points)[:-2], engine.shape(end_points)[:-2])
    old, new = (
        broadcast_batch(ew.multiply(p, to_tensor(1, "float32")), batch, 2)
        for p in (start_points, end_points)
    )
    for name, points in (("start_points", old), ("end_points", new)):
        # Whether `solve` would notice depends on how the CPU rounds.
        if is_known_to_hold(lambda x: OPS["any"](_collinear(x)), points):
            raise ValueError(
                f"Three of the `{name}` lie on one line. Give the corners of a quadrilateral."
            )
    last = len(old.shape) - 1
    plane = pad_axis(new, last, 0, 1, 1)
    equations = [
        OPS["concatenate"](
            [pad_axis(plane, last, 3 * i, 3 - 3 * i), ew.multiply(-new, old[..., i : i + 1])], -1
        )
        for i in (0, 1)
    ]
    transform = solve(
        engine.concatenate(equations, last - 1), flat(OPS["swapaxes"](old, -1, -2), last - 1)
    )
    return affine_transform(images, transform, interpolation, "constant", fill_value, data_format)


@op
def elastic_transform(
    images: TensorLike,
    alpha: float = 20.0,
    sigma: float = 5.0,
    interpolation: str = "bilinear",
    fill_mode: str = "reflect",
    fill_value: float = 0.0,
    seed: Seed = None,
    data_format: str | None = None,
) -> Tensor:
    """Distort images with a smooth random displacement field, for data augmentation.

    The field is Gaussian noise, blurred and scaled (Simard et al., 2003).

    Args:
        images: One image, `(height, width, channels)`, or a batch of them. With "channels_first",
            the channels come before the height.
        alpha: The strength. Pixels move by about `0.28 * alpha` along each axis.
        sigma: The smoothness. Pixels within about this distance move together.
        interpolation: "bilinear" or "nearest".
        fill_mode: What lies outside the input `a b c d`: "constant" (`fill_value`), "nearest"
            (`d d d`), "wrap" (`a b c`), "reflect" (`d c b`) or "mirror" (`c b a`).
        fill_value: The value outside the input, for "constant".
        seed: An integer gives the same result on every call, and a `SeedGenerator` a new one each
            time. None uses the global generator, which `utils.set_random_seed` seeds.
        data_format: "channels_last" or "channels_first". None means `config.image_data_format()`.

    Example:
        >>> tuple(ops.image.elastic_transform(ops.ones((8, 8, 3)), 2.0, 1.0, seed=0).shape)
        (8, 8, 3)
    """

    def apply(images: Tensor) -> Tensor:
        noise = normal((*local.engine.shape(images)[:3], 2), 0.0, sigma, "float32", seed)
        width = int(6 * float(sigma)) | 1
        shifts = ew.multiply(
            gaussian_blur(noise, (width, width), (sigma, sigma), "channels_last"), alpha
        )
        sources = [ew.add(position, shifts[..., i]) for i, position in enumerate(_grid(images))]
        return _sample(images, sources, _order(interpolation), fill_mode, fill_value)

    return apply_to_batch(apply, images, data_format)
