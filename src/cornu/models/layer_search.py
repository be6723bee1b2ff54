"""Finds a layer at any depth of a model, by its name or the end of its path."""

from __future__ import annotations

from cornu.common import errors
from cornu.layers import InputLayer, Layer


def find_layer(model: Layer, name: str | Layer) -> Layer:
    """Give the one layer in `model` whose path ends with `name`, or that is `name`."""
    paths: dict[Layer, list[str]] = {}
    pending: list[tuple[str, Layer, tuple[Layer, ...]]] = [(model.name, model, ())]
    while pending:
        path, layer, above = pending.pop()
        paths.setdefault(layer, []).append(path)
        inner = [
            x for x in layer._of_kind("layer") if x not in above and not isinstance(x, InputLayer)
        ]
        pending += [(f"{path}/{x.name}", x, (*above, layer)) for x in inner]
    found = [
        x for x, own in paths.items() if x is name or any(f"/{p}".endswith(f"/{name}") for p in own)
    ]
    if not found:
        advice = "" if model.built else "Build the model first, if it makes layers in `build`."
        raise errors.unknown("layer", name, sorted({x.name for x in paths}), advice)
    if len(found) > 1:
        raise ValueError(
            f"Several layers are named {name!r}. Choose from: {sorted(paths[x][0] for x in found)}."
        )
    return found[0]
