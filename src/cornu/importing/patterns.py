"""Puts together the norms and the attention that a model writes out, or an exporter takes apart."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from cornu.common.types import Config
from cornu.importing import program, rules

Node = list[Any]

# The patterns use ONNX's names for torch's operators too.
_FROM_ATEN = {
    "_softmax": "Softmax",
    "_to_copy": "Cast",
    "add": "Add",
    "alias": "Identity",
    "clone": "Identity",
    "div": "Div",
    "matmul": "MatMul",
    "mean": "ReduceMean",
    "mul": "Mul",
    "pow": "Pow",
    "reciprocal": "Reciprocal",
    "rsqrt": "Rsqrt",
    "sqrt": "Sqrt",
    "where": "Where",
}


class _NoMatchError(Exception):
    """The nodes are something else."""


def _require(condition: Any) -> None:
    if not condition:
        raise _NoMatchError


def _name(argument: Any) -> str:
    return str(argument.get("value", "")) if isinstance(argument, dict) else ""


class _Patterns:
    """Each pattern takes its last node, and gives the first three fields of one for all of it."""

    def __init__(self, graph: Config, ranks: Mapping[str, int], dtypes: Mapping[str, Any]) -> None:
        self._sources = {node[3][0]: node for node in graph["nodes"]}
        self._ranks, self._dtypes = ranks, dtypes

    def _kind(self, x: Any) -> str | None:
        if (node := self._sources.get(_name(x))) is None:
            return None
        rule, (source, _, name) = rules.find(node[0]), node[0].partition("::")
        alpha = node[1][2] if name == "add.Scalar" else node[2].get("alpha", 1)
        is_plain = alpha == 1 and not node[2].get("rounding_mode")
        if not (rule and rules.is_built_in(rule) and is_plain):
            return None
        return name.partition(".")[0] if source == "onnx" else _FROM_ATEN.get(name.split(".")[0])

    def _origin(self, x: Any) -> Any:
        """Look through copies, and through casts that change nothing."""
        if (kind := self._kind(x)) not in ("Cast", "Identity"):
            return x
        source = self._sources[_name(x)][1][0]
        is_same = self._dtypes.get(_name(x), 0) == self._dtypes.get(_name(source), 1)
        return self._origin(source) if is_same or kind == "Identity" else x

    def _args(self, x: Any, kind: str) -> Any:
        _require(self._kind(x) == kind)
        return list(map(self._origin, self._sources[_name(x)][1][: 2 if kind == "Add" else None]))

    def _number(self, x: Any) -> Any:
        if self._sources.get(_name(x), [""])[0] == "aten::scalar_tensor":
            x = self._sources[_name(x)][1][0]
        if isinstance(x, dict) and x.get("shape") in ([], [1]):
            x = program.decode_array(x).item()
        _require(isinstance(x, (int, float)))
        return x

    def _is_last(self, x: Any, axis: Any) -> bool:
        return axis in (-1, self._ranks.get(_name(x), 0) - 1)

    def _mean_of(self, y: Any) -> Any:
        (x, *given), options = self._args(y, "ReduceMean"), self._sources[_name(y)][2]
        if "keepdims" in options:
            _require(all("array" in axes for axes in given))
            axes = program.decode_array(given[0]).tolist() if given else options.get("axes")
            given = [axes, options["keepdims"]]
        axes, keeps = given or ([], False)
        _require(keeps and axes and len(axes) == 1 and self._is_last(y, axes[0]))
        return x

    def _over_rms(self, y: Any) -> tuple[Any, float]:
        """Give the x and the epsilon of `x / sqrt(mean(x ** 2) + epsilon)`."""
        if self._kind(y) == "Div":
            x, root = self._args(y, "Div")
            (total,) = self._args(root, "Sqrt")
        else:
            x, inverse = self._args(y, "Mul")
            if (kind := self._kind(inverse)) == "Rsqrt":
                (total,) = self._args(inverse, kind)
            else:
                *one, root = self._args(inverse, "Div" if kind == "Div" else "Reciprocal")
                _require(all(self._number(n) == 1 for n in one))
                (total,) = self._args(root, "Sqrt")
        mean, epsilon = self._args(total, "Add")
        base, power = self._args(self._mean_of(mean), "Pow")
        _require(base == x and self._number(power) == 2 and self._number(epsilon) > 0)
        return x, self._number(epsilon)

    def layer_norm(self, y: Any) -> Node:
        scaled, beta = self._args(y, "Add")
        normal, gamma = self._args(scaled, "Mul")
        centred, epsilon = self._over_rms(normal)
        x, mean = self._args(centred, "Sub")
        _require(self._mean_of(mean) == x and isinstance(gamma, dict) and isinstance(beta, dict))
        return ["onnx::LayerNormalization.17", [x, gamma, beta], {"axis": -1, "epsilon": epsilon}]

    def rms_norm(self, y: Any) -> Node:
        x, epsilon = self._over_rms(y)
        return ["cornu::rms_norm", [x], {"epsilon": epsilon}]

    def attention(self, y: Any) -> Node:
        (weights, value), options = self._args(y, "MatMul"), dict[str, Any]()
        if self._kind(weights) == "Where":  # ONNX's `Attention` zeroes the rows that see no key
            blind, zero, weights = self._args(weights, "Where")
            options["blind"] = blind
            largest, _ = self._args(blind, "Equal")
            zero = self._args(zero, "CastLike")[0]
            (_, axes), kept = self._args(largest, "ReduceMax"), self._sources[_name(largest)][2]
            is_by_row = "array" in axes and program.decode_array(axes).tolist() in ([-1], [3])
            _require(is_by_row and kept["keepdims"] and self._number(zero) == 0)
        (scores, *given), node = self._args(weights, "Softmax"), self._sources[_name(weights)]
        axis, bias, scale = given[0] if given else node[2]["axis"], None, 1.0
        _require(axis in (-1, 3))  # the last of four; ranks are often unknown here
        if (kind := self._kind(scores)) == "Add":
            scores, bias = self._args(scores, kind)
        elif kind == "Where":
            options["hidden"], filling, scores = self._args(scores, kind)
            _require(self._number(filling) == -math.inf)
        if (kind := self._kind(scores)) in ("Div", "Mul"):
            scores, factor = self._args(scores, kind)
            _require(self._number(factor))
            scale = self._number(factor) ** (1 if kind == "Mul" else -1)
        args = [*self._args(scores, "MatMul"), value, bias, *map(options.get, ("hidden", "blind"))]
        softmax = "onnx::Softmax.13" if given else node[0]
        return ["cornu::attention", args, {"scale": scale, "softmax": softmax, "axis": axis}]


def fused(graph: Config, ranks: Mapping[str, int], dtypes: Mapping[str, Any]) -> Config:
    """Replace the patterns among the outermost nodes. Their parts stay if others use them."""
    patterns, nodes = _Patterns(graph, ranks, dtypes), list(graph["nodes"])
    for at, node in enumerate(nodes):
        for match in (patterns.layer_norm, patterns.rms_norm, patterns.attention):
            try:
                nodes[at] = [*match({"value": node[3][0]}), *node[3:]]
            except _NoMatchError:
                continue
    return program.pruned(graph | {"nodes": nodes})
