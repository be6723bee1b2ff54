"""Operators that make, rearrange, pick and write values."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from cornu import ops
from cornu.common import dtypes
from cornu.common.types import Tensor
from cornu.importing import indexing, values, windows
from cornu.importing.rules import Namespace
from cornu.importing.values import Ints, Number, Raw, cast
from cornu.ops.sizes import along, common_sizes, is_known

rule = Namespace("onnx")

rule("Concat", lambda *xs, axis: ops.concatenate(xs, axis))
rule("Gather", lambda x, at, axis: ops.take(x, at, axis))
rule("GatherElements", lambda x, at, axis: indexing.gather_elements(x, at, axis))
rule("NonZero", lambda x: cast(ops.stack(ops.nonzero(x)), "int64"))
rule("Transpose", lambda x, perm=None: ops.transpose(x, perm))


@rule("Identity")
def _identity(x: Raw) -> Any:
    return x


@rule("Shape")
def _shape(x: Raw, start: int = 0, end: int | None = None) -> Any:
    return values.size_array(ops.shape(x)[start:end])


@rule("Size")
def _size(x: Tensor) -> Any:
    return values.settled(math.prod(ops.shape(x)))


@rule("ConstantOfShape")
def _filled(shape: Ints, value: Any = None) -> Tensor:
    fill = np.zeros((), "float32") if value is None else value.reshape(())
    return ops.broadcast_to(values.tensor(fill), shape)


@rule("Range")
def _range(*bounds: Raw) -> Tensor:
    dtype = "int64" if values.is_symbolic(bounds[0]) else ops.dtype(bounds[0])
    start, stop, step = (
        values.ints(x)[0] if dtype in dtypes.INTEGERS else values.number(x) for x in bounds
    )
    if dtype in dtypes.INTEGERS:
        return cast(ops.arange(start, stop, step, "int32"), dtype)
    return values.tensor(np.arange(start, stop, step).astype(dtypes.to_numpy(dtype)))


@rule("EyeLike")
def _eye(x: Tensor, k: int, dtype: str | None = None) -> Tensor:
    rows, columns = ops.shape(x)
    return ops.eye(rows, columns, k, values.usable(dtype or ops.dtype(x)))


@rule("Reshape")
def _reshape(x: Tensor, shape: Ints, allowzero: int = 0) -> Tensor:
    old = ops.shape(x)
    return ops.reshape(
        x, [old[at] if is_known(n, 0) and not allowzero else n for at, n in enumerate(shape)]
    )


@rule("Flatten")
def _flatten(x: Tensor, axis: int) -> Tensor:
    sizes = ops.shape(x)
    return ops.reshape(x, (math.prod(sizes[:axis]), math.prod(sizes[axis:])))


@rule("Squeeze")
def _squeeze(x: Tensor, axes: Ints = None) -> Tensor:
    return ops.squeeze(x, None if axes is None else tuple(axes))


@rule("Unsqueeze")
def _unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return ops.expand_dims(x, tuple(axes))


@rule("Expand")
def _expand(x: Tensor, shape: Ints) -> Tensor:
    return ops.broadcast_to(x, common_sizes(ops.shape(x), shape))


@rule("Tile")
def _tile(x: Tensor, repeats: Ints) -> Tensor:
    return ops.tile(x, repeats)


@rule("Slice")
def _slice(x: Tensor, starts: Ints, ends: Ints, axes: Ints = None, steps: Ints = None) -> Tensor:
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        x = indexing.sliced(x, axis, starts[at], ends[at], steps[at] if steps else 1)
    return x


@rule("Split")
def _split(x: Tensor, split: Ints = None, *, axis: int, outputs: int) -> tuple[Tensor, ...]:
    sizes = split or [(ops.shape(x)[axis] + outputs - 1) // outputs] * outputs
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return tuple(indexing.sliced(x, axis, *pair) for pair in bounds)


@rule("Pad")
def _pad(x: Tensor, pads: Ints, value: Number = None, axes: Ints = None, *, mode: str) -> Tensor:
    widths = [(0, 0)] * len(x.shape)
    for at, axis in enumerate(range(len(x.shape)) if axes is None else axes):
        widths[axis] = pads[at], pads[at + len(pads) // 2]
    return windows.padded(x, widths, value or 0, mode)


@rule("Trilu")
def _triangle(x: Tensor, k: Number = None, *, upper: int) -> Tensor:
    return (ops.triu if upper else ops.tril)(x, k or 0)


@rule("DepthToSpace")
def _depth_to_space(x: Tensor, blocksize: int, mode: str) -> Tensor:
    pattern = "(i j c)" if mode == "DCR" else "(c i j)"
    return ops.rearrange(x, f"b {pattern} h w -> b c (h i) (w j)", i=blocksize, j=blocksize)


@rule("SpaceToDepth")
def _space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    pattern = "(i j c)" if mode == "DCR" else "(c i j)"
    return ops.rearrange(x, f"b c (h i) (w j) -> b {pattern} h w", i=blocksize, j=blocksize)


@rule("GatherND")
def _gather_nd(x: Tensor, indices: Tensor, batch_dims: int) -> Tensor:
    sizes, outer = ops.shape(x), ops.shape(indices)[:-1]
    places = [along(ops.arange(n), at, len(outer)) for at, n in enumerate(outer[:batch_dims])]
    places += ops.unstack(indices, axis=-1)
    flat = ops.zeros((), "int32")
    for at, size in zip(places, sizes, strict=False):
        flat = flat * size + indexing.wrapped(at, size)
    rows = ops.reshape(x, (math.prod(sizes[: len(places)]), *sizes[len(places) :]))
    return ops.take(rows, flat, 0)


@rule("ScatterND")
def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    return indexing.scatter_at(
        x, ops.unstack(indices, axis=-1), updates, None if reduction == "none" else reduction
    )


@rule("Scatter ScatterElements")
def _scatter(x: Tensor, at: Tensor, updates: Tensor, axis: int, reduction: str = "none") -> Tensor:
    return indexing.scatter_elements(
        x, at, updates, axis, None if reduction == "none" else reduction
    )


@rule("TensorScatter")
def _write_cache(
    cache: Tensor, update: Tensor, starts: Tensor = None, *, axis: int, mode: str
) -> Tensor:
    rank = len(cache.shape)
    at = along(ops.arange(ops.shape(update)[axis]), axis % rank, rank)
    at = at if starts is None else ops.add(at, along(starts, 0, rank))
    at = ops.mod(at, ops.shape(cache)[axis]) if mode == "circular" else at
    return indexing.scatter_elements(
        cache, ops.broadcast_to(at, ops.shape(update)), update, axis, None
    )


@rule("OneHot")
def _one_hot(indices: Tensor, depth: Number, pair: Tensor, axis: int) -> Tensor:
    is_on = indexing.wrapped(indices, int(depth))[..., None] == ops.arange(int(depth))
    return ops.moveaxis(ops.where(is_on, pair[1], pair[0]), -1, axis)


@rule("Compress")
def _compress(x: Tensor, keep: Tensor, axis: int | None = None) -> Tensor:
    return ops.take(x, ops.nonzero(keep)[0], axis)


@rule("ReverseSequence")
def _reverse(x: Tensor, lengths: Tensor, batch_axis: int, time_axis: int) -> Tensor:
    rank = len(x.shape)
    at, ends = (
        along(ops.arange(ops.shape(x)[time_axis]), time_axis, rank),
        along(ops.cast(lengths, "int32"), batch_axis, rank),
    )
    return ops.take_along_axis(x, ops.where(at < ends, ends - 1 - at, at), time_axis)


@rule("Unique")
def _unique(x: Tensor, sorted: int, axis: int | None = None) -> tuple[Tensor, ...]:
    found, first, inverse, counts = ops.unique(x, True, True, True, True, axis)
    inverse = ops.reshape(inverse, (-1,))
    if not sorted:
        order = ops.argsort(first)
        found, first, counts = (
            ops.take(found, order, axis),
            ops.take(first, order),
            ops.take(counts, order),
        )
        inverse = ops.take(ops.argsort(order), inverse)
    return found, *(cast(y, "int64") for y in (first, inverse, counts))
