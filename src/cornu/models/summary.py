"""The table that `Model.summary` prints."""

from __future__ import annotations

import html
import importlib
import io
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cornu.common.console import in_bytes, say
from cornu.common.settings import settings
from cornu.core.symbolic import Node
from cornu.core.variable import Variable
from cornu.models.signature import output_shape


class Summary:
    """A model's layers and totals. For the arguments, see `Model.summary`."""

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

    def show(
        self,
        width: int | None,
        positions: Sequence[float] | None,
        print_fn: Callable[[str], Any] | None,
    ) -> None:
        """Hand it to `print_fn`, or else to the log, the notebook or the console."""
        print_fn = print_fn or (None if settings.interactive else say)
        ipython: Any = sys.modules.get("IPython")
        if print_fn is None and not (ipython and hasattr(ipython.get_ipython(), "kernel")):
            self._print(None, width, positions)
            return
        self._print(text := io.StringIO(), width, positions)
        if print_fn is not None:
            print_fn(text.getvalue())
        else:
            forms = {"text/html": self.as_html(), "text/plain": text.getvalue()}
            importlib.import_module("IPython.display").display(forms, raw=True)

    def _print(self, file: Any, width: int | None, positions: Sequence[float] | None) -> None:
        ends = [end / max(positions) for end in positions] if positions else []
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, width=width)
        for at, header in enumerate(self._headers):
            share = (
                round(100 * (ends[at] - (ends[at - 1] if at else 0))) if at < len(ends) else None
            )
            table.add_column(header, justify=_side(at), ratio=share, overflow="fold")
        table.expand = bool(ends)
        for row in self._rows:
            table.add_row(*map(Text, row))  # as `Text`, a name with brackets is not markup
        console = Console(file=file, width=width, highlight=False, force_jupyter=False)
        console.print(Text(self._title, "bold"), table)
        for total in self._totals:
            console.print(Text(total))

    def as_html(self) -> str:
        """Give it as a table for a notebook."""

        def row(cells: list[str], tag: str) -> str:
            styles = (f"text-align: {_side(at)}; white-space: pre" for at in range(len(cells)))
            pairs = zip(styles, map(html.escape, cells), strict=True)
            return "<tr>" + "".join(f'<{tag} style="{s}">{x}</{tag}>' for s, x in pairs) + "</tr>"

        body = "".join(row(cells, "td") for cells in self._rows)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self._title)}</b>'
            f"<table><thead>{row(self._headers, 'th')}</thead><tbody>{body}</tbody></table>"
            f"{'<br>'.join(self._totals)}</div>"
        )


def _side(column: int) -> Literal["left", "right"]:
    return "right" if column == 2 else "left"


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
