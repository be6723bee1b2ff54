"""Gathers sharded weights while they are used, and again in the backward pass, as FSDP does."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from cornu.common.types import Tensor
from cornu.engines.base import Tensors
from cornu.engines.torch import _compat, collectives, tensor_parallel

_BUCKET_BYTES = 8 << 20  # neighbours up to this size share a collective
_KEPT_BUCKETS = 2


def _gathered_axes(x: Tensor, model_axis: int | None) -> list[int]:
    """Give the axes of the mesh that a weight is sharded over, and that replicas lie along."""
    axes = (at for at, placement in enumerate(x.placements) if placement.is_shard())
    return [at for at in axes if at != model_axis and x.device_mesh.size(at) > 1]


def _gather(part: Tensor, mesh: Any, stored: Any, model_axis: int | None) -> Tensor:
    used, grads = ([kind] * mesh.ndim for kind in (Replicate(), Partial()))
    for at in range(mesh.ndim):
        if at == model_axis or mesh.size(at) == 1:
            used[at] = grads[at] = stored[at]
    # Replicas have seen different rows, so their gradients are summed.
    return collectives.redistribute(part, mesh, (stored, used), (grads, stored))


def gather(xs: Tensors, model_axis: int | None) -> Tensors:
    """Give DTensors as a replica uses them. Several must be sharded over one and the same axis."""
    mesh, parts = xs[0].device_mesh, [x.to_local() for x in xs]
    if len(xs) == 1:
        return [_gather(parts[0], mesh, xs[0].placements, model_axis)]
    (axis,) = _gathered_axes(xs[0], model_axis)
    stored = [Shard(0) if at == axis else Replicate() for at in range(mesh.ndim)]
    joined = _gather(torch.cat([part.reshape(-1) for part in parts]), mesh, stored, model_axis)
    pieces = joined.view(mesh.size(axis), -1).split([part.numel() for part in parts], 1)
    dims = [x.placements[axis].dim for x in xs]
    return [
        piece.unflatten(1, part.shape).movedim(0, dim).flatten(dim, dim + 1).contiguous()
        for piece, part, dim in zip(pieces, parts, dims, strict=True)
    ]


class GatheredWeights:
    """The weights of one forward and backward pass, which keeps none of them whole for long.

    Args:
        xs: The tensors whose gradients are taken, in the model's order.
        model_axis: The axis of the mesh along which weights stay sharded.
    """

    def __init__(self, xs: Tensors, model_axis: int | None) -> None:
        self._model_axis = model_axis
        self._bucket_of: dict[int, Tensors] = {}
        self._kept: dict[int, Tensors] = {}  # by the bucket's id, the latest last
        self._remakers: dict[int, tuple[Any, Callable[[], Tensor]]] = {}  # by the storage's id
        filling: dict[object, Tensors] = {}
        for x in xs:
            if isinstance(x, DTensor) and len(axes := _gathered_axes(x, model_axis)) == 1:
                bucket = filling.setdefault(kind := (x.dtype, axes[0]), [])
                if sum(y.numel() for y in (*bucket, x)) * x.element_size() > _BUCKET_BYTES:
                    bucket = filling[kind] = []
                bucket.append(x)
                self._bucket_of[id(x)] = bucket

    def _whole(self, x: Tensor, dtype: Any) -> Tensor:
        if (bucket := self._bucket_of.get(id(x))) is None:
            return gather([x], self._model_axis)[0].to(dtype)
        if (found := self._kept.pop(id(bucket), None)) is None:
            while len(self._kept) >= _KEPT_BUCKETS:
                del self._kept[next(iter(self._kept))]
            with torch.enable_grad():  # a later use may want it
                found = gather(bucket, self._model_axis)
        self._kept[id(bucket)] = found
        return next(y for y, own in zip(found, bucket, strict=True) if own is x).to(dtype)

    def get(self, x: Tensor, dtype: Any) -> Tensor:
        """Give a weight for the forward pass."""
        whole = self._whole(x, dtype)
        if _gathered_axes(x, self._model_axis):
            storage, again = whole.untyped_storage(), functools.partial(self._whole, x, dtype)
            self._remakers[id(storage)] = weakref.ref(storage), again
        return whole

    def pack(self, x: Tensor) -> Any:
        """Keep for the backward pass, in place of a weight or a view of it, how to get it again."""
        is_plain = type(x) in (torch.Tensor, _compat.FakeTensor) and x.layout is torch.strided
        storage, again = self._remakers.get(is_plain and id(x.untyped_storage()), (None, None))
        if storage is None or storage() is None:
            return tensor_parallel.gathered(x).detach()
        return again, x.shape, x.stride(), x.storage_offset()

    @staticmethod
    def unpack(kept: Any) -> Tensor:
        """Undo `pack`."""
        return kept[0]().detach().as_strided(*kept[1:]) if type(kept) is tuple else kept

    def close(self) -> None:
        """Let go of everything, which would otherwise wait for the garbage collector."""
        for held in (self._bucket_of, self._kept, self._remakers):
            held.clear()
