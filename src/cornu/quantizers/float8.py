"""Float8, simulated in wider floats so that every engine rounds alike."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cornu import ops
from cornu.common import errors
from cornu.common.types import DTypeLike, Tensor, TensorLike
from cornu.quantizers.rounding import straight_through, upcast


class _Format(NamedTuple):
    mantissa: int
    least_exponent: int
    highest: float


FORWARD, BACKWARD = "float8_e4m3fn", "float8_e5m2"
_FORMATS = {FORWARD: _Format(3, -6, 448.0), BACKWARD: _Format(2, -14, 57344.0)}


def compute_float8_scale(
    amax: TensorLike, scale: TensorLike, dtype_max: float, margin: int = 0
) -> Tensor:
    """Compute the scale that tensors are divided by before they are rounded to float8.

    The scale is `amax * 2**margin / dtype_max`.

    Args:
        amax: The largest magnitude that the tensor has recently had.
        scale: The previous scale, which is kept if `amax` is zero or not finite.
        dtype_max: The largest value of the float8 format: 448 for E4M3, 57,344 for E5M2.
        margin: The headroom to leave, in powers of two.

    Example:
        >>> float(cornu.quantizers.compute_float8_scale(896.0, 1.0, 448.0))
        2.0
    """
    amax = ops.convert_to_tensor(amax)
    return ops.where((amax > 0) & ops.isfinite(amax), amax * 2.0**margin / dtype_max, scale)


def compute_float8_amax_history(x: TensorLike, amax_history: TensorLike) -> Tensor:
    """Record a tensor's largest magnitude in the history that its float8 scale follows.

    Args:
        x: The tensor of the current step.
        amax_history: A vector of earlier maxima.

    Returns:
        The history rolled left by one place, with `max(abs(x))` written to its first entry.

    Example:
        >>> cornu.quantizers.compute_float8_amax_history(np.array([-5.0]), np.zeros(3)).tolist()
        [5.0, 0.0, 0.0]
    """
    rolled = ops.roll(amax_history, -1)
    amax = ops.cast(ops.max(ops.absolute(x)), ops.dtype(rolled))
    return ops.concatenate([ops.reshape(amax, (1,)), rolled[1:]])


def quantize_and_dequantize(
    inputs: TensorLike, scale: TensorLike, quantized_dtype: DTypeLike, compute_dtype: DTypeLike
) -> Tensor:
    """Simulate float8: divide by a scale, round to the format, and multiply by the scale again.

    Values beyond the format's range saturate. The rounding passes gradients straight through.

    Args:
        inputs: The values to round.
        scale: The scale, as from `quantizers.compute_float8_scale`.
        quantized_dtype: "float8_e4m3fn" or "float8_e5m2".
        compute_dtype: The dtype of the result.

    Example:
        >>> x = np.array([1.1, 999])
        >>> cornu.quantizers.quantize_and_dequantize(x, 1.0, "float8_e4m3fn", "float32").tolist()
        [1.125, 448.0]
    """
    name = getattr(quantized_dtype, "__name__", str(quantized_dtype)).rpartition(".")[2]
    mantissa, least, highest = _FORMATS[errors.one_of("quantized_dtype", name, _FORMATS)]
    scale = upcast(scale)
    x = ops.clip(upcast(inputs) / scale, -highest, highest)
    # Engines' powers of two are not exact. Their logarithms may be off where it does not matter.
    exponent = ops.floor(ops.log2(ops.maximum(ops.absolute(x), 2.0**least)))
    steps = np.exp2(np.arange(least, 16) - mantissa).astype("float32")
    step = ops.take(steps, ops.clip(ops.cast(exponent, "int32") - least, 0, len(steps) - 1))
    return ops.cast(straight_through(x, ops.round(x / step) * step) * scale, compute_dtype)


def _next_state(x: Tensor, scale: Tensor, history: Tensor, name: str) -> tuple[Tensor, Tensor]:
    scale = compute_float8_scale(ops.max(history), scale, _FORMATS[name].highest)
    return scale, compute_float8_amax_history(x, history)


@ops.custom_gradient
def quantize_forward(x: Tensor, scale: Tensor, history: Tensor) -> Any:
    """Round `x`. The "gradients" of `scale` and `history` are their next values."""
    y = quantize_and_dequantize(x, scale, FORWARD, ops.dtype(x))
    return y, lambda upstream: (upstream, *_next_state(x, scale, history, FORWARD))


@ops.custom_gradient
def quantize_backward(y: Tensor, scale: Tensor, history: Tensor) -> Any:
    """Like `quantize_forward`, for the gradient of `y`."""

    def backward(upstream: Tensor) -> tuple[Tensor, ...]:
        rounded = quantize_and_dequantize(upstream, scale, BACKWARD, ops.dtype(y))
        return rounded, *_next_state(upstream, scale, history, BACKWARD)

    return y, backward
