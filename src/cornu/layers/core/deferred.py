"""Logits that a model's last layer leaves to the loss, which computes them in chunks."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from cornu import activations, tree
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.conversion import to_numpy
from cornu.core.masks import get_mask, set_mask
from cornu.engines.operators import Operators
from cornu.layers.base.calling import can_bypass
from cornu.ops.nn.linear_crossentropy import Projection


class DeferredLogits(Operators):
    """Stands for a layer's output. Whatever else uses it has it computed after all."""

    def __init__(self, layer: Any, projection: Projection, is_softmax: bool) -> None:
        self.layer, self.projection, self.is_softmax = layer, projection, is_softmax
        self.dtype, self.is_used = projection.x.dtype, False
        self._keras_mask = self._cornu_logits = None  # so that looking for them is no use of it

    @property
    def shape(self) -> tuple[Any, ...]:
        return (*self.projection.x.shape[:-1], self.projection.kernel.shape[1])

    def _as_tensor(self) -> Tensor:
        self.is_used = True
        logits = self.projection.logits()
        y = activations.softmax(logits) if self.is_softmax else logits
        set_mask(y, get_mask(self))
        return y

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(to_numpy(self._as_tensor()), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._as_tensor(), name)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree.map_structure(computed, (args, kwargs or {}))
        return func(*args, **kwargs)


def computed(x: Any) -> Any:
    """Give `x`, as a tensor if it was deferred."""
    return x._as_tensor() if type(x) is DeferredLogits else x


class Deferral:
    """Asks some layers for `DeferredLogits`, while it is `local.deferral`."""

    def __init__(self, layers: Collection[Any], always: bool) -> None:
        self._layers, self._always, self._scope = layers, always, local.variable_scope
        self.made: list[DeferredLogits] = []

    def offer(self, layer: Any, projection: Projection, activation: Any) -> DeferredLogits | None:
        """Give what stands for the layer's output, or None if the layer has to compute that."""
        is_softmax = activation is activations.softmax
        if layer not in self._layers or not (is_softmax or activation is activations.linear):
            return None
        # Only tensors can leave a transform, such as `remat`, which has a scope of its own.
        if local.variable_scope is not self._scope or layer._is_users or not can_bypass(layer):
            return None
        if not (self._always or projection.needs_chunks()):
            return None
        self.made.append(DeferredLogits(layer, projection, is_softmax))
        return self.made[-1]
