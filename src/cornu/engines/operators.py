"""Python's operators for things that stand in for tensors: variables, symbols and tracers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from cornu.common.registry import OPS
from cornu.common.types import Tensor


def _unary(name: str) -> Callable[[Any], Tensor]:
    return lambda x: OPS[name](x)


def _binary(name: str) -> Callable[[Any, Any], Tensor]:
    return lambda x, other: OPS[name](x, other)


def _reflected(name: str) -> Callable[[Any, Any], Tensor]:
    return lambda x, other: OPS[name](other, x)


class Operators:
    """Routes operators to the public ops. Instances compare elementwise and hash by identity."""

    __array_priority__ = 100  # makes `ndarray + x` come here
    __hash__ = object.__hash__

    @property
    def shape(self) -> tuple[Any, ...]:
        """The sizes; None where unknown."""
        raise AttributeError("shape")

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def _as_tensor(self) -> Tensor:
        raise TypeError(f"{self!r} has no values, so it cannot be used as a tensor here.")

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape or self.shape[0] is None:
            raise TypeError(f"Cannot iterate over shape {self.shape}: it has no known length.")
        return (self[i] for i in range(self.shape[0]))

    __abs__, __neg__, __invert__ = _unary("absolute"), _unary("negative"), _unary("logical_not")
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("mod"), _reflected("mod")
    __pow__, __rpow__ = _binary("power"), _reflected("power")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("logical_and"), _reflected("logical_and")
    __or__, __ror__ = _binary("logical_or"), _reflected("logical_or")
    __xor__, __rxor__ = _binary("logical_xor"), _reflected("logical_xor")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __getitem__ = _binary("get_item")

    def __pos__(self) -> Tensor:
        return self

    def __eq__(self, other: object) -> Tensor:
        return NotImplemented if _is_no_tensor(other) else OPS["equal"](self, other)

    def __ne__(self, other: object) -> Tensor:
        return NotImplemented if _is_no_tensor(other) else OPS["not_equal"](self, other)


def _is_no_tensor(x: object) -> bool:
    return not (hasattr(x, "shape") or isinstance(x, (int, float, complex, list, tuple)))
