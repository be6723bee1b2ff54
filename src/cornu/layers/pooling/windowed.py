"""Max and average pooling over sliding windows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cornu import ops
from cornu.common import errors
from cornu.common.types import Tensor
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.layer import Layer
from cornu.ops.nn.convolution import Window, chosen_format


class _Pooling(Layer):
    _has_no_weights = True
    rank: int
    _pool: Callable[..., Tensor]

    def __init__(
        self,
        pool_size: Window,
        strides: Window | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.pool_size = errors.per_axis("pool_size", pool_size, self.rank)
        self.strides = (
            self.pool_size if strides is None else errors.per_axis("strides", strides, self.rank)
        )
        self.padding = errors.one_of("padding", padding.lower(), ("valid", "same"))
        self.data_format = chosen_format(data_format)
        self.input_spec = InputSpec(ndim=self.rank + 2)

    def call(self, inputs: Tensor) -> Tensor:
        return self._pool(inputs, self.pool_size, self.strides, self.padding, self.data_format)


class _MaxPooling(_Pooling):
    _pool, pool_mode = staticmethod(ops.max_pool), "max"


class _AveragePooling(_Pooling):
    _pool, _rounds_last = staticmethod(ops.average_pool), True
    pool_mode = "average"


class MaxPooling1D(_MaxPooling):
    """Downsample a sequence by taking the maximum of each window, channel by channel.

    Args:
        pool_size: The size of the window.
        strides: How far the window moves each time. By default it is `pool_size`, so that windows
            do not overlap.
        padding: "valid" keeps the window inside the input. "same" lets it reach over the edges; the
            padding does not count towards the maximum.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, steps, channels)` in and out. The number of steps becomes
        `(size - pool_size) // strides + 1` with "valid", and `ceil(size / strides)` with "same".

    Example:
        >>> x = np.arange(4.0).reshape(1, 4, 1)
        >>> cornu.layers.MaxPooling1D(2)(x).tolist()
        [[[1.0], [3.0]]]
    """

    rank = 1

    def __init__(
        self,
        pool_size: Window = 2,
        strides: Window | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, data_format, name, **kwargs)


class AveragePooling1D(_AveragePooling):
    """Downsample a sequence by taking the mean of each window, channel by channel.

    Args:
        pool_size: The size of the window.
        strides: How far the window moves each time. By default it is `pool_size`, so that windows
            do not overlap.
        padding: "valid" keeps the window inside the input. "same" lets it reach over the edges; the
            padding does not count towards the mean.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, steps, channels)` in and out. The number of steps becomes
        `(size - pool_size) // strides + 1` with "valid", and `ceil(size / strides)` with "same".

    Example:
        >>> x = np.arange(4.0).reshape(1, 4, 1)
        >>> cornu.layers.AveragePooling1D(2)(x).tolist()
        [[[0.5], [2.5]]]
    """

    rank = 1


class MaxPooling2D(_MaxPooling):
    """Downsample an image by taking the maximum of each window, channel by channel.

    Args:
        pool_size: The size of the window, as one integer or one for each axis.
        strides: How far the window moves each time. By default it is `pool_size`, so that windows
            do not overlap.
        padding: "valid" keeps the window inside the input. "same" lets it reach over the edges; the
            padding does not count towards the maximum.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, height, width, channels)` in and out. Each spatial size becomes
        `(size - pool_size) // strides + 1` with "valid", and `ceil(size / strides)` with "same".

    Example:
        >>> x = np.arange(4.0).reshape(1, 2, 2, 1)
        >>> cornu.layers.MaxPooling2D(2)(x).tolist()
        [[[[3.0]]]]
    """

    rank = 2

    def __init__(
        self,
        pool_size: Window = (2, 2),
        strides: Window | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, data_format, name, **kwargs)


class AveragePooling2D(_AveragePooling):
    """Downsample an image by taking the mean of each window, channel by channel.

    Args:
        pool_size: The size of the window, as one integer or one for each axis.
        strides: How far the window moves each time. By default it is `pool_size`, so that windows
            do not overlap.
        padding: "valid" keeps the window inside the input. "same" lets it reach over the edges; the
            padding does not count towards the mean.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, height, width, channels)` in and out. Each spatial size becomes
        `(size - pool_size) // strides + 1` with "valid", and `ceil(size / strides)` with "same".

    Example:
        >>> x = np.arange(4.0).reshape(1, 2, 2, 1)
        >>> cornu.layers.AveragePooling2D(2)(x).tolist()
        [[[[1.5]]]]
    """

    rank = 2


class MaxPooling3D(_MaxPooling):
    """Downsample a volume by taking the maximum of each window, channel by channel.

    Args:
        pool_size: The size of the window, as one integer or one for each axis.
        strides: How far the window moves each time. By default it is `pool_size`, so that windows
            do not overlap.
        padding: "valid" keeps the window inside the input. "same" lets it reach over the edges; the
            padding does not count towards the maximum.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, depth, height, width, channels)` in and out. Each spatial size becomes
        `(size - pool_size) // strides + 1` with "valid", and `ceil(size / strides)` with "same".

    Example:
        >>> x = np.arange(8.0).reshape(1, 2, 2, 2, 1)
        >>> cornu.layers.MaxPooling3D(2)(x).tolist()
        [[[[[7.0]]]]]
    """

    rank = 3

    def __init__(
        self,
        pool_size: Window = (2, 2, 2),
        strides: Window | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, data_format, name, **kwargs)


class AveragePooling3D(_AveragePooling):
    """Downsample a volume by taking the mean of each window, channel by channel.

    Args:
        pool_size: The size of the window, as one integer or one for each axis.
        strides: How far the window moves each time. By default it is `pool_size`, so that windows
            do not overlap.
        padding: "valid" keeps the window inside the input. "same" lets it reach over the edges; the
            padding does not count towards the mean.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, depth, height, width, channels)` in and out. Each spatial size becomes
        `(size - pool_size) // strides + 1` with "valid", and `ceil(size / strides)` with "same".

    Example:
        >>> x = np.arange(8.0).reshape(1, 2, 2, 2, 1)
        >>> cornu.layers.AveragePooling3D(2)(x).tolist()
        [[[[[3.5]]]]]
    """

    rank = 3
