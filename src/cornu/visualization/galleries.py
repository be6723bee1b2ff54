"""Grids of images, by matplotlib."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cornu import ops
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.lazy import optional
from cornu.common.types import TensorLike
from cornu.io.atomic import FilePath, replacing
from cornu.visualization.drawing import (
    Color,
    as_masks,
    as_pixels,
    draw_bounding_boxes,
    draw_segmentation_masks,
)

_LAST = "channels_last"


def _matplotlib(module: str) -> Any:
    return optional(f"matplotlib.{module}", "plot", "A gallery")


def _grid(count: int, rows: int | None, cols: int | None) -> tuple[int, int]:
    for name, size in (("rows", rows), ("cols", cols), ("the number of images", count)):
        if size is not None:
            errors.whole_number(name, size)
    cols = cols or math.ceil(count / rows if rows else math.sqrt(count))
    return rows or math.ceil(count / cols), cols


def _titles(count: int, label_map: Mapping[int, str] | None, **labels: Any) -> list[str]:
    given = {name: ops.convert_to_numpy(y).ravel() for name, y in labels.items() if y is not None}
    if given and label_map is None:
        raise ValueError("`y_true` and `y_pred` need a `label_map` with the classes' names.")
    if any(len(y) != count for y in given.values()):
        raise ShapeError(f"`y_true` and `y_pred` must have one class for each of {count} images.")
    names = label_map or {}
    return [
        "\n".join(f"{kind}: {names.get(y[at].item(), y[at])}" for kind, y in given.items())
        for at in range(count)
    ]


def plot_image_gallery(
    images: TensorLike,
    y_true: TensorLike | None = None,
    y_pred: TensorLike | None = None,
    label_map: Mapping[int, str] | None = None,
    rows: int | None = None,
    cols: int | None = None,
    value_range: Sequence[float] = (0, 255),
    scale: float = 2,
    path: FilePath | None = None,
    show: bool | None = None,
    transparent: bool = True,
    dpi: int = 60,
    legend_handles: Sequence[Any] | None = None,
    data_format: str | None = None,
) -> Any:
    """Show or save a grid of images, optionally titled with their true and predicted classes.

    It needs `pip install "cornu[plot]"`.

    Args:
        images: A batch of images with 1, 3 or 4 channels.
        y_true: The true class of each image.
        y_pred: The predicted class of each image.
        label_map: The name of each class, which `y_true` and `y_pred` require.
        rows: The number of rows. By default the grid is about square.
        cols: The number of columns. With both given, only the images that fit are shown.
        value_range: The pixel values of black and of white.
        scale: The size of each image in inches.
        path: A file to save the gallery to, in the format that its suffix names.
        show: Whether to display it; by default if there is no `path`. It cannot be both shown and
            saved.
        transparent: Whether a saved gallery has a transparent background.
        dpi: The resolution in dots per inch.
        legend_handles: matplotlib patches for a legend below the grid.
        data_format: "channels_last" or "channels_first"; by default `config.image_data_format()`.

    Returns:
        The matplotlib figure, or None if it was shown.

    Example:
        ```python
        (images, _), _ = cornu.datasets.digits.load_data()
        cornu.visualization.plot_image_gallery(
            images[:9, ..., None], value_range=(0, 16), path="digits.png"
        )
        ```
    """
    if path is not None and show:
        raise ValueError("A gallery is either shown or saved. Leave out `path` or `show`.")
    pixels = as_pixels(images, data_format, value_range)
    titles = _titles(len(pixels), label_map, true=y_true, predicted=y_pred)
    (rows, cols), show = _grid(len(pixels), rows, cols), path is None if show is None else show
    # Only a figure to be shown goes through pyplot, which keeps figures and opens windows.
    make = _matplotlib("pyplot").figure if show else _matplotlib("figure").Figure
    figure = make(figsize=(cols * scale, rows * scale), dpi=dpi, layout="constrained")
    for at, axes in enumerate(figure.subplots(rows, cols, squeeze=False).flat):
        axes.set_axis_off()
        if at < len(pixels):
            axes.imshow(pixels[at])
            axes.set_title(titles[at], parse_math=False)
    if legend_handles:
        figure.legend(handles=legend_handles, loc="outside lower center", ncols=len(legend_handles))
    if path is not None:
        with replacing(path) as file:
            kind = Path(path).suffix[1:] or "png"
            figure.savefig(file, format=kind, dpi=dpi, transparent=transparent)
    return _matplotlib("pyplot").show() if show else figure


def plot_bounding_box_gallery(
    images: TensorLike,
    bounding_box_format: str,
    y_true: Mapping[str, Any] | None = None,
    y_pred: Mapping[str, Any] | None = None,
    value_range: Sequence[float] = (0, 255),
    true_color: Color = (0, 188, 212),
    pred_color: Color = (255, 235, 59),
    line_thickness: int = 2,
    font_scale: float = 1.0,
    text_thickness: int | None = None,
    class_mapping: Mapping[int, str] | None = None,
    ground_truth_mapping: Mapping[int, str] | None = None,
    prediction_mapping: Mapping[int, str] | None = None,
    legend: bool = False,
    legend_handles: Sequence[Any] | None = None,
    rows: int | None = None,
    cols: int | None = None,
    data_format: str | None = None,
    **kwargs: Any,
) -> Any:
    """Show or save a grid of images with their true and predicted bounding boxes.

    It needs `pip install "cornu[plot]"`.

    Args:
        images: A batch of images with 1, 3 or 4 channels.
        bounding_box_format: How the four numbers describe a box, such as "xyxy" or "rel_xywh".
        y_true: The true boxes: a dict with "boxes" of shape `(batch, boxes, 4)` and "labels" of
            shape `(batch, boxes)`. Boxes with a negative label are padding.
        y_pred: The predicted boxes in the same form, optionally with "confidences".
        value_range: The pixel values of black and of white.
        true_color: The RGB colour of the true boxes.
        pred_color: The RGB colour of the predicted boxes.
        line_thickness: The width of the outlines in pixels.
        font_scale: The size of the text, where 1 is 16 pixels.
        text_thickness: The weight of the text; by default `line_thickness`.
        class_mapping: The name to write for each label. By default no text is written.
        ground_truth_mapping: Names for `y_true` alone, in place of `class_mapping`.
        prediction_mapping: Names for `y_pred` alone, in place of `class_mapping`.
        legend: Whether to add a legend for the two colours.
        legend_handles: Alternatively, matplotlib patches for a legend of your own.
        rows: The number of rows. By default the grid is about square.
        cols: The number of columns. With both given, only the images that fit are shown.
        data_format: "channels_last" or "channels_first"; by default `config.image_data_format()`.
        **kwargs: Options of `visualization.plot_image_gallery`, such as `path`, `show` and `scale`.

    Returns:
        The matplotlib figure, or None if it was shown.

    Example:
        ```python
        boxes = {"boxes": np.array([[[8, 8, 40, 56]]]), "labels": np.array([[0]])}
        cornu.visualization.plot_bounding_box_gallery(
            np.zeros((1, 64, 64, 3)), "xyxy", y_true=boxes, path="boxes.png"
        )
        ```
    """
    if legend and legend_handles:
        raise ValueError("Give either `legend=True` or your own `legend_handles`.")
    pixels, patches = as_pixels(images, data_format, value_range), []
    draw_options = line_thickness, text_thickness or line_thickness, font_scale, _LAST
    for label, boxes, names, color in (
        ("true", y_true, ground_truth_mapping, true_color),
        ("predicted", y_pred, prediction_mapping, pred_color),
    ):
        if boxes is not None:
            names = names or class_mapping
            pixels = draw_bounding_boxes(
                pixels, boxes, bounding_box_format, names, color, *draw_options
            )
            patches.append(_matplotlib("patches").Patch(color=np.divide(color, 255), label=label))
    kwargs["legend_handles"] = patches if legend else legend_handles
    return plot_image_gallery(pixels, rows=rows, cols=cols, data_format=_LAST, **kwargs)


def plot_segmentation_mask_gallery(
    images: TensorLike,
    num_classes: int,
    value_range: Sequence[float] = (0, 255),
    y_true: TensorLike | None = None,
    y_pred: TensorLike | None = None,
    color_mapping: Mapping[int, Color] | None = None,
    blend: bool = True,
    alpha: float = 0.8,
    ignore_index: int = -1,
    data_format: str | None = None,
    **kwargs: Any,
) -> Any:
    """Show or save images beside their true and predicted segmentation masks, one per row.

    It needs `pip install "cornu[plot]"`.

    Args:
        images: A batch of images with 1, 3 or 4 channels.
        num_classes: The number of classes. A class beyond it raises a `ValueError`.
        value_range: The pixel values of black and of white.
        y_true: The true masks: integer classes of shape `(batch, height, width)`, optionally with a
            channel axis of size 1.
        y_pred: The predicted masks, in the same form.
        color_mapping: An RGB colour for each class. Classes without one get a default colour.
        blend: Whether to blend the colours with the image. With False they are opaque.
        alpha: The opacity of the colours, from 0 to 1.
        ignore_index: The class that is not drawn.
        data_format: "channels_last" or "channels_first"; by default `config.image_data_format()`.
        **kwargs: Options of `visualization.plot_image_gallery`, such as `path`, `show` and `scale`.

    Returns:
        The matplotlib figure, or None if it was shown.

    Example:
        ```python
        masks = np.eye(32, dtype=int)[None]
        cornu.visualization.plot_segmentation_mask_gallery(
            np.zeros((1, 32, 32, 3)), num_classes=2, y_true=masks, path="masks.png"
        )
        ```
    """
    views = [pixels := as_pixels(images, data_format, value_range)]
    options = num_classes, color_mapping, alpha, blend, ignore_index, _LAST
    for masks in (y_true, y_pred):
        if masks is not None:
            masks = as_masks(masks, pixels.shape[:3], data_format)
            views.append(draw_segmentation_masks(pixels, masks, *options))
    if "rows" not in kwargs:
        kwargs.setdefault("cols", len(views))
    in_rows = np.stack(views, 1).reshape(-1, *pixels.shape[1:])
    return plot_image_gallery(in_rows, data_format=_LAST, **kwargs)
