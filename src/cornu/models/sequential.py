"""`Sequential`: a model that is a plain stack of layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from cornu import ops, serialization, tree
from cornu.common.state import local
from cornu.common.types import Config, Nest
from cornu.core.call_stack import inside
from cornu.core.declared_dtypes import Declarations
from cornu.core.graph import Graph
from cornu.core.logits import release_logits
from cornu.core.symbolic import KerasTensor, node_of
from cornu.data.data_spec import DataSpec
from cornu.layers import InputLayer, Layer
from cornu.layers.base.input_dtypes import by_policy, declarations, rounds_float64
from cornu.models.model import Model, with_masks
from cornu.models.signature import Signature
from cornu.serialization.builtins import is_built_in
from cornu.serialization.custom import CustomObjectScope


class Sequential(Model):
    """A model that is a plain stack of layers: each gets the output of the one before.

    If the stack starts with an `Input`, the model is built at once, and checks the shape of its
    data. Otherwise it makes its weights when it is first called. For branches, or several inputs
    or outputs, use `Model`.

    Args:
        layers: The layers, first to last. `add` puts more on top.
        trainable: Whether training updates the layers' weights.
        name: The model's name.

    Example:
        >>> layers = cornu.layers
        >>> model = cornu.Sequential([cornu.Input((4,)), layers.Dense(8, "relu"), layers.Dense(2)])
        >>> model.output_shape, model.count_params()
        ((None, 2), 58)
    """

    _stores_layers_first = True
    _unsaved = ("layers",)

    def __init__(
        self,
        layers: Sequence[Layer | KerasTensor] | None = None,
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self._sequence: list[Layer] = []
        vars(self).update(_input=None, _is_declared=False, _tips=[], _names=set())
        self.autocast = False  # the first layer may want indices
        for layer in layers or ():
            self.add(layer, rebuild=False)
        self._extend_graph()
        if not trainable:
            self.trainable = False

    _input: InputLayer | None
    _names: set[str]
    _is_declared: bool  # the user gave the input's shape, so it is enforced
    _tips: list[Nest]  # the symbolic output of each layer that has been called

    @property
    def layers(self) -> list[Layer]:
        """The layers, without the input."""
        return list(self._sequence)

    def add(self, layer: Layer | KerasTensor, rebuild: bool = True) -> None:
        """Put a layer on top of the stack.

        Args:
            layer: The layer, or an `Input` if it is the first.
            rebuild: Whether to build the layer now, if its input's shape is known. If not, that
                happens when the model is next used.

        Example:
            >>> model = cornu.Sequential([cornu.Input((4,))])
            >>> model.add(cornu.layers.Dense(2))
            >>> model.output_shape
            (None, 2)
        """
        if isinstance(layer, KerasTensor) and (node := node_of(layer)) and not node.input_tensors:
            layer = node.operation
        if not isinstance(layer, Layer):
            raise ValueError(f"A Sequential model takes layer instances, not {layer!r}.")
        layer._require_init()
        is_first = not self._sequence and self._input is None
        if isinstance(layer, InputLayer):
            if not is_first:
                raise ValueError(f"An Input can only come first in '{self.name}'.")
            vars(self).update(_input=layer, _is_declared=True)
            return
        if is_first and layer._declared_shape is not None:
            self.add(InputLayer(layer._declared_shape))
        if layer.name in self._names and layer not in self._sequence:
            raise ValueError(f"'{self.name}' has a layer named '{layer.name}' already. Rename one.")
        self._sequence.append(layer)
        self._names.add(layer.name)
        vars(self).update(built=False, _build_shapes=None)
        if rebuild:
            try:
                self._extend_graph()
            except Exception:
                self.pop()
                raise

    def pop(self, rebuild: bool = True) -> Layer:
        """Take the top layer off, and give it.

        Args:
            rebuild: Whether to work out the model's outputs now. If not, that happens when it is
                next used.
        """
        if not self._sequence:
            raise ValueError(f"'{self.name}' has no layers to remove.")
        layer = self._sequence.pop()
        if layer not in self._sequence:
            self._names.discard(layer.name)
        del self._tips[len(self._sequence) :]
        vars(self).update(built=False, _build_shapes=None)
        if rebuild:
            self._extend_graph()
        return layer

    def _extend_graph(self) -> None:
        """Call the layers that are new on symbolic tensors, which builds them."""
        if self._input is None or not self._sequence:
            return
        with inside(self):
            for layer in self._sequence[len(self._tips) :]:
                self._tips.append(layer(self._tips[-1] if self._tips else self._input.output))
        shapes = {"input_shape": self._input.batch_shape}
        vars(self).update(
            built=True, _build_shapes=shapes, _signature=Signature(self._input.output)
        )
        vars(self).update(
            _outputs=self._tips[-1], _connected=None, output_names=[self._sequence[-1].name]
        )

    @property
    def _graph(self) -> Graph | None:  # type: ignore[override]
        """Made on demand, or adding layers one by one would take quadratic time."""
        if not (self.built and self._tips and self._input):
            return None
        if vars(self)["_connected"] is None:
            vars(self)["_connected"] = Graph(self._input.output, self._outputs)
        return vars(self)["_connected"]  # type: ignore[no-any-return]

    def build(self, input_shape: Any = None) -> None:
        """Make the layers' weights without any data.

        Args:
            input_shape: The shape of the inputs, with None for the batch axis.
        """
        if not self._sequence:
            raise ValueError(f"'{self.name}' has no layers. Add some first.")
        is_shape = isinstance(input_shape, (tuple, list)) and not any(
            map(tree.is_nested, input_shape)
        )
        if self._input is None and is_shape:
            usual = "float64" if declarations(self).default.keeps_float64 else None
            vars(self)["_input"] = InputLayer(
                batch_shape=input_shape, dtype=vars(self).get("_seen_dtype", usual)
            )
        try:
            self._extend_graph()
        except Exception:
            if not self._is_declared:  # the next try may bring the right shape
                vars(self).update(_input=None, _tips=[])
            raise

    def _data_spec(self) -> DataSpec:
        data_spec = super()._data_spec()
        if self._is_declared or not self._sequence:
            return data_spec
        return self._sequence[0]._data_spec()._replace(raw=data_spec.raw)

    def _declare_dtypes(self) -> Declarations:
        if self._is_declared and not self.built:
            self._extend_graph()
        if self._is_declared or not self._sequence:
            return super()._declare_dtypes()
        first, own = declarations(self._sequence[0]), by_policy(self)
        if first.inputs:
            return first
        # Integers may get through the first layer, and floats through one that does not cast.
        is_double = own.keeps_float64 and not rounds_float64(self._sequence[0])
        dtype = None if own.is_raw else first.default.dtype or own.dtype
        return Declarations(own._replace(dtype=dtype, keeps_float64=is_double))

    def _build_for(self, args: tuple[Any, ...], kwargs: Config) -> None:
        inputs = self._plan.first(args, kwargs)
        if hasattr(inputs, "shape"):
            vars(self)["_seen_dtype"] = ops.dtype(inputs)
        super()._build_for(args, kwargs)

    def call(self, inputs: Nest, training: bool | None = None, mask: Nest = None) -> Nest:
        """Run the layers in order.

        Args:
            inputs: What the first layer takes.
            training: Whether layers such as `Dropout` behave as in training.
            mask: The padding mask of the inputs, or None.
        """
        if self._is_declared:
            (inputs,) = self._signature.flatten(inputs, self)
        if mask is not None:
            inputs = tree.pack_sequence_as(inputs, with_masks(tree.flatten(inputs), mask))
        pending = local.pending_logits
        for layer in self._sequence:
            if local.pending_logits is not pending:  # after the last layer, `__call__` does this
                release_logits(pending, inputs)
            inputs = layer(inputs)
        return inputs

    def __getstate__(self) -> dict[str, Any]:
        graph, state = self._graph, super().__getstate__()
        if graph is None:
            return state | {"_tips": []}
        return {"_connected": graph, **state}  # first, and with the nodes that `_tips` need

    def get_config(self) -> Config:
        config = super(Model, self).get_config()
        if is_built_in(type(self).__init__):
            first = [self._input] if self._is_declared else []
            with serialization.sharing():
                config["layers"] = serialization.serialize([*first, *self._sequence])
        return config

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        """Make a model with the same layers as another, and with new weights.

        Args:
            config: What `get_config` gave.
            custom_objects: Your own classes and functions that the config names, by name.
        """
        options = {k: v for k, v in config.items() if k not in ("trainable", "build_input_shape")}
        with CustomObjectScope(custom_objects), serialization.sharing():
            model = cls(**serialization.deserialize(options))
        model._trainable = config.get("trainable", True)  # each layer has its own flag
        if config.get("build_input_shape") and not model.built:
            model.build(tuple(config["build_input_shape"]))
        return model
