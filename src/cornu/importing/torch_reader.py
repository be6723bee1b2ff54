"""Turns torch's exported programs into one of cornu's, and checks it against the module."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping
from typing import Any

from cornu.common import dtypes
from cornu.common.errors import first_line
from cornu.common.types import Config
from cornu.importing import patterns, program, rules, torch_checks, torch_layers
from cornu.importing.blueprint import Blueprint, as_name
from cornu.importing.model import ImportedModel
from cornu.interop import torch_export
from cornu.interop.torch_export import Example, as_array, is_tensor

# Results get the dtype that the source's have, and lie where cornu's engine puts them.
_NEEDLESS = frozenset("device dtype generator layout memory_format non_blocking pin_memory".split())


def _dtype(x: Any) -> str | None:
    return str(x.dtype).removeprefix("torch.") if is_tensor(x) else None


def _place(node: Any) -> str:
    """Give the path of the innermost module that a node comes from."""
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return "" if not paths or paths[-1].startswith("_empty_nn_module_stack") else paths[-1]


class _Reader:
    def __init__(self, module: Any, example: Example) -> None:
        self._example = example
        self.blueprint, self._names = Blueprint(), torch_export.names_by_tensor(module)
        self.complaints: list[tuple[str | None, str]] = []
        stored = module.state_dict(keep_vars=True)
        for name, x in (*module.named_parameters(), *module.named_buffers()):
            self._add_weight(name, x, [key for key in self._names[name] if key in stored])

    def _add_weight(self, name: str, x: Any, keys: list[str]) -> None:
        if (dtype := str(_dtype(x))) not in dtypes.ALL:
            self.complaints.append((f"tensors of {dtype}", name))
        read = functools.partial(as_array, x)
        self.blueprint.add_weight(name, x.shape, dtype, read, trainable=x.requires_grad, keys=keys)

    def _argument(self, x: Any, known: Mapping[Any, Any]) -> Any:
        if isinstance(x, (list, tuple)):
            return [self._argument(item, known) for item in x]
        if hasattr(x, "users"):
            return known[x]
        return x if x is None or isinstance(x, (bool, int, float, str)) else str(x)

    def _call(self, node: Any, known: dict[Any, Any]) -> list[Any]:
        operator, args, keywords = torch_export.operator_name(node.target), list(node.args), {}
        for at, formal in enumerate(
            getattr(getattr(node.target, "_schema", None), "arguments", ())
        ):
            given = node.kwargs.get(formal.name, formal.default_value)
            if formal.kwarg_only and formal.name not in _NEEDLESS:
                keywords[formal.name] = given
            elif not formal.kwarg_only and at >= len(args):
                args.append(given)
        found = node.meta.get("val")
        results = list(found) if isinstance(found, (list, tuple)) else [found]
        kinds = list(map(_dtype, results))
        if (rule := rules.find(operator)) and "dtype" in rules.parameters(rule):
            keywords["dtype"] = kinds[0]
        names = [f"%{node.name}.{at}" for at in range(len(results))]
        self._ranks[names[0]] = getattr(found, "ndim", 0)
        several = isinstance(found, (list, tuple))
        known[node] = [{"value": name} for name in names] if several else {"value": names[0]}
        named = {key: self._argument(x, known) for key, x in keywords.items()}
        return [operator, self._argument(args, known), named, names, kinds]

    def graph(self, module: Any, given: list[Any], top: bool = False) -> Config:
        """Convert an FX graph, whose placeholders stand for the arguments `given`."""
        known, nodes, inputs = dict[Any, Any](), list[Any](), iter(given)
        for node in module.graph.nodes:
            if node.op == "placeholder":
                known[node] = next(inputs)
            elif node.op == "get_attr":  # a branch of `torch.cond`
                inner = getattr(module, node.target)
                names = [f"%{node.name}/{x.name}" for x in inner.graph.find_nodes(op="placeholder")]
                known[node] = {
                    "graph": self.graph(inner, [{"value": n} for n in names]) | {"inputs": names}
                }
            elif node.op == "output":
                outputs = self._argument(node.args[0], known)
            elif getattr(node.target, "__name__", "") == "getitem":
                known[node] = known[node.args[0]][node.args[1]]
            else:
                nodes.append((self._call(node, known), node))
        # A layer has only the first output of its operator, and updates its statistics itself.
        needed = set(program.names_in([[n[1] for n, _ in nodes]]))
        converted = []
        for call, node in nodes:
            is_alone = top and needed.isdisjoint(call[3][1:])
            rank = (
                getattr(getattr(node.args[0], "meta", {}).get("val"), "ndim", 0) if node.args else 0
            )
            layer = is_alone and torch_layers.as_layer(call, self.blueprint, _place(node), rank)
            converted.append(layer or call)
            self._places[call[3][0]] = _place(node)
        return {"nodes": converted, "outputs": outputs}

    def exported(self, exported: Any) -> tuple[Config, list[Config]]:
        """Give the graph, and the inputs."""
        self._places: dict[str, str] = {}
        self._ranks: dict[str, int] = {}
        given, inputs = list[Any](), list[Config]()
        placeholders = exported.graph.find_nodes(op="placeholder")
        for spec, node in zip(exported.graph_signature.input_specs, placeholders, strict=True):
            x = node.meta.get("val")
            if spec.kind.name != "USER_INPUT":
                given.append(self._stored(spec.target, exported))
            elif is_tensor(x):
                shape = [n if isinstance(n, int) else n.node.expr for n in x.shape]
                known = [int(n) if isinstance(n, int) or n.is_number else None for n in shape]
                inputs.append({"name": node.name, "shape": known, "dtype": _dtype(x)})
                given.append({"value": f"%{node.name}"})
            else:
                given.append(getattr(spec.arg, "value", x))
        graph = self.graph(exported.graph_module, given, top=True)
        made = {name for node in graph["nodes"] for name in node[3]}
        pairs = list(zip(exported.graph_signature.output_specs, graph["outputs"], strict=True))
        graph["outputs"] = [
            y for spec, y in pairs if spec.kind.name == "USER_OUTPUT" and isinstance(y, dict)
        ]
        graph["updates"] = {
            self._names[spec.target][0]: y
            for spec, y in pairs
            if spec.target in self._names and (y["value"] in made or y in given)
        }
        graph["inputs"] = [f"%{x['name']}" for x in inputs]
        graph["conditions"] = torch_checks.conditions(exported, self._example)
        typed = {y: x for node in graph["nodes"] for y, x in zip(*node[3:], strict=True)}
        graph = patterns.fused(graph, self._ranks, typed)
        for node in program.all_nodes(graph):
            self.complaints.append(
                (rules.complaint(node[0], len(node[1]), node[2]), self._places[node[3][0]])
            )
        return self.blueprint.with_modules(graph, self._places), inputs

    def _stored(self, target: str, exported: Any) -> Any:
        if target in self._names:
            return {"value": self._names[target][0]}
        array = as_array(x := exported.constants[target].detach())
        if array.size <= 256:
            return program.encode_array(array)
        name = f"{target}.{len(self.blueprint.weights)}"
        self._add_weight(name, x, [])
        return {"value": name}


def _structure(exported: Any, graph_outputs: list[Any]) -> Any:
    """Give the outputs' positions in lists and dicts, as the module nests its tensors."""
    specs = [x for x in exported.graph_signature.output_specs if x.kind.name == "USER_OUTPUT"]
    numbers = iter(range(len(graph_outputs)))
    leaves = iter([None if hasattr(spec.arg, "value") else next(numbers) for spec in specs])

    def nested(spec: Any) -> Any:
        if spec.is_leaf():
            return next(leaves)
        children = spec.children() if hasattr(spec, "children") else spec.children_specs  # 2.8's
        parts, keys = list(map(nested, children)), spec.context
        if issubclass(spec.type, Mapping) and isinstance(keys, list) and len(keys) == len(parts):
            return {str(key): x for key, x in zip(keys, parts, strict=True) if x is not None}
        return [x for x in parts if x is not None]

    return nested(exported.call_spec.out_spec)


def _export(module: Any, example: Example, dynamic_shapes: Any) -> tuple[Any, Example]:
    for variant in torch_export.variants(example, dynamic_shapes is None):
        try:
            exported = torch_export.export(module, variant, dynamic_shapes, False)
            torch_checks.conditions(exported, example)
            return exported, variant
        except Exception as error:
            failure = error
    raise ValueError(
        f"torch.export cannot trace this {type(module).__name__}: {first_line(failure, 300)}. "
        "It must give only tensors, and not branch on their values; for transformers' models, pass "
        "use_cache=False. `layers.TorchModuleWrapper` runs any module, on torch alone."
    ) from failure


def read(module: Any, args: Any, kwargs: dict[str, Any], dynamic_shapes: Any) -> ImportedModel:
    """Do the work of `from_torch`."""
    if not hasattr(module, "named_modules"):
        raise TypeError(f"`from_torch` takes a torch.nn.Module, not a {type(module).__name__}.")
    if not isinstance(args, tuple):
        raise TypeError("`args` must be a tuple of the module's arguments. For one, write `(x,)`.")
    if not any(map(is_tensor, torch_export.leaves(example := (args, kwargs)))):
        raise TypeError(
            "The example has no tensor of torch's. Convert arrays with `torch.as_tensor`."
        )
    wanted = torch_export.run(module, example)  # which also makes the weights of lazy modules
    exported, variant = _export(module, example, dynamic_shapes)
    reader = _Reader(module, example)
    graph, inputs = reader.exported(exported)
    graphs: list[Any] = [graph]
    not_one = torch_checks.sizes_that_cannot_be_one(module, exported, variant)
    try:
        training, _ = reader.exported(
            trained := torch_export.export(module, variant, dynamic_shapes, True)
        )
    except Exception as error:
        graphs.append(f"torch.export cannot trace it after `train()`: {first_line(error, 300)}.")
        warnings.warn(
            f"This {type(module).__name__} is imported for inference only: {graphs[1]}",
            stacklevel=3,
        )
    else:
        training["structure"] = _structure(trained, training["outputs"])
        graphs.append(training)
    rules.require(reader.complaints)
    for found in (x for x in graphs if isinstance(x, dict)):
        found["conditions"] += not_one
    graph["structure"] = _structure(exported, graph["outputs"])
    name = as_name(type(module).__name__)
    model = reader.blueprint.model(name, graphs, inputs=inputs, takes_single_rows=False)
    torch_checks.require_same(model, module, example, wanted)
    return model
