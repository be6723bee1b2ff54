"""Rewrites how Keras 2 lists a graph's calls, and the TensorFlow functions among them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

from cornu.common.registry import OPS
from cornu.common.types import Config
from cornu.serialization.codec import tagged

OP_LAYERS = ("TFOpLambda", "SlicingOpLambda")
_RECURRENT = re.compile(r"(Simple)?RNN|LSTM|GRU|Bidirectional|ConvLSTM\dD")
# TensorFlow's functions and cornu's ops that take the same arguments, given `_KEYWORDS`.
_OPS = {
    name: name
    for name in (
        "add cast cos divide elu equal exp expand_dims greater greater_equal less less_equal log "
        "log1p log_softmax matmul maximum minimum multiply negative not_equal ones_like relu relu6 "
        "reshape rsqrt selu sigmoid sign silu sin softmax softplus sqrt square squeeze stack "
        "stop_gradient subtract tanh tile transpose zeros_like"
    ).split()
} | {
    **{f"reduce_{name}": name for name in "all any logsumexp max mean min prod std sum".split()},
    "abs": "absolute",
    "clip_by_value": "clip",
    "concat": "concatenate",
    "eq": "equal",
    "getitem": "get_item",
    "identity": "copy",
    "ne": "not_equal",
    "pow": "power",
    "swish": "silu",
    "truediv": "divide",
}
_KEYWORDS = {"shape": "newshape", "perm": "axes", "multiples": "repeats"}
_KEYWORDS |= {"clip_value_min": "x_min", "clip_value_max": "x_max"}
_OPERANDS = ("y", "b", "slice_spec")


def upgrade_graph(config: Config) -> Config:
    """Return a graph's `layers`, `input_layers` and `output_layers` in today's form."""
    entries = {entry["name"]: entry for entry in config["layers"]}

    def is_address(x: Any) -> bool:
        is_triple = isinstance(x, list) and len(x) in (3, 4) and isinstance(x[0], str)
        return is_triple and (x[0] == "_CONSTANT_VALUE" or (x[0] in entries and type(x[1]) is int))

    def mapped(fn: Callable[[Any], Any], x: Any) -> Any:
        if is_address(x):
            return fn(x)
        if isinstance(x, dict):
            return {key: mapped(fn, item) for key, item in x.items()}
        return [mapped(fn, item) for item in x] if isinstance(x, (list, tuple)) else x

    # A model inside this one may count a call of its own first. Each real call is used somewhere.
    first: dict[str, int] = {}

    def note(address: list[Any]) -> None:
        first[address[0]] = min(address[1], first.get(address[0], 1))
        mapped(note, address[3:])

    mapped(note, [config["output_layers"], [e["inbound_nodes"] for e in entries.values()]])

    def tensor(address: list[Any]) -> Any:
        name, call, position = address[:3]
        if name == "_CONSTANT_VALUE":
            return position
        return tagged("__keras_tensor__", keras_history=[name, call - first[name], position])

    def end(address: list[Any]) -> list[Any]:
        name, call, position = address
        is_graph = entries[name]["class_name"] == "Functional"
        return [name, call - first.get(name, 0) + is_graph, position]

    def call(entry: Config, node: Any) -> Config:
        found: list[Any] = []
        inputs = mapped(lambda address: found.append(address) or tensor(address), node)  # type: ignore[func-returns-value]
        kwargs = mapped(tensor, found[0][3]) if len(found[0]) > 3 else {}
        kwargs = {k: v for k, v in kwargs.items() if k != "constants" or v is not None}
        if isinstance(inputs, list) and _RECURRENT.fullmatch(entry["class_name"]) and inputs[1:]:
            inputs, kwargs["initial_state"] = inputs[0], inputs[1:]
        elif isinstance(inputs, list) and len(inputs) == 1 and entry["class_name"] not in OP_LAYERS:
            inputs = inputs[0]
        return {"args": [inputs], "kwargs": kwargs}

    layers = []
    for entry in entries.values():
        entry = {**entry, "inbound_nodes": [call(entry, node) for node in entry["inbound_nodes"]]}
        layers.append(_as_op(entry) if entry["class_name"] in OP_LAYERS else entry)
    ends = {side: mapped(end, config[side]) for side in ("input_layers", "output_layers")}
    return {
        "layers": layers,
        **{k: v[0] if isinstance(v, list) and len(v) == 1 else v for k, v in ends.items()},
    }


def _as_op(entry: Config) -> Config:
    function, options = entry["config"]["function"], {"name": entry["name"]}
    if (op := _OPS.get(function.rpartition(".")[2])) is None:
        raise ValueError(
            f"its layer '{entry['name']}' runs `tf.{function}`, for which cornu knows no op. Make "
            "the model in code, and use its `load_weights`"
        )
    for node in entry["inbound_nodes"]:
        for key, value in node.pop("kwargs").items():
            if key in _OPERANDS:
                node["args"].append(_index(value) if op == "get_item" else value)
            elif key != "name" and value is not None and value is not False:
                options[_KEYWORDS.get(key, key)] = value
        node["kwargs"] = {}
    if unknown := options.keys() - {"name", *inspect.signature(OPS[op]).parameters}:
        raise ValueError(f"its layer '{entry['name']}' has {sorted(unknown)}, which `{op}` lacks")
    return {**entry, "module": "keras.src.ops.numpy", "class_name": op, "config": options}


def _index(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_index, value))
    if isinstance(value, dict) and "start" in value:
        return tagged("__slice__", **value)
    is_ellipsis = isinstance(value, dict) and value.get("class_name") == "__ellipsis__"
    return tagged("__ellipsis__") if is_ellipsis else value
