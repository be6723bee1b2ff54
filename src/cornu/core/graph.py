"""The nodes between symbolic inputs and outputs, and a flat plan that runs them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cornu import tree
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Nest, Tensor
from cornu.core.logits import release_logits
from cornu.core.nan_check import check_outputs
from cornu.core.symbolic import KerasTensor, Node, node_of


class _Slot:
    """Stands for a value that the plan holds. `torch.compile` cannot use a stored tree spec."""

    def __init__(self, at: int) -> None:
        self.at = at


TRAINS_BY_DEFAULT = "cornu_trains_by_default"  # a call's key for `training=TrueByDefault()`


class TrueByDefault:
    """A node's `training` that is true unless the model is called with a flag of its own."""


class Graph:
    """Finds, orders and runs the nodes that lead from `inputs` to `outputs`, without recursion."""

    def __init__(self, inputs: Nest, outputs: Nest) -> None:
        # Each comes after those that it depends on. Copied first, they keep copying shallow.
        self.nodes: list[Node] = []
        self.inputs, self.outputs = tree.flatten(inputs), tree.flatten(outputs)
        self.operations = self._order(self._walk())
        self._structure = outputs
        self._plan(self.nodes)

    def _walk(self) -> dict[int, int]:
        """Fill `nodes`, and number the operations as they are first met from the outputs."""
        given = {id(x) for x in self.inputs}
        met: dict[int, int] = {}
        seen: set[Node] = set()
        pending: list[KerasTensor | Node] = self.outputs[::-1]
        while pending:
            item = pending.pop()
            if isinstance(item, Node):
                self.nodes.append(item)
                continue
            node = node_of(item)
            if id(item) in given and (node is None or node.input_tensors):
                continue  # made by hand, or by calls that lie before this graph
            if node is None or not (node.input_tensors or id(item) in given):
                raise ValueError(
                    f"The outputs depend on {item!r}, which is not among the inputs "
                    f"{[x.name for x in self.inputs]}. Add it to them."
                )
            if node not in seen:
                seen.add(node)
                met.setdefault(id(node.operation), len(met))
                pending += [node, *node.input_tensors[::-1]]
        starts = [n for x in self.inputs if (n := node_of(x)) is not None and not n.input_tensors]
        self.nodes += [node for node in starts if node not in seen]
        return met

    def _depths(self) -> tuple[dict[Any, int], dict[int, int]]:
        """Give how far from the outputs each node is, and each operation, by its id."""
        below: dict[Node | None, int] = {}
        depth: dict[int, int] = {}
        for node in self.nodes[::-1]:
            key = id(node.operation)
            below[node] = depth[key] = max(below.get(node, 0), depth.get(key, 0))
            for parent in map(node_of, node.input_tensors):
                below[parent] = max(below.get(parent, 0), depth[key] + 1)
        return below, depth

    def _order(self, met: dict[int, int]) -> list[Any]:
        """Sort operations by falling depth from the outputs, which files depend on."""
        _, depth = self._depths()
        operations = {id(node.operation): node.operation for node in self.nodes}
        return [
            operations[k] for k in sorted(operations, key=lambda k: (-depth[k], met.get(k, -1)))
        ]

    def plan_by_depth(self) -> None:
        """Run the deepest nodes first, as Keras does, and not one branch after the other."""
        depths, own = self._depths()[0], set(self.nodes)
        self._plan(sorted(filter(own.__contains__, depths), key=lambda node: -depths[node]))

    def _plan(self, nodes: list[Node]) -> None:
        slot = {id(x): i for i, x in enumerate(self.inputs)}
        calls = [node for node in nodes if node.input_tensors]
        last_use: dict[int, Node | None] = {}
        for node in calls:
            made = [y for y in symbols(node) if id(y) not in slot]  # the others are inputs
            slot.update({id(y): len(slot) + i for i, y in enumerate(made)})
            last_use.update({slot[id(x)]: node for x in node.input_tensors})
        self._results = _template(self._structure, slot)
        last_use.update({slot[id(y)]: None for y in self.outputs})
        self._spare = [None] * (len(slot) - len(self.inputs))
        self._steps = [
            (
                node.operation,
                _sources(node, slot),
                _targets(node, slot, len(self.inputs)),
                [at for x in node.input_tensors if last_use[at := slot[id(x)]] is node],
            )
            for node in calls
        ]

    def run(self, inputs: list[Tensor], stand_ins: Mapping[int, Any] | None = None) -> Nest:
        """Compute the outputs from flat inputs. Values are let go after their last use.

        `stand_ins` are called in place of the operations, by their ids.
        """
        values = [*inputs, *self._spare]
        pending = local.pending_logits

        def fill(x: Any) -> Any:
            return values[x.at] if type(x) is _Slot else x

        for operation, sources, targets, finished in self._steps:
            if stand_ins is not None:
                operation = stand_ins[id(operation)]
            if isinstance(sources, int):
                result = operation(values[sources])
            else:
                args, kwargs = tree.map_structure(fill, sources)
                if type(kwargs.get("training")) is TrueByDefault and local.frame is not None:
                    kwargs["training"] = local.frame[1] is None or local.frame[1]
                result = operation(*args, **kwargs)
            if settings.nan_check:
                check_outputs(
                    operation, values[sources] if isinstance(sources, int) else args, result
                )
            if isinstance(targets, int):
                values[targets] = result
            else:
                leaves = tree.flatten(result)
                for position, at in targets:
                    values[at] = leaves[position]
            for at in finished:
                values[at] = None
            if local.pending_logits is not pending:
                release_logits(pending, values)
        results = self._results
        return fill(results) if type(results) is _Slot else tree.map_structure(fill, results)


def symbols(node: Node) -> list[KerasTensor]:
    """List a node's outputs, without any that are None."""
    return [y for y in node.output_tensors if isinstance(y, KerasTensor)]


def _targets(node: Node, slot: dict[int, int], first: int) -> int | list[tuple[int, int]]:
    if isinstance(node.outputs, KerasTensor):
        return slot[id(node.outputs)]
    return [
        (i, slot[id(y)]) for i, y in enumerate(node.output_tensors) if slot.get(id(y), -1) >= first
    ]


def _sources(node: Node, slot: dict[int, int]) -> Any:
    """Give the slot of a lone argument, or else the arguments with slots for tensors."""
    if len(node.args) == 1 and not node.kwargs and isinstance(node.args[0], KerasTensor):
        return slot[id(node.args[0])]
    return _template((node.args, node.kwargs), slot)


def _template(value: Nest, slot: dict[int, int]) -> Nest:
    return tree.map_structure(
        lambda x: _Slot(slot[id(x)]) if isinstance(x, KerasTensor) else x, value
    )


def get_source_inputs(tensor: Nest) -> list[KerasTensor]:
    """Return the list of `Input` tensors that a symbolic tensor is computed from.

    Args:
        tensor: A symbolic tensor, or a nested structure of them.

    Example:
        >>> features = cornu.layers.Dense(2)(cornu.Input((4,), name="pixels"))
        >>> [x.name for x in cornu.utils.get_source_inputs(features)]
        ['pixels']
    """
    found, seen, pending = [], set(), tree.flatten(tensor)[::-1]
    while pending:
        if id(x := pending.pop()) not in seen:
            seen.add(id(x))
            node = node_of(x) if isinstance(x, KerasTensor) else None
            if node is not None and node.input_tensors:
                pending += node.input_tensors[::-1]
            else:
                found.append(x)
    return found
