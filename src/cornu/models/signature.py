"""Fits the data that a graph is called with to its symbolic inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from cornu import ops, tree
from cornu.common import dtypes
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Nest, Tensor
from cornu.core.conversion import static_shape, to_tensor
from cornu.core.declared_dtypes import Declarations, Declared, supported
from cornu.core.graph import Graph
from cornu.core.host_values import TEXT, is_text, stays_on_host
from cornu.core.masks import get_mask, set_mask
from cornu.core.symbolic import KerasTensor, Node
from cornu.layers import InputLayer, InputSpec, Layer
from cornu.layers.base.call_plan import shapes_of
from cornu.layers.base.host_calls import replayable, with_last_axis
from cornu.layers.base.input_dtypes import by_policy, declarations, rounds_float64
from cornu.layers.core.dense import Dense
from cornu.layers.core.sparse_rows import SparseRows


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

    def declared(self, model: Any) -> list[Declared]:
        """Give each input's dtype."""
        return [_declared(layer, model) for layer in self._layers]

    def needed(self, graph: Graph, model: Any) -> Declarations:
        """Give each input's dtype, as far as the nodes that use it need it."""
        inputs = []
        for declared, x in zip(self.declared(model), graph.inputs, strict=True):
            if declared.keeps_float64 and _is_rounded(x, graph):
                declared = declared._replace(keeps_float64=False)
            if x.dtype == TEXT or _reaches_host(x, graph, model):
                declared = declared._replace(dtype=None, is_strict=False, is_raw=True)
            inputs.append(declared._replace(keeps_sparse=_only_feeds_dense(x, graph)))
        if not isinstance(self.structure, Mapping):
            keys: list[Any] = [((layer.name,),) for layer in self._layers]
        else:
            pairs = zip(tree.flatten_with_path(self.structure), self._layers, strict=True)
            keys = [(path, (layer.name,)) for (path, _), layer in pairs]
        default = by_policy(model)._replace(dtype=None)
        return Declarations(default, tuple(inputs), tuple(keys))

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
        layer, engine = self._layers[at], local.engine
        if type(given) is SparseRows and given.shape[1:] == layer.batch_shape[1:]:
            return given
        if type(given) in engine.types and engine.dtype(given) == layer.dtype != TEXT:
            if (shape := tuple(given.shape)) and (None, *shape[1:]) == self._specs[at].shape:
                return given
            x = given
        elif layer.dtype == TEXT or (
            model.preprocessing_in_use
            and stays_on_host(given)
            and (is_text(given) or declarations(model).inputs[at].is_raw)
        ):
            x = self._raw(given, layer, model)
        else:
            x = self._cast(given, at, model)
        # `generate` gives a model of a fixed length a few positions at a time.
        if self._specs[at]._problem(x) and local.cache is None:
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

    def _cast(self, given: Any, at: int, model: Any) -> Tensor:
        engine, layer = local.engine, self._layers[at]
        dtype = layer.dtype
        if type(given) in engine.types and type(given) is not np.ndarray:
            _declared(layer, model).check_tensor(given, engine)
        elif (isinstance(given, np.ndarray) and not is_text(given)) or _is_numbers(given):
            declared = _declared(layer, model)
            if not engine.supports(dtype):  # JAX then refuses only what is really needed
                declared = declared._replace(
                    keeps_float64=declarations(model).inputs[at].keeps_float64
                )
            given = supported(declared.convert(given))
        wanted = dtype if engine.supports(dtype) else None
        return (
            to_tensor(given, wanted)
            if local.batch_trace is None
            else replayable(to_tensor, given, wanted)
        )

    def _raw(self, given: Any, layer: InputLayer, model: Any) -> Any:
        if is_text(given) != (layer.dtype == TEXT) and not local.shapes_only:
            advice = 'Give its `Input` dtype="string".' if is_text(given) else "Pass strings."
            raise TypeError(
                f"Input '{layer.name}' of model '{model.name}' expects {layer.dtype} but got "
                f"{ops.dtype(given)}. {advice}"
            )
        return given


def _declared(layer: InputLayer, model: Any) -> Declared:
    name = f"Input '{layer.name}' of model '{model.name}'"
    return Declared(layer.dtype, layer.dtype in dtypes.NARROW, name, is_strict=True)


def _is_numbers(x: Any) -> bool:
    return all(isinstance(leaf, (int, float)) for leaf in tree.flatten(x))


def _only_feeds_dense(x: KerasTensor, graph: Graph) -> bool:
    users = [node.operation for node in graph.nodes if any(y is x for y in node.input_tensors)]
    is_matrix = x.ndim == 2 and x.dtype == "float32" and all(y is not x for y in graph.outputs)
    return is_matrix and all(type(layer) is Dense and layer._remat is None for layer in users)


def _is_rounded(x: KerasTensor, graph: Graph) -> bool:
    """Tell whether `x` holds floats, and all that use them round them first."""
    users = [node for node in graph.nodes if any(x is y for y in node.input_tensors)]
    is_output = any(x is y for y in graph.outputs)
    is_float = x.dtype in dtypes.FLOATS
    return is_float and not is_output and all(rounds_float64(node.operation) for node in users)


def _reaches_host(x: KerasTensor, graph: Graph, model: Any) -> bool:
    """Tell whether `x`, or what is computed from it, goes to a layer that takes raw data."""
    if not any(layer._takes_raw for layer in model._all_layers()):
        return False
    reached = {id(x)}
    for node in graph.nodes:
        if any(id(y) in reached for y in node.input_tensors):
            if isinstance(node.operation, Layer) and node.operation._data_spec().raw:
                return True
            reached.update(map(id, node.output_tensors))
    return False


def output_shape(layer: Any, nodes: list[Node]) -> str:
    """Spell what a layer gives in these calls, or else for what it was built for."""
    if nodes:
        return ", ".join(dict.fromkeys(str(shapes_of(node.outputs)) for node in nodes))
    try:
        return str(layer.compute_output_shape(*layer._build_shapes.values()))
    except Exception:  # it is unbuilt, or needs more than shapes
        return "?"
