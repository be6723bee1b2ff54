"""Lets image ops take one image or a batch, in either data format and any dtype."""

from __future__ import annotations

from collections.abc import Callable

from cornu.common import dtypes
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.conversion import to_tensor
from cornu.ops.nn.convolution import channels_last
from cornu.ops.numpy.floating_point import round, saturate


def apply_to_batch(
    fn: Callable[[Tensor], Tensor], images: Tensor, data_format: str | None, rank: int = 2
) -> Tensor:
    """Apply a function of a channels-last batch with `rank` spatial axes."""
    if len(images.shape) not in (rank + 1, rank + 2):
        raise ShapeError(
            f"Expected {rank} spatial axes and channels, perhaps after a batch axis, but got shape "
            f"{tuple(images.shape)}."
        )
    if len(images.shape) == rank + 1:
        return channels_last(fn, images[None], data_format)[0]
    return channels_last(fn, images, data_format)


def apply_in_float(fn: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply `fn` in at least float32, and round the result back to the dtype of `x`."""
    dtype = local.engine.dtype(x)
    y = fn(to_tensor(x, dtypes.promote([dtype, "float32"])))
    return to_tensor(y, dtype) if dtype in dtypes.FLOATS else saturate(round(y), dtype)
