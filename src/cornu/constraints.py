"""Projections that optimizers apply to a weight after each update."""

from __future__ import annotations

from collections.abc import Callable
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
    """Maps a weight to the nearest allowed one. Subclasses define `__call__`."""

    def __call__(self, w: TensorLike) -> Tensor:
        return w


class NonNeg(Constraint):
    """Set negative values to zero."""

    def __call__(self, w: TensorLike) -> Tensor:
        return ops.relu(w)


class MinMaxNorm(Constraint):
    """Move the norms of the vectors along `axis` a share `rate` of the way into the range."""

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
    """Shrink vectors along `axis` whose norm is above `max_value`."""

    def __init__(self, max_value: float = 2, axis: Axis = 0) -> None:
        super().__init__(max_value=max_value, axis=axis)


class UnitNorm(MinMaxNorm):
    """Give the vectors along `axis` a norm of one."""

    def __init__(self, axis: Axis = 0) -> None:
        super().__init__(1.0, 1.0, axis=axis)


max_norm, min_max_norm, non_neg, unit_norm = MaxNorm, MinMaxNorm, NonNeg, UnitNorm
get, _, deserialize = Lookup("constraints").functions()


def serialize(constraint: Any) -> Any:
    """Describe the constraint in JSON's types."""
    return serialization.serialize(constraint)
