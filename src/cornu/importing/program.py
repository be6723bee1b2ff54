"""An imported graph as plain JSON, and how it runs.

A graph is `{"inputs": names, "nodes": nodes, "outputs": arguments}`, and may have "updates", which
gives arguments by the names of weights. A node is `[operator, arguments, keywords, output names]`,
and may end with the outputs' dtypes. An argument is a constant, a list of arguments,
`{"value": name}`, `{"array": base64, "dtype": ..., "shape": ...}` or `{"graph": graph}`.
"""

from __future__ import annotations

import base64
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from cornu import ops
from cornu.common import dtypes
from cornu.common.state import local, scoped
from cornu.common.types import Config
from cornu.engines import registry
from cornu.importing import rules, values
from cornu.importing.symbolic_sizes import SIZE_RULES

_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "Ints": values.ints,
    "Number": values.number,
    "Raw": lambda x: x,
}


class Context(NamedTuple):
    """What a rule gets if it has a parameter `context`."""

    model: Any
    training: bool


def encode_array(array: Any) -> Config:
    """Give the argument for a small constant."""
    data = base64.b64encode(array.tobytes()).decode()
    return {"array": data, "dtype": array.dtype.name, "shape": list(array.shape)}


def decode_array(argument: Config) -> Any:
    """Undo `encode_array`."""
    dtype = dtypes.to_numpy(dtypes.standardize_dtype(argument["dtype"]))
    return np.frombuffer(base64.b64decode(argument["array"]), dtype).reshape(argument["shape"])


def names_in(argument: Any) -> Iterator[str]:
    """Give the names of the values that an argument uses, also in its graphs."""
    if isinstance(argument, dict) and "value" in argument:
        yield argument["value"]
    elif isinstance(argument, dict) and "graph" in argument:
        graph = argument["graph"]
        yield from names_in([graph["outputs"], *([n[1], [*n[2].values()]] for n in graph["nodes"])])
    elif isinstance(argument, list):
        for item in argument:
            yield from names_in(item)


def all_nodes(graph: Config) -> Iterator[list[Any]]:
    """Give a graph's nodes, and those of the graphs in them."""
    for node in graph["nodes"]:
        yield node
        for argument in (*node[1], *node[2].values()):
            if isinstance(argument, dict) and "graph" in argument:
                yield from all_nodes(argument["graph"])


class _Scope(dict[str, Any]):
    """A graph's values. Others are those of the graph around it, and in the end the weights."""

    def __init__(self, outer: Callable[[str], Any], context: Context) -> None:
        self._outer, self.context = outer, context

    def __missing__(self, name: str) -> Any:
        return self._outer(name)


def _getter(argument: Any) -> Callable[[_Scope], Any]:
    if isinstance(argument, list):
        items = list(map(_getter, argument))
        return lambda scope: [get(scope) for get in items]
    if not isinstance(argument, dict):
        return lambda scope: argument
    if "value" in argument:
        name = argument["value"]
        return lambda scope: scope[name]
    if "graph" in argument:
        graph = Graph(argument["graph"])
        return lambda scope: lambda *xs: graph.run(xs, scope.__getitem__, scope.context)
    array = decode_array(argument)
    return lambda scope: array


def _conversions(rule: rules.Rule, count: int) -> list[Callable[[Any], Any]]:
    listed = [p for p in rules.parameters(rule).values() if p.kind < inspect.Parameter.KEYWORD_ONLY]
    hints = [listed[min(at, len(listed) - 1)].annotation for at in range(count)]
    return [_CONVERSIONS.get(str(hint), values.tensor) for hint in hints]


class _Node:
    def __init__(
        self, operator: str, args: Any, keywords: Config, outputs: list[str], kinds: Any = None
    ) -> None:
        self.operator, self.outputs, self._kinds = operator, outputs, kinds
        self._rule = cast(rules.Rule, rules.find(operator))  # the model has made sure of it
        self._args = _getter(args)
        self._keywords = {key: _getter(value) for key, value in keywords.items()}
        self._conversions = _conversions(self._rule, len(args))
        self._takes_context = "context" in rules.parameters(self._rule)
        # ONNX computes shapes with the same operators as all else, and traces must know them.
        is_pure = rules.is_built_in(self._rule) and not self._takes_context
        self._folds = operator.startswith("onnx::") and is_pure
        self._on_sizes = SIZE_RULES.get(operator.partition(".")[0])

    def __call__(self, scope: _Scope) -> Any:
        args = self._args(scope)
        keywords = {key: get(scope) for key, get in self._keywords.items()}
        if self._takes_context:
            keywords["context"] = scope.context
        if self._folds and all(x is None or isinstance(x, (np.ndarray, np.generic)) for x in args):
            if not any(map(values.is_symbolic, args)):
                with scoped(engine=registry.load("numpy")), np.errstate(all="ignore"):
                    return self._apply(args, keywords)
            if self._on_sizes and (y := self._on_sizes(*args, **keywords)) is not None:
                return [values.settled(y)]
        return self._apply(args, keywords)

    def _apply(self, args: list[Any], keywords: Config) -> Any:
        pairs = zip(self._conversions, args, strict=True)
        result = self._rule(*[convert(x) for convert, x in pairs], **keywords)
        results = result if isinstance(result, tuple) else (result,)
        if self._kinds is None and len(results) < len(self.outputs):  # torch lists unused ones too
            raise ValueError(f"Its rule gives {len(results)} of {len(self.outputs)} outputs.")
        return results if self._kinds is None else list(map(_in_dtype, results, self._kinds))


def _in_dtype(y: Any, dtype: str | None) -> Any:
    """Give a result the dtype that the source's has, unless mixed precision has made it a half."""
    if dtype is None or y is None:
        return y
    own = local.engine.dtype(y) if type(y) in local.engine.types else None
    if own == dtype or (dtype == "float32" and own in dtypes.HALVES):
        return y
    return ops.convert_to_tensor(y, values.usable(dtype))


class Graph:
    """A graph that is ready to run."""

    def __init__(self, graph: Config) -> None:
        self._inputs, self.updated = graph["inputs"], list(graph.get("updates", ()))
        results = [*graph["outputs"], *graph.get("updates", {}).values()]
        self._results, self._nodes = _getter(results), [_Node(*node) for node in graph["nodes"]]
        seen = set(names_in(results))
        self._last_uses: list[list[str]] = []
        for _, args, keywords, outputs, *_ in reversed(graph["nodes"]):
            used = {*names_in([args, [*keywords.values()]]), *outputs}
            self._last_uses.insert(0, list(used - seen))
            seen |= used

    def run(self, inputs: Any, outer: Callable[[str], Any], context: Context) -> list[Any]:
        """Give the outputs, and then the new values of the `updated` weights."""
        scope = _Scope(outer, context)
        scope.update(zip(self._inputs, inputs, strict=True))
        for node, dead in zip(self._nodes, self._last_uses, strict=True):
            try:
                scope.update(zip(node.outputs, node(scope), strict=False))
            except Exception as error:
                error.add_note(f"In the imported {node.operator} that gives {node.outputs}.")
                raise
            for name in dead:
                scope.pop(name, None)
        return self._results(scope)  # type: ignore[no-any-return]


def pruned(graph: Config) -> Config:
    """Drop the nodes that no output or update depends on."""
    needed, kept = set(names_in([graph["outputs"], [*graph.get("updates", {}).values()]])), []
    for node in reversed(graph["nodes"]):
        if not needed.isdisjoint(node[3]):
            kept.append(node)
            needed.update(names_in([node[1], [*node[2].values()]]))
    return graph | {"nodes": kept[::-1]}
