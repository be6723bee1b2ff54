"""Where in a file each layer and optimizer of a model is stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cornu.common import naming
from cornu.core.variable import Variable
from cornu.layers import Layer
from cornu.optimizers import Optimizer
from cornu.serialization.builtins import is_built_in

# Part of the format: if one of these were visited, or another skipped, paths would move.
SKIPPED = frozenset(
    "_arguments _cache _compile_arguments _first_values _graph _inbound_nodes _members _pinned "
    "_run _runners _sequence".split()
)
CONTAINERS = (list, tuple, set, dict)


def stored_objects(
    root: Layer, skipped: Iterable[Any] = ()
) -> Iterator[tuple[str, Layer | Optimizer]]:
    """Yield each object under `root` once, with its path: empty, or ending in a slash."""
    seen = set(map(id, skipped))
    # With each item go the containers that its holder has led to so far: one may hold itself.
    pending: list[tuple[str, Any, dict[int, Any]]] = [("", root, {})]
    while pending:
        path, item, containers = pending.pop()
        if isinstance(item, CONTAINERS):
            children = [] if id(item) in containers else _members(item)
            containers[id(item)] = item
        elif id(item) in seen:
            continue
        else:
            seen.add(id(item))
            yield path, item
            children, containers = attributes_of(item), {}
        pending += [(f"{path}{name}/", child, containers) for name, child in children[::-1]]


def weight_keys(objects: Sequence[tuple[str, Any]]) -> dict[Variable, str]:
    """Map each weight to a key: the path of the first layer that has it, and its index there."""
    layers = [(path, obj) for path, obj in objects if isinstance(obj, Layer)]
    return {
        v: f"{path}{i}" for path, layer in layers[::-1] for i, v in enumerate(layer._own_weights())
    }


def _is_visited(value: Any) -> bool:
    return isinstance(value, (Layer, Optimizer, *CONTAINERS))


def attributes_of(obj: Any) -> list[tuple[str, Any]]:
    """List what an object leads to, by name and in the order of visiting."""
    found = {name: value for name, value in vars(obj).items() if name not in SKIPPED}
    for cls in type(obj).__mro__:
        for name, member in vars(cls).items():
            if isinstance(member, property) and (name == "layers" or not is_built_in(cls)):
                try:
                    found[name] = getattr(obj, name)
                except Exception:  # a user's property may work only in some states
                    continue
    first = "layers" if getattr(obj, "_stores_layers_first", False) else None
    order = sorted(found, key=lambda name: (name != first, name.startswith("_"), name))
    return [(name, found[name]) for name in order if _is_visited(found[name])]


def _members(container: Any) -> list[tuple[str, Any]]:
    used: Counter[str] = Counter()
    members = []
    for item in container.values() if isinstance(container, dict) else container:
        if _is_visited(item):
            stem = (
                "container"
                if isinstance(item, CONTAINERS)
                else naming.snake_case(type(item).__name__)
            )
            members.append((naming.numbered(stem, used[stem]), item))
            used[stem] += 1
    return members
