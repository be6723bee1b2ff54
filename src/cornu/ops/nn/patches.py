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
    """Replace an axis by two: its windows, and their elements, which lie `gap` apart."""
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
    """Return the width, stride, gap and margin for each of two axes."""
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
    """Extract sliding windows from images as columns, which is also known as im2col.

    Args:
        x: Images of shape `(batch, channels, height, width)`, always with channels first.
        kernel_size: The window size. Like the arguments below, it is one integer or a pair for
            height and width.
        dilation: The spacing of the elements in a window.
        padding: How many zeros to add on each side.
        stride: The step between windows.

    Returns:
        A tensor of shape `(batch, channels * window_height * window_width, windows)`.

    Example:
        >>> tuple(ops.unfold(ops.ones((1, 3, 4, 4)), kernel_size=2).shape)
        (1, 12, 9)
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
    """Assemble images from columns of sliding windows, which is also known as col2im.

    Overlapping values are summed, so this undoes `unfold` only if the windows tile the image.

    Args:
        x: Columns of shape `(batch, channels * window_height * window_width, windows)`.
        output_size: The size of the images. Like the arguments below, it is one integer or a pair
            for height and width.
        kernel_size: The window size.
        dilation: The spacing of the elements in a window.
        padding: The padding that `unfold` added on each side, which is removed.
        stride: The step between windows.

    Returns:
        Images of shape `(batch, channels, height, width)`.

    Example:
        >>> ops.fold(ops.ones((1, 4, 2)), output_size=(2, 3), kernel_size=2).tolist()
        [[[[1.0, 2.0, 1.0], [1.0, 2.0, 1.0]]]]
    """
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
    """Return the patterns with the blocks in the channels, and in space."""
    if chosen_format(data_format) == "channels_last":
        return "n y x (i j c)", "n (y i) (x j) c"
    return "n (c i j) y x", "n c (y i) (x j)"


@op
def depth_to_space(x: TensorLike, block_size: int, data_format: str = "channels_last") -> Tensor:
    """Upsample images by moving channels into blocks of pixels, also known as pixel shuffle.

    Args:
        x: A batch of images, whose number of channels is a multiple of `block_size ** 2`.
        block_size: The factor by which the height and the width grow.
        data_format: "channels_last" or "channels_first". The channels are read in the order
            `(row, column, channel)` for the former, and `(channel, row, column)` for the latter.

    Example:
        >>> tuple(ops.depth_to_space(ops.ones((1, 4, 4, 12)), 2).shape)
        (1, 8, 8, 3)
    """
    size = errors.whole_number("block_size", block_size)
    return rearrange(x, "->".join(_layouts(data_format)), i=size, j=size)


@op
def space_to_depth(x: TensorLike, block_size: int, data_format: str = "channels_last") -> Tensor:
    """Downsample images by moving blocks of pixels into the channels, undoing `depth_to_space`.

    Args:
        x: A batch of images, whose height and width are multiples of `block_size`.
        block_size: The factor by which the height and the width shrink.
        data_format: "channels_last" or "channels_first".

    Example:
        >>> tuple(ops.space_to_depth(ops.ones((1, 8, 8, 3)), 2).shape)
        (1, 4, 4, 12)
    """
    size = errors.whole_number("block_size", block_size)
    return rearrange(x, "->".join(_layouts(data_format)[::-1]), i=size, j=size)
