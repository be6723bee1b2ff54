"""Reading a sequence from both ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from cornu import ops, serialization, tree
from cornu.common import errors
from cornu.common.types import Nest, Shape, Tensor, TensorLike
from cornu.core.symbolic import KerasTensor
from cornu.core.variable import Variable
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions

_MERGES: dict[str | None, Callable[[Tensor, Tensor], Any]] = {
    "concat": lambda a, b: ops.concatenate([a, b], -1),
    "sum": ops.add,
    "mul": ops.multiply,
    "ave": lambda a, b: (a + b) / 2,
    None: lambda a, b: (a, b),
}
_SHARED = ("return_sequences", "return_state", "stateful")


class Bidirectional(Layer):
    """Run a recurrent layer over a sequence in both directions, and merge the outputs.

    Each step's output then depends on what comes before it and after it (Schuster and Paliwal,
    1997). The backward outputs are reversed again, so the two line up. In a returned sequence,
    masked steps are zeros, and the mask is passed on.

    Args:
        layer: A recurrent layer, such as `LSTM(8)`. Each direction gets a fresh copy with its own
            weights; those of `layer` itself are not used.
        merge_mode: "concat" joins the two outputs' features. "sum", "mul" and "ave" combine them
            element by element, and None returns both.
        weights: Values to start from: the forward layer's, then the backward layer's.
        backward_layer: A layer to use instead of the second copy. It must have the opposite
            `go_backwards`, and the same `return_sequences`, `return_state` and `stateful`.

    Call arguments:
        sequences: The inputs.
        initial_state: A list of the forward layer's states, followed by the backward layer's. With
            `return_state`, the final states come in the same order.
        mask: Booleans `(batch, steps)` that are False at padding; by default the input's own mask.
        training: Whether to apply dropout.

    Shapes:
        Those of `layer`, with twice the output features under "concat".

    Example:
        >>> cornu.layers.Bidirectional(cornu.layers.LSTM(8))(cornu.Input((None, 3))).shape
        (None, 16)
    """

    _makes_masks = False
    _unsaved = ("weights",)

    def __init__(
        self,
        layer: Layer,
        merge_mode: str | None = "concat",
        weights: Sequence[TensorLike] | None = None,
        backward_layer: Layer | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.merge_mode = errors.one_of("merge_mode", merge_mode, _MERGES)
        for given in (layer, backward_layer or layer):
            if not (isinstance(given, Layer) and hasattr(given, "go_backwards")):
                raise ValueError(f"It takes recurrent layers such as `LSTM(8)`, not {given!r}.")
        stem = layer.name.removeprefix("forward_")
        forward: Any = serialization.rebuild(layer, name=f"forward_{stem}")
        backward: Any = backward_layer or serialization.rebuild(
            layer, name=f"backward_{stem}", go_backwards=not forward.go_backwards
        )
        unlike = [
            key for key in _SHARED if getattr(forward, key, False) != getattr(backward, key, False)
        ]
        if unlike or forward.go_backwards == backward.go_backwards:
            raise ValueError(
                f"The two layers must differ in `go_backwards`, and agree in {list(_SHARED)}."
            )
        self.forward_layer, self.backward_layer = forward, backward
        self.return_sequences, self.return_state = forward.return_sequences, forward.return_state
        self.stateful, self._initial_weights = getattr(forward, "stateful", False), weights
        if self.return_sequences:
            forward.zero_output_for_mask = backward.zero_output_for_mask = True

    def _option(self, name: str) -> Any:
        return self.forward_layer if name == "layer" else super()._option(name)

    def build(self, sequences_shape: Shape, initial_state_shape: Any = None) -> None:
        for layer in (self.forward_layer, self.backward_layer):
            if not layer.built:
                layer._build_for((KerasTensor(sequences_shape),), {})
        if self._initial_weights is not None:
            self.set_weights(self._initial_weights)
            self._initial_weights = None

    @property
    def states(self) -> tuple[Variable, ...] | None:
        """The states of a stateful layer."""
        return (
            (*self.forward_layer.states, *self.backward_layer.states)
            if self.stateful and self.built
            else None
        )

    def reset_state(self) -> None:
        """Set the states of a stateful layer to zero, in both directions."""
        self.forward_layer.reset_state()
        self.backward_layer.reset_state()

    reset_states = reset_state

    def call(
        self,
        sequences: Tensor,
        initial_state: Nest = None,
        mask: Tensor | None = None,
        training: bool | None = None,
    ) -> Any:
        starts = [] if initial_state is None else tree.flatten(initial_state)
        count = len(
            tree.flatten(getattr(self.forward_layer, "state_size", starts[: len(starts) // 2]))
        )
        outputs, states = list[Tensor](), list[Tensor]()
        for layer, start in (
            (self.forward_layer, starts[:count]),
            (self.backward_layer, starts[count:]),
        ):
            options = {"initial_state": start} if starts else {}
            y = layer(
                sequences, **options, **({"mask": mask} if "mask" in layer._plan.masks else {})
            )
            y, *own = y if self.return_state else (y,)
            outputs.append(ops.cast(y, self.compute_dtype))
            states += own
        if self.return_sequences:
            outputs[1] = ops.flip(outputs[1], 1)
        merged = _MERGES[self.merge_mode](*outputs)
        if not self.return_state:
            return merged
        return (*merged, *states) if self.merge_mode is None else (merged, *states)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None) -> Nest:
        mask = tree.flatten(self.forward_layer.compute_mask(inputs, mask))[0]
        return [mask, mask] if self.merge_mode is None else mask
