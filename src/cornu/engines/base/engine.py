"""`Engine`, which puts the abilities together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cornu.engines.base.compiler import Compiler
from cornu.engines.base.distributed import Distributed
from cornu.engines.base.pipelines import Pipelines
from cornu.engines.base.storage import Storage


class Engine(Compiler, Storage, Distributed, Pipelines):
    """One backend. Subclass it to add another.

    A subclass sets `name` and `tensor_class`, defines `from_numpy` and `to_numpy`, and provides
    each name in `PRIMITIVES`, as a method or with `adopt`. Its `__init__` calls this one, and then
    `use_dtypes`. Another package registers the class in the entry point group "cornu.engines",
    under the name that `cornu.set_backend` is to take. cornu makes one instance of it.

    Attributes:
        fused: Kernels, which compute a composite op faster than its primitives would, by the op's
            name. See `KernelTable`.
        concrete: The engine that holds the values. It is this one, except on an engine that wraps
            another in order to infer shapes, record a graph or take gradients.
    """

    def __init__(self) -> None:
        super().__init__()
        self.fused: dict[str, Callable[..., Any]] = {}
        self.concrete = self

    def adopt(self, module: Any, names: str, **renamed: str) -> None:
        """Use functions of `module` as primitives.

        Args:
            module: Where the functions are.
            names: The primitives that it has under the same name, separated by spaces.
            **renamed: The others, as in `concatenate="cat"`.
        """
        for ours, theirs in {**{name: name for name in names.split()}, **renamed}.items():
            setattr(self, ours, getattr(module, theirs))

    def as_one(self, composite: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Call a composite op, a pure function of `args`, compiled as one kernel if possible."""
        return composite(*args)
