"""What the built-in recurrent cells have in common, and stacks of cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from cornu import activations, ops, random, tree
from cornu.common import errors
from cornu.common.obsolete import ignoring
from cornu.common.state import local
from cornu.common.types import Config, Nest, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions
from cornu.layers.base.weighted import WeightedLayer
from cornu.random import SeedGenerator

takes_implementation = ignoring("implementation", "The fastest one is always used.")


def check_cell(cell: Any) -> None:
    """Refuse what `RNN` cannot run."""
    if not (isinstance(cell, Layer) and hasattr(cell, "state_size")):
        raise ValueError(f"A cell is a layer with a `state_size` attribute, which {cell!r} is not.")


def initial_states(cell: Any, batch_size: Any, dtype: str) -> list[Tensor]:
    """Give the states that a sequence starts from: the cell's own choice, or zeros."""
    if hasattr(cell, "get_initial_state"):
        return tree.flatten(cell.get_initial_state(batch_size=batch_size))
    return [ops.zeros((batch_size, size), dtype) for size in tree.flatten(cell.state_size)]


def build_cell(cell: Any, step_shape: Shape) -> None:
    """Build a cell for one step's inputs."""
    if not cell.built:
        inputs = tree.map_shape_structure(KerasTensor, step_shape)
        batch = tree.flatten(inputs)[0].shape[0]
        states = [KerasTensor((batch, size)) for size in tree.flatten(cell.state_size)]
        cell._build_for((inputs, states), {})


def output_size(cell: Any) -> int:
    """Give the size of a cell's output, which by default is that of its first state."""
    return int(getattr(cell, "output_size", None) or tree.flatten(cell.state_size)[0])


class Cell(WeightedLayer):
    """A cell with a kernel, a recurrent kernel and a bias, and dropout that lasts a sequence."""

    units: int
    state_size: Any
    activation: activations.Activation
    recurrent_activation: activations.Activation
    use_bias: bool
    dropout: float
    recurrent_dropout: float

    def _store_arguments(self, arguments: Config) -> None:
        super()._store_arguments(arguments)
        if "units" in arguments:
            self.units = self.output_size = self.state_size = errors.whole_number(
                "units", self.units
            )
        errors.fraction("dropout", self.dropout)
        errors.fraction("recurrent_dropout", self.recurrent_dropout)
        self.seed_generator = SeedGenerator(arguments["seed"])

    def _add_weights(
        self, kernel: Shape, recurrent: Shape, bias: Shape, **bias_options: Any
    ) -> None:
        """Make the weights. The kernels' shapes lack their last size, which is the bias's."""
        self.kernel = self._weight("kernel", (*kernel, bias[-1]))
        self.recurrent_kernel = self._weight(
            "recurrent_kernel", (*recurrent, bias[-1]), "recurrent"
        )
        self.bias = self._weight("bias", bias, **bias_options) if self.use_bias else None

    def _weights(self) -> list[Tensor | None]:
        if local.watched is not None:  # a kernel for the whole sequence does not call the cell
            local.watched[id(self)] = self
        return [
            w if w is None else self._to_compute_dtype(w)
            for w in (self.kernel, self.recurrent_kernel, self.bias)
        ]

    def _activations(self) -> tuple[Any, Any]:
        """Give the gates' activation and the other one, each None if it is the usual."""
        gate, other = self.recurrent_activation, self.activation
        return (
            None if gate is activations.sigmoid else gate,
            None if other is activations.tanh else other,
        )

    def get_initial_state(self, batch_size: Any = None) -> list[Tensor]:
        """Return a list with zeros for each state.

        Args:
            batch_size: The number of sequences.
        """
        return [
            ops.zeros((batch_size, size), self.compute_dtype)
            for size in tree.flatten(self.state_size)
        ]

    def _mask(self, rate: str, like: Tensor) -> Tensor | None:
        """Draw a mask, or give the one that this call of the outermost layer has drawn."""
        if not getattr(self, rate):
            return None
        root, scope = local.frame, local.variable_scope
        while root is not None and root[2] is not None:
            root = root[2]
        made_in, made_under, mask = self._cache.get(rate, (0, (None, None, None)))[1]
        while scope is not None and scope is not made_under:  # else it is a stale tracer
            scope = scope.outer
        if (
            root is None
            or made_in is not root
            or scope is not made_under
            or mask.shape != like.shape
        ):
            mask = random.dropout(
                ops.ones_like(like), getattr(self, rate), seed=self.seed_generator
            )
            self._cache[rate] = (0, (root, local.variable_scope, mask))
        return mask

    def get_dropout_mask(self, step_input: Tensor) -> Tensor | None:
        """Return what inputs are multiplied by while training, or None without `dropout`.

        The mask stays the same until it is reset, or the outermost layer's call ends.

        Args:
            step_input: One step's inputs, whose shape the mask has.
        """
        return self._mask("dropout", step_input)

    def get_recurrent_dropout_mask(self, step_input: Tensor) -> Tensor | None:
        """Return what the state is multiplied by in training, or None without such dropout.

        The mask stays the same until it is reset, or the outermost layer's call ends.

        Args:
            step_input: The state, whose shape the mask has.
        """
        return self._mask("recurrent_dropout", step_input)

    def reset_dropout_mask(self) -> None:
        """Have the next `get_dropout_mask` draw anew, as for another sequence."""
        self._cache.pop("dropout", None)

    def reset_recurrent_dropout_mask(self) -> None:
        """Have the next `get_recurrent_dropout_mask` draw anew."""
        self._cache.pop("recurrent_dropout", None)

    def _dropout_masks(
        self, x: Tensor, h: Tensor, training: bool | None
    ) -> tuple[Tensor | None, Tensor | None]:
        return (
            (self.get_dropout_mask(x), self.get_recurrent_dropout_mask(h))
            if training
            else (None, None)
        )

    def _apply_dropout(
        self, inputs: Tensor, h: Tensor, training: bool | None
    ) -> tuple[Tensor, Tensor]:
        pair = self._to_compute_dtype(inputs), self._to_compute_dtype(h)
        x, h = (
            a if b is None else a * b
            for a, b in zip(pair, self._dropout_masks(*pair, training), strict=True)
        )
        return x, h


class StackedRNNCells(Layer):
    """Combine several recurrent cells into one.

    At each step, each cell gets the output of the one before. `RNN` does this for you when it is
    given a list of cells.

    Args:
        cells: The cells, from the input to the output.

    Call arguments:
        inputs: One step, `(batch, features)`.
        states: For each cell, the list of its states.
        training: Whether the cells apply dropout.

    Returns:
        A call gives the last cell's output, and the new states of each cell.

    Example:
        >>> cell = cornu.layers.StackedRNNCells([cornu.layers.GRUCell(8), cornu.layers.GRUCell(4)])
        >>> cornu.layers.RNN(cell)(cornu.Input((None, 3))).shape
        (None, 4)
    """

    def __init__(self, cells: Sequence[Layer], **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        if not cells:
            raise ValueError("`cells` is empty. Give at least one.")
        for cell in cells:
            check_cell(cell)
        self.cells: list[Any] = list(cells)

    @property
    def state_size(self) -> list[Any]:
        """The state size of each cell."""
        return [cell.state_size for cell in self.cells]

    @property
    def output_size(self) -> int:
        """The output size of the last cell."""
        return output_size(self.cells[-1])

    def get_initial_state(self, batch_size: Any = None) -> list[list[Tensor]]:
        """Return, for each cell, the list of states that it starts from.

        Args:
            batch_size: The number of sequences.
        """
        return [initial_states(cell, batch_size, self.compute_dtype) for cell in self.cells]

    def _by_cell(self, states: Nest) -> list[list[Tensor]]:
        remaining = iter(tree.flatten(states))
        return [[next(remaining) for _ in tree.flatten(size)] for size in self.state_size]

    def build(self, input_shape: Shape) -> None:
        for cell in self.cells:
            build_cell(cell, input_shape)
            input_shape = (input_shape[0], output_size(cell))

    def call(
        self, inputs: Tensor, states: Nest, training: bool | None = False, **kwargs: Any
    ) -> tuple[Tensor, Nest]:
        results = []
        for cell, own in zip(self.cells, self._by_cell(states), strict=True):
            inputs, new = cell(inputs, own, **kwargs)
            results.append(tree.flatten(new))
        return inputs, results
