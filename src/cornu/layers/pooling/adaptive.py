"""Pooling to a fixed output size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from cornu import ops
from cornu.common import errors
from cornu.common.types import Shape, Tensor
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions
from cornu.ops.nn.convolution import Window, chosen_format


class _AdaptivePooling(Layer):
    _has_no_weights = True
    rank: int
    _pool: Callable[..., Tensor]
    _rounds_last = True

    def __init__(
        self, output_size: Window, data_format: str | None = None, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.output_size = errors.per_axis("output_size", output_size, self.rank)
        self.data_format = chosen_format(data_format)
        self.input_spec = InputSpec(ndim=self.rank + 2)

    def call(self, inputs: Tensor) -> Tensor:
        return self._pool(inputs, self.output_size, self.data_format)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self.data_format == "channels_last":
            return (input_shape[0], *self.output_size, input_shape[-1])
        return (*input_shape[:2], *self.output_size)


class AdaptiveAveragePooling1D(_AdaptivePooling):
    """Pool a sequence of any size to a fixed size, by the mean of each window.

    The windows are spread evenly over the input. They overlap where `output_size` does not divide
    the input's size.

    Args:
        output_size: The number of steps of the output.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, steps, channels)` to `(batch, output_size, channels)`.

    Example:
        >>> cornu.layers.AdaptiveAveragePooling1D(2)(cornu.Input((7, 3))).shape
        (None, 2, 3)
    """

    rank, _pool = 1, staticmethod(ops.adaptive_average_pool)


class AdaptiveAveragePooling2D(_AdaptivePooling):
    """Pool an image of any size to a fixed size, by the mean of each window.

    The windows are spread evenly over the input. They overlap where `output_size` does not divide
    the input's size.

    Args:
        output_size: The height and width of the output, as one integer or one for each axis.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, height, width, channels)` to `(batch, *output_size, channels)`.

    Example:
        >>> cornu.layers.AdaptiveAveragePooling2D(2)(cornu.Input((7, 9, 3))).shape
        (None, 2, 2, 3)
    """

    rank, _pool = 2, staticmethod(ops.adaptive_average_pool)


class AdaptiveAveragePooling3D(_AdaptivePooling):
    """Pool a volume of any size to a fixed size, by the mean of each window.

    The windows are spread evenly over the input. They overlap where `output_size` does not divide
    the input's size.

    Args:
        output_size: The depth, height and width of the output, as one integer or one for each axis.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, depth, height, width, channels)` to `(batch, *output_size, channels)`.

    Example:
        >>> cornu.layers.AdaptiveAveragePooling3D(2)(cornu.Input((5, 7, 9, 3))).shape
        (None, 2, 2, 2, 3)
    """

    rank, _pool = 3, staticmethod(ops.adaptive_average_pool)


class AdaptiveMaxPooling1D(_AdaptivePooling):
    """Pool a sequence of any size to a fixed size, by the maximum of each window.

    The windows are spread evenly over the input. They overlap where `output_size` does not divide
    the input's size.

    Args:
        output_size: The number of steps of the output.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, steps, channels)` to `(batch, output_size, channels)`.

    Example:
        >>> cornu.layers.AdaptiveMaxPooling1D(2)(cornu.Input((7, 3))).shape
        (None, 2, 3)
    """

    rank, _pool = 1, staticmethod(ops.adaptive_max_pool)


class AdaptiveMaxPooling2D(_AdaptivePooling):
    """Pool an image of any size to a fixed size, by the maximum of each window.

    The windows are spread evenly over the input. They overlap where `output_size` does not divide
    the input's size.

    Args:
        output_size: The height and width of the output, as one integer or one for each axis.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, height, width, channels)` to `(batch, *output_size, channels)`.

    Example:
        >>> cornu.layers.AdaptiveMaxPooling2D(2)(cornu.Input((7, 9, 3))).shape
        (None, 2, 2, 3)
    """

    rank, _pool = 2, staticmethod(ops.adaptive_max_pool)


class AdaptiveMaxPooling3D(_AdaptivePooling):
    """Pool a volume of any size to a fixed size, by the maximum of each window.

    The windows are spread evenly over the input. They overlap where `output_size` does not divide
    the input's size.

    Args:
        output_size: The depth, height and width of the output, as one integer or one for each axis.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, depth, height, width, channels)` to `(batch, *output_size, channels)`.

    Example:
        >>> cornu.layers.AdaptiveMaxPooling3D(2)(cornu.Input((5, 7, 9, 3))).shape
        (None, 2, 2, 2, 3)
    """

    rank, _pool = 3, staticmethod(ops.adaptive_max_pool)
