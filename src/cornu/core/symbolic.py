"""Symbolic tensors, and the nodes that record how they were made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from cornu import tree
from cornu.common import dtypes, errors, naming
from cornu.common.registry import OPS
from cornu.common.types import Axis, Config, DTypeLike, Nest, Shape
from cornu.engines.operators import Operators


class KerasHistory(NamedTuple):
    """Which output of which call to which operation a symbolic tensor is."""

    operation: Any
    node_index: int
    tensor_index: int


class NoValuesError(TypeError, ValueError, NotImplementedError):
    """A symbolic tensor is used as an array. Keras raises each of these, depending on the use."""


class KerasTensor(Operators):
    """A shape and a dtype without values. Layers and ops called on it build a graph.

    Args:
        shape: The sizes; None where unknown.
        dtype: That of the values.
        sparse: Whether it stands for a sparse tensor.
        ragged: Whether it stands for a ragged one.
        record_history: Whether it remembers the call that makes it, which a model needs.
        name: By default a numbered one.

    Example:
        >>> cornu.KerasTensor((None, 3))[:, :2].shape
        (None, 2)
    """

    _keras_history: KerasHistory | None = None
    _keras_mask: KerasTensor | None = None
    __array_ufunc__ = None

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike = "float32",
        sparse: bool = False,
        ragged: bool = False,
        record_history: bool = True,
        name: str | None = None,
    ) -> None:
        if sparse and ragged:
            raise ValueError("A tensor cannot be both `sparse` and `ragged`. Choose one.")
        self.sparse, self.ragged, self.record_history = bool(sparse), bool(ragged), record_history
        if not hasattr(shape, "__iter__"):
            raise ValueError(f"A shape is a tuple of sizes, such as ({shape!r},), not {shape!r}.")
        self._shape = tuple(s if s is None else errors.whole_number("shape", s, 0) for s in shape)
        self.dtype = dtypes.standardize_dtype(dtype)
        self.name = naming.choose_name(name, "KerasTensor")

    @property
    def shape(self) -> Shape:
        """The sizes; None where unknown."""
        return self._shape

    @property
    def ragged_rank(self) -> int:
        """How many axes after the first may be ragged."""
        unknown = [axis for axis, size in enumerate(self._shape) if size is None]
        return max(unknown, default=0) if self.ragged else 0

    def reshape(self, newshape: Sequence[int] | int) -> KerasTensor:
        """Give a symbolic tensor of the shape `newshape`, as `ops.reshape` does."""
        return OPS["reshape"](self, newshape)  # type: ignore[no-any-return]

    def squeeze(self, axis: Axis = None) -> KerasTensor:
        """Drop `axis`, or by default all axes of size 1, as `ops.squeeze` does."""
        return OPS["squeeze"](self, axis)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        kind = ", sparse" * self.sparse + ", ragged" * self.ragged
        return f"<KerasTensor shape={self._shape}, dtype={self.dtype}{kind}, name={self.name}>"

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NoValuesError(
            f"{self!r} is symbolic and has no values. Use `cornu.ops` on it, or put this code "
            "in the `call` method of a layer."
        )

    def __iter__(self) -> Any:
        return super().__iter__() if self._shape[:1] != (None,) else self.__array__()

    __bool__ = __float__ = __int__ = __jax_array__ = __tf_tensor__ = _as_tensor = __array__


class Node:
    """One symbolic call to an operation."""

    def __init__(
        self, operation: Any, args: tuple[Any, ...], kwargs: Config, outputs: Nest
    ) -> None:
        self.operation, self.args, self.kwargs, self.outputs = operation, args, kwargs, outputs
        self.input_tensors = symbols_in((args, kwargs))
        self.output_tensors = tree.flatten(outputs)
        self._index = len(operation._inbound_nodes)
        for position, tensor in enumerate(self.output_tensors):
            if isinstance(tensor, KerasTensor) and tensor.record_history:
                tensor._keras_history = KerasHistory(operation, self._index, position)
        operation._inbound_nodes.append(self)

    def __setstate__(self, state: Config) -> None:
        # A copy of an operation has only the calls that were copied along, as part of a graph.
        vars(self).update(state)
        nodes = vars(self.operation).setdefault("_inbound_nodes", [])
        nodes += [None] * (self._index + 1 - len(nodes))
        nodes[self._index] = self


def node_of(tensor: KerasTensor) -> Node | None:
    """Give the node that made `tensor`."""
    history = tensor._keras_history
    nodes = [] if history is None else history.operation._inbound_nodes[history[1] : history[1] + 1]
    return nodes[0] if nodes else None


def symbols_in(value: Nest) -> list[KerasTensor]:
    """List the symbolic tensors in a nested value."""
    return [leaf for leaf in tree.flatten(value) if isinstance(leaf, KerasTensor)]
