"""Layers that change the shape of each sample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Unpack

from cornu import ops
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import Tensor
from cornu.core.conversion import static_shape
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions
from cornu.ops.nn.convolution import chosen_format


class Flatten(Layer):
    """Flatten each sample into a vector.

    Args:
        data_format: With "channels_first", the channel axis is moved last before flattening, so
            that the layers after it can use the same weights in both formats. By default it is
            `cornu.config.image_data_format()`.

    Shapes:
        `(batch, ...)` to `(batch, values)`. An input `(batch,)` becomes `(batch, 1)`.

    Example:
        >>> cornu.layers.Flatten()(cornu.Input((4, 4, 3))).shape
        (None, 48)
    """

    _keeps_sparse = all
    _has_no_weights = True

    def __init__(self, data_format: str | None = None, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.data_format = chosen_format(data_format)
        self.input_spec = InputSpec(min_ndim=1)

    def call(self, inputs: Tensor) -> Tensor:
        if self.data_format == "channels_first" and ops.ndim(inputs) > 1:
            inputs = ops.moveaxis(inputs, 1, -1)
        batch, *rest = ops.shape(inputs)
        return ops.reshape(inputs, (batch, math.prod(rest)))


class Reshape(Layer):
    """Give each sample a new shape, with its values in the same order.

    Args:
        target_shape: The new shape, without the batch axis. One size may be -1, and is then worked
            out from the others.

    Example:
        >>> cornu.layers.Reshape((3, -1))(cornu.Input((12,))).shape
        (None, 3, 4)
    """

    _keeps_sparse = all
    _has_no_weights = True

    def __init__(self, target_shape: Sequence[int], **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.target_shape = tuple(
            errors.whole_number("target_shape", s, least=-1) for s in target_shape
        )
        if self.target_shape.count(-1) > 1:
            raise ValueError(f"`target_shape` may hold -1 only once, but is {target_shape}.")

    def call(self, inputs: Tensor) -> Tensor:
        batch, *rest = ops.shape(inputs)
        left = math.prod(rest) // (abs(math.prod(self.target_shape)) or 1)
        sizes = [left if s == -1 else s for s in self.target_shape]
        if None not in static_shape(inputs)[1:] and math.prod(sizes) != math.prod(rest):
            raise ShapeError(
                f"Layer '{self.name}' cannot give samples of shape {tuple(rest)} the shape "
                f"{self.target_shape}: the numbers of values differ."
            )
        return ops.reshape(inputs, (batch, *sizes))


class Permute(Layer):
    """Reorder the axes of each sample. The batch axis stays first.

    Args:
        dims: For each axis of the output, the input axis that it comes from, counted from 1.
            `(2, 1)` swaps the two axes after the batch.

    Example:
        >>> cornu.layers.Permute((2, 1))(cornu.Input((10, 64))).shape
        (None, 64, 10)
    """

    _keeps_sparse = all
    _has_no_weights = True

    def __init__(self, dims: Sequence[int], **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.dims = tuple(dims)
        if sorted(dims) != list(range(1, len(dims) + 1)):
            raise ValueError(f"`dims` must hold each of 1 to {len(dims)} once, unlike {dims}.")
        self.input_spec = InputSpec(ndim=len(dims) + 1)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.transpose(inputs, (0, *self.dims))


class RepeatVector(Layer):
    """Repeat each vector `n` times to make a sequence, as the input of a decoder.

    Args:
        n: The number of steps.

    Shapes:
        `(batch, features)` to `(batch, n, features)`.

    Example:
        >>> cornu.layers.RepeatVector(3)(np.array([[1.0, 2.0]])).tolist()
        [[[1.0, 2.0], [1.0, 2.0], [1.0, 2.0]]]
    """

    _has_no_weights = True

    def __init__(self, n: int, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.n, self.input_spec = errors.whole_number("n", n), InputSpec(ndim=2)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.repeat(ops.expand_dims(inputs, 1), self.n, 1)
