"""What all preprocessing layers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from cornu import ops, random, tree
from cornu.common.state import local
from cornu.common.types import Nest, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.data.adapting import batches_of
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerState


class _Backend:
    """`cornu.ops`, under the names that subclasses of Keras' layers use. It follows pipelines."""

    core = math = ops
    random = random

    def __getattr__(self, name: str) -> Any:
        return getattr(ops, name)

    @property
    def name(self) -> str:
        return local.engine.name


class Preprocessing(Layer):
    """The base class of layers that prepare data.

    They run inside a model, and also in input pipelines, where they leave the model's variables
    where they are. Under `tf.data` they compute with TensorFlow, whatever the backend is; text then
    goes through Python, so the dataset cannot be serialised. In `Dataset.map`, and in the workers
    of Grain, a `DataLoader` or a `PyDataset`, they compute with NumPy.
    """

    _prepares_data = True
    backend = _Backend()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        LayerState.preprocessing_in_use = True  # here, since unpickling calls no constructor
        return super().__new__(cls, *args, **kwargs)

    def convert_weight(self, weight: TensorLike) -> Tensor:
        """Give a weight's value as a tensor of the engine that this call runs on."""
        return to_tensor(weight)


class Adaptable(Preprocessing):
    """A layer that learns from data before training: batch by batch, and then all at once."""

    def reset_state(self) -> None:
        """Forget the batches that `update_state` has seen, but not what has been learned."""
        raise NotImplementedError

    def update_state(self, data: TensorLike) -> None:
        """Add one batch to the statistics. `adapt` does this for each batch of its data.

        Args:
            data: A batch of the layer's inputs.
        """
        raise NotImplementedError

    def finalize_state(self) -> None:
        """Start to use the statistics that `update_state` has gathered."""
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
    """Apply a list of preprocessing layers one after the other.

    Use it to bundle augmentations, inside a model or in an input pipeline. Unlike `Sequential` it
    is not a model, and so has no `fit`. Called on its own, it is in training mode unless you pass
    `training=False`.

    In `tf.data` it computes with TensorFlow, whatever the backend is. In `Dataset.map`, and in the
    workers of Grain, a `DataLoader` or a `PyDataset`, it computes with NumPy. Worker processes draw
    different random numbers from each other, and in each pass.

    Args:
        layers: The layers, in order.

    Example:
        >>> steps = [cornu.layers.CenterCrop(4, 4), cornu.layers.RandomFlip()]
        >>> pipeline = cornu.layers.Pipeline(steps)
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
