"""A model as boxes and arrows, drawn by Graphviz."""

from __future__ import annotations

import html
import itertools
import shutil
import sys
from pathlib import Path
from typing import Any

from cornu import tree
from cornu.common import errors
from cornu.common.console import printable
from cornu.common.lazy import optional
from cornu.core.symbolic import KerasTensor, Node, node_of
from cornu.io.atomic import FilePath, replacing
from cornu.io.remote import path_or_url
from cornu.models.model import Model
from cornu.models.signature import output_shape

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "gif", "webp", "eps", "ps", "dot", "gv")
_SPLINES = ("ortho", "curved", "polyline", "spline", "line")
_FONT = {"fontname": "Helvetica", "fontsize": "12"}


def _text(value: object) -> str:
    # Graphviz expands backslashes even in its HTML.
    return html.escape(printable(value)).replace("\\", "\\\\")


class _Sketch:
    """Adds models to a pydot graph. Boxes are numbered, so that names stay out of its syntax."""

    def __init__(self, pydot: Any, root: Any, first: int, expand: bool, **shown: bool) -> None:
        self._pydot, self._root, self._expand, self._shown = pydot, root, expand, shown
        self._numbers, self._arrows = itertools.count(first), set[tuple[str, str]]()

    def cluster(self, model: Model) -> Any:
        label = f"<{_text(model.name)} ({_text(type(model).__name__)})>"
        style = {"style": "dashed", "labeljust": "l", **_FONT}
        return self._pydot.Cluster(f"c{next(self._numbers)}", label=label, **style)

    def add(self, model: Model, canvas: Any) -> tuple[list[str], list[str]]:
        """Draw a model, and name the boxes of its inputs and of its outputs."""
        if (graph := model._graph) is None:  # only its `call` knows how the layers are joined
            canvas.add_subgraph(frame := self.cluster(model))
            for layer in model.layers or [model]:
                self._box(layer, [], frame)
            return [], []
        used, ends = set(graph.nodes), {}
        for operation in graph.operations:
            nodes = [node for node in operation._inbound_nodes if node in used]
            if self._expand and getattr(operation, "_graph", None) is not None:
                canvas.add_subgraph(frame := self.cluster(operation))
                ends[operation] = self.add(operation, frame)
            else:
                ends[operation] = ([self._box(operation, nodes, canvas)],) * 2

        def source(tensor: KerasTensor) -> str:
            history: Any = tensor._keras_history
            operation, _, position = history
            boxes = ends[operation][1]
            return boxes[min(position, len(boxes) - 1)]

        for node in graph.nodes:
            boxes = ends[node.operation][0]
            for at, tensor in enumerate(node.input_tensors):
                arrow = source(tensor), boxes[min(at, len(boxes) - 1)]
                if node_of(tensor) in used and arrow not in self._arrows:
                    self._arrows.add(arrow)
                    self._root.add_edge(self._pydot.Edge(*arrow))
        return list(map(source, graph.inputs)), list(map(source, graph.outputs))

    def _box(self, layer: Any, nodes: list[Node], canvas: Any) -> str:
        shown, title = self._shown, f"<b>{_text(type(layer).__name__)}</b>"
        inputs = [x for node in nodes[:1] for x in node.input_tensors]
        outputs = [y for node in nodes[:1] for y in tree.flatten(node.outputs) if y is not None]
        facts = {}
        if shown["activations"] and (fn := getattr(layer, "activation", None)) is not None:
            facts["activation"] = getattr(fn, "__name__", type(fn).__name__)
        if shown["shapes"]:
            facts["in"] = ", ".join(str(x.shape) for x in inputs)
            facts["out"] = output_shape(layer, nodes)
        if shown["dtype"]:
            facts["dtype"] = ", ".join(dict.fromkeys(y.dtype for y in outputs))
        if shown["trainable"] and getattr(layer, "weights", None):
            facts["trainable"] = "yes" if layer.trainable else "no"
        title = f"{_text(layer.name)} ({title})" if shown["names"] else title
        rows = [f'<td bgcolor="#dbe7f5">{title}</td>']
        rows += [f'<td align="left">{k}: {_text(v)}</td>' for k, v in facts.items() if v]
        cells = "".join(f"<tr>{row}</tr>" for row in rows)
        label = (
            f'<<table border="1" cellborder="0" cellspacing="0" cellpadding="5">{cells}</table>>'
        )
        name = f"n{next(self._numbers)}"
        canvas.add_node(self._pydot.Node(name, label=label, shape="plain", **_FONT))
        return name


def model_to_dot(
    model: Model,
    show_shapes: bool = False,
    show_dtype: bool = False,
    show_layer_names: bool = True,
    rankdir: str = "TB",
    expand_nested: bool = False,
    dpi: int = 200,
    subgraph: bool = False,
    show_layer_activations: bool = False,
    show_trainable: bool = False,
    splines: str = "ortho",
) -> Any:
    """Convert a model to a Graphviz graph, which you can change before you render it.

    It needs `pip install "cornu[plot]"`. To get a picture directly, use `utils.plot_model`.

    Args:
        model: A built model.
        show_shapes: Whether to show each layer's input and output shapes.
        show_dtype: Whether to show each layer's dtype.
        show_layer_names: Whether to show each layer's name as well as its class.
        rankdir: The direction of flow: "TB" (top to bottom), "LR" (left to right), "BT" or "RL".
        expand_nested: Whether to draw the layers inside nested models.
        dpi: The resolution in dots per inch.
        subgraph: Whether to return a cluster, to add to a graph of your own.
        show_layer_activations: Whether to show the activation of layers that have one.
        show_trainable: Whether to show which layers are trainable.
        splines: The shape of the arrows: "ortho", "curved", "polyline", "spline" or "line".

    Returns:
        A `pydot.Dot`, or with `subgraph` a `pydot.Cluster`.

    Example:
        ```python
        print(cornu.utils.model_to_dot(model, show_shapes=True).to_string())
        ```
    """
    errors.one_of("rankdir", rankdir, ("TB", "LR", "BT", "RL"))
    errors.one_of("splines", splines, _SPLINES)
    model._require_built()
    pydot = optional("pydot", "plot", "A diagram")
    root = pydot.Dot(rankdir=rankdir, splines=splines, dpi=errors.positive("dpi", dpi))
    if subgraph:
        root = pydot.Cluster(f"m{id(model)}", label=f"<{_text(model.name)}>", style="dashed")
    shown = {"shapes": show_shapes, "dtype": show_dtype, "names": show_layer_names}
    shown |= {"activations": show_layer_activations, "trainable": show_trainable}
    first = id(model) * 10**6 if subgraph else 0  # several clusters may go in one graph
    _Sketch(pydot, root, first, expand_nested, **shown).add(model, root)
    return root


def plot_model(
    model: Model,
    to_file: FilePath = "model.png",
    show_shapes: bool = False,
    show_dtype: bool = False,
    show_layer_names: bool = False,
    rankdir: str = "TB",
    expand_nested: bool = False,
    dpi: int = 200,
    show_layer_activations: bool = False,
    show_trainable: bool = False,
    splines: str = "ortho",
) -> Any:
    """Draw a diagram of a model's layers and their connections, and save it to a file.

    It needs `pip install "cornu[plot]"` and the program Graphviz (https://graphviz.org/download/).
    The layers of a subclassed model have no arrows, since only its `call` knows how they connect.

    Args:
        model: A built model.
        to_file: The file to write. Its suffix chooses the format, such as png, svg or pdf.
        show_shapes: Whether to show each layer's input and output shapes.
        show_dtype: Whether to show each layer's dtype.
        show_layer_names: Whether to show each layer's name as well as its class.
        rankdir: The direction of flow: "TB" (top to bottom), "LR" (left to right), "BT" or "RL".
        expand_nested: Whether to draw the layers inside nested models.
        dpi: The resolution in dots per inch.
        show_layer_activations: Whether to show the activation of layers that have one.
        show_trainable: Whether to show which layers are trainable.
        splines: The shape of the arrows: "ortho", "curved", "polyline", "spline" or "line".

    Returns:
        In a notebook, the image to display if it is an SVG, PNG, JPEG or GIF. Otherwise None.

    Example:
        ```python
        cornu.utils.plot_model(model, "model.svg", show_shapes=True)
        ```
    """
    suffix = Path(path_or_url(to_file)).suffix[1:].lower()
    kind = errors.one_of("to_file's suffix", suffix or "png", _FORMATS)
    shown = show_shapes, show_dtype, show_layer_names
    dpi = 72 if kind == "svg" else dpi  # any other crops it
    more = show_layer_activations, show_trainable, splines
    dot = model_to_dot(model, *shown, rankdir, expand_nested, dpi, False, *more)
    if shutil.which("dot") is None:
        raise ImportError(
            "`plot_model` needs Graphviz's `dot` on the PATH. Install the package graphviz with "
            "apt, brew, winget or conda."
        )
    picture = dot.create(format=kind, encoding="utf-8")
    with replacing(to_file) as file:
        file.write(picture)
    if (display := sys.modules.get("IPython.display")) is None:
        return None
    if kind == "svg":
        return display.SVG(picture)
    return display.Image(picture) if kind in ("png", "jpg", "jpeg", "gif") else None
