"""Collects an imported model's weights, and the layers that take them over."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cornu.common.state import scoped
from cornu.common.types import Config
from cornu.engines.base import Array
from cornu.importing import modules, program, rules
from cornu.importing.model import ImportedModel

Roles = dict[str, tuple[str | None, Sequence[int] | None]]  # by attribute: a weight, and its axes


def as_name(text: str) -> str:
    """Make a name for a layer or a variable, in which no slash may be."""
    return re.sub(r"[/:\s]+", ".", text).strip(".") or "layer"


def _may_draw(operator: str) -> bool:
    rule = rules.find(operator)
    takes_context = rule is not None and "context" in rules.parameters(rule)
    return takes_context and not operator.startswith("cornu::")


class Blueprint:
    """What a reader finds out. Each method for a layer gives its name, or None if none suits."""

    def __init__(self) -> None:
        self.layers: dict[str, Config] = {}
        self.weights: dict[str, Config] = {}
        self._readers: dict[str, Callable[[], Array]] = {}
        self._made: dict[str, str] = {}

    def add_weight(
        self, name: str, shape: Sequence[int], dtype: str, read: Callable[[], Array], **facts: Any
    ) -> None:
        """Note a weight. `facts` are "trainable", and "keys": its names in a `state_dict`."""
        if dtype == "int64" and np.abs(read().astype(float)).max(initial=0) < 2**31:
            facts["stored"] = "int32"  # or the model could not move to JAX
        self.weights.setdefault(name, {"shape": list(shape), "dtype": dtype, **facts})
        self._readers.setdefault(name, read)

    def shape(self, name: str | None, *ranks: int) -> list[int] | None:
        """Give the shape of a weight of floats with one of these ranks, and with values."""
        weight = self.weights.get(name or "")
        if weight is None or "float" not in weight["dtype"] or 0 in weight["shape"]:
            return None
        return weight["shape"] if len(weight["shape"]) in ranks else None

    def _layer(self, name: str, kind: str, inputs: Any, roles: Roles, **options: Any) -> str | None:
        held = {role: pair for role, pair in roles.items() if pair[0] is not None}
        if (key := repr((kind, held, options))) in self._made:
            return self._made[key]
        weights = [self.weights[str(weight)] for weight, _ in held.values()]
        kinds = {weight["dtype"] for weight in weights}
        is_shared = len({weight for weight, _ in held.values()}) < len(held)
        if is_shared or len(kinds) != 1 or any("layer" in weight for weight in weights):
            return None
        name = as_name(name)
        while name in self.layers:
            name += "_"
        if kinds != {"float32"}:
            options["dtype"] = kinds.pop()
        self.layers[name] = {"kind": kind, "options": options, "inputs": inputs}
        for weight, (role, (_, axes)) in zip(weights, held.items(), strict=True):
            weight.update(layer=name, attribute=role, axes=axes and list(axes))
        self._made[key] = name
        return name

    def _is_vector(self, size: int, *names: str | None) -> bool:
        return all(name is None or self.shape(name, 1) == [size] for name in names)

    def dense(
        self, name: str, kernel: str | None, bias: str | None, transposed: bool
    ) -> str | None:
        """Make a `Dense`. If `transposed`, the kernel has a row for each output."""
        if (shape := self.shape(kernel, 2)) is None:
            return None
        inputs, units = shape[::-1] if transposed else shape
        if not self._is_vector(units, bias):
            return None
        roles: Roles = {"kernel": (kernel, (1, 0) if transposed else None), "bias": (bias, None)}
        return self._layer(name, "Dense", [None, inputs], roles, units=units, use_bias=bool(bias))

    def embedding(self, name: str, table: str | None) -> str | None:
        """Make an `Embedding`."""
        if (shape := self.shape(table, 2)) is None:
            return None
        roles: Roles = {"embeddings": (table, None)}
        return self._layer(name, "Embedding", None, roles, input_dim=shape[0], output_dim=shape[1])

    def tied_head(self, table: str | None) -> str | None:
        """Give the embedding that has this table, and let it project back to logits."""
        layer = self.layers.get(name := self.weights.get(table or "", {}).get("layer", ""))
        if layer is None or not layer["kind"].endswith("Embedding"):
            return None
        layer["kind"] = "ReversibleEmbedding"
        return str(name)

    def conv(
        self,
        name: str,
        kernel: str | None,
        bias: str | None,
        strides: Sequence[int],
        dilation: Sequence[int],
        groups: int,
    ) -> str | None:
        """Make a convolution without padding, for a kernel `(outputs, inputs, *window)`."""
        shape = self.shape(kernel, 3, 4, 5)
        if (
            shape is None
            or not self._is_vector(shape[0], bias)
            or min(max(strides), max(dilation)) > 1
        ):
            return None
        rank = len(shape) - 2
        roles: Roles = {"kernel": (kernel, (*range(2, rank + 2), 1, 0)), "bias": (bias, None)}
        options = {"filters": shape[0], "kernel_size": shape[2:], "groups": groups}
        options |= {
            "strides": list(strides),
            "dilation_rate": list(dilation),
            "use_bias": bool(bias),
        }
        inputs = [None, shape[1] * groups, *[None] * rank]
        return self._layer(
            name, f"Conv{rank}D", inputs, roles, data_format="channels_first", **options
        )

    def layer_norm(
        self, name: str, gamma: str | None, beta: str | None, epsilon: float
    ) -> str | None:
        """Make a `LayerNormalization` over the last axis."""
        if (
            (shape := self.shape(gamma, 1)) is None
            or not self._is_vector(shape[0], beta)
            or epsilon <= 0
        ):
            return None
        roles: Roles = {"gamma": (gamma, None), "beta": (beta, None)}
        options = {"epsilon": epsilon, "center": bool(beta)}
        return self._layer(name, "LayerNormalization", [None, *shape], roles, **options)

    def batch_norm(
        self, name: str, weights: Sequence[str | None], rank: int, momentum: float, epsilon: float
    ) -> str | None:
        """Make a `BatchNormalization` of gamma, beta, the mean and the variance, channels first."""
        shape = self.shape(weights[2], 1)
        if shape is None or not self._is_vector(shape[0], *weights) or epsilon <= 0:
            return None
        names = "gamma", "beta", "moving_mean", "moving_variance"
        roles: Roles = {role: (weight, None) for role, weight in zip(names, weights, strict=True)}
        options = {"axis": 1, "momentum": momentum, "epsilon": epsilon}
        options |= {"scale": bool(weights[0]), "center": bool(weights[1])}
        inputs = [None, *shape, *[None] * (rank - 2)]
        return self._layer(name, "BatchNormalization", inputs, roles, **options)

    def with_modules(self, graph: Config, paths: Mapping[str, str]) -> Config:
        """Mark where modules end. `paths` has each node's, by the name of its first output."""

        def place(node: Any) -> str:
            return as_name(path) if (path := paths.get(node[3][0])) else ""

        return modules.with_modules(graph, place, self.layers.__contains__)

    def model(self, name: str, graphs: list[Any], **description: Any) -> ImportedModel:
        """Make the model, and read each weight into it."""
        whole = [graph for graph in graphs if isinstance(graph, dict)]
        used = {name for graph in whole for name in program.names_in({"graph": graph})}
        used.update(name for graph in whole for name in graph.get("updates", ()))
        operators = {node[0] for graph in whole for node in program.all_nodes(graph)}
        description |= {"graphs": graphs, "is_random": any(map(_may_draw, operators))}
        weights = {
            key: facts
            for key, facts in self.weights.items()
            if key in used or "layer" in facts or facts.get("keys")
        }
        shown = [
            node[2]["layer"]
            for graph in whole
            for node in graph["nodes"]
            if node[0] == "cornu::module"
        ]
        owners = [
            as_name(key).rpartition(".")[0] for key, facts in weights.items() if facts["trainable"]
        ]
        paths = {
            above for path in (*shown, *owners, *self.layers) for above in modules.paths_of(path)
        }
        description["modules"] = sorted(paths - self.layers.keys())
        text = json.dumps({"version": 1, "layers": self.layers, "weights": weights, **description})
        with scoped(defer_initialization=True):
            model = ImportedModel(text, name=as_name(name))
        for key, facts in weights.items():
            array = self._readers.pop(key)()
            model._variable(key).assign(np.transpose(array, facts.get("axes") or range(array.ndim)))
        return model
