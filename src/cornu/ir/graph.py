"""Walks and rebuilds the nodes of a recording."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from cornu.ir.recorder import Block, Node
from cornu.ir.tracer import Tracer


def mapped(args: Any, fn: Callable[[Tracer], Any]) -> Any:
    """Give a node's arguments with `fn` applied to each tensor. Blocks stay as they are."""
    if type(args) in (list, tuple):
        return type(args)(mapped(x, fn) for x in args)
    return fn(args) if isinstance(args, Tracer) else args


def tensors_in(args: Any) -> list[Tracer]:
    """List the tensors among a node's arguments, with the outer ones that its blocks use."""
    if isinstance(args, Block):
        return free_tensors(args)
    if type(args) in (list, tuple):
        return [x for arg in args for x in tensors_in(arg)]
    return [args] if isinstance(args, Tracer) else []


def free_tensors(block: Block) -> list[Tracer]:
    """List the tensors that a block uses, but neither takes nor makes."""
    own = {*block.inputs, *(y for node in block.nodes for y in node.outputs)}
    used = [*(x for node in block.nodes for x in tensors_in(node.args)), *block.outputs]
    return [x for x in dict.fromkeys(used) if x not in own]


def all_nodes(block: Block) -> Iterator[Node]:
    """Give the nodes of a block, and those of its loops and branches."""
    for node in block.nodes:
        yield node
        for arg in node.args:
            if isinstance(arg, Block):
                yield from all_nodes(arg)


def has_loop(block: Block) -> bool:
    """Tell whether there is a `while_loop` in a block."""
    return any(node.op == "while_loop" for node in all_nodes(block))


def without_dead_code(block: Block) -> Block:
    """Drop the nodes that no output depends on."""
    needed, kept = set(block.outputs), []
    for node in reversed(block.nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(tensors_in(node.args))
    return block._replace(nodes=kept[::-1])
