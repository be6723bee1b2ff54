"""Activation functions, which layers also take by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from cornu import ops, serialization
from cornu.serialization.custom import CustomObjectScope, get_registered_name
from cornu.types import Axis, Config, Tensor, TensorLike

__all__ = [
    "deserialize",
    "elu",
    "exponential",
    "gelu",
    "get",
    "leaky_relu",
    "linear",
    "log_softmax",
    "relu",
    "selu",
    "serialize",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
    "swish",
    "tanh",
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
