"""Settings that were made after construction, which no config has, for files and backups."""

from __future__ import annotations

import contextlib
import json
import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from cornu import tree
from cornu.common.settings import settings
from cornu.common.types import Config
from cornu.core.tracking import members_in
from cornu.core.variable import Variable
from cornu.layers import Layer
from cornu.optimizers import Optimizer
from cornu.serialization import Configurable, deserialize, serialize
from cornu.serialization.builtins import is_built_in
from cornu.serialization.configurable import by_name
from cornu.serialization.custom import CustomObjectScope, get_registered_name
from cornu.serialization.forms import forms_in, with_forms
from cornu.serialization.reassigning import PROPERTIES, is_setting, mark_reassigned, reassigned
from cornu.weights.paths import stored_objects, weight_keys

Objects = Iterable[tuple[str, Any]]
MOST_VALUES = 100_000  # an attribute with more is data, and no setting
_OF_WEIGHTS = ("regularizer", "constraint", "overwrite_with_gradient", "trainable")


def describe(objects: Objects, for_backup: bool = False) -> Config:
    """Return the settings in JSON's types, by the paths of `stored_objects`.

    A model's file has policies, schedules and what is frozen elsewhere, and a backup needs them
    here. It needs no sublayers that took the place of others, since the program makes those again.
    """
    objects = list(objects)
    layers, keys = [(path, x) for path, x in objects if isinstance(x, Layer)], weight_keys(objects)
    attributes = {
        path: {
            name: _encode(_value(obj, name))
            for name in sorted(reassigned(obj))
            if _is_stored(obj, name, for_backup)
        }
        for path, obj in _with_helpers(objects)
    }
    weights = {
        keys[variable]: _weight_settings(layer, variable, for_backup)
        for _, layer in layers[::-1]  # a shared weight belongs to its first layer
        for variable in layer._own_weights()
    }
    return {
        "attributes": {path: own for path, own in attributes.items() if own},
        "weights": {key: own for key, own in weights.items() if own},
        "trainable": {path: layer.trainable for path, layer in layers if for_backup},
        "undecayed": {
            path: [sorted(keys[v] for v in obj._undecayed[0] if v in keys), obj._undecayed[1]]
            for path, obj in objects
            if isinstance(obj, Optimizer) and any(obj._undecayed)
        },
    }


def restore_attributes(model: Layer, saved: Config) -> None:
    """Undo the part of `describe` that can change which layers and variables there are."""
    # An object's children are looked for only after it is yielded, and so after it is restored.
    with _custom_object_scope(model._all_layers()):
        for path, obj in _with_helpers(stored_objects(model)):
            for name, encoded in saved.get("attributes", {}).get(path, {}).items():
                if is_setting(obj, name):
                    _restore(obj, name, encoded)
                    mark_reassigned(obj, name)


def restore_weight_settings(model: Layer, saved: Config) -> None:
    """Undo the rest of `describe`."""
    objects = dict(stored_objects(model))
    by_key = {key: variable for variable, key in weight_keys(list(objects.items())).items()}
    for path, obj in objects.items():
        if isinstance(obj, Layer) and path in saved.get("trainable", ()):
            obj._trainable = bool(saved["trainable"][path])
        elif isinstance(obj, Optimizer) and path in saved.get("undecayed", ()):
            keys, patterns = saved["undecayed"][path]
            obj.exclude_from_weight_decay([by_key[key] for key in keys if key in by_key], patterns)
    for key, variable in by_key.items():
        for name, encoded in saved.get("weights", {}).get(key, {}).items():
            if name in _OF_WEIGHTS:
                _restore(variable, name, encoded)
    settings.revision += 1


def replaced_learning_rates(model: Layer, saved: Config) -> Iterator[Variable]:
    """Yield the learning rates that a schedule had taken the place of."""
    for path, obj in stored_objects(model) if saved else ():
        is_set = isinstance(obj, Optimizer) and "learning_rate" in saved["attributes"].get(path, ())
        if is_set and isinstance(rate := _value(obj, "learning_rate"), Variable):
            yield rate


def _with_helpers(objects: Objects) -> Iterator[tuple[str, Any]]:
    """Yield each object, and then the losses, metrics, schedules and the like that it holds."""
    for path, obj in objects:
        yield path, obj
        held = [((name,), value) for name, value in vars(obj).items()]
        if arguments := getattr(obj, "_compile_arguments", None):
            with contextlib.suppress(TypeError):  # then they are not saved at all
                held += tree.flatten_with_path({"compile": by_name(type(obj).compile, *arguments)})
        for place, value in held:
            if isinstance(value, Configurable) and not isinstance(value, (Layer, Optimizer)):
                yield path + ".".join(map(str, place)), value


def _value(obj: Any, name: str) -> Any:
    if name == "learning_rate" and isinstance(obj, Optimizer):  # a schedule, not its present value
        return getattr(obj, "inner_optimizer", obj)._learning_rate
    return getattr(obj, name, None)


def _is_stored(obj: Any, name: str, for_backup: bool) -> bool:
    """Variables, metrics and optimizers have places of their own, and a name may be deleted."""
    is_property = name in PROPERTIES and name not in vars(obj)
    if not (for_backup if is_property else hasattr(obj, name)):
        return False
    return all(isinstance(x, Layer) and not for_backup for x in members_in(_value(obj, name)))


def _weight_settings(layer: Layer, variable: Variable, for_backup: bool) -> Config:
    """Return those that are not what the layer's config would make of it."""
    usual: Config = {"overwrite_with_gradient": False}
    for name in ("regularizer", "constraint"):
        # A layer's new `kernel_regularizer` is meant for the weights that loading makes.
        if not any(attribute.endswith(f"_{name}") for attribute in reassigned(layer)):
            usual[name] = getattr(layer, f"{variable.name}_{name}", None)
    names = [name for name, value in usual.items() if getattr(variable, name) is not value]
    return {name: _encode(getattr(variable, name)) for name in names + ["trainable"] * for_backup}


def _encode(value: Any) -> Any:
    """Return a value with what JSON loses of it; None for one that has no config."""
    try:
        leaves = tree.flatten(value)
        if sum(math.prod(getattr(leaf, "shape", ())) for leaf in leaves) > MOST_VALUES:
            return None
        return json.loads(json.dumps([serialize(value), list(forms_in({"": value}))]))
    except (TypeError, ValueError, RecursionError, NotImplementedError):
        return None


def _custom_object_scope(objects: Iterable[Any]) -> CustomObjectScope:
    """Users need not register the classes that their own constructors have just used."""
    classes = {type(obj) for obj in objects if isinstance(obj, Configurable)}
    return CustomObjectScope({get_registered_name(c): c for c in classes if not is_built_in(c)})


def _restore(obj: Any, name: str, encoded: Any) -> None:
    if _encode(present := _value(obj, name)) == encoded:
        return
    if encoded is None:
        warnings.warn(
            f"The `{name}` of {getattr(obj, 'name', type(obj).__name__)!r} had been set to what a "
            "file cannot hold, such as a lambda or much data. Set it again.",
            stacklevel=2,
        )
        return
    value, forms = encoded
    with _custom_object_scope([present]):
        setattr(obj, name, deserialize(with_forms({"": value}, forms))[""])
