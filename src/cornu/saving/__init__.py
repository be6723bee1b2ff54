"""Saving and loading, in the formats of Keras 3."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cornu import serialization
from cornu.common import errors
from cornu.saving.editor import KerasFileEditor
from cornu.saving.load import load_model, load_weights
from cornu.saving.save import save_model, save_weights
from cornu.serialization.custom import (
    CustomObjectScope,
    get_custom_objects,
    get_registered_name,
    get_registered_object,
    register_keras_serializable,
    trusting,
)

__all__ = [
    "CustomObjectScope",
    "KerasFileEditor",
    "custom_object_scope",
    "deserialize_keras_object",
    "get_custom_objects",
    "get_registered_name",
    "get_registered_object",
    "load_model",
    "load_weights",
    "register_keras_serializable",
    "save_model",
    "save_weights",
    "serialize_keras_object",
]

custom_object_scope = CustomObjectScope


def serialize_keras_object(obj: Any) -> Any:
    """Describe a layer, model, loss or the like in JSON's types."""
    return serialization.serialize(obj)


def deserialize_keras_object(
    config: Any,
    custom_objects: Mapping[str, Any] | None = None,
    safe_mode: bool = True,
    *,
    module_objects: Mapping[str, Any] | None = None,
    printable_module_name: str = "object",
) -> Any:
    """Undo `serialize_keras_object`. See `load_model` for the first arguments.

    A library may pass its own classes by name in `module_objects`, and then also a bare name as
    `config`. Errors call what is looked for a `printable_module_name`.
    """
    known = {**(module_objects or {}), **(custom_objects or {})}
    with trusting(not safe_mode), CustomObjectScope(known):
        if not isinstance(config, str) or module_objects is None:
            return serialization.deserialize(config)
        if (found := get_registered_object(config)) is None:
            raise errors.unknown(printable_module_name, config, list(known))
        return found() if isinstance(found, type) else found
