"""Ways to spread a model and its data over a mesh."""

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
    """Splits each batch along one axis of a mesh, and says how variables are split."""

    def __init__(
        self, device_mesh: DeviceMesh, batch_dim_name: str, auto_shard_dataset: bool
    ) -> None:
        device_mesh._size(batch_dim_name)
        self._device_mesh, self._batch_dim_name = device_mesh, batch_dim_name
        self.auto_shard_dataset = auto_shard_dataset

    @property
    def device_mesh(self) -> DeviceMesh:
        """The devices."""
        return self._device_mesh

    @property
    def batch_dim_name(self) -> str:
        """The mesh's axis that batches are split over."""
        return self._batch_dim_name

    @property
    def num_model_replicas(self) -> int:
        """The devices along that axis."""
        return self._device_mesh._size(self._batch_dim_name)

    @property
    def num_processes(self) -> int:
        """Those of the job."""
        context = self._context_on(local.engine.concrete)
        return context.processes if context else 1

    @property
    def num_data_shards(self) -> int:
        """How many parts the data has, if you split it among the processes yourself."""
        return min(self.num_model_replicas, self.num_processes)

    @property
    def data_shard_id(self) -> int:
        """Which of those parts is this process's."""
        context = self._context_on(local.engine.concrete)
        return self._shard_of(context.process, context.processes) if context else 0

    def _shard_of(self, process: int, processes: int) -> int:
        mesh = self._device_mesh
        first_device = np.unravel_index(process * mesh.devices.size // processes, mesh.shape)
        row = int(first_device[mesh.axis_names.index(self._batch_dim_name)])
        return row * min(self.num_model_replicas, processes) // self.num_model_replicas

    def get_data_layout(self, data_shape: Sequence[int | None]) -> TensorLayout:
        """Give the layout of a batch of that shape."""
        axes = [self._batch_dim_name, *[None] * len(data_shape)][: len(data_shape)]
        return TensorLayout(axes, self._device_mesh)

    def get_variable_layout(self, variable: Variable) -> TensorLayout:
        """Give the layout that a variable was made with, or else the one for its path."""
        given = variable._layout
        if isinstance(given, Variable):
            return self.get_variable_layout(given)
        if not isinstance(given, TensorLayout) and variable._follows_path:
            given = self.get_tensor_layout(variable.path)
        axes = given.axes if isinstance(given, TensorLayout) else [None] * len(variable.shape)
        return TensorLayout(axes, self._device_mesh)

    def get_tensor_layout(self, path: str) -> TensorLayout | None:
        """Give the layout for a path, if there is one."""
        return None

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Make this the distribution until the block ends. Models that are made in it keep it."""
        before = distribution()
        set_distribution(self)
        try:
            yield
        finally:
            set_distribution(before)

    def _context_on(self, engine: Engine) -> DistributedContext | None:
        if (context := self._device_mesh._context_on(engine, self._batch_dim_name)) is not None:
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
    """Gives every device the whole model, and a part of each batch.

    Args:
        device_mesh: A mesh, whose first axis the batches are split over.
        devices: Instead, some of `list_devices`; by default all.
        auto_shard_dataset: Whether every process is given the same batches, and takes its own rows
            of each. If not, each is given different data, and a batch is what they have together.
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
    """Splits variables over the mesh too, on JAX and torch. Optimizers' slots follow their weights.

    Args:
        layout_map: Their layouts, and the mesh.
        batch_dim_name: The mesh's axis that batches are split over; by default the first.
        auto_shard_dataset: See `DataParallel`.
        device_mesh: For a `layout_map` that has none.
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
    """Give the active distribution."""
    return settings.distribution  # type: ignore[no-any-return]


def set_distribution(value: Distribution | None) -> None:
    """Spread the models that are made or run from now on; with None, those made no longer."""
    if value is not None:
        if not isinstance(value, Distribution):
            raise ValueError(f"Pass a DataParallel, a ModelParallel or None, not {value!r}.")
        value._context_on(local.engine.concrete)  # all processes are here together
    settings.change(distribution=value)
