"""What a model has to store, group by group, whatever the format."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cornu.layers import Layer
from cornu.weights import extras


class Group(NamedTuple):
    """The arrays of one object, which has a `name`, or cornu's own."""

    path: str
    values: Mapping[str, Any]
    name: str | None = None


def own_groups(objects: extras.Objects) -> Iterator[Group]:
    """Yield what layers and optimizers save. Variables are read only when they are written."""
    for path, obj in objects:
        values: dict[str, Any] = {}
        obj.save_own_variables(values)
        yield Group(f"{path}vars", values, obj.name)


def all_groups(model: Layer, objects: extras.Objects, whole: bool) -> Iterator[Group]:
    """Yield `own_groups`, and then cornu's extras."""
    yield from own_groups(objects)
    yield Group(extras.GROUP, extras.describe(model, objects, whole))
