"""Layers that bring images, or their numbers of boxes, to one size."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from cornu import ops, random
from cornu.common import errors
from cornu.common.types import Nest, Tensor
from cornu.core.conversion import to_numpy, to_tensor
from cornu.engines import registry
from cornu.engines.base import Tensors
from cornu.layers.preprocessing.images.base import (
    BoxOptions,
    ImageLayer,
    ImageOptions,
    Transformation,
)
from cornu.layers.preprocessing.images.sampling import Draws
from cornu.ops.image.resizing import INTERPOLATIONS, aspect_ratio_window
from cornu.ops.sizes import is_known, min_size, pad_axis, positions


class _Framing(ImageLayer):
    """Shows a window of the image at one size."""

    _is_random, _moves_boxes = False, True

    def _frame(self, height: int, width: int) -> None:
        self.height = errors.whole_number("height", height)
        self.width = errors.whole_number("width", width)

    def _new_size(self, chosen: Transformation) -> tuple[int, int]:
        return self.height, self.width

    def _window(self, chosen: Transformation) -> list[tuple[Any, Any]]:
        """Give the start and the length, down and across."""
        size, target = chosen["size"], self._new_size(chosen)
        # 1 if the target fits in, without a branch on sizes that a trace may not know.
        fits = min_size(min_size(size[0] // target[0], size[1] // target[1]), 1)
        fits = fits * chosen.get("keeps_scale", 1)
        shares, window = chosen.get("shares"), []
        for at, (_, widest) in enumerate(aspect_ratio_window(size, target, crops=True, pads=False)):
            length = widest + fits * (target[at] - widest)
            start = (room := size[at] - length) // 2
            if shares is not None:
                drawn = ops.minimum(
                    ops.cast(shares[at] * ops.cast(room + 1, "float32"), "int32"), room
                )
                start = ops.add(start, ops.multiply(ops.subtract(drawn, start), fits))
            window.append((start, length))
        return window

    def _shown(self, x: Tensor, chosen: Transformation, interpolation: str) -> Tensor:
        window, target = self._window(chosen), self._new_size(chosen)
        for axis, (start, length) in enumerate(window, 1):
            x = ops.take(x, ops.add(positions(length), start), axis)
        if all(map(is_known, [length for _, length in window], target)):
            return x
        return ops.image.resize(x, target, interpolation, data_format="channels_last")

    def _images(self, x: Tensor, chosen: Transformation) -> Tensor:
        return self._shown(x, chosen, "bilinear")

    def _masks(self, x: Tensor, chosen: Transformation) -> Tensor:
        return self._shown(x, chosen, "nearest")

    def _boxes(
        self, corners: Tensors, labels: Tensor, chosen: Transformation
    ) -> tuple[Tensors, Tensor]:
        axes = [*zip(self._window(chosen), self._new_size(chosen), strict=True)][::-1] * 2
        return [
            (x - ops.cast(start, "float32")) * new / ops.cast(length, "float32")
            for x, ((start, length), new) in zip(corners, axes, strict=True)
        ], labels


class CenterCrop(_Framing):
    """Cut out the middle. Of too small an image, the widest window that suits is enlarged."""

    def __init__(
        self, height: int, width: int, data_format: str | None = None, **kwargs: Unpack[BoxOptions]
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self._frame(height, width)


class RandomCrop(_Framing):
    """Cut out a window at a random place, the same for the whole batch.

    At inference, and from too small an image, the widest window that suits is resized instead.
    """

    _is_random = True

    def __init__(
        self,
        height: int,
        width: int,
        seed: int | None = None,
        data_format: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format, name=name, **kwargs)
        self._frame(height, width)

    def _draw(self, draws: Draws) -> Transformation:
        return {"shares": random.uniform((2,), dtype="float32", seed=draws.seed())}

    def _at_inference(self, known: Transformation) -> Transformation | None:
        return None if self._keras_rules.skips_crop else known | {"keeps_scale": 0}


class Resizing(_Framing):
    """Bring images to one height and width. The arguments are those of `ops.image.resize`.

    >>> tuple(Resizing(4, 6)(np.zeros((2, 9, 9, 3), "uint8")).shape)
    (2, 4, 6, 3)
    """

    def __init__(
        self,
        height: int,
        width: int,
        interpolation: str = "bilinear",
        crop_to_aspect_ratio: bool = False,
        pad_to_aspect_ratio: bool = False,
        fill_mode: str = "constant",
        fill_value: float = 0.0,
        antialias: bool = False,
        data_format: str | None = None,
        **kwargs: Unpack[BoxOptions],
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self._frame(height, width)
        self.interpolation = errors.one_of("interpolation", interpolation, INTERPOLATIONS)
        self.fill_mode = errors.one_of("fill_mode", fill_mode, ("constant",))
        if crop_to_aspect_ratio and pad_to_aspect_ratio:
            raise ValueError("Choose one of `crop_to_aspect_ratio` and `pad_to_aspect_ratio`.")
        self.crop_to_aspect_ratio = crop_to_aspect_ratio
        self.pad_to_aspect_ratio = pad_to_aspect_ratio
        self.fill_value, self.antialias = fill_value, antialias

    def _window(self, chosen: Transformation) -> list[tuple[Any, Any]]:
        fit = self.crop_to_aspect_ratio, self.pad_to_aspect_ratio
        return aspect_ratio_window(chosen["size"], self._new_size(chosen), *fit)

    def _resized(self, x: Tensor, interpolation: str, fill: float) -> Tensor:
        fit = self.crop_to_aspect_ratio, self.pad_to_aspect_ratio
        size = self.height, self.width
        return ops.image.resize(
            x, size, interpolation, self.antialias, *fit, self.fill_mode, fill, "channels_last"
        )

    def _images(self, x: Tensor, chosen: Transformation) -> Tensor:
        return self._resized(x, self.interpolation, self.fill_value)

    def _masks(self, x: Tensor, chosen: Transformation) -> Tensor:
        return self._resized(x, "nearest", 0)


class MaxNumBoundingBoxes(ImageLayer):
    """Cut or pad each image's boxes and their labels to `max_number`, with `fill_value`."""

    _is_random = False

    def __init__(
        self, max_number: int, fill_value: float = -1, **kwargs: Unpack[ImageOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.max_number, self.fill_value = errors.whole_number("max_number", max_number), fill_value

    def _images(self, x: Tensor, chosen: Transformation) -> Tensor:
        return x

    def _fitted(self, x: Tensor) -> Tensor:
        x = to_tensor(x)
        x = ops.cast(x, "int32") if ops.dtype(x).startswith("u") else x
        kept = pad_axis(x, 1, 0, self.max_number, self.fill_value)[:, : self.max_number]
        return ops.reshape(kept, (ops.shape(x)[0], self.max_number, *ops.shape(x)[2:]))

    def transform_bounding_boxes(
        self,
        bounding_boxes: Mapping[str, Tensor],
        transformation: Transformation | None,
        training: bool | None = True,
    ) -> Mapping[str, Tensor]:
        return {key: self._fitted(value) for key, value in bounding_boxes.items()}

    def __call__(self, data: Nest, *args: Any, **kwargs: Any) -> Nest:
        found = data.get("bounding_boxes") if isinstance(data, Mapping) else None
        if isinstance(found, Mapping) and len(getattr(data.get("images"), "shape", ())) == 4:
            data = {**data, "bounding_boxes": {k: self._evened(x) for k, x in found.items()}}
        return super().__call__(data, *args, **kwargs)

    def _evened(self, rows: Any) -> Any:
        """Pad a ragged tensor, or a list with an entry for each image."""
        if (owner := registry.owner(rows)) is not None and owner.is_ragged(rows):
            return rows.to_tensor(self.fill_value)
        if not isinstance(rows, (list, tuple)):
            return rows
        arrays = [to_numpy(row) for row in rows]
        first = next((x for x in arrays if x.size), arrays[0])
        even = np.full((len(arrays), max(map(len, arrays)), *first.shape[1:]), self.fill_value)
        even = even.astype(np.result_type(first, "int8"))
        for at, row in enumerate(arrays):
            even[at, : len(row)] = row.reshape(-1, *first.shape[1:])
        return even
