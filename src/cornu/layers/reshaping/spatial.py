"""Layers that crop, pad or enlarge the spatial axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Unpack

from cornu import ops
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import Tensor
from cornu.core.conversion import static_shape
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions
from cornu.ops.nn.convolution import Window, chosen_format
from cornu.ops.sizes import span

Margins = int | Sequence[int | Sequence[int]]


class _Spatial(Layer):
    rank: int

    def __init__(self, data_format: str | None, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.data_format = chosen_format(data_format)
        self.input_spec = InputSpec(ndim=self.rank + 2)

    def _margins(self, argument: str, value: Any) -> tuple[Any, ...]:
        """Spell out a pair for each axis; for a single axis, the pair alone."""
        if self.rank == 1:
            return errors.per_axis(argument, value, 2, least=0)
        each = value if isinstance(value, Sequence) else [value] * self.rank
        if len(each) != self.rank:
            raise ValueError(
                f"`{argument}` must be one integer or have {self.rank} entries, unlike {value!r}."
            )
        return tuple(errors.per_axis(argument, pair, 2, least=0) for pair in each)

    def _by_axis(self, values: Any) -> Iterator[tuple[int, Any]]:
        first = 1 if self.data_format == "channels_last" else 2
        return enumerate([values] if self.rank == 1 else values, first)


class _Cropping(_Spatial):
    cropping: tuple[Any, ...]

    def call(self, inputs: Tensor) -> Tensor:
        shape = static_shape(inputs)
        for axis, (before, after) in self._by_axis(self.cropping):
            if (size := shape[axis]) is not None and before + after >= size:
                raise ShapeError(
                    f"Layer '{self.name}' would crop {self.cropping} off shape {shape}, which "
                    "leaves nothing."
                )
            inputs = span(inputs, axis, before, -after or None)
        return inputs


class _ZeroPadding(_Spatial):
    padding: tuple[Any, ...]

    def call(self, inputs: Tensor) -> Tensor:
        widths = dict(self._by_axis(self.padding))
        return ops.pad(inputs, [widths.get(axis, (0, 0)) for axis in range(self.rank + 2)])


class _UpSampling(_Spatial):
    size: Any

    def call(self, inputs: Tensor) -> Tensor:
        for axis, factor in self._by_axis(self.size):
            inputs = ops.repeat(inputs, factor, axis)
        return inputs


class Cropping1D(_Cropping):
    """Cut steps off a sequence: as many at both ends, or a pair (start, end)."""

    rank = 1

    def __init__(self, cropping: Window = (1, 1), **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__("channels_last", **kwargs)
        self.cropping = self._margins("cropping", cropping)


class Cropping2D(_Cropping):
    """Cut the edges off an image.

    `cropping` is one number, one for each axis, or a pair (before, after) for each.
    """

    rank = 2

    def __init__(
        self,
        cropping: Margins = ((0, 0), (0, 0)),
        data_format: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.cropping = self._margins("cropping", cropping)


class Cropping3D(_Cropping):
    """`Cropping2D` for a volume."""

    rank = 3

    def __init__(
        self,
        cropping: Margins = ((1, 1), (1, 1), (1, 1)),
        data_format: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.cropping = self._margins("cropping", cropping)


class ZeroPadding1D(_ZeroPadding):
    """Add steps of zeros to a sequence: as many at both ends, or a pair (start, end)."""

    rank = 1

    def __init__(
        self, padding: Window = 1, data_format: str | None = None, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.padding = self._margins("padding", padding)


class ZeroPadding2D(_ZeroPadding):
    """Put zeros around an image.

    `padding` is one number, one for each axis, or a pair (before, after) for each.
    """

    rank = 2

    def __init__(
        self,
        padding: Margins = (1, 1),
        data_format: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.padding = self._margins("padding", padding)


class ZeroPadding3D(_ZeroPadding):
    """`ZeroPadding2D` for a volume."""

    rank = 3

    def __init__(
        self,
        padding: Margins = ((1, 1), (1, 1), (1, 1)),
        data_format: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.padding = self._margins("padding", padding)


class UpSampling1D(_UpSampling):
    """Repeat each step of a sequence `size` times."""

    rank = 1

    def __init__(self, size: int = 2, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__("channels_last", **kwargs)
        self.size = errors.whole_number("size", size)


class UpSampling2D(_UpSampling):
    """Make an image `size` times as large. See `ops.image.resize` for `interpolation`."""

    rank, _rounds_last = 2, True

    def __init__(
        self,
        size: Window = (2, 2),
        data_format: str | None = None,
        interpolation: str = "nearest",
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.size = errors.per_axis("size", size, self.rank)
        kinds = ("nearest", "bilinear", "bicubic", "lanczos3", "lanczos5")
        self.interpolation = errors.one_of("interpolation", str(interpolation).lower(), kinds)

    def call(self, inputs: Tensor) -> Tensor:
        if self.interpolation == "nearest":
            return super().call(inputs)
        sizes = [ops.shape(inputs)[axis] * factor for axis, factor in self._by_axis(self.size)]
        resized = ops.image.resize(inputs, sizes, self.interpolation, data_format=self.data_format)
        return ops.cast(resized, ops.dtype(inputs))


class UpSampling3D(_UpSampling):
    """Repeat each position of a volume `size` times along each axis."""

    rank = 3

    def __init__(
        self,
        size: Window = (2, 2, 2),
        data_format: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.size = errors.per_axis("size", size, self.rank)
