"""Keras 2's layout of `.h5` files: a list of layers, each with a list of named weights."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu.common import naming
from cornu.common.types import Config
from cornu.core.variable import Variable
from cornu.io import hdf5
from cornu.io.stored import Contents, StoredArray
from cornu.layers import Layer
from cornu.optimizers import Optimizer
from cornu.serialization import limits
from cornu.weights.extras import Objects
from cornu.weights.matching import add_implied, build, refuse_state
from cornu.weights.plan import LoadPlan, all_fit

_TOP, _WEIGHTS, _OPTIMIZER = "top_level_model_weights", "model_weights", "optimizer_weights"


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _names(group: Any, attribute: str) -> list[str]:
    """A list that is too long for one attribute goes on in numbered ones."""
    numbered = (f"{attribute}{at}" for at in itertools.count())
    parts = (
        [attribute]
        if attribute in group.attrs
        else itertools.takewhile(group.attrs.__contains__, numbered)
    )
    return [_text(name) for part in parts for name in group.attrs[part]]


def _keys(group: Any) -> list[str]:
    return [f"{group.name}/{name}".lstrip("/") for name in _names(group, "weight_names")]


def _from_cudnn(arrays: dict[str, StoredArray], keys: list[str]) -> None:
    """cuDNN stores each gate's matrix transposed, and an LSTM's bias as two that add up."""
    for three in zip(keys, keys[1:], keys[2:], strict=False):
        kernel, recurrent, bias = (arrays[key] for key in three)
        if "recurrent_kernel" not in three[1] or len(recurrent.shape) != 2:
            continue
        units, width = recurrent.shape
        if bias.shape != (2 * width,) or width not in (3 * units, 4 * units):
            continue
        for key, stored in zip(three, (kernel, recurrent), strict=False):
            gates = np.split(stored.read(), width // units, 1)
            arrays[key] = StoredArray.of(np.hstack([x.reshape(units, -1).T for x in gates]))
        halves = bias.read().reshape(2, width)
        arrays[three[2]] = StoredArray.of(halves if width == 3 * units else halves.sum(0))


def read(root: Any, contents: Contents) -> None:
    """Fill in what a file says of its layers, model and optimizer, if it has this layout."""
    group = root.get(_WEIGHTS, root)
    if "layer_names" not in group.attrs and "layer_names0" not in group.attrs:
        return
    names = _names(group, "layer_names") + [_TOP] * (_TOP in group)
    contents.layers = {name: _keys(group[name]) for name in names}
    contents.optimizer = _keys(root[_OPTIMIZER]) if _OPTIMIZER in root else []
    for key in itertools.chain(contents.optimizer, *contents.layers.values()):
        if key not in contents.arrays:
            raise ValueError(f"it lists the weight {key}, and does not have it")
    for keys in contents.layers.values():
        _from_cudnn(contents.arrays, keys)
    contents.metadata = {
        k: _text(root.attrs[k])
        for k in ("keras_version", "cornu_format_version")
        if k in root.attrs
    }
    if "model_config" in root.attrs:
        contents.config = limits.parse_json(_text(root.attrs["model_config"]), "its config")
        if "training_config" in root.attrs:
            training = limits.parse_json(
                _text(root.attrs["training_config"]), "its training config"
            )
            training["optimizer"] = training.pop("optimizer_config", None)
            contents.config["compile_config"] = training


def _parts(model: Any) -> dict[str, tuple[Layer, list[Variable]]]:
    """Return each layer by name with its weights, and the model with those that it has itself."""
    parts: dict[str, tuple[Layer, list[Variable]]] = {}
    for layer in dict.fromkeys([*getattr(model, "layers", ()), *model._of_kind("layer")]):
        # The layers of a subclassed model need not have different names.
        names = (naming.numbered(layer.name, number) for number in itertools.count())
        parts[next(n for n in names if n not in parts and n != _TOP)] = layer, layer.weights
    return parts | {_TOP: (model, model._own_weights())}


def _trainable_first(weights: list[Variable]) -> list[Variable]:
    return sorted(weights, key=lambda variable: not variable.trainable)


def write(writer: hdf5.Writer, model: Any, config: Config, metadata: Config) -> dict[Variable, str]:
    """Write a whole model, and give the key of each variable's array."""
    places: dict[Variable, str] = {}

    def put(group: str, variables: Sequence[Variable]) -> None:
        values = {f"{at}/{variable.name}": variable for at, variable in enumerate(variables)}
        writer.add(group, values)
        places.update({variable: f"{group}/{key}" for key, variable in values.items()})
        writer.root[group].attrs["weight_names"] = np.array([k.encode() for k in values], "S")

    config, parts = dict(config), _parts(model)
    texts = {key: str(value) for key, value in metadata.items()}
    if training := dict(config.pop("compile_config", {})):
        training["optimizer_config"] = training.pop("optimizer", None)
        training = dict.fromkeys(("loss", "loss_weights", "metrics", "weighted_metrics")) | training
        texts["training_config"] = json.dumps(training)
        put(_OPTIMIZER, getattr(model.optimizer, "variables", ()))
    for key, text in (texts | {"model_config": json.dumps(config)}).items():
        writer.root.attrs[key] = np.bytes_(text.encode())
    for name, (_, weights) in parts.items():
        put(f"{_WEIGHTS}/{name}", _trainable_first(weights))
    names = [name.encode() for name in parts if name != _TOP]
    writer.root[_WEIGHTS].attrs["layer_names"] = np.array(names, "S")
    return places


def match_places(plan: LoadPlan, objects: Objects, contents: Contents, places: Config) -> None:
    """Plan to load a new model from cornu's own file, which says where the weights are."""
    for path, layer in objects:
        if isinstance(layer, Layer):
            arrays = [contents.arrays.get(key) for key in places.get(path, ())]
            plan.pair(layer, layer._own_weights(), arrays)
    taken = dict(objects)
    plan.unused += [path[:-1] for path, keys in places.items() if keys and path not in taken]


def match_layers(
    plan: LoadPlan, model: Layer, contents: Contents, by_name: bool, is_new: bool
) -> None:
    """Plan to load the layers that have weights, in their order or by their names."""
    parts = {name: part for name, part in _parts(model).items() if part[1]}
    stored = {name: keys for name, keys in (contents.layers or {}).items() if keys}
    names = {name: name for name in parts if name in stored}
    if not by_name and not (is_new and len(names) == len(parts) == len(stored)):
        ours, theirs = ([name for name in side if name != _TOP] for side in (parts, stored))
        names = dict(zip(ours, theirs, strict=False)) | {n: n for n in names if n == _TOP}
        if len(ours) != len(theirs):
            plan.mismatches.append(
                f"the model has {len(ours)} layers with weights and the file {len(theirs)}; "
                "by_name=True matches them by their names"
            )
    elif parts and not names:
        plan.mismatches.append(f"none of the model's layers is among the file's {list(stored)}")
    for name, (layer, weights) in parts.items():
        if name in names or not by_name:
            keys = stored.get(names.get(name, ""), [])
            arrays = [contents.arrays[key] for key in keys]
            plan.pair(layer, _order(layer, weights, keys, arrays), arrays)


def _order(layer: Layer, weights: list[Variable], keys: list[str], arrays: Any) -> list[Variable]:
    """Trainable weights come first, so the order depends on what was frozen at the time."""
    fixed = {v for inner in layer._all_layers() for v in inner._fixed_weights}
    orders = [_trainable_first(weights), sorted(weights, key=fixed.__contains__), weights]
    names = [key.rpartition("/")[2].partition(":")[0] for key in keys]

    def merit(order: list[Variable]) -> tuple[bool, int]:
        return all_fit(order, arrays), sum(v.name == n for v, n in zip(order, names, strict=False))

    return max(orders, key=merit)


def match_keras_2_optimizer(plan: LoadPlan, model: Any, contents: Contents) -> None:
    """Plan to load the state of one of Keras 2's optimizers, which have orders of their own."""
    optimizer: Optimizer = model.optimizer
    counters: list[StoredArray] = []
    kinds: dict[str, list[StoredArray]] = {}
    is_first_kind = contents.optimizer[0].endswith("/iter:0")  # with names like "Adam/x/kernel/m:0"
    is_unnamed = re.match(r"2\.[0-3]\.\d+$", contents.metadata.get("keras_version", ""))
    for key in contents.optimizer:
        words, array = key.split("/")[1:], contents.arrays[key]
        if is_unnamed and array.shape:  # whole sets of slots, one after the other
            full = sum(map(len, kinds.values())) // max(len(model.trainable_variables), 1)
            kinds.setdefault(str(full), []).append(array)
        elif is_unnamed or len(words) < 3:
            counters.append(array)
        else:
            kinds.setdefault(words[-1] if is_first_kind else words[1], []).append(array)
    if kinds and not optimizer.built:
        build(optimizer, model.trainable_variables)
    slots = [list(column) for column in zip(*getattr(optimizer, "_slots", ()), strict=False)]
    in_slots = {variable for column in slots for variable in column}
    rate = vars(optimizer).get("_learning_rate")
    ours = [v for v in optimizer.variables if v not in in_slots and v is not rate]
    ours += itertools.chain.from_iterable(slots)
    if is_unnamed:  # they may lack counters, and Adam has stubs in place of AMSGrad's slots
        kinds, counted = dict(list(kinds.items())[: len(slots)]), len(ours) - len(in_slots)
        del ours[len(counters) : counted]
    # Keras 2 makes slots for SGD even without momentum.
    theirs = counters + list(itertools.chain.from_iterable(kinds.values() if slots else ()))
    if all_fit(ours, theirs):
        plan.pairs.update(zip(ours, theirs, strict=True))
        for steps in counters[:1]:
            add_implied(plan, optimizer, steps)
    else:
        refuse_state(plan, optimizer, "that of Keras 2 in the file does not fit")
