"""The table that `Model.summary` prints."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cornu.core.symbolic import Node
from cornu.core.variable import Variable
from cornu.layers.calling import shapes_of
from cornu.messages import in_bytes, say
from cornu.state import settings


def print_summary(
    model: Any,
    line_length: int | None,
    positions: Sequence[float] | None,
    print_fn: Callable[[str], Any] | None,
    expand_nested: bool,
    show_trainable: bool,
    layer_range: Sequence[str] | None,
) -> None:
    """Print the table. See `Model.summary`."""
    print_fn = print_fn or (None if settings.interactive else say)
    graph = model._graph
    branches = graph is not None and (
        len(graph.inputs) > 1
        or len(graph.outputs) > 1
        or any(len(n.input_tensors) > 1 for n in graph.nodes)
    )
    headers = ["Layer (type)", "Output shape", "Params"]
    headers += ["Connected to"] * branches + ["Trainable"] * show_trainable
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, width=line_length)
    ends = [end / max(positions) for end in positions] if positions else []
    for at, header in enumerate(headers):
        share = round(100 * (ends[at] - (ends[at - 1] if at else 0))) if at < len(ends) else None
        table.add_column(
            header, justify="right" if at == 2 else "left", ratio=share, overflow="fold"
        )
    table.expand = bool(ends)
    for row in _rows(model, _in_range(_parts(model), layer_range), expand_nested, 0):
        # As `Text`, a name with brackets is not taken for markup.
        table.add_row(*(Text(row[header]) for header in headers))
    console = Console(file=io.StringIO() if print_fn else None, width=line_length, highlight=False)
    console.print(Text(f'Model: "{model.name}"', "bold"), table)
    totals = {"Total": model.weights, "Trainable": model.trainable_weights}
    totals["Non-trainable"] = model.non_trainable_weights
    if model.optimizer is not None and model.optimizer.built:
        totals["Optimizer"] = model.optimizer.variables
    for label, variables in totals.items():
        console.print(Text(f"{label} params: {_count(variables):,} ({_size(variables)})"))
    if print_fn:
        print_fn(console.file.getvalue())  # type: ignore[attr-defined]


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
            "Output shape": _output_shape(layer, nodes),
            "Params": f"{_count(weights):,}" if getattr(layer, "built", True) else "unbuilt",
            "Connected to": ", ".join(source.operation.name for source in sources if source),
            "Trainable": ("yes" if layer.trainable else "no") if weights else "",
        }
        if expand and hasattr(layer, "summary"):
            yield from _rows(layer, _parts(layer), expand, depth + 1)


def _output_shape(layer: Any, nodes: list[Node]) -> str:
    if nodes:
        return ", ".join(dict.fromkeys(str(shapes_of(node.outputs)) for node in nodes))
    try:
        return str(layer.compute_output_shape(*layer._build_shapes.values()))
    except Exception:  # it is unbuilt, or needs more than shapes
        return "?"


def _count(variables: Iterable[Variable]) -> int:
    return sum(math.prod(variable.shape) for variable in variables)


def _size(variables: Iterable[Variable]) -> str:
    return in_bytes(sum(v.nbytes for v in variables))
