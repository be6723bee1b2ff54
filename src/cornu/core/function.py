"""`Function`: a graph of operations that can be called again, without a model around it."""

from __future__ import annotations

from typing import Any

from cornu import tree
from cornu.common.errors import ShapeError
from cornu.common.types import Nest
from cornu.core.conversion import as_it_is, shapes_differ
from cornu.core.graph import Graph
from cornu.core.operation import Operation
from cornu.core.symbolic import KerasTensor


class Function(Operation):
    """A graph of ops and layers that can be called again, without a model around it.

    Unlike a model, it tracks no weights and cannot be trained or saved.

    Args:
        inputs: Symbolic tensors: one, or a list or dict of them.
        outputs: The symbolic tensors that were computed from them, nested in any way.
        name: By default a numbered one.

    Example:
        >>> x = cornu.KerasTensor((None,))
        >>> cornu.Function(x, 2 * x + 1)(np.arange(3.0, dtype="float32")).tolist()
        [1.0, 3.0, 5.0]
    """

    def __init__(self, inputs: Nest, outputs: Nest, name: str | None = None) -> None:
        super().__init__(name)
        for side, nest in (("inputs", inputs), ("outputs", outputs)):
            leaves = tree.flatten(nest)
            if not leaves or not all(isinstance(x, KerasTensor) for x in leaves):
                raise ValueError(f"`{side}` must hold symbolic tensors, but is {nest!r}.")
        self._structure = tree.map_structure(lambda _: None, inputs)
        self._graph = Graph(inputs, outputs)

    @property
    def inputs(self) -> list[KerasTensor]:
        """The symbolic inputs, flattened."""
        return list(self._graph.inputs)

    @property
    def outputs(self) -> list[KerasTensor]:
        """The symbolic outputs, flattened."""
        return list(self._graph.outputs)

    @property
    def operations(self) -> list[Any]:
        """The ops and layers that it calls."""
        return list(self._graph.operations)

    def call(self, inputs: Nest) -> Nest:
        """Compute the outputs, for inputs that are structured like the symbolic ones."""
        given = [as_it_is(x) for x in tree.flatten_up_to(self._structure, inputs)]
        for x, symbol in zip(given, self.inputs, strict=True):
            if shapes_differ(tuple(x.shape), symbol.shape):
                raise ShapeError(
                    f"Function '{self.name}' takes shape {symbol.shape} for '{symbol.name}', but "
                    f"got {tuple(x.shape)}."
                )
        return self._graph.run(given)

    def compute_output_shape(self, input_shape: Nest) -> Nest:
        """Give the outputs' shapes for `input_shape`, the shapes of the inputs."""
        shapes = tree.flatten_up_to(self._structure, input_shape)
        flat = [KerasTensor(shape, x.dtype) for shape, x in zip(shapes, self.inputs, strict=True)]
        symbols = tree.pack_sequence_as(self._structure, flat)
        return tree.map_structure(lambda y: y.shape, self.compute_output_spec(symbols))
