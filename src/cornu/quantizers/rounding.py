"""Uniform quantisation: symmetric, grouped with zero points, ternary, and fake."""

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


def upcast(x: TensorLike) -> Tensor:
    """Return floats of at least 32 bits. Scales and sums of codes overflow in fewer."""
    return ops.cast(x, "float64" if ops.dtype(x) == "float64" else "float32")


def straight_through(x: Tensor, rounded: Tensor) -> Tensor:
    """Return the value of `rounded` with the gradient of `x`."""
    return ops.stop_gradient(rounded) + (x - ops.stop_gradient(x))


def _check_range(value_range: Sequence[float], dtype: DTypeLike) -> None:
    low, high = dtypes.limits(dtypes.standardize_dtype(dtype))
    if len(value_range) != 2 or not low <= value_range[0] < value_range[1] <= high:
        raise ValueError(
            f"`value_range` must be a lowest and a highest value of {dtype}, not {value_range!r}."
        )


def _run_with_numpy(fn: Callable[..., Any], inputs: TensorLike, *options: Any) -> Any:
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
    """Quantise symmetrically, so that the largest magnitude maps to the top of an integer range.

    It computes `scale = value_range[1] / (max(abs(inputs)) + epsilon)`, and then
    `round(inputs * scale)`, clipped to the range.

    Args:
        inputs: The values to quantise.
        axis: The axis or axes to take the maximum over. Values along them share a scale.
        value_range: The lowest and the highest integer to use.
        dtype: The dtype of the quantised values.
        epsilon: A small constant that keeps the scale usable where all values are zero.
        to_numpy: Whether to compute with NumPy and return arrays, which saves accelerator memory.

    Returns:
        `(quantized, scale)`, with `inputs` close to `quantized / scale`. The scale has size 1 along
        `axis`.

    Example:
        >>> quantized, scale = cornu.quantizers.abs_max_quantize(np.array([0.1, -0.5]), axis=0)
        >>> quantized.tolist(), round(float(scale[0]))
        ([25, -127], 254)
    """
    if to_numpy:
        return _run_with_numpy(abs_max_quantize, inputs, axis, value_range, dtype, epsilon)  # type: ignore[no-any-return]
    _check_range(value_range, dtype)
    x, (low, high) = upcast(inputs), value_range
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
    """Quantise a matrix asymmetrically, with a scale and a zero point for each group of rows.

    Each group's range is widened to include zero, so zero is represented exactly.

    Args:
        inputs: A matrix, such as a kernel of shape `(input_features, output_features)`.
        block_size: The number of rows per group. Each column is quantised separately.
        value_range: The lowest and the highest integer to use.
        dtype: The dtype of the quantised values and of the zero points.
        epsilon: The smallest scale.
        to_numpy: Whether to compute with NumPy and return arrays, which saves accelerator memory.

    Returns:
        `(quantized, scale, zero_point)`, the last two of shape `(groups, columns)`. Within a group,
        `inputs` is close to `(quantized - zero_point) * scale`.

    Example:
        >>> quantize = cornu.quantizers.abs_max_quantize_grouped_with_zero_point
        >>> [part.tolist() for part in quantize(np.array([[0.0], [15.0]]), block_size=2)]
        [[[-8], [7]], [[1.0]], [[-8]]]
    """
    if to_numpy:
        options = block_size, value_range, dtype, epsilon
        return _run_with_numpy(abs_max_quantize_grouped_with_zero_point, inputs, *options)  # type: ignore[no-any-return]
    _check_range(value_range, dtype)
    x, (low, high) = upcast(inputs), value_range
    if len(x.shape) != 2:
        raise ShapeError(f"Groups are rows of a matrix, but got shape {tuple(x.shape)}.")
    rows, columns = x.shape
    size = min(errors.whole_number("block_size", block_size), rows)
    x = ops.reshape(ops.pad(x, [(0, -rows % size), (0, 0)]), (-1, size, columns))
    minimum = ops.minimum(ops.min(x, 1, keepdims=True), 0)
    maximum = ops.maximum(ops.max(x, 1, keepdims=True), 0)
    scale = ops.maximum((maximum - minimum) / (high - low), epsilon)
    zero = ops.clip(ops.round(low - minimum / scale), low, high)
    codes = ops.reshape(ops.clip(ops.round(x / scale) + zero, low, high), (-1, columns))[:rows]
    return ops.cast(codes, dtype), scale[:, 0], ops.cast(zero[:, 0], dtype)


def ternarize(kernel: Tensor, threshold: float | None) -> tuple[Tensor, Tensor]:
    """Return the signs of the values beyond `threshold`, and what they are to be multiplied by."""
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
    """Round to evenly spaced levels but stay floating-point, for quantisation-aware training.

    The bounds are nudged so that zero is one of the levels. The gradient passes straight through to
    inputs between the bounds, and elsewhere goes to the bound that the input crosses.

    Args:
        inputs: The values to round.
        min_vals: The lower bound: a scalar, or a vector with one entry per channel.
        max_vals: The upper bound, in the same form.
        num_bits: The simulated precision, which gives `2**num_bits` levels.
        narrow_range: Whether to use one level fewer, as in -127 to 127.
        axis: The channel axis of `inputs`, if the bounds are vectors.

    Example:
        >>> x = np.array([-3.0, 0.4, 0.6])
        >>> cornu.quantizers.fake_quant_with_min_max_vars(x, -1.0, 2.0, num_bits=2).tolist()
        [-1.0, 0.0, 1.0]
    """
    x = upcast(inputs)
    steps = 2 ** errors.whole_number("num_bits", num_bits, least=2) - 1 - bool(narrow_range)
    minimum, maximum = (ops.cast(bound, ops.dtype(x)) for bound in (min_vals, max_vals))
    if axis is not None:
        shape = (-1, *[1] * (len(x.shape) - 1 - axis % len(x.shape)))
        minimum, maximum = ops.reshape(minimum, shape), ops.reshape(maximum, shape)
    scale = ops.stop_gradient(ops.where(maximum > minimum, (maximum - minimum) / steps, 1e-30))
    zero = ops.clip(ops.floor(0.5 - ops.stop_gradient(minimum) / scale), 0, steps)
    low, high = -zero * scale, (steps - zero) * scale
    rounded = (ops.floor((ops.clip(x, low, high) - low) / scale + 0.5) - zero) * scale
    source = ops.where(x < low, minimum, ops.where(x > high, maximum, x))
    return ops.cast(straight_through(source, rounded), dtypes.inexact(ops.dtype(inputs)))


class Quantizer(Configurable):
    """The base class for functions that turn floats into integers. Subclasses define `__call__`.

    For use in a `QuantizationConfig`, `__call__` returns `(quantized, scale)`, with its input close
    to `quantized / scale`. It may accept the keywords `axis`, along which the scale must be
    constant, and `to_numpy`.

    Args:
        output_dtype: The dtype of the quantised values.

    Example:
        >>> class Tenths(cornu.quantizers.Quantizer):
        ...     def __call__(self, x):
        ...         return ops.cast(ops.round(x * 10), self.output_dtype), 10.0
        >>> Tenths()(np.array([0.31, -1.0]))[0].tolist()
        [3, -10]
    """

    def __init__(self, output_dtype: DTypeLike = "int8") -> None:
        self.output_dtype = dtypes.standardize_dtype(output_dtype)

    def __call__(self, x: TensorLike) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a `__call__` method.")


class AbsMaxQuantizer(Quantizer):
    """A symmetric quantizer that maps the largest magnitude to the top of an integer range.

    Calling it returns `(quantized, scale)`, with the input close to `quantized / scale`. A call may
    pass its own `axis`, and `to_numpy=True` to compute with NumPy.

    Args:
        axis: The axis or axes along which values share a scale; by default the last. Layers
            override it with the axes that they sum over.
        value_range: The lowest and the highest integer to use.
        epsilon: A small constant that keeps the scale usable where all values are zero.
        output_dtype: The dtype of the quantised values.

    Example:
        >>> quantizer = cornu.quantizers.AbsMaxQuantizer(value_range=(-7, 7))
        >>> quantizer(np.array([0.3, -1.0]))[0].tolist()
        [2, -7]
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
