"""Shards that all processes write at once, through Orbax."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from cornu.common.lazy import optional
from cornu.common.types import Tensor


def _orbax() -> Any:
    return optional("orbax.checkpoint", "orbax", "A sharded backup on JAX")


def writer(folder: str, tensors: dict[str, Tensor]) -> Callable[[], None] | None:
    """See `DistributedContext.shard_writer`."""
    if "://" in folder:  # Orbax has clients of its own, which know nothing of fsspec's settings
        return None
    try:
        orbax = _orbax()
    except ImportError:
        return None
    checkpointer = orbax.AsyncCheckpointer(orbax.PyTreeCheckpointHandler())
    checkpointer.save(os.path.abspath(folder), tensors)
    return checkpointer.close  # type: ignore[no-any-return]


def reader(folder: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """See `Engine.shard_reader`."""
    orbax = _orbax()
    path = optional("etils.epath", "orbax", "Orbax").Path(os.path.abspath(folder))

    def options(like: Any) -> Any:
        if like is None:
            return orbax.RestoreArgs(restore_type=np.ndarray)
        return orbax.ArrayRestoreArgs(jax.Array, sharding=like.sharding, global_shape=like.shape)

    def read(wanted: dict[str, Any]) -> dict[str, Any]:
        each = {key: options(like) for key, like in wanted.items()}
        args = orbax.args.PyTreeRestore(dict.fromkeys(wanted, 0), each, partial_restore=True)
        # Unlike a checkpointer, its handler does not wait for the other processes.
        return dict(orbax.PyTreeCheckpointHandler().restore(path, args=args))

    return read
