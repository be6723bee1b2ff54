"""Collects the outputs of chosen layers while a model runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

from cornu import tree
from cornu.common.errors import BackendError
from cornu.common.state import local, scoped
from cornu.common.types import Nest, Tensor
from cornu.core.conversion import has_gradient
from cornu.core.masks import get_mask, set_mask
from cornu.core.variable_scope import VariableScope
from cornu.ops.log_probabilities import nudge_logits


class Capture(Mapping[str, Any]):
    """What `Model.capture` gives: each named layer's latest output, by that name."""

    def __init__(self, layers: Mapping[str, Any]) -> None:
        self._layers = dict(layers)
        self._names = {id(layer): name for name, layer in layers.items()}
        if len(self._names) < len(layers):
            raise ValueError(f"Some of {list(layers)} name the same layer. Give each once.")
        self.records: list[tuple[str, Nest]] = []
        self.nudges: Iterator[Tensor] | None = None  # added to float outputs, for their gradients

    def __enter__(self) -> Self:
        self._outer, self._scope = local.captures, local.variable_scope
        local.captures = (*self._outer, self)
        return self

    def __exit__(self, *exception: object) -> None:
        local.captures = self._outer

    def wants(self, layer: Any) -> bool:
        """Tell whether `layer` is among those to collect from."""
        return id(layer) in self._names and not local.engine.abstract

    def record(self, layer: Any, outputs: Nest) -> Nest:
        """Note a layer's outputs, and give what the model is to go on with."""
        if not self.wants(layer):
            return outputs
        scope = local.variable_scope
        while scope is not None and scope is not self._scope:
            if scope.is_sealed:
                raise BackendError(
                    f"Layer '{layer.name}' runs inside a traced branch or loop, which its output "
                    "cannot leave. Capture a layer around that, or use a Python loop."
                )
            scope = scope.outer
        if self.nudges is not None:
            outputs = tree.map_structure(self._nudged, outputs)
        self.records.append((self._names[id(layer)], outputs))
        return outputs

    def _nudged(self, y: Any) -> Any:
        if self.nudges is None or not has_gradient(y):
            return y
        moved = local.engine.add(y, nudge := next(self.nudges))
        set_mask(moved, get_mask(y))
        return nudge_logits(y, moved, nudge)

    @contextlib.contextmanager
    def dry_run(self) -> Iterator[list[Tensor]]:
        """Run the block without effects; the list then holds the float outputs that it made."""
        trial, found = Capture(self._layers), list[Tensor]()
        with scoped(captures=()), trial, VariableScope(), local.engine.no_gradients():
            yield found
        found += filter(has_gradient, tree.flatten([outputs for _, outputs in trial.records]))

    def history(self, name: str) -> list[Nest]:
        """List the layer's outputs from all calls, such as each batch's in `predict`."""
        if name not in self._layers:
            raise KeyError(f"{name!r} is not among the captured layers, {list(self._layers)}.")
        return [outputs for key, outputs in self.records if key == name]

    def __getitem__(self, name: str) -> Nest:
        if not (outputs := self.history(name)):
            raise KeyError(f"Layer {name!r} has not been called inside the `with` block.")
        return outputs[-1]

    def __iter__(self) -> Iterator[str]:
        called = {name for name, _ in self.records}
        return (name for name in self._layers if name in called)

    def __len__(self) -> int:
        return len({name for name, _ in self.records})
