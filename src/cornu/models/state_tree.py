"""Variables as nested dicts, by their paths."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from cornu.common import naming
from cornu.common.types import Config
from cornu.core.variable import Variable, assign_all

Groups = Mapping[str, Sequence[Variable]]


def by_path(groups: Groups) -> dict[tuple[str, ...], Variable]:
    """Paths need not be unique, so later ones get a number; also one that is another's start."""
    paths = [
        ((kind, *v.path.split("/")), v) for kind, variables in groups.items() for v in variables
    ]
    branches = {path[:end] for path, _ in paths for end in range(len(path))}
    found: dict[tuple[str, ...], Variable] = {}
    for (*above, name), variable in paths:
        keys = ((*above, naming.numbered(name, number)) for number in itertools.count())
        found[next(key for key in keys if key not in found and key not in branches)] = variable
    return found


def as_tree(groups: Groups, read: Callable[[Variable], Any]) -> Config:
    """Give a nested dict for each group."""
    root: Config = {kind: {} for kind in groups}
    for (*above, name), variable in by_path(groups).items():
        functools.reduce(lambda branch, key: branch.setdefault(key, {}), above, root)[name] = read(
            variable
        )
    return root


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def set_from_tree(groups: Groups, root: Config, owner: str) -> None:
    """Undo `as_tree`, for the variables that `root` has."""
    variables, values = by_path(groups), dict(_leaves(root))
    if strays := ["/".join(path) for path in values if path not in variables]:
        raise ValueError(
            f"{owner} has no variables at {strays}. Give its layers the same names as in the tree, "
            "and build it and its optimizer first."
        )
    assign_all([variables[path] for path in values], list(values.values()), owner)
