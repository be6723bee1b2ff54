"""Pooling over windows, and over whole sequences and images."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack

from cornu import ops
from cornu.common import dtypes, errors
from cornu.common.types import Shape, Tensor
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions
from cornu.ops.half_precision import upcast
from cornu.ops.nn.convolution import Window, chosen_format


class _Pooling(Layer):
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
    _pool = staticmethod(ops.max_pool)


class _AveragePooling(_Pooling):
    _pool, _rounds_last = staticmethod(ops.average_pool), True


class _GlobalPooling(Layer):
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


class MaxPooling1D(_MaxPooling):
    """Take the maximum of each window of a sequence. `strides` defaults to `pool_size`."""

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
    """Average each window of a sequence, ignoring padding. `strides` defaults to `pool_size`."""

    rank = 1


class GlobalMaxPooling1D(_GlobalPooling):
    """Take each channel's maximum over a sequence."""

    rank, _reduce = 1, staticmethod(ops.max)


class MaxPooling2D(_MaxPooling):
    """Take the maximum of each window of an image. `strides` defaults to `pool_size`."""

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
    """Average each window of an image, ignoring padding. `strides` defaults to `pool_size`."""

    rank = 2


class GlobalMaxPooling2D(_GlobalPooling):
    """Take each channel's maximum over an image."""

    rank, _reduce = 2, staticmethod(ops.max)


class GlobalAveragePooling2D(_GlobalPooling):
    """Average each channel over an image."""

    rank, _reduce = 2, staticmethod(ops.mean)


class GlobalAveragePooling1D(_GlobalPooling):
    """Average each channel over the steps of a sequence that are not masked."""

    rank, _reduce = 1, staticmethod(ops.mean)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return super().call(inputs)
        steps = 1 if self.data_format == "channels_last" else 2
        counted = ops.expand_dims(ops.cast(mask, "bool"), 3 - steps)
        total = ops.sum(ops.where(counted, upcast(inputs), 0), steps, self.keepdims)
        mean = ops.divide_no_nan(total, ops.sum(counted, steps, self.keepdims))
        return ops.cast(mean, dtypes.inexact(ops.dtype(inputs)))


class MaxPooling3D(_MaxPooling):
    """Take the maximum of each window of a volume. `strides` defaults to `pool_size`."""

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
    """Average each window of a volume, ignoring padding. `strides` defaults to `pool_size`."""

    rank = 3


class GlobalMaxPooling3D(_GlobalPooling):
    """Take each channel's maximum over a volume."""

    rank, _reduce = 3, staticmethod(ops.max)


class GlobalAveragePooling3D(_GlobalPooling):
    """Average each channel over a volume."""

    rank, _reduce = 3, staticmethod(ops.mean)


class _AdaptivePooling(Layer):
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
    """Bring a sequence of any size to `output_size`, by the means of even windows."""

    rank, _pool = 1, staticmethod(ops.adaptive_average_pool)


class AdaptiveAveragePooling2D(_AdaptivePooling):
    """Bring an image of any size to `output_size`, by the means of even windows."""

    rank, _pool = 2, staticmethod(ops.adaptive_average_pool)


class AdaptiveAveragePooling3D(_AdaptivePooling):
    """Bring a volume of any size to `output_size`, by the means of even windows."""

    rank, _pool = 3, staticmethod(ops.adaptive_average_pool)


class AdaptiveMaxPooling1D(_AdaptivePooling):
    """Bring a sequence of any size to `output_size`, by the maxima of even windows."""

    rank, _pool = 1, staticmethod(ops.adaptive_max_pool)


class AdaptiveMaxPooling2D(_AdaptivePooling):
    """Bring an image of any size to `output_size`, by the maxima of even windows."""

    rank, _pool = 2, staticmethod(ops.adaptive_max_pool)


class AdaptiveMaxPooling3D(_AdaptivePooling):
    """Bring a volume of any size to `output_size`, by the maxima of even windows."""

    rank, _pool = 3, staticmethod(ops.adaptive_max_pool)
