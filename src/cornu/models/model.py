"""`Model`: a layer that can be trained and saved, written as a graph or as a subclass."""

from __future__ import annotations

import json
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from cornu import ops, serialization, tree
from cornu.common import errors, naming
from cornu.common.console import say
from cornu.common.obsolete import ignoring
from cornu.common.types import Config, Nest, hook
from cornu.core.conversion import static_shape
from cornu.core.declared_dtypes import Declarations
from cornu.core.graph import Graph
from cornu.core.host_values import TEXT
from cornu.core.masks import get_mask, set_mask
from cornu.core.symbolic import KerasTensor, symbols_in
from cornu.core.variable import Variable
from cornu.data.data_spec import DataSpec
from cornu.io.atomic import FilePath
from cornu.layers import InputSpec, Layer
from cornu.layers.base.call_plan import shapes_of
from cornu.layers.base.state import KEYWORDS
from cornu.models import quantization
from cornu.models.graph_config import graph_from_config, graph_to_config
from cornu.models.layer_search import find_layer
from cornu.models.quantization import Filters
from cornu.models.signature import Signature, input_like, is_input
from cornu.models.state_tree import as_tree, by_path, groups_of, set_from_tree
from cornu.quantizers import QuantizationConfig, QuantizationReport
from cornu.random.seeds import random_state, restore_random_state
from cornu.serialization.builtins import is_built_in
from cornu.serialization.custom import CustomObjectScope
from cornu.training.trainer import Trainer
from cornu.transforms.capture import Capture

if TYPE_CHECKING:
    from cornu.models.profiling.report import Profile


class Model(Trainer):
    """A layer that can be trained, evaluated and saved.

    There are three ways to make one:

    - Call layers on the symbolic tensors of `cornu.Input`, and pass the `inputs` and `outputs` of
      that graph. This is the functional style, which suits branches and shared layers.
    - Use `Sequential` for a plain stack of layers.
    - Subclass it, make layers in `__init__` and use them in `call`, as with a torch module.

    Then `compile` it, and use `fit`, `evaluate` and `predict`. A model is not tied to a backend: it
    follows `cornu.set_backend`. Deep copies and pickles keep weights, optimizer and random state,
    but use `save` for what has to open in a later version.

    Args:
        inputs: The symbolic inputs: one, or a list or dict of them. They may lie inside another
            model's graph; the new model then shares that one's layers.
        outputs: The symbolic outputs that are computed from them: one, or a list or dict.
        name: The model's name. By default it comes from the class.
        **kwargs: The other arguments of `Layer`, such as `trainable` and `dtype`.

    Example:
        >>> inputs = cornu.Input((4,))
        >>> hidden = cornu.layers.Dense(8, activation="relu")(inputs)
        >>> model = cornu.Model(inputs, cornu.layers.Dense(2)(hidden))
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
        if inputs is not None and outputs is not None and (extra := kwargs.keys() - set(KEYWORDS)):
            # Keras drops them, and KerasHub relies on that to load a preset into another task.
            warnings.warn(
                f"{type(self).__name__} ignores {', '.join(sorted(extra))}.", stacklevel=2
            )
            kwargs = {key: value for key, value in kwargs.items() if key not in extra}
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
        """Compute the outputs. Override this in a subclass, and call the model itself to use it.

        Args:
            inputs: A tensor, or a list or dict of them.
            training: Whether layers such as `Dropout` behave as in training. The layers inside get
                this flag without your passing it.
            mask: The padding mask of the inputs, or None.
        """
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
        return DataSpec(
            raw, tuple(self._signature.names), ragged=any(x.ragged for x in graph.inputs)
        )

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

    @property
    def operations(self) -> list[Any]:
        """The layers and the ops that a graph calls, in the order of `layers`."""
        return list(self._symbolic("operations").operations)

    def get_layer(self, name: str | None = None, index: int | None = None) -> Any:
        """Give one of the layers directly inside this model.

        Args:
            name: The layer's name.
            index: Its position in `layers`, in place of the name.

        Example:
            >>> model = cornu.Sequential([cornu.layers.ReLU(), cornu.layers.Dense(2, name="head")])
            >>> model.get_layer("head") is model.get_layer(index=-1)
            True
        """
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

        `seen[name]` is a layer's latest output. `seen.history(name)` lists them all: for each batch
        of a `predict`, each use of a shared layer, and each step of a recurrent cell.

        For gradients with respect to those outputs, as in Grad-CAM, pass the capture to
        `value_and_grad` in place of variables. Compiled functions run uncompiled inside the block;
        for speed, put the block inside `cornu.jit`.

        Args:
            names: Each a layer, its name or, if that occurs twice, the end of its path, such as
                "encoder/dense".

        Example:
            >>> stack = [cornu.layers.Dense(3, name="hidden"), cornu.layers.Dense(1)]
            >>> model = cornu.Sequential([cornu.Input((4,)), *stack])
            >>> with model.capture("hidden") as seen:
            ...     _ = model(np.ones((2, 4)))
            >>> tuple(seen["hidden"].shape)
            (2, 3)
        """
        if not names:
            raise ValueError("Give `capture` the names of the layers to collect from.")
        return Capture({x.name if isinstance(x, Layer) else x: find_layer(self, x) for x in names})

    def _state_paths(self) -> dict[tuple[str, ...], Variable]:
        return by_path(groups_of(self))

    def get_state_tree(self, value_format: str = "backend_tensor") -> Config:
        """Copy all variables into nested dicts, for checkpoint libraries that take such trees.

        Args:
            value_format: "backend_tensor" for tensors, or "numpy_array" for arrays.

        Returns:
            A dict with "trainable_variables", "non_trainable_variables", "optimizer_variables" and
            "metrics_variables". Each is nested by the parts of the variables' paths.

        Example:
            >>> dense = cornu.layers.Dense(2, name="d")
            >>> model = cornu.Sequential([cornu.Input((4,)), dense], name="m")
            >>> sorted(model.get_state_tree()["trainable_variables"]["m"]["d"])
            ['bias', 'kernel']
        """
        errors.one_of("value_format", value_format, ("backend_tensor", "numpy_array"))
        read = Variable.numpy if value_format == "numpy_array" else ops.copy
        return as_tree(self, read)

    def set_state_tree(self, state_tree: Config) -> None:
        """Set variables from nested dicts. If any value does not fit, no variable changes.

        Args:
            state_tree: What `get_state_tree` gives, or a part of it.
        """
        set_from_tree(self, state_tree)

    def summary(
        self,
        line_length: int | None = None,
        positions: Sequence[float] | None = None,
        print_fn: Callable[[str], Any] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
        layer_range: Sequence[str] | None = None,
    ) -> None:
        """Print a table of the layers, with their output shapes and numbers of parameters.

        In a notebook the table is HTML, which a model at the end of a cell shows too.

        Args:
            line_length: The table's width in characters; by default what it needs.
            positions: Where each column ends, as a share of the width.
            print_fn: A function that gets the text, instead of the console.
            expand_nested: Whether to list the layers of models inside this one.
            show_trainable: Whether to add a column that says if a layer is trainable.
            layer_range: Two regular expressions, for the names of the first and last layer to show.

        Example:
            >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2, name="head")])
            >>> text = []
            >>> model.summary(print_fn=text.append)
            >>> "head" in "".join(text)
            True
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
        """Store the kernels of dense and embedding layers in fewer bits, also those in attention.

        The model has to be built. If this fails, it is as it was. Afterwards the quantised kernels
        are frozen, while biases, other layers and LoRA can train on; an optimizer that has run
        starts afresh. A layer's `kernel` then gives its integer codes.

        Args:
            mode: "int8" for a quarter of the size, or "int4" for about a fifth, in groups of 32.
                Both round only the weights. "int4" leaves 8 bits to a `ReversibleEmbedding` and to
                the smallest kernels, which cost little and matter much. "ternary" is smaller still,
                and "float8" trains as in 8-bit floats.
            config: A config from `cornu.quantizers`, to change a mode's settings. GPTQ and AWQ need
                theirs, which holds the calibration data.
            filters: Which layers to quantise: regular expressions of which a layer's name must
                match one, or a function of the layer. By default all that can be.
            verbose: Whether to print the report.
            type_check: Whether to skip a subclass with its own `call`, which could read codes where
                it expects floats.

        Returns:
            A report of the layers that were quantised, and of why others were not.

        Example:
            >>> model = cornu.Sequential([cornu.Input((64,)), cornu.layers.Dense(8, name="head")])
            >>> report = model.quantize("int8", verbose=False)
            >>> report.num_quantized, model.get_layer("head").kernel.dtype
            (1, 'int8')
        """
        report = quantization.quantize_model(self, mode, config, filters, type_check)
        if verbose:
            say(report.render())
        return report

    def _post_quantize(self, mode: str, **kwargs: Any) -> None:
        """Let go of what was made for the old weights. KerasHub's models extend this."""
        self._runners.clear()
        if (old := self.optimizer) is not None and old.built:
            self.optimizer, stale = serialization.rebuild(old), [old, *old._of_kind("optimizer")]
            vars(self)["_compile_arguments"] = tree.map_structure(
                lambda x: self.optimizer if any(x is y for y in stale) else x,
                self._compile_arguments,
            )

    def get_quantization_layer_structure(self, mode: str | None = None) -> Config | None:
        """Say in which order GPTQ and AWQ run the model's layers. Override it in a subclass.

        Args:
            mode: "gptq" or "awq".

        Returns:
            None, or a dict of two lists of layers, each of which takes what the last one gives:
            "pre_block_layers", such as an embedding, and then the "sequential_blocks" to quantise.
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
        """Make a model with the same architecture as another, and with new weights.

        Args:
            config: What `get_config` gave.
            custom_objects: Your own classes and functions that the config names, by name.
        """
        with CustomObjectScope(custom_objects):
            if "input_layers" not in config:
                return super().from_config(config)
            graph_keys = ("layers", "input_layers", "output_layers", "trainable")
            rest = {key: value for key, value in config.items() if key not in graph_keys}
            model = cls(*graph_from_config(config), **serialization.deserialize(rest))
            model._trainable = config.get("trainable", True)  # each layer has its own flag
            return model

    def to_json(self, **kwargs: Any) -> str:
        """Give the architecture, without weights, as JSON text for `models.model_from_json`.

        Args:
            **kwargs: Options of `json.dumps`, such as `indent`.
        """
        return json.dumps(serialization.serialize(self), **kwargs)

    @ignoring("save_format", "The ending of the path chooses the format.")
    def save(
        self,
        filepath: FilePath,
        overwrite: bool = True,
        zipped: bool | None = None,
        *,
        include_optimizer: bool = True,
    ) -> None:
        """Write the whole model to a file: its architecture, weights and optimizer state.

        `cornu.saving.load_model` opens the file on any backend, and training can carry on from
        there. A file that is there already is replaced only once the new one is complete and on
        disk.

        Args:
            filepath: A `.keras` file, a `.h5` file in Keras 2's layout, or `hf://owner/name` to
                upload to the Hugging Face Hub. Other URLs are refused.
            overwrite: Whether to replace an existing file without asking.
            zipped: With False, the parts of the archive go into a folder. That is the default for
                the Hub.
            include_optimizer: With False, the model is saved as if it had not been compiled, which
                makes a smaller file.

        Example:
            >>> import tempfile
            >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2)])
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     model.save(f"{folder}/model.keras")
            ...     loaded = cornu.saving.load_model(f"{folder}/model.keras")
            >>> np.array_equal(loaded.get_weights()[0], model.get_weights()[0])
            True
        """
        from cornu.saving import save_model

        save_model(self, filepath, overwrite, zipped, include_optimizer=include_optimizer)

    def save_weights(
        self, filepath: FilePath, overwrite: bool = True, max_shard_size: float | None = None
    ) -> None:
        """Write the weights without the architecture, for `load_weights`.

        All formats but safetensors also hold the optimizer's state and the random state.

        Args:
            filepath: A name that ends in `.weights.h5` or `.safetensors`, or in `.weights.json` for
                the index of several shards.
            overwrite: Whether to replace an existing file without asking.
            max_shard_size: The most GiB in one file. With it, the weights are written in shards.

        Example:
            >>> import os, tempfile
            >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2)])
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     model.save_weights(f"{folder}/model.weights.h5")
            ...     os.listdir(folder)
            ['model.weights.h5']
        """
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
        """Read weights into this model, which has to be built and have the same architecture.

        The optimizer's state and the random state are restored too, if the file has them.

        Args:
            filepath: A file of weights or of a whole model, from cornu or Keras, or
                `hf://owner/name`. A `.safetensors` file from elsewhere needs the ends of variables'
                paths as its keys, such as "head.kernel".
            skip_mismatch: Whether to load the other layers, with a warning, if some do not fit.
                That suits a model with a new head.
            by_name: For Keras 2's `.h5` files: match layers by name, and leave the others alone.
            objects_to_skip: Layers and optimizers to leave alone, with all that is inside them.

        Raises:
            ValueError: If the file is damaged or does not fit. It lists every mismatch, and no
                weight has changed.

        Example:
            >>> import tempfile
            >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2)])
            >>> twin = cornu.models.clone_model(model)
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     model.save_weights(f"{folder}/model.safetensors")
            ...     twin.load_weights(f"{folder}/model.safetensors")
            >>> np.array_equal(twin.get_weights()[0], model.get_weights()[0])
            True
        """
        from cornu.saving import load_weights

        load_weights(
            self, filepath, skip_mismatch, by_name=by_name, objects_to_skip=objects_to_skip
        )

    def profile(
        self,
        x: Nest,
        y: Nest = None,
        batch_size: int | None = None,
        steps: int = 10,
        *,
        trace: FilePath | None = None,
        verbose: bool = True,
    ) -> Profile:
        """Measure where a step's time, FLOPs and memory go, and print that as a table.

        It runs `fit` for a few steps; or `predict`, if the model is not compiled, there are no
        targets, or the backend does not train. Then it times each layer on its own, compiled if the
        steps are. A compiler also fuses across layers, so their times need not add up to a step's.
        FLOPs are those of products and convolutions, two for each multiply-add.

        All that happens to a copy, so the model, its optimizer and all random state stay as they
        are. It needs memory for that copy, and uses up batches of a generator.

        Args:
            x: Inputs or a dataset, as for `fit`.
            y: Targets, as for `fit`.
            batch_size: As for `fit`.
            steps: How many steps to measure, after three to warm up.
            trace: A `.json` file to write, which Perfetto shows as a timeline.
            verbose: Whether to print the table. In a notebook it is HTML.

        Returns:
            The numbers. Its `layers` each have a `path`, `forward_seconds`, `backward_seconds`,
            `flops`, `weight_bytes` and `activation_bytes`, and `slowest` is one of them. For the
            step it has `step_seconds`, the `shares` of "data", "compute" and "update",
            `compilations` and `share_of_peak`. `as_dict()` gives them all.

        Example:
            >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2)])
            >>> model.compile("sgd", "mse")
            >>> found = model.profile(np.ones((8, 4)), np.ones((8, 2)), verbose=False)
            >>> found.layers[-1].flops  # 8 rows of 4 by 2 multiply-adds
            128
        """
        before = random_state()  # even importing and printing draw from Python's generator
        try:
            from cornu.models.profiling.steps import profile

            found = profile(self, x, y, batch_size, steps)
            if trace is not None:
                found.save_trace(trace)
            if verbose:
                found.show(None, None, None)
                found._is_shown = True
        finally:
            restore_random_state(before)
        return found

    def export(
        self,
        filepath: FilePath,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Nest = None,
        *,
        verify: Nest = None,
        **kwargs: Any,
    ) -> None:
        """Write the model's inference for a runtime that knows nothing of cornu.

        Every format works from every backend. Inputs and outputs are named after the keys of their
        dict, or else after the `Input`s and the output layers. State, such as a stateful RNN's,
        carries on between calls only in a SavedModel.

        Args:
            filepath: Where to write. What is there is replaced only once the new artifact is whole.
            format: "tf_saved_model", "xla_saved_model", "onnx", "openvino", "litert" or "torch".
            verbose: Whether to say what was written.
            input_signature: For each argument of `call`, an `InputSpec`, `KerasTensor`,
                `tf.TensorSpec` or example, or a structure of them. Sizes that are None stay free.
                By default the model's own inputs, or those of its first call with any batch size.
            verify: A batch of inputs, as for `predict`. The file is run on them in its own runtime,
                and replaces nothing unless it gives what the model does: integers and strings
                exactly, and floats to 2e-4 of an output's largest value; to 0.02 with float16,
                0.05 with quantised layers and 0.1 with bfloat16.
            **kwargs: For ONNX, `opset_version`, and `quantize_inputs=True` to have int8 layers
                round their inputs to 7 bits, with one scale for the batch, which is faster and
                less exact. The converter's attributes for LiteRT; the options of
                `torch.export.export`; those of `ExportArchive.add_endpoint` for a SavedModel.

        Raises:
            ValueError: If the format cannot express an op. It names the op and its layer.
                Also if the file fails `verify`.

        Example:
            >>> import os, tempfile
            >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2)])
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     model.export(f"{folder}/model.onnx", format="onnx", verbose=False)
            ...     os.listdir(folder)
            ['model.onnx']
        """
        from cornu.export.formats import export

        export(self, filepath, format, verbose, input_signature, verify, **kwargs)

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
