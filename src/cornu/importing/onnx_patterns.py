"""Puts together again the layer norms and the attention that exporters have taken apart."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cornu.common.types import Config
from cornu.importing import program, rules

Node = list[Any]


class _NoMatchError(Exception):
    """The nodes are something else."""


def _require(condition: Any) -> None:
    if not condition:
        raise _NoMatchError


def _number(argument: Any) -> Any:
    _require(isinstance(argument, dict) and argument.get("shape") == [])
    return program.decode_array(argument).item()


class _Patterns:
    """Each pattern takes its last node, and gives the first three fields of one for all of it."""

    def __init__(self, graph: Config, ranks: Mapping[str, int]) -> None:
        self._sources = {node[3][0]: node for node in graph["nodes"]}
        self._ranks = ranks

    def _kind(self, x: Any) -> str | None:
        node = self._sources.get(x.get("value"))
        is_usual = node and (rule := rules.find(node[0])) and rules.is_built_in(rule)
        return node[0].partition(".")[0].removeprefix("onnx::") if node and is_usual else None

    def _args(self, x: Any, kind: str) -> Any:
        _require(self._kind(x) == kind)
        return self._sources[x["value"]][1]

    def _is_last(self, x: Any, axis: Any) -> bool:
        return axis in (-1, self._ranks.get(x["value"], 0) - 1)

    def _mean_of(self, y: Any) -> Any:
        (x, *given), options = self._args(y, "ReduceMean"), self._sources[y["value"]][2]
        _require(all("array" in axes for axes in given))
        axes = program.decode_array(given[0]).tolist() if given else options.get("axes", ())
        _require(options["keepdims"] and len(axes) == 1 and self._is_last(y, axes[0]))
        return x

    def layer_norm(self, y: Any) -> Node:
        scaled, beta = self._args(y, "Add")
        normal, gamma = self._args(scaled, "Mul")
        centred, deviation = self._args(normal, "Div")
        x, mean = self._args(centred, "Sub")
        variance, epsilon = self._args(self._args(deviation, "Sqrt")[0], "Add")
        base, power = self._args(self._mean_of(variance), "Pow")
        _require(self._mean_of(mean) == x and base == centred and _number(power) == 2)
        options = {"axis": -1, "epsilon": _number(epsilon)}
        return ["onnx::LayerNormalization.17", [x, gamma, beta], options]

    def attention(self, y: Any) -> Node:
        weights, value = self._args(y, "MatMul")
        (scores,), bias, scale = self._args(weights, "Softmax"), None, 1.0
        softmax, _, options, _ = self._sources[weights["value"]]
        _require(options["axis"] in (-1, 3))  # the last of four; ranks are often unknown here
        if self._kind(scores) == "Add":
            scores, bias = self._args(scores, "Add")
        if (kind := self._kind(scores)) in ("Div", "Mul"):
            scores, factor = self._args(scores, kind)
            _require(_number(factor))
            scale = _number(factor) ** (1 if kind == "Mul" else -1)
        options = options | {"scale": scale, "softmax": softmax}
        return ["cornu::attention", [*self._args(scores, "MatMul"), value, bias], options]


def fused(graph: Config, ranks: Mapping[str, int]) -> Config:
    """Replace the patterns among the outermost nodes. Their parts stay if others use them."""
    patterns, nodes = _Patterns(graph, ranks), list(graph["nodes"])
    for at, node in enumerate(nodes):
        for match in (patterns.layer_norm, patterns.attention):
            try:
                nodes[at] = [*match({"value": node[3][0]}), node[3]]
            except _NoMatchError:
                continue
    return program.pruned(graph | {"nodes": nodes})
