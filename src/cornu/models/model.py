"""`Model`: a layer that can be trained and saved, written as a graph or as a subclass."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from cornu import ops, serialization, tree
from cornu.common import errors, naming
from cornu.common.console import say
from cornu.common.types import Config, Nest, hook
from cornu.core.conversion import static_shape
from cornu.core.declared_dtypes import Declarations
from cornu.core.graph import Graph
from cornu.core.host_values import TEXT
from cornu.core.locking import Access
from cornu.core.masks import get_mask, set_mask
from cornu.core.symbolic import KerasTensor, symbols_in
from cornu.core.variable import Variable
from cornu.data.data_spec import DataSpec
from cornu.io.atomic import FilePath
from cornu.layers import InputLayer, InputSpec, Layer
from cornu.layers.base.call_plan import shapes_of
from cornu.models import quantization
from cornu.models.graph_config import graph_from_config, graph_to_config
from cornu.models.quantization import Filters
from cornu.models.signature import Signature, input_like, is_input
from cornu.models.state_tree import as_tree, by_path, set_from_tree
from cornu.quantizers import QuantizationConfig, QuantizationReport
from cornu.quantizers.configs import chosen_config
from cornu.serialization.builtins import is_built_in
from cornu.serialization.custom import CustomObjectScope
from cornu.training.trainer import Trainer
from cornu.transforms.capture import Capture


class Model(Trainer):
    """A layer with `fit`, `evaluate`, `predict` and `save`.

    Give it symbolic `inputs` and the `outputs` computed from them, each perhaps a list or a dict.
    The inputs may also lie inside another model, whose layers the new one then shares.
    Or subclass it, make layers in `__init__` and use them in `call`.

    >>> inputs = cornu.Input((4,))
    >>> model = Model(inputs, cornu.layers.Dense(2)(inputs))
    >>> model.predict(np.ones((3, 4)), verbose=0).shape
    (3, 2)
    """

    _graph: Graph | None = None
    _stores_layers_first = _counts_own_node = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        is_graph = cls is Model and (args or "inputs" in kwargs or "outputs" in kwargs)
        return super().__new__(Functional if is_graph else cls, *args, **kwargs)  # type: ignore[return-value]

    def __init__(
        self, inputs: Nest = None, outputs: Nest = None, name: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(name=name, **kwargs)
        if inputs is not None or outputs is not None:
            graph = self._connect(inputs, outputs)
            for operation in graph.operations:
                if isinstance(operation, Layer):
                    self._pin(operation)
            self._stores_layers_first = self._counts_own_node = self.built = True
            self.autocast = False  # each input has its own dtype
            if not kwargs.get("trainable", True):
                self.trainable = False

    def _connect(self, inputs: Nest, outputs: Nest) -> Graph:
        flat = tree.flatten(outputs)
        if not flat or len(symbols_in(flat)) != len(flat):
            raise ValueError(
                "A model's outputs must be symbolic tensors computed from its inputs, "
                f"not {outputs!r}."
            )
        if type(outputs) in (list, tuple) and len(outputs) == 1 and outputs[0] is flat[0]:
            outputs = flat[0]  # a list of one output is that output
        inputs, outputs = _cut_out(inputs, outputs)
        signature, graph, flat = Signature(inputs), Graph(inputs, outputs), tree.flatten(outputs)
        names = Counter(operation.name for operation in graph.operations)
        _rename_clashing_ops(graph, names)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(
                f"Several layers in the model are named {repeated}. Give each its own name."
            )
        producers = [y._keras_history.operation.name for y in flat]
        vars(self).update(
            _graph=graph, _signature=signature, _outputs=outputs, output_names=producers
        )
        return graph

    _signature: Signature
    _outputs: Nest

    @hook
    def call(self, inputs: Nest, training: bool | None = None, mask: Nest = None) -> Nest:
        """Compute the outputs. A subclass that is no graph defines this."""
        if self._graph is None:
            raise NotImplementedError(
                f"Model '{self.name}' needs a `call` method, or `inputs` and `outputs`."
            )
        return self._graph.run(with_masks(self._signature.flatten(inputs, self), mask))

    def _data_spec(self) -> DataSpec:
        data_spec, graph = super()._data_spec(), self._graph
        if graph is None:  # several columns with text can only be meant one by one
            return data_spec._replace(splits_text=data_spec.raw)
        raw = data_spec.raw or any(x.dtype == TEXT for x in graph.inputs)
        return DataSpec(raw, names=tuple(self._signature.names))

    def _declare_dtypes(self) -> Declarations:
        if self._graph is None:
            return super()._declare_dtypes()
        found = self._signature.needed(self._graph, self)
        return found.loosened() if self._is_users else found

    def _symbolic(self, wanted: str) -> Graph:
        if self._graph is None:
            raise AttributeError(
                f"Model '{self.name}' has no `{wanted}`: it was not made from an `Input`."
            )
        return self._graph

    @property
    def inputs(self) -> list[KerasTensor]:
        """The symbolic inputs, as a flat list."""
        return list(self._symbolic("inputs").inputs)

    @property
    def outputs(self) -> list[KerasTensor]:
        """The symbolic outputs, as a flat list."""
        return list(self._symbolic("outputs").outputs)

    @property
    def input(self) -> Nest:
        """The symbolic inputs, as they were given."""
        return super().input if self._graph is None else self._signature.structure

    @property
    def output(self) -> Nest:
        """The symbolic outputs, as they were given."""
        return super().output if self._graph is None else self._outputs

    @property
    def input_shape(self) -> Nest:
        """The shapes of `input`."""
        return shapes_of(self.input)

    @property
    def output_shape(self) -> Nest:
        """The shapes of `output`."""
        return shapes_of(self.output)

    @property
    def layers(self) -> list[Layer]:
        """The layers directly inside this model; of a graph, those that it calls."""
        if self._graph is not None and self._counts_own_node:
            return [x for x in self._graph.operations if isinstance(x, Layer)]
        return self._of_kind("layer")

    def get_layer(self, name: str | None = None, index: int | None = None) -> Any:
        """Give one of `layers`, by name or by position."""
        layers = self.layers
        if (name is None) == (index is None):
            raise ValueError("Give `get_layer` either a `name` or an `index`.")
        if index is not None:
            if not -len(layers) <= index < len(layers):
                raise ValueError(
                    f"Model '{self.name}' has {len(layers)} layers, so none at {index}."
                )
            return layers[index]
        named = {layer.name: layer for layer in layers[::-1]}
        if name not in named:
            raise errors.unknown("layer", name, list(named)[::-1])
        return named[name]

    def capture(self, *names: str | Layer) -> Capture:
        """Collect the outputs of layers at any depth, while the model runs in a `with` block.

        For gradients by those outputs, pass the capture to `value_and_grad` in place of variables.
        Code that is called in the block runs uncompiled; a block inside `jit` is compiled with it.

        Args:
            names: Each a layer, its name, or if that occurs twice the end of its path.

        >>> stack = [cornu.layers.Dense(3, name="hidden"), cornu.layers.Dense(1)]
        >>> model = cornu.Sequential([cornu.Input((4,)), *stack])
        >>> with model.capture("hidden") as seen:
        ...     _ = model(np.ones((2, 4)))
        >>> tuple(seen["hidden"].shape)
        (2, 3)
        """
        if not names:
            raise ValueError("Give `capture` the names of the layers to collect from.")
        return Capture({x.name if isinstance(x, Layer) else x: self._find(x) for x in names})

    def _find(self, name: str | Layer) -> Layer:
        paths: dict[Layer, list[str]] = {}
        pending: list[tuple[str, Layer, tuple[Layer, ...]]] = [(self.name, self, ())]
        while pending:
            path, layer, above = pending.pop()
            paths.setdefault(layer, []).append(path)
            inner = [
                x
                for x in layer._of_kind("layer")
                if x not in above and not isinstance(x, InputLayer)
            ]
            pending += [(f"{path}/{x.name}", x, (*above, layer)) for x in inner]
        found = [
            x
            for x, own in paths.items()
            if x is name or any(f"/{p}".endswith(f"/{name}") for p in own)
        ]
        if not found:
            advice = "" if self.built else "Build the model first, if it makes layers in `build`."
            raise errors.unknown("layer", name, sorted({x.name for x in paths}), advice)
        if len(found) > 1:
            raise ValueError(
                f"Several layers are named {name!r}. Choose from: "
                f"{sorted(paths[x][0] for x in found)}."
            )
        return found[0]

    def _metric_refinements(self) -> set[Variable]:
        return {v for metric in self.metrics for v in metric._refinements}

    def _state_groups(self) -> dict[str, list[Variable]]:
        refinements = self._metric_refinements()  # which Keras' trees do not have
        return {
            "trainable_variables": self.trainable_variables,
            "non_trainable_variables": self.non_trainable_variables,
            "optimizer_variables": [] if self.optimizer is None else self.optimizer.variables,
            "metrics_variables": [v for v in self.metrics_variables if v not in refinements],
        }

    def _state_paths(self) -> dict[tuple[str, ...], Variable]:
        return by_path(self._state_groups())

    def get_state_tree(self, value_format: str = "backend_tensor") -> Config:
        """Copy all variables into dicts that are nested by path, under four keys for their kinds.

        Args:
            value_format: "backend_tensor" or "numpy_array".
        """
        errors.one_of("value_format", value_format, ("backend_tensor", "numpy_array"))
        read = Variable.numpy if value_format == "numpy_array" else ops.copy
        groups = self._state_groups()
        with Access([variable for group in groups.values() for variable in group]):
            return as_tree(groups, read)

    def set_state_tree(self, state_tree: Config) -> None:
        """Set the variables that a tree like `get_state_tree`'s has; if any does not fit, none."""
        set_from_tree(self._state_groups(), state_tree, f"Model '{self.name}'")
        if state_tree.get("metrics_variables"):
            for variable in self._metric_refinements():
                variable.assign(ops.zeros_like(variable))

    def summary(
        self,
        line_length: int | None = None,
        positions: Sequence[float] | None = None,
        print_fn: Callable[[str], Any] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
        layer_range: Sequence[str] | None = None,
    ) -> None:
        """Print a table of the layers, with their output shapes and numbers of weights.

        In a notebook it is HTML, which a model at the end of a cell shows too.

        Args:
            line_length: The table's width; by default what it needs.
            positions: Where each column ends, as a share of the width.
            print_fn: Gets the text instead of the console.
            expand_nested: Whether to list the layers of models inside this one.
            show_trainable: Whether to add a column that says if a layer is trainable.
            layer_range: Patterns for the names of the first and the last layer to show.
        """
        from cornu.models.summary import Summary  # rich is slow to import

        table = Summary(self, expand_nested, show_trainable, layer_range)
        table.show(line_length, positions, print_fn)

    def _repr_html_(self) -> str:
        from cornu.models.summary import Summary

        return Summary(self).as_html()

    def quantize(  # type: ignore[override]
        self,
        mode: str | None = None,
        config: QuantizationConfig | None = None,
        filters: Filters = None,
        verbose: bool = True,
        *,
        type_check: bool = True,
    ) -> QuantizationReport:
        """Replace the kernels of dense and embedding layers by forms with fewer bits.

        If it fails, the model is as it was. If not, an optimizer that has run starts afresh.

        Args:
            mode: "int8", "int4", "float8" or "ternary", with its default config.
            config: One from `cornu.quantizers`. "gptq" and "awq" need theirs, for the data.
            filters: Patterns that a layer's name must have one of, or a function of the layer.
            verbose: Whether to print the report.
            type_check: See `Layer.quantize`.

        >>> model = cornu.Sequential([cornu.Input((64,)), cornu.layers.Dense(8, name="head")])
        >>> report = model.quantize("int8", verbose=False)
        >>> report.num_quantized, model.get_layer("head").kernel.dtype
        (1, 'int8')
        """
        report = quantization.quantize_model(self, chosen_config(mode, config), filters, type_check)
        if verbose:
            say(report.render())
        return report

    def _post_quantize(self, mode: str, **kwargs: Any) -> None:
        """Let go of what was made for the old weights. KerasHub's models extend this."""
        self._runners.clear()
        if (old := self.optimizer) is not None and old.built:
            self.optimizer, stale = serialization.rebuilt(old), [old, *old._of_kind("optimizer")]
            vars(self)["_compile_arguments"] = tree.map_structure(
                lambda x: self.optimizer if any(x is y for y in stale) else x,
                self._compile_arguments,
            )

    def get_quantization_layer_structure(self, mode: str | None = None) -> Config | None:
        """Say how "gptq" and "awq" run the model. Subclasses define this.

        Returns:
            Lists of layers, each of which takes what the last one gives: "pre_block_layers", such
            as an embedding, and then the "sequential_blocks" to quantise.
        """
        return None

    def quantization_summary(self, verbose: bool = True) -> str:
        """Give a table of what the quantised weights take up. With `verbose`, also print it."""
        text = quantization.summarize(self)
        if verbose:
            say(text)
        return text

    def _is_made_by_its_graph(self) -> bool:
        """Tell whether the constructor takes a graph, as opposed to building one."""
        if self._graph is None:
            return False
        return is_built_in(type(self).__init__) or bool(symbols_in(self._arguments))

    def get_config(self) -> Config:
        if self._graph is None or not self._is_made_by_its_graph():
            if self._graph is not None and not is_built_in(type(self).get_config):
                return {"name": self.name, "trainable": self.trainable}
            return super().get_config()
        graph = graph_to_config(self._graph, self._signature.structure, self._outputs)
        return {"name": self.name, "trainable": self.trainable, **graph}

    _unsaved: ClassVar[tuple[str, ...]] = ("inputs", "outputs")

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {"_graph": state["_graph"], **state} if "_graph" in state else state  # see `Graph`

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        """Make a model with new weights from what `get_config` gave."""
        with CustomObjectScope(custom_objects):
            if "input_layers" not in config:
                return super().from_config(config)
            graph_keys = ("layers", "input_layers", "output_layers", "trainable")
            rest = {key: value for key, value in config.items() if key not in graph_keys}
            model = cls(*graph_from_config(config), **serialization.deserialize(rest))
            model._trainable = config.get("trainable", True)  # each layer has its own flag
            return model

    def to_json(self, **kwargs: Any) -> str:
        """Give the architecture, without weights, as text. Keywords go to `json.dumps`."""
        return json.dumps(serialization.serialize(self), **kwargs)

    def save(
        self,
        filepath: FilePath,
        overwrite: bool = True,
        zipped: bool | None = None,
        *,
        include_optimizer: bool = True,
    ) -> None:
        """Write the architecture, weights and optimizer state. See `saving.save_model`."""
        from cornu.saving import save_model

        save_model(self, filepath, overwrite, zipped, include_optimizer=include_optimizer)

    def save_weights(
        self, filepath: FilePath, overwrite: bool = True, max_shard_size: float | None = None
    ) -> None:
        """Write the weights and optimizer state. See `saving.save_weights`."""
        from cornu.saving import save_weights

        save_weights(self, filepath, overwrite, max_shard_size)

    def load_weights(
        self,
        filepath: FilePath,
        skip_mismatch: bool = False,
        *,
        by_name: bool = False,
        objects_to_skip: Sequence[Any] = (),
    ) -> None:
        """Read weights of the same architecture, all or none. See `saving.load_weights`."""
        from cornu.saving import load_weights

        load_weights(
            self, filepath, skip_mismatch, by_name=by_name, objects_to_skip=objects_to_skip
        )

    def export(
        self,
        filepath: FilePath,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Nest = None,
        **kwargs: Any,
    ) -> None:
        """Write the model's inference for another runtime, whichever backend is active.

        Args:
            filepath: Where. What is there is replaced only once the new artifact is whole.
            format: "tf_saved_model", "xla_saved_model", "onnx", "openvino", "litert" or "torch".
            verbose: Whether to say what was written.
            input_signature: For each argument of `call`, an `InputSpec`, `KerasTensor`,
                `tf.TensorSpec` or example, or a structure of them. Sizes that are None stay free.
                By default the model's own inputs, or those of its first call with any batch size.
            kwargs: `opset_version` for ONNX; the converter's attributes for LiteRT; the options of
                `torch.export.export`; those of `ExportArchive.add_endpoint` for a SavedModel.

        Raises:
            ValueError: If the format cannot express an op. It names that, and its layer.
        """
        from cornu.export.formats import export

        export(self, filepath, format, verbose, input_signature, **kwargs)

    def _build_for(self, args: tuple[Any, ...], kwargs: Config) -> None:
        super()._build_for(args, kwargs)
        if args and all(hasattr(x, "shape") for x in tree.flatten(args)):  # `export` needs dtypes
            vars(self)["_first_inputs"] = tree.map_structure(_like, args)


def _like(x: Any) -> InputSpec:
    return InputSpec(ops.dtype(x), static_shape(x))


class Functional(Model):
    """What `Model(inputs, outputs)` gives."""


def _cut_out(inputs: Nest, outputs: Nest) -> tuple[Nest, Nest]:
    """If some inputs lie inside another graph, call the layers after them again on real inputs."""
    flat = tree.flatten(inputs)
    if len(symbols_in(flat)) != len(flat) or all(map(is_input, flat)):
        return inputs, outputs
    new = {id(x): x if is_input(x) else input_like(x) for x in flat}
    inputs, graph = tree.map_structure(lambda x: new[id(x)], inputs), Graph(inputs, outputs)
    return inputs, graph.run(tree.flatten(inputs))


def with_masks(tensors: list[Any], masks: Nest) -> list[Any]:
    """Attach masks that were passed as an argument, to copies so as to leave the caller's alone."""
    if masks is None:
        return tensors
    result = list(tensors)
    for at, mask in enumerate(tree.flatten(masks)[: len(tensors)]):
        if mask is not None and get_mask(result[at]) is None:
            result[at] = ops.copy(result[at])
            set_mask(result[at], mask)
    return result


def _rename_clashing_ops(graph: Graph, names: Counter[str]) -> None:
    """Ops get their names by themselves, and a loaded model may have used one already."""
    for operation in graph.operations:
        while names[operation.name] > 1 and not isinstance(operation, Layer):
            names[operation.name] -= 1
            operation.name = naming.choose_name(None, type(operation).__name__)
            names[operation.name] += 1
