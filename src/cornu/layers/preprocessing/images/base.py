"""What image layers share: data formats, dicts with boxes and masks, and chance."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from cornu import ops, tree
from cornu.common.errors import ShapeError
from cornu.common.types import Config, Nest, Tensor
from cornu.core.conversion import static_shape, to_tensor
from cornu.engines.base import Tensors
from cornu.layers.base.state import LayerOptions
from cornu.layers.preprocessing import boxes
from cornu.layers.preprocessing.base import Preprocessing
from cornu.layers.preprocessing.images.sampling import Draws, PipelineSeeds
from cornu.ops.nn.convolution import channels_last, chosen_format
from cornu.ops.sizes import along, positions
from cornu.random.seeds import Seed, SeedGenerator

Factor: TypeAlias = float | Sequence[float]
Transformation: TypeAlias = dict[str, Any]


class BoxOptions(LayerOptions, total=False):
    """The keyword arguments of an image layer that names `data_format` among its parameters."""

    bounding_box_format: str | None


class ImageOptions(BoxOptions, total=False):
    """The keyword arguments of an image layer. See `ImageLayer`."""

    data_format: str | None


def interval(
    argument: str, value: Factor, low: float = 0, high: float = 1, mirrored: bool = False
) -> tuple[float, float]:
    """Give a range within bounds. One number is its end, and it starts at 0 or is `mirrored`."""
    ends: list[Any] = list(value) if isinstance(value, (list, tuple, np.ndarray)) else [value]
    if (
        len(ends) > 2
        or not ends
        or not all(hasattr(x, "__float__") and low <= x <= high for x in ends)
    ):
        raise ValueError(
            f"`{argument}` must be one or two numbers from {low} to {high}, but is {value!r}."
        )
    first, second = ends if ends[1:] else (-ends[0] if mirrored else 0, ends[0])
    return float(min(first, second)), float(max(first, second))


def span_of(value_range: Sequence[float]) -> tuple[float, float]:
    """Check a `value_range` argument."""
    if (
        not hasattr(value_range, "__len__")
        or len(value_range) != 2
        or value_range[0] == value_range[1]
    ):
        raise ValueError(f"`value_range` must be two different numbers, but is {value_range!r}.")
    return min(value_range), max(value_range)


def each(values: Tensor, rank: int = 4) -> Tensor:
    """Lay one value for each image out for broadcasting."""
    return along(values, 0, rank)


def covered(patch: Tensors, height: Any, width: Any) -> Tensor:
    """Mark the pixels of a box in each image, giving (batch, height, width, 1)."""
    left, top, right, bottom = map(each, patch)
    ys, xs = (
        ops.cast(along(positions(n), at, 4), "float32") for at, n in [(1, height), (2, width)]
    )
    rows, columns = ops.logical_and(top <= ys, bottom > ys), ops.logical_and(left <= xs, right > xs)
    return ops.logical_and(rows, columns)


class ImageLayer(Preprocessing):
    """Changes an image or a batch of them, and gives floats.

    The input may also be a dict of "images" and any of "labels", "segmentation_masks" and
    "bounding_boxes", which change to match. The last is a dict of "boxes" and "labels", in the
    layer's `bounding_box_format`; boxes that leave the image get the label -1. A random layer draws
    for each image, from a sequence that starts at its `seed`, and is idle unless `training`.
    """

    _is_random = True
    _moves_boxes = False

    def __init__(
        self,
        seed: int | None = None,
        data_format: str | None = None,
        bounding_box_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.seed, self.data_format = seed, chosen_format(data_format)
        self.bounding_box_format = bounding_box_format and boxes.checked_format(bounding_box_format)
        self.autocast = False  # boxes need all their digits
        if self._is_random:
            self.generator = SeedGenerator(seed)
            self._pipeline_seeds = PipelineSeeds(self.generator)
        self.built = True

    def get_config(self) -> Config:
        config = super().get_config() | {"data_format": self.data_format}
        name = self.bounding_box_format
        return config | {"bounding_box_format": name} if name else config

    # Subclasses write these, for batches with their channels last.

    def _draw(self, draws: Draws) -> Transformation:
        """Choose what to do to each image. "chosen" may say which are to change at all."""
        return {}

    def _images(self, x: Tensor, chosen: Transformation) -> Tensor:
        raise NotImplementedError

    def _masks(self, x: Tensor, chosen: Transformation) -> Tensor:
        return x

    def _labels(self, labels: Tensor, chosen: Transformation) -> Tensor:
        return labels

    def _boxes(
        self, corners: Tensors, labels: Tensor, chosen: Transformation
    ) -> tuple[Tensors, Tensor]:
        return corners, labels

    def _new_size(self, chosen: Transformation) -> tuple[Any, Any]:
        return chosen["size"]  # type: ignore[no-any-return]

    def _images_in(self, data: Nest) -> Tensor:
        if isinstance(data, Mapping) and "images" not in data:
            raise ValueError(f"Layer '{self.name}' needs the key 'images', but got {list(data)}.")
        images = data["images"] if isinstance(data, Mapping) else data
        if len(getattr(images, "shape", ())) not in (3, 4):
            found = f"shape {static_shape(images)}" if hasattr(images, "shape") else type(images)
            raise ShapeError(
                f"Layer '{self.name}' takes an image with channels, a batch of them or a dict, but "
                f"got {found}."
            )
        return images

    def get_random_transformation(
        self, data: Nest, training: bool | None = True, seed: Seed = None
    ) -> Transformation | None:
        """Choose what to do to the data, for the `transform_` methods; None for nothing."""
        sizes = ops.shape(self._images_in(data))
        height, width = sizes[-2:] if self.data_format == "channels_first" else sizes[-3:-1]
        keys = set(data) if isinstance(data, Mapping) else set()
        known = {
            "size": (height, width),
            "is_located": bool(keys & {"bounding_boxes", "segmentation_masks"}),
        }
        if not self._is_random:
            return known
        if not training:
            return self._at_inference(known)
        seed = self._pipeline_seeds.next() if seed is None else seed
        count = sizes[0] if len(sizes) == 4 else 1
        return known | self._draw(
            Draws(self.generator if seed is None else seed, count, (height, width))
        )

    def _at_inference(self, known: Transformation) -> Transformation | None:
        return None

    def _applied(self, fn: Callable[..., Tensor], x: Tensor, chosen: Transformation) -> Tensor:
        def apply(x: Tensor) -> Tensor:
            y = fn(x, chosen)
            return ops.where(each(chosen["chosen"]), y, x) if "chosen" in chosen else y

        return channels_last(apply, x, self.data_format)

    def transform_images(
        self, images: Tensor, transformation: Transformation | None, training: bool | None = True
    ) -> Tensor:
        """Change a batch of images."""
        if self._is_active(transformation, training):
            wide = ops.cast(images, self._wide_dtype)
            images = self._applied(self._images, wide, transformation)  # type: ignore[arg-type]
        return ops.cast(images, self.compute_dtype)

    def _is_active(self, transformation: Transformation | None, training: bool | None) -> bool:
        is_always = not self._is_random or type(self)._at_inference is not ImageLayer._at_inference
        return transformation is not None and bool(training or is_always)

    def transform_labels(
        self, labels: Tensor, transformation: Transformation | None, training: bool | None = True
    ) -> Tensor:
        """Change a batch's labels."""
        is_active = self._is_active(transformation, training)
        return self._labels(labels, transformation) if is_active else labels  # type: ignore[arg-type]

    def transform_segmentation_masks(
        self,
        segmentation_masks: Tensor,
        transformation: Transformation | None,
        training: bool | None = True,
    ) -> Tensor:
        """Change a batch's masks, with or without a channel axis. Classes are never blended."""
        if transformation is None or not self._is_active(transformation, training):
            return segmentation_masks
        x, axis = to_tensor(segmentation_masks), 1 if self.data_format == "channels_first" else 3
        if len(x.shape) == 3:
            return ops.squeeze(
                self._applied(self._masks, ops.expand_dims(x, axis), transformation), axis
            )
        return self._applied(self._masks, x, transformation)

    def transform_bounding_boxes(
        self,
        bounding_boxes: Mapping[str, Tensor],
        transformation: Transformation | None,
        training: bool | None = True,
    ) -> Mapping[str, Tensor]:
        """Change a batch's boxes."""
        if transformation is None or not (
            self._moves_boxes and self._is_active(transformation, training)
        ):
            return bounding_boxes
        if (name := self.bounding_box_format) is None:
            raise ValueError(f"Layer '{self.name}' got boxes. Give it a `bounding_box_format`.")
        corners = boxes.corners_of(bounding_boxes["boxes"], name, *transformation["size"])
        corners, labels = self._boxes(corners, to_tensor(bounding_boxes["labels"]), transformation)
        size = self._new_size(transformation)
        corners = boxes.clipped(corners, *size)
        moved = boxes.boxes_of(corners, name, *size)
        return {**bounding_boxes, "boxes": moved, "labels": boxes.labels_of(corners, labels)}

    def _on_one(self, method: Callable[..., Nest], value: Nest, *more: Any) -> Nest:
        batch = tree.map_structure(lambda x: to_tensor(x)[None], value)
        return tree.map_structure(lambda y: y[0], method(batch, *more))

    def transform_single_image(
        self, image: Tensor, transformation: Any, training: bool | None = True
    ) -> Tensor:
        """Like `transform_images`, with no batch axis."""
        return self._on_one(self.transform_images, image, transformation, training)

    def transform_single_label(
        self, label: Tensor, transformation: Any, training: bool | None = True
    ) -> Tensor:
        """Like `transform_labels`, with no batch axis."""
        return self._on_one(self.transform_labels, label, transformation, training)

    def transform_single_bounding_box(
        self, bounding_box: Nest, transformation: Any, training: bool | None = True
    ) -> Nest:
        """Like `transform_bounding_boxes`, with no batch axis."""
        return self._on_one(self.transform_bounding_boxes, bounding_box, transformation, training)

    def transform_single_segmentation_mask(
        self, segmentation_mask: Tensor, transformation: Any, training: bool | None = True
    ) -> Tensor:
        """Like `transform_segmentation_masks`, with no batch axis."""
        return self._on_one(
            self.transform_segmentation_masks, segmentation_mask, transformation, training
        )

    def call(self, data: Nest, training: bool | None = True) -> Nest:
        chosen = self.get_random_transformation(data, training=training)
        methods: dict[str, Callable[..., Nest]] = {
            "images": self.transform_images,
            "labels": self.transform_labels,
            "segmentation_masks": self.transform_segmentation_masks,
            "bounding_boxes": self.transform_bounding_boxes,
        }
        if len(self._images_in(data).shape) == 3:
            methods = {key: functools.partial(self._on_one, fn) for key, fn in methods.items()}
        if not isinstance(data, Mapping):
            return methods["images"](data, chosen, training)
        found = data.get("bounding_boxes")
        if found is not None and not (
            isinstance(found, Mapping) and {"boxes", "labels"} <= set(found)
        ):
            raise ValueError("'bounding_boxes' must be a dict of 'boxes' and 'labels'.")
        return {
            key: methods[key](value, chosen, training)
            if key in methods and value is not None
            else value
            for key, value in data.items()
        }
