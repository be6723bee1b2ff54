"""What an export takes and gives: shapes, dtypes and names."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cornu import tree
from cornu.common import dtypes, naming
from cornu.common.settings import settings
from cornu.common.types import Nest, Shape
from cornu.core.conversion import is_array, static_shape
from cornu.core.declared_dtypes import is_wide_array
from cornu.layers import InputSpec
from cornu.layers.base.input_dtypes import declarations


class Spec(NamedTuple):
    """An input."""

    name: str
    shape: Shape
    dtype: str


def example_shape(shape: Shape) -> tuple[int, ...]:
    """Fill in sizes that suit most models, for exporters that need some."""
    side = 256 if shape[1:].count(None) < 3 else 32
    return tuple((side if at else 3) if size is None else size for at, size in enumerate(shape))


class Signature:
    """The positional arguments of a function, each a tensor or a structure of them."""

    def __init__(self, arguments: Sequence[Nest], names: Sequence[str] = ()) -> None:
        found = tree.flatten_with_path(arguments := list(arguments))
        self.structure = tree.flatten_with_spec(arguments)[1]
        names = names if len(names) == len(found) else _names(arguments, "input")
        self.specs = [_spec(leaf, name) for (_, leaf), name in zip(found, names, strict=True)]
        unique = distinct([spec.name for spec in self.specs])
        self.specs = [
            spec._replace(name=name) for spec, name in zip(self.specs, unique, strict=True)
        ]

    def arguments(self, tensors: Sequence[Any]) -> list[Nest]:
        """Give the arguments, with these in the place of the inputs."""
        return list(self.structure.unflatten(list(tensors)))


def _spec(x: Any, name: str) -> Spec:
    if not (hasattr(x, "shape") and hasattr(x, "dtype")) or x.shape is None:
        raise TypeError(
            f"`input_signature` holds {x!r}. Describe each input with `InputSpec(shape=..., "
            "dtype=...)`, a `KerasTensor`, a `tf.TensorSpec` or an example."
        )
    shape, dtype = static_shape(x), dtypes.standardize_dtype(x.dtype)
    if is_array(x):  # an example, of which only the batch is likely to differ
        return Spec(
            name,
            (None, *shape[1:])[: len(shape)],
            dtypes.for_host_data(dtype) if isinstance(x, np.ndarray) else dtype,
        )
    own = getattr(x, "name", None)
    return Spec(own if own and not own.startswith("keras_tensor") else name, shape, dtype)


def _names(value: Nest, stem: str) -> list[str]:
    paths = [path for path, _ in tree.flatten_with_path(value)]
    keys = ["_".join(key for key in path if isinstance(key, str)) for path in paths]
    return [key or (f"{stem}_{at}" if paths[1:] else stem) for at, key in enumerate(keys)]


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Number the names that occur again."""
    seen, result = set(taken), []
    for name in names:
        result.append(
            next(n for at in itertools.count() if (n := naming.numbered(name, at)) not in seen)
        )
        seen.add(result[-1])
    return result


def of_model(model: Any, given: Nest) -> Signature:
    """Give the signature that a user passed, or else that which a model was built for."""
    graph = model if getattr(model, "_declares_inputs", False) else getattr(model, "_graph", None)
    names = _keyed(model.input, [x.name for x in graph.inputs]) if graph else []
    if given is not None:
        arguments = list(given) if isinstance(given, (list, tuple)) else [given]
        is_unpacked = graph is not None and len(arguments) > 1  # a graph takes one argument
        first, *others = [arguments] if is_unpacked or not arguments else arguments
        return Signature([_as_declared(first, model), *others] if arguments else [], names)
    if graph is not None:
        declared = getattr(model, "_is_declared", True)
        specs = [
            InputSpec(x.dtype, x.shape if declared else (None, *x.shape[1:]), name=name)
            for x, name in zip(graph.inputs, names, strict=True)
        ]
        return Signature([tree.pack_sequence_as(model.input, specs)])
    seen = vars(model).get("_first_inputs")
    if seen is None and model._build_shapes:  # as after loading; the dtypes are not known
        shapes = list(model._build_shapes.values())[:1]
        dtype = "float64" if declarations(model).default.keeps_float64 else settings.floatx
        seen = tree.map_shape_structure(lambda shape: InputSpec(dtype, shape), shapes)
    if seen is None:
        raise ValueError(
            f"Model '{model.name}' has not been called, so its inputs are unknown. Call it on "
            "data, or pass `input_signature`."
        )
    return Signature(
        tree.map_structure(lambda x: InputSpec(x.dtype, (None, *x.shape[1:])[: len(x.shape)]), seen)
    )


def _as_declared(argument: Nest, model: Any) -> Nest:
    """Describe examples of 64 bits by the dtypes in which the model would get them."""
    leaves, spec = tree.flatten_with_spec(argument)
    for at, (x, declared) in enumerate(zip(leaves, declarations(model).of(argument), strict=True)):
        if is_wide_array(x):
            leaves[at] = InputSpec(declared.dtype_for(x), (None, *x.shape[1:])[: x.ndim])
    return spec.unflatten(leaves)


def _keyed(value: Nest, others: Sequence[str]) -> list[str]:
    """A dict's keys name its tensors, and `others` the rest."""
    paths = [path for path, _ in tree.flatten_with_path(value)]
    pairs = zip(paths, others, strict=True)
    return ["_".join(key for key in path if isinstance(key, str)) or other for path, other in pairs]


def named_outputs(model: Any, outputs: Nest, signature: Signature) -> dict[str, Any]:
    """Give a model's outputs by their keys, or else by the layers that made them."""
    flat, own = tree.flatten(outputs), getattr(model, "output_names", None) or ()
    names = _keyed(outputs, own) if len(own) == len(flat) else _names(outputs, "output")
    names = distinct(names, [spec.name for spec in signature.specs])
    return {name: y for name, y in zip(names, flat, strict=True) if y is not None}
