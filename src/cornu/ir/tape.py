"""The gradient tape: tensors that record what is computed from them, and the backward pass."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.engines.base import Array, Tensors
from cornu.engines.operators import Operators

# Takes the results' gradients, None where nothing came; gives those of the tracked arguments.
Step = Callable[[Tensors], Iterable[Tensor | None]]
_OPERATORS = frozenset(
    "add divide equal floor_divide greater greater_equal less less_equal matmul multiply not_equal "
    "power remainder subtract".split()
)
_levels = itertools.count()


class Tracked(Operators):
    """An array, or a tracked one of an outer tape, whose gradient `tape` is going to want."""

    __slots__ = ("_keras_mask", "dtype", "shape", "slot", "tape", "value")
    shape: tuple[int, ...]

    def __init__(self, value: Tensor, tape: Tape, slot: int) -> None:
        self.value, self.tape, self.slot = value, tape, slot
        self.shape, self.dtype = value.shape, value.dtype

    def _as_tensor(self) -> Tensor:
        if self.tape.is_open:
            self._refuse("another engine")
        return self.value._as_tensor() if type(self.value) is Tracked else self.value

    def _refuse(self, user: str) -> NoReturn:
        owner = local.frame and local.frame[0]
        place = f"Layer '{owner.name}' ({type(owner).__name__})" if owner else "The function"
        raise TypeError(
            f"{place} hands a tensor to {user} while its gradient is being taken, which would lose "
            "that. Use `cornu.ops`, or `ops.stop_gradient` first."
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.tape.is_open:
            self._refuse("NumPy")
        return np.array(self.value, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and ufunc.__name__ in _OPERATORS and not kwargs:  # `array * x`
            return OPS[ufunc.__name__.replace("remainder", "mod")](*args)
        return getattr(ufunc, method)(
            *[np.asarray(x) if type(x) is Tracked else x for x in args], **kwargs
        )

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __len__(self) -> int:
        return len(self.value)

    def __repr__(self) -> str:
        return f"Tracked({self.value!r})"


class Tape:
    """The record of one `value_and_grad`. One that starts later lies inside, on a higher level."""

    def __init__(self) -> None:
        self.level, self.is_open = next(_levels), True
        self._slots = itertools.count()
        self._steps: list[tuple[list[int], list[int], Step]] = []

    def track(self, value: Tensor) -> Tracked:
        """Start to watch a tensor."""
        return Tracked(value, self, next(self._slots))

    def record(self, results: Sequence[Tensor], sources: list[int], step: Step) -> Tensors:
        """Watch the float `results`. `step` is their VJP, for the slots `sources`."""
        tracked = [Tracked(y, self, next(self._slots)) for y in results]
        self._steps.append(([y.slot for y in tracked], sources, step))
        return [y if y.dtype.kind in "fcV" else y.value for y in tracked]

    def backward(self, end: Tracked, one: Tensor, add: Callable[..., Tensor]) -> dict[int, Tensor]:
        """Give the gradients of `end` by slot, and let go of the record on the way."""
        grads = {end.slot: one}
        while self._steps:
            results, sources, step = self._steps.pop()
            upstream = [grads.pop(slot, None) for slot in results]
            if upstream[0] is not None or any(g is not None for g in upstream):
                for slot, g in zip(sources, step(upstream), strict=True):
                    if g is not None:
                        grads[slot] = add(grads[slot], g) if slot in grads else g
        return grads

    def close(self) -> None:
        """Make what is left of the tracked tensors act as plain ones."""
        self.is_open = False
        self._steps.clear()


def innermost(args: Iterable[Any]) -> Tape | None:
    """Give the tape of the highest level among those of `args`."""
    top = None
    for x in args:
        if type(x) is Tracked and (top is None or x.tape.level > top.level):
            top = x.tape
    return top
