"""VJP rules for reductions, indexing and products. `vjp_elementwise` describes a rule."""

from __future__ import annotations

import functools
import math
import re
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cornu.common.types import Tensor
from cornu.engines.base import Axes
from cornu.ir.vjp_elementwise import Rule, conjugate, is_zero, unless


def _keep_dims(e: Any, g: Tensor, x: Tensor, axes: Axes) -> Tensor:
    """Give a reduction's result its axes back, with size 1."""
    return e.reshape(g, [1 if at in axes else size for at, size in enumerate(x.shape)])


def _mean(e: Any, g: Tensor, y: Tensor, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return _keep_dims(e, g, x, axes) * (1 / max(math.prod(x.shape[at] for at in axes), 1))


def _split_among_ties(
    e: Any, g: Tensor, x: Tensor, y: Tensor, total: Callable[[Tensor], Tensor]
) -> Tensor:
    """Split the gradient evenly among ties. `total` gives each value the sum of its group."""
    wins = e.cast(e.equal(x, y), e.dtype(x))
    return wins * (g / total(wins))


def _extreme(e: Any, g: Tensor, y: Tensor, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return _split_among_ties(
        e, _keep_dims(e, g, x, axes), x, _keep_dims(e, y, x, axes), lambda z: e.sum(z, axes, True)
    )


def _product_of_others(e: Any, x: Tensor, reduce: Callable[[str, Tensor], Tensor]) -> Tensor:
    """Give the product of the other values in each one's group, without dividing by zero."""
    zeros = is_zero(e, x)
    filled, count = unless(e, zeros, x, 1), e.cast(zeros, "int32")
    return unless(e, e.less(count, reduce("sum", count)), reduce("prod", filled) / filled)


def _prod(e: Any, g: Tensor, y: Tensor, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return _keep_dims(e, g, x, axes) * _product_of_others(
        e, x, lambda how, z: getattr(e, how)(z, axes, True)
    )


def _reverse_cumsum(e: Any, g: Tensor, axis: int) -> Tensor:
    return e.flip(e.cumsum(e.flip(g, (axis,)), axis), (axis,))


def _cumprod(e: Any, g: Tensor, y: Tensor, x: Tensor, axis: int) -> Tensor:
    zeros = is_zero(e, x)
    is_first = zeros & (e.cumsum(e.cast(zeros, "int32"), axis) == 1)
    without = _reverse_cumsum(e, g * e.cumprod(unless(e, is_first, x, 1), axis), axis)
    return e.where(is_first, without, _reverse_cumsum(e, g * y, axis) / unless(e, zeros, x, 1))


def _segment(
    e: Any, g: Tensor, y: Tensor, x: Tensor, ids: Tensor, count: int, how: str, in_order: bool
) -> Tensor:
    def reduce_group(how: str, z: Tensor) -> Tensor:
        return e.take(e.segment(z, ids, count, how, in_order), ids, 0)

    g = e.take(g, ids, 0)
    if how in ("max", "min"):
        return _split_among_ties(e, g, x, e.take(y, ids, 0), functools.partial(reduce_group, "sum"))
    return g if how == "sum" else g * _product_of_others(e, x, reduce_group)


def _inverse(order: Sequence[int]) -> Axes:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _take(e: Any, g: Tensor, y: Tensor, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    order = (axis, *(at for at in range(len(x.shape)) if at != axis))
    rows = e.reshape(g, (*x.shape[:axis], count := math.prod(indices.shape), *x.shape[axis + 1 :]))
    total = e.segment(
        e.transpose(rows, order), e.reshape(indices, (count,)), x.shape[axis], "sum", False
    )
    return e.transpose(total, _inverse(order))


def _take_along_axis(e: Any, g: Tensor, y: Tensor, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    count = math.prod(x.shape)
    places = e.take_along_axis(e.reshape(e.arange(0, count, 1, "int64"), x.shape), indices, axis)
    return e.reshape(
        e.segment(e.reshape(g, (-1,)), e.reshape(places, (-1,)), count, "sum", False), x.shape
    )


def _unpadded(e: Any, g: Tensor, y: Tensor, x: Tensor, widths: Any, value: Any) -> Tensor:
    return e.index(g, tuple(slice(a, a + n) for (a, _), n in zip(widths, x.shape, strict=True)))


def _padding(e: Any, g: Tensor, y: Tensor, x: Tensor, widths: Any, value: Any) -> Tensor:
    return g * e.pad(e.full(x.shape, 0, e.dtype(x)), widths, 1)


def matrix_transpose(e: Any, x: Tensor) -> Tensor:
    """Swap the last two axes."""
    rank = len(x.shape)
    return e.transpose(x, (*range(rank - 2), rank - 1, rank - 2))


def _rfft(e: Any, g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return e.fft(e.pad(g, [*[(0, 0)] * (len(g.shape) - 1), (0, x.shape[-1] - g.shape[-1])], 0))


def _irfft(e: Any, g: Tensor, y: Tensor, z: Tensor, length: int) -> Tensor:
    places = np.arange(z.shape[-1])  # all but the ends stand for their mirror images too
    weights = np.where((places == 0) | (2 * places == length), 1, 2) / length
    return conjugate(e, e.rfft(g)) * e.cast(e.from_numpy(weights), e.dtype(g))


def _part(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


def concatenate_vjp(e: Any, g: Tensor, at: int, axis: int, *xs: Tensor) -> Tensor:
    """Give the gradient of input number `at` of `concatenate`."""
    start = sum(x.shape[axis] for x in xs[:at])
    return e.index(g, _part(axis, start, start + xs[at].shape[axis]))


def stack_vjp(e: Any, g: Tensor, at: int, axis: int, *xs: Tensor) -> Tensor:
    """Give the gradient of input number `at` of `stack`."""
    return e.index(g, (*[slice(None)] * axis, at))


def einsum_vjp(e: Any, g: Tensor, at: int, equation: str, *xs: Tensor) -> Tensor:
    """Give the gradient of operand number `at` of `einsum`."""
    spare = [letter for letter in string.ascii_letters if letter not in equation]
    terms = []
    for term, x in zip(re.split(",|->", equation), (*xs, g), strict=True):
        terms.append(term.replace("...", "".join(spare[: len(x.shape) - len(term) + 3][::-1])))
    own, others, result = terms.pop(at), [*xs[:at], *xs[at + 1 :], g], ""
    for letter, size in zip(own, xs[at].shape, strict=True):
        if letter in result:  # a diagonal
            result += spare.pop()
            terms.append(letter + result[-1])
            others.append(e.cast(e.from_numpy(np.eye(size)), e.dtype(g)))
            continue
        result += letter
        if not any(letter in term for term in terms):
            terms.append(letter)
            others.append(e.full((size,), 1, e.dtype(g)))
    return e.einsum(f"{','.join(terms)}->{result}", *others)


# The three forms of a convolution are each other's gradients. `how` is strides, padding, dilation.
RULES: dict[str, tuple[Rule | None, ...]] = {
    "conv": (
        lambda e, g, y, x, k, *how: e.conv_by_input(g, k, x.shape, *how),
        lambda e, g, y, x, k, *how: e.conv_by_kernel(x, g, k.shape, *how),
    ),
    "conv_by_input": (
        lambda e, x, y, g, k, _, *how: e.conv(x, k, *how),
        lambda e, x, y, g, k, _, *how: e.conv_by_kernel(x, g, k.shape, *how),
    ),
    "conv_by_kernel": (
        lambda e, k, y, x, g, _, *how: e.conv_by_input(g, k, x.shape, *how),
        lambda e, k, y, x, g, _, *how: e.conv(x, k, *how),
    ),
    "cumprod": (_cumprod,),
    "cumsum": (lambda e, g, y, x, axis: _reverse_cumsum(e, g, axis),),
    "fft": (lambda e, g, y, x: e.fft(g),),
    "flip": (lambda e, g, y, x, axes: e.flip(g, axes),),
    "ifft": (lambda e, g, y, x: e.ifft(g),),
    "index": (lambda e, g, y, x, key: e.unindex(g, key, x.shape),),
    "irfft": (_irfft,),
    "log_softmax": (lambda e, g, y, x, axis: g - e.exp(y) * e.sum(g, (axis % x.ndim,), True),),
    "softmax": (lambda e, g, y, x, axis: y * (g - e.sum(g * y, (axis % x.ndim,), True)),),
    "matmul": (
        lambda e, g, y, a, b: e.matmul(g, matrix_transpose(e, b)),
        lambda e, g, y, a, b: e.matmul(matrix_transpose(e, a), g),
    ),
    "max": (_extreme,),
    "mean": (_mean,),
    "min": (_extreme,),
    "pad": (_unpadded, None, _padding),
    "prod": (_prod,),
    "reshape": (lambda e, g, y, x, sizes: e.reshape(g, x.shape),),
    "rfft": (_rfft,),
    "segment": (_segment,),
    "sum": (lambda e, g, y, x, axes, keepdims: _keep_dims(e, g, x, axes),),
    "take": (_take,),
    "take_along_axis": (_take_along_axis,),
    "transpose": (lambda e, g, y, x, axes: e.transpose(g, _inverse(axes)),),
    "unindex": (lambda e, g, y, x, key, sizes: e.index(g, key),),
    # Those with several results get a list of gradients.
    "split": (lambda e, gs, ys, x, count, axis: e.concatenate(gs, axis),),
    "unstack": (lambda e, gs, ys, x: e.stack(gs, 0),),
}
