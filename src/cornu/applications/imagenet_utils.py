"""Preparing images as ImageNet's networks expect them, and naming their predictions."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from cornu import ops
from cornu.applications.published import fetch
from cornu.common import dtypes, errors
from cornu.common.errors import ShapeError
from cornu.common.settings import DATA_FORMATS, settings
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import to_numpy
from cornu.layers.base.pipelines import also_in_pipelines

__all__ = ["decode_predictions", "preprocess_input"]

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_MODES: dict[str, tuple[Any, Any]] = {
    "caffe": (np.array([103.939, 116.779, 123.68]), np.ones(3)),
    "tf": (127.5, 127.5),
    "torch": (MEAN * 255, DEVIATION * 255),
}


@also_in_pipelines
def preprocess_input(x: TensorLike, data_format: str | None = None, mode: str = "caffe") -> Tensor:
    """Scale RGB images, or one, whose values run from 0 to 255.

    Args:
        x: An array gives an array, and one of floats is overwritten on the way.
        data_format: By default that of `cornu.config`.
        mode: "tf" maps to -1 and 1. "torch" standardises each channel. "caffe" only centres them,
            and puts them in the order BGR.

    >>> preprocess_input(np.array([[[0, 255, 0]]]), mode="tf")
    array([[[-1.,  1., -1.]]], dtype=float32)
    """
    numbers = _MODES[errors.one_of("mode", mode, tuple(_MODES))]
    layout = errors.one_of("data_format", data_format or settings.data_format, DATA_FORMATS)
    axis = -1 if layout == "channels_last" else -3
    if mode != "tf":
        if len(x.shape) < -axis or x.shape[axis] not in (3, None):
            raise ShapeError(f"RGB images in {layout} cannot have shape {tuple(x.shape)}.")
        numbers = tuple(n.reshape(3, *[1] * (-1 - axis)) for n in numbers)
    dtype = ops.dtype(x) if ops.dtype(x) in dtypes.FLOATS else settings.floatx
    centre, spread = (np.asarray(n, dtypes.to_numpy(dtype)) for n in numbers)
    if not isinstance(x, np.ndarray):
        x = ops.cast(x, dtype)
        return ops.divide(ops.subtract(ops.flip(x, axis) if mode == "caffe" else x, centre), spread)
    x = x.astype(centre.dtype, copy=not x.flags.writeable)
    x = np.flip(x, axis) if mode == "caffe" else x
    x -= centre
    x /= spread
    return np.ascontiguousarray(x)


class Preparation(Protocol):
    """The `preprocess_input` of one family of networks."""

    def __call__(self, x: TensorLike, data_format: str | None = None) -> Tensor: ...


def preparation(mode: str | None) -> Preparation:
    """Make a family's `preprocess_input`. With None, its networks scale their inputs themselves."""

    def prepare(x: TensorLike, data_format: str | None = None) -> Tensor:
        if mode is not None:
            return preprocess_input(x, data_format, mode)
        errors.one_of("data_format", data_format, (None, *DATA_FORMATS))
        return x

    prepare.__name__ = prepare.__qualname__ = "preprocess_input"
    prepare.__doc__ = (
        f"Scale images for these networks, as `imagenet_utils.preprocess_input` does for {mode!r}."
        if mode
        else "Give the images back: these networks scale values from 0 to 255 themselves."
    )
    return prepare


def decode_predictions(preds: TensorLike, top: int = 5) -> list[list[tuple[str, str, float]]]:
    """Give the id, name and score of each sample's `top` classes. It downloads their names once."""
    scores, top = to_numpy(preds), errors.whole_number("top", top)
    if scores.shape[1:] != (1000,):
        raise ShapeError(
            f"Predictions for ImageNet have shape (samples, 1000), not {scores.shape}."
        )
    listed = json.loads(Path(fetch("classes")).read_bytes())
    classes = {int(at): (str(key), str(name)) for at, (key, name) in listed.items()}
    return [
        [(*classes[at], float(row[at])) for at in np.argsort(-row, kind="stable")[:top]]
        for row in scores
    ]
