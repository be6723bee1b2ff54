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
    _has_no_weights = True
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
    """Cut steps off the ends of a sequence.

    Args:
        cropping: How much to remove: one integer for both ends, or a pair `(start, end)`. Something
            has to be left.

    Shapes:
        `(batch, steps, channels)` in and out, smaller by what is cut off.

    Example:
        >>> cornu.layers.Cropping1D((1, 2))(cornu.Input((8, 3))).shape
        (None, 5, 3)
    """

    rank = 1

    def __init__(self, cropping: Window = (1, 1), **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__("channels_last", **kwargs)
        self.cropping = self._margins("cropping", cropping)


class Cropping2D(_Cropping):
    """Cut rows and columns off the edges of an image.

    Args:
        cropping: How much to remove: one integer for all sides, a pair `(height, width)` for both
            sides of each axis, or `((top, bottom), (left, right))`. Something has to be left.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, height, width, channels)` in and out, smaller by what is cut off.

    Example:
        >>> cornu.layers.Cropping2D(((1, 2), (0, 4)))(cornu.Input((8, 8, 3))).shape
        (None, 5, 4, 3)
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
    """Cut slices off the sides of a volume.

    Args:
        cropping: How much to remove: one integer for all sides, three for both sides of each axis,
            or three pairs `(before, after)`. Something has to be left.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, depth, height, width, channels)` in and out, smaller by what is cut off.

    Example:
        >>> cornu.layers.Cropping3D((1, 2, 3))(cornu.Input((8, 8, 8, 3))).shape
        (None, 6, 4, 2, 3)
    """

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
    """Pad the ends of a sequence with zeros.

    Args:
        padding: How much to add: one integer for both ends, or a pair `(start, end)`.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, steps, channels)` in and out, larger by the padding.

    Example:
        >>> cornu.layers.ZeroPadding1D((1, 2))(cornu.Input((8, 3))).shape
        (None, 11, 3)
    """

    rank = 1

    def __init__(
        self, padding: Window = 1, data_format: str | None = None, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.padding = self._margins("padding", padding)


class ZeroPadding2D(_ZeroPadding):
    """Pad the edges of an image with zeros.

    Args:
        padding: How much to add: one integer for all sides, a pair `(height, width)` for both sides
            of each axis, or `((top, bottom), (left, right))`.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, height, width, channels)` in and out, larger by the padding.

    Example:
        >>> cornu.layers.ZeroPadding2D(((1, 2), (0, 4)))(cornu.Input((8, 8, 3))).shape
        (None, 11, 12, 3)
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
    """Pad the sides of a volume with zeros.

    Args:
        padding: How much to add: one integer for all sides, three for both sides of each axis, or
            three pairs `(before, after)`.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, depth, height, width, channels)` in and out, larger by the padding.

    Example:
        >>> cornu.layers.ZeroPadding3D((1, 2, 3))(cornu.Input((8, 8, 8, 3))).shape
        (None, 10, 12, 14, 3)
    """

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
    """Lengthen a sequence by repeating each step.

    Args:
        size: How many times each step is repeated.

    Shapes:
        `(batch, steps, channels)` in and out, with the steps multiplied by `size`.

    Example:
        >>> cornu.layers.UpSampling1D(2)(np.array([[[1.0], [2.0]]])).tolist()
        [[[1.0], [1.0], [2.0], [2.0]]]
    """

    rank = 1

    def __init__(self, size: int = 2, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__("channels_last", **kwargs)
        self.size = errors.whole_number("size", size)


class UpSampling2D(_UpSampling):
    """Enlarge an image by a whole factor, without learned weights.

    Args:
        size: The factor, as one integer or one for the height and one for the width.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        interpolation: "nearest" repeats each pixel. "bilinear", "bicubic", "lanczos3" and
            "lanczos5" interpolate smoothly.

    Shapes:
        `(batch, height, width, channels)` in and out, with the height and width multiplied by
        `size`.

    Example:
        >>> x = np.array([1.0, 2.0]).reshape(1, 1, 2, 1)
        >>> cornu.layers.UpSampling2D(2)(x)[0, :, :, 0].tolist()
        [[1.0, 1.0, 2.0, 2.0], [1.0, 1.0, 2.0, 2.0]]
    """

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
    """Enlarge a volume by repeating each position along each axis.

    Args:
        size: How many times each position is repeated, as one integer or one for each axis.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.

    Shapes:
        `(batch, depth, height, width, channels)` in and out, with each spatial size multiplied by
        `size`.

    Example:
        >>> cornu.layers.UpSampling3D((1, 2, 2))(cornu.Input((4, 4, 4, 3))).shape
        (None, 4, 8, 8, 3)
    """

    rank = 3

    def __init__(
        self,
        size: Window = (2, 2, 2),
        data_format: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.size = errors.per_axis("size", size, self.rank)
