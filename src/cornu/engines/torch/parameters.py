"""A variable's `Parameter`, which keeps working while the variable is on another engine.

cornu keeps only a weak reference to it then, so its memory is freed unless a user holds it.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch

from cornu.common.errors import BackendError
from cornu.common.types import Tensor
from cornu.engines.base import Fetch
from cornu.engines.torch import _compat
from cornu.engines.torch.random import forget_seed

_WAY_BACK = "_cornu_way_back"


def local_shard(x: Tensor) -> Tensor:
    """Give this process's part of a DTensor, and any other tensor as it is."""
    return _compat.once_arrived(x.to_local()) if hasattr(x, "to_local") else x


def sharded_like(part: Tensor, model: Tensor) -> Tensor:
    """Undo `local_shard(model)`, for another tensor."""
    if not hasattr(model, "to_local"):
        return part
    return type(model).from_local(part, model.device_mesh, model.placements, run_check=False)


def make_storage(value: Tensor, released: Any) -> Tensor:
    """Give a `Parameter` with this value: the one that `release` was given, if it is alive."""
    reference, grad, hook = released or (lambda: None, None, None)
    if (storage := reference()) is None:
        storage = torch.nn.Parameter(value, requires_grad=False)
        storage.grad = None if grad is None else grad.to(value.device)
        return storage
    if hook is not None:
        hook.remove()
    with _compat.disable_subclass_dispatch():
        storage.data.copy_(value)
    forget_seed(storage)  # that write has left its version as it was
    _wake(storage)
    return storage


def release(storage: Tensor, fetch: Fetch, owner: object) -> Any:
    """See `Engine.release`."""
    is_split = hasattr(storage, "to_local")  # a DTensor, which cannot be filled again
    released = weakref.ref(storage), storage.grad, forward_gradients(storage, fetch)
    if owner is not None:
        storage.__dict__[_WAY_BACK] = fetch, owner
        storage.__class__ = _outdated(storage.__class__)
    return None if is_split else released


def forward_gradients(stand_in: Tensor, fetch: Fetch) -> Any:
    """Have what `backward` leaves on a replica, or on old storage, go to the variable itself."""

    def forward(tensor: Tensor) -> None:
        grad = tensor.grad
        if (storage := fetch()) is not None and storage is not tensor:
            storage.grad = grad if storage.grad is None else storage.grad + grad
            tensor.grad = None

    return stand_in.register_post_accumulate_grad_hook(forward) if stand_in.requires_grad else None


def _wake(storage: Tensor) -> None:
    storage.__dict__.pop(_WAY_BACK, None)
    storage.__class__ = getattr(type(storage), "_cornu_awake", type(storage))


def _bring_back(storage: Tensor) -> None:
    fetch, owner = vars(storage).get(_WAY_BACK, (None, None))
    if fetch is None:  # a copy of one that was outdated
        _wake(storage)
    elif fetch() is not storage:
        raise BackendError(
            f"This is no longer the Parameter of '{owner.path}', which has moved to other devices. "
            "Take it again, from `variable.value` or `layer.parameters()`."
        )


@functools.cache
def _outdated(awake: type) -> type:
    """Make the subclass whose instances fetch their variable before torch does anything to them."""

    def torch_function(cls: type, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for x in _compat.tree_leaves((args, kwargs)):
            if hasattr(type(x), "_cornu_awake"):
                _bring_back(x)
        return func(*args, **(kwargs or {}))

    members = {
        "__slots__": (),
        "_cornu_awake": awake,
        "__torch_function__": classmethod(torch_function),
    }
    return type(awake)(awake.__name__, (awake,), members)
