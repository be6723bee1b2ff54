"""The registry of ops, of the composites behind them, and of engines' kernels for those.

Everything is keyed by the name that it was registered under, so code can move between files.

- An *op* is a public function of `cornu.ops`.
- A *composite* is a pure function of tensors, written once on the engines' primitives.
- A *kernel* is an engine's faster way to compute a composite, for the arguments that it suits.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from cornu.common.state import scoped

F = TypeVar("F", bound=Callable[..., Any])
Predicate = Callable[..., Any]

# Filled by `cornu.ops`. Lower levels call ops through these, as in `OPS["add"](x, y)`.
if "OPS" not in globals():  # other modules hold them, so a reload must not replace them
    OPS: dict[str, Callable[..., Any]] = {}
    COMPOSITES: dict[str, Callable[..., Any]] = {}


def register(table: dict[str, Callable[..., Any]], name: str, fn: F) -> F:
    """Enter `fn` in `OPS` or `COMPOSITES`. A name is given once, unless its module is reloaded."""
    if name in table and table[name].__module__ != fn.__module__:
        raise ValueError(f"{name!r} is registered already. Give one of the two another name.")
    table[name] = fn
    return fn


def number_positions(composite: Callable[..., Any]) -> list[int]:
    """List the arguments that are floats. Kernels do not take a tensor in place of one."""
    code, hints = composite.__code__, composite.__annotations__
    names = code.co_varnames[: code.co_argcount]
    return [at for at, name in enumerate(names) if hints[name].startswith("float")]


class KernelTable(dict[str, Callable[..., Any]]):
    """An engine's kernels, by the name of their composite.

    A kernel gets all arguments by position, and gives the composite's values and gradients. If
    only its result can tell that it does not suit, it returns `NotImplemented`.

    Args:
        when: A condition for all kernels of the table, beside their own.

    Example:
        >>> kernels = KernelTable()
        >>> @kernels.register("relu", when=lambda x: x.dtype == "float32")
        ... def relu(x):
        ...     return np.maximum(x, 0)
        >>> kernels["relu"](np.int32([1]))
        NotImplemented
    """

    def __init__(self, when: Predicate | None = None) -> None:
        super().__init__()
        self._when = when

    def add(self, name: str, kernel: Callable[..., Any], when: Predicate | None = None) -> None:
        """Use `kernel` for the composite `name`, on arguments for which `when` holds."""
        if name in self:
            raise ValueError(f"{name!r} has a kernel already. Merge the two.")
        self[name] = _guarded(_guarded(kernel, when), self._when)

    def register(self, name: str, when: Predicate | None = None) -> Callable[[F], F]:
        """Like `add`, as a decorator."""

        def decorate(kernel: F) -> F:
            self.add(name, kernel, when)
            return kernel

        return decorate


def _guarded(kernel: Callable[..., Any], when: Predicate | None) -> Callable[..., Any]:
    if when is None:
        return kernel
    return lambda *args: kernel(*args) if when(*args) else NotImplemented


class Dispatch(NamedTuple):
    """One call to a composite."""

    name: str
    used_kernel: bool  # else the composite ran as it is written


@contextlib.contextmanager
def record_dispatches() -> Iterator[list[Dispatch]]:
    """List the composites that this thread calls in the block, and whether a kernel served each.

    Example:
        >>> with record_dispatches() as calls:
        ...     y = ops.relu(np.float32([-1, 1]))
        >>> calls
        [Dispatch(name='relu', used_kernel=True)]
    """
    calls: list[Dispatch] = []
    with scoped(dispatches=calls):
        yield calls
