"""Operators that make, rearrange, pick and write values."""

from __future__ import annotations

import itertools
import math
from typing import Any

from cornu import ops
from cornu.common import dtypes
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.importing import indexing, values, windows
from cornu.importing.rules import Namespace
from cornu.importing.values import usable
from cornu.ops.sizes import along, is_known

rule = Namespace("aten")
_REDUCTIONS = {
    "add": "add",
    "amax": "max",
    "amin": "min",
    "multiply": "mul",
    "prod": "mul",
    "sum": "add",
}


def _full(shape: Any, value: Any, dtype: str) -> Tensor:
    if (
        dtype == "int64"
        and isinstance(value, int)
        and usable(dtype) != dtype
        and abs(value) >= 2**62
    ):
        value = dtypes.extreme("int32", value > 0)
    return ops.full(tuple(shape), value, usable(dtype))


rule("alias clone lift_fresh_copy _to_copy", lambda x: x)
rule(
    "arange",
    lambda start, stop=None, step=None, *, dtype: ops.arange(start, stop, step, usable(dtype)),
)
rule("copy", lambda x, source, non_blocking: ops.broadcast_to(source, ops.shape(x)))
rule("detach", ops.stop_gradient)
rule("diagonal", lambda x, offset, first, second: ops.diagonal(x, offset, first, second))
rule("empty", lambda shape, dtype: _full(shape, 0, dtype))
rule("empty_permuted empty_strided", lambda shape, layout, dtype: _full(shape, 0, dtype))
rule("flip", lambda x, axes: ops.flip(x, tuple(axes)))
rule("full", _full)
rule("full_like", lambda x, value, dtype: _full(ops.shape(x), value, dtype))
rule("gather", lambda x, axis, at, sparse_grad: indexing.gather_elements(x, at, axis))
rule("index_select", lambda x, axis, at: ops.take(x, ops.reshape(at, (-1,)), axis))
rule("nonzero", lambda x: ops.stack(ops.nonzero(x), 1))
rule("permute", lambda x, axes: ops.transpose(x, axes))
rule("repeat", lambda x, counts: ops.tile(x, counts))
rule("roll", lambda x, shifts, axes: ops.roll(x, tuple(shifts), tuple(axes) or None))
rule("scalar_tensor", lambda value, dtype: _full((), value, dtype))
rule("select", lambda x, axis, at: x[(*[slice(None)] * (axis % len(x.shape)), at)])
rule("slice", lambda x, axis, start, stop, step: indexing.sliced(x, axis, start, stop, step))
rule("sym_numel", lambda x: math.prod(ops.shape(x)))
rule("sym_size", lambda x, axis: ops.shape(x)[axis])
rule("tril", ops.tril)
rule("triu", ops.triu)
rule("unsqueeze", ops.expand_dims)
rule("view _unsafe_view", lambda x, shape: ops.reshape(x, shape))
rule("view.dtype", lambda x, kind, dtype: ops.view(x, dtype))


@rule("_local_scalar_dense")
def _item(x: Tensor) -> Any:
    return values.ints(x)[0] if ops.dtype(x) in dtypes.INTEGERS else ops.reshape(x, ())


@rule("cat")
def _concatenate(xs: list[Tensor], axis: int) -> Tensor:
    return ops.concatenate([x for x in xs if tuple(x.shape) != (0,)] or xs, axis)


@rule("expand")
def _expand(x: Tensor, shape: list[Any], implicit: bool = False) -> Tensor:
    old = [*[1] * (len(shape) - len(x.shape)), *ops.shape(x)]
    return ops.broadcast_to(
        x, [m if is_known(n, -1) else n for m, n in zip(old, shape, strict=True)]
    )


@rule("squeeze")
def _squeeze(x: Tensor, axes: Any = None) -> Tensor:
    listed = range(len(x.shape)) if axes is None else [axes] if isinstance(axes, int) else axes
    return ops.squeeze(x, tuple(axis for axis in listed if x.shape and is_known(x.shape[axis], 1)))


@rule("split_with_sizes")
def _split(x: Tensor, sizes: list[Any], axis: int) -> tuple[Tensor, ...]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return tuple(indexing.sliced(x, axis, *pair) for pair in bounds)


def _pairs(widths: list[Any]) -> list[Any]:
    return list(zip(widths[::2], widths[1::2], strict=True))[::-1]


rule("constant_pad_nd", lambda x, widths, value: windows.padded(x, _pairs(widths), value))
for _name, _mode in {"reflection": "reflect", "replication": "edge"}.items():
    rule(
        " ".join(f"{_name}_pad{rank}d" for rank in (1, 2, 3)),
        lambda x, widths, _mode=_mode: windows.padded(x, _pairs(widths), mode=_mode),
    )


def _key(indices: list[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if at is None else values.tensor(at) for at in indices)


rule("index _unsafe_index", lambda x, indices: ops.get_item(x, _key(indices)))


@rule("index_put _unsafe_index_put")
def _put(x: Tensor, indices: list[Any], updates: Tensor, accumulate: bool) -> Tensor:
    key, sizes = _key(indices), ops.shape(x)
    is_mask = len(key) == 1 and ops.dtype(key[0]) == "bool"
    if is_mask and all(is_known(n, 1) for n in updates.shape):  # no size depends on values then
        mask = key[0][(..., *[None] * (len(sizes) - len(key[0].shape)))]
        return ops.where(mask, ops.reshape(updates, ()) + (x if accumulate else 0), x)
    places = ops.get_item(ops.reshape(ops.arange(math.prod(sizes)), sizes), key)
    updates = updates[(0,) * max(len(updates.shape) - len(places.shape), 0)]
    flat = indexing.scatter_at(
        ops.reshape(x, (-1,)), [places], updates, "add" if accumulate else None
    )
    return ops.reshape(flat, sizes)


@rule("slice_scatter")
def _write_slice(x: Tensor, source: Tensor, axis: int, start: Any, stop: Any, step: int) -> Tensor:
    at = indexing.sliced(ops.arange(ops.shape(x)[axis]), 0, start, stop, step)
    moved = indexing.scatter_at(ops.moveaxis(x, axis, 0), [at], ops.moveaxis(source, axis, 0), None)
    return ops.moveaxis(moved, 0, axis)


@rule("select_scatter")
def _write_index(x: Tensor, source: Tensor, axis: int, at: Any) -> Tensor:
    size, rank = ops.shape(x)[axis], len(x.shape)
    return ops.where(
        along(ops.arange(size), axis % rank, rank) == at % size, ops.expand_dims(source, axis), x
    )


@rule("scatter")
def _scatter(x: Tensor, axis: int, at: Tensor, source: Any, *, reduce: str | None = None) -> Tensor:
    if type(source) in local.engine.types and source.shape:
        source = source[tuple(map(slice, ops.shape(at)))]
    return indexing.scatter_elements(x, at, source, axis, reduce and _REDUCTIONS[reduce])


rule("scatter_add", lambda x, axis, at, source: _scatter(x, axis, at, source, reduce="add"))


@rule("scatter_reduce")
def _scatter_reduce(
    x: Tensor, axis: int, at: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    if not include_self:
        start = (
            dtypes.extreme(ops.dtype(x), reduce == "amin")
            if reduce[0] == "a"
            else int(reduce == "prod")
        )
        x = _scatter(x, axis, at, start)
    if reduce != "mean":
        return _scatter(x, axis, at, source, reduce=reduce)
    counts = _scatter(ops.full_like(x, int(include_self)), axis, at, 1, reduce="add")
    return _scatter(x, axis, at, source, reduce="add") / ops.maximum(counts, 1)


@rule("unfold")
def _unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    axis %= len(x.shape)
    starts = ops.arange(0, ops.shape(x)[axis] - size + 1, step)
    return ops.moveaxis(ops.take(x, starts[:, None] + ops.arange(size), axis), axis + 1, -1)
