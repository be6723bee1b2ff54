"""`RNN`: runs a cell along a sequence."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Unpack

from cornu import ops, tree
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Config, Nest, Shape, Sizes, Tensor
from cornu.core.conversion import static_shape
from cornu.core.symbolic import KerasTensor
from cornu.core.variable import Variable
from cornu.layers.base.generation_cache import GenerationCache
from cornu.layers.base.input_spec import InputSpec, check_inputs
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions
from cornu.layers.core.masking import where_unmasked
from cornu.layers.rnn.cells import (
    Cell,
    StackedRNNCells,
    build_cell,
    check_cell,
    initial_states,
    output_size,
)
from cornu.ops.masks import intersect
from cornu.serialization import limits
from cornu.serialization.configurable import parameters, without_self


class RNN(Layer):
    """Run a recurrent cell along a sequence.

    At each step it computes `output, states = cell(step, states)`. Use it for a cell of your own,
    or a stack of cells; `LSTM`, `GRU` and `SimpleRNN` come with theirs. With `return_sequences`,
    the padding mask is passed on. The states of a stateful layer are among its `variables`, but not
    its `weights`.

    Args:
        cell: A layer with `call(inputs, states)` and a `state_size`, which is an integer or a list
            with one for each state. It may also have `get_initial_state(batch_size)`, and needs an
            `output_size` if that is not the first state's size. A list of cells is stacked.
        return_sequences: Whether to return the output of every step, as another recurrent layer
            needs, or only that of the last.
        return_state: Whether to return the final states too, after the output.
        go_backwards: Whether to read the sequence from its end. The outputs, and their mask, come
            in the order of reading.
        stateful: Whether each sample starts from the state that the same row of the previous batch
            ended with. It needs a fixed batch size and unshuffled data; `reset_state` starts
            afresh.
        unroll: Whether to write the loop out step by step, which can be faster for short sequences.
            It needs a fixed length.
        zero_output_for_mask: Whether a masked step gives zeros instead of the previous output.

    Call arguments:
        sequences: The inputs.
        initial_state: A tensor, or a list with one for each state. By default the cell chooses, or
            they are zeros.
        mask: Booleans `(batch, steps)` that are False at padding; by default the input's own mask.
            A masked step keeps the state and repeats the previous output.
        training: Whether to apply dropout.

    Shapes:
        `(batch, steps, features)` to `(batch, output_size)`, or with `return_sequences` to
        `(batch, steps, output_size)`. Each state is `(batch, state_size)`.

    Example:
        >>> class RunningSum(cornu.Layer):
        ...     state_size = 1
        ...
        ...     def call(self, inputs, states):
        ...         total = states[0] + inputs
        ...         return total, [total]
        >>> cornu.layers.RNN(RunningSum(), return_sequences=True)(np.ones((1, 3, 1))).tolist()
        [[[1.0], [2.0], [3.0]]]
    """

    _makes_masks = False
    use_cudnn: bool | str = "auto"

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
        if isinstance(cell, (list, tuple)):
            cell = StackedRNNCells(cell, dtype=self.dtype_policy)
        check_cell(cell)
        self.cell: Any = cell
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.stateful, self.unroll = go_backwards, stateful, unroll
        self.zero_output_for_mask = zero_output_for_mask
        self.state_size = tree.flatten(cell.state_size)
        self.states: list[Variable] | None = None
        self.input_spec = InputSpec(min_ndim=3)

    def build(self, sequences_shape: Shape, initial_state_shape: Any = None) -> None:
        given = tree.map_shape_structure(KerasTensor, sequences_shape)
        first, *others = tree.flatten(given)
        if others and not self.cell._is_users:
            raise ValueError(f"It takes one tensor, not {len(others) + 1}. Concatenate them.")
        self.input_spec = [InputSpec(min_ndim=3)] * (len(others) + 1) if others else self.input_spec
        check_inputs(self, given)
        batch, steps = (sequences_shape := first.shape)[:2]
        if self.unroll and steps is None:
            raise ShapeError(f"`unroll` needs a fixed number of steps, unlike {sequences_shape}.")
        if self.unroll:
            limits.require_count(steps or 0, "unrolled steps", limits.UNROLLED_STEPS)
        build_cell(self.cell, tree.map_structure(lambda x: (x.shape[0], *x.shape[2:]), given))
        specs = [
            InputSpec(ndim=len(x.shape), axes=self._fixed_sizes(x.shape)) for x in (first, *others)
        ]
        self.input_spec = specs if others else specs[0]
        if self.stateful:
            if batch is None:
                raise ShapeError(
                    f"Stateful layer '{self.name}' needs a fixed `batch_size` on the Input."
                )
            specs[0].axes[0] = batch
            vars(self)["states"] = [  # not tracked, since they are no weights
                Variable("zeros", (batch, *shape), self.dtype, trainable=False, name="rnn_state")
                for shape in self._state_shapes(sequences_shape)
            ]
            self._changed(None)

    def _fixed_sizes(self, shape: Shape) -> dict[int, int | None]:
        return {-1: shape[-1]}

    def _state_shapes(self, sequences_shape: Sizes) -> list[Sizes]:
        """Give the shapes of the states, without the batch axis."""
        return [(size,) for size in self.state_size]

    def _own_state(self) -> list[Variable]:
        return [*super()._own_state(), *(self.states or ())]

    def get_initial_state(self, batch_size: Any) -> list[Tensor]:
        """Return the states that `batch_size` sequences start from: the cell's choice, or zeros.

        Args:
            batch_size: The number of sequences.
        """
        return initial_states(self.cell, batch_size, self.compute_dtype)

    def _initial_states(self, sequences: Tensor) -> list[Tensor]:
        return self.get_initial_state(ops.shape(tree.flatten(sequences)[0])[0])

    def reset_state(self) -> None:
        """Set the states of a stateful layer to zero, before a new set of sequences."""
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
        if local.engine.is_ragged(sequences):
            lengths, sequences = sequences.row_lengths(), local.engine.padded(sequences)
            mask = ops.less(ops.arange(ops.shape(sequences)[1]), lengths[:, None])
        given = self.states if initial_state is None else initial_state
        start = self._initial_states(sequences) if given is None else tree.flatten(given)
        if len(start) != len(self.state_size):
            raise ValueError(f"The cell has {len(self.state_size)} states, but got {len(start)}.")
        start = [ops.array(state, self.compute_dtype) for state in start]
        sequences = _each(lambda x: ops.cast(x, self.compute_dtype), sequences)
        mask = _timestep_mask(mask)
        if self.go_backwards:
            sequences, mask = _each(lambda x: ops.flip(x, 1), (sequences, mask))
        with self._fresh_dropout_masks():
            outputs, last, states = self._run(sequences, start, mask, training)
        for variable, state in zip(self.states or (), states, strict=False):
            variable.assign(state)
        if mask is not None and self.zero_output_for_mask:
            outputs, last = where_unmasked(outputs, mask, 0), where_unmasked(last, mask[:, -1], 0)
        elif mask is not None and given is not None and self._keras_rules.starts_with_zeros:
            has_started = ops.greater(ops.cumsum(ops.cast(mask, "int32"), 1), 0)
            outputs, last = (
                where_unmasked(outputs, has_started, 0),
                where_unmasked(last, has_started[:, -1], 0),
            )
        result = outputs if self.return_sequences else last
        if isinstance(self.cell, StackedRNNCells):
            states = self.cell._by_cell(states)
        return (result, *states) if self.return_state else result

    def cached_call(
        self,
        cache: GenerationCache,
        sequences: Tensor,
        initial_state: Nest = None,
        mask: Tensor | None = None,
        training: bool | None = False,
    ) -> Any:
        is_plain = not (self.go_backwards or self.stateful or self.return_state)
        if not (is_plain and self.return_sequences and cache._is_along_text(sequences)):
            return NotImplemented
        # A masked step repeats the last output, which only these cells keep as their state.
        keeps_output = hasattr(self.cell, "_whole_sequence") and not self.cell._is_users
        if mask is not None and not (keeps_output and initial_state is None):
            return NotImplemented
        given = self._initial_states(sequences) if initial_state is None else initial_state
        start = [ops.array(state, self.compute_dtype) for state in tree.flatten(given)]
        kept = [cache.variable(state.shape, self.compute_dtype) for state in start]
        is_new, mask = ops.equal(cache._starts, 0), _timestep_mask(mask)
        start = [where_unmasked(a, is_new, b) for a, b in zip(start, kept, strict=True)]
        sequences = ops.cast(sequences, self.compute_dtype)
        outputs, _, states = self._run(sequences, start, intersect(mask, cache.mask), False)
        for variable, state in zip(kept, states, strict=True):
            variable.assign(state)
        return where_unmasked(outputs, mask, 0) if self.zero_output_for_mask else outputs

    def _cells(self) -> list[Cell]:
        return [layer for layer in self.cell._walk() if isinstance(layer, Cell)]

    @contextlib.contextmanager
    def _fresh_dropout_masks(self) -> Iterator[None]:
        """Keep the cells' dropout from reaching into, or out of, the block."""

        def reset() -> None:
            for cell in self._cells():
                cell.reset_dropout_mask()
                cell.reset_recurrent_dropout_mask()

        reset()
        try:
            yield
        finally:
            reset()

    def _run(
        self, sequences: Tensor, states: list[Tensor], mask: Tensor | None, training: bool | None
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Give all outputs, the last output and the last states."""
        first = tree.flatten(sequences)[0]
        cell, steps = self.cell, static_shape(first)[1]
        inner = list(cell._walk())
        # Neither losses nor captured outputs can leave a traced loop.
        is_unrolled = self.unroll or any(
            layer.activity_regularizer or any(c.wants(layer) for c in local.captures)
            for layer in inner
        )
        if hasattr(cell, "_whole_sequence") and not (is_unrolled or cell._is_users):
            input_mask, recurrent_mask = (
                cell._dropout_masks(sequences[:, 0], states[0], training)
                if training
                else (None, None)
            )
            x = sequences if input_mask is None else sequences * ops.expand_dims(input_mask, 1)
            outputs, *states = cell._whole_sequence(
                x, states, mask, recurrent_mask, bool(self.use_cudnn)
            )
            return outputs, states[0], states

        def step(carry: Any, x: Any) -> tuple[Any, Tensor]:
            (before, old), (features, step_mask) = carry, x
            output, new = cell(features, old)
            if step_mask is None:
                return (None, tree.flatten(new)), output
            output = where_unmasked(output, step_mask, before)
            return (
                output,
                [
                    where_unmasked(a, step_mask, b)
                    for a, b in zip(tree.flatten(new), old, strict=True)
                ],
            ), output

        # Masked steps at the start repeat this.
        initial_output = None if mask is None else states[0]
        if mask is not None and output_size(cell) != self.state_size[0]:
            initial_output = ops.zeros((ops.shape(first)[0], output_size(cell)), self.compute_dtype)
        carry = (initial_output, states)
        if is_unrolled and steps:
            each = []
            for at in range(steps):
                carry, output = step(carry, _each(lambda x, at=at: x[:, at], (sequences, mask)))
                each.append(output)
            return ops.stack(each, 1), each[-1], carry[1]
        if training:
            self._draw_dropout(first[:, 0], states)
        inputs = _each(lambda x: ops.swapaxes(x, 0, 1), (sequences, mask))
        (_, states), outputs = ops.scan(step, carry, inputs)
        return ops.swapaxes(outputs, 0, 1), outputs[-1], states

    def _draw_dropout(self, x: Tensor, states: list[Tensor]) -> None:
        """Draw before the loop: inside a traced one, each step would drop other features."""
        cell = self.cell
        parts = (
            zip(cell.cells, cell._by_cell(states), strict=True)
            if isinstance(cell, StackedRNNCells)
            else [(cell, states)]
        )
        for part, own in parts:
            if isinstance(part, Cell):
                part._dropout_masks(x, own[0], True)
            x = ops.zeros((ops.shape(x)[0], output_size(part)), self.compute_dtype)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None) -> Nest:
        mask = _timestep_mask(mask) if self.return_sequences else None
        if mask is not None and self.go_backwards and not self._keras_rules.keeps_order:
            mask = ops.flip(mask, 1)
        return [mask, *[None] * len(self.state_size)] if self.return_state else mask


def _each(fn: Callable[..., Tensor], tensors: Nest) -> Nest:
    return tree.map_structure(fn, tensors, none_is_leaf=False)


def _timestep_mask(mask: Nest) -> Tensor | None:
    """Give a mask of shape (batch, steps): a step counts if any part of it does."""
    if tree.is_nested(mask) and not isinstance(tree.flatten(mask)[0], (bool, int, float)):
        mask = next((x for x in tree.flatten(mask) if x is not None), None)  # of several inputs
    if mask is None:
        return None
    mask = ops.cast(mask, "bool")
    return ops.any(mask, tuple(range(2, len(mask.shape)))) if len(mask.shape) > 2 else mask


class CellRNN(RNN):
    """An `RNN` that makes its own cell, and shows that cell's arguments as its own."""

    _options = (*RNN._options, "zero_output_for_mask")
    _unsaved = ("use_cudnn",)  # it is about the machine, not the model

    def _init_with_cell(self, kind: type[Cell], name: str, arguments: Config, **more: Any) -> None:
        """Set up from a constructor's `locals()`."""
        kwargs, arguments = arguments["kwargs"], without_self(arguments)
        own = {key: arguments.pop(key) for key in parameters(kind.__init__)[0] if key in arguments}
        shared = {key: kwargs[key] for key in ("dtype", "trainable") if key in kwargs}
        use_cudnn = errors.one_of(
            "use_cudnn", arguments.pop("use_cudnn", "auto"), ("auto", True, False)
        )
        cell = kind(name=name, **own, **shared, **more)
        RNN.__init__(self, cell, **arguments, **kwargs)
        vars(self).update({key: getattr(cell, key) for key in own}, use_cudnn=use_cudnn)
        if use_cudnn is True and (
            self.unroll
            or cell.recurrent_dropout
            or any(cell._activations())
            or not own.get("reset_after", True)
        ):
            raise ValueError(
                "`use_cudnn=True` needs the default activations and `reset_after`, and neither "
                '`recurrent_dropout` nor `unroll`. Use "auto".'
            )
