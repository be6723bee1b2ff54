"""Fits the data that a graph is called with to its symbolic inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cornu import ops, tree
from cornu.core.conversion import static_shape, to_tensor
from cornu.core.hosted import TEXT, is_text, stays_on_host
from cornu.core.masks import get_mask, set_mask
from cornu.core.symbolic import KerasTensor, Node
from cornu.errors import ShapeError
from cornu.layers import InputLayer, InputSpec
from cornu.layers.calling import shapes_of
from cornu.layers.hosting import derived, with_last_axis
from cornu.state import local
from cornu.types import Nest, Tensor


def is_input(x: Any) -> bool:
    """Tell whether `x` is what `Input` gives."""
    history = x._keras_history if isinstance(x, KerasTensor) else None
    return history is not None and isinstance(history.operation, InputLayer)


def input_like(x: KerasTensor) -> Any:
    """Make an input with the shape and dtype of `x`."""
    return InputLayer(batch_shape=x.shape, dtype=x.dtype, sparse=x.sparse, ragged=x.ragged).output


class Signature:
    """A model's inputs: their structure, names, shapes and dtypes."""

    def __init__(self, inputs: Nest) -> None:
        self.structure = inputs
        self._layers: list[InputLayer] = []
        for x in tree.flatten(inputs):
            if not is_input(x):
                raise ValueError(f"A model's inputs must come from `cornu.Input`, unlike {x!r}.")
            self._layers.append(x._keras_history.operation)
        if len(set(self._layers)) != len(self._layers):
            raise ValueError("The same tensor is among the model's inputs twice.")
        self._specs = [
            InputSpec(
                shape=(None, *layer.batch_shape[1:])[: len(layer.batch_shape)],
                allow_last_axis_squeeze=True,
            )
            for layer in self._layers
        ]

    @property
    def names(self) -> list[str]:
        """The inputs' keys in a dict, or their columns in a table."""
        is_keyed = isinstance(self.structure, Mapping)
        return list(self.structure) if is_keyed else [layer.name for layer in self._layers]

    def flatten(self, data: Nest, model: Any) -> list[Tensor]:
        """Give one checked tensor for each input."""
        if len(self._layers) == 1 and type(data) in local.engine.types:
            return [self._fit(data, 0, model)]
        names = [layer.name for layer in self._layers]
        if isinstance(data, Mapping):
            paths = [path for path, _ in tree.flatten_with_path(self.structure)]
            given = dict(tree.flatten_with_path(dict(data)))
            if not isinstance(self.structure, Mapping) or not given.keys() & set(paths):
                paths = [(name,) for name in names]
            values = [given.get(path) for path in paths]
            names = ["/".join(map(str, path)) for path in paths]
        else:
            values = tree.flatten(data)
            if values and all(isinstance(x, (int, float)) for x in values):
                values = [data]
        if len(values) != len(names):
            raise ValueError(
                f"Model '{model.name}' takes the inputs {names}, but got {len(values)}."
            )
        missing = [
            n
            for n, x, layer in zip(names, values, self._layers, strict=True)
            if x is None and not layer.optional
        ]
        if missing:
            raise ValueError(f"Model '{model.name}' got nothing for the inputs {missing}.")
        return [None if x is None else self._fit(x, at, model) for at, x in enumerate(values)]

    def _fit(self, given: Any, at: int, model: Any) -> Tensor:
        layer = self._layers[at]
        if layer.dtype == TEXT or (model.preprocessing_in_use and stays_on_host(given)):
            x = self._raw(given, layer, model)
        else:
            dtype = layer.dtype if local.engine.supports(layer.dtype) else None
            x = to_tensor(given, dtype) if local.visit is None else derived(to_tensor, given, dtype)
        if self._specs[at]._problem(x):
            raise ShapeError(
                f"Input '{layer.name}' of model '{model.name}' expects shape {layer.batch_shape} "
                f"but got {static_shape(x)}. Reshape the data, and check that its first axis is "
                "the batch."
            )
        if extra := len(x.shape) - len(layer.batch_shape):
            x = with_last_axis(x, -extra)
        if x is not given and (mask := get_mask(given)) is not None:
            set_mask(x, mask)
        return x

    def _raw(self, given: Any, layer: InputLayer, model: Any) -> Any:
        if is_text(given) != (layer.dtype == TEXT) and not local.shapes_only:
            advice = 'Give its `Input` dtype="string".' if is_text(given) else "Pass strings."
            raise TypeError(
                f"Input '{layer.name}' of model '{model.name}' expects {layer.dtype} but got "
                f"{ops.dtype(given)}. {advice}"
            )
        return given


def output_shape(layer: Any, nodes: list[Node]) -> str:
    """Spell what a layer gives in these calls, or else for what it was built for."""
    if nodes:
        return ", ".join(dict.fromkeys(str(shapes_of(node.outputs)) for node in nodes))
    try:
        return str(layer.compute_output_shape(*layer._build_shapes.values()))
    except Exception:  # it is unbuilt, or needs more than shapes
        return "?"
