"""Turns a lowered graph into ONNX's protocol buffers, leaving out what nothing needs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cornu.onnx.builder import SMALL, Body, Builder, Call, Value, element_type

MOST_BYTES = 2**31 - 2**26  # what a protocol buffer can hold, less room for the graph itself
_ALIGNMENT = 1 << 16  # lets a runtime map the data into memory


def _info(x: Value, labels: Mapping[Any, str]) -> Any:
    sizes = [n if isinstance(n, int) else labels.get(n) for n in x.sizes]
    return helper.make_tensor_value_info(x.name, element_type(x.dtype), sizes)


def _graph(body: Body, name: str, needed: set[str], labels: Mapping[Any, str]) -> Any:
    """Give the proto, and add all that it reads to `needed`."""
    needed.update(y.name for y in body.outputs)
    nodes = []
    for call in body.calls[::-1]:
        if needed.intersection(call.outputs):
            needed.update(call.inputs)
            label = f"{call.path}/{call.outputs[0]}".lstrip("/")
            options = {
                key: _graph(x, key, needed, {}) if isinstance(x, Body) else x
                for key, x in call.attributes.items()
            }
            nodes.append(helper.make_node(call.kind, call.inputs, call.outputs, label, **options))
    inputs, outputs = ([_info(x, labels) for x in side] for side in (body.inputs, body.outputs))
    return helper.make_graph(nodes[::-1], name, inputs, outputs)


def _all_nodes(graph: Any) -> list[Any]:
    inner = [x.g for node in graph.node for x in node.attribute if x.HasField("g")]
    return [*graph.node, *(node for each in inner for node in _all_nodes(each))]


class Model:
    """An ONNX model whose constants are yet to be put in it, or beside it.

    Args:
        builder: It has made the nodes.
        name: The graph's.
        inputs: Their names stay as they are.
        outputs: By name.
        labels: Names for unknown sizes.
    """

    def __init__(
        self,
        builder: Builder,
        name: str,
        inputs: list[Value],
        outputs: Mapping[str, Value],
        labels: Mapping[Any, str],
    ) -> None:
        calls = builder.calls + [
            Call("Identity", [y.name], [key], {}) for key, y in outputs.items()
        ]
        ends = [Value(builder, key, y.dtype, y.sizes) for key, y in outputs.items()]
        graph = _graph(Body(inputs, calls, ends), name, needed := set[str](), labels)
        opsets = [helper.make_opsetid("", builder.opset)]
        self.has_loop = any(node.op_type == "Loop" for node in _all_nodes(graph))
        if any(node.domain for node in _all_nodes(graph)):
            opsets.append(helper.make_opsetid("ai.onnx.ml", 2))
        version = helper.find_min_ir_version_for(opsets)
        self._proto = helper.make_model(
            graph, opset_imports=opsets, ir_version=version, producer_name="cornu"
        )
        self._arrays = {key: array for key, array in builder.arrays.items() if key in needed}
        self.is_large = sum(array.nbytes for array in self._arrays.values()) > MOST_BYTES

    def serialized(self, data: IO[bytes] | None = None, location: str = "") -> bytes:
        """Give the model's file. The weights go to `data` if there is that, known as `location`."""
        for name, array in self._arrays.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = self._proto.graph.initializer.add(name=name, dims=array.shape, data_type=kind)
            if array.dtype.name in ("int4", "uint4"):  # which NumPy does not pack
                array = np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8)
            if data is None or array.nbytes <= SMALL:
                tensor.raw_data = array.tobytes()
                continue
            data.write(bytes(-data.tell() % _ALIGNMENT))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {
                "location": location,
                "offset": data.tell(),
                "length": array.nbytes,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
            data.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return bytes(self._proto.SerializeToString())
