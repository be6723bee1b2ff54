"""The table that `Model.summary` prints."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cornu.common.console import in_bytes
from cornu.core.symbolic import Node
from cornu.core.variable import Variable
from cornu.models.signature import output_shape
from cornu.models.tables import Report


class Summary(Report):
    """A model's layers and totals. For the arguments, see `Model.summary`."""

    _numeric = (2,)

    def __init__(
        self,
        model: Any,
        expand_nested: bool = False,
        show_trainable: bool = False,
        layer_range: Sequence[str] | None = None,
    ) -> None:
        graph = model._graph
        branches = graph is not None and (
            len(graph.inputs) > 1
            or len(graph.outputs) > 1
            or any(len(n.input_tensors) > 1 for n in graph.nodes)
        )
        self._title = f'Model: "{model.name}"'
        self._headers = ["Layer (type)", "Output shape", "Params"]
        self._headers += ["Connected to"] * branches + ["Trainable"] * show_trainable
        rows = _rows(model, _in_range(_parts(model), layer_range), expand_nested, 0)
        self._rows = [[row[header] for header in self._headers] for row in rows]
        totals = {"Total": model.weights, "Trainable": model.trainable_weights}
        totals["Non-trainable"] = model.non_trainable_weights
        if model.optimizer is not None and model.optimizer.built:
            totals["Optimizer"] = model.optimizer.variables
        self._totals = [f"{k} params: {_count(vs):,} ({_size(vs)})" for k, vs in totals.items()]


def _parts(model: Any) -> list[Any]:
    return model._graph.operations if model._counts_own_node else model.layers  # type: ignore[no-any-return]


def _in_range(layers: list[Any], patterns: Sequence[str] | None) -> list[Any]:
    if patterns is None:
        return layers
    found = [[at for at, layer in enumerate(layers) if re.match(p, layer.name)] for p in patterns]
    if len(found) != 2 or not all(found):
        raise ValueError(
            f"`layer_range` needs two patterns that match layers' names, not {patterns!r}."
        )
    return layers[min(found[0] + found[1]) : max(found[0] + found[1]) + 1]


def _rows(model: Any, layers: list[Any], expand: bool, depth: int) -> Iterator[dict[str, str]]:
    used = set(model._graph.nodes) if model._graph is not None else None
    for layer in layers:
        nodes: list[Node] = [node for node in layer._inbound_nodes if used is None or node in used]
        weights = getattr(layer, "weights", [])
        sources = (x._keras_history for node in nodes for x in node.input_tensors)
        yield {
            "Layer (type)": f"{'  ' * depth}{layer.name} ({type(layer).__name__})",
            "Output shape": output_shape(layer, nodes),
            "Params": f"{_count(weights):,}" if getattr(layer, "built", True) else "unbuilt",
            "Connected to": ", ".join(source.operation.name for source in sources if source),
            "Trainable": ("yes" if layer.trainable else "no") if weights else "",
        }
        if expand and hasattr(layer, "summary"):
            yield from _rows(layer, _parts(layer), expand, depth + 1)


def _count(variables: Iterable[Variable]) -> int:
    return sum(math.prod(variable.shape) for variable in variables)


def _size(variables: Iterable[Variable]) -> str:
    return in_bytes(sum(v.nbytes for v in variables))
