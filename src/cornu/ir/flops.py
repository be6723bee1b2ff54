"""Counts the floating-point operations of a recording's products: two for each multiply-add."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cornu.ir.recorder import Block, Node
from cornu.ir.tracer import Tracer


def _size(x: Tracer) -> int:
    return math.prod(x.sizes)  # type: ignore[arg-type]


def _einsum(equation: str, xs: Sequence[Tracer], y: Tracer) -> int:
    terms, result = equation.split("->")
    summed: dict[str, Any] = {}
    for term, x in zip(terms.split(","), xs, strict=True):
        head, _, tail = term.partition("...")
        sizes = [*x.sizes[: len(head)], *x.sizes[len(x.sizes) - len(tail) :]]
        summed |= {k: n for k, n in zip(head + tail, sizes, strict=True) if k not in result}
    return 2 * _size(y) * math.prod(summed.values()) * (len(xs) > 1)


def _of_node(node: Node) -> int:
    op, args = node.op, node.args
    if op == "matmul":
        return 2 * _size(node.outputs[0]) * args[0].sizes[-1]  # type: ignore[no-any-return]
    if op == "einsum":
        return _einsum(args[0], args[1:], node.outputs[0])
    if op == "conv":
        return 2 * _size(node.outputs[0]) * _size(args[1]) // args[1].sizes[-1]  # type: ignore[no-any-return]
    if op == "fused.conv_transpose_valid":  # whose body also multiplies the zeros that it adds
        return 2 * _size(args[0]) * _size(args[1]) // args[0].sizes[-1]  # type: ignore[no-any-return]
    if op == "scan":
        return count_flops(args[0].nodes) * args[3]  # type: ignore[no-any-return]
    blocks = [count_flops(x.nodes) for x in args if isinstance(x, Block)]
    return max(blocks, default=count_flops(node.body or ()))


def count_flops(nodes: Sequence[Node]) -> int:
    """Count for known sizes. A branch counts as its dearer side, and a `while_loop` as one turn."""
    return sum(map(_of_node, nodes))
