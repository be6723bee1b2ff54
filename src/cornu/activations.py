"""Activation functions, which layers also take by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from cornu import ops, serialization
from cornu.common.types import Axis, Config, Tensor, TensorLike
from cornu.serialization.custom import CustomObjectScope, get_registered_name

__all__ = [
    "celu",
    "deserialize",
    "elu",
    "exponential",
    "gelu",
    "get",
    "glu",
    "hard_shrink",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "leaky_relu",
    "legacy_hard_sigmoid",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "mish",
    "relu",
    "relu6",
    "selu",
    "serialize",
    "sigmoid",
    "silu",
    "soft_shrink",
    "softmax",
    "softplus",
    "softsign",
    "sparse_plus",
    "sparse_sigmoid",
    "sparsemax",
    "squareplus",
    "swish",
    "tanh",
    "tanh_shrink",
    "threshold",
]

Activation: TypeAlias = Callable[[Tensor], Tensor]
ActivationLike: TypeAlias = Activation | str | Config | None


def linear(x: TensorLike) -> Tensor:
    """Give `x` as it is."""
    return x


def relu(
    x: TensorLike,
    negative_slope: float = 0.0,
    max_value: float | None = None,
    threshold: float = 0.0,
) -> Tensor:
    """Keep values above `threshold`, up to `max_value`; give the rest a slope, by default none."""
    if negative_slope or threshold:
        y = ops.where(ops.greater(x, threshold), x, ops.subtract(x, threshold) * negative_slope)
    else:
        y = ops.relu(x)
    return y if max_value is None else ops.minimum(y, max_value)


def leaky_relu(x: TensorLike, negative_slope: float = 0.2) -> Tensor:
    """Scale negative values by `negative_slope`."""
    return ops.leaky_relu(x, negative_slope)


def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Give `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return ops.elu(x, alpha)


def selu(x: TensorLike) -> Tensor:
    """Apply the self-normalising form of `elu`."""
    return ops.selu(x)


def gelu(x: TensorLike, approximate: bool = False) -> Tensor:
    """Weight `x` by the normal distribution function."""
    return ops.gelu(x, approximate)


def sigmoid(x: TensorLike) -> Tensor:
    """Squash `x` into (0, 1)."""
    return ops.sigmoid(x)


def silu(x: TensorLike) -> Tensor:
    """Compute `x * sigmoid(x)`."""
    return ops.silu(x)


swish = silu


def softplus(x: TensorLike) -> Tensor:
    """Compute `log(1 + exp(x))`."""
    return ops.softplus(x)


def softsign(x: TensorLike) -> Tensor:
    """Compute `x / (1 + |x|)`."""
    return ops.softsign(x)


def tanh(x: TensorLike) -> Tensor:
    """Squash `x` into (-1, 1)."""
    return ops.tanh(x)


def exponential(x: TensorLike) -> Tensor:
    """Compute `e ** x`."""
    return ops.exp(x)


def softmax(x: TensorLike, axis: Axis = -1) -> Tensor:
    """Turn scores into probabilities along `axis`."""
    return ops.softmax(x, axis)


def log_softmax(x: TensorLike, axis: Axis = -1) -> Tensor:
    """Turn scores into log-probabilities along `axis`."""
    return ops.log_softmax(x, axis)


def celu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Give `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    return ops.celu(x, alpha)


def glu(x: TensorLike, axis: int = -1) -> Tensor:
    """Split `x` in two along `axis`, and gate the first half by the sigmoid of the second."""
    return ops.glu(x, axis)


def hard_shrink(x: TensorLike, threshold: float = 0.5) -> Tensor:
    """Zero the values within `threshold` of zero."""
    return ops.hard_shrink(x, threshold)


def soft_shrink(x: TensorLike, threshold: float = 0.5) -> Tensor:
    """Move each value `threshold` towards zero, but not past it."""
    return ops.soft_shrink(x, threshold)


def tanh_shrink(x: TensorLike) -> Tensor:
    """Compute `x - tanh(x)`."""
    return ops.tanh_shrink(x)


def hard_sigmoid(x: TensorLike) -> Tensor:
    """Rise in a straight line from 0 at -3 to 1 at 3."""
    return ops.hard_sigmoid(x)


def legacy_hard_sigmoid(x: TensorLike) -> Tensor:
    """Rise from 0 at -2.5 to 1 at 2.5, which is what "hard_sigmoid" means in Keras 2's files."""
    return ops.hard_sigmoid(ops.multiply(x, 1.2))


def hard_silu(x: TensorLike) -> Tensor:
    """Compute `x * hard_sigmoid(x)`."""
    return ops.hard_silu(x)


def hard_tanh(x: TensorLike) -> Tensor:
    """Clip `x` to the range from -1 to 1."""
    return ops.hard_tanh(x)


def log_sigmoid(x: TensorLike) -> Tensor:
    """Compute `log(sigmoid(x))`."""
    return ops.log_sigmoid(x)


def relu6(x: TensorLike) -> Tensor:
    """Clip `x` to the range from 0 to 6."""
    return ops.relu6(x)


def sparse_plus(x: TensorLike) -> Tensor:
    """Give 0 below -1 and `x` above 1, joined by a parabola."""
    return ops.sparse_plus(x)


def sparse_sigmoid(x: TensorLike) -> Tensor:
    """Rise in a straight line from 0 at -1 to 1 at 1."""
    return ops.sparse_sigmoid(x)


def sparsemax(x: TensorLike, axis: int = -1) -> Tensor:
    """Give the nearest probabilities along `axis`, of which many are zero."""
    return ops.sparsemax(x, axis)


def squareplus(x: TensorLike, b: float = 4) -> Tensor:
    """Compute `(x + sqrt(x * x + b)) / 2`."""
    return ops.squareplus(x, b)


def threshold(x: TensorLike, threshold: float, default_value: float) -> Tensor:
    """Keep the values above `threshold`, and replace the others by `default_value`."""
    return ops.threshold(x, threshold, default_value)


def mish(x: TensorLike) -> Tensor:
    """Compute `x * tanh(softplus(x))`."""
    return ops.multiply(x, ops.tanh(ops.softplus(x)))


hard_swish = hard_silu


def get(identifier: ActivationLike) -> Activation:
    """Give the activation for a name, a config or a callable; None is `linear`."""
    found = linear if identifier is None else serialization.resolve("activations", identifier)
    if not callable(found):
        raise TypeError(f"An activation is a name or a callable, not {identifier!r}.")
    return found


def serialize(activation: Activation) -> Any:
    """Give a built-in activation's name, or another one's config."""
    if getattr(activation, "__module__", None) == __name__:
        return get_registered_name(activation)
    return serialization.serialize(activation)


def deserialize(
    config: str | Config, custom_objects: Mapping[str, Any] | None = None
) -> Activation:
    """Undo `serialize`."""
    with CustomObjectScope(custom_objects):
        return get(config)
