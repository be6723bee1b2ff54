"""Adjusts a loaded config before the model is built from it."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from cornu.common.types import Config
from cornu.core.graph import TRAINS_BY_DEFAULT
from cornu.layers.base.keras_rules import KerasRules
from cornu.serialization.codec import is_config

_ID = "shared_object_id"


def _objects_in(value: Any) -> Iterator[Config]:
    if isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _objects_in(item)
        if isinstance(value, dict) and is_config(value):
            yield value


def drop_compiling(config: Config) -> None:
    """Leave out what the model, and any model inside it, was compiled with."""
    for obj in _objects_in(config):
        obj.pop("compile_config", None)


def follow_keras(config: Config, version: str) -> None:
    """Mark each layer to compute what it did in the version of Keras that wrote the config."""
    is_overridden = KerasRules(version).overrides_training
    for obj in _objects_in(config):
        if not obj["class_name"].startswith("__"):
            obj["cornu_keras_rules"] = version
        for call in obj.get("inbound_nodes", ()) if is_overridden else ():
            if isinstance(call, dict) and call["kwargs"].pop("training", None):
                call[TRAINS_BY_DEFAULT] = True


def _bare(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _bare(item) for key, item in value.items() if key != _ID}
    return list(map(_bare, value)) if isinstance(value, list) else value


def merge_shared_layers(config: Config) -> bool:
    """Make one layer of equal ones if any is marked as shared, and tell whether there were such.

    Keras marks a layer's later uses, but not a first one inside a wrapper.
    """
    twins = defaultdict(list)
    for obj in _objects_in(config):
        if isinstance(obj["config"], dict) and "trainable" in obj["config"]:
            twins[obj["class_name"], json.dumps(_bare(obj["config"]), sort_keys=True)].append(obj)
    is_changed = False
    for group in twins.values():
        if len(marks := {obj[_ID] for obj in group if _ID in obj}) == 1:
            for obj in group:
                is_changed |= _ID not in obj
                obj[_ID] = min(marks)
    return is_changed
