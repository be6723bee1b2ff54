"""A variable's `tf.Variable`, which fails while the variable is on another engine.

A graph that has captured one runs without Python, so it cannot fetch the variable back. Nor is it
enough to empty the variable, since `v.assign(v + 1)` would pass. Only a resource of another dtype
makes every op fail, and only one that has a name can be replaced by such.
"""

from __future__ import annotations

import itertools
from typing import Any

import tensorflow as tf

from cornu.common.types import Tensor
from cornu.engines.base import Fetch
from cornu.engines.tensorflow import _compat

if "_numbers" not in globals():
    _numbers = itertools.count()


def make_storage(value: Tensor, released: Any) -> Tensor:
    """Give a `tf.Variable` with this value: the one that `release` was given, if any."""
    if released is not None:
        _replace(released, value)
        return released
    if tf.distribute.has_strategy():
        return tf.Variable(value, trainable=False)
    return _compat.named_variable(value, f"cornu_variable_{next(_numbers)}")


def release(storage: Tensor, fetch: Fetch, owner: object) -> Tensor | None:
    """See `Engine.release`."""
    copies = getattr(storage, "values", None)  # those of a strategy, which makes its own anew
    for copy in copies or (storage,):
        _replace(copy, tf.zeros(0, tf.string if _compat.is_named(copy) else copy.dtype))
    return None if copies else storage


def _replace(storage: Tensor, value: Tensor) -> None:
    if _compat.is_named(storage):
        _compat.variable_ops.destroy_resource_op(storage.handle)
    _compat.variable_ops.assign_variable_op(storage.handle, value)


def read(storage: Tensor) -> Tensor:
    """See `Engine.read`."""
    if type(storage) is not _compat.ResourceVariable or not tf.executing_eagerly():
        return storage
    return _compat.variable_ops.read_variable_op(storage.handle, storage.dtype)


def is_taping() -> bool:
    """See `Engine.is_taping`."""
    return bool(_compat.could_possibly_record())
