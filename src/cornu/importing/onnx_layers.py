"""Finds the nodes of an ONNX graph that are cornu's layers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from cornu.common.types import Config
from cornu.importing import program, rules
from cornu.importing.blueprint import Blueprint
from cornu.importing.onnx_rules.nn import geometry

Node = list[Any]


class _Matcher:
    """Each method takes a node's inputs and attributes, and gives a node's first three fields."""

    def __init__(
        self, blueprint: Blueprint, places: Mapping[str, str], ranks: Mapping[str, int]
    ) -> None:
        self.blueprint, self.places, self.ranks = blueprint, places, ranks
        self.output = ""  # of the node at hand

    def weights(self, *args: Any) -> list[Any]:
        """Give the weights' names; "?" for an input that is there but no trainable weight."""
        names = [x.get("value") if isinstance(x, dict) else None for x in args]
        return [
            None if x is None else n if n in self.blueprint.weights else "?"
            for x, n in zip(args, names, strict=True)
        ]

    def name(self, *weights: str | None) -> str:
        """Exporters keep a module's path in the name of its weight, of its bias, or of the node."""
        for weight in weights:
            if found := re.fullmatch(r"(.+)[./](weight|bias|kernel)", weight or ""):
                return found[1]
        place = self.places[self.output]
        return place.rpartition("/")[0] or place

    def dense(self, x: Any, kernel: Any, bias: Any, transposed: bool) -> Any:
        kernel, bias = self.weights(kernel, bias)
        layer = self.blueprint.dense(self.name(kernel, bias), kernel, bias, transposed)
        return layer and ("cornu::dense", [x], {"layer": layer})

    def Gemm(self, x: Any, kernel: Any, bias: Any = None, **options: Any) -> Any:  # noqa: N802
        is_plain = options["alpha"] == options["beta"] == 1 and not options["transA"]
        return is_plain and self.dense(x, kernel, bias, options["transB"])

    def MatMul(self, x: Any, kernel: Any, bias: Any = None) -> Any:  # noqa: N802
        return self.dense(x, kernel, bias, False)

    def Gather(self, table: Any, ids: Any, axis: int) -> Any:  # noqa: N802
        (table,) = self.weights(table)
        layer = axis == 0 and "value" in ids and self.blueprint.embedding(self.name(table), table)
        return layer and ("cornu::embedding", [ids], {"layer": layer, "wraps": True})

    def Conv(self, x: Any, kernel: Any, bias: Any = None, **options: Any) -> Any:  # noqa: N802
        kernel, bias = self.weights(kernel, bias)
        shape, groups = self.blueprint.shape(kernel, 3, 4, 5), options.pop("group")
        if shape is None or options["auto_pad"].startswith("SAME"):
            return None
        options.pop("kernel_shape", None)
        strides, pads, dilation = geometry(None, shape[2:], **options)
        layer = self.blueprint.conv(
            self.name(kernel, bias), kernel, bias, strides, dilation, groups
        )
        return layer and ("cornu::conv", [x], {"layer": layer, "pads": list(map(list, pads))})

    def LayerNormalization(self, x: Any, gamma: Any, beta: Any = None, **options: Any) -> Any:  # noqa: N802
        gamma, beta = self.weights(gamma, beta)
        is_last = options["axis"] in (-1, self.ranks.get(x.get("value"), 0) - 1)
        layer = is_last and self.blueprint.layer_norm(
            self.name(gamma), gamma, beta, options["epsilon"]
        )
        return layer and ("cornu::layer_norm", [x], {"layer": layer})

    def BatchNormalization(self, x: Any, *weights: Any, **options: Any) -> Any:  # noqa: N802
        names, rank = self.weights(*weights), self.ranks.get(x.get("value"))
        if rank is None or options.get("training_mode"):
            return None
        layer = self.blueprint.batch_norm(
            self.name(*names), names, rank, options["momentum"], options["epsilon"]
        )
        return layer and ("cornu::batch_norm", [x], {"layer": layer})


def with_layers(
    graph: Config, blueprint: Blueprint, places: Mapping[str, str], ranks: Mapping[str, int]
) -> Config:
    """Replace the outermost nodes that are layers. A `MatMul` takes in the `Add` of its bias."""
    matcher, uses = _Matcher(blueprint, places, ranks), Counter(program.names_in({"graph": graph}))
    sums = {
        name: n
        for n in graph["nodes"]
        if n[0].startswith("onnx::Add.")
        for name in program.names_in(n[1])
    }
    nodes: list[Node] = []
    merged: set[str] = set()
    for node in graph["nodes"]:
        operator, args, keywords, outputs = node
        kind, matcher.output = operator.removeprefix("onnx::").partition(".")[0], outputs[0]
        rule, found = rules.find(operator), None
        if outputs[0] in merged:
            continue
        if (
            kind[0].isupper()
            and hasattr(matcher, kind)
            and len(outputs) == 1
            and rule
            and rules.is_built_in(rule)
        ):
            if kind == "MatMul" and uses[outputs[0]] == 1 and (add := sums.get(outputs[0])):
                (bias,) = (x for x in add[1] if x != {"value": outputs[0]})
                if found := matcher.MatMul(*args, bias):  # type: ignore[call-arg]
                    outputs = add[3]
                    merged.update(outputs)
            found = found or getattr(matcher, kind)(*args, **keywords)
        nodes.append([*found, outputs] if found else node)
    return graph | {"nodes": nodes}
