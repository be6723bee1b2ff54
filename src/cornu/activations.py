"""Activation functions.

Layers take them as functions or by name, as in `Dense(64, activation="relu")`.
"""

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
    """Return `x` unchanged. This is the activation of a layer that is given none.

    Example:
        >>> cornu.activations.linear(ops.array([-1.0, 2.0])).tolist()
        [-1.0, 2.0]
    """
    return x


def relu(
    x: TensorLike,
    negative_slope: float = 0.0,
    max_value: float | None = None,
    threshold: float = 0.0,
) -> Tensor:
    """Apply the rectified linear unit, by default `max(x, 0)`.

    It is the usual first choice for hidden layers. In general it is `x` above `threshold` and
    `negative_slope * (x - threshold)` elsewhere, capped at `max_value`.

    Args:
        negative_slope: The slope up to the threshold.
        max_value: The largest output. None means no limit.
        threshold: The input above which values pass unchanged.

    Example:
        >>> cornu.activations.relu([-2.0, 1.0, 9.0]).tolist()
        [0.0, 1.0, 9.0]
        >>> cornu.activations.relu([-2.0, 1.0, 9.0], negative_slope=0.5, max_value=6.0).tolist()
        [-1.0, 1.0, 6.0]
    """
    if negative_slope or threshold:
        y = ops.where(ops.greater(x, threshold), x, ops.subtract(x, threshold) * negative_slope)
    else:
        y = ops.relu(x)
    return y if max_value is None else ops.minimum(y, max_value)


def leaky_relu(x: TensorLike, negative_slope: float = 0.2) -> Tensor:
    """Apply the leaky ReLU: `x` for positive inputs, and `negative_slope * x` otherwise.

    Unlike `relu`, it keeps a gradient for negative inputs (Maas et al., 2013).

    Args:
        negative_slope: The slope below zero.

    Example:
        >>> y = cornu.activations.leaky_relu([-1.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.2,  2. ], dtype=float32)
    """
    return ops.leaky_relu(x, negative_slope)


def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Apply the exponential linear unit: `x` if positive, and `alpha * (exp(x) - 1)` otherwise.

    Its negative outputs keep the mean activation near zero (Clevert et al., 2015).

    Args:
        alpha: Very negative inputs approach `-alpha`.

    Example:
        >>> y = cornu.activations.elu([-1.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.63,  2.  ], dtype=float32)
    """
    return ops.elu(x, alpha)


def selu(x: TensorLike) -> Tensor:
    """Apply the scaled exponential linear unit: about `1.0507 * elu(x, alpha=1.6733)`.

    These constants keep activations near zero mean and unit variance through a stack of dense
    layers (Klambauer et al., 2017). Use it with the "lecun_normal" initializer, and with
    `AlphaDropout` in place of `Dropout`.

    Example:
        >>> y = cornu.activations.selu([-1.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-1.11,  2.1 ], dtype=float32)
    """
    return ops.selu(x)


def gelu(x: TensorLike, approximate: bool = False) -> Tensor:
    """Apply the Gaussian error linear unit, `x * P(Z <= x)` for a standard normal `Z`.

    It is a smooth ReLU that many transformers use (Hendrycks and Gimpel, 2016).

    Args:
        approximate: Whether to use `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))`.
            Note that `ops.gelu` does so by default, and this function does not.

    Example:
        >>> y = cornu.activations.gelu([-1.0, 0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.16,  0.  ,  0.84], dtype=float32)
    """
    return ops.gelu(x, approximate)


def sigmoid(x: TensorLike) -> Tensor:
    """Apply the logistic function `1 / (1 + exp(-x))`, which turns logits into probabilities.

    Use it for binary and multi-label outputs. cornu's cross-entropies recover the logits from the
    result, so they stay accurate where it saturates at 0 or 1.

    Example:
        >>> y = cornu.activations.sigmoid([-2.0, 0.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.12, 0.5 , 0.88], dtype=float32)
    """
    return ops.sigmoid(x)


def silu(x: TensorLike) -> Tensor:
    """Apply the sigmoid linear unit, `x * sigmoid(x)`. `swish` is the same function.

    It is a smooth alternative to `relu` (Elfwing et al., 2017; Ramachandran et al., 2017).

    Example:
        >>> y = cornu.activations.silu([-1.0, 0.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.27,  0.  ,  1.76], dtype=float32)
    """
    return ops.silu(x)


swish = silu


def softplus(x: TensorLike) -> Tensor:
    """Compute `log(1 + exp(x))` without overflow: a smooth `relu` whose output is positive.

    Example:
        >>> y = cornu.activations.softplus([-2.0, 0.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.13, 0.69, 2.13], dtype=float32)
    """
    return ops.softplus(x)


def softsign(x: TensorLike) -> Tensor:
    """Squash `x` into (-1, 1) with `x / (1 + |x|)`, which saturates more slowly than `tanh`.

    Example:
        >>> cornu.activations.softsign([-1.0, 0.0, 3.0]).tolist()
        [-0.5, 0.0, 0.75]
    """
    return ops.softsign(x)


def tanh(x: TensorLike) -> Tensor:
    """Apply the hyperbolic tangent, which squashes `x` into (-1, 1) and is centred on zero.

    Example:
        >>> y = cornu.activations.tanh([-1.0, 0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.76,  0.  ,  0.76], dtype=float32)
    """
    return ops.tanh(x)


def exponential(x: TensorLike) -> Tensor:
    """Compute `exp(x)`, for outputs that must be positive, such as a Poisson rate.

    Example:
        >>> y = cornu.activations.exponential([0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([1.  , 2.72], dtype=float32)
    """
    return ops.exp(x)


def softmax(x: TensorLike, axis: Axis = -1) -> Tensor:
    """Turn logits into probabilities that sum to one: `exp(x) / sum(exp(x))`.

    Large logits do not overflow. cornu's cross-entropies recover the logits from the result, so
    they stay accurate where a probability rounds to zero.

    Args:
        axis: The axis of the classes. Several axes are normalised jointly.

    Example:
        >>> y = cornu.activations.softmax([1.0, 2.0, 3.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.09, 0.24, 0.67], dtype=float32)
    """
    return ops.softmax(x, axis)


def log_softmax(x: TensorLike, axis: Axis = -1) -> Tensor:
    """Turn logits into log-probabilities: `x - logsumexp(x)`.

    It stays accurate where `log(softmax(x))` would underflow.

    Args:
        axis: The axis of the classes. Several axes are normalised jointly.

    Example:
        >>> y = cornu.activations.log_softmax([1.0, 2.0, 3.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-2.41, -1.41, -0.41], dtype=float32)
    """
    return ops.log_softmax(x, axis)


def celu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Apply the continuously differentiable ELU (Barron, 2017).

    It is `x` for positive inputs, and `alpha * (exp(x / alpha) - 1)` otherwise.

    Args:
        alpha: Very negative inputs approach `-alpha`. The slope at zero is 1 for any value.

    Example:
        >>> y = cornu.activations.celu([-1.0, 2.0], alpha=2.0)
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.79,  2.  ], dtype=float32)
    """
    return ops.celu(x, alpha)


def glu(x: TensorLike, axis: int = -1) -> Tensor:
    """Apply the gated linear unit `a * sigmoid(b)`, where `a` and `b` are the halves of `x`.

    The second half learns how much of the first to let through (Dauphin et al., 2017).

    Args:
        axis: The axis to split. Its size must be even, and is halved in the result.

    Example:
        >>> cornu.activations.glu([2.0, 6.0, 0.0, 0.0]).tolist()
        [1.0, 3.0]
    """
    return ops.glu(x, axis)


def hard_shrink(x: TensorLike, threshold: float = 0.5) -> Tensor:
    """Set small values to zero, and keep the others as they are.

    Args:
        threshold: Values with `|x| <= threshold` become zero.

    Example:
        >>> cornu.activations.hard_shrink([-1.0, 0.25, 2.0]).tolist()
        [-1.0, 0.0, 2.0]
    """
    return ops.hard_shrink(x, threshold)


def soft_shrink(x: TensorLike, threshold: float = 0.5) -> Tensor:
    """Apply soft thresholding: `sign(x) * max(|x| - threshold, 0)`.

    Args:
        threshold: How far each value moves towards zero, without crossing it.

    Example:
        >>> cornu.activations.soft_shrink([-1.0, 0.25, 2.0]).tolist()
        [-0.5, 0.0, 1.5]
    """
    return ops.soft_shrink(x, threshold)


def tanh_shrink(x: TensorLike) -> Tensor:
    """Compute `x - tanh(x)`, which is flat near zero and has slope 1 far from it.

    Example:
        >>> y = cornu.activations.tanh_shrink([-1.0, 0.0, 3.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.24,  0.  ,  2.  ], dtype=float32)
    """
    return ops.tanh_shrink(x)


def hard_sigmoid(x: TensorLike) -> Tensor:
    """Apply a piecewise linear sigmoid: `clip(x / 6 + 0.5, 0, 1)`.

    It is 0 up to -3, and 1 from 3 upwards (Howard et al., 2019).

    Example:
        >>> cornu.activations.hard_sigmoid([-4.0, 0.0, 1.5, 4.0]).tolist()
        [0.0, 0.5, 0.75, 1.0]
    """
    return ops.hard_sigmoid(x)


def legacy_hard_sigmoid(x: TensorLike) -> Tensor:
    """Apply Keras 2's hard sigmoid: `clip(0.2 * x + 0.5, 0, 1)`.

    It is steeper than `hard_sigmoid`. A Keras 2 file that names "hard_sigmoid" loads with this
    function, so that the model computes what it did there.

    Example:
        >>> y = cornu.activations.legacy_hard_sigmoid([-3.0, 0.0, 1.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0. , 0.5, 0.7], dtype=float32)
    """
    return ops.hard_sigmoid(ops.multiply(x, 1.2))


def hard_silu(x: TensorLike) -> Tensor:
    """Apply `x * hard_sigmoid(x)`, a cheaper `silu`. `hard_swish` is the same function.

    It is the activation of MobileNetV3 (Howard et al., 2019).

    Example:
        >>> cornu.activations.hard_silu([-1.5, 0.0, 4.0]).tolist()
        [-0.375, 0.0, 4.0]
    """
    return ops.hard_silu(x)


def hard_tanh(x: TensorLike) -> Tensor:
    """Apply a piecewise linear tanh: `clip(x, -1, 1)`. The gradient at -1 and 1 is zero.

    Example:
        >>> cornu.activations.hard_tanh([-2.0, 0.5, 2.0]).tolist()
        [-1.0, 0.5, 1.0]
    """
    return ops.hard_tanh(x)


def log_sigmoid(x: TensorLike) -> Tensor:
    """Compute `log(sigmoid(x))`, which stays finite for very negative `x`.

    Example:
        >>> y = cornu.activations.log_sigmoid([-200.0, 0.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-200.  ,   -0.69], dtype=float32)
    """
    return ops.log_sigmoid(x)


def relu6(x: TensorLike) -> Tensor:
    """Apply a ReLU capped at 6, `min(max(x, 0), 6)`, as MobileNet does.

    The gradient at both 0 and 6 is zero.

    Example:
        >>> cornu.activations.relu6([-1.0, 3.0, 8.0]).tolist()
        [0.0, 3.0, 6.0]
    """
    return ops.relu6(x)


def sparse_plus(x: TensorLike) -> Tensor:
    """Apply a smooth ReLU: 0 up to -1, `x` from 1 upwards, and `(x + 1) ** 2 / 4` in between.

    Example:
        >>> cornu.activations.sparse_plus([-2.0, 0.0, 2.0]).tolist()
        [0.0, 0.25, 2.0]
    """
    return ops.sparse_plus(x)


def sparse_sigmoid(x: TensorLike) -> Tensor:
    """Apply `clip((x + 1) / 2, 0, 1)`, a sigmoid that is exactly 0 or 1 outside (-1, 1).

    Example:
        >>> cornu.activations.sparse_sigmoid([-2.0, 0.0, 0.5, 2.0]).tolist()
        [0.0, 0.5, 0.75, 1.0]
    """
    return ops.sparse_sigmoid(x)


def sparsemax(x: TensorLike, axis: int = -1) -> Tensor:
    """Turn logits into probabilities of which many are exactly zero.

    The result is the probability vector nearest to `x` in Euclidean distance (Martins and
    Astudillo, 2016).

    Args:
        axis: The axis of the classes.

    Example:
        >>> cornu.activations.sparsemax([-1.0, 0.5, 1.0]).tolist()
        [0.0, 0.25, 0.75]
    """
    return ops.sparsemax(x, axis)


def squareplus(x: TensorLike, b: float = 4) -> Tensor:
    """Apply `(x + sqrt(x * x + b)) / 2`, a smooth ReLU without exponentials (Barron, 2021).

    Args:
        b: How rounded the corner at zero is. Zero gives `relu`.

    Example:
        >>> y = cornu.activations.squareplus([-2.0, 0.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.41, 1.  , 2.41], dtype=float32)
    """
    return ops.squareplus(x, b)


def threshold(x: TensorLike, threshold: float, default_value: float) -> Tensor:
    """Keep the values above a threshold, and replace the others.

    Args:
        threshold: The largest value that is replaced.
        default_value: The replacement.

    Example:
        >>> cornu.activations.threshold([0.5, 1.0, 2.0], 1.0, -9.0).tolist()
        [-9.0, -9.0, 2.0]
    """
    return ops.threshold(x, threshold, default_value)


def mish(x: TensorLike) -> Tensor:
    """Apply `x * tanh(softplus(x))`, a smooth alternative to `relu` (Misra, 2019).

    Example:
        >>> y = cornu.activations.mish([-1.0, 0.0, 2.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([-0.3 ,  0.  ,  1.94], dtype=float32)
    """
    return ops.multiply(x, ops.tanh(ops.softplus(x)))


hard_swish = hard_silu


def get(identifier: ActivationLike) -> Activation:
    """Look up an activation function, as layers do with their `activation` argument.

    Args:
        identifier: A name such as "relu", a config from `serialize`, or a callable, which is
            returned as it is. None means `linear`.

    Example:
        >>> cornu.activations.get("relu") is cornu.activations.relu
        True
    """
    found = linear if identifier is None else serialization.resolve("activations", identifier)
    if not callable(found):
        raise TypeError(f"An activation is a name or a callable, not {identifier!r}.")
    return found


def serialize(activation: Activation) -> Any:
    """Describe an activation in a form that can be saved as JSON.

    Args:
        activation: A function, or a layer that is used as an activation.

    Returns:
        The name of a built-in activation, or a config dict for any other.

    Example:
        >>> cornu.activations.serialize(cornu.activations.relu)
        'relu'
    """
    if getattr(activation, "__module__", None) == __name__:
        return get_registered_name(activation)
    return serialization.serialize(activation)


def deserialize(
    config: str | Config, custom_objects: Mapping[str, Any] | None = None
) -> Activation:
    """Rebuild an activation from what `serialize` returned.

    Args:
        config: A name or a config dict.
        custom_objects: Your own classes and functions that the config names, by name.

    Example:
        >>> cornu.activations.deserialize("tanh") is cornu.activations.tanh
        True
    """
    with CustomObjectScope(custom_objects):
        return get(config)
