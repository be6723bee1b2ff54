"""Penalties on weights or activations, which are added to the loss."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from cornu import ops, serialization
from cornu.common import errors
from cornu.common.types import Config, Tensor, TensorLike
from cornu.ops.half_precision import upcast
from cornu.serialization import Configurable
from cornu.serialization.lookup import Lookup

__all__ = [
    "L1",
    "L1L2",
    "L2",
    "OrthogonalRegularizer",
    "Regularizer",
    "deserialize",
    "get",
    "l1",
    "l1_l2",
    "l2",
    "orthogonal_regularizer",
    "serialize",
]

RegularizerLike: TypeAlias = Callable[[Tensor], Tensor] | str | Config | None


class Regularizer(Configurable):
    """Maps a tensor to a scalar penalty. Subclasses define `__call__`.

    The built-in ones give float32 for half precision, whose range a sum soon leaves.
    """

    def __call__(self, x: TensorLike) -> Tensor:
        return ops.zeros(())


def _factor(name: str, value: float | None) -> float:
    if value is not None and not (math.isfinite(value) and value >= 0):
        raise ValueError(f"`{name}` must be a finite number, not below zero, but is {value!r}.")
    return float(value or 0)


class L1L2(Regularizer):
    """Compute `l1 * sum(|x|) + l2 * sum(x ** 2)`."""

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1, self.l2 = _factor("l1", l1), _factor("l2", l2)

    def __call__(self, x: TensorLike) -> Tensor:
        x = upcast(ops.convert_to_tensor(x))
        terms = ((self.l1, ops.absolute), (self.l2, ops.square))
        return sum(
            (ops.sum(f(x)) * factor for factor, f in terms if factor), ops.zeros((), ops.dtype(x))
        )


class L1(L1L2):
    """Compute `l1 * sum(|x|)`."""

    def __init__(self, l1: float = 0.01) -> None:
        super().__init__(l1=l1)


class L2(L1L2):
    """Compute `l2 * sum(x ** 2)`."""

    def __init__(self, l2: float = 0.01) -> None:
        super().__init__(l2=l2)


class OrthogonalRegularizer(Regularizer):
    """Penalise a matrix by the mean absolute cosine between its "rows" or its "columns"."""

    def __init__(self, factor: float = 0.01, mode: str = "rows") -> None:
        self.factor = _factor("factor", factor)
        self.mode = errors.one_of("mode", mode, ("rows", "columns"))

    def __call__(self, x: TensorLike) -> Tensor:
        if ops.ndim(x) != 2:
            raise errors.ShapeError(
                f"OrthogonalRegularizer takes matrices, not shape {ops.shape(x)}."
            )
        x = upcast(ops.convert_to_tensor(x))
        vectors = ops.normalize(x if self.mode == "rows" else ops.transpose(x))
        cosines = ops.triu(ops.matmul(vectors, ops.transpose(vectors)), 1)
        count = ops.shape(vectors)[0]
        return (
            ops.divide_no_nan(ops.sum(ops.absolute(cosines)), count * (count - 1) // 2)
            * self.factor
        )


orthogonal_regularizer = OrthogonalRegularizer
l1, l2, l1_l2 = L1, L2, L1L2
get, _, deserialize = Lookup("regularizers").functions()


def serialize(regularizer: Any) -> Any:
    """Describe the regularizer in JSON's types."""
    return serialization.serialize(regularizer)
