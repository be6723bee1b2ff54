"""A graph of layers as a config, and back."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any

from cornu import serialization, tree
from cornu.common.types import Config, Nest
from cornu.core.graph import TRAINS_BY_DEFAULT, Graph, TrueByDefault
from cornu.core.symbolic import KerasTensor, Node, node_of, symbols_in
from cornu.serialization.codec import is_config, tagged

_TENSOR = "__keras_tensor__"


def _offset(operation: Any) -> int:
    """In a model's lists of inputs and outputs, the calls of a nested graph count from 1."""
    return int(getattr(operation, "_counts_own_node", False))


def graph_to_config(graph: Graph, inputs: Nest, outputs: Nest) -> Config:
    """Describe each operation with its calls, and which tensors go in and out."""
    used = set(graph.nodes)
    calls = {
        id(op): [node for node in op._inbound_nodes if node in used] for op in graph.operations
    }
    number: dict[Node | None, int] = {n: i for nodes in calls.values() for i, n in enumerate(nodes)}

    def address(x: Any, at_edge: bool = True) -> list[Any]:
        operation, _, position = x._keras_history
        return [operation.name, number[node_of(x)] + at_edge * _offset(operation), position]

    def argument(x: Any) -> Any:
        if isinstance(x, KerasTensor):
            return tagged(
                _TENSOR, shape=list(x.shape), dtype=x.dtype, keras_history=address(x, False)
            )
        if isinstance(x, (list, tuple)):
            items = [argument(item) for item in x]
            # Keras reads a tuple only if it holds no tensor.
            is_plain = isinstance(x, tuple) and not symbols_in(x)
            return tagged("__tuple__", value=items) if is_plain else items
        if isinstance(x, dict):
            return {key: argument(value) for key, value in x.items()}
        return serialization.serialize(x)

    def call(node: Node) -> Config:
        kwargs = {k: v for k, v in node.kwargs.items() if not isinstance(v, TrueByDefault)}
        mark = {TRAINS_BY_DEFAULT: True} if len(kwargs) < len(node.kwargs) else {}
        return {"args": argument(list(node.args)), "kwargs": argument(kwargs), **mark}

    layers = []
    with serialization.sharing():
        for operation in graph.operations:
            config = serialization.serialize(operation)
            config["name"] = operation.name
            config["inbound_nodes"] = [
                call(node) for node in calls[id(operation)] if node.input_tensors
            ]
            layers.append(config)
    ends = (tree.map_structure(address, side) for side in (inputs, outputs))
    return {"layers": layers, **dict(zip(("input_layers", "output_layers"), ends, strict=True))}


class _NotYetError(Exception):
    """A call needs the output of one that has not been made; `args[0]` names that."""


def graph_from_config(config: Config) -> tuple[Nest, Nest]:
    """Make the operations and call them, and give the inputs and the outputs."""
    with serialization.sharing():
        operations = {
            e.get("name") or e["config"]["name"]: serialization.deserialize(e)
            for e in config["layers"]
        }
    made: dict[tuple[str, int], list[Any]] = {}
    pending: deque[tuple[str, int, Config]] = deque()
    for name, entry in zip(operations, config["layers"], strict=True):
        pending += [(name, i, call) for i, call in enumerate(entry["inbound_nodes"])]
        if not entry["inbound_nodes"]:
            made[name, 0] = [operations[name].output]

    def tensor(name: str, call: int, position: int) -> Any:
        if (name, call) not in made:
            raise _NotYetError((name, call))
        return made[name, call][position]

    def argument(x: Any) -> Any:
        if isinstance(x, list):
            return [argument(item) for item in x]
        if not is_config(x):
            return {key: argument(value) for key, value in x.items()} if isinstance(x, dict) else x
        if x["class_name"] == _TENSOR:
            return tensor(*x["config"]["keras_history"])
        if x["class_name"] == "__tuple__":
            return tuple(argument(x["config"]["value"]))
        return serialization.deserialize(x)

    waiting = defaultdict(list)
    while pending:
        name, index, call = item = pending.popleft()
        try:
            args, kwargs = argument(list(call["args"])), argument(call["kwargs"])
        except _NotYetError as missing:
            waiting[missing.args[0]].append(item)
            continue
        if call.get(TRAINS_BY_DEFAULT):
            kwargs["training"] = TrueByDefault()
        made[name, index] = tree.flatten(operations[name](*args, **kwargs))
        pending += waiting.pop((name, index), [])
    if waiting:
        raise ValueError(f"The model's config uses outputs that nothing makes: {list(waiting)}.")

    def edge(x: Any) -> Any:
        if isinstance(x, (list, tuple)) and len(x) == 3 and isinstance(x[0], str):
            return tensor(x[0], max(x[1] - _offset(operations[x[0]]), 0), x[2])
        return None

    return tree.traverse(edge, config["input_layers"]), tree.traverse(edge, config["output_layers"])
