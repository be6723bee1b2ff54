"""Ops that reshape, reorder, join and split tensors without changing values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Axis, Sizes, Tensor, TensorLike
from cornu.core.logits import pass_logits
from cornu.ops.dispatch import many_axes, one_axis, op, promoted_op
from cornu.ops.fusable import fusable
from cornu.ops.log_probabilities import transpose_logits
from cornu.ops.sizes import flat
from cornu.ops.tensors import as_sizes


@op
def reshape(x: TensorLike, newshape: Sizes | int) -> Tensor:
    """Give `x` a new shape, keeping its elements in row-major order.

    Args:
        newshape: The new shape. One size may be -1, and is then inferred from the others.

    Example:
        >>> ops.reshape(ops.arange(6), (2, -1)).tolist()
        [[0, 1, 2], [3, 4, 5]]
    """
    sizes = as_sizes(newshape)
    for size in sizes:
        if type(size) is int and size < -1:  # some engines would take it for -1
            raise ShapeError(f"The only negative size is -1, but the shape is {sizes}.")
    return pass_logits(x, local.engine.reshape(x, sizes))


@op
def broadcast_to(x: TensorLike, shape: Sizes) -> Tensor:
    """Broadcast `x` to a larger shape, by repeating it along new leading axes and those of size 1.

    Args:
        shape: The shape of the result.

    Example:
        >>> ops.broadcast_to([1, 2], (2, 2)).tolist()
        [[1, 2], [1, 2]]
    """
    return local.engine.broadcast_to(x, as_sizes(shape))


@op
def expand_dims(x: TensorLike, axis: int | Sequence[int]) -> Tensor:
    """Insert axes of size 1, such as a batch axis.

    Args:
        axis: The position, or positions, of the new axes in the result.

    Example:
        >>> tuple(ops.expand_dims(ops.ones((2, 3)), 0).shape)
        (1, 2, 3)
    """
    rank = len(x.shape) + (len(axis) if isinstance(axis, Sequence) else 1)
    new = many_axes(axis, rank)
    key = tuple([None if i in new else slice(None) for i in range(rank)])
    return pass_logits(x, local.engine.index(x, key))


@op
def squeeze(x: TensorLike, axis: Axis = None) -> Tensor:
    """Remove axes of size 1.

    Args:
        axis: The axis or axes to remove. None removes all that are known to have size 1.

    Example:
        >>> tuple(ops.squeeze(ops.ones((1, 3, 1)), axis=-1).shape)
        (1, 3)
    """
    static = tuple(x.shape)
    axes = many_axes(axis, len(static))
    if axis is None:
        axes = tuple(i for i in axes if static[i] == 1)
    if any(static[i] not in (1, None) for i in axes):
        raise ShapeError(f"Cannot squeeze axis {axis} of shape {static}: its size is not 1.")
    sizes = [size for i, size in enumerate(local.engine.shape(x)) if i not in axes]
    return pass_logits(x, local.engine.reshape(x, sizes))


def _permute(x: Tensor, order: tuple[int, ...]) -> Tensor:
    return transpose_logits(x, local.engine.transpose(x, order), order)


@op
def transpose(x: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """Permute the axes of `x`.

    Args:
        axes: For each axis of the result, the axis of `x` that it comes from. None reverses them.

    Example:
        >>> tuple(ops.transpose(ops.ones((2, 3, 4)), (0, 2, 1)).shape)
        (2, 4, 3)
    """
    rank = len(x.shape)
    order = many_axes(axes, rank)
    if len(order) != rank:
        raise ValueError(f"`axes` must name each of the {rank} axes once, but is {axes}.")
    return _permute(x, order[::-1] if axes is None else order)


@op
def swapaxes(x: TensorLike, axis1: int, axis2: int) -> Tensor:
    """Swap two axes of `x`.

    Args:
        axis1: One of the axes.
        axis2: The other.

    Example:
        >>> tuple(ops.swapaxes(ops.ones((2, 3, 4)), 0, 2).shape)
        (4, 3, 2)
    """
    order = list(range(len(x.shape)))
    first, second = one_axis(axis1, len(order)), one_axis(axis2, len(order))
    order[first], order[second] = second, first
    return _permute(x, tuple(order))


@op
def moveaxis(
    x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int]
) -> Tensor:
    """Move axes to new positions, keeping the others in order.

    Args:
        source: The axis or axes to move.
        destination: The position of each in the result.

    Example:
        >>> tuple(ops.moveaxis(ops.ones((8, 3, 32, 32)), 1, -1).shape)
        (8, 32, 32, 3)
    """
    rank = len(x.shape)
    sources, targets = many_axes(source, rank), many_axes(destination, rank)
    if len(sources) != len(targets):
        raise ValueError(f"Cannot move axes {source} to {destination}: their numbers differ.")
    moved = dict(zip(targets, sources, strict=True))
    others = iter([i for i in range(rank) if i not in sources])
    return _permute(x, tuple([moved[i] if i in moved else next(others) for i in range(rank)]))


@op
def flip(x: TensorLike, axis: Axis = None) -> Tensor:
    """Reverse the order of the elements along some axes.

    Args:
        axis: The axis or axes to reverse. None reverses all of them.

    Example:
        >>> ops.flip([[1, 2], [3, 4]], axis=1).tolist()
        [[2, 1], [4, 3]]
    """
    return local.engine.flip(x, many_axes(axis, len(x.shape)))


@promoted_op
def concatenate(xs: Sequence[TensorLike], axis: int | None = 0) -> Tensor:
    """Join tensors along an existing axis.

    Args:
        xs: The tensors. Their shapes must match, apart from `axis`.
        axis: The axis to join along. None flattens each tensor first.

    Example:
        >>> ops.concatenate([[[1, 2]], [[3, 4]]], axis=1).tolist()
        [[1, 2, 3, 4]]
    """
    if not xs:
        raise ValueError("`concatenate` needs at least one tensor.")
    if axis is None:
        return local.engine.concatenate(list(map(flat, xs)), 0)
    return local.engine.concatenate(list(xs), one_axis(axis, len(xs[0].shape)))


@promoted_op
def stack(x: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join tensors along a new axis.

    Args:
        x: A list of tensors with the same shape.
        axis: The position of the new axis in the result.

    Example:
        >>> ops.stack([[1, 2], [3, 4]], axis=1).tolist()
        [[1, 3], [2, 4]]
    """
    if not x:
        raise ValueError("`stack` needs at least one tensor.")
    return local.engine.stack(list(x), one_axis(axis, len(x[0].shape) + 1))


@op
def unstack(x: TensorLike, num: int | None = None, axis: int = 0) -> list[Tensor]:
    """Split `x` into a list of its slices along an axis. This is the inverse of `stack`.

    Args:
        num: The size of that axis. It is needed only if the shape does not say.
        axis: The axis to remove.

    Example:
        >>> [row.tolist() for row in ops.unstack([[1, 2], [3, 4]])]
        [[1, 2], [3, 4]]
    """
    size = x.shape[one_axis(axis, len(x.shape))]
    if (size is None and num is None) or (None not in (size, num) and size != num):
        raise ShapeError(f"Axis {axis} has size {size} and `num` is {num}: one size is needed.")
    x = moveaxis(x, axis, 0)
    if size is None:
        return [local.engine.index(x, (i,)) for i in range(num or 0)]
    return local.engine.unstack(x)


@op
def split(x: TensorLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Split `x` into a list of tensors along an axis.

    Args:
        indices_or_sections: The number of equal parts, or the indices to cut at. A number must
            divide the size of the axis; `array_split` allows unequal parts.
        axis: The axis to split.

    Example:
        >>> [part.tolist() for part in ops.split(ops.arange(5), [1, 3])]
        [[0], [1, 2], [3, 4]]
    """
    engine = local.engine
    axis = one_axis(axis, len(x.shape))
    cuts: list[Any]
    if hasattr(indices_or_sections, "__len__"):
        cuts = list(as_sizes(indices_or_sections))
    else:
        size, count = engine.shape(x)[axis], int(indices_or_sections)
        if count < 1 or (isinstance(size, int) and size % count):
            raise ShapeError(f"Cannot cut {size} values into {count} equal parts.")
        if parts := engine.split(x, count, axis):
            return parts
        cuts = [size // count * i for i in range(1, count)]
    before = (slice(None),) * axis
    pairs = zip([None, *cuts], [*cuts, None], strict=True)
    return [engine.index(x, (*before, slice(start, stop))) for start, stop in pairs]


@op
def tile(x: TensorLike, repeats: Sizes | int) -> Tensor:
    """Repeat the whole of `x` along each axis. To repeat each element, use `repeat`.

    Args:
        repeats: The number of copies along each axis. Fewer numbers than axes apply to the last
            axes, and more add leading axes.

    Example:
        >>> ops.tile([1, 2], (2, 2)).tolist()
        [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    counts = as_sizes(repeats)
    if any(isinstance(count, int) and count < 0 for count in counts):
        raise ValueError(f"`repeats` cannot be negative, but is {repeats!r}.")
    return tile_axes(x, counts)


@fusable
def tile_axes(x: Tensor, counts: tuple[Any, ...]) -> Tensor:
    """Broadcast and reshape: the fusable core of `tile`."""
    engine, rank = local.engine, max(len(x.shape), len(counts))
    sizes, counts = ((1,) * (rank - len(s)) + s for s in (engine.shape(x), counts))
    pairs = list(zip(counts, sizes, strict=True))
    spaced = engine.reshape(x, [s for size in sizes for s in (1, size)])
    tiled = engine.broadcast_to(spaced, [s for pair in pairs for s in pair])
    return engine.reshape(tiled, [count * size for count, size in pairs])
