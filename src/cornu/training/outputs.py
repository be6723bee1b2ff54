"""Matches targets, weights, losses and metrics to a model's outputs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from cornu import tree
from cornu.common.types import Nest

Path = tuple[Any, ...]


class NoSuchOutputError(ValueError, KeyError):
    """Something is given for an output that the model does not have. Keras raises a KeyError."""

    __str__ = ValueError.__str__  # a KeyError would put the message in quotes


class Outputs:
    """The structure of a model's outputs, and their names.

    Args:
        example: The outputs of one call.
        layer_names: For a graph, the layer that makes each.
    """

    def __init__(self, example: Nest, layer_names: Sequence[str] | None) -> None:
        self._structure = tree.map_structure(lambda _: None, example)
        paths = [path for path, _ in tree.flatten_with_path(example)]
        self._paths, self.keys = paths, [path[0] if path else None for path in paths]
        has_keys = any(isinstance(key, str) for path in paths for key in path)
        self._layer_names = (
            list(layer_names) if layer_names and len(layer_names) == len(paths) else []
        )
        if self._layer_names and not has_keys and len(set(self._layer_names)) == len(paths):
            self.names = self._layer_names
        else:
            spelled = ["_".join(map(str, path)) for path in paths]
            self.names = spelled if has_keys else [f"output_{path}".rstrip("_") for path in spelled]

    def under(self, path: Path) -> list[int]:
        """Give the positions of the outputs that lie at or below a path."""
        return [at for at, own in enumerate(self._paths) if own[: len(path)] == path]

    def part(self, flat: list[Any], path: Path) -> Nest:
        """Nest one value for each output like the outputs, and give what lies at a path."""
        return functools.reduce(
            operator.getitem, path, tree.pack_sequence_as(self._structure, flat)
        )

    def alternatives(self, losses: Nest, weights: Nest) -> list[tuple[Nest, Nest, bool]]:
        """Split a list of losses of which each entry is for a whole dict of outputs.

        Give each with its weights, and with whether it came from such a list.
        """
        structure = self._structure
        if isinstance(structure, Mapping) and isinstance(losses, (list, tuple)):
            is_keyed = any(isinstance(x, Mapping) and x.keys() <= structure.keys() for x in losses)
            if is_keyed or len(losses) == 1 < len(structure):
                weights = weights if isinstance(weights, (list, tuple)) else [weights] * len(losses)
                return [(*pair, True) for pair in zip(losses, weights, strict=True)]
        return [(losses, weights, False)]

    def per_output(self, given: Nest, what: str, lists: bool = False) -> list[Any]:
        """Give the part of `given` for each output.

        It may be structured like the outputs, or be a dict by name, or be one thing for all. With
        `lists`, an output's part may be a list.
        """
        structure = self._structure
        if isinstance(given, Mapping) and not (
            isinstance(structure, Mapping) and given.keys() <= structure.keys()
        ):
            for names in (self.names, self._layer_names):
                if given.keys() <= set(names):
                    return [given.get(name) for name in names]
            raise NoSuchOutputError(
                f"`{what}` has the keys {list(given)}, but the outputs are {self.names}."
            )
        if lists and len(self.names) == 1 and not isinstance(given, Mapping):
            return [given]
        return self._follow(given, structure, what, lists)

    def _follow(self, given: Nest, structure: Nest, what: str, lists: bool) -> list[Any]:
        if not tree.is_nested(given) or (structure is None and lists):
            return [given] * len(tree.flatten(structure))
        if isinstance(structure, Mapping):
            keys = list(dict.fromkeys(path[0] for path, _ in tree.flatten_with_path(structure)))
            if isinstance(given, Mapping) and given.keys() <= set(keys):
                given = [given.get(key) for key in keys]
            parts = [structure[key] for key in keys]
        else:
            parts = [None] if structure is None else list(structure)
        if isinstance(given, Mapping) or len(given) != len(parts):
            raise NoSuchOutputError(
                f"`{what}` does not line up with the outputs {self.names}: it has {len(given)} "
                f"entries, and they {len(parts)}. Give one for each output, or a dict by name."
            )
        return [
            x
            for g, part in zip(given, parts, strict=True)
            for x in self._follow(g, part, what, lists)
        ]
