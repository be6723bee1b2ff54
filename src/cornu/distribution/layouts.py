"""Meshes of devices, and the layouts that shard tensors over them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu.common import errors
from cornu.common.errors import BackendError, ShapeError
from cornu.common.path_map import PathMap
from cornu.common.state import local
from cornu.common.types import Shape, Tensor, TensorLike
from cornu.core.conversion import static_shape, to_host, to_tensor
from cornu.core.symbolic import KerasTensor
from cornu.core.variable import Variable
from cornu.distribution.cluster import list_devices
from cornu.engines.base import Array, Engine
from cornu.engines.base.distributed import DistributedContext, ShardingSpec
from cornu.random.seeds import agree_on_seeds


def _name(device: Any) -> str:
    return str(device).lower() if isinstance(device, str) else f"{device.platform}:{device.id}"


class DeviceMesh:
    """A grid of devices with named axes, over which batches and weights are sharded.

    Eight GPUs in a mesh of shape `(2, 4)` with the axes `["batch", "model"]` can hold two replicas
    of a model, each sharded over four GPUs. A `TensorLayout` refers to the axes by name.

    On torch, and on TensorFlow with several processes, a mesh has to include every device.

    Args:
        shape: The number of devices along each axis.
        axis_names: A different name for each axis.
        devices: As many different devices as the shape holds, which fill it row by row: names from
            `list_devices`, or JAX's device objects. By default, all that `list_devices` gives.

    Example:
        >>> count = cornu.distribution.get_device_count()
        >>> mesh = cornu.distribution.DeviceMesh((1, count), ["batch", "model"])
        >>> mesh.axis_names, mesh.devices.shape == (1, count)
        (['batch', 'model'], True)
    """

    def __init__(
        self, shape: Sequence[int], axis_names: Sequence[str], devices: Any = None
    ) -> None:
        if not len(shape) or len(shape) != len(axis_names) or len(set(axis_names)) != len(shape):
            raise ValueError(
                f"A mesh needs a different name for each axis, but has {axis_names} for {shape}."
            )
        self._shape = tuple(errors.whole_number("shape", size) for size in shape)
        self._axis_names = list(axis_names)
        given = np.array(list_devices() if devices is None else devices, object).ravel()
        names = list(map(_name, given))
        if len(names) != math.prod(self._shape) or len(set(names)) != len(names):
            raise ValueError(
                f"A mesh of shape {self._shape} needs {math.prod(self._shape)} different devices, "
                f"not {names}."
            )
        self._devices = np.array(names).reshape(self._shape)
        self._contexts: dict[tuple[Engine, tuple[str, ...]], DistributedContext | None] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of devices along each axis."""
        return self._shape

    @property
    def axis_names(self) -> list[str]:
        """The name of each axis."""
        return list(self._axis_names)

    @property
    def devices(self) -> Array:
        """The names of the devices, in a NumPy array of the mesh's shape."""
        return self._devices.copy()

    @property
    def backend_mesh(self) -> Any:
        """JAX's `Mesh`, torch's `DeviceMesh` or TensorFlow's strategy; None if there is none."""
        return getattr(self._context_on(local.engine.concrete), "mesh", None)

    def _size(self, axis: str) -> int:
        if axis not in self._axis_names:
            raise errors.unknown("axis of the mesh", axis, self._axis_names)
        return self._shape[self._axis_names.index(axis)]

    def _context_on(
        self, engine: Engine, batch_axes: tuple[str, ...] = ()
    ) -> DistributedContext | None:
        key = engine, batch_axes or (self._axis_names[0],)
        if key not in self._contexts:
            known = engine.devices(self._devices.flat[0].partition(":")[0])
            absent = [name for name in self._devices.ravel().tolist() if name not in known]
            if absent and type(engine).distributed_context is not Engine.distributed_context:
                raise BackendError(
                    f"The mesh has {absent}, but the {engine.name} backend has only {known}. Make "
                    "it of `list_devices()`. On torch, start a process for each device."
                )
            with engine.outside_trace():
                self._contexts[key] = context = engine.distributed_context(
                    self._devices, self._axis_names, key[1]
                )
                if context is not None:
                    agree_on_seeds(context.gather)
        return self._contexts[key]

    def __repr__(self) -> str:
        return f"<DeviceMesh shape={self._shape}, axis_names={self._axis_names}>"


class TensorLayout:
    """How a tensor is sharded over a mesh: one mesh axis, or None, for each of its axes.

    With `(None, "model")`, the columns of a matrix are divided evenly among the devices along the
    mesh's axis "model", and each device has all rows of its columns. Along the mesh's other axes
    the tensor is replicated. TensorFlow cannot shard tensors.

    Args:
        axes: For each axis of the tensor, the name of the mesh axis that it is sharded over, or
            None to keep it whole. Axes that are left out at the end stay whole. No name may occur
            twice, and the size of a sharded axis must be a multiple of the mesh axis's size.
        device_mesh: The mesh. It can also be set later, once; a `LayoutMap` sets its own.

    Example:
        >>> count = cornu.distribution.get_device_count()
        >>> mesh = cornu.distribution.DeviceMesh((count,), ["model"])
        >>> cornu.distribution.TensorLayout((None, "model"), mesh).axes
        (None, 'model')
    """

    def __init__(self, axes: Sequence[str | None], device_mesh: DeviceMesh | None = None) -> None:
        self._axes, self._device_mesh = tuple(axes), None
        named = [axis for axis in self._axes if axis is not None]
        if isinstance(axes, str) or len(set(named)) != len(named):
            raise ValueError(f"`axes` must be a tuple that has no name twice, not {axes!r}.")
        if device_mesh is not None:
            self.device_mesh = device_mesh

    _device_mesh: DeviceMesh | None

    @property
    def axes(self) -> tuple[str | None, ...]:
        """For each axis of the tensor, the name of a mesh axis or None."""
        return self._axes

    @property
    def device_mesh(self) -> DeviceMesh | None:
        """The mesh that the axes belong to, or None. It can be set once."""
        return self._device_mesh

    @device_mesh.setter
    def device_mesh(self, mesh: DeviceMesh) -> None:
        if self._device_mesh is not None:
            raise ValueError(f"{self!r} has a mesh already. Make another layout.")
        for axis in filter(None, self._axes):
            mesh._size(axis)
        self._device_mesh = mesh

    @property
    def _mesh(self) -> DeviceMesh:
        if self._device_mesh is None:
            raise ValueError(f"{self!r} has no `device_mesh`. Give it one.")
        return self._device_mesh

    @property
    def backend_layout(self) -> Any:
        """JAX's `NamedSharding`, or torch's placements; None on a backend with one device."""
        context = self._mesh._context_on(local.engine.concrete)
        return context and context.native_layout(self._axes)

    def _split_of(self, shape: Shape, what: str) -> ShardingSpec:
        """Check a tensor's shape, and leave out the axes that split nothing."""
        if len(self._axes) > len(shape):
            raise ShapeError(f"{what} has shape {shape}, too few axes for the layout {self._axes}.")
        for size, axis in zip(shape, self._axes, strict=False):
            if axis is not None and size is not None and size % (parts := self._mesh._size(axis)):
                raise ShapeError(
                    f"{what} has shape {shape}, and the layout {self._axes} does not divide it: "
                    f"{size} is no multiple of the {parts} devices along {axis!r}. Change the "
                    "size, or split another axis."
                )
        return self._axes if any(axis and self._mesh._size(axis) > 1 for axis in self._axes) else ()

    def _place(
        self, variable: Variable, engine: Engine
    ) -> tuple[DistributedContext | None, ShardingSpec]:
        split = self._split_of(variable.shape, f"Variable '{variable.path}'")
        return self._mesh._context_on(engine), split

    def __repr__(self) -> str:
        return f"<TensorLayout axes={self._axes}>"


class LayoutMap(PathMap[Any]):
    """A dict that tells `ModelParallel` how to shard each variable, by the variable's path.

    A key is a path, such as "net/dense/kernel", or a regular expression that has to match a whole
    path. A value is a `TensorLayout`, or a tuple of axis names from which one is made. Print
    `variable.path` for each of `model.weights` to see the paths.

    Looking up a path gives the layout of an equal key, or else of the one pattern that matches. If
    none does, it gives None, and the variable is replicated. Several matching patterns are an
    error, and so is setting a key twice.

    On JAX, a layer's path followed by "/output" sets the layout of that layer's outputs in a
    compiled step.

    Args:
        device_mesh: The mesh for the layouts that have none of their own.

    Example:
        >>> count = cornu.distribution.get_device_count()
        >>> mesh = cornu.distribution.DeviceMesh((1, count), ["batch", "model"])
        >>> layouts = cornu.distribution.LayoutMap(mesh)
        >>> layouts[".*dense.*/kernel"] = (None, "model")
        >>> layouts["net/dense_1/kernel"].axes, layouts["net/dense_1/bias"]
        ((None, 'model'), None)
    """

    def __init__(self, device_mesh: DeviceMesh | None) -> None:
        self._device_mesh = device_mesh
        super().__init__(None)

    @property
    def device_mesh(self) -> DeviceMesh | None:
        """The mesh of the layouts that have none of their own."""
        return self._device_mesh

    def _default(self) -> None:
        return None

    def _checked(self, value: Any) -> TensorLayout:
        layout = TensorLayout(value) if isinstance(value, (tuple, list)) else value
        if not isinstance(layout, TensorLayout):
            raise ValueError(f"A layout is a tuple of axis names or a TensorLayout, not {value!r}.")
        if layout.device_mesh is None and self._device_mesh is not None:
            layout.device_mesh = self._device_mesh
        return layout


def distribute_tensor(tensor: TensorLike, layout: TensorLayout) -> Tensor:
    """Shard a tensor over the devices of a mesh.

    On JAX it also works inside a compiled function, where it is a sharding constraint for the
    compiler. Inside a distributed step on torch or TensorFlow, each replica has tensors of its
    own, which are returned unchanged. So is a symbolic `KerasTensor`.

    Args:
        tensor: The tensor or array. With several processes, each has to pass the same values.
        layout: A `TensorLayout` that has a mesh. On JAX, also a `jax.sharding.Sharding`.

    Returns:
        A tensor of the same shape and values, of which each device holds only its shard.

    Raises:
        ShapeError: If the layout has more axes than the tensor, or does not divide it evenly.
        BackendError: On TensorFlow, if the layout would shard the tensor.

    Example:
        >>> count = cornu.distribution.get_device_count()
        >>> mesh = cornu.distribution.DeviceMesh((count,), ["batch"])
        >>> by_rows = cornu.distribution.TensorLayout(("batch", None), mesh)
        >>> tuple(cornu.distribution.distribute_tensor(ops.ones((8, 3)), by_rows).shape)
        (8, 3)
    """
    engine = local.engine
    if isinstance(tensor, KerasTensor) or engine.abstract or local.replica is not None:
        return tensor
    x = tensor if isinstance(tensor, np.ndarray) else to_tensor(tensor)
    if not isinstance(layout, TensorLayout):
        if not engine.takes_layout(layout):
            raise ValueError(f"`layout` must be a TensorLayout, not {layout!r}.")
        return engine.lay_out(to_tensor(x), layout)
    shape = (None,) * len(x.shape) if engine.tracing() else static_shape(x)  # a compiler can pad
    split = layout._split_of(shape, "The tensor")
    if (context := layout._mesh._context_on(engine.concrete)) is None:
        return to_tensor(x)
    return context.lay_out(to_host(x) if isinstance(x, np.ndarray) else x, split)
