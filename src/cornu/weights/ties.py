"""Layers and variables that several attributes hold. A config cannot always say so."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from cornu.core.tracking import BOOKKEEPING
from cornu.core.variable import Variable
from cornu.layers import Layer
from cornu.weights.paths import SKIPPED

Address = list[Any]  # attribute names and container keys, from the model on
_GRAPH = "layers of the graph"  # a step that no attribute can be named
_FOLLOWED = (Layer, Variable, list, tuple, dict)


def _held(layer: Any) -> dict[str, Any]:
    graph = {_GRAPH: layer.layers} if getattr(layer, "_stores_layers_first", False) else {}
    return graph | {k: v for k, v in vars(layer).items() if k not in SKIPPED | BOOKKEEPING}


def find_ties(model: Layer) -> list[list[Address]]:
    """List the addresses of each shared object. The first is where it is at home."""
    found: dict[int, list[tuple[bool, Address]]] = defaultdict(list)
    # With each item go the containers that its attribute has led to so far: one may hold itself.
    pending: list[tuple[Address, Any, Any, set[int]]] = [([], model, model, set())]
    while pending:
        address, holder, item, containers = pending.pop()
        children: Any = ()
        if isinstance(item, (Layer, Variable)):
            found[id(item)].append((id(item) not in holder._pinned, address))
            if isinstance(item, Layer) and len(found[id(item)]) == 1:
                holder, children = item, _held(item).items()
        elif id(item) not in containers:
            containers.add(id(item))
            children = item.items() if isinstance(item, dict) else enumerate(item)
        pending += [
            ([*address, key], holder, child, set() if item is holder else containers)
            for key, child in children
            if isinstance(key, (str, int)) and isinstance(child, _FOLLOWED)
        ][::-1]
    groups = [
        [address for _, address in sorted(places, key=lambda p: (not _in_graph(p[1]), p[0]))]
        for places in found.values()
    ]
    return [group for group in groups if len(group) > 1 and not all(map(_in_graph, group))]


def _in_graph(address: Address) -> bool:
    return not address or address[-2:-1] == [_GRAPH]


def _follow(model: Layer, address: Address) -> list[Any]:
    """Return the objects along an address; nothing if the model has no such place."""
    steps: list[Any] = [model]
    try:
        for key in address:
            steps.append((_held(steps[-1]) if isinstance(steps[-1], Layer) else steps[-1])[key])
    except (LookupError, TypeError):
        return []
    return steps


def retie(model: Layer, ties: Sequence[Sequence[Address]], kind: type) -> list[tuple[Layer, Any]]:
    """Share again what is of this kind. Give each changed layer with what it held."""
    replaced = []
    for home, *others in ties:
        for shared in _follow(model, home)[-1:]:
            for address in others:
                *holders, old = _follow(model, address) or [shared]
                is_alike = type(old) is type(shared) and isinstance(old, kind)
                if old is not shared and is_alike and not _in_graph(address):
                    replaced.append((_put(holders, address, shared), old))
    return replaced


def _put(holders: list[Any], address: Address, value: Any) -> Layer:
    *outer, holder = holders
    if isinstance(holder, Layer):
        setattr(holder, address[-1], value)
        return holder
    if isinstance(holder, tuple):
        items = [value if at == address[-1] else x for at, x in enumerate(holder)]
        return _put(outer, address[:-1], getattr(holder, "_make", tuple)(items))
    holder[address[-1]] = value
    return next(x for x in outer[::-1] if isinstance(x, Layer))
