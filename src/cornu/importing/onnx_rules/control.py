"""`If`, `Loop` and `Scan`, and sequences, which are lists.

The rules with graphs take `context` only so that they are never computed on the host as constants.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from cornu import ops
from cornu.common.types import Tensor
from cornu.importing import indexing, values
from cornu.importing.rules import Namespace
from cornu.importing.values import Ints, Number, Raw, tensor

rule = Namespace("onnx")


def _tensors(xs: Any) -> list[Tensor]:
    return list(map(tensor, xs))


@rule("If")
def _if(condition: Raw, *, then_branch: Any, else_branch: Any, context: Any) -> tuple[Any, ...]:
    if values.is_known(condition):
        return tuple((then_branch if values.number(condition) else else_branch)())
    return tuple(
        ops.cond(condition, lambda: _tensors(then_branch()), lambda: _tensors(else_branch()))
    )


@rule("Loop")
def _loop(
    limit: Raw = None, go: Raw = None, *carry: Raw, body: Any, outputs: int, context: Any
) -> tuple[Any, ...]:
    heeds, go, count = go is not None, np.array(True) if go is None else go, len(carry)
    rows: list[Any] = []
    for step in itertools.count():
        if outputs == count and not all(x is None or values.is_known(x) for x in (limit, go)):
            return _traced_loop(body, step, tensor(limit), tensor(go), heeds, _tensors(carry))
        if not values.number(go) or (limit is not None and step >= values.number(limit)):
            break
        verdict, *results = body(np.array(step), go, *carry)
        go, carry = verdict if heeds else go, tuple(results[:count])
        rows.append(_tensors(results[count:]))
    if not rows and outputs > count:  # only the body can tell the shapes
        return *carry, *(tensor(y)[None][:0] for y in body(np.array(0), go, *carry)[count + 1 :])
    return *carry, *(ops.stack(column) for column in zip(*rows, strict=True))


def _traced_loop(
    body: Any, first: int, limit: Any, go: Tensor, heeds: bool, carry: Any
) -> tuple[Any, ...]:
    def holds(step: Tensor, go: Tensor, *carry: Tensor) -> Tensor:
        return go if limit is None else go & (step < ops.reshape(limit, ()))

    def iterate(step: Tensor, go: Tensor, *carry: Tensor) -> Any:
        verdict, *new = _tensors(body(step, go, *carry))
        return step + 1, ops.reshape(verdict, ()) if heeds else go, *new

    return tuple(
        ops.while_loop(holds, iterate, (values.cast(first, "int64"), ops.reshape(go, ()), *carry))[
            2:
        ]
    )


@rule("Scan")
def _scan(
    *inputs: Tensor,
    body: Any,
    num_scan_inputs: int,
    context: Any,
    scan_input_axes: Any = None,
    scan_input_directions: Any = None,
    scan_output_axes: Any = None,
    scan_output_directions: Any = None,
) -> tuple[Tensor, ...]:
    count = len(inputs) - num_scan_inputs
    xs = [
        ops.moveaxis(x, scan_input_axes[at] if scan_input_axes else 0, 0)
        for at, x in enumerate(inputs[count:])
    ]

    def turned(tensors: Any, directions: Any) -> list[Tensor]:
        return [
            ops.flip(x, 0) if directions and directions[at] else x for at, x in enumerate(tensors)
        ]

    def step(state: Any, rows: Any) -> Any:
        results = _tensors(body(*state, *rows))
        return results[:count], results[count:]

    last, ys = ops.scan(step, list(inputs[:count]), turned(xs, scan_input_directions))
    ys = turned(ys, scan_output_directions)
    return *last, *(
        ops.moveaxis(y, 0, scan_output_axes[at] if scan_output_axes else 0)
        for at, y in enumerate(ys)
    )


rule("Optional OptionalGetElement", lambda x=None: x)
rule("OptionalHasElement", lambda x=None: np.array(x is not None))
rule("SequenceConstruct", lambda *xs: list(xs))
rule("SequenceEmpty", lambda dtype=None: [])
rule("SequenceLength", lambda items: values.settled(len(items)))
rule(
    "ConcatFromSequence",
    lambda xs, axis, new_axis: (ops.stack if new_axis else ops.concatenate)(_tensors(xs), axis),
)


@rule("SequenceAt")
def _item(items: Any, at: Number) -> Any:
    return items[at]


@rule("SequenceInsert")
def _insert(items: Any, x: Tensor, at: Number = None) -> Any:
    return [*items, x] if at is None else [*items[:at], x, *items[at:]]


@rule("SequenceErase")
def _erase(items: Any, at: Number = None) -> Any:
    (rest := list(items)).pop(-1 if at is None else at)
    return rest


@rule("SplitToSequence")
def _split(x: Tensor, split: Raw = None, *, axis: int, keepdims: int) -> Any:
    if split is None and not keepdims:
        return ops.unstack(x, axis=axis)
    sizes: Ints = [1] if split is None else values.ints(split)
    sizes = (
        sizes if split is not None and len(split.shape) else sizes * -(-x.shape[axis] // sizes[0])
    )
    return [
        indexing.sliced(x, axis, *pair)
        for pair in itertools.pairwise(itertools.accumulate(sizes, initial=0))
    ]
