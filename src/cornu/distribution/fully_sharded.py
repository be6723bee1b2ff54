"""Fully sharded data parallelism, with layouts that follow from the variables' shapes."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu.common import errors
from cornu.core.variable import Variable
from cornu.distribution.cluster import list_devices
from cornu.distribution.layouts import DeviceMesh, TensorLayout
from cornu.distribution.strategies import Distribution

_FEWEST_VALUES = 1 << 12  # fewer are not worth a collective of their own


def _is_large(variable: Variable) -> bool:
    return len(variable.shape) > 1 and math.prod(variable.shape) >= _FEWEST_VALUES


class FullyShardedDataParallel(Distribution):
    """Data parallelism in which each device holds only a shard of the model (FSDP, or ZeRO-3).

    Weights, their gradients and the optimizer's state are split over the devices, and so is each
    batch. No layout has to be written: a weight is split along its first axis that the number of
    shards divides. Vectors, weights of fewer than 4,096 values, and with a warning those without
    such an axis, are replicated. It runs on JAX and torch.

    Make the model while the distribution is active, so that no device ever holds all of it.
    Results, metrics, logs and saving are as with `DataParallel`.

    Args:
        devices: Some of the names from `list_devices`. By default, all.
        shard_size: The number of neighbouring devices that share one copy of the model. By default
            all do. With the number in one machine, weights are gathered only inside machines, and
            only gradients cross between them (hybrid sharding).
        auto_shard_dataset: As for `DataParallel`.

    Example:
        >>> with cornu.distribution.FullyShardedDataParallel().scope():
        ...     model = cornu.Sequential([cornu.Input((64,)), cornu.layers.Dense(64)])
        >>> model.predict(np.ones((8, 64)), verbose=0).shape
        (8, 64)
    """

    def __init__(
        self,
        devices: Sequence[Any] | None = None,
        shard_size: int | None = None,
        auto_shard_dataset: bool = True,
    ) -> None:
        devices = list_devices() if devices is None else devices
        count = int(np.size(devices))
        self._shards = (
            count if shard_size is None else errors.whole_number("shard_size", shard_size)
        )
        if count % self._shards:
            raise ValueError(f"shard_size={shard_size} does not divide the {count} devices.")
        if self._shards == count:
            mesh = DeviceMesh((count,), ["shard"], devices)
        else:
            mesh = DeviceMesh((count // self._shards, self._shards), ["replica", "shard"], devices)
        super().__init__(mesh, mesh.axis_names[0], auto_shard_dataset)
        self._batch_axes = tuple(mesh.axis_names)

    @property
    def num_model_replicas(self) -> int:
        """The number of parts of a batch: one for each device."""
        return int(self._device_mesh.devices.size)

    def _shard_of(self, process: int, processes: int) -> int:
        return process

    def _layout_for(self, variable: Variable) -> TensorLayout | None:
        fits = [at for at, size in enumerate(variable.shape) if not size % self._shards]
        if not (fits and _is_large(variable)):
            return None
        axes = ["shard" if at == fits[0] else None for at in range(len(variable.shape))]
        return TensorLayout(axes, self._device_mesh)

    def _check(self, model: Any) -> None:
        if whole := [v.path for v in model.weights if _is_large(v) and not self._layout_for(v)]:
            warnings.warn(
                f"No axis of {whole} divides into {self._shards} shards, so each device holds "
                "them whole. Round one of their sizes up.",
                stacklevel=2,
            )
