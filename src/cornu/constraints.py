"""Projections that optimizers apply to a weight after each update."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from cornu import ops, serialization
from cornu.serialization import Configurable
from cornu.serialization.lookup import Lookup
from cornu.state import settings
from cornu.types import Axis, Config, Tensor, TensorLike

__all__ = [
    "Constraint",
    "MaxNorm",
    "NonNeg",
    "deserialize",
    "get",
    "max_norm",
    "non_neg",
    "serialize",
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


class MaxNorm(Constraint):
    """Shrink vectors along `axis` whose norm is above `max_value`."""

    def __init__(self, max_value: float = 2, axis: Axis = 0) -> None:
        self.max_value, self.axis = max_value, axis

    def __call__(self, w: TensorLike) -> Tensor:
        norm = ops.sqrt(ops.sum(ops.square(w), self.axis, keepdims=True))
        return ops.multiply(w, ops.minimum(norm, self.max_value) / (norm + settings.epsilon))


max_norm, non_neg = MaxNorm, NonNeg
get, _, deserialize = Lookup("constraints").functions()


def serialize(constraint: Any) -> Any:
    """Describe the constraint in JSON's types."""
    return serialization.serialize(constraint)
