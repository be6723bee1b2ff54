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
    """Make each sample a vector. Channels-first inputs are put in channels-last order first."""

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
    """Give each sample the shape `target_shape`, in which one size may be -1."""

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
    """Reorder the axes of each sample. `dims` counts them from 1, so `(2, 1)` swaps two."""

    def __init__(self, dims: Sequence[int], **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.dims = tuple(dims)
        if sorted(dims) != list(range(1, len(dims) + 1)):
            raise ValueError(f"`dims` must hold each of 1 to {len(dims)} once, unlike {dims}.")
        self.input_spec = InputSpec(ndim=len(dims) + 1)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.transpose(inputs, (0, *self.dims))


class RepeatVector(Layer):
    """Make a sequence of `n` equal steps from each vector."""

    def __init__(self, n: int, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.n, self.input_spec = errors.whole_number("n", n), InputSpec(ndim=2)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.repeat(ops.expand_dims(inputs, 1), self.n, 1)
