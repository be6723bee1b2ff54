"""Further ways to join, split, rotate and repeat tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Axis, Tensor, TensorLike
from cornu.core.conversion import is_tensor, to_tensor
from cornu.core.logits import pass_logits
from cornu.engines.base import Axes, Tensors
from cornu.ops.dispatch import many_axes, one_axis, op, promoted_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy.indexing import as_indices
from cornu.ops.numpy.manipulation import concatenate, expand_dims, flip, split, swapaxes
from cornu.ops.sizes import along, broadcast_batch, flat, min_size, positions, span
from cornu.ops.tensors import as_sizes


@op
def ravel(x: TensorLike) -> Tensor:
    """Flatten `x` into a vector, in row-major order.

    Example:
        >>> ops.ravel([[1, 2], [3, 4]]).tolist()
        [1, 2, 3, 4]
    """
    return pass_logits(x, flat(x))


@promoted_op
def append(x1: TensorLike, x2: TensorLike, axis: int | None = None) -> Tensor:
    """Join `x2` to the end of `x1`.

    Args:
        axis: The axis to join along. None flattens both first.

    Example:
        >>> ops.append([[1, 2]], [3, 4]).tolist()
        [1, 2, 3, 4]
    """
    return concatenate([flat(x1), flat(x2)]) if axis is None else concatenate([x1, x2], axis)


def _expand_low_ranks(xs: Tensors, *new_axes: Axes) -> Tensors:
    """Add axes to tensors of low rank: `new_axes[0]` to scalars, `[1]` to vectors, and so on."""
    return [
        expand_dims(x, new_axes[len(x.shape)]) if len(x.shape) < len(new_axes) else x for x in xs
    ]


@promoted_op
def hstack(xs: Sequence[TensorLike]) -> Tensor:
    """Join tensors horizontally: along axis 1, or end to end if they are vectors.

    Args:
        xs: The tensors to join.

    Example:
        >>> ops.hstack([[1, 2], [3, 4]]).tolist()
        [1, 2, 3, 4]
    """
    parts = _expand_low_ranks(list(xs), (0,))
    return concatenate(parts, int(bool(parts) and len(parts[0].shape) > 1))


@promoted_op
def vstack(xs: Sequence[TensorLike]) -> Tensor:
    """Join tensors vertically, along axis 0.

    Args:
        xs: The tensors to join. Vectors count as rows.

    Example:
        >>> ops.vstack([[1, 2], [3, 4]]).tolist()
        [[1, 2], [3, 4]]
    """
    return concatenate(_expand_low_ranks(list(xs), (0, 1), (0,)), 0)


@promoted_op
def column_stack(xs: Sequence[TensorLike]) -> Tensor:
    """Join tensors side by side, along axis 1.

    Args:
        xs: The tensors to join. Vectors count as columns.

    Example:
        >>> ops.column_stack([[1, 2], [3, 4]]).tolist()
        [[1, 3], [2, 4]]
    """
    return concatenate(_expand_low_ranks(list(xs), (0, 1), (1,)), 1)


@promoted_op
def dstack(xs: Sequence[TensorLike]) -> Tensor:
    """Join tensors in depth, along axis 2.

    Args:
        xs: The tensors to join. A matrix counts as `(m, n, 1)`, and a vector as `(1, n, 1)`.

    Example:
        >>> tuple(ops.dstack([ops.ones((4, 5)), ops.zeros((4, 5))]).shape)
        (4, 5, 2)
    """
    return concatenate(_expand_low_ranks(list(xs), (0, 1, 2), (0, 2), (2,)), 2)


@op
def array_split(
    x: TensorLike, indices_or_sections: int | Sequence[int], axis: int = 0
) -> list[Tensor]:
    """Split `x` into a list of tensors, which need not have equal sizes.

    Args:
        indices_or_sections: The number of parts, or the indices to cut at. If a number does not
            divide the size of the axis, the first parts are longer by one.
        axis: The axis to split.

    Example:
        >>> [part.tolist() for part in ops.array_split(ops.arange(5), 2)]
        [[0, 1, 2], [3, 4]]
    """
    if hasattr(indices_or_sections, "__len__"):
        return split(x, indices_or_sections, axis)
    count = errors.whole_number("indices_or_sections", indices_or_sections)
    size = local.engine.shape(x)[one_axis(axis, len(x.shape))]
    return split(x, [size // count * i + min_size(size % count, i) for i in range(1, count)], axis)


@op
def hsplit(x: TensorLike, indices_or_sections: int | Sequence[int]) -> list[Tensor]:
    """Split `x` into a list of tensors along axis 1, or along its only axis.

    Args:
        indices_or_sections: The number of equal parts, or the indices to cut at.

    Example:
        >>> [part.tolist() for part in ops.hsplit([[1, 2], [3, 4]], 2)]
        [[[1], [3]], [[2], [4]]]
    """
    return split(x, indices_or_sections, int(len(x.shape) > 1))


@op
def vsplit(x: TensorLike, indices_or_sections: int | Sequence[int]) -> list[Tensor]:
    """Split `x`, which has at least two axes, into a list of tensors along axis 0.

    Args:
        indices_or_sections: The number of equal parts, or the indices to cut at.

    Example:
        >>> [part.tolist() for part in ops.vsplit([[1, 2], [3, 4]], 2)]
        [[[1, 2]], [[3, 4]]]
    """
    one_axis(1, len(x.shape))
    return split(x, indices_or_sections, 0)


@op
def dsplit(x: TensorLike, indices_or_sections: int | Sequence[int]) -> list[Tensor]:
    """Split `x`, which has at least three axes, into a list of tensors along axis 2.

    Args:
        indices_or_sections: The number of equal parts, or the indices to cut at.

    Example:
        >>> [tuple(part.shape) for part in ops.dsplit(ops.ones((2, 2, 4)), [3])]
        [(2, 2, 3), (2, 2, 1)]
    """
    return split(x, indices_or_sections, 2)


@op
def fliplr(x: TensorLike) -> Tensor:
    """Flip left to right, by reversing axis 1.

    Example:
        >>> ops.fliplr([[1, 2], [3, 4]]).tolist()
        [[2, 1], [4, 3]]
    """
    return flip(x, 1)


@op
def flipud(x: TensorLike) -> Tensor:
    """Flip upside down, by reversing axis 0.

    Example:
        >>> ops.flipud([[1, 2], [3, 4]]).tolist()
        [[3, 4], [1, 2]]
    """
    return flip(x, 0)


@op
def rot90(array: TensorLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """Rotate by multiples of 90 degrees; for a matrix, anticlockwise by default.

    Args:
        array: A tensor with at least two axes.
        k: The number of quarter turns. A negative one turns the other way.
        axes: The two axes of the plane. The rotation goes from the first towards the second.

    Example:
        >>> ops.rot90([[1, 2], [3, 4]]).tolist()
        [[2, 4], [1, 3]]
    """
    if len(axes) != 2:
        raise ValueError(f"`axes` must name the two axes of a plane, but is {axes!r}.")
    first, second = many_axes(axes, len(array.shape))
    flipped = flip(array, ((), (second,), (first, second), (first,))[k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@fusable
def roll_axis(x: Tensor, step: int, axis: int) -> Tensor:
    """Roll by less than the size of the axis."""
    return local.engine.concatenate(
        [span(x, axis, -step or x.shape[axis]), span(x, axis, None, -step or None)], axis
    )


@op
def roll(x: TensorLike, shift: Any, axis: Axis = None) -> Tensor:
    """Shift elements circularly, so that those which leave at one end come back at the other.

    Args:
        shift: How far to move them towards higher indices: one number, or one for each axis.
        axis: The axis or axes to shift along. None shifts the flattened tensor, and keeps the
            shape.

    Example:
        >>> ops.roll([1, 2, 3, 4], 1).tolist()
        [4, 1, 2, 3]
    """
    engine, shifts = local.engine, as_sizes(shift)
    if axis is None:
        return engine.reshape(roll(flat(x), shifts, 0), engine.shape(x))
    axes = [one_axis(one, len(x.shape)) for one in np.ravel(axis)]
    if not axes:
        return x
    if len({len(shifts), len(axes)} - {1}) > 1:
        raise ValueError(f"There are {len(shifts)} shifts for the axes {axis}. Give one for each.")
    for i in range(max(len(shifts), len(axes))):
        step, at = shifts[i % len(shifts)], axes[i % len(axes)]
        size = engine.shape(x)[at]
        if isinstance(step, int) and isinstance(size, int):
            x = roll_axis(x, step % max(size, 1), at)
        else:
            x = engine.take(x, as_indices(ew.mod(ew.subtract(positions(size), step), size)), at)
    return x


@op
def repeat(x: TensorLike, repeats: Any, axis: int | None = None) -> Tensor:
    """Repeat each element, or each slice along an axis. To repeat the whole tensor, use `tile`.

    Args:
        repeats: One count for all, or a count for each. With counts that are computed in the
            function, `cornu.jit` runs it uncompiled on JAX and torch.
        axis: The axis to repeat along. None flattens `x` first.

    Example:
        >>> ops.repeat([1, 2], 3).tolist()
        [1, 1, 1, 2, 2, 2]
        >>> ops.repeat([1, 2], [1, 2]).tolist()
        [1, 2, 2]
    """
    engine = local.engine
    x, axis = (flat(x), 0) if axis is None else (x, one_axis(axis, len(x.shape)))
    sizes = engine.shape(x)
    if is_tensor(repeats) and not engine.has_value(repeats) and len(repeats.shape):
        ends = OPS["cumsum"](broadcast_batch(as_indices(repeats), sizes[axis : axis + 1]))
        indices = positions(engine.as_size(OPS["max"](ends, initial=0)))
        return engine.take(x, OPS["searchsorted"](ends, indices, "right"), axis)
    counts = as_sizes(repeats)
    if any(isinstance(count, int) and count < 0 for count in counts):
        raise ValueError(f"`repeats` cannot be negative, but is {repeats!r}.")
    if len(counts) == 1:
        count = engine.as_size(counts[0]) if is_tensor(counts[0]) else counts[0]
        before, after = sizes[: axis + 1], sizes[axis + 1 :]
        column = engine.reshape(x, (math.prod(before), 1, math.prod(after)))
        copies = engine.broadcast_to(column, (math.prod(before), count, math.prod(after)))
        return engine.reshape(copies, (*before[:-1], before[-1] * count, *after))
    if isinstance(sizes[axis], int) and sizes[axis] != len(counts):
        raise ShapeError(f"There are {len(counts)} counts for {sizes[axis]} slices to repeat.")
    return engine.take(x, to_tensor(np.repeat(np.arange(len(counts)), counts), "int32"), axis)


@op
def meshgrid(*x: TensorLike, indexing: str = "xy") -> list[Tensor]:
    """Build coordinate grids from coordinate vectors.

    Args:
        *x: One vector for each axis of the grid.
        indexing: With "ij", vectors of lengths `m` and `n` give grids of shape `(m, n)`. "xy" swaps
            the first two axes, so that the first vector runs along each row.

    Returns:
        A list with one grid for each vector.

    Example:
        >>> xs, ys = ops.meshgrid([1, 2, 3], [10, 20])
        >>> xs.tolist(), ys.tolist()
        ([[1, 2, 3], [1, 2, 3]], [[10, 10, 10], [20, 20, 20]])
    """
    engine, axes = local.engine, list(range(len(x)))
    if errors.one_of("indexing", indexing, ("xy", "ij")) == "xy":
        axes[:2] = axes[:2][::-1]
    vectors = [flat(part) for part in x]
    sizes = [engine.shape(vectors[axis])[0] for axis in axes]
    pairs = zip(vectors, axes, strict=True)
    return [engine.copy(engine.broadcast_to(along(v, axis, len(x)), sizes)) for v, axis in pairs]
