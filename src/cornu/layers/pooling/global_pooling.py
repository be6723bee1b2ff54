"""Pooling over a whole sequence, image or volume."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from cornu import ops
from cornu.common import dtypes
from cornu.common.types import Tensor
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions
from cornu.ops.half_precision import upcast
from cornu.ops.nn.convolution import chosen_format


class _GlobalPooling(Layer):
    _has_no_weights = True
    rank: int
    _reduce: Callable[..., Tensor]
    _rounds_last = True

    def __init__(
        self, data_format: str | None = None, keepdims: bool = False, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.data_format, self.keepdims = chosen_format(data_format), keepdims
        self.input_spec = InputSpec(ndim=self.rank + 2)

    def call(self, inputs: Tensor) -> Tensor:
        first = 1 if self.data_format == "channels_last" else 2
        return self._reduce(inputs, tuple(range(first, first + self.rank)), self.keepdims)


class GlobalMaxPooling1D(_GlobalPooling):
    """Take the maximum of each channel over a whole sequence.

    It turns inputs of any size into vectors of one size, usually just before a classifier. It does
    not use a padding mask.

    Args:
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        keepdims: Whether the pooled axis stays in the output, with size 1.

    Shapes:
        `(batch, steps, channels)` to `(batch, channels)`.

    Example:
        >>> x = np.arange(4.0).reshape(1, 4, 1)
        >>> cornu.layers.GlobalMaxPooling1D()(x).tolist()
        [[3.0]]
    """

    rank, _reduce = 1, staticmethod(ops.max)


class GlobalMaxPooling2D(_GlobalPooling):
    """Take the maximum of each channel over a whole image.

    It turns inputs of any size into vectors of one size, usually just before a classifier.

    Args:
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        keepdims: Whether the pooled axes stay in the output, with size 1.

    Shapes:
        `(batch, height, width, channels)` to `(batch, channels)`.

    Example:
        >>> x = np.arange(4.0).reshape(1, 2, 2, 1)
        >>> cornu.layers.GlobalMaxPooling2D()(x).tolist()
        [[3.0]]
    """

    rank, _reduce = 2, staticmethod(ops.max)


class GlobalAveragePooling2D(_GlobalPooling):
    """Take the mean of each channel over a whole image.

    It turns inputs of any size into vectors of one size, usually just before a classifier.

    Args:
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        keepdims: Whether the pooled axes stay in the output, with size 1.

    Shapes:
        `(batch, height, width, channels)` to `(batch, channels)`.

    Example:
        >>> x = np.arange(4.0).reshape(1, 2, 2, 1)
        >>> cornu.layers.GlobalAveragePooling2D()(x).tolist()
        [[1.5]]
    """

    rank, _reduce = 2, staticmethod(ops.mean)


class GlobalAveragePooling1D(_GlobalPooling):
    """Take the mean of each channel over a whole sequence.

    It turns inputs of any size into vectors of one size, usually just before a classifier. Steps
    that a padding mask marks are left out, and a sequence with no other steps gives zeros. The mask
    comes with the input, or as the call argument `mask`.

    Args:
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        keepdims: Whether the pooled axis stays in the output, with size 1.

    Shapes:
        `(batch, steps, channels)` to `(batch, channels)`.

    Example:
        >>> x = np.arange(4.0).reshape(1, 4, 1)
        >>> cornu.layers.GlobalAveragePooling1D()(x).tolist()
        [[1.5]]
    """

    rank, _reduce = 1, staticmethod(ops.mean)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return super().call(inputs)
        steps = 1 if self.data_format == "channels_last" else 2
        counted = ops.expand_dims(ops.cast(mask, "bool"), 3 - steps)
        total = ops.sum(ops.where(counted, upcast(inputs), 0), steps, self.keepdims)
        mean = ops.divide_no_nan(total, ops.sum(counted, steps, self.keepdims))
        return ops.cast(mean, dtypes.inexact(ops.dtype(inputs)))


class GlobalMaxPooling3D(_GlobalPooling):
    """Take the maximum of each channel over a whole volume.

    It turns inputs of any size into vectors of one size, usually just before a classifier.

    Args:
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        keepdims: Whether the pooled axes stay in the output, with size 1.

    Shapes:
        `(batch, depth, height, width, channels)` to `(batch, channels)`.

    Example:
        >>> x = np.arange(8.0).reshape(1, 2, 2, 2, 1)
        >>> cornu.layers.GlobalMaxPooling3D()(x).tolist()
        [[7.0]]
    """

    rank, _reduce = 3, staticmethod(ops.max)


class GlobalAveragePooling3D(_GlobalPooling):
    """Take the mean of each channel over a whole volume.

    It turns inputs of any size into vectors of one size, usually just before a classifier.

    Args:
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        keepdims: Whether the pooled axes stay in the output, with size 1.

    Shapes:
        `(batch, depth, height, width, channels)` to `(batch, channels)`.

    Example:
        >>> x = np.arange(8.0).reshape(1, 2, 2, 2, 1)
        >>> cornu.layers.GlobalAveragePooling3D()(x).tolist()
        [[3.5]]
    """

    rank, _reduce = 3, staticmethod(ops.mean)
