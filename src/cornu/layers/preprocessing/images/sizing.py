"""Layers that bring images, or their numbers of boxes, to one size."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from cornu import ops, random
from cornu.common import errors
from cornu.common.state import local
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
from cornu.layers.preprocessing.images.sampling import Sampler
from cornu.ops.image.resizing import INTERPOLATIONS, aspect_ratio_window
from cornu.ops.sizes import is_known, min_size, pad_axis, positions


class _FixedSize(ImageLayer):
    """The base of layers that crop a window of the image and resize it to one size."""

    _is_random, _moves_boxes = False, True

    def _set_size(self, height: int, width: int) -> None:
        self.height = errors.whole_number("height", height)
        self.width = errors.whole_number("width", width)

    def _new_size(self, params: Transformation) -> tuple[int, int]:
        return self.height, self.width

    def _window(self, params: Transformation) -> list[tuple[Any, Any]]:
        """Give the start and the length, down and across."""
        size, target = params["size"], self._new_size(params)
        # 1 if the target fits in, without a branch on sizes that a trace may not know.
        fits = min_size(min_size(size[0] // target[0], size[1] // target[1]), 1)
        fits = fits * params.get("keeps_scale", 1)
        offsets, window = params.get("offsets"), []
        for at, (_, widest) in enumerate(aspect_ratio_window(size, target, crops=True, pads=False)):
            length = widest + fits * (target[at] - widest)
            start = (room := size[at] - length) // 2
            if offsets is not None:
                drawn = ops.minimum(
                    ops.cast(offsets[at] * ops.cast(room + 1, "float32"), "int32"), room
                )
                start = ops.add(start, ops.multiply(ops.subtract(drawn, start), fits))
            window.append((start, length))
        return window

    def _crop_and_resize(self, x: Tensor, params: Transformation, interpolation: str) -> Tensor:
        window, target = self._window(params), self._new_size(params)
        for axis, (start, length) in enumerate(window, 1):
            x = local.engine.take(x, ops.add(positions(length), start), axis)  # they are in range
        if all(map(is_known, [length for _, length in window], target)):
            return x
        return ops.image.resize(x, target, interpolation, data_format="channels_last")

    def _images(self, x: Tensor, params: Transformation) -> Tensor:
        return self._crop_and_resize(x, params, "bilinear")

    def _masks(self, x: Tensor, params: Transformation) -> Tensor:
        return self._crop_and_resize(x, params, "nearest")

    def _boxes(
        self, corners: Tensors, labels: Tensor, params: Transformation
    ) -> tuple[Tensors, Tensor]:
        axes = [*zip(self._window(params), self._new_size(params), strict=True)][::-1] * 2
        return [
            (x - ops.cast(start, "float32")) * new / ops.cast(length, "float32")
            for x, ((start, length), new) in zip(corners, axes, strict=True)
        ], labels


class CenterCrop(_FixedSize):
    """Cut out the centre of each image, in training and at inference alike.

    If an image is too small, the largest central window with the right aspect ratio is enlarged
    instead.

    It takes an image `(height, width, channels)`, a batch of them, or a dict with those under
    "images", and gives floats. The dict's "segmentation_masks" and "bounding_boxes" (a dict of
    "boxes" and "labels") are changed to match, and boxes that leave the image get the label -1.

    Args:
        height: The height of the output.
        width: The width of the output.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        **kwargs: Also `bounding_box_format`, such as "xyxy", which is needed for boxes.

    Example:
        >>> image = np.arange(16).reshape(4, 4, 1)
        >>> cornu.layers.CenterCrop(2, 2)(image)[..., 0].tolist()
        [[5.0, 6.0], [9.0, 10.0]]
    """

    def __init__(
        self, height: int, width: int, data_format: str | None = None, **kwargs: Unpack[BoxOptions]
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self._set_size(height, width)


class RandomCrop(_FixedSize):
    """Cut out a window at a random position, while training.

    The position is the same for the whole batch. At inference, and if the images are too small, the
    largest central window with the right aspect ratio is resized instead, so the output always has
    the same size. A layer from a file of Keras 3.8 or later does nothing at inference, as it did
    there.

    Args:
        height: The height of the output.
        width: The width of the output.
        seed: Makes the layer's random draws repeatable.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        **kwargs: Also `bounding_box_format`, such as "xyxy", which is needed for boxes.

    Call arguments:
        data: An image `(height, width, channels)`, a batch of them, or a dict with those under
            "images". They come out as floats. The dict's "segmentation_masks" and "bounding_boxes"
            (a dict of "boxes" and "labels") move with them, and boxes that leave the image get the
            label -1.
        training: Whether to augment. It is True in `fit` and by default, and False in `predict` and
            `evaluate`.

    Example:
        >>> tuple(cornu.layers.RandomCrop(4, 6)(np.zeros((2, 9, 9, 3))).shape)
        (2, 4, 6, 3)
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
        self._set_size(height, width)

    def _draw(self, sampler: Sampler) -> Transformation:
        return {"offsets": random.uniform((2,), dtype="float32", seed=sampler.seed())}

    def _at_inference(self, known: Transformation) -> Transformation | None:
        return None if self._keras_rules.skips_crop else known | {"keeps_scale": 0}


class Resizing(_FixedSize):
    """Resize images to one height and width, in training and at inference alike.

    It takes an image `(height, width, channels)`, a batch of them, or a dict with those under
    "images", and gives floats. The dict's "segmentation_masks" and "bounding_boxes" (a dict of
    "boxes" and "labels") are changed to match, and boxes that leave the image get the label -1.

    Args:
        height: The height of the output.
        width: The width of the output.
        interpolation: "nearest", "bilinear", "bicubic", "lanczos3" or "lanczos5".
        crop_to_aspect_ratio: Whether to avoid distortion by first cropping the centre to the new
            aspect ratio.
        pad_to_aspect_ratio: Whether to avoid distortion by first padding evenly. It cannot be
            combined with cropping.
        fill_mode: How to pad. Only "constant" is accepted.
        fill_value: The value to pad with. Segmentation masks get zeros instead.
        antialias: Whether to smooth when shrinking, which avoids jagged edges.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        **kwargs: Also `bounding_box_format`, such as "xyxy", which is needed for boxes.

    Example:
        >>> tuple(cornu.layers.Resizing(4, 6)(np.zeros((2, 9, 9, 3), "uint8")).shape)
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
        self._set_size(height, width)
        self.interpolation = errors.one_of("interpolation", interpolation, INTERPOLATIONS)
        self.fill_mode = errors.one_of("fill_mode", fill_mode, ("constant",))
        if crop_to_aspect_ratio and pad_to_aspect_ratio:
            raise ValueError("Choose one of `crop_to_aspect_ratio` and `pad_to_aspect_ratio`.")
        self.crop_to_aspect_ratio = crop_to_aspect_ratio
        self.pad_to_aspect_ratio = pad_to_aspect_ratio
        self.fill_value, self.antialias = fill_value, antialias

    def _window(self, params: Transformation) -> list[tuple[Any, Any]]:
        fit = self.crop_to_aspect_ratio, self.pad_to_aspect_ratio
        return aspect_ratio_window(params["size"], self._new_size(params), *fit)

    def _resize(self, x: Tensor, interpolation: str, fill: float) -> Tensor:
        fit = self.crop_to_aspect_ratio, self.pad_to_aspect_ratio
        size = self.height, self.width
        return ops.image.resize(
            x, size, interpolation, self.antialias, *fit, self.fill_mode, fill, "channels_last"
        )

    def _images(self, x: Tensor, params: Transformation) -> Tensor:
        return self._resize(x, self.interpolation, self.fill_value)

    def _masks(self, x: Tensor, params: Transformation) -> Tensor:
        return self._resize(x, "nearest", 0)


class MaxNumBoundingBoxes(ImageLayer):
    """Pad or truncate each image's bounding boxes to a fixed number, so that they can be batched.

    It takes a dict of "images" and "bounding_boxes", which is a dict of "boxes" and "labels". For a
    batch, those may be lists with a different number of boxes for each image, or ragged tensors.

    Args:
        max_number: The number of boxes for each image. Any more are dropped from the end.
        fill_value: The value that boxes and labels are padded with.

    Example:
        >>> boxes = {"boxes": [[[0, 0, 4, 4]], []], "labels": [[7], []]}
        >>> batch = {"images": np.zeros((2, 8, 8, 3)), "bounding_boxes": boxes}
        >>> cornu.layers.MaxNumBoundingBoxes(2)(batch)["bounding_boxes"]["labels"].tolist()
        [[7, -1], [-1, -1]]
    """

    _is_random = False

    def __init__(
        self, max_number: int, fill_value: float = -1, **kwargs: Unpack[ImageOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.max_number, self.fill_value = errors.whole_number("max_number", max_number), fill_value

    def _images(self, x: Tensor, params: Transformation) -> Tensor:
        return x

    def _pad_or_truncate(self, x: Tensor) -> Tensor:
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
        return {key: self._pad_or_truncate(value) for key, value in bounding_boxes.items()}

    def __call__(self, data: Nest, *args: Any, **kwargs: Any) -> Nest:
        found = data.get("bounding_boxes") if isinstance(data, Mapping) else None
        if isinstance(found, Mapping) and len(getattr(data.get("images"), "shape", ())) == 4:
            data = {**data, "bounding_boxes": {k: self._pad_ragged(x) for k, x in found.items()}}
        return super().__call__(data, *args, **kwargs)

    def _pad_ragged(self, rows: Any) -> Any:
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
