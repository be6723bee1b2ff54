"""Stands for the source's modules that are no layer of cornu's, such as a whole block."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from cornu import ops
from cornu.common import dtypes
from cornu.common.state import local
from cornu.common.types import Config, Nest
from cornu.importing import program
from cornu.importing.rules import Namespace
from cornu.importing.values import Raw
from cornu.layers import Layer

rule = Namespace("cornu")


class ImportedModule(Layer):
    """Holds a module's own parameters, freezes all below it, and shows its outputs to `capture`."""

    def __init__(self, name: str, layers: dict[str, Layer]) -> None:
        super().__init__(name=name, autocast=False)
        vars(self)["_by_name"] = layers  # not tracked, or their weights would count again here
        self.built = True

    def call(self, outputs: Nest) -> Nest:
        """The model has computed them already."""
        return outputs

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        for path, layer in vars(self).get("_by_name", {}).items() if name == "trainable" else ():
            if path.startswith(f"{self.name}."):
                Layer.__setattr__(layer, name, value)


@rule("module")
def _show(*made: Raw, layer: str, context: Any) -> tuple[Any, ...]:
    """Of what leaves a module, the floats are its outputs. The rest are sizes and masks."""
    module, results = context.model._description.layers[layer], list(made)
    if any(capture.wants(module) for capture in local.captures):
        places = [at for at, y in enumerate(made) if _is_float(y)]
        shown = module([made[at] for at in places] if len(places) != 1 else made[places[0]])
        for at, y in zip(places, shown if len(places) != 1 else [shown], strict=True):
            results[at] = y
    return tuple(results)


def _is_float(y: Any) -> bool:
    return ops.is_tensor(y) and ops.dtype(y) in dtypes.FLOATS


def paths_of(path: str) -> list[str]:
    """List a dotted path, and those above it."""
    return list(itertools.accumulate(path.split("."), "{}.{}".format))[::-1] if path else []


def with_modules(
    graph: Config, place: Callable[[Any], str], is_layer: Callable[[str], bool]
) -> Config:
    """Add a node where each module ends, which passes on the values that leave it."""
    nodes, paths = graph["nodes"], [paths_of(place(node)) for node in graph["nodes"]]
    uses = [*([node[1], [*node[2].values()]] for node in nodes), graph["outputs"]]
    last_use = {name: at for at, args in enumerate(uses) for name in program.names_in(args)}
    made: dict[str, list[str]] = {}
    result = []
    for at, (node, own, following) in enumerate(zip(nodes, paths, [*paths[1:], []], strict=False)):
        result.append(node)
        for path in own:
            made.setdefault(path, []).extend(node[3])
            if path not in following:
                names = [name for name in made.pop(path) if last_use.get(name, 0) > at]
                if names and not is_layer(path):
                    args = [{"value": name} for name in names]
                    result.append(["cornu::module", args, {"layer": path}, names])
    return graph | {"nodes": result}
