"""What image layers share: data formats, dicts with boxes and masks, and random seeds."""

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
from cornu.layers.preprocessing.images.sampling import PipelineSeeds, Sampler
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


def checked_range(
    argument: str, value: Factor, low: float = 0, high: float = 1, mirrored: bool = False
) -> tuple[float, float]:
    """Check a range argument. One number `f` means `(0, f)`, or if `mirrored` `(-f, f)`."""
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


def checked_value_range(value_range: Sequence[float]) -> tuple[float, float]:
    """Check a `value_range` argument."""
    if (
        not hasattr(value_range, "__len__")
        or len(value_range) != 2
        or value_range[0] == value_range[1]
    ):
        raise ValueError(f"`value_range` must be two different numbers, but is {value_range!r}.")
    return min(value_range), max(value_range)


def per_image(values: Tensor, rank: int = 4) -> Tensor:
    """Reshape one value for each image so that it broadcasts over the batch."""
    return along(values, 0, rank)  # it may have further axes of size 1


def box_mask(patch: Tensors, height: Any, width: Any) -> Tensor:
    """Mark the pixels of a box in each image, giving (batch, height, width, 1)."""
    left, top, right, bottom = map(per_image, patch)
    ys, xs = (
        ops.cast(along(positions(n), at, 4), "float32") for at, n in [(1, height), (2, width)]
    )
    rows, columns = ops.logical_and(top <= ys, bottom > ys), ops.logical_and(left <= xs, right > xs)
    return ops.logical_and(rows, columns)


class ImageLayer(Preprocessing):
    """The base class of layers that resize or augment images.

    The input is an image, a batch of images, or a dict of "images" and any of "labels",
    "segmentation_masks" and "bounding_boxes", which are changed to match. The last is a dict of
    "boxes" and "labels"; boxes that leave the image get the label -1. The images come out as
    floats, also for integer inputs and at inference.

    A random layer draws anew for each image. It acts in `fit` and when it is called on its own, but
    not in `predict`, in `evaluate` or with `training=False`. Its random numbers differ from those
    of Keras.

    Args:
        seed: Makes the layer's random draws repeatable.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        bounding_box_format: The format of the boxes, such as "xyxy". A layer that moves boxes needs
            it.
    """

    _has_no_weights = True

    _is_random = True
    _moves_boxes = False
    _selection = "selected"  # the transformation's entry that says which images change at all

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

    @property
    def channel_axis(self) -> int:
        """Where images have their channels, counted from the end."""
        return -3 if self.data_format == "channels_first" else -1

    @property
    def width_axis(self) -> int:
        """Where images have their columns, counted from the end."""
        return -1 if self.data_format == "channels_first" else -2

    @property
    def height_axis(self) -> int:
        """Where images have their rows, counted from the end."""
        return self.width_axis - 1

    def get_config(self) -> Config:
        config = super().get_config() | {"data_format": self.data_format}
        name = self.bounding_box_format
        return config | {"bounding_box_format": name} if name else config

    # Subclasses write these, for batches with their channels last.

    def _draw(self, sampler: Sampler) -> Transformation:
        """Draw the parameters for each image, under the names and in the units of Keras."""
        return {}

    def _images(self, x: Tensor, params: Transformation) -> Tensor:
        raise NotImplementedError

    def _masks(self, x: Tensor, params: Transformation) -> Tensor:
        return x

    def _labels(self, labels: Tensor, params: Transformation) -> Tensor:
        return labels

    def _boxes(
        self, corners: Tensors, labels: Tensor, params: Transformation
    ) -> tuple[Tensors, Tensor]:
        return corners, labels

    def _new_size(self, params: Transformation) -> tuple[Any, Any]:
        return params["size"]  # type: ignore[no-any-return]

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
        """Draw the parameters of one augmentation, for the `transform_*` methods.

        Pass the result to several of those to change related data in the same way.

        Args:
            data: What the layer would be called on.
            training: Whether random changes are applied.
            seed: A seed or seed generator to use instead of the layer's own.

        Returns:
            The parameters, or None if nothing is to change.
        """
        sizes = ops.shape(self._images_in(data))
        height, width = sizes[self.height_axis], sizes[self.width_axis]
        keys = set(data) if isinstance(data, Mapping) else set()
        known = {
            "input_shape": sizes,
            "size": (height, width),
            "has_boxes_or_masks": bool(keys & {"bounding_boxes", "segmentation_masks"}),
        }
        if not self._is_random:
            return known
        if not training:
            return self._at_inference(known)
        seed = self._pipeline_seeds.next() if seed is None else seed
        count = sizes[0] if len(sizes) == 4 else 1
        return known | self._draw(
            Sampler(self.generator if seed is None else seed, count, (height, width))
        )

    def _at_inference(self, known: Transformation) -> Transformation | None:
        return None

    def _apply(self, fn: Callable[..., Tensor], x: Tensor, params: Transformation) -> Tensor:
        def apply(x: Tensor) -> Tensor:
            y, chosen = fn(x, {"size": ops.shape(x)[1:3], **params}), params.get(self._selection)
            return y if chosen is None else ops.where(per_image(chosen), y, x)

        return channels_last(apply, x, self.data_format)

    def transform_images(
        self, images: Tensor, transformation: Transformation | None, training: bool | None = True
    ) -> Tensor:
        """Apply a transformation to a batch of images, and return floats.

        Args:
            images: The images, in the layer's data format.
            transformation: The result of `get_random_transformation`.
            training: Whether random changes are applied.
        """
        if self._is_active(transformation, training):
            wide = ops.cast(images, self._wide_dtype)
            images = self._apply(self._images, wide, transformation)  # type: ignore[arg-type]
        return ops.cast(images, self.compute_dtype)

    def _is_active(self, transformation: Transformation | None, training: bool | None) -> bool:
        is_always = not self._is_random or type(self)._at_inference is not ImageLayer._at_inference
        return transformation is not None and bool(training or is_always)

    def transform_labels(
        self, labels: Tensor, transformation: Transformation | None, training: bool | None = True
    ) -> Tensor:
        """Apply a transformation to a batch of labels.

        Args:
            labels: The labels. Only layers that mix images change them.
            transformation: The result of `get_random_transformation`.
            training: Whether random changes are applied.
        """
        is_active = self._is_active(transformation, training)
        return self._labels(labels, transformation) if is_active else labels  # type: ignore[arg-type]

    def transform_segmentation_masks(
        self,
        segmentation_masks: Tensor,
        transformation: Transformation | None,
        training: bool | None = True,
    ) -> Tensor:
        """Apply a transformation to a batch of segmentation masks.

        Args:
            segmentation_masks: The masks, with or without a channel axis. They are resampled from
                the nearest pixel, so that classes are not interpolated.
            transformation: The result of `get_random_transformation`.
            training: Whether random changes are applied.
        """
        if transformation is None or not self._is_active(transformation, training):
            return segmentation_masks
        x, axis = to_tensor(segmentation_masks), 1 if self.data_format == "channels_first" else 3
        if len(x.shape) == 3:
            return ops.squeeze(
                self._apply(self._masks, ops.expand_dims(x, axis), transformation), axis
            )
        return self._apply(self._masks, x, transformation)

    def transform_bounding_boxes(
        self,
        bounding_boxes: Mapping[str, Tensor],
        transformation: Transformation | None,
        training: bool | None = True,
    ) -> Mapping[str, Tensor]:
        """Apply a transformation to a batch of bounding boxes.

        Args:
            bounding_boxes: A dict of "boxes", `(batch, boxes, 4)`, and their "labels".
            transformation: The result of `get_random_transformation`.
            training: Whether random changes are applied.
        """
        if transformation is None or not (
            self._moves_boxes and self._is_active(transformation, training)
        ):
            return bounding_boxes
        if (name := self.bounding_box_format) is None:
            raise ValueError(f"Layer '{self.name}' got boxes. Give it a `bounding_box_format`.")
        if "size" not in transformation:  # a subclass has made it
            shape = transformation["input_shape"]
            transformation = {
                **transformation,
                "size": (shape[self.height_axis], shape[self.width_axis]),
            }
        corners = boxes.to_corners(bounding_boxes["boxes"], name, *transformation["size"])
        corners, labels = self._boxes(corners, to_tensor(bounding_boxes["labels"]), transformation)
        size = self._new_size(transformation)
        corners = boxes.clip_corners(corners, *size)
        moved = boxes.from_corners(corners, name, *size)
        return {**bounding_boxes, "boxes": moved, "labels": boxes.mark_empty_boxes(corners, labels)}

    def _unbatched(self, method: Callable[..., Nest], value: Nest, *more: Any) -> Nest:
        batch = tree.map_structure(lambda x: to_tensor(x)[None], value)
        return tree.map_structure(lambda y: y[0], method(batch, *more))

    def transform_single_image(
        self, image: Tensor, transformation: Any, training: bool | None = True
    ) -> Tensor:
        """Apply a transformation to one image.

        Args:
            image: The image, without a batch axis.
            transformation: The result of `get_random_transformation`.
            training: Whether random changes are applied.
        """
        return self._unbatched(self.transform_images, image, transformation, training)

    def transform_single_label(
        self, label: Tensor, transformation: Any, training: bool | None = True
    ) -> Tensor:
        """Apply a transformation to the label of one image.

        Args:
            label: The label, without a batch axis.
            transformation: The result of `get_random_transformation`.
            training: Whether random changes are applied.
        """
        return self._unbatched(self.transform_labels, label, transformation, training)

    def transform_single_bounding_box(
        self, bounding_box: Nest, transformation: Any, training: bool | None = True
    ) -> Nest:
        """Apply a transformation to the bounding boxes of one image.

        Args:
            bounding_box: A dict of "boxes" and "labels", without a batch axis.
            transformation: The result of `get_random_transformation`.
            training: Whether random changes are applied.
        """
        return self._unbatched(
            self.transform_bounding_boxes, bounding_box, transformation, training
        )

    def transform_single_segmentation_mask(
        self, segmentation_mask: Tensor, transformation: Any, training: bool | None = True
    ) -> Tensor:
        """Apply a transformation to the segmentation mask of one image.

        Args:
            segmentation_mask: The mask, without a batch axis.
            transformation: The result of `get_random_transformation`.
            training: Whether random changes are applied.
        """
        return self._unbatched(
            self.transform_segmentation_masks, segmentation_mask, transformation, training
        )

    def call(self, data: Nest, training: bool | None = True) -> Nest:
        params = self.get_random_transformation(data, training=training)
        methods: dict[str, Callable[..., Nest]] = {
            "images": self.transform_images,
            "labels": self.transform_labels,
            "segmentation_masks": self.transform_segmentation_masks,
            "bounding_boxes": self.transform_bounding_boxes,
        }
        if len(self._images_in(data).shape) == 3:
            methods = {key: functools.partial(self._unbatched, fn) for key, fn in methods.items()}
        if not isinstance(data, Mapping):
            return methods["images"](data, params, training)
        found = data.get("bounding_boxes")
        if found is not None and not (
            isinstance(found, Mapping) and {"boxes", "labels"} <= set(found)
        ):
            raise ValueError("'bounding_boxes' must be a dict of 'boxes' and 'labels'.")
        return {
            key: methods[key](value, params, training)
            if key in methods and value is not None
            else value
            for key, value in data.items()
        }
