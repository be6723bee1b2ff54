"""Layers that scale numbers."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from cornu import ops
from cornu.common.errors import ShapeError
from cornu.common.settings import settings
from cornu.common.types import Shape, Tensor, TensorLike
from cornu.core.conversion import static_shape, to_numpy
from cornu.core.host_values import as_array, is_text
from cornu.core.variable import assign_all
from cornu.engines.base import Array
from cornu.layers.base.state import LayerOptions
from cornu.layers.preprocessing.base import Adaptable, Preprocessing
from cornu.ops.dispatch import many_axes


class Rescaling(Preprocessing):
    """Compute `inputs * scale + offset`, in training and at inference alike.

    `Rescaling(1 / 255)` takes pixels from [0, 255] to [0, 1], and `Rescaling(1 / 127.5, -1)` to
    [-1, 1]. The output has the input's shape, and is made of floats even for integer inputs.

    Args:
        scale: The factor: a number, or one for each channel.
        offset: What is added afterwards: a number, or one for each channel.

    Example:
        >>> cornu.layers.Rescaling(0.5, -1.0)(np.array([0, 5], "uint8")).tolist()
        [-1.0, 1.5]
    """

    supports_masking = _rounds_last = _takes_floats = True

    def __init__(
        self, scale: TensorLike, offset: TensorLike = 0.0, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.scale, self.offset = to_numpy(scale).tolist(), to_numpy(offset).tolist()

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.cast(inputs, self._wide_dtype)
        is_first = settings.data_format == "channels_first" and len(x.shape) > 2

        def factor(value: Any) -> Tensor:
            array = np.array(value, "float64")
            return ops.cast(array[:, None, None] if is_first and array.ndim == 1 else array, dtype)

        dtype = ops.dtype(x)
        y = ops.add(ops.multiply(x, factor(self.scale)), factor(self.offset))
        return ops.cast(y, self.compute_dtype)


def checked_finite(name: str, data: TensorLike) -> Array:
    """Give data to adapt to as an array, if it has only finite numbers."""
    values = as_array(data)
    if is_text(values) and any(isinstance(x, (str, bytes)) for x in values.flat):
        raise TypeError(f"Layer '{name}' adapts to numbers, but got text.")
    if not np.isfinite(values := values.astype("float64")).all():
        raise ValueError(
            f"Layer '{name}' cannot adapt to NaN or infinite values. Fill them in or drop them."
        )
    return values


class Normalization(Adaptable):
    """Standardise features with fixed statistics: `(inputs - mean) / sqrt(variance)`.

    Give the statistics, or learn them from the training data with `adapt` before `fit`. Training
    does not change them. Until then the layer uses a mean of 0 and a variance of 1. It computes in
    float32 under mixed precision, so put it first if raw features are large.

    Args:
        axis: The axis, or axes, with separate statistics for each index. None gives one mean and
            variance for all values.
        mean: The means, which are broadcast to the sizes of `axis`.
        variance: The variances. Give both these and `mean`, or neither.
        invert: Whether to undo the normalisation instead, as for a model's predictions.

    Shapes:
        The output has the input's shape. Adapted statistics are the non-trainable weights `mean`
        and `variance`, with the sizes of `axis`.

    Example:
        >>> normalize = cornu.layers.Normalization()
        >>> normalize.adapt(np.array([[1.0, 10.0], [3.0, 30.0]]))
        >>> normalize(np.array([[3.0, 0.0]])).tolist()
        [[1.0, -2.0]]
    """

    supports_masking = _takes_floats = True

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: TensorLike | None = None,
        variance: TensorLike | None = None,
        invert: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.axis = () if axis is None else (axis,) if isinstance(axis, int) else tuple(axis)
        if (mean is None) != (variance is None):
            raise ValueError("Give both `mean` and `variance`, or neither.")
        self.input_mean, self.input_variance = (
            None if x is None else to_numpy(x).astype("float64") for x in (mean, variance)
        )
        if self.input_variance is not None and not (self.input_variance >= 0).all():
            raise ValueError(f"`variance` must be at least zero, but is {variance!r}.")
        self.invert, self.autocast = bool(invert), False  # raw features overflow half precision
        self.reset_state()

    def _option(self, name: str) -> Any:
        if name not in ("mean", "variance"):
            return super()._option(name)
        given = getattr(self, f"input_{name}")
        return None if given is None else given.tolist()

    def build(self, input_shape: Shape) -> None:
        self._axes = tuple(sorted(many_axes(self.axis, len(input_shape))))
        self._statistics_shape: Any = tuple(input_shape[at] for at in self._axes)
        if None in self._statistics_shape:
            raise ShapeError(
                f"The sizes of `axis` {self.axis} must be known, but the shape is {input_shape}."
            )
        self._broadcast_shape: Any = tuple(
            n if at in self._axes else 1 for at, n in enumerate(input_shape)
        )
        if self.input_mean is None:
            make = functools.partial(self.add_weight, trainable=False, autocast=False)
            self.adapt_mean = make(
                self._statistics_shape, "zeros", self._statistics_dtype, name="mean"
            )
            self.adapt_variance = make(
                self._statistics_shape, "ones", self._statistics_dtype, name="variance"
            )
            self.count = make((), "zeros", "int32", name="count")  # files have it, always as zero
        else:
            self._given(self.input_mean), self._given(self.input_variance)

    def _given(self, values: Any) -> Array:
        for shape in (self._statistics_shape, self._broadcast_shape):
            with contextlib.suppress(ValueError):
                return np.broadcast_to(values, shape).reshape(self._broadcast_shape)
        raise ShapeError(
            f"`mean` and `variance` must fit shape {self._statistics_shape}, not {values.shape}."
        )

    def _statistic(self, name: str) -> Tensor:
        if not self.built:
            raise AttributeError(f"Layer '{self.name}' has no `{name}` yet. Call `adapt` first.")
        if self.input_mean is None:
            return ops.reshape(self._widened(getattr(self, f"adapt_{name}")), self._broadcast_shape)
        return ops.cast(self._given(getattr(self, f"input_{name}")), self._wide_dtype)

    @property
    def mean(self) -> Tensor:
        """The means, in a shape that broadcasts to the inputs."""
        return self._statistic("mean")

    @property
    def variance(self) -> Tensor:
        """The variances, in a shape that broadcasts to the inputs."""
        return self._statistic("variance")

    def adapt(self, data: Any) -> None:
        """Learn the mean and the variance from data. If that fails, nothing changes.

        Args:
            data: An array, a list or a dataset of any kind that `fit` takes. It is read batch by
                batch, and its targets are left out.

        Raises:
            ValueError: If the data has NaN or infinite values, or the layer was given its
                statistics.

        Example:
            >>> normalize = cornu.layers.Normalization(axis=None)
            >>> normalize.adapt(np.array([1.0, 3.0]))
            >>> normalize.mean.tolist()
            [2.0]
        """
        if self.input_mean is not None:
            raise ValueError(f"Layer '{self.name}' was given its statistics. Leave them out.")
        self._adapt(data, None, None)

    def reset_state(self) -> None:
        self._seen: tuple[Any, Any, Any] = 0, 0.0, 0.0  # the count, mean and squared deviations

    def update_state(self, data: TensorLike) -> None:
        x = checked_finite(self.name, data)
        if not self.built:
            axes = many_axes(self.axis, x.ndim)
            self.build(tuple(n if at in axes else None for at, n in enumerate(x.shape)))
        x = x[None] if x.ndim == len(self._broadcast_shape) - 1 else x
        if (
            x.ndim != len(self._broadcast_shape)
            or tuple(x.shape[at] for at in self._axes) != self._statistics_shape
        ):
            raise ShapeError(
                f"Layer '{self.name}' has statistics of shape {self._broadcast_shape}, "
                f"which do not suit data of shape {x.shape}. For one value in each sample, "
                "use axis=None."
            )
        others = tuple(at for at in range(x.ndim) if at not in self._axes)
        if more := math.prod(x.shape[at] for at in others):
            (count, mean, squares), gap = self._seen, x.mean(others) - self._seen[1]
            share = more / (count + more)
            squares = squares + x.var(others) * more + gap**2 * count * share
            self._seen = count + more, mean + gap * share, squares

    def finalize_state(self) -> None:
        count, mean, squares = self._seen
        if count:
            assign_all([self.adapt_mean, self.adapt_variance], [mean, squares / count], self.name)

    def call(self, inputs: Tensor) -> Tensor:
        x, spread = ops.cast(inputs, self._wide_dtype), self._broadcast_shape
        if any(
            -at <= len(x.shape) and static_shape(x)[at] not in (None, spread[at])
            for at in (axis - len(spread) for axis in self._axes)
            if spread[at] != 1
        ):
            raise ShapeError(
                f"Layer '{self.name}' has statistics of shape {spread} but got {static_shape(x)}."
            )
        deviation = ops.maximum(ops.sqrt(self.variance), settings.epsilon)
        y = self.mean + x * deviation if self.invert else (x - self.mean) / deviation
        if len(y.shape) == len(x.shape) + 1 and spread[0] == 1:  # a sample from a pipeline
            y = y[0]
        return ops.cast(y, self.compute_dtype)
