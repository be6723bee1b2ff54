"""What Keras' files have no place for. It goes in a group of its own, which Keras passes over."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cornu.common import dtypes
from cornu.common.settings import settings
from cornu.common.state import scoped
from cornu.common.types import Config
from cornu.core.call_stack import inside
from cornu.core.variable import Variable
from cornu.io.stored import Contents, as_bytes, as_text
from cornu.layers import Layer, ReversibleEmbedding
from cornu.layers.base.lora import LoRAMixin
from cornu.layers.base.quantizable import Quantizable
from cornu.optimizers import Optimizer
from cornu.serialization import deserialize, limits, serialize
from cornu.serialization.builtins import is_built_in
from cornu.serialization.reassigning import is_setting, mark_reassigned, reassigned
from cornu.weights import changes, quantized
from cornu.weights.paths import stored_objects, weight_keys
from cornu.weights.ties import find_ties, retie

FORMAT_VERSION = 1
GROUP = "cornu"
STATE = f"{GROUP}/state"
PLAIN_LOADERS = (Layer.load_own_variables, LoRAMixin.load_own_variables)
Objects = Sequence[tuple[str, Any]]


def seed_states(objects: Objects) -> dict[str, Variable]:
    """Return the random state of layers, by key."""
    layers = [(path, obj) for path, obj in objects if isinstance(obj, Layer)]
    return {f"{path}{i}": v for path, layer in layers for i, v in enumerate(layer._own_seeds())}


def lora_parts(path: str, layer: Any) -> dict[str, Variable]:
    """Return a kernel and its factors apart, by key: training cannot go on from their sum."""
    is_adapted = isinstance(layer, LoRAMixin) and layer.lora_enabled
    parts = [*layer._lora_parts()[:3], *layer._kernel_parts()[1:]] if is_adapted else []
    return {f"lora/{path}{at}": part for at, part in enumerate(parts)}


def running_state(path: str, layer: Layer) -> dict[str, Variable]:
    """Return what a layer carries from batch to batch, by key."""
    carried = layer._own_state()[len(layer._own_seeds()) :]
    return {f"carried/{path}{at}": variable for at, variable in enumerate(carried)}


def _listed(size: Any) -> Any:
    """Spell what `build` may get that JSON does not know: NumPy's ints, an engine's shapes."""
    if hasattr(size, "__iter__"):
        return list(size)
    return int(size) if hasattr(size, "__index__") else None


def _settings(layer: Layer) -> Config:
    attributes = {v: name for name, v in vars(layer).items() if isinstance(v, Variable)}
    is_adapted = isinstance(layer, LoRAMixin) and layer.lora_enabled
    return {
        "trainable": layer._trainable,
        "policy": layer._dtype_policy.name,
        "quantization": serialize([layer._dtype_policy, vars(layer)["quantization_config"]])
        if layer._has_codes()
        else None,
        "autocast": bool(layer.autocast),
        "lora": [vars(layer)["lora_rank"], float(vars(layer)["lora_alpha"])]
        if is_adapted
        else None,
        "weights": [
            {"name": v.name, "shape": v.shape, "dtype": v.dtype, "trainable": v.trainable}
            | {"fixed": v in layer._fixed_weights, "attribute": attributes.get(v)}
            | {"added": attributes.get(v) in reassigned(layer)}
            for v in layer._own_weights()
        ],
    }


def describe(
    model: Layer, objects: Objects, whole: bool, places: Mapping[Variable, str] | None = None
) -> dict[str, Any]:
    """Return the group's arrays. `whole` adds what only `load_model` needs.

    `places` says where the weights are, in a layout that does not go by the layers' paths.
    """
    keys = weight_keys(objects)
    layers = {path: obj for path, obj in objects if isinstance(obj, Layer)}
    optimizers = {path: obj for path, obj in objects if isinstance(obj, Optimizer)}
    state: Config = {
        "version": FORMAT_VERSION,
        "optimized": {
            path: [keys.get(v) for v in optimizer._trainable_variables]
            for path, optimizer in optimizers.items()
            if optimizer.built
        },
        "optimizers": {path: type(optimizer).__name__ for path, optimizer in optimizers.items()},
        "seeds": {key: seed.numpy().tolist() for key, seed in seed_states(objects).items()},
        "shapes": {path: layer._build_shapes for path, layer in layers.items()},
    }
    if modes := quantized.describe(objects):
        state["quantized"] = modes
    arrays: dict[str, Any] = {}
    for path, layer in layers.items():
        arrays |= lora_parts(path, layer) | (running_state(path, layer) if whole else {})
        if lora_parts(path, layer):
            state.setdefault("lora scales", {})[path] = float(layer._lora_parts()[3])  # type: ignore[attr-defined]
    if whole:
        state["layers"] = {path: _settings(layer) for path, layer in layers.items()}
        state["ties"] = find_ties(model)
        state["changes"] = changes.describe(objects)
    if places is not None:
        state["places"] = {
            path: list(map(places.get, x._own_weights())) for path, x in layers.items()
        }
    return {"state": as_bytes(json.dumps(state, default=_listed)), **arrays}


def read(contents: Contents) -> Config:
    """Return what `describe` noted; nothing for a file of Keras'."""
    state = {}
    if STATE in contents.arrays:
        state = dict(limits.parse_json(as_text(contents.arrays[STATE]), f"/{STATE}"))
    elif "cornu_format_version" in contents.metadata and "quantized" in contents.metadata:
        state = {"quantized": limits.parse_json(contents.metadata["quantized"], "its metadata")}
    version = max(state.get("version", 1), int(contents.metadata.get("cornu_format_version", 1)))
    if version > FORMAT_VERSION:
        raise ValueError(f"it has format version {version}. Upgrade cornu to read it")
    return state


def is_newly_built(path: str, obj: Any, state: Config) -> bool:
    """Tell whether making the model anew has built a layer that was saved with nothing to load."""
    saved = state.get("layers", {}).get(path)
    if saved is None or saved["weights"] or type(obj).load_own_variables not in PLAIN_LOADERS:
        return False
    return state["shapes"][path] is None and obj._build_shapes is not None


def built(objects: Iterator[tuple[str, Any]], state: Config) -> Iterator[tuple[str, Any]]:
    """Build the layers that no config builds: those of a custom step, or built with no shape."""
    shapes = state.get("shapes", {})
    for path, obj in objects:  # an object's children are looked for only after it is yielded
        if isinstance(obj, Layer) and not obj.built and shapes.get(path) is not None:
            with scoped(defer_initialization=True):
                if shapes[path]:
                    obj.build_from_config({"shapes_dict": shapes[path]})
                elif type(obj).build is not Layer.build:
                    obj.build()
            obj._follow_keras(obj._keras_rules.keras_version)  # for its new parts
        yield path, obj


def restore(model: Layer, state: Config) -> None:
    """Do to a new model what was done to the saved one after its constructors had run."""
    ties, saved = state.get("ties", ()), state.get("layers", {})
    retie(model, ties, Layer)
    list(built(stored_objects(model), state))  # which may make more that is to be shared
    changes.restore_attributes(model, state.get("changes", {}))
    retie(model, ties, Layer)
    layers = [
        (x, saved[p]) for p, x in stored_objects(model) if p in saved and isinstance(x, Layer)
    ]
    for layer, own in layers:
        _restore_settings(layer, own)
        _add_later_weights(layer, own["weights"])
    replaced = retie(model, ties, Variable)
    for layer, own in layers:
        _restore_weights(layer, own["weights"], [old for x, old in replaced if x is layer])
    changes.restore_weight_settings(model, state.get("changes", {}))
    settings.revision += 1


def _restore_settings(layer: Layer, saved: Config) -> None:
    layer._trainable, layer.autocast = bool(saved["trainable"]), bool(saved["autocast"])
    if isinstance(layer, ReversibleEmbedding) and layer.built and saved["weights"]:
        layer._tie(not any(x["name"].startswith("reverse_") for x in saved["weights"]))
    if saved.get("quantization") and isinstance(layer, Quantizable) and not layer._has_codes():
        policy, config = deserialize(saved["quantization"])
        with scoped(defer_initialization=True):
            layer._quantize(config, policy=policy)
    elif saved.get("quantization") and isinstance(layer, Quantizable) and layer._keras_config:
        layer._requantize(deserialize(saved["quantization"])[1])  # it was made from a policy alone
        vars(layer)["_keras_config"] = None
    if layer._dtype_policy.name != saved["policy"]:
        layer.dtype_policy = saved["policy"]
    if saved["lora"] and isinstance(layer, LoRAMixin) and not layer.lora_enabled:
        layer.enable_lora(*saved["lora"])


def _add_later_weights(layer: Layer, saved: list[Config]) -> None:
    """Make those that were added from outside, or put in the place of ones that it keeps too."""
    if type(layer).load_own_variables not in PLAIN_LOADERS:
        return
    for is_fixed in (False, True):
        ours = [v.name for v in layer._own_weights() if (v in layer._fixed_weights) == is_fixed]
        entries = [x for x in saved if x["fixed"] == is_fixed]
        # A user's class may have changed since, which is a mismatch. A built-in one has not.
        is_extended = is_built_in(type(layer)) and ours == [x["name"] for x in entries[: len(ours)]]
        for entry in entries[len(ours) :]:
            name = entry["attribute"]
            is_replaced = isinstance(vars(layer).get(name), Variable)
            if not (entry.get("added") or (layer.built and (is_replaced or is_extended))):
                continue
            with inside(layer):
                given = entry["shape"], entry["dtype"], not is_fixed
                variable = Variable("zeros", *given, name=entry["name"])
            if is_replaced or (name is not None and is_setting(layer, name)):
                setattr(layer, name, variable)
                mark_reassigned(layer, name)
            else:
                layer._pin(variable)


def _restore_weights(layer: Layer, saved: list[Config], replaced: list[Any]) -> None:
    if len(layer._own_weights()) > len(saved):  # they were deleted before the tying
        layer._pinned.difference_update(map(id, replaced))
        layer._prune()
    for entry in saved:  # a weight that was frozen when it was tied again is not thereby fixed
        if not entry["fixed"] and isinstance(tied := vars(layer).get(entry["attribute"]), Variable):
            layer._fixed_weights.discard(tied)
    for variable, entry in zip(layer._own_weights(), saved, strict=False):
        if variable.trainable != entry["trainable"]:
            variable.trainable = entry["trainable"]
        if variable.dtype != entry["dtype"] and variable.dtype in dtypes.FLOATS:
            variable._retype(entry["dtype"])
