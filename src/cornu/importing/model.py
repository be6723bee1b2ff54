"""`ImportedModel`, which runs a program, and the way back to torch's `state_dict`."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from cornu import layers, ops, random, tree
from cornu.common import dtypes, errors
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Config, Nest, Tensor
from cornu.core.declared_dtypes import Declarations
from cornu.core.host_values import NeedsValuesError
from cornu.core.variable import Variable
from cornu.data.data_spec import DataSpec
from cornu.importing import program, rules, symbolic_sizes, values
from cornu.importing.modules import ImportedModule
from cornu.layers.base.state import LayerOptions
from cornu.models import Model
from cornu.models.signature import Signature
from cornu.serialization.limits import parse_json

_LAYERS = (
    "BatchNormalization Conv1D Conv2D Conv3D Dense Embedding LayerNormalization ReversibleEmbedding"
).split()
_VERSION = 1


class ImportedModel(Model):
    """What `from_torch` and `from_onnx` give: a model that runs their graph with cornu's ops.

    Its `layers` are named by the source's module paths, and its variables' paths are the source's
    names.

    Args:
        program: The graph, as JSON text. It names operators and layers, and holds no code.
    """

    def __init__(self, program: str, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.program, self.autocast = program, False
        found = parse_json(program, "The imported program")
        if found.get("version", _VERSION) != _VERSION:
            raise ValueError("This model was imported by a later version of cornu. Upgrade cornu.")
        vars(self).update(_description=_Description(found))
        by_name = self._description.layers
        self.parts: list[Any] = [ImportedModule(path, by_name) for path in found["modules"]]
        self.parts += [_layer(name, **facts) for name, facts in found["layers"].items()]
        self.seed_generator = random.SeedGenerator() if found["is_random"] else None
        by_name.update({layer.name: layer for layer in self.parts})
        for at, (name, facts) in enumerate(found["weights"].items()):
            if "layer" not in facts:
                owner = by_name.get(name.rpartition(".")[0])
                owner = owner if isinstance(owner, ImportedModule) else self
                options = {
                    "dtype": facts.get("stored", facts["dtype"]),
                    "trainable": facts["trainable"],
                }
                made = owner.add_weight(facts["shape"], "zeros", name=f"weight_{at}", **options)
                self._description.own[name] = made
            variable = self._variable(name)
            variable.path, variable.trainable = name, facts["trainable"]
        self.built = True

    _description: _Description
    _declares_inputs = True  # for `export`: it has symbolic inputs, but no graph of layers

    def _variable(self, name: str) -> Variable:
        facts = self._description.weights[name]
        if "layer" not in facts:
            return self._description.own[name]
        found = getattr(self._description.layers[facts["layer"]], facts["attribute"])
        if not isinstance(found, Variable):
            raise ValueError(f"The imported layer '{facts['layer']}' has no variable for '{name}'.")
        return found

    def _weight(self, name: str) -> Tensor:
        """Give a weight as the source has it, also after LoRA or quantising."""
        facts = self._description.weights[name]
        if "layer" not in facts:
            found = self._description.own[name]._as_tensor()
            return values.cast(found, facts["dtype"]) if "stored" in facts else found
        layer = self._description.layers[facts["layer"]]
        if facts["attribute"] == getattr(layer, "_lora_target", None) and not layer.lora_enabled:
            found = layer._frozen_kernel(Variable._as_tensor)
        else:
            found = ops.convert_to_tensor(getattr(layer, facts["attribute"]))
        return ops.transpose(found, np.argsort(facts["axes"]).tolist()) if facts["axes"] else found

    def call(self, inputs: Nest, training: bool | None = None) -> Nest:
        """Run the source's graph for training, or that for inference."""
        description = self._description
        xs = description.signature.flatten(inputs, self)
        xs = [
            values.cast(x, facts["dtype"]) if "int" in facts["dtype"] else x
            for x, facts in zip(xs, description.inputs, strict=True)
        ]
        graph = description.graph(bool(training), self.name)

        def run(xs: list[Tensor]) -> list[Tensor]:
            checks = description.check_sizes(xs, bool(training), self.name)
            results = graph.run(xs, self._weight, program.Context(self, bool(training)))
            results, count = list(map(values.tensor, results)), len(results) - len(graph.updated)
            for name, value in zip(graph.updated, results[count:], strict=True):
                (variable := self._variable(name)).assign(ops.cast(value, variable.dtype))
            return [_spoiled_unless(checks, y) for y in results[:count]]

        if description.takes_single_rows and xs[0].shape[0] != 1:
            ys = ops.map(lambda rows: [y[0] for y in run([x[None] for x in rows])], xs)
        else:
            ys = run(xs)
        return tree.map_structure(
            lambda at: ys[at], description.stored(bool(training))["structure"]
        )

    @property
    def layers(self) -> list[Any]:
        """The layers that have weights. `get_layer` also finds the source's other modules."""
        return [layer for layer in self.parts if layer.weights]

    def get_layer(self, name: str | None = None, index: int | None = None) -> Any:
        """Give one of `layers`, or what stands for any module of the source.

        Args:
            name: The module's path, such as "encoder.layer.0". Setting `trainable` there holds for
                all that lies below.
            index: The position in `layers`.
        """
        is_known = name in self._description.layers and index is None
        return self._description.layers[str(name)] if is_known else super().get_layer(name, index)

    @property
    def input(self) -> Nest:
        """Symbolic inputs with the source's names, shapes and dtypes."""
        return self._description.signature.structure

    @property
    def inputs(self) -> list[Any]:
        """`input` as a flat list."""
        return tree.flatten(self.input)

    def _data_spec(self) -> DataSpec:
        return DataSpec(False, names=tuple(self._description.signature.names))

    def _declare_dtypes(self) -> Declarations:
        signature = self._description.signature
        keys = tuple(((name,),) for name in signature.names)
        default = super()._declare_dtypes().default._replace(dtype=None)
        return Declarations(default, tuple(signature.declared(self)), keys)


def _spoiled_unless(checks: list[Tensor], y: Tensor) -> Tensor:
    """An exported file cannot raise, so it gives NaN, or the lowest integer, or False."""
    if not checks:
        return y
    dtype = ops.dtype(y)
    spoiled = math.nan if dtype in dtypes.INEXACT else dtypes.extreme(dtype, False)
    return ops.where(functools.reduce(ops.logical_and, checks), y, ops.full((), spoiled, dtype))


def _layer(name: str, kind: str, options: Config, inputs: Any) -> Any:
    made = getattr(layers, errors.one_of("kind", kind, _LAYERS))(name=name, **options)
    made.build(inputs and tuple(inputs))
    return made


class _Description:
    """The parsed program. It is no container of cornu's, so nothing in it is tracked twice."""

    def __init__(self, found: Config) -> None:
        self._found = found
        self.inputs, self.weights = found["inputs"], found["weights"]
        self.takes_single_rows = found["takes_single_rows"]
        self.layers: dict[str, Any] = {}
        self.own: dict[str, Variable] = {}
        rules.require(
            (rules.complaint(node[0], len(node[1]), node[2]), ", ".join(node[3]))
            for graph in found["graphs"]
            if isinstance(graph, dict)
            for node in program.all_nodes(graph)
        )
        self._graphs: dict[bool, program.Graph] = {}
        symbols = []
        for x in self.inputs:
            shape = [n if isinstance(n, int) else None for n in x["shape"]]
            shape = [None, *shape[1:]] if self.takes_single_rows else shape
            symbols.append(layers.Input(batch_shape=shape, dtype=x["dtype"], name=x["name"]))
        self.signature = Signature(symbols[0] if len(symbols) == 1 else symbols)

    def __getstate__(self) -> Config:
        return vars(self) | {"_graphs": {}}

    def stored(self, training: bool) -> Any:
        """Give a mode's graph as JSON, or why there is none. One graph may serve both."""
        return self._found["graphs"][-1 if training else 0]

    def graph(self, training: bool, model: str) -> program.Graph:
        """Give the graph for a mode."""
        if training not in self._graphs:
            if isinstance(stored := self.stored(training), str):
                raise NotImplementedError(f"'{model}' was imported for inference only: {stored}")
            self._graphs[training] = program.Graph(stored)
        return self._graphs[training]

    def check_sizes(self, xs: list[Tensor], training: bool, model: str) -> list[Tensor]:
        """Refuse sizes for which the source might compute otherwise than the graph.

        Give the conditions on sizes that an export leaves free, as tensors.
        """
        places = {
            f"{facts['name']}.shape[{axis}]": (x, axis)
            for x, facts in zip(xs, self.inputs, strict=True)
            for axis in range(len(x.shape))
        }
        sizes = {name: n for name, (x, at) in places.items() if type(n := x.shape[at]) is int}
        undecided = []
        for condition, text in self.stored(training)["conditions"]:
            try:
                holds = symbolic_sizes.evaluate(condition, sizes)
            except KeyError:  # the size is symbolic
                # Inputs that have to match fail by themselves if they do not.
                if condition[0] != "Equality" or not all(isinstance(x, str) for x in condition):
                    undecided.append(condition)
                continue
            if not holds:
                raise ShapeError(
                    f"'{model}' was imported for inputs with {text:.200}, but got the shapes "
                    f"{[tuple(x.shape) for x in xs]}. Import it with an example of such a size."
                )
        if undecided and local.reads is not None and not local.engine.abstract:
            raise NeedsValuesError("It has to be compiled for exact sizes.")
        for name, (x, axis) in places.items() if undecided else ():
            sizes.setdefault(name, ops.convert_to_tensor(ops.shape(x)[axis], "int32"))
        return [symbolic_sizes.evaluate(condition, sizes) for condition in undecided]


def to_state_dict(model: Model) -> dict[str, Any]:
    """Give the weights of a model from `from_torch`, for the source's `load_state_dict`.

    They have the source's names, layouts and dtypes. LoRA's updates are added in, and quantised
    kernels become floats.

    Args:
        model: The imported model, or a larger one that holds it.

    Returns:
        A dict of torch tensors on the CPU, which share no memory with the model.

    Example:
        >>> import torch
        >>> module = torch.nn.Linear(3, 2)
        >>> model = cornu.from_torch(module, (torch.ones(4, 3),))
        >>> module.load_state_dict(cornu.to_state_dict(model))
        <All keys matched successfully>
    """
    from cornu.interop.torch_export import as_torch

    found = [x for x in model._all_layers() if isinstance(x, ImportedModel)]
    if len(found) != 1:
        raise ValueError(
            f"'{model.name}' holds {len(found)} imported models. Pass one that `from_torch` gave."
        )
    state: dict[str, Any] = {}
    weights: Mapping[str, Config] = found[0]._description.weights
    with local.engine.no_gradients():
        for name, facts in weights.items():
            if keys := facts.get("keys", [name]):
                array = ops.convert_to_numpy(found[0]._weight(name))
                state |= dict.fromkeys(keys, as_torch(array, facts["dtype"]))
    return state
