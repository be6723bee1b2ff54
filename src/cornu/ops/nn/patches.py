"""Cutting tensors into patches and putting those together again."""

from __future__ import annotations

from typing import Any

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.ops.dispatch import op
from cornu.ops.einops import rearrange
from cornu.ops.fusable import fusable
from cornu.ops.nn.convolution import Window, chosen_format
from cornu.ops.numpy.manipulation import moveaxis
from cornu.ops.segments import segment_reduce
from cornu.ops.sizes import flat, pad_axis, positions, span


def _window_indices(count: Any, width: int, stride: int, gap: int) -> Tensor:
    return positions(count)[:, None] * stride + positions(width) * gap


def frame_count(size: Any, width: int, stride: int, gap: int) -> Any:
    """Count the windows that fit into an axis."""
    count = (size - (width - 1) * gap - 1) // stride + 1
    if isinstance(count, int) and count < 1:
        raise ShapeError(
            f"A window that spans {(width - 1) * gap + 1} values does not fit into {size}."
        )
    return count


@fusable
def frames(x: Tensor, axis: int, width: int, stride: int, gap: int) -> Tensor:
    """Replace an axis by two: the windows on it, and the places in each, which lie `gap` apart."""
    count = frame_count(local.engine.shape(x)[axis], width, stride, gap)
    return local.engine.take(x, _window_indices(count, width, stride, gap), axis)


@fusable
def overlap_add(x: Tensor, axis: int, size: Any, stride: int, gap: int) -> Tensor:
    """Lay what `frames` made back onto an axis of `size`, adding where the windows overlap."""
    count, width = local.engine.shape(x)[axis : axis + 2]
    rows = flat(moveaxis(x, (axis, axis + 1), (0, 1)), 0, 2)
    return moveaxis(
        segment_reduce(rows, flat(_window_indices(count, width, stride, gap)), size, "sum", False),
        0,
        axis,
    )


def _window_options(
    kernel_size: Window, dilation: Window, padding: Window, stride: Window
) -> list[Any]:
    """Give the width, stride, gap and margin for each of two axes."""
    given = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    margins = errors.per_axis("padding", padding, 2, least=0)
    return list(zip(*(errors.per_axis(k, v, 2) for k, v in given.items()), margins, strict=True))


@op
@fusable
def unfold(
    x: TensorLike,
    kernel_size: Window,
    dilation: Window = 1,
    padding: Window = 0,
    stride: Window = 1,
) -> Tensor:
    """Lay the windows of images (batch, channels, height, width) out as columns.

    The result is (batch, channels * window size, windows). `padding` adds zeros on every side.
    """
    if len(x.shape) != 4:
        raise ShapeError(f"Expected (batch, channels, height, width), but got {tuple(x.shape)}.")
    for axis, (*window, margin) in zip(
        (2, 4), _window_options(kernel_size, dilation, padding, stride), strict=True
    ):
        x = frames(pad_axis(x, axis, margin, margin), axis, *window)
    return rearrange(x, "n c y i x j -> n (c i j) (y x)")


@op
@fusable
def fold(
    x: TensorLike,
    output_size: Window,
    kernel_size: Window,
    dilation: Window = 1,
    padding: Window = 0,
    stride: Window = 1,
) -> Tensor:
    """Put the columns that `unfold` made back into images, adding where windows overlap."""
    axes = list(
        zip(
            errors.per_axis("output_size", output_size, 2),
            _window_options(kernel_size, dilation, padding, stride),
            strict=True,
        )
    )
    rows, columns = (frame_count(size + 2 * margin, *window) for size, (*window, margin) in axes)
    (_, (i, *_)), (_, (j, *_)) = axes
    x = rearrange(x, "n (c i j) (y x) -> n c y i x j", i=i, j=j, y=rows, x=columns)
    for axis, (size, (_, step, gap, margin)) in enumerate(axes, 2):
        x = span(overlap_add(x, axis, size + 2 * margin, step, gap), axis, margin, margin + size)
    return x


def _layouts(data_format: str) -> tuple[str, str]:
    """Give the patterns with the blocks in the channels, and in space."""
    if chosen_format(data_format) == "channels_last":
        return "n y x (i j c)", "n (y i) (x j) c"
    return "n (c i j) y x", "n c (y i) (x j)"


@op
def depth_to_space(x: TensorLike, block_size: int, data_format: str = "channels_last") -> Tensor:
    """Spread each pixel's channels over a square of `block_size`, giving a larger image."""
    size = errors.whole_number("block_size", block_size)
    return rearrange(x, "->".join(_layouts(data_format)), i=size, j=size)


@op
def space_to_depth(x: TensorLike, block_size: int, data_format: str = "channels_last") -> Tensor:
    """Undo `depth_to_space`."""
    size = errors.whole_number("block_size", block_size)
    return rearrange(x, "->".join(_layouts(data_format)[::-1]), i=size, j=size)
