"""`Operation`: anything that can be a node in a model's graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from cornu import tree
from cornu.common import naming
from cornu.common.state import local
from cornu.common.types import Nest
from cornu.core.shape_inference import compute_output_spec
from cornu.core.symbolic import KerasTensor, Node, symbols_in
from cornu.serialization import Configurable


class Operation(Configurable):
    """The base class of all that can be a node in a model's graph: layers, and calls to ops.

    Called on tensors, it computes `call`. Called on symbolic tensors, it records a node and gives
    symbolic outputs. Subclass it for a step without weights; `Layer` adds those.

    Args:
        name: By default it comes from the class.

    Example:
        >>> class Double(cornu.Operation):
        ...     def call(self, x):
        ...         return ops.multiply(x, 2)
        >>> float(Double()(3.0)), Double()(cornu.KerasTensor((None, 4))).shape
        (6.0, (None, 4))
    """

    _options: ClassVar[tuple[str, ...]] = ("name",)

    def __init__(self, name: str | None = None) -> None:
        vars(self).update(
            name=naming.choose_name(name, type(self).__name__),
            _inbound_nodes=[],
            _remat=local.remat,
        )

    name: str
    _remat: Any  # the `RematScope` that it was made in
    _inbound_nodes: list[Node]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if symbols_in((args, kwargs)):
            return self.symbolic_call(*args, **kwargs)
        call = self.call if self._remat is None else self._remat.wrap(self, self.call, args, kwargs)
        return call(*args, **kwargs)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. Subclasses define this."""
        raise NotImplementedError(f"{type(self).__name__} '{self.name}' needs a `call` method.")

    def rematerialized_call(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Give the method `fn` in the form that the `RematScope` wants for a call."""
        scope = self._remat
        return fn if scope is None else scope.wrap(self, fn, args, kwargs)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        """Give symbolic outputs for symbolic inputs, without recording a node."""
        return compute_output_spec(self.call, *args, **kwargs)

    def symbolic_call(self, *args: Any, **kwargs: Any) -> Nest:
        """Give symbolic outputs that remember this call."""
        return self._record(args, kwargs, self.compute_output_spec(*args, **kwargs))

    def _record(self, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: Nest) -> Nest:
        def fresh(y: Any) -> Any:  # a user's `compute_output_spec` may return an input
            used = isinstance(y, KerasTensor) and y._keras_history is not None
            return KerasTensor(y.shape, y.dtype, y.sparse, y.ragged) if used else y

        # The containers are copied, since callers often go on to change theirs.
        args, kwargs = tree.map_structure(lambda x: x, (args, kwargs))
        node = Node(self, args, kwargs, tree.map_structure(fresh, outputs))
        return tree.map_structure(lambda y: y, node.outputs)

    def _first_node(self, wanted: str) -> Node:
        if (node := next(filter(None, self._inbound_nodes), None)) is None:
            raise AttributeError(
                f"'{self.name}' has no `{wanted}`: it has not been called on symbolic tensors."
            )
        return node

    @property
    def input(self) -> Nest:
        """The symbolic input of the first call, or a list of them."""
        node = self._first_node("input")
        tensors = node.input_tensors or node.output_tensors
        return tensors[0] if len(tensors) == 1 else tensors

    @property
    def output(self) -> Nest:
        """The symbolic output of the first call, or a list of them."""
        tensors = self._first_node("output").output_tensors
        return tensors[0] if len(tensors) == 1 else tensors

    def __getstate__(self) -> dict[str, Any]:
        # With its nodes, a copy of one layer would take along all that come before it.
        return {name: value for name, value in vars(self).items() if name != "_inbound_nodes"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).setdefault("_inbound_nodes", [])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}>"
