"""Turns an ONNX graph into a program."""

from __future__ import annotations

import math
from collections import ChainMap
from typing import Any

import numpy as np
import onnx

from cornu.common import dtypes
from cornu.common.types import Config
from cornu.engines.base import Array
from cornu.importing import onnx_layers, patterns, program, rules
from cornu.importing.blueprint import Blueprint, as_name
from cornu.importing.model import ImportedModel
from cornu.importing.onnx_file import OnnxFile, opsets, schema
from cornu.serialization import limits

_INLINE = 256  # constants of up to this many values stand in the program
_DTYPE_ATTRIBUTES = frozenset({"dtype", "output_dtype", "precision", "to"})
# They matter only for dtypes that cornu lacks, or repeat the number of outputs. Seeds are cornu's.
_NEEDLESS = frozenset({"num_outputs", "round_mode", "saturate", "seed", "stash_type"})
_WIDER = {"int2": "int8", "int4": "int8", "uint2": "uint8", "uint4": "uint8"}  # for stored codes
# The inputs from here on are settings or statistics, which training leaves alone.
_FIXED_FROM = {"BatchNormalization": 3, "Range": 0} | dict.fromkeys(
    "Clip DequantizeLinear Dropout OneHot Pad Pow QLinearConv QLinearMatMul QuantizeLinear "
    "Resize".split(),
    1,
)


def _dtype(code: int) -> str:
    return (
        "string"
        if code == onnx.TensorProto.STRING
        else onnx.helper.tensor_dtype_to_np_dtype(code).name
    )


def _has(dtype: str) -> bool:
    return dtype in dtypes.ALL and dtype not in dtypes.COMPLEXES


class _Reader:
    def __init__(self, file: OnnxFile) -> None:
        self.file, self.blueprint = file, Blueprint()
        self.complaints: list[tuple[str | None, str]] = []
        self.places: dict[str, str] = {}  # the node's name, by that of its first output
        self._versions, self._codes = opsets(file.model), set[str]()

    def _constant(self, name: str, tensor: Any, is_initializer: bool) -> Any:
        """Give the argument for a tensor, which becomes a weight unless it is a small constant."""
        own, size = _dtype(tensor.data_type), math.prod(tensor.dims)
        dtype = _WIDER.get(own, own)
        if not _has(dtype):
            self.complaints.append((f"tensors of {own}", name))
            return None

        def read() -> Array:
            return self.file.read(tensor).astype(dtypes.to_numpy(dtype), copy=False)

        learns = is_initializer and dtype in dtypes.FLOATS and bool(tensor.dims) and size > 0
        if size <= _INLINE:
            learns = learns and bool(np.isfinite(read()).all())
        if not learns and size <= _INLINE:
            return program.encode_array(read())
        while name in self.blueprint.weights:
            name += "_"
        self.blueprint.add_weight(name, tensor.dims, dtype, read, trainable=learns)
        return {"value": name}

    def _attribute(self, attribute: Any, known: ChainMap[str, Any], place: str) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            return {"graph": self.graph(value, known)}
        if isinstance(value, onnx.TensorProto):
            return self._constant(place, value, False)
        items = [
            x.decode() if isinstance(x, bytes) else x
            for x in (value if isinstance(value, list) else [value])
        ]
        if not all(isinstance(x, (int, float, str)) for x in items):
            self.complaints.append((f"the kind of the attribute {attribute.name}", place))
        return items if isinstance(value, list) else items[0]

    def _of_constant(self, node: Any) -> Any:
        (attribute,) = node.attribute
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.name.startswith(("value_float", "value_int")):
            value = onnx.numpy_helper.from_array(
                np.array(value, "int64" if "int" in attribute.name else "float32")
            )
        if isinstance(value, onnx.TensorProto):
            return self._constant(node.output[0], value, False)
        self.complaints.append((f"onnx::Constant with {attribute.name}", node.name))
        return None

    def _node(self, node: Any, known: ChainMap[str, Any]) -> list[Any]:
        definition, place = schema(node, self._versions), node.name or node.output[0]
        given = {attribute.name: attribute for attribute in node.attribute}
        operator = f"{node.domain or 'onnx'}::{node.op_type}"
        if definition is not None:
            operator = f"onnx::{node.op_type}.{definition.since_version}"
            usual = {
                k: a.default_value for k, a in definition.attributes.items() if a.default_value.type
            }
            given = {k: a for k, a in (usual | given).items() if k not in _NEEDLESS}
        keywords = {key: self._attribute(a, known, place) for key, a in given.items()}
        for key in _DTYPE_ATTRIBUTES & keywords.keys() if definition else ():
            keywords[key] = _dtype(keywords[key]) if keywords[key] else None
            if keywords[key] and not _has(keywords[key]):
                self.complaints.append((f"onnx::{node.op_type} to {keywords[key]}", place))
        inputs, outputs = list(node.input), list(node.output)
        for names in (inputs, outputs):
            while names and not names[-1]:
                names.pop()
        if missing := [name for name in inputs if name and name not in known]:
            raise ValueError(
                f"The model is damaged: '{place}' uses {missing}, which nothing before it gives."
            )
        if node.op_type in ("CastLike", "QuantizeLinear") and self._codes.intersection(inputs[1:]):
            self.complaints.append((f"onnx::{node.op_type} to fewer than 8 bits", place))
        args = [known[name] if name else None for name in inputs]
        for name in program.names_in(args[_FIXED_FROM.get(node.op_type, len(args)) :]):
            self.blueprint.weights.get(name, {}).update(trainable=False)
        if (rule := rules.find(operator)) and "outputs" in rules.parameters(rule):
            keywords["outputs"] = len(outputs)
        self.complaints.append((rules.complaint(operator, len(args), keywords), place))
        known.update({name: {"value": name} for name in outputs})
        self.places[outputs[0]] = place
        return [operator, args, keywords, outputs]

    def graph(self, graph: Any, outer: ChainMap[str, Any]) -> Config:
        known = outer.new_child()
        stored = {x.name: x for x in graph.initializer} | ({} if outer else self.file.large)
        self._codes.update(name for name, x in stored.items() if _dtype(x.data_type) in _WIDER)
        inputs = [x.name for x in graph.input if x.name not in stored]
        known.update({name: self._constant(name, x, True) for name, x in stored.items()})
        known.update({name: {"value": name} for name in inputs})
        nodes = []
        for node in graph.node:
            if node.op_type == "Constant" and schema(node, self._versions):
                known[node.output[0]] = self._of_constant(node)
            elif (
                node.op_type == "Identity" and node.input[0] in stored
            ):  # how exporters tie weights
                known[node.output[0]] = known[node.input[0]]
            else:
                nodes.append(self._node(node, known))
        if missing := [y.name for y in graph.output if y.name not in known]:
            raise ValueError(f"The model is damaged: nothing gives its outputs {missing}.")
        return {"inputs": inputs, "nodes": nodes, "outputs": [known[y.name] for y in graph.output]}

    def describe(self, info: Any) -> Config:
        """Give the name, shape and dtype of an input. A size that is free is None."""
        kind = info.type.tensor_type
        is_tensor = info.type.HasField("tensor_type") and kind.elem_type
        if not (is_tensor and kind.HasField("shape") and _has(_dtype(kind.elem_type))):
            what = _dtype(kind.elem_type) if is_tensor else "another kind than a tensor"
            self.complaints.append(
                (f"an input of {what if not _has(what) else 'unknown rank'}", info.name)
            )
            return {}
        return {"name": as_name(info.name), "shape": _shape(info), "dtype": _dtype(kind.elem_type)}


def _shape(info: Any) -> list[int | None]:
    sizes = info.type.tensor_type.shape.dim
    return [n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else None for n in sizes]


def checked(file: OnnxFile) -> tuple[_Reader, Config, list[Config]]:
    """Convert the graph and describe its inputs, or raise for what has no rule."""
    reader, top = _Reader(file), file.model.graph
    graph = program.pruned(reader.graph(top, ChainMap()))
    inputs = [reader.describe(x) for x in top.input if x.name in graph["inputs"]]
    rules.require(reader.complaints)
    return reader, graph, inputs


def read(source: Any) -> ImportedModel:
    """Do the work of `from_onnx`."""
    reader, graph, inputs = checked(file := OnnxFile(source))
    top = file.model.graph
    declared = sum(math.prod(x.dims) for x in file.large.values())
    limits.require_stored(declared, file.stored_bytes())
    typed = [x for x in (*top.input, *top.value_info) if x.type.tensor_type.elem_type]
    ranks = {x.name: len(_shape(x)) for x in typed if x.type.tensor_type.HasField("shape")}
    graph = patterns.fused(graph, ranks, {x.name: x.type.tensor_type.elem_type for x in typed})
    graph = onnx_layers.with_layers(graph, reader.blueprint, reader.places, ranks)
    # torch's exporter names a node after its module, as in "/encoder/layer.0/Add".
    paths = {name: ".".join(place.split("/")[1:-1]) for name, place in reader.places.items()}
    graph = reader.blueprint.with_modules(graph, paths)
    # A graph that was traced for one row has that size in its constants, so it runs row by row.
    shapes = [x["shape"] for x in inputs] + list(map(_shape, top.output))
    is_single = bool(inputs) and all(shape[:1] == [1] and shape[1:] for shape in shapes)
    fixed = [
        (f"{x['name']}.shape[0]", x["shape"][0])
        for x in inputs
        if x["shape"] and x["shape"][0] is not None
    ]
    graph["conditions"] = [[["Equality", *pair], "{} == {}".format(*pair)] for pair in fixed]
    count = len(graph["outputs"])
    graph["structure"] = list(range(count)) if count > 1 else 0
    name = top.name or "onnx_model"
    return reader.blueprint.model(name, [graph], inputs=inputs, takes_single_rows=is_single)
