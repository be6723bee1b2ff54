"""Applying a function to every row of tensors."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection
from typing import Any

from cornu import tree
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Nest
from cornu.core.conversion import to_tensor
from cornu.core.packing import Layout, pack
from cornu.core.variable_scope import VariableScope
from cornu.engines.base import Tensors
from cornu.ops.control_flow import scan
from cornu.ops.dispatch import one_axis, raw_op
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy.manipulation import flip, moveaxis
from cornu.ops.sizes import broadcast_batch, common_sizes, flat, pad_axis, span


class _WritesError(Exception):
    """The function writes to a variable, so the rows have to run one by one."""


@raw_op
def map(f: Callable[[Nest], Nest], xs: Nest) -> Nest:
    """Apply a function to each slice along the first axis, in a loop, and stack the results.

    It needs less memory than `vectorized_map`, and is usually slower.

    Args:
        f: Takes one slice, and returns a tensor or a nested structure of them.
        xs: A tensor, or nested tensors with the same first size.

    Example:
        >>> ops.map(ops.sum, ops.array([[1, 2], [3, 4]])).tolist()
        [3, 7]
    """
    return scan(lambda _, x: (None, f(x)), None, xs)[1]


@raw_op
def vectorized_map(function: Callable[[Nest], Nest], elements: Nest) -> Nest:
    """Apply a function to all slices along the first axis at once, like JAX's `vmap`.

    Write the function for one sample, and the backend batches it. It falls back to a loop on NumPy,
    if the function assigns to variables or draws from a seed generator, and on torch if it takes
    gradients.

    Args:
        function: Takes one slice, and returns a tensor or a nested structure of them.
        elements: A tensor, or nested tensors with the same first size.

    Example:
        >>> a, b = ops.array([[1, 2], [3, 4]]), ops.array([[1, 1], [2, 2]])
        >>> ops.vectorized_map(lambda pair: ops.dot(*pair), (a, b)).tolist()
        [3, 14]
    """
    engine = local.engine
    tensors, layout = pack(elements)
    lengths = {x.shape[0] if len(x.shape) else -1 for x in tensors} - {None}
    if not tensors or len(lengths) > 1 or -1 in lengths:
        raise ShapeError(f"The rows of shapes {[tuple(x.shape) for x in tensors]} do not pair up.")
    found: list[Layout] = []

    def one(rows: Tensors) -> Tensors:
        with VariableScope() as scope:
            outputs, result = pack(function(layout.unpack(rows)), numbers=True)
        if scope.written:
            raise _WritesError
        found[:] = [result]
        return outputs

    try:
        outputs = engine.vmap(one, tensors)
    except _WritesError:
        outputs = None
    return map(function, elements) if outputs is None else found[0].unpack(outputs)


def _core_axes(signature: str | None, count: int) -> list[list[str]]:
    """Return the names of each argument's core axes."""
    if signature is None:
        return [[]] * count
    sides = [re.findall(r"\(([\w,]*)\)", side) for side in signature.replace(" ", "").split("->")]
    if len(sides) != 2 or len(sides[0]) != count or not sides[1]:
        raise ValueError(
            f"{signature!r} is no signature like '(m,n),(n)->(m)' for {count} arguments."
        )
    return [re.findall(r"\w+", names) for names in sides[0]]


def vectorize(
    pyfunc: Callable[..., Nest],
    *,
    excluded: Collection[int | str] | None = None,
    signature: str | None = None,
) -> Callable[..., Nest]:
    """Wrap a function of scalars, or of small tensors, so that it broadcasts over batches.

    Args:
        pyfunc: The function, written with ops.
        excluded: The positions or names of arguments that are passed on unchanged.
        signature: The trailing axes that the function itself takes and returns, as in
            "(m,n),(n)->(m)". None means scalars.

    Example:
        >>> batched_dot = ops.vectorize(ops.dot, signature="(n),(n)->()")
        >>> tuple(batched_dot(ops.ones((4, 1, 3)), ops.ones((2, 3))).shape)
        (4, 2)
    """

    @functools.wraps(pyfunc)
    def broadcasting(*args: Any, **kwargs: Any) -> Nest:
        engine = local.engine
        given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
        mapped = {key: to_tensor(x) for key, x in given.items() if key not in (excluded or ())}
        cores = _core_axes(signature, len(mapped))
        sizes: dict[str, Any] = {}
        for x, core in zip(mapped.values(), cores, strict=True):
            pairs = zip(core[::-1], tuple(x.shape)[::-1], strict=False)
            if len(core) > len(x.shape) or any(n and sizes.setdefault(k, n) != n for k, n in pairs):
                raise ShapeError(f"Shape {tuple(x.shape)} does not fit {core} in {signature!r}.")
        ranks = dict(zip(mapped, [len(core) for core in cores], strict=True))
        batch = common_sizes(
            *(engine.shape(x)[: len(x.shape) - ranks[k]] for k, x in mapped.items())
        )

        def one(rows: Tensors) -> Nest:
            filled = given | dict(zip(mapped, rows, strict=True))
            return pyfunc(*[filled.pop(i) for i in range(len(args))], **filled)

        rows = [flat(broadcast_batch(x, batch, ranks[k]), 0, len(batch)) for k, x in mapped.items()]
        return tree.map_structure(
            lambda y: engine.reshape(y, (*batch, *engine.shape(y)[1:])), vectorized_map(one, rows)
        )

    return broadcasting


def _prefixes(
    combine: Callable[[Tensors, Tensors], Tensors], xs: Tensors, axis: int, length: int
) -> Tensors:
    """Combine neighbours, scan those results recursively, and fill in the even positions."""
    if length < 2:
        return xs

    def every(tensors: Tensors, start: int, stop: int | None, step: int = 2) -> Tensors:
        return [span(x, axis, start, stop, step) for x in tensors]

    half = length // 2
    odd = _prefixes(combine, combine(every(xs, 0, 2 * half), every(xs, 1, None)), axis, half)
    even = every(xs, 0, 1)
    if length > 2:
        rest = combine(every(odd, 0, (length - 1) // 2, 1), every(xs, 2, None))
        even = [OPS["concatenate"](pair, axis) for pair in zip(even, rest, strict=True)]
    interleaved = [
        OPS["stack"]([a, pad_axis(b, axis, 0, length % 2)], axis + 1)
        for a, b in zip(even, odd, strict=True)
    ]
    return every([flat(x, axis, axis + 2) for x in interleaved], 0, length, 1)


@raw_op
def associative_scan(
    f: Callable[[Nest, Nest], Nest], elems: Nest, reverse: bool = False, axis: int = 0
) -> Nest:
    """Compute the running results `[a, f(a, b), f(f(a, b), c), ...]` with a parallel scan.

    It takes about `2 * log2(n)` sequential steps for `n` elements, where `scan` takes `n`.

    Args:
        f: An associative function of two arguments, each structured like `elems`. It is given many
            pairs at once, stacked along `axis`.
        elems: A tensor, or nested tensors with the same size along `axis`.
        reverse: Whether to accumulate from the end.
        axis: The axis to scan along.

    Example:
        >>> ops.associative_scan(ops.maximum, ops.array([1, 3, 2, 5, 4])).tolist()
        [1, 3, 3, 5, 5]
    """
    leaves, spec = tree.flatten_with_spec(elems)
    xs = [to_tensor(x) for x in leaves]
    axis = one_axis(axis, len(xs[0].shape))
    lengths = {x.shape[axis] for x in xs} - {None}
    if len(lengths) > 1:
        raise ShapeError(f"All of `elems` need one length along axis {axis}, not {lengths}.")

    def combine(a: Tensors, b: Tensors) -> Tensors:
        return [to_tensor(y) for y in tree.flatten(f(spec.unflatten(a), spec.unflatten(b)))]

    def step(carry: Any, row: Tensors) -> tuple[Any, Tensors]:
        is_first, total = carry
        total = [ew.where(is_first, x, y) for x, y in zip(row, combine(total, row), strict=True)]
        return (False, total), total

    xs = [flip(x, axis) for x in xs] if reverse else xs
    if isinstance(length := next(iter(lengths), None), int):
        ys = _prefixes(combine, xs, axis, length)
    else:  # a graph that does not know the length has to go one by one
        rows = [OPS["expand_dims"](moveaxis(x, axis, 0), axis + 1) for x in xs]
        _, ys = scan(step, (True, [x[0] for x in rows]), rows)
        ys = [moveaxis(OPS["squeeze"](y, axis + 1), 0, axis) for y in ys]
    return spec.unflatten([flip(y, axis) for y in ys] if reverse else ys)
