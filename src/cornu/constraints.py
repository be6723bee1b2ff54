"""Projections that optimizers apply to a weight after each update."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from cornu import ops, serialization
from cornu.common import dtypes, errors
from cornu.common.settings import settings
from cornu.common.types import Axis, Config, Tensor, TensorLike
from cornu.ops.half_precision import upcast
from cornu.serialization import Configurable
from cornu.serialization.lookup import Lookup

__all__ = [
    "Constraint",
    "MaxNorm",
    "MinMaxNorm",
    "NonNeg",
    "UnitNorm",
    "deserialize",
    "get",
    "max_norm",
    "min_max_norm",
    "non_neg",
    "serialize",
    "unit_norm",
]

ConstraintLike: TypeAlias = Callable[[Tensor], Tensor] | str | Config | None


class Constraint(Configurable):
    """The base class of constraints, which keep a weight within an allowed set.

    Give one to a layer as its `kernel_constraint` or `bias_constraint`. After every update, the
    optimizer replaces the weight with what the constraint returns. The initial value is not
    constrained.

    To write your own, define `__call__(w)`. A plain function works too.

    Example:
        >>> class UnitRange(cornu.constraints.Constraint):
        ...     def __call__(self, w):
        ...         return ops.clip(w, -1, 1)
        >>> layer = cornu.layers.Dense(2, bias_constraint=UnitRange())
        >>> layer.build((None, 3))
        >>> _ = cornu.optimizers.SGD(1.0).apply([ops.array([5.0, 0.5])], [layer.bias])
        >>> layer.bias.numpy().tolist()
        [-1.0, -0.5]
    """

    def __call__(self, w: TensorLike) -> Tensor:
        """Return the constrained value of the weight `w`, with the same shape."""
        return w


class NonNeg(Constraint):
    """Keep weights from being negative, by setting negative elements to zero.

    Example:
        >>> cornu.constraints.NonNeg()([-1.0, 2.0]).tolist()
        [0.0, 2.0]
    """

    def __call__(self, w: TensorLike) -> Tensor:
        return ops.relu(w)


class MinMaxNorm(Constraint):
    """Rescale weight vectors so that their Euclidean norms lie within a range.

    Args:
        min_value: The smallest norm allowed. A vector of zeros stays zero.
        max_value: The largest norm allowed.
        rate: How far each update moves a norm towards the range, from 0 to 1. The new norm is
            `(1 - rate) * norm + rate * clip(norm, min_value, max_value)`, so 1 enforces it at once.
        axis: The axis or axes that each norm is taken over. For a `Dense` kernel, 0 constrains the
            incoming weights of each unit; for a `Conv2D` kernel, `[0, 1, 2]` constrains each
            filter.

    Example:
        >>> y = cornu.constraints.MinMaxNorm(min_value=10.0, max_value=20.0)([3.0, 4.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([6., 8.], dtype=float32)
    """

    def __init__(
        self, min_value: float = 0.0, max_value: float = 1.0, rate: float = 1.0, axis: Axis = 0
    ) -> None:
        if not 0 <= min_value <= max_value:
            raise ValueError(f"No norm lies between {min_value} and `max_value`, {max_value}.")
        self.min_value, self.max_value = min_value, max_value
        self.rate, self.axis = errors.fraction("rate", rate), axis

    def __call__(self, w: TensorLike) -> Tensor:
        w = ops.convert_to_tensor(w)
        norm = ops.sqrt(ops.sum(ops.square(upcast(w)), self.axis, keepdims=True))
        wanted = ops.clip(norm, self.min_value, self.max_value) * self.rate + norm * (1 - self.rate)
        scaled = ops.multiply(w, wanted / (norm + settings.epsilon))
        return ops.cast(scaled, dtypes.inexact(ops.dtype(w)))


class MaxNorm(MinMaxNorm):
    """Shrink weight vectors whose Euclidean norm is above a limit.

    It is often combined with dropout (Srivastava et al., 2014).

    Args:
        max_value: The largest norm allowed.
        axis: The axis or axes that each norm is taken over. For a `Dense` kernel, 0 constrains the
            incoming weights of each unit; for a `Conv2D` kernel, `[0, 1, 2]` constrains each
            filter.

    Example:
        >>> y = cornu.constraints.MaxNorm(2.5)([3.0, 4.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([1.5, 2. ], dtype=float32)
    """

    def __init__(self, max_value: float = 2, axis: Axis = 0) -> None:
        super().__init__(max_value=max_value, axis=axis)


class UnitNorm(MinMaxNorm):
    """Rescale weight vectors to a Euclidean norm of one. A vector of zeros stays zero.

    Args:
        axis: The axis or axes that each norm is taken over. For a `Dense` kernel, 0 constrains the
            incoming weights of each unit; for a `Conv2D` kernel, `[0, 1, 2]` constrains each
            filter.

    Example:
        >>> y = cornu.constraints.UnitNorm()([3.0, 4.0])
        >>> ops.convert_to_numpy(y).round(2)
        array([0.6, 0.8], dtype=float32)
    """

    def __init__(self, axis: Axis = 0) -> None:
        super().__init__(1.0, 1.0, axis=axis)


max_norm, min_max_norm, non_neg, unit_norm = MaxNorm, MinMaxNorm, NonNeg, UnitNorm
_LOOKUP = Lookup("constraints")


def get(identifier: Any) -> Any:
    """Look up a constraint, as layers do with arguments such as `kernel_constraint`.

    Args:
        identifier: A name such as "non_neg", a config from `serialize`, a class, or a callable,
            which is returned as it is. None stays None.

    Example:
        >>> type(cornu.constraints.get("non_neg")).__name__
        'NonNeg'
    """
    return _LOOKUP.get(identifier)


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Rebuild a constraint from its config.

    Args:
        config: A dict from `serialize`, or a name.
        custom_objects: Your own classes and functions that the config names, by name.

    Example:
        >>> config = cornu.constraints.serialize(cornu.constraints.MaxNorm(3))
        >>> cornu.constraints.deserialize(config).max_value
        3
    """
    return _LOOKUP.deserialize(config, custom_objects)


def serialize(constraint: Any) -> Any:
    """Describe a constraint as a dict that can be saved as JSON, and that `deserialize` reads.

    Args:
        constraint: The constraint to describe.

    Example:
        >>> cornu.constraints.serialize(cornu.constraints.MaxNorm(3))["config"]
        {'max_value': 3, 'axis': 0}
    """
    return serialization.serialize(constraint)
