"""Preparing images as ImageNet's networks expect them, and naming their predictions."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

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

F = TypeVar("F", bound=Callable[..., Any])
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_MODES: dict[str, tuple[Any, Any]] = {
    "caffe": (np.array([103.939, 116.779, 123.68]), np.ones(3)),
    "tf": (127.5, 127.5),
    "torch": (MEAN * 255, STD * 255),
}


@also_in_pipelines
def preprocess_input(x: TensorLike, data_format: str | None = None, mode: str = "caffe") -> Tensor:
    """Normalise RGB images in one of the three ways that ImageNet models are trained with.

    Each family of networks has its own `preprocess_input` with the right mode, such as
    `applications.resnet.preprocess_input`. Prefer that one.

    Args:
        x: One image or a batch, from 0 to 255. A NumPy array gives an array, and an array of floats
            is overwritten to save memory, so pass a copy if you still need it.
        data_format: "channels_last" or "channels_first"; by default `config.image_data_format()`.
        mode: "caffe" converts to BGR and subtracts ImageNet's channel means. "tf" scales to the
            range -1 to 1. "torch" standardises by ImageNet's means and standard deviations.

    Example:
        >>> green = np.array([[[0, 255, 0]]])
        >>> cornu.applications.imagenet_utils.preprocess_input(green, mode="tf")
        array([[[-1.,  1., -1.]]], dtype=float32)
    """
    statistics = _MODES[errors.one_of("mode", mode, tuple(_MODES))]
    layout = errors.one_of("data_format", data_format or settings.data_format, DATA_FORMATS)
    axis = -1 if layout == "channels_last" else -3
    if mode != "tf":
        if len(x.shape) < -axis or x.shape[axis] not in (3, None):
            raise ShapeError(f"RGB images in {layout} cannot have shape {tuple(x.shape)}.")
        statistics = tuple(n.reshape(3, *[1] * (-1 - axis)) for n in statistics)
    dtype = ops.dtype(x) if ops.dtype(x) in dtypes.FLOATS else settings.floatx
    mean, std = (np.asarray(n, dtypes.to_numpy(dtype)) for n in statistics)
    if not isinstance(x, np.ndarray):
        x = ops.cast(x, dtype)
        return ops.divide(ops.subtract(ops.flip(x, axis) if mode == "caffe" else x, mean), std)
    x = x.astype(mean.dtype, copy=not x.flags.writeable)
    x = np.flip(x, axis) if mode == "caffe" else x
    x -= mean
    x /= std
    return np.ascontiguousarray(x)


def _as_preprocess_input(fn: F) -> F:
    """Each family exports one of these as `preprocess_input`, and saved models use that name."""
    fn.__name__ = "preprocess_input"
    return fn


@_as_preprocess_input
def to_centred_bgr(x: TensorLike, data_format: str | None = None) -> Tensor:
    """Convert RGB images to BGR and subtract ImageNet's mean, as ResNet and VGG expect.

    Args:
        x: One RGB image or a batch, from 0 to 255. A NumPy array of floats is overwritten.
        data_format: "channels_last" or "channels_first"; by default `config.image_data_format()`.

    Example:
        >>> white = np.full((1, 1, 3), 255)
        >>> cornu.applications.resnet.preprocess_input(white).round(1)
        array([[[151.1, 138.2, 131.3]]], dtype=float32)
    """
    return preprocess_input(x, data_format, "caffe")


@_as_preprocess_input
def to_unit_range(x: TensorLike, data_format: str | None = None) -> Tensor:
    """Scale images to the range -1 to 1, as these networks expect: `x / 127.5 - 1`.

    Args:
        x: One RGB image or a batch, from 0 to 255. A NumPy array of floats is overwritten.
        data_format: "channels_last" or "channels_first"; by default `config.image_data_format()`.

    Example:
        >>> white = np.full((1, 1, 3), 255)
        >>> cornu.applications.xception.preprocess_input(white).round(1)
        array([[[1., 1., 1.]]], dtype=float32)
    """
    return preprocess_input(x, data_format, "tf")


@_as_preprocess_input
def standardize_channels(x: TensorLike, data_format: str | None = None) -> Tensor:
    """Standardise each channel by ImageNet's mean and standard deviation, as DenseNet expects.

    Args:
        x: One RGB image or a batch, from 0 to 255. A NumPy array of floats is overwritten.
        data_format: "channels_last" or "channels_first"; by default `config.image_data_format()`.

    Example:
        >>> white = np.full((1, 1, 3), 255)
        >>> cornu.applications.densenet.preprocess_input(white).round(1)
        array([[[2.2, 2.4, 2.6]]], dtype=float32)
    """
    return preprocess_input(x, data_format, "torch")


@_as_preprocess_input
def leave_unscaled(x: TensorLike, data_format: str | None = None) -> Tensor:
    """Return the images unchanged, because these networks normalise their inputs themselves.

    It exists so that a program can call `preprocess_input` for any family of networks.

    Args:
        x: One RGB image or a batch, from 0 to 255.
        data_format: "channels_last", "channels_first" or None. It is only validated.
    """
    errors.one_of("data_format", data_format, (None, *DATA_FORMATS))
    return x


def decode_predictions(preds: TensorLike, top: int = 5) -> list[list[tuple[str, str, float]]]:
    """Look up the names of the ImageNet classes with the highest scores.

    The list of class names is downloaded on first use.

    Args:
        preds: A classifier's outputs, of shape `(samples, 1000)`.
        top: How many classes to return for each sample.

    Returns:
        For each sample, a list of `(wordnet_id, name, score)`, the best first.

    Example:
        ```python
        from cornu.applications import resnet

        image = cornu.utils.load_img("cat.jpg", target_size=(224, 224))
        batch = resnet.preprocess_input(cornu.utils.img_to_array(image)[None])
        print(resnet.decode_predictions(resnet.ResNet50().predict(batch), top=3))
        ```
    """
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
