"""Data parallelism and model parallelism: how a model and its batches are put on a mesh."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cornu import tree
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Nest, Tensor
from cornu.core.call_stack import current_path
from cornu.core.logits import pass_logits
from cornu.core.masks import get_mask, set_mask
from cornu.core.variable import Variable
from cornu.distribution.cluster import list_devices
from cornu.distribution.layouts import DeviceMesh, LayoutMap, TensorLayout, distribute_tensor
from cornu.engines.base import Engine
from cornu.engines.base.distributed import DistributedContext, ShardingSpec


class Distribution:
    """The base of the distributions, which shard batches along a mesh axis.

    Args:
        device_mesh: The devices.
        batch_dim_name: The mesh axis that batches are sharded over.
        auto_shard_dataset: Whether every process reads the same batches and takes its own rows.
    """

    def __init__(
        self, device_mesh: DeviceMesh, batch_dim_name: str, auto_shard_dataset: bool
    ) -> None:
        device_mesh._size(batch_dim_name)
        self._device_mesh, self._batch_dim_name = device_mesh, batch_dim_name
        self._batch_axes: tuple[str, ...] = (batch_dim_name,)
        self.auto_shard_dataset = auto_shard_dataset

    @property
    def device_mesh(self) -> DeviceMesh:
        """The mesh of the devices that are used."""
        return self._device_mesh

    @property
    def batch_dim_name(self) -> str:
        """The name of the mesh axis that batches are sharded over."""
        return self._batch_dim_name

    @property
    def num_model_replicas(self) -> int:
        """The number of copies of the model: the size of the mesh's batch axis."""
        return self._device_mesh._size(self._batch_dim_name)

    @property
    def num_processes(self) -> int:
        """The number of processes in the job."""
        context = self._context_on(local.engine.concrete)
        return context.processes if context else 1

    @property
    def num_data_shards(self) -> int:
        """The number of parts to divide your dataset into, with `auto_shard_dataset=False`.

        It is less than `num_processes` if one copy of the model spans several processes.
        """
        return min(self.num_model_replicas, self.num_processes)

    @property
    def data_shard_id(self) -> int:
        """Which of the `num_data_shards` parts this process has to read, from zero."""
        context = self._context_on(local.engine.concrete)
        return self._shard_of(context.process, context.processes) if context else 0

    def _shard_of(self, process: int, processes: int) -> int:
        mesh = self._device_mesh
        first_device = np.unravel_index(process * mesh.devices.size // processes, mesh.shape)
        row = int(first_device[mesh.axis_names.index(self._batch_dim_name)])
        return row * min(self.num_model_replicas, processes) // self.num_model_replicas

    def get_data_layout(self, data_shape: Sequence[int | None]) -> TensorLayout:
        """Give the layout of a batch: its first axis is sharded over the mesh's batch axis.

        Args:
            data_shape: The shape of the batch. Only its number of axes matters.
        """
        axes = [self._batch_dim_name, *[None] * len(data_shape)][: len(data_shape)]
        return TensorLayout(axes, self._device_mesh)

    def get_variable_layout(self, variable: Variable) -> TensorLayout:
        """Give the layout of a variable: the one that it was made with, or that for its path.

        Args:
            variable: The variable. An optimizer's slot has the layout of its weight.

        Returns:
            A layout on this mesh, whose axes are all None if the variable is replicated.
        """
        given = variable._layout
        if isinstance(given, Variable):
            return self.get_variable_layout(given)
        if not isinstance(given, TensorLayout) and variable._follows_path:
            given = self._layout_for(variable)
        axes = given.axes if isinstance(given, TensorLayout) else [None] * len(variable.shape)
        return TensorLayout(axes, self._device_mesh)

    def _layout_for(self, variable: Variable) -> TensorLayout | None:
        return self.get_tensor_layout(variable.path)

    def get_tensor_layout(self, path: str) -> TensorLayout | None:
        """Give the layout that the layout map has for a path, or None if it has none.

        Args:
            path: The path of a variable, or that of a layer followed by "/output".
        """
        return None

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Make this the active distribution inside a `with` block.

        A model that is made in the block stays distributed after it. The setting is that of
        `set_distribution`, so it applies to all threads.
        """
        before = distribution()
        set_distribution(self)
        try:
            yield
        finally:
            set_distribution(before)

    def _context_on(self, engine: Engine) -> DistributedContext | None:
        if (context := self._device_mesh._context_on(engine, self._batch_axes)) is not None:
            context.distribution = self
        return context

    def _place(
        self, variable: Variable, engine: Engine
    ) -> tuple[DistributedContext | None, ShardingSpec]:
        layout = self.get_variable_layout(variable)
        split = layout._split_of(variable.shape, f"Variable '{variable.path}'")
        return self._context_on(engine), split

    def _laid_out(self, layer: Any, outputs: Nest) -> Nest:
        """Apply the layout for a layer's outputs."""
        return outputs

    def _check(self, model: Any) -> None:
        """Report what will not work as the user means it to, before a model is run."""


class DataParallel(Distribution):
    """Data parallelism: every device has the whole model, and computes a part of each batch.

    The devices' gradients are all-reduced, so each step makes the update that one device would
    make for the whole batch. `batch_size` is the size of that global batch. It need not be a
    multiple of the number of devices: no sample is lost or counted twice. Use this whenever the
    model fits on one device. JAX and TensorFlow use all devices from one process; torch needs a
    process for each, as from `torchrun --nproc-per-node=2 train.py`.

    - Metrics and the results of `predict` are global, and the same in every process. On torch and
      TensorFlow, the variables of a metric of your own must be sums.
    - `BatchNormalization` uses the global batch on JAX, and elsewhere with `synchronized=True`.
    - On torch and TensorFlow, each replica writes its own copy of a variable, and the copies are
      combined by the variable's `aggregation`. On TensorFlow, `jit_compile=True` only warns.
    - Random numbers differ between replicas. Initial weights and the order of the data follow the
      first process, and only that one prints and writes logs. Every process has to call `save`.

    Args:
        device_mesh: The devices, as a mesh whose first axis the batches are sharded over. A mesh
            with more axes gives a warning.
        devices: Instead of a mesh, some of the names from `list_devices`. By default, all.
        auto_shard_dataset: If True, every process has to read the same batches, and takes its own
            rows of each. If False, each reads data of its own, which may differ in length, and a
            global batch is what they have together: see `num_data_shards` and `data_shard_id`.

    Example:
        >>> with cornu.distribution.DataParallel().scope():
        ...     model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2)])
        >>> model.predict(np.ones((8, 4)), verbose=0).shape
        (8, 2)
    """

    def __init__(
        self,
        device_mesh: DeviceMesh | None = None,
        devices: Sequence[Any] | None = None,
        auto_shard_dataset: bool = True,
    ) -> None:
        if device_mesh is not None and devices is not None:
            raise ValueError("Give either `device_mesh` or `devices`.")
        if device_mesh is None:
            devices = list_devices() if devices is None else devices
            device_mesh = DeviceMesh((np.size(devices),), ["batch"], devices)
        elif not isinstance(device_mesh, DeviceMesh):
            raise ValueError(f"`device_mesh` must be a DeviceMesh, not {device_mesh!r}.")
        if len(device_mesh.shape) > 1:
            warnings.warn(
                "DataParallel splits batches over the mesh's first axis only.", stacklevel=2
            )
        super().__init__(device_mesh, device_mesh.axis_names[0], auto_shard_dataset)


class ModelParallel(Distribution):
    """Model parallelism: weights are sharded over the devices, as well as batches.

    Use it when a model does not fit on one device. A device holds only its shard of each weight
    in `layout_map`, and of the optimizer's state for that weight; other weights are replicated.
    The computation is partitioned too, which is tensor parallelism. On torch that holds for
    products, convolutions, attention, embeddings and elementwise ops; any other op gathers its
    input first. TensorFlow cannot shard weights.

    Make the model while the distribution is active, so that no device ever holds all of it. Saved
    files know nothing of the mesh: they load on another, on one device, or on another backend. A
    pattern that matches no variable gives a warning when the model is first run, and a size that
    the mesh does not divide is an error. Metrics, logs and saving work as with `DataParallel`.

    Args:
        layout_map: A `LayoutMap`, which says how each variable is sharded, and over which mesh.
        batch_dim_name: The mesh axis that batches are sharded over. By default, the first.
        auto_shard_dataset: If True, every process has to read the same batches, and takes its own
            rows of each. If False, each reads part `data_shard_id` of `num_data_shards` itself.
        device_mesh: The mesh, if `layout_map` has none.

    Example:
        >>> count = cornu.distribution.get_device_count()
        >>> mesh = cornu.distribution.DeviceMesh((1, count), ["batch", "model"])
        >>> layouts = cornu.distribution.LayoutMap(mesh)
        >>> layouts[".*wide/kernel"] = (None, "model")
        >>> parallel = cornu.distribution.ModelParallel(layout_map=layouts)
        >>> with parallel.scope():
        ...     model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(16, name="wide")])
        >>> [parallel.get_variable_layout(weight).axes for weight in model.weights]
        [(None, 'model'), (None,)]
    """

    def __init__(
        self,
        *,
        layout_map: LayoutMap | None = None,
        batch_dim_name: str | None = None,
        auto_shard_dataset: bool = True,
        device_mesh: DeviceMesh | None = None,
    ) -> None:
        if not isinstance(layout_map, LayoutMap) or not (
            mesh := layout_map.device_mesh or device_mesh
        ):
            raise ValueError("`layout_map` must be a LayoutMap that has a mesh.")
        if device_mesh not in (None, mesh):
            raise ValueError("`layout_map` has another mesh. Leave out `device_mesh`.")
        super().__init__(mesh, batch_dim_name or mesh.axis_names[0], auto_shard_dataset)
        self._layout_map, self._paths = layout_map, set[str]()

    def get_tensor_layout(self, path: str) -> TensorLayout | None:
        self._paths.add(path)
        return self._layout_map[path]  # type: ignore[no-any-return]

    def _laid_out(self, layer: Any, outputs: Nest) -> Nest:
        if not any(key.endswith("output") for key in self._layout_map):
            return outputs
        layout = self.get_tensor_layout(f"{layer.path or current_path(layer.name)}/output")
        if layout is None or not local.engine.tracing():
            return outputs

        def laid_out(y: Tensor) -> Tensor:
            result = distribute_tensor(y, TensorLayout(layout.axes, self._device_mesh))
            if result is not y and (mask := get_mask(y)) is not None:
                set_mask(result, mask)
            return pass_logits(y, result)

        return tree.map_structure(laid_out, outputs, none_is_leaf=False)

    def _check(self, model: Any) -> None:
        paths = [*self._paths, *[f"{layer.path}/output" for layer in model._all_layers()]]
        idle = [
            key
            for key in self._layout_map
            if not any(key == path or re.fullmatch(key, path) for path in paths)
        ]
        if idle and model.weights:
            warnings.warn(
                f"The patterns {idle} of the LayoutMap match no variable, so they split nothing. A "
                f"pattern has to match a whole path, such as '{model.weights[0].path}'.",
                stacklevel=2,
            )


def distribution() -> Distribution | None:
    """Give the active distribution, such as a `DataParallel`, or None if there is none.

    Example:
        >>> parallel = cornu.distribution.DataParallel()
        >>> with parallel.scope():
        ...     cornu.distribution.distribution() is parallel
        True
    """
    return settings.distribution  # type: ignore[no-any-return]


def set_distribution(value: Distribution | None) -> None:
    """Distribute the models that are made or run from now on, in all threads.

    In a job of several processes, each has to make this call, before it makes the model.

    Args:
        value: A `DataParallel`, `FullyShardedDataParallel` or `ModelParallel`. With None, new
            models are no longer distributed, while those that are keep their devices.

    Example:
        >>> cornu.distribution.set_distribution(cornu.distribution.DataParallel())
        >>> cornu.distribution.distribution().batch_dim_name
        'batch'
        >>> cornu.distribution.set_distribution(None)
    """
    if value is not None:
        if not isinstance(value, Distribution):
            raise ValueError(f"Pass a distribution such as DataParallel, or None, not {value!r}.")
        value._context_on(local.engine.concrete)  # all processes are here together
    settings.change(distribution=value)
