"""Ways to round floats to a few evenly spaced values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from cornu import ops
from cornu.common import dtypes, errors
from cornu.common.errors import ShapeError
from cornu.common.state import scoped
from cornu.common.types import Config, DTypeLike, Tensor, TensorLike
from cornu.engines import registry
from cornu.serialization import Configurable

Axis = int | Sequence[int]


def on_host() -> AbstractContextManager[Any]:
    """Have ops work on NumPy arrays."""
    return scoped(engine=registry.load("numpy"))


def widened(x: TensorLike) -> Tensor:
    """Give floats of at least 32 bits. Scales and sums of codes overflow in fewer."""
    return ops.cast(x, "float64" if ops.dtype(x) == "float64" else "float32")


def straight_through(x: Tensor, rounded: Tensor) -> Tensor:
    """Give the value of `rounded` with the gradient of `x`."""
    return ops.stop_gradient(rounded) + (x - ops.stop_gradient(x))


def _check_range(value_range: Sequence[float], dtype: DTypeLike) -> None:
    low, high = dtypes.limits(dtypes.standardize_dtype(dtype))
    if len(value_range) != 2 or not low <= value_range[0] < value_range[1] <= high:
        raise ValueError(
            f"`value_range` must be a lowest and a highest value of {dtype}, not {value_range!r}."
        )


def _hosted(fn: Callable[..., Any], inputs: TensorLike, *options: Any) -> Any:
    inputs = ops.convert_to_numpy(inputs)
    with on_host():
        return fn(inputs, *options)


def abs_max_quantize(
    inputs: TensorLike,
    axis: Axis,
    value_range: Sequence[float] = (-127, 127),
    dtype: DTypeLike = "int8",
    epsilon: float = 1e-7,
    to_numpy: bool = False,
) -> tuple[Tensor, Tensor]:
    """Stretch `inputs` until the largest along `axis` is the end of `value_range`, and round.

    Gives codes of `dtype` and a scale, with `inputs` close to `codes / scale`. With `to_numpy`,
    the work is done on the host and gives arrays.

    >>> codes, scale = abs_max_quantize(np.array([0.1, -0.5]), axis=0)
    >>> codes.tolist(), round(float(scale[0]))
    ([25, -127], 254)
    """
    if to_numpy:
        return _hosted(abs_max_quantize, inputs, axis, value_range, dtype, epsilon)  # type: ignore[no-any-return]
    _check_range(value_range, dtype)
    x, (low, high) = widened(inputs), value_range
    scale = ops.divide(high, ops.max(ops.absolute(x), axis, keepdims=True) + epsilon)
    return ops.cast(ops.clip(ops.round(x * scale), low, high), dtype), scale


def abs_max_quantize_grouped_with_zero_point(
    inputs: TensorLike,
    block_size: int,
    value_range: Sequence[float] = (-8, 7),
    dtype: DTypeLike = "int8",
    epsilon: float = 1e-7,
    to_numpy: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Round a matrix, fitting `value_range` to each `block_size` rows of each column.

    Gives codes, and a scale and a zero of shape (groups, columns), with `inputs` close to
    `(codes - zero) * scale`. Zero itself stays exact.
    """
    if to_numpy:
        options = block_size, value_range, dtype, epsilon
        return _hosted(abs_max_quantize_grouped_with_zero_point, inputs, *options)  # type: ignore[no-any-return]
    _check_range(value_range, dtype)
    x, (low, high) = widened(inputs), value_range
    if len(x.shape) != 2:
        raise ShapeError(f"Groups are rows of a matrix, but got shape {tuple(x.shape)}.")
    rows, columns = x.shape
    size = min(errors.whole_number("block_size", block_size), rows)
    x = ops.reshape(ops.pad(x, [(0, -rows % size), (0, 0)]), (-1, size, columns))
    least = ops.minimum(ops.min(x, 1, keepdims=True), 0)
    most = ops.maximum(ops.max(x, 1, keepdims=True), 0)
    scale = ops.maximum((most - least) / (high - low), epsilon)
    zero = ops.clip(ops.round(low - least / scale), low, high)
    codes = ops.reshape(ops.clip(ops.round(x / scale) + zero, low, high), (-1, columns))[:rows]
    return ops.cast(codes, dtype), scale[:, 0], ops.cast(zero[:, 0], dtype)


def ternarize(kernel: Tensor, threshold: float | None) -> tuple[Tensor, Tensor]:
    """Give the signs of the values beyond `threshold`, and what they are to be multiplied by."""
    size = ops.absolute(kernel)
    mean = ops.mean(size)
    signs = ops.where(size > (mean / 2 if threshold is None else threshold), ops.sign(kernel), 0)
    return signs, mean if threshold is None else ops.ones_like(mean)


def fake_quant_with_min_max_vars(
    inputs: TensorLike,
    min_vals: TensorLike,
    max_vals: TensorLike,
    num_bits: int = 8,
    narrow_range: bool = False,
    axis: int | None = None,
) -> Tensor:
    """Round to `2**num_bits` floats between two bounds, to train a model for quantisation.

    The bounds shift a little, to make zero one of the floats. The gradient goes to the input where
    that lies between them, and elsewhere to the bound that it crosses.

    Args:
        narrow_range: Whether to use one float fewer.
        axis: The axis of `inputs` along which the bounds vary, if they are vectors.

    >>> fake_quant_with_min_max_vars(np.array([-3.0, 0.4, 0.6]), -1.0, 2.0, num_bits=2).tolist()
    [-1.0, 0.0, 1.0]
    """
    x = widened(inputs)
    steps = 2 ** errors.whole_number("num_bits", num_bits, least=2) - 1 - bool(narrow_range)
    least, most = (ops.cast(bound, ops.dtype(x)) for bound in (min_vals, max_vals))
    if axis is not None:
        shape = (-1, *[1] * (len(x.shape) - 1 - axis % len(x.shape)))
        least, most = ops.reshape(least, shape), ops.reshape(most, shape)
    scale = ops.stop_gradient(ops.where(most > least, (most - least) / steps, 1e-30))
    zero = ops.clip(ops.floor(0.5 - ops.stop_gradient(least) / scale), 0, steps)
    low, high = -zero * scale, (steps - zero) * scale
    rounded = (ops.floor((ops.clip(x, low, high) - low) / scale + 0.5) - zero) * scale
    source = ops.where(x < low, least, ops.where(x > high, most, x))
    return ops.cast(straight_through(source, rounded), dtypes.inexact(ops.dtype(inputs)))


class Quantizer(Configurable):
    """Turns floats into codes of `output_dtype`. Subclasses define `__call__`.

    To serve in a `QuantizationConfig`, that gives the codes and a scale to divide them by. It may
    take `axis`, along which the scale has to be the same, and `to_numpy`.
    """

    def __init__(self, output_dtype: DTypeLike = "int8") -> None:
        self.output_dtype = dtypes.standardize_dtype(output_dtype)

    def __call__(self, x: TensorLike) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a `__call__` method.")


class AbsMaxQuantizer(Quantizer):
    """Calls `abs_max_quantize`.

    `axis` is for calls that name none, and by default the last. Layers name the axes they sum.
    """

    def __init__(
        self,
        axis: Axis | None = None,
        value_range: Sequence[float] = (-127, 127),
        epsilon: float = 1e-7,
        output_dtype: DTypeLike = "int8",
    ) -> None:
        super().__init__(output_dtype)
        _check_range(value_range, output_dtype)
        self.axis = (axis,) if isinstance(axis, int) else axis and tuple(axis)
        self.value_range, self.epsilon = tuple(value_range), epsilon

    def __call__(
        self, x: TensorLike, axis: Axis | None = None, to_numpy: bool = False
    ) -> tuple[Tensor, Tensor]:
        axis = (self.axis or -1) if axis is None else axis
        options = self.value_range, self.output_dtype, self.epsilon
        return abs_max_quantize(x, axis, *options, to_numpy)

    def get_config(self) -> Config:
        return {name: value for name, value in super().get_config().items() if value is not None}
