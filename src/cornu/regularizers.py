"""Penalties on weights or activations, which are added to the loss."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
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
    """The base class of regularizers, which compute a penalty that is added to the training loss.

    Give one to a layer as its `kernel_regularizer` or `bias_regularizer` to penalise a weight, or
    as its `activity_regularizer` to penalise its output. The penalties appear in the layer's
    `losses`, and `fit` adds them to the loss.

    To write your own, define `__call__(x)` to return a scalar. A plain function works too. The
    built-in regularizers compute half-precision inputs in float32, to avoid overflow.

    Example:
        >>> class Peak(cornu.regularizers.Regularizer):
        ...     def __call__(self, x):
        ...         return 0.5 * ops.max(ops.abs(x))
        >>> layer = cornu.layers.Dense(2, kernel_initializer="ones", kernel_regularizer=Peak())
        >>> layer.build((None, 3))
        >>> [float(loss) for loss in layer.losses]
        [0.5]
    """

    def __call__(self, x: TensorLike) -> Tensor:
        """Return the penalty for the tensor `x`, as a scalar."""
        return ops.zeros(())


def _factor(name: str, value: float | None) -> float:
    if value is not None and not (math.isfinite(value) and value >= 0):
        raise ValueError(f"`{name}` must be a finite number, not below zero, but is {value!r}.")
    return float(value or 0)


class L1L2(Regularizer):
    """Penalise with `l1 * sum(|x|) + l2 * sum(x ** 2)`, also known as the elastic net.

    Args:
        l1: The strength of the L1 term, which pushes values to zero.
        l2: The strength of the L2 term, which discourages large values.

    Example:
        >>> float(cornu.regularizers.L1L2(l1=1.0, l2=0.5)([1.0, -2.0]))
        5.5
    """

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1, self.l2 = _factor("l1", l1), _factor("l2", l2)

    def __call__(self, x: TensorLike) -> Tensor:
        x = upcast(ops.convert_to_tensor(x))
        terms = ((self.l1, ops.absolute), (self.l2, ops.square))
        return sum(
            (ops.sum(f(x)) * factor for factor, f in terms if factor), ops.zeros((), ops.dtype(x))
        )


class L1(L1L2):
    """Penalise with `l1 * sum(|x|)`, which pushes values to zero and so encourages sparsity.

    Args:
        l1: The strength of the penalty, which is not negative.

    Example:
        >>> float(cornu.regularizers.L1(0.5)([1.0, -2.0]))
        1.5
    """

    def __init__(self, l1: float = 0.01) -> None:
        super().__init__(l1=l1)


class L2(L1L2):
    """Penalise with `l2 * sum(x ** 2)`, which discourages large values.

    With plain SGD this is the same as weight decay. With adaptive optimizers such as Adam it is
    not; for that, use the optimizer's `weight_decay`.

    Args:
        l2: The strength of the penalty, which is not negative. There is no factor of one half.

    Example:
        >>> float(cornu.regularizers.L2(0.5)([1.0, -2.0]))
        2.5
    """

    def __init__(self, l2: float = 0.01) -> None:
        super().__init__(l2=l2)


class OrthogonalRegularizer(Regularizer):
    """Encourage the rows or columns of a matrix to be orthogonal to each other.

    The penalty is `factor` times the mean absolute cosine similarity over all pairs. It takes only
    tensors with two axes.

    Args:
        factor: The strength of the penalty.
        mode: Whether to compare the "rows" or the "columns".

    Example:
        >>> regularizer = cornu.regularizers.OrthogonalRegularizer(factor=1.0)
        >>> float(regularizer(ops.eye(2))), float(regularizer([[1.0, 0.0], [2.0, 0.0]]))
        (0.0, 1.0)
    """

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
_LOOKUP = Lookup("regularizers")


def get(identifier: Any) -> Any:
    """Look up a regularizer, as layers do with arguments such as `kernel_regularizer`.

    Args:
        identifier: A name such as "l2", a config from `serialize`, a class, or a callable, which is
            returned as it is. None stays None.

    Example:
        >>> cornu.regularizers.get("l2").l2
        0.01
    """
    return _LOOKUP.get(identifier)


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Rebuild a regularizer from its config.

    Args:
        config: A dict from `serialize`, or a name.
        custom_objects: Your own classes and functions that the config names, by name.

    Example:
        >>> config = cornu.regularizers.serialize(cornu.regularizers.L2(0.1))
        >>> cornu.regularizers.deserialize(config).l2
        0.1
    """
    return _LOOKUP.deserialize(config, custom_objects)


def serialize(regularizer: Any) -> Any:
    """Describe a regularizer as a dict that can be saved as JSON, and that `deserialize` reads.

    Args:
        regularizer: The regularizer to describe.

    Example:
        >>> cornu.regularizers.serialize(cornu.regularizers.L2(0.1))["config"]
        {'l2': 0.1}
    """
    return serialization.serialize(regularizer)
