"""Computes a function a chunk of rows at a time, so that its intermediates never exist whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cornu.common.state import local, scoped
from cornu.common.types import Tensor
from cornu.engines.base import ScanBody, Tensors
from cornu.ops.sizes import flat, is_known, pad_axis, span
from cornu.transforms.gradients import is_float, pull_back

# Takes a chunk of each of some tensors, and then others whole. It gives a chunk of the result.
ChunkFunction = Callable[[Tensors], Tensor]


def can_chunk(*sizes: Any) -> bool:
    """Tell whether to loop over chunks of axes with these sizes.

    Other runtimes get the plain formula, which they know how to fuse. Of sizes that are symbolic,
    only tensors can say how often a loop runs.
    """
    engine = local.engine
    if engine.abstract or not engine.differentiates or local.exporting:
        return False
    return all(isinstance(n, (int, engine.tensor_class)) for n in sizes)


def chunk_count(length: Any, most: int) -> Any:
    """Give the number of chunks that have `most` rows or fewer. There is at least one."""
    count = (length + most - 1) // most
    return max(count, 1) if isinstance(count, int) else local.engine.maximum(count, 1)


def _split(x: Tensor, axis: int, count: Any) -> Tensor:
    """Cut an axis into chunks of one size, padded with zeros, along a new first axis."""
    engine = local.engine
    sizes = engine.shape(x)
    size = (sizes[axis] + count - 1) // count
    x = pad_axis(x, axis, 0, size * count - sizes[axis])
    x = engine.reshape(x, (*sizes[:axis], count, size, *sizes[axis + 1 :]))
    return engine.transpose(x, (axis, *range(axis), *range(axis + 1, len(sizes) + 1)))


def _join(chunks: Tensor, axis: int, length: Any) -> Tensor:
    order = (*range(1, axis + 1), 0, *range(axis + 1, len(chunks.shape)))
    x = flat(local.engine.transpose(chunks, order), axis, axis + 2)
    if isinstance(length, int) and is_known(x.shape[axis], length):
        return x
    return span(x, axis, 0, length)


def scan_chunks(
    body: ScanBody, carry: Tensors, xs: Tensors, axis: int, count: Any
) -> tuple[Tensors, Tensors]:
    """Like `Engine.scan`, over `count` chunks of an axis. The last may end in rows of zeros."""
    if is_known(count, 1):
        return body(carry, xs)
    engine = local.engine

    def in_turn(carry: Tensors, chunks: Tensors) -> tuple[Tensors, Tensors]:
        # A graph may start several iterations at once, each with memory of its own.
        turn, *carry = carry
        carry, ys = body(carry, engine.after(chunks, [turn]))
        return [*engine.after([turn], [*carry, *ys]), *carry], ys

    start, chunks = [engine.number(0, "float32"), *carry], [_split(x, axis, count) for x in xs]
    (_, *carry), ys = engine.scan(in_turn, start, chunks, count, False, 1)
    return carry, [_join(y, axis, engine.shape(xs[0])[axis]) for y in ys]


def map_chunks(fn: ChunkFunction, xs: Tensors, whole: Tensors, axis: int, count: Any) -> Tensor:
    """Apply `fn` to chunks of `xs`, with gradient checkpointing: only the inputs are kept.

    `fn` reads no other tensor or variable. The result is joined along the same axis.
    """
    engine = local.engine

    def alone(tensors: Tensors) -> Tensors:
        with scoped(engine=engine):  # torch may run the backward pass in a thread of its own
            return [fn(tensors)]

    if engine.remat(list, xs[:1]) is None:
        return _with_backward_loop(alone, xs, whole, axis, count)

    def body(carry: Tensors, chunks: Tensors) -> tuple[Tensors, Any]:
        return carry, engine.remat(alone, [*chunks, *whole])

    return scan_chunks(body, [], xs, axis, count)[1][0]


def _with_backward_loop(
    fn: Callable[[Tensors], Tensors], xs: Tensors, whole: Tensors, axis: int, count: Any
) -> Tensor:
    """Give the loop its gradient from outside. From inside, each iteration would keep `whole`."""
    engine, split = local.engine, len(xs)
    fixed = [engine.stop_gradient(x) if is_float(x) else x for x in (*xs, *whole)]
    _, ys = scan_chunks(
        lambda carry, chunks: (carry, fn([*chunks, *fixed[split:]])), [], fixed[:split], axis, count
    )

    def backward(inputs: Tensors, upstream: Tensors) -> Tensors:
        inputs = engine.after(inputs, upstream)
        xs, whole = inputs[:split], inputs[split:]

        def body(totals: Tensors, chunks: Tensors) -> tuple[Tensors, Tensors]:
            grads = pull_back(fn, [*chunks[:-1], *whole], chunks[-1:])
            own, shared = (
                [g for g in gs if g is not None] for gs in (grads[:split], grads[split:])
            )
            return list(map(engine.add, totals, shared)), own

        zeros = [engine.full(engine.shape(x), 0, engine.dtype(x)) for x in whole if is_float(x)]
        with scoped(engine=engine, variable_scope=None, captures=()):
            totals, own = scan_chunks(body, zeros, [*xs, *upstream], axis, count)
        found = iter([*own, *totals])
        return [next(found) if is_float(x) else None for x in inputs]

    return engine.with_gradient(ys, [*xs, *whole], backward)[0]
