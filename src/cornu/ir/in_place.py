"""Lets a loop write into a tensor that it carries, where nothing needs the old value."""

from __future__ import annotations

from typing import Any

from cornu.ir.graph import tensors_in
from cornu.ir.recorder import Block, Node
from cornu.ir.shape_rules import BROADCASTING
from cornu.ir.tracer import Tracer

OVERWRITE, _UPDATE = "fused.overwrite_slice", "fused.dynamic_update_slice"
# These give memory of their own. Any other may give a view of an argument.
_FRESH = BROADCASTING | {
    *"argmax concatenate matmul stack take take_along_axis".split(),
    *(f"fused.{name}" for name in "attention decode_attention linear matvec softmax".split()),
    _UPDATE,
}


def _views(x: Tracer, nodes: list[Node]) -> set[Tracer]:
    """Give `x`, and all that may share its memory."""
    found = {x}
    for node in nodes:
        is_fresh = node.op in _FRESH or (node.op == "einsum" and len(node.args) > 2)
        if not is_fresh and not found.isdisjoint(tensors_in(node.args)):
            found.update(node.outputs)
    return found


def _safe_updates(body: Block, slot: int) -> list[int]:
    """Give the places of the updates from a slot's input to its output, if all are safe."""
    x, final, places = body.inputs[slot], body.outputs[slot + 1], list[int]()
    others = [y for at, y in enumerate(body.outputs) if at != slot + 1]
    for at, node in enumerate(body.nodes):
        if node.op == _UPDATE and node.args[0] is x and x is not final:
            later = [node.args[1:], [n.args for n in body.nodes[at + 1 :]], others]
            if not _views(x, body.nodes).isdisjoint(tensors_in(later)):
                return []
            x, places = node.outputs[0], [*places, at]
    # The next iteration writes into it again.
    return places if x is final and _views(x, body.nodes).isdisjoint(others) else []


def update_in_place(block: Block) -> Block:
    """Turn loops' `dynamic_update_slice` into `overwrite_slice`, on a copy made before the loop."""
    nodes: list[Node] = []
    for node in block.nodes:
        args: Any = tuple(update_in_place(x) if isinstance(x, Block) else x for x in node.args)
        if node.op == "while_loop":
            go, body, start = args[0], args[1], list(args[2])
            changed = list(body.nodes)
            for slot, x in enumerate(start):
                if places := _safe_updates(body, slot):
                    start[slot] = Tracer(x.sizes, x.dtype)
                    nodes.append(Node("copy", (x,), [start[slot]], ""))
                for at in places:
                    changed[at] = changed[at]._replace(op=OVERWRITE)
            args = go, body._replace(nodes=changed), start
        nodes.append(node._replace(args=args))
    return block._replace(nodes=nodes)
