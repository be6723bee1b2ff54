"""`RNN`: runs a cell along a sequence."""

from __future__ import annotations

from typing import Any, Unpack

from cornu import ops, tree
from cornu.core.symbolic import KerasTensor
from cornu.core.variable import Variable
from cornu.errors import ShapeError
from cornu.layers.base import Layer
from cornu.layers.input_spec import InputSpec, check_inputs
from cornu.layers.state import LayerOptions
from cornu.types import Nest, Shape, Tensor


class RNN(Layer):
    """Applies `output, states = cell(step, states)` along inputs (batch, steps, features).

    Masked steps leave the states as they are. Call it with `initial_state` to start from other
    states than zeros.

    Args:
        cell: A layer with a `state_size`: an int, or a list with one for each state.
        return_sequences: Whether to give the output of every step, or only of the last.
        return_state: Whether to give the last states too, after the output.
        go_backwards: Whether to read from the end. Outputs come in the order of reading.
        stateful: Whether each batch starts from the states that the one before ended with.
        unroll: Whether a compiled loop is written out step by step.
        zero_output_for_mask: Whether a masked step gives zeros, or repeats the output before it.
    """

    _makes_masks = False

    def __init__(
        self,
        cell: Any,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        if not (isinstance(cell, Layer) and hasattr(cell, "state_size")):
            raise ValueError(
                f"A cell is a layer with a `state_size` attribute, which {cell!r} is not."
            )
        self.cell: Any = cell
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.stateful, self.unroll = go_backwards, stateful, unroll
        self.zero_output_for_mask = zero_output_for_mask
        self.state_size = tree.flatten(cell.state_size)
        self.states: list[Variable] | None = None
        self.input_spec = InputSpec(min_ndim=3)

    def build(self, sequences_shape: Shape, initial_state_shape: Any = None) -> None:
        check_inputs(self, KerasTensor(sequences_shape))
        batch, _, *features = sequences_shape
        if not self.cell.built:
            states = [KerasTensor((batch, size)) for size in self.state_size]
            self.cell._build_for((KerasTensor((batch, *features)), states), {})
        self.input_spec = InputSpec(ndim=len(sequences_shape), axes={-1: features[-1]})
        if self.stateful:
            if batch is None:
                raise ShapeError(
                    f"Stateful layer '{self.name}' needs a fixed `batch_size` on the Input."
                )
            self.input_spec.axes[0] = batch
            vars(self)["states"] = [  # not tracked, since they are no weights
                Variable("zeros", (batch, size), self.dtype, trainable=False, name="rnn_state")
                for size in self.state_size
            ]
            self._changed(None)

    def _own_state(self) -> list[Variable]:
        return [*super()._own_state(), *(self.states or ())]

    def get_initial_state(self, batch_size: Any) -> list[Tensor]:
        """Give the states that a sequence starts from: the cell's own choice, or zeros."""
        if hasattr(self.cell, "get_initial_state"):
            return tree.flatten(self.cell.get_initial_state(batch_size=batch_size))
        return [ops.zeros((batch_size, size), self.compute_dtype) for size in self.state_size]

    def reset_state(self) -> None:
        """Make a stateful layer forget the batches so far."""
        for state in self.states or ():
            state.assign(ops.zeros_like(state))

    reset_states = reset_state

    def call(
        self,
        sequences: Tensor,
        initial_state: Nest = None,
        mask: Tensor | None = None,
        training: bool | None = False,
    ) -> Any:
        given = self.states if initial_state is None else initial_state
        start = (
            self.get_initial_state(ops.shape(sequences)[0])
            if given is None
            else tree.flatten(given)
        )
        if len(start) != len(self.state_size):
            raise ValueError(f"The cell has {len(self.state_size)} states, but got {len(start)}.")
        start = [ops.array(state, self.compute_dtype) for state in start]
        sequences = ops.cast(sequences, self.compute_dtype)
        mask = None if mask is None else ops.cast(mask, "bool")
        if self.go_backwards:
            sequences, mask = ops.flip(sequences, 1), None if mask is None else ops.flip(mask, 1)
        outputs, last, states = self._run(sequences, start, mask, training)
        for variable, state in zip(self.states or (), states, strict=False):
            variable.assign(state)
        if mask is not None and self.zero_output_for_mask:
            outputs, last = (
                ops.where(mask[:, :, None], outputs, 0),
                ops.where(mask[:, -1:], last, 0),
            )
        result = outputs if self.return_sequences else last
        return (result, *states) if self.return_state else result

    def _run(
        self, sequences: Tensor, states: list[Tensor], mask: Tensor | None, training: bool | None
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Give all outputs, the last output and the last states."""
        # Dropout has to drop the same features at every step.
        draw = getattr(self.cell, "_draw_noise", None)
        options = {"noise": draw(sequences[:, 0], states)} if draw and training else {}
        if not (self.unroll or self.cell._is_users or self.cell.activity_regularizer):
            noise = options.get("noise", (None, None))
            return self.cell._whole_sequence(sequences, states, mask, noise)  # type: ignore[no-any-return]

        def step(carry: Any, x: Any) -> tuple[Any, Tensor]:
            (before, old), (features, counts) = carry, x
            output, new = self.cell(features, old, **options)
            new = tree.flatten(new)
            if counts is not None:
                counts = ops.expand_dims(counts, -1)
                output = ops.where(counts, output, before)
                new = [ops.where(counts, a, b) for a, b in zip(new, old, strict=True)]
            return (None if counts is None else output, new), output

        size = getattr(self.cell, "output_size", None) or self.state_size[0]
        blank = None if mask is None else states[0]  # what masked steps at the start repeat
        if mask is not None and size != self.state_size[0]:
            blank = ops.zeros((ops.shape(sequences)[0], size), self.compute_dtype)
        steps = (ops.swapaxes(sequences, 0, 1), None if mask is None else ops.swapaxes(mask, 0, 1))
        (_, states), outputs = ops.scan(step, (blank, states), steps, unroll=self.unroll)
        return ops.swapaxes(outputs, 0, 1), outputs[-1], states

    def compute_mask(self, inputs: Tensor, mask: Tensor | None) -> Nest:
        mask = mask if self.return_sequences else None
        if mask is not None and self.go_backwards:
            mask = ops.flip(mask, 1)
        return [mask, *[None] * len(self.state_size)] if self.return_state else mask
