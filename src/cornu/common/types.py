"""What signatures are written with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

# Tensors are the active engine's own, which is only known at run time.
Tensor: TypeAlias = Any
# A tensor of any engine, a symbolic tensor, a variable, a NumPy array, a number or a list.
TensorLike: TypeAlias = Any
# A `TensorLike` that takes no part in an op's dtype promotion: indices, a condition, a mask.
Selector: TypeAlias = Any
# Lists, tuples and dicts, nested to any depth.
Nest: TypeAlias = Any
# A dtype's name, or the dtype object of NumPy or an engine.
DTypeLike: TypeAlias = Any
# Sizes as `ops.shape` gives them: in a trace, an unknown one is a scalar tensor or a symbol.
Sizes: TypeAlias = Sequence[Any]
Shape: TypeAlias = tuple[int | None, ...]
Axis: TypeAlias = int | Sequence[int] | None
Config: TypeAlias = dict[str, Any]


def hook(method: Callable[..., Any]) -> Callable[..., Any]:
    """Tell type checkers that an override may choose its own parameters."""
    return method
