"""What all preprocessing layers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from cornu import tree
from cornu.common.types import Nest, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.data.adapting import batches_of
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerState


class Preprocessing(Layer):
    """A layer that also runs in `tf.data`, Grain and DataLoader workers, whatever the backend."""

    _prepares_data = True

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        LayerState.preprocessing_in_use = True  # here, since unpickling calls no constructor
        return super().__new__(cls, *args, **kwargs)

    def convert_weight(self, weight: TensorLike) -> Tensor:
        """Give a weight's value as a tensor of the engine that this call runs on."""
        return to_tensor(weight)


class Adaptable(Preprocessing):
    """A layer that learns from data before training: batch by batch, and then all at once."""

    def reset_state(self) -> None:
        """Forget what `update_state` has seen."""
        raise NotImplementedError

    def update_state(self, data: TensorLike) -> None:
        """Take in one batch."""
        raise NotImplementedError

    def finalize_state(self) -> None:
        """Start to use what `update_state` has seen."""
        raise NotImplementedError

    def _adapt(self, data: Any, batch_size: int | None, steps: int | None) -> None:
        self.reset_state()
        try:
            for batch in batches_of(data, self._data_spec(), batch_size, steps):
                if tree.is_nested(batch):
                    raise ValueError(
                        f"Layer '{self.name}' adapts to one feature, but got several. Pick one, or "
                        "use a `FeatureSpace`."
                    )
                self.update_state(batch)
            self.finalize_state()
        finally:
            self.reset_state()


class Pipeline(Preprocessing):
    """Apply layers one after the other, as for augmenting images. Unlike `Sequential`, no model.

    >>> pipeline = Pipeline([cornu.layers.CenterCrop(4, 4), cornu.layers.RandomFlip()])
    >>> tuple(pipeline(np.ones((2, 6, 6, 3))).shape)
    (2, 4, 4, 3)
    """

    _options = ("name",)

    def __init__(self, layers: Sequence[Layer], name: str | None = None) -> None:
        super().__init__(name=name, autocast=False)
        if odd := [layer for layer in layers if not isinstance(layer, Layer)]:
            raise ValueError(f"A Pipeline takes layer instances, not {odd[0]!r}.")
        self._sequence = list(layers)

    @property
    def layers(self) -> list[Layer]:
        """The layers, in order."""
        return list(self._sequence)

    def call(self, inputs: Nest, training: bool | None = True, mask: Nest = None) -> Nest:
        for layer in self._sequence:
            takes_mask = mask is not None and "mask" in layer._plan.masks
            inputs, mask = layer(inputs, **{"mask": mask} if takes_mask else {}), None
        return inputs
