"""Opens an ONNX model, which is untrusted, and brings it into the form that the reader takes."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import inliner, numpy_helper, version_converter

from cornu.engines.base import Array
from cornu.importing import rules
from cornu.io.remote import is_url, path_or_url
from cornu.io.urls import open_bytes
from cornu.saving.archive import inside_of
from cornu.serialization import limits

OLDEST_OPSET = 11
_SMALL = 1024  # values; inference of shapes needs no larger tensor


def graphs_in(node: Any) -> Iterator[Any]:
    """Give the graphs among a node's attributes."""
    return (a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH)


def all_nodes(graph: Any) -> Iterator[Any]:
    """Give the nodes of a graph or a function, at any depth."""
    for node in graph.node:
        yield node
        for inner in graphs_in(node):
            yield from all_nodes(inner)


def opsets(model: Any) -> dict[str, int]:
    """Give the version of each domain; "" is ONNX's own."""
    return {"" if x.domain == "ai.onnx" else x.domain: x.version for x in model.opset_import}


def schema(node: Any, versions: dict[str, int]) -> Any:
    """Give the definition of one of ONNX's own operators; None for any other."""
    if node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type, versions.get("", 1)):
        return None
    return onnx.defs.get_schema(node.op_type, versions.get("", 1))


class OnnxFile:
    """A model without functions, of opset 11 or later. Large initializers are kept aside."""

    def __init__(self, source: Any) -> None:
        self._folder: Path | None = None
        if isinstance(source, onnx.ModelProto):
            given = source
        elif isinstance(source, (str, os.PathLike)):
            path, given = path_or_url(source), onnx.ModelProto()
            self._folder = None if is_url(path) else Path(path).parent
            try:
                with open_bytes(path) as file:
                    given.ParseFromString(file.read())
            except DecodeError:
                given.Clear()
        else:
            raise TypeError(
                f"`from_onnx` takes a path or a ModelProto, not a {type(source).__name__}."
            )
        if not given.graph.output:
            raise ValueError(
                "This is no ONNX model, or it is damaged. Export or download it again; from git, "
                "with git-lfs."
            )
        if (version := opsets(given).get("", OLDEST_OPSET)) > onnx.defs.onnx_opset_version():
            raise ValueError(
                f"The model has opset {version}, which the onnx package does not know. Upgrade it."
            )
        self.large = {x.name: x for x in given.graph.initializer if math.prod(x.dims) > _SMALL}
        self.model = _inlined(_upgraded(self._without_large(given)))

    def _without_large(self, given: Any) -> Any:
        """Copy the model with inputs for its large initializers, which spares copies of those."""
        graph, listed = given.graph, {x.name for x in given.graph.input}
        stand_ins = [
            onnx.helper.make_tensor_value_info(k, x.data_type, x.dims)
            for k, x in self.large.items()
            if k not in listed
        ]
        if graph.sparse_initializer:
            raise rules.UnsupportedOperatorError(
                "cornu reads no sparse initializers. Store them densely."
            )
        small = [
            numpy_helper.from_array(self.read(x), x.name)
            for x in graph.initializer
            if x.name not in self.large
        ]
        copy = onnx.helper.make_graph(
            graph.node, graph.name, [*graph.input, *stand_ins], graph.output, small
        )
        model = onnx.helper.make_model(
            copy, opset_imports=given.opset_import, functions=given.functions
        )
        model.ir_version = max(given.ir_version, 4)
        return model

    def read(self, tensor: Any) -> Array:
        """Give a tensor's values. Those in another file have to lie inside the model's folder."""
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return np.asarray(numpy_helper.to_array(tensor))
        place = {entry.key: entry.value for entry in tensor.external_data}
        location = place.get("location", "")
        if self._folder is None:
            raise ValueError(
                f"'{tensor.name}' lies in the file {location!r}. Pass the model's path."
            )
        try:
            path = inside_of(self._folder, self._folder / location)
        except ValueError:
            raise ValueError(
                f"'{tensor.name}' lies in {location!r}, which is no file inside the model's "
                "folder. Put the model's data beside it."
            ) from None
        offset, rest = int(place.get("offset", 0)), path.stat().st_size
        count = int(place.get("length", rest - offset))
        if not 0 <= offset <= offset + count <= rest:
            raise ValueError(f"{location!r} ends before '{tensor.name}' does. Download it again.")
        whole = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
        whole.raw_data = np.fromfile(path, "uint8", count, offset=offset).tobytes()
        return np.asarray(numpy_helper.to_array(whole))

    def stored_bytes(self) -> int:
        """Give how many bytes there are for the large initializers."""
        inner = [x for x in self.large.values() if x.data_location != onnx.TensorProto.EXTERNAL]
        names = {
            e.value for x in self.large.values() for e in x.external_data if e.key == "location"
        }
        files = {(self._folder / name).resolve() for name in names} if self._folder else set()
        return sum(x.ByteSize() for x in inner) + sum(
            f.stat().st_size for f in files if f.is_file()
        )


def _upgraded(model: Any) -> Any:
    versions = opsets(model)
    if versions.get("", OLDEST_OPSET) >= OLDEST_OPSET:
        return model
    pairs = ((schema(x, versions), schema(x, {"": OLDEST_OPSET})) for x in all_nodes(model.graph))
    if all(old is None or (old.since_version == new.since_version) for old, new in pairs):
        return model
    try:
        if versions[""] < 9 and any(node.op_type == "Scan" for node in all_nodes(model.graph)):
            raise RuntimeError("it would drop the batch axis of a Scan")
        return version_converter.convert_version(model, OLDEST_OPSET)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise rules.UnsupportedOperatorError(
            f"The model has opset {versions['']}, and onnx cannot convert it to {OLDEST_OPSET} "
            f"({error}). Export it again with a later one."
        ) from None


def _require_bounded(model: Any) -> None:
    """Refuse functions that call themselves, or each other so often that inlining would not end."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    counts: dict[Any, int] = {}

    def count(graph: Any, depth: int) -> int:
        limits.require(depth, limits.DEPTH, "levels of functions")
        keys = [(node.domain, node.op_type, node.overload) for node in all_nodes(graph)]
        for key in keys:
            if key in functions and key not in counts:
                counts[key] = count(functions[key], depth + 1)
        return sum(counts.get(key, 1) for key in keys)

    limits.require(count(model.graph, 0), limits.OBJECTS, "nodes")


def _inlined(model: Any) -> Any:
    """Replace the model's functions by their bodies, and so those of ONNX's that have no rule."""
    _require_bounded(model)
    keep = [(f.domain, f.name) for f in model.functions if rules.find(f"{f.domain}::{f.name}")]
    model = (
        inliner.inline_selected_functions(model, keep, exclude=True) if model.functions else model
    )
    tried: set[str] = set()
    while True:
        schemas = filter(None, (schema(node, opsets(model)) for node in all_nodes(model.graph)))
        names = {
            s.name
            for s in schemas
            if (s.has_function or s.has_context_dependent_function)
            and not rules.find(f"onnx::{s.name}")
        }
        if names <= tried:
            return onnx.shape_inference.infer_shapes(model)
        tried |= names
        typed = onnx.shape_inference.infer_shapes(model, data_prop=True)
        for node in all_nodes(typed.graph):  # older inliners lose the attributes' defaults
            if node.op_type in names and (found := schema(node, opsets(typed))):
                given = {attribute.name for attribute in node.attribute}
                defaults = (x.default_value for k, x in found.attributes.items() if k not in given)
                node.attribute.extend(default for default in defaults if default.name)
        try:
            model = inliner.inline_selected_functions(
                typed, [("", name) for name in names], inline_schema_functions=True
            )
        except RuntimeError as error:
            raise NotImplementedError(
                f"onnx {onnx.__version__} cannot write {', '.join(sorted(names))} out in simpler "
                "operators, and cornu has no rule of its own. A newer onnx may."
            ) from error
