"""Finds the layers that the paths in a file mean, where those are not the ones that cornu writes.

Keras 2.13 to 2.15 visit attributes in other orders and number a list's members in other ways, and
on Windows they write backslashes. A subclass of a layer is stored under its own class's name.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from cornu.common import naming
from cornu.io.stored import Contents
from cornu.layers import Layer
from cornu.serialization import builtins
from cornu.weights.assets import FOLDER
from cornu.weights.extras import Objects
from cornu.weights.paths import CONTAINERS, attributes_of

Tree = dict[str, Any]  # a file's paths, word by word


def _stem(kind: type) -> str:
    return "container" if issubclass(kind, CONTAINERS) else naming.snake_case(kind.__name__)


def _number(word: str) -> tuple[str, int]:
    found = re.fullmatch(r"(.*)_(\d+)", word)
    return (found[1], int(found[2])) if found else (word, 0)


class _Resolver:
    """Pairs each list in the file with one of the model's, once their lengths agree."""

    def __init__(self) -> None:
        self.layers: dict[str, Layer] = {}  # by the file's path
        self._taken: set[int] = set()
        self._open: list[tuple[str, Tree, list[Any]]] = []

    def _is_due(self, item: Any) -> bool:
        """Tell whether the file must have something for it that has no place yet."""
        if isinstance(item, CONTAINERS):
            return any(map(self._is_due, _items(item)))
        inner = item._all_layers() if isinstance(item, Layer) else ()
        return any(
            id(x) not in self._taken and (x._stored_weights() or hasattr(x, "load_assets"))
            for x in inner
        )

    def enter(self, path: str, tree: Tree, item: Any) -> None:
        if isinstance(item, CONTAINERS):
            self._open += self._by_class(path, tree, _items(item))
            return
        self.layers[path] = item
        self._taken.add(id(item))
        children = dict(attributes_of(item))
        children["_layer_checkpoint_dependencies"] = children.get("layers")
        for word, below in tree.items():
            if isinstance(child := children.get(word), (Layer, *CONTAINERS)):
                self.enter(f"{path}{word}/", below, child)

    def _by_class(self, path: str, tree: Tree, items: list[Any]) -> Iterator[Any]:
        entries, members = defaultdict[str, Tree](dict), defaultdict[str, list[Any]](list)
        for word in sorted(tree, key=_number):
            entries[_number(word)[0]][word] = tree[word]
        for item in filter(self._is_due, items):
            members[_stem(type(item))].append(item)
        theirs, ours = entries.keys() - members.keys(), members.keys() - entries.keys()
        if len(theirs) == len(ours) == 1 and _may_be_kin(min(theirs), members[own := min(ours)]):
            members[min(theirs)] = members[own]
        return ((path, named, members[stem]) for stem, named in entries.items())

    def settle(self) -> None:
        """A layer that two lists hold is stored in one, which tells what is left for the other."""
        for entry in self._open:
            path, named, items = entry
            if len(due := list(dict.fromkeys(map(id, filter(self._is_due, items))))) == len(named):
                self._open.remove(entry)
                by_id = {id(item): item for item in items}
                for (word, below), key in zip(named.items(), due, strict=True):
                    self.enter(f"{path}{word}/", below, by_id[key])
                self.settle()
                return


def _items(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _may_be_kin(stem: str, layers: list[Any]) -> bool:
    """Tell whether one of the two classes may be a user's subclass of the other."""
    known = map(
        naming.snake_case, builtins.members("cornu.layers") + builtins.members("cornu.models")
    )
    if all(builtins.is_built_in(type(layer)) for layer in layers):
        return stem not in known
    return all(stem in map(_stem, type(layer).__mro__) for layer in layers)


def _as_tree(paths: Iterable[str]) -> Tree:
    root: Tree = {}
    for path in paths:
        node = root
        for word in path.split("/")[:-1]:
            node = node.setdefault(word, {})
    return root


def to_own_paths(contents: Contents, objects: Objects) -> None:
    """Rename a file's arrays and assets, unless each layer has its arrays already."""
    contents.arrays = {key.replace("\\", "/"): array for key, array in contents.arrays.items()}
    contents.assets = {key.replace("\\", "/"): asset for key, asset in contents.assets.items()}
    groups, layers = contents.by_object(), [(p, x) for p, x in objects if isinstance(x, Layer)]
    is_keras_2 = str(contents.metadata.get("keras_version")).startswith("2")
    if not is_keras_2 and all(path in groups for path, x in layers if x._stored_weights()):
        return
    assets = [key.removeprefix(f"{FOLDER}/") for key in contents.assets]
    (resolver := _Resolver()).enter("", _as_tree([*groups, *assets]), objects[0][1])
    resolver.settle()
    own = {id(layer): path for path, layer in layers}
    moves = {path: own[id(x)] for path, x in resolver.layers.items() if id(x) in own}

    def renamed(entries: dict[str, Any], pattern: str) -> dict[str, Any]:
        """What has found its layer comes last, and so wins over what merely has that path."""
        found = {key: re.fullmatch(pattern, key) for key in entries}
        moved = {
            key: f"{match[1]}{moves[match[2]]}{match[3]}"
            for key, match in found.items()
            if match and match[2] in moves
        }
        kept = {key: value for key, value in entries.items() if key not in moved}
        return kept | {new: entries[key] for key, new in moved.items()}

    contents.arrays = renamed(contents.arrays, r"()(|.*/)(vars/[^/]*)")
    contents.assets = renamed(contents.assets, rf"({FOLDER}/)(|.*/)([^/]*)")
