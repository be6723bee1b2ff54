"""Ops on sparse tensors, written once on their positions and values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Axis, Tensor
from cornu.core.conversion import shapes_differ, static_shape, to_tensor
from cornu.core.symbolic import KerasTensor
from cornu.ops.dispatch import many_axes, one_axis
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.indexing import flat_indices
from cornu.ops.segments import segment_reduce
from cornu.ops.sizes import flat, is_known, pad_axis, positions
from cornu.ops.sparse import RULES, Rule, build_sparse, is_sparse
from cornu.ops.tensors import as_sizes

_KEEP_ZERO = frozenset(
    "absolute arcsin arcsinh arctan arctanh cast cbrt ceil conj convert_to_tensor copy deg2rad erf "
    "expm1 fabs floor imag log1p negative rad2deg real relu round sign sin sinh sqrt square "
    "stop_gradient tan tanh trunc".split()
)
_ON_BOTH = frozenset("add maximum minimum multiply subtract".split())


def _unpack(x: Any) -> tuple[Tensor, Tensor, list[Any]]:
    engine: Any = local.engine
    indices, values = engine.sparse.entries(x)
    return indices, values, list(engine.shape(x))


def _columns(indices: Tensor, axes: Sequence[int | None]) -> Tensor:
    """Pick columns of the positions; None gives one of zeros."""
    picks = to_tensor(np.array([-1 if axis is None else axis for axis in axes]) + 1, "int32")
    return local.engine.take(pad_axis(indices, 1, 1, 0), picks, 1)


def _unary(name: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    indices, values, sizes = _unpack(x)
    return build_sparse(indices, OPS[name](values, *args, **kwargs), sizes)


def _binary(name: str, x1: Any, x2: Any) -> Any:
    engine = local.engine
    if is_sparse(x1) and is_sparse(x2):
        (here, ours, sizes), (there, theirs, _) = _unpack(x1), _unpack(x2)
        indices = engine.concatenate([here, there], 0)
        ours, theirs = (
            pad_axis(ours, 0, 0, engine.shape(theirs)[0]),
            pad_axis(theirs, 0, engine.shape(ours)[0], 0),
        )
        (indices, ours, _), (_, theirs, _) = (
            _unpack(build_sparse(indices, v, sizes)) for v in (ours, theirs)
        )
        return build_sparse(indices, OPS[name](ours, theirs), sizes)
    x, other = (x1, x2) if is_sparse(x1) else (x2, x1)
    indices, values, sizes = _unpack(x)
    if type(other) not in engine.scalars:
        other = to_tensor(other)
        own = engine.shape(other)
        tail = indices[:, len(sizes) - len(own) :]
        at = flat_indices(ew.mod(tail, to_tensor(list(own), "int32")), own)
        other = engine.take(flat(other), at, 0)
    return build_sparse(indices, OPS[name](values, other), sizes)


def _reduce(name: str, x: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    indices, values, sizes = _unpack(x)
    axes = many_axes(axis, len(sizes))
    values = reductions.sum(values[:, None], 1)  # in the dtype that sums have
    if name == "mean":
        values = ew.divide(values, math.prod(sizes[i] for i in axes))
    kept = [None if i in axes else i for i in range(len(sizes)) if keepdims or i not in axes]
    if not kept:
        return reductions.sum(values)
    return build_sparse(
        _columns(indices, kept), values, [1 if i is None else sizes[i] for i in kept]
    )


def _reshape(name: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    indices, values, sizes = _unpack(x)
    if name == "reshape":
        new = list(as_sizes((*args, *kwargs.values())[0]))
        given = math.prod(size for size in new if not is_known(size, -1))
        new = [math.prod(sizes) // given if is_known(size, -1) else size for size in new]
        if all(isinstance(size, int) for size in new):
            OPS[name](KerasTensor(static_shape(x)), new)  # checks the shapes
        indices = OPS["stack"](OPS["unravel_index"](flat_indices(indices, sizes), new), 1)
        return build_sparse(indices, values, new)
    # Where each axis goes is read off a stand-in in which axis i has the size i + 2, or 1.
    marks = [1 if is_known(size, 1) else i + 2 for i, size in enumerate(sizes)]
    axes = [None if n == 1 else n - 2 for n in OPS[name](KerasTensor(marks), *args, **kwargs).shape]
    return build_sparse(
        _columns(indices, axes), values, [1 if i is None else sizes[i] for i in axes]
    )


def _concatenate(name: str, xs: Sequence[Any], axis: int = 0) -> Any:
    OPS[name]([KerasTensor(static_shape(x)) for x in xs], axis)  # checks the shapes
    parts = [_unpack(x) for x in xs]
    sizes, axis = list(parts[0][2]), one_axis(axis, len(xs[0].shape))
    *starts, sizes[axis] = itertools.accumulate([part[2][axis] for part in parts], initial=0)
    on_axis = to_tensor(ew.equal(positions(len(sizes)), axis), "int32")
    indices = [part[0] + ew.multiply(on_axis, n) for part, n in zip(parts, starts, strict=True)]
    return build_sparse(OPS[name](indices), OPS[name]([part[1] for part in parts]), sizes)


def _matmul(name: str, x1: Any, x2: Any) -> Tensor:
    engine = local.engine
    if not is_sparse(x1):
        rows = to_tensor(x1)
        transposed = _matmul(
            name, OPS["transpose"](x2), OPS["transpose"](flat(rows, 0, len(rows.shape) - 1))
        )
        return engine.reshape(
            OPS["transpose"](transposed), (*engine.shape(rows)[:-1], engine.shape(x2)[1])
        )
    indices, values, (*leading, _) = _unpack(x1)
    x2 = to_tensor(x2)
    OPS[name](KerasTensor(static_shape(x1)), KerasTensor(static_shape(x2)))  # checks the shapes
    products = ew.multiply(values[:, None], engine.take(x2, indices[:, -1], 0))
    ids = flat_indices(indices[:, :-1], leading)
    totals = segment_reduce(products, ids, math.prod(leading), "sum", False)
    return engine.reshape(totals, (*leading, engine.shape(x2)[1]))


def _shapes(args: Sequence[Any]) -> list[tuple[Any, ...]]:
    pair = args[0], args[1] if len(args) > 1 else 0
    return [tuple(x.shape if hasattr(x, "shape") else np.shape(x)) for x in pair]


def _first_is_sparse(name: str, args: Sequence[Any]) -> bool:
    return is_sparse(args[0])


def _keeps_zeros(name: str, args: Sequence[Any]) -> bool:
    """Tell whether a binary op gives zero wherever its sparse operands have no entry."""
    shapes = _shapes(args)
    if len(args) > 1 and is_sparse(args[0]) and is_sparse(args[1]):
        return name in _ON_BOTH and not shapes_differ(*shapes)
    own, other = shapes if is_sparse(args[0]) else shapes[::-1]
    fits = len(other) <= len(own) and all(
        n == 1 or m != 1 for m, n in zip(own[::-1], other[::-1], strict=False)
    )
    return fits and (name == "multiply" or (name == "divide" and is_sparse(args[0])))


def _by_a_matrix(name: str, args: Sequence[Any]) -> bool:
    first, second = _shapes(args)
    return len(second) == 2 <= len(first)


_RESHAPING = ("expand_dims", "moveaxis", "reshape", "squeeze", "swapaxes", "transpose")
RULES.update(
    {
        **dict.fromkeys(_KEEP_ZERO, Rule(_unary, _first_is_sparse)),
        **dict.fromkeys((*_ON_BOTH, "divide"), Rule(_binary, _keeps_zeros)),
        **dict.fromkeys(("mean", "sum"), Rule(_reduce, _first_is_sparse)),
        **dict.fromkeys(_RESHAPING, Rule(_reshape, _first_is_sparse)),
        "concatenate": Rule(_concatenate, lambda name, args: all(map(is_sparse, args[0]))),
        "matmul": Rule(_matmul, _by_a_matrix, gives_sparse=False),
    }
)
