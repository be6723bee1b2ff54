"""One-hot encoding, normalising and padding of arrays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from cornu import ops
from cornu.common import errors
from cornu.common.types import TensorLike
from cornu.core.conversion import is_tensor, to_numpy
from cornu.core.symbolic import KerasTensor
from cornu.engines.base import Array


def _is_native(x: Any) -> bool:
    return isinstance(x, KerasTensor) or (
        is_tensor(x) and not isinstance(x, (np.ndarray, np.generic))
    )


def to_categorical(x: TensorLike, num_classes: int | None = None) -> Any:
    """Convert integer class labels to one-hot vectors, as categorical cross-entropy needs.

    Args:
        x: Labels of any shape. A last axis of size 1 is replaced by the axis of classes.
        num_classes: The number of classes; by default the largest label plus one.

    Returns:
        A float64 array with a last axis of `num_classes`, or a tensor if `x` is a backend's tensor.

    Raises:
        ValueError: If a label in an array or list is not a class. That includes -1.

    Example:
        >>> cornu.utils.to_categorical([2, 0])
        array([[0., 0., 1.],
               [1., 0., 0.]])
    """
    labels: Any = x if _is_native(x) else to_numpy(x)
    if len(labels.shape) > 1 and labels.shape[-1] == 1:
        labels = labels[..., 0]
    if _is_native(labels):
        count = int(ops.max(labels)) + 1 if num_classes is None else num_classes
        return ops.one_hot(ops.cast(labels, "int32"), count)
    values = labels.astype("float64")
    count = int(np.nanmax(values, initial=-1)) + 1 if num_classes is None else num_classes
    errors.whole_number("num_classes", count, least=0)
    if (invalid := labels[~((values >= 0) & (values < count) & (values % 1 == 0))]).size:
        raise ValueError(
            f"The label {invalid[0]} is none of the classes 0 to {count - 1}. Encode the labels "
            "first."
        )
    return (values[..., None] == np.arange(count)).astype("float64")


def normalize(x: TensorLike, axis: int = -1, order: int = 2) -> Any:
    """Scale vectors to unit norm. Vectors of zeros stay zero.

    Args:
        x: An array, which gives an array, or a tensor, which gives a tensor.
        axis: The axis that the vectors lie along.
        order: The order of the norm: 1 for the sum of magnitudes, 2 for the Euclidean length.

    Example:
        >>> cornu.utils.normalize([[3.0, 4.0], [0.0, 0.0]])
        array([[0.6, 0.8],
               [0. , 0. ]])
    """
    errors.whole_number("order", order)
    if _is_native(x):
        return ops.normalize(x, axis, order)
    values = to_numpy(x)
    norm = np.linalg.vector_norm(values, axis=axis, keepdims=True, ord=order)
    return values / np.where(norm == 0, 1, norm)


def pad_sequences(
    sequences: Iterable[Any],
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> Array:
    """Pad or truncate sequences to one length, and stack them in an array.

    Args:
        sequences: Lists or arrays of any lengths, whose items all have the same shape.
        maxlen: The length of the result; by default that of the longest sequence.
        dtype: The dtype of the result. Use a float dtype for floats, and `object` for text.
        padding: Whether to pad short sequences at the start ("pre") or at the end ("post").
        truncating: Whether to cut long sequences at the start ("pre") or at the end ("post").
        value: The padding value.

    Returns:
        An array of shape `(len(sequences), maxlen, ...)`.

    Example:
        >>> cornu.utils.pad_sequences([[1], [2, 3, 4]], maxlen=2)
        array([[0, 1],
               [3, 4]], dtype=int32)
    """
    errors.one_of("padding", padding, ("pre", "post"))
    errors.one_of("truncating", truncating, ("pre", "post"))
    is_text = np.dtype(dtype).kind in "OSU"
    if isinstance(value, (str, bytes)) and not is_text:
        raise ValueError(f"The filler {value!r} is no {dtype}. For text, pass dtype=object.")
    rows = [np.asarray(row, dtype) for row in sequences]
    if not all(row.ndim for row in rows):
        raise ValueError("`sequences` must hold lists or arrays. Put a single sequence in a list.")
    shapes = {row.shape[1:] for row in rows if len(row)} or {()}
    if len(shapes) > 1:
        raise ValueError(f"The items of the sequences differ in shape: {sorted(shapes)}.")
    length = (
        max(map(len, rows), default=0)
        if maxlen is None
        else errors.whole_number("maxlen", maxlen, 0)
    )
    if np.dtype(dtype).kind in "SU":  # wide enough for the longest word
        dtype = np.result_type(np.asarray(value, dtype), *{row.dtype for row in rows})
    result = np.full((len(rows), length, *shapes.pop()), value, dtype)
    for target, row in zip(result, rows, strict=True):
        if count := min(len(row), length):
            place = slice(-count, None) if padding == "pre" else slice(count)
            target[place] = row[-count:] if truncating == "pre" else row[:count]
    return result
