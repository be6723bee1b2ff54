"""Making a model again, with new layers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from cornu import serialization, tree
from cornu.common.types import Nest
from cornu.layers import InputLayer, Layer
from cornu.models.model import Model
from cornu.models.sequential import Sequential
from cornu.serialization.builtins import is_built_in
from cornu.serialization.configurable import by_name

LayerT = TypeVar("LayerT", bound=Layer)


def clone_model(
    model: Model,
    input_tensors: Nest = None,
    clone_function: Callable[[Any], Any] | None = None,
    call_function: Callable[..., Nest] | None = None,
    recursive: bool = False,
) -> Model:
    """Make a model with the same architecture, and with new layers and weights.

    Shared layers stay shared. Your own classes and lambdas need not be registered for this. With
    the two functions, you can swap or insert layers on the way.

    Args:
        model: A functional model or a `Sequential`. Any other is made anew from its config.
        input_tensors: Symbolic inputs to build on; by default new ones.
        clone_function: Takes each layer, and gives the one to use in its place. By default that is
            a new one with the same config. Return the layer itself to share its weights.
        call_function: For a functional model: `call_function(layer, *args, **kwargs)` calls each
            new layer, and may add others around it.
        recursive: Whether the two functions also reach the layers of models inside this one.

    Example:
        >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2, name="head")])
        >>> cornu.models.clone_model(model).get_layer("head") is model.get_layer("head")
        False
    """
    if not isinstance(model, Model):
        raise ValueError(f"`clone_model` takes a model, not {model!r}.")
    if call_function is not None and isinstance(model, Sequential):
        raise ValueError("A Sequential model takes no `call_function`. Use `clone_function`.")
    if not _has_structure(model):
        if any(x is not None for x in (input_tensors, clone_function, call_function)) or recursive:
            raise ValueError(
                f"Model '{model.name}' is a subclass with its own `call`, so it can only be cloned "
                "as a whole. Leave out the other arguments."
            )
        return _rebuilt(model)
    given = tree.map_structure(
        lambda x: x.output if isinstance(x, InputLayer) else x, input_tensors
    )
    clone = _Cloner(clone_function or _rebuilt, call_function, recursive).model(model, given)
    if model.compiled and type(model).compile is Model.compile:
        options = by_name(Model.compile, *model._compile_arguments) | {"optimizer": model.optimizer}  # type: ignore[misc]
        clone.compile(**tree.map_structure(_afresh, options))
    return clone


def _afresh(x: Any) -> Any:
    """A clone must not share the state of an optimizer or a metric."""
    return serialization.rebuild(x) if hasattr(x, "variables") else x


def _rebuilt(layer: LayerT) -> LayerT:
    clone = serialization.rebuild(layer)
    clone._follow_keras(layer._keras_rules.keras_version)
    return clone


def _has_structure(layer: Layer) -> bool:
    return isinstance(layer, Sequential) or (
        isinstance(layer, Model) and layer._graph is not None and is_built_in(type(layer).call)
    )


class _Cloner:
    def __init__(
        self, clone: Callable[[Any], Any], call: Callable[..., Nest] | None, recursive: bool
    ) -> None:
        self._clone, self._call, self._recursive = clone, call, recursive
        self._made: dict[Layer, Any] = {}

    def layer(self, layer: Any) -> Any:
        if layer not in self._made:
            is_opened = self._recursive and _has_structure(layer)
            self._made[layer] = self.model(layer, None) if is_opened else self._clone(layer)
        return self._made[layer]

    def model(self, model: Any, inputs: Nest) -> Model:
        clone = (
            self._stack(model, inputs)
            if isinstance(model, Sequential)
            else self._graph(model, inputs)
        )
        clone._follow_keras(model._keras_rules.keras_version)
        clone._trainable = model.trainable  # each layer has its own flag
        return clone

    def _stack(self, model: Sequential, inputs: Nest) -> Model:
        first = [] if inputs is None else tree.flatten(inputs)
        if len(first) > 1:
            raise ValueError(f"A Sequential model has one input, but got {len(first)}.")
        if not first and model._input is not None and model._is_declared:
            first = [serialization.rebuild(model._input)]
        clone = Sequential([*first, *map(self.layer, model.layers)], name=model.name)
        if model._input is not None and not clone.built:
            clone._build_for((model._input.output,), {})
        return clone

    def _graph(self, model: Any, inputs: Nest) -> Model:
        if inputs is None:
            new = [serialization.rebuild(x._keras_history.operation).output for x in model.inputs]
        elif len(new := tree.flatten(inputs)) != len(model.inputs):
            raise ValueError(
                f"Model '{model.name}' has {len(model.inputs)} inputs, but got {len(new)}."
            )

        def stand_in(operation: Any) -> Any:
            if not isinstance(operation, Layer):
                return operation
            layer = self.layer(operation)
            return layer if self._call is None else functools.partial(self._call, layer)

        used = [op for op in model._graph.operations if not isinstance(op, InputLayer)]
        outputs = model._graph.run(new, {id(op): stand_in(op) for op in used})
        return Model(tree.pack_sequence_as(model.input, new), outputs, name=model.name)
