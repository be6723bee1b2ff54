"""Notices the next use of some tensors' memory, by cornu's ops or by a user's own torch code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from cornu.common.types import Tensor
from cornu.engines.base import Tensors
from cornu.engines.torch import _compat
from cornu.engines.torch.modes import tracing

_BACKWARD = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)


def _memory(x: Tensor) -> int | None:
    is_plain = type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout is torch.strided
    return x.untyped_storage().data_ptr() if is_plain and not _compat.functorch_level() else None


class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Implements `Engine.watch`."""

    def __init__(self, tensors: Tensors, before_use: Callable[[], None]) -> None:
        super().__init__()
        self._memory, self._before_use = {None, *map(_memory, tensors)}, before_use

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._memory and self._uses(func, (args, kwargs)):
            self._memory = set()
            self._before_use()
        return func(*args, **(kwargs or {}))

    def _uses(self, func: Any, arguments: Any) -> bool:
        # An attribute is no value, or a view that is watched too. `zero_grad` sets one.
        name = getattr(func, "__name__", "")
        if name == "__get__" or (name == "__set__" and func.__self__.__name__ == "grad"):
            return False
        if func in _BACKWARD or tracing():
            return True
        tensors = (x for x in _compat.tree_leaves(arguments) if isinstance(x, torch.Tensor))
        return any(_memory(x) in self._memory for x in tensors)


def watch(tensors: Tensors, before_use: Callable[[], None]) -> Watch | None:
    """See `Engine.watch`. Modes are a stack, so one that is open would be closed out of turn."""
    if _compat.function_mode_count() or tracing() or None in map(_memory, tensors):
        return None
    return Watch(tensors, before_use)
