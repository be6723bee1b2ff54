"""Variables as nested dicts, by their paths."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from cornu import ops
from cornu.common import naming
from cornu.common.types import Config
from cornu.core.locking import VariableLock
from cornu.core.variable import Variable, assign_all

Groups = Mapping[str, Sequence[Variable]]


def _refinements(model: Any) -> set[Variable]:
    """Give the variables that only keep metrics' sums exact, which Keras' trees do not have."""
    return {v for metric in model.metrics for v in metric._refinements}


def groups_of(model: Any) -> Groups:
    """Give a model's variables under the keys of the tree's first level."""
    left_out = _refinements(model)
    return {
        "trainable_variables": model.trainable_variables,
        "non_trainable_variables": model.non_trainable_variables,
        "optimizer_variables": [] if model.optimizer is None else model.optimizer.variables,
        "metrics_variables": [v for v in model.metrics_variables if v not in left_out],
    }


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


def as_tree(model: Any, read: Callable[[Variable], Any]) -> Config:
    """Give a nested dict for each group of a model's variables, all from between two steps."""
    groups = groups_of(model)
    root: Config = {kind: {} for kind in groups}
    with VariableLock([variable for group in groups.values() for variable in group]):
        for (*above, name), variable in by_path(groups).items():
            branch = functools.reduce(lambda outer, key: outer.setdefault(key, {}), above, root)
            branch[name] = read(variable)
    return root


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def set_from_tree(model: Any, root: Config) -> None:
    """Undo `as_tree`, for the variables that `root` has."""
    variables, values = by_path(groups_of(model)), dict(_leaves(root))
    owner = f"Model '{model.name}'"
    if strays := ["/".join(path) for path in values if path not in variables]:
        raise ValueError(
            f"{owner} has no variables at {strays}. Give its layers the same names as in the tree, "
            "and build it and its optimizer first."
        )
    assign_all([variables[path] for path in values], list(values.values()), owner)
    if root.get("metrics_variables"):
        for variable in _refinements(model):
            variable.assign(ops.zeros_like(variable))
