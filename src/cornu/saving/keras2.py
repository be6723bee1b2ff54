"""Rewrites a config from Keras 2, or that of any `.h5` file, as that of Keras 3's `.keras`."""

from __future__ import annotations

from typing import Any

from cornu.common.types import Config
from cornu.saving import keras2_graphs
from cornu.serialization import builtins
from cornu.serialization.codec import is_config, tagged
from cornu.serialization.configurable import parameters
from cornu.serialization.custom import get_registered_object

# These configs name no modules. The end of an argument's name says where its class is.
_HOMES = {
    "initializer": "initializers",
    "regularizer": "regularizers",
    "constraint": "constraints",
    "learning_rate": "optimizers.schedules",
    "optimizer": "optimizers",
    "loss": "losses",
    "metrics": "metrics",
    "dtype": "dtype_policies",
}
_RENAMED = {"Model": "Functional", "Policy": "DTypePolicy", "PolicyV1": "DTypePolicy"}
# What Keras 2 wrote and never used, or used only to choose how to compute the same.
_IDLE = frozenset(
    "_dtype dtype fn implementation input_length is_legacy_optimizer jit_compile kernel_constraint "
    "kernel_initializer kernel_regularizer key_shape loss_scale noise_shape query_shape "
    "value_shape "
    "sample_weight_mode schedule_decay".split()
)


_NEEDLESS = ("sample_weight_mode", "pss_evaluation_shards")
_CUDNN = {"CuDNNGRU": {"reset_after": True}, "CuDNNLSTM": {}}  # they are GRU and LSTM with these


def upgrade_config(config: Config, compile: bool = True, version: str = "") -> Config:
    """Return the config in today's form."""
    if version.startswith(("0.", "1.")) or _has_key(config, "init", "W_regularizer"):
        raise ValueError(
            "it comes from Keras 1. Load it with Keras 2.2, which converts it, and save it again"
        )
    config = dict(config)
    training = config.pop("compile_config", None)
    config = _object(
        config, "layers", version.startswith("2") or _has_key(config, "batch_input_shape")
    )
    if training and compile:
        training = {k: v for k, v in training.items() if k not in _NEEDLESS and v is not None}
        for key in ("metrics", "weighted_metrics"):  # Keras 2 writes a list for each output
            lists = training.get(key)
            if isinstance(lists, list) and len(lists) == 1 and isinstance(lists[0], list):
                training[key] = lists[0]
        config["compile_config"] = {k: _value(v, k, False) for k, v in training.items()}
    return config


def _has_key(value: Any, *keys: str) -> bool:
    """Tell whether a dict at any depth has all of these keys."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    is_here = isinstance(value, dict) and all(key in value for key in keys)
    return is_here or any(_has_key(item, *keys) for item in items)


def _value(value: Any, key: str, is_old: bool) -> Any:
    if isinstance(value, list):
        return [_value(item, key, is_old) for item in value]
    if not isinstance(value, dict):
        is_steeper = is_old and key.endswith("activation") and value == "hard_sigmoid"
        return "legacy_hard_sigmoid" if is_steeper else value
    if str(value.get("class_name")) in ("__tuple__", "TensorShape") and "items" in value:
        return tuple(_value(value["items"], key, is_old))
    if not is_config(value):
        return {name: _value(item, key, is_old) for name, item in value.items()}
    if value["class_name"] == "function":
        is_steeper = is_old and value["config"] == "hard_sigmoid"
        return _function("legacy_hard_sigmoid") if is_steeper else {**value, "module": "builtins"}
    if value["class_name"].startswith("__"):
        return value
    return _object(
        value, next((h for end, h in _HOMES.items() if key.endswith(end)), "layers"), is_old
    )


def _object(entry: Config, home: str, is_old: bool) -> Config:
    name, given = entry["class_name"], entry["config"]
    kept = {key: value for key, value in entry.items() if not key.endswith("_config")}
    if name in keras2_graphs.OP_LAYERS:
        return kept
    given = {"layers": given} if isinstance(given, list) else given  # an early Sequential
    options = {key: _value(value, key, is_old) for key, value in given.items()}
    shape = options.pop("batch_input_shape", None)
    is_users = name in builtins.NOT_IN_KERAS  # whatever cornu has under that name
    if is_users or get_registered_object(entry.get("registered_name") or name) is not None:
        return {
            **entry,
            "compile_config": None,
            "module": None,
            "config": options,
            "declared": shape,
        }
    if name in _CUDNN:
        name, options = name.removeprefix("CuDNN"), options | _CUDNN[name]
    if name.startswith("LossScaleOptimizer"):
        name, options = "LossScaleOptimizer", _loss_scale_options(options)
    name = _RENAMED.get(name, name.removeprefix("Custom>"))
    module = "keras.models" if name in ("Functional", "Sequential") else f"keras.{home}"
    if home == "layers" and "trainable" not in options and not {"layers", "sparse"} & set(options):
        return {**entry, "module": "keras.src.ops.numpy"}  # only Keras 3 writes ops as they are
    if name == "ThresholdedReLU":
        name, options["threshold"] = "ReLU", options.pop("theta")
    if name == "InputLayer" and shape is not None:
        options["batch_shape"] = shape
    if name == "Sequential":
        _start_with_input(options["layers"])
    elif name == "Functional" and is_old:
        options |= keras2_graphs.upgrade_graph(options)
    elif (cls := builtins.find(module, name)) is not None:
        options = _options(cls, options)
    # Only a stack may need its `build_config`, which is too little for layers of several inputs.
    kept |= {"build_config": entry.get("build_config")} if name == "Sequential" else {}
    return {**kept, "class_name": name, "module": module, "config": options, "declared": shape}


def _loss_scale_options(options: Config) -> Config:
    known = parameters(builtins.find("keras.optimizers", "LossScaleOptimizer").__init__)[0]
    return {key: value for key, value in options.items() if key in known and value is not None}


def _start_with_input(layers: list[Config]) -> None:
    if layers and layers[0]["class_name"] != "InputLayer" and layers[0].get("declared"):
        dtype = layers[0]["config"].get("dtype")
        options = {
            "batch_shape": layers[0]["declared"],
            "dtype": dtype if isinstance(dtype, str) else None,
        }
        layers.insert(0, {"module": "keras.layers", "class_name": "InputLayer", "config": options})


def _options(cls: Any, options: Config) -> Config:
    known = {*parameters(cls.__init__)[0], *getattr(cls, "_options", ())}
    options = {key: value for key, value in options.items() if key in known or key not in _IDLE}
    if options.get("groups") == 1 and "groups" not in known:
        del options["groups"]
    if options.get("time_major"):
        raise ValueError(f"its layer '{options['name']}' has time_major=True, which Keras 3 lacks")
    options.pop("time_major", None)
    if options.get("reduction") == "auto":
        del options["reduction"]
    if cls.__name__ == "BatchNormalization" and isinstance(options["axis"], list):
        (options["axis"],) = options["axis"]
    if cls.__name__ == "Lambda":
        options = _lambda_options(options)
    if isinstance(options.get("fn"), str):
        options["fn"] = _function(options["fn"])
    if "lr" in options:
        options["learning_rate"] = options.pop("lr")
    if "learning_rate" in known and (decay := options.pop("decay", 0)) and cls.__name__ != "Nadam":
        rates = {"initial_learning_rate": options["learning_rate"], "decay_rate": decay}
        schedule = tagged("InverseTimeDecay", decay_steps=1, **rates)
        options["learning_rate"] = schedule | {"module": "keras.optimizers.schedules"}
    return options


def _lambda_options(options: Config) -> Config:
    options = {key: value for key, value in options.items() if not key.endswith("module")}
    for key in ("function", "output_shape", "mask"):
        kind = options.pop(f"{key}_type", None)
        if kind == "lambda":
            parts = zip(("code", "defaults", "closure"), options[key], strict=True)
            options[key] = tagged("__lambda__", **dict(parts))
        elif kind == "function":
            options[key] = _function(options[key])
    return options


def _function(name: str) -> Config:
    return {"class_name": "function", "config": name, "module": "builtins"}
